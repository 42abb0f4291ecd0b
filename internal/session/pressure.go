package session

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// verdict is what the queues that a publish is bound for say to it.
type verdict int

const (
	admitted verdict = iota
	mustWait
	rejected
)

func one(body *store.Body) store.Depth { return store.Depth{Messages: 1, Bytes: int64(body.Len())} }

// admit asks the turn's matches for room. With a rejection it returns the
// subscriber whose queue is full. A queue that drops, and QoS 0, never turn a
// publisher away.
func (t *Turn) admit(qos byte, more store.Depth) (v verdict, rejecter *subscriber) {
	if qos == 0 {
		return admitted, nil
	}
	stored := false
	for i := range t.matches.Routes {
		route := &t.matches.Routes[i]
		s := route.Subscriber
		if route.Options.QoS() == 0 {
			continue
		}
		if s.stored && t.hub.wouldStrand(s.id.Shard(), more) {
			v = mustWait
		}
		if stored = stored || s.stored || s.far; s.drops || !s.full(more) {
			continue
		}
		if s.rejects(more) {
			return rejected, s
		}
		v = mustWait
	}
	if v == admitted && stored && t.hub.storageBehind() {
		v = mustWait
	}
	return v, nil
}

// wait notes that the first held publish has no room among the turn's matches, and
// sees to it that the wait ends: each subscriber that is in its way is timed.
func (c *Conn) wait(t *Turn, more store.Depth) {
	h := &c.held
	first := h.blockedAt == 0
	if first {
		h.blockedAt = t.now
		t.counts[publisherWaits]++
	}
	h.retry, h.blocksItself = retryAt(t.now, h.blockedAt), false
	for _, route := range t.matches.Routes {
		s := route.Subscriber
		if route.Options.QoS() == 0 || s.drops || !s.full(more) {
			continue
		}
		if first {
			c.hub.Logger.Warn("publisher waits for a full queue; drain or purge it, or give it more room",
				"client_id", c.client.id, "queue", s.name)
		}
		first, h.blocksItself = false, h.blocksItself || s.id == c.self.id
		if m := c.hub.member; s.far {
			m.tell(m.nodeOf(s.id), nil, msgWaiting, uint64(s.id))
		} else {
			s.holdsBack(t)
		}
	}
}

// holdsBack times the connections that a publisher is waiting for.
func (s *subscriber) holdsBack(t *Turn) {
	if s.group != nil {
		for member := range s.group.connections {
			member.holdsBack(t)
		}
	} else if c := s.conn.Load(); c != nil && !c.holdsBack(t) {
		s.hub.starved.Store(true) // the room is taken by others
	}
}

var errStalled = packet.Errorf(packet.QuotaExceeded, "its queue held others back, and it took too little of it in queues.stall_timeout")

// holdsBack notes that others wait for the connection, and ends it if it has taken
// too little for too long. It reports false if it has nothing to take. Any goroutine
// may call it.
func (c *Conn) holdsBack(t *Turn) bool {
	backlog := c.out.fullDepth()
	if s := c.bound.Load(); s != nil {
		backlog = backlog.Plus(s.Depth())
	}
	if backlog == (store.Depth{}) {
		return false
	}
	if c.stall.stalled(t.now, c.hub.Queues.StallTimeout, c.out.taken.Load(), backlog) && c.kicked.Load() == nil {
		t.counts[stallDisconnects]++
		c.kick(t, errStalled)
	}
	return true
}

// tookSomething counts a message that the subscriber is done with.
func (c *Conn) tookSomething() { c.out.taken.Add(messageWorth) }

var errSelfBlock = packet.Errorf(packet.QuotaExceeded, "it publishes into its own full queue without taking from it")

// selfBlockGrace is how long such a client has for its queue to drain anyway.
const selfBlockGrace = 1000

// checkSelfBlock ends a connection whose acknowledgements are stuck behind
// publishes that only those acknowledgements could make room for.
func (c *Conn) checkSelfBlock(t *Turn) {
	if c.held.blocksItself && c.in.paused && t.now > c.held.blockedAt+selfBlockGrace {
		c.close(errSelfBlock)
	}
}

// skipOverflowing leaves full queues out of a will's matches where there is no room
// at all. A will has no publisher to slow or refuse, so it goes past limits, into
// the room that the shares leave; but clients can leave wills without end.
func (t *Turn) skipOverflowing(body *store.Body) {
	t.matches.Omit(func(route router.Route[*subscriber]) bool {
		s := route.Subscriber
		skip := min(body.QoS, route.Options.QoS()) > 0 && s.exhausted() && s.full(one(body))
		if skip {
			t.drop(droppedWill, s.name)
		}
		return skip
	})
}

// checkHoarders times the connections that sit on queued messages, while memory is
// so short that subscribers who keep up go without: they have been refused it, or
// the room for QoS 0 is nearly used up.
func (h *Hub) checkHoarders(t *Turn) {
	if t.now < h.nextHoardCheck {
		return
	}
	h.nextHoardCheck = t.now.Add(time.Second)
	if !h.starved.Swap(false) && h.Memory.Expendable() < h.Memory.Limit/4-h.slice() {
		return
	}
	for _, c := range h.connections() {
		if s := c.bound.Load(); c.out.depth().Bytes > 0 || s != nil && s.Depth().InMemory() > keepingUp {
			c.holdsBack(t)
		}
	}
}
