package session

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/config"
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

// admit asks the turn's matches for room. It returns with its verdict the
// subscriber whose queue is full, or nil if the wait is for storage to catch up.
// A queue that drops, and QoS 0, never turn a publisher away.
func (t *Turn) admit(qos byte, more store.Depth) (v verdict, full *subscriber) {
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
		if stored = stored || s.queue != nil; s.drops || !s.full(more) {
			continue
		}
		if s.policy.WhenFull == config.Reject {
			return rejected, s
		}
		v, full = mustWait, s
	}
	if v == admitted && stored && t.hub.windowFull() {
		v = mustWait
	}
	return v, full
}

// waitFor notes that the first held publish is blocked, and sees to it that the
// wait ends.
func (c *Conn) waitFor(t *Turn, s *subscriber) {
	if c.held.blockedAt == 0 {
		c.held.blockedAt = t.now
		t.counts[publisherWaits]++
		if s != nil {
			c.hub.Logger.Warn("publisher waits for a full queue; drain or purge it, or give it more room",
				"client_id", c.client.id, "queue", s.name)
		}
	}
	c.held.blocker, c.held.retry = s, retryAt(t.now, c.held.blockedAt)
	switch {
	case s == nil:
	case s.group != nil:
		for member := range s.group.connections {
			member.holdsBack(t)
		}
	default:
		if sub := s.conn.Load(); sub != nil {
			sub.holdsBack(t)
		}
	}
}

var errStalled = packet.Errorf(packet.QuotaExceeded, "its queue held others back, and it took nothing for queues.stall_timeout")

// holdsBack notes that a publisher waits for the connection, and ends it if it
// has taken nothing for too long.
func (c *Conn) holdsBack(t *Turn) {
	if c.backlog() == 0 {
		return // the room is taken by others
	}
	c.holdingSince.CompareAndSwap(0, int64(t.now))
	since := clock.Time(c.holdingSince.Load())
	if since != 0 && t.now > since.Add(c.hub.Queues.StallTimeout) && c.kicked.Load() == nil {
		t.counts[stallDisconnects]++
		c.kick(t, errStalled)
	}
}

// backlog returns the memory that what is queued for the connection would take.
// Any goroutine may call it.
func (c *Conn) backlog() int64 {
	depth := c.out.depth()
	if s := c.bound.Load(); s != nil {
		depth = depth.Plus(s.Depth())
	}
	return depth.InMemory()
}

func (c *Conn) tookSomething() {
	if c.holdingSince.Load() != 0 {
		c.holdingSince.Store(0)
	}
}

var errSelfBlock = packet.Errorf(packet.QuotaExceeded, "it publishes into its own full queue without taking from it")

// selfBlockGrace is how long such a client has for its queue to drain anyway.
const selfBlockGrace = 1000

// checkSelfBlock ends a connection whose acknowledgements are stuck behind
// publishes that only those acknowledgements could make room for.
func (c *Conn) checkSelfBlock(t *Turn) {
	if c.held.blocker == c.self && c.self != nil && c.in.paused && t.now > c.held.blockedAt+selfBlockGrace {
		c.close(t, errSelfBlock)
	}
}

// skipOverflowing leaves full queues out of a will's matches where there is no room
// at all. A will has no publisher to slow or refuse, so it goes past limits, into
// the room that the shares leave; but clients can leave wills without end.
func (t *Turn) skipOverflowing(body *store.Body) {
	t.matches.Routes = slices.DeleteFunc(t.matches.Routes, func(route router.Route[*subscriber]) bool {
		s := route.Subscriber
		skip := min(body.QoS, route.Options.QoS()) > 0 && s.exhausted() && s.full(one(body))
		if skip {
			t.drop(droppedWill, s.name)
		}
		return skip
	})
}

// checkHoarders treats the connections that sit on queued messages as holding
// others back, while the room for QoS 0 is nearly used up. No publisher waits for
// them, but subscribers that keep up would lose large messages.
func (h *Hub) checkHoarders(t *Turn) {
	if t.now < h.nextHoardCheck || h.Memory.Expendable() < h.Memory.Limit/4-h.slice() {
		return
	}
	h.nextHoardCheck = t.now.Add(time.Second)
	h.mu.Lock()
	defer h.mu.Unlock()
	for c := range h.conns {
		if c.out.depth().Bytes > 0 {
			c.holdsBack(t)
		}
	}
}
