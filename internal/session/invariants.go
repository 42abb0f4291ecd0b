package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

// checkInvariants follows each run of a connection, which is locked.
func (c *Conn) checkInvariants() {
	here := 0
	for _, came := range c.awaiting {
		if came {
			here++
		}
	}
	invariant.Equal("a connection's count of QoS 2 messages that await PUBREL", c.awaitingHere, here)
	if c.phase == serving && !c.acked {
		invariant.Fail("the connection from %s is served before its CONNACK", c.remote)
	}
	if c.log.next != nil && c.log.committing == nil && c.phase < closing && c.phase != relaying {
		invariant.Fail("the connection from %s has a draft, and no commit whose end would submit it", c.remote)
	}
	c.out.checkInvariants()
	c.hub.checkInvariants()
}

func (o *outbox) checkInvariants() {
	o.mu.Lock()
	defer o.mu.Unlock()
	open, ids := 0, map[uint16]bool{}
	for kind := range o.unacked {
		for i := range o.unacked[kind].Len() {
			u := o.unacked[kind].At(i)
			invariant.Equal("the parity of a packet id", int(u.id%2), kind)
			if ids[u.id] {
				invariant.Fail("packet id %d is in flight twice", u.id)
			}
			ids[u.id] = true
			if u.expects != packet.PUBACK {
				open++
			}
		}
	}
	invariant.Equal("a connection's count of open QoS 2 exchanges", o.openQoS2, open)
	if o.queue != nil {
		invariant.Equal("the length of a backlog", o.messages.Load(), o.queue.Depth().Messages)
		invariant.Equal("the bytes of a backlog", o.bytes.Load(), o.queue.Depth().Bytes)
	}
}

// checkInvariants has only what holds while other goroutines take turns.
func (h *Hub) checkInvariants() {
	invariant.Ascending("0 <= clients connected", 0, h.connected.Load())
	invariant.Ascending("0 <= bytes held", 0, h.held.Load())
	invariant.Ascending("0 <= bytes drafted", 0, h.drafted.Load())
	invariant.Ascending("0 <= bytes being fetched", 0, h.fetching.Load())
	invariant.Ascending("0 <= bytes half read", 0, h.input.used.Load())
	invariant.Ascending("0 <= memory of queues", 0, h.Memory.Used())
	for kind := range h.quotas {
		invariant.Ascending("0 <= bytes promised of a quota", 0, h.quotas[kind].counted.Load())
	}
}
