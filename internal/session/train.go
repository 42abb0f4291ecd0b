package session

import (
	"bytes"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// train is a run of QoS 0 messages that differ from the one before them only in their
// payloads. All that was checked and matched for that one holds for them, and most
// subscribers are sent exactly the bytes that came, so they are copied as one.
type train struct {
	packets []byte
	count   int
	v5      bool
	topic   []byte
	lead    int // the bytes of each packet between its header and its payload
}

// couple gathers the train at the start of rest, behind a PUBLISH that has been routed.
func (c *Conn) couple(first packet.Header, body, rest []byte) (tr train) {
	tr.topic, tr.v5 = body[2:2+int(body[0])<<8+int(body[1])], c.version == packet.V5
	if tr.lead = 2 + len(tr.topic); tr.v5 {
		if tr.lead++; body[tr.lead-1] != 0 { // it has properties
			return tr
		}
	}
	size := 0
	for rest = rest[:min(len(rest), largePayload)]; ; {
		next := rest[size:]
		h, _ := packet.ParseHeader(next)
		if h.Type != first.Type || h.Flags != first.Flags || h.Size > min(len(next), int(c.hub.Limits.MaxPacketSize)) ||
			!bytes.HasPrefix(next[h.Len:h.Size], body[:tr.lead]) {
			break
		}
		size, tr.count = size+h.Size, tr.count+1
	}
	tr.packets = rest[:size]
	return tr
}

// forwardTrain routes any train that follows a packet which has just been handled, and
// returns its length.
func (c *Conn) forwardTrain(t *Turn, h packet.Header, body, rest []byte) int {
	if h.Type != packet.PUBLISH || h.Flags != 0 || len(rest) == 0 || c.held.list.Len() > 0 || c.meter != nil {
		return 0
	}
	if slices.ContainsFunc(t.matches.Routes, needsRecord) {
		return 0
	}
	tr := c.couple(h, body, rest)
	if tr.count == 0 {
		return 0
	}
	t.unfit = t.unfit[:0]
	for i := range t.matches.Routes {
		route := &t.matches.Routes[i]
		s := route.Subscriber
		if to := s.conn.Load(); to == nil || s.limited || !to.out.offerTrain(t, &tr, route.SubIDs) {
			t.unfit = append(t.unfit, route)
		}
	}
	if len(t.unfit) > 0 {
		t.uncouple(&tr)
	}
	t.counts[packetsReceived] += uint64(tr.count)
	t.counts[messagesReceived] += uint64(tr.count)
	return len(tr.packets)
}

// needsRecord reports whether even QoS 0 does, to go by a route.
func needsRecord(r router.Route[*subscriber]) bool {
	return r.Subscriber.far || r.Subscriber.stored && r.Subscriber.policy.KeepQoS0
}

// offerTrain sends a train as it is, if that is what offering each message would do.
func (o *outbox) offerTrain(t *Turn, tr *train, subIDs packet.Props) bool {
	if tr.v5 != (o.version == packet.V5) || len(subIDs) > 0 || o.maxAliases > 0 || len(tr.packets) > o.maxPacket || o.inward {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stopped || o.barrier.Raised || o.messages.Load() > 0 || !o.makeRoom(t) {
		return false
	}
	b := o.buffer()
	b.bytes = append(b.bytes, tr.packets...)
	o.touch(t)
	o.relieve(t)
	o.sent += uint64(tr.count)
	t.counts[messagesSent] += uint64(tr.count)
	return true
}

// uncouple hands the messages of a train one by one to those that could not take it whole.
func (t *Turn) uncouple(tr *train) {
	for rest := tr.packets; len(rest) > 0; {
		h, _ := packet.ParseHeader(rest)
		m := outgoing{body: store.Body{Topic: tr.topic, Payload: rest[h.Len+tr.lead : h.Size], At: t.now}}
		for _, route := range t.unfit {
			t.hand(route.Subscriber, &m, terms{subIDs: route.SubIDs})
		}
		m.release(t.hub.Memory)
		rest = rest[h.Size:]
	}
}
