package bench

import (
	"bytes"
	"errors"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// publishOverhead is more than a PUBLISH of ours takes beside its payload.
const publishOverhead = 40

// subscriber checks what it receives and opens its publishers' windows. Its
// state belongs to the goroutine that serves its connection, while there is one.
type subscriber struct {
	run    *run
	id     string
	index  int
	filter string
	conn   *conn

	sources   []source // of consecutive publishers
	corrupted uint64

	// The burst in hand.
	advanced  []*source
	acks      []byte
	delivered uint64
	arrived   time.Duration
	// Messages that left together and arrived together are timed together.
	batchSent time.Duration
	batchSize uint64
}

// source is a publisher, as one subscriber sees it.
type source struct {
	sequence
	publisher *publisher
	slot      int
	reported  uint64 // the value of next that the publisher knows
}

func (r *run) addSubscriber(filter string, publishers ...*publisher) {
	i := len(r.subscribers)
	s := &subscriber{run: r, id: r.clientID('s', i), index: i, filter: filter}
	for _, p := range publishers {
		s.sources = append(s.sources, source{publisher: p, slot: p.addSubscriber()})
	}
	r.subscribers = append(r.subscribers, s)
}

// connect subscribes the first time, and after that resumes the session.
func (s *subscriber) connect() error {
	cfg := s.run.cfg
	burst := int64(len(s.sources)) * int64(max(cfg.InFlight, cfg.Depth))
	burst = min(burst, maxReadBuffer) * int64(cfg.Payload+publishOverhead)
	c, err := s.run.dial(s.id, cfg.address(s.index+1), int(min(burst, maxReadBuffer)))
	if err != nil {
		return err
	}
	if s.conn == nil {
		err = c.subscribe(s.filter, cfg.QoS)
	} else if !c.connack.SessionPresent && cfg.Version != packet.V31 { // 3.1 does not say
		err = errors.New("the broker lost its session; check that it keeps persistent sessions")
	}
	if err != nil {
		c.close()
		return err
	}
	s.conn = c
	return s.run.serve(s.id, c, s.readLoop)
}

func (s *subscriber) readLoop() error {
	for {
		if err := s.readBurst(); err != nil {
			return err
		}
		if err := s.conn.fill(); err != nil {
			return err
		}
	}
}

func (s *subscriber) readBurst() error {
	c := s.conn
	s.acks, s.advanced, s.delivered, s.arrived = s.acks[:0], s.advanced[:0], 0, s.run.now()
	var publish packet.Publish
	for {
		h, body, err := c.next()
		if err != nil {
			return err
		} else if h.Size == 0 {
			break
		}
		switch h.Type {
		case packet.PUBLISH:
			if err = publish.Decode(h, body, c.version); err == nil {
				s.acknowledge(&publish)
				s.check(&publish)
			}
		case packet.PUBREL:
			var release packet.Ack
			err = release.Decode(h, body, c.version)
			s.ack(packet.PUBCOMP, release.ID)
		default:
			err = c.other(h, body)
		}
		if err != nil {
			return err
		}
	}
	s.timeBatch()
	s.run.delivered.Add(s.delivered)

	// Acknowledge first, so that no answer is overlooked once the publishers have settled.
	if s.run.late != nil {
		s.run.ackLate(c, s.acks, s.arrived)
	} else if err := c.write(s.acks); err != nil {
		return err
	}
	for _, src := range s.advanced {
		src.reported = src.next
		src.publisher.reached(src.slot, src.next)
	}
	return nil
}

func (s *subscriber) acknowledge(p *packet.Publish) {
	switch p.QoS {
	case 1:
		s.ack(packet.PUBACK, p.ID)
	case 2:
		s.ack(packet.PUBREC, p.ID)
	}
}

func (s *subscriber) ack(t packet.Type, id uint16) {
	ack := packet.Ack{Type: t, ID: id}
	s.acks = ack.Append(s.acks, s.conn.version)
}

func (s *subscriber) check(p *packet.Publish) {
	stamp, intact := s.run.payloads.verify(p.Payload)
	src := s.source(stamp.publisher)
	if !intact || src == nil || int(p.QoS) != s.run.cfg.QoS || !bytes.Equal(p.Topic, src.publisher.topic) {
		s.corrupted++
		return
	}
	if src.next == src.reported && stamp.seq >= src.next {
		s.advanced = append(s.advanced, src)
	}
	if !src.observe(stamp.seq) {
		return
	}
	s.delivered++
	if stamp.sent != s.batchSent {
		s.timeBatch()
		s.batchSent = stamp.sent
	}
	s.batchSize++
}

// source returns nil for a publisher that s did not subscribe to.
func (s *subscriber) source(publisher uint32) *source {
	if len(s.sources) == 0 {
		return nil
	}
	if i := publisher - uint32(s.sources[0].publisher.index); i < uint32(len(s.sources)) {
		return &s.sources[i]
	}
	return nil
}

func (s *subscriber) timeBatch() {
	if s.batchSize > 0 && s.run.timing.Load() {
		s.run.latency.add(s.arrived-s.batchSent, s.batchSize)
	}
	s.batchSize = 0
}

// faults may be called once the subscriber is offline. If overdue, all that the
// broker took should have come by now.
func (s *subscriber) faults(overdue bool) Faults {
	f := Faults{Corrupted: s.corrupted}
	for i := range s.sources {
		var due uint64
		if flight := s.sources[i].publisher.flight(); overdue && !flight.away {
			due = flight.acked
		}
		f.add(s.sources[i].total(due))
	}
	return f
}
