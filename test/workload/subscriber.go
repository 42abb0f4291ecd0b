package workload

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// subscriber is the receiving side of MQTT 5.0, 4.3.2 and 4.3.3. It subscribes
// once and never again, so a subscription that is forgotten shows as loss.
type subscriber struct {
	client
	audience *audience
	filters  []packet.Subscription

	// One with a stint drops its link after at most that many packets. However
	// a link ends, it stays away for up to that many absences of the workload.
	stint, absences int

	// One that is late starts each link by answering the last deliveries of the one before.
	late   bool
	recent []uint16

	unreleased map[uint16]int // the messages that await PUBREL, by packet id
}

func (s *subscriber) subscribe() bool {
	k := s.connect()
	if k == nil {
		return false
	}
	defer k.drop()
	k.send(&packet.Subscribe{ID: 1, Subscriptions: s.filters})
	_, ok := (<-k.incoming()).(*packet.Suback)
	return ok
}

func (s *subscriber) converse(k *link) (stayAway time.Duration) {
	stayAway = UpTo(s.rng, time.Duration(s.absences)*s.Absence)
	for _, id := range s.recent {
		k.ack(packet.PUBACK, id)
	}
	s.recent = nil
	for left := s.rng.IntN(s.stint + 1); left > 0 || s.stint == 0 || s.draining.Load(); left-- {
		switch p := (<-k.incoming()).(type) {
		case nil:
			return stayAway
		case *packet.Publish:
			s.receive(k, p)
		case *packet.Ack:
			if p.Type != packet.PUBREL {
				s.fault("protocol", "%s got a %v", s.id, p.Type)
			}
			delete(s.unreleased, p.ID)
			k.ack(packet.PUBCOMP, p.ID)
		default:
			s.fault("protocol", "%s got a %T", s.id, p)
		}
	}
	return stayAway
}

func (s *subscriber) receive(k *link, p *packet.Publish) {
	number, ok := s.identify(p)
	if !ok {
		return
	}
	if p.QoS < 2 {
		s.delivered(s.audience, number, p.QoS)
		k.ack(packet.PUBACK, p.ID)
		if p.ID%4 == 0 && !p.Dup {
			s.count(func(t *Totals) { t.Early++ })
		}
		if s.late {
			s.recent = append(s.recent[max(len(s.recent)-publishWindow, 0):], p.ID)
		}
		return
	}
	switch held, repeated := s.unreleased[p.ID]; {
	case !repeated:
		s.delivered(s.audience, number, p.QoS)
	case held == number: // [MQTT-4.3.3-10]
	default:
		s.fault("packet id reused", "%s got message %d with id %d, which message %d still has", s.id, number, p.ID, held)
	}
	s.unreleased[p.ID] = number
	k.ack(packet.PUBREC, p.ID)
}
