package workload

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const publishWindow = 24

// publisher is the sending side of MQTT 5.0, 4.3.2 and 4.3.3.
type publisher struct {
	client
	streams []*stream
	flight  []*exchange // oldest first
	lastID  uint16
	pause   time.Duration
	// One with a size publishes its stock of payloads of that size, and no more.
	size, stock int
	finished    atomic.Int64
}

type exchange struct {
	number  int
	publish packet.Publish
	expects packet.Type
}

func (p *publisher) converse(k *link) time.Duration {
	for _, e := range p.flight { // [MQTT-4.4.0-1] [MQTT-4.6.0-1]
		if e.expects == packet.PUBCOMP {
			k.ack(packet.PUBREL, e.publish.ID)
		} else {
			e.publish.Dup = true
			k.send(&e.publish)
		}
	}
	p.count(func(t *Totals) { t.Resent += len(p.flight) })
	pace := time.NewTimer(0)
	defer pace.Stop()
	for {
		var ready <-chan time.Time
		if len(p.flight) < publishWindow && !p.draining.Load() && p.stocked() {
			ready = pace.C
		}
		select {
		case reply, ok := <-k.incoming():
			if !ok {
				return 0
			}
			p.answer(k, reply)
		case <-ready:
			for range 1 + p.rng.IntN(publishWindow-len(p.flight)) {
				p.begin(k)
			}
			pause := UpTo(p.rng, p.pause)
			if p.surging.Load() {
				pause = 0
			}
			pace.Reset(pause)
		}
	}
}

func (p *publisher) stocked() bool { return p.size == 0 || p.stock > 0 }

func (p *publisher) begin(k *link) {
	// Counted first, so that once the count is zero in a drain, it stays so.
	if p.unfinished.Add(1); p.draining.Load() || !p.stocked() {
		p.unfinished.Add(-1)
		return
	}
	s, size := p.streams[p.rng.IntN(len(p.streams))], 8*(1+p.rng.IntN(32))
	if p.size > 0 {
		size = p.size
		p.stock--
	} else if p.rng.IntN(10) == 0 {
		size = 8 * (1 + p.rng.IntN(p.Largest/8))
	}
	e := &exchange{number: p.create(s, size), expects: packet.PUBACK}
	if s.qos == 2 {
		e.expects = packet.PUBREC
	}
	e.publish = packet.Publish{ID: p.freeID(), QoS: s.qos, Retain: s.retain, Topic: []byte(s.topic), Payload: payload(e.number, size)}
	p.flight = append(p.flight, e)
	k.send(&e.publish)
}

// freeID reuses ids soon, so that a broker which remembers one for too long
// swallows a message.
func (p *publisher) freeID() uint16 {
	const ids = publishWindow + 8
	for {
		if p.lastID = p.lastID%ids + 1; p.find(p.lastID) < 0 {
			return p.lastID
		}
	}
}

func (p *publisher) find(id uint16) int {
	return slices.IndexFunc(p.flight, func(e *exchange) bool { return e.publish.ID == id })
}

func (p *publisher) answer(k *link, reply packet.Packet) {
	ack, ok := reply.(*packet.Ack)
	if !ok {
		p.fault("protocol", "%s got a %T", p.id, reply)
		return
	}
	// A PUBREL that is sent again may find its id forgotten, which is no failure.
	i := p.find(ack.ID)
	if i < 0 || p.flight[i].expects != ack.Type || ack.Code.Failed() && ack.Type != packet.PUBCOMP {
		p.fault("protocol", "%s did not expect %v for id %d with %v", p.id, ack.Type, ack.ID, ack.Code)
		return
	}
	e := p.flight[i]
	if ack.Type != packet.PUBCOMP {
		p.acknowledged(e.number, k.life)
	}
	if ack.Type == packet.PUBREC {
		e.expects = packet.PUBCOMP
		k.ack(packet.PUBREL, ack.ID)
		return
	}
	p.flight = slices.Delete(p.flight, i, i+1)
	p.unfinished.Add(-1)
	p.finished.Add(1)
}
