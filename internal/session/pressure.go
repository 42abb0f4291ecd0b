package session

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Queues share queues.memory_limit as the ports of a switch share its buffer:
// each may hold a multiple of what is still free. One that grows alone gets most
// of the memory, and whatever it leaves is room for those that keep up.
const (
	shareOfFree = 8

	// A sixteenth of the limit is closed to sessions that are offline, is the
	// most that QoS 0 may queue for one subscriber, and is the write window.
	memorySlices = 16

	// keepingUp is the backlog that a connected subscriber may always have.
	keepingUp = 16 << 10

	minWriteWindow = 512 << 10
)

func (h *Hub) slice() int64 { return int64(h.Queues.MemoryLimit) / memorySlices }

// free returns the memory left to queues, counting what is on its way to them.
func (h *Hub) free() int64 {
	return int64(h.Queues.MemoryLimit) - h.Memory.Used() - h.uncommitted()
}

// uncommitted returns the bytes of records on their way to the log.
func (h *Hub) uncommitted() int64 { return h.Pipeline.Pending() + h.drafted.Load() }

// countDraft tells the hub of a draft that is left waiting behind a commit. One
// is small, but when storage is slow every publisher has one.
func (c *Conn) countDraft() {
	size := 0
	if p := c.log.next; p != nil {
		size = len(p.records)
	}
	if size != c.drafted {
		c.hub.drafted.Add(int64(size - c.drafted))
		c.drafted = size
	}
}

func overShare(backlog, size, free int64, online bool) bool {
	if !online {
		return backlog+size > shareOfFree*(free-size) && (backlog > 0 || free <= 0)
	}
	return backlog+size > keepingUp && overShare(backlog, size, free, false)
}

// full reports whether the subscriber's queue has no room for size more bytes.
func (s *subscriber) full(h *Hub, size, free int64) bool {
	var backlog int64
	c := s.conn.Load()
	online := c != nil
	switch {
	case s.group != nil:
		backlog = s.group.state.Backlog()
		for range s.group.connections {
			online = true
			break
		}
	case s.session != nil:
		backlog = s.session.Backlog()
	case online:
		backlog = c.out.backlog.Load()
	default:
		return false // it has ended
	}
	if !online {
		free -= h.slice()
	}
	return overShare(backlog, size, free, online)
}

// blocker reports whether size more bytes at a QoS must wait for one of the turn's
// matches, and for which. It is nil if they wait for the write window.
func (t *Turn) blocker(qos byte, size int64) (_ *subscriber, blocked bool) {
	if qos == 0 {
		return nil, false
	}
	h := t.hub
	free, windowFull := h.free(), h.uncommitted() > max(h.slice(), minWriteWindow)
	if !windowFull && free-size > int64(h.Queues.MemoryLimit)/4 {
		return nil, false // no queue can be full
	}
	for _, route := range t.matches.Routes {
		switch s := route.Subscriber; {
		case route.Options.QoS() == 0:
		case windowFull && s.stored():
			return nil, true
		case s.full(h, size, free):
			return s, true
		}
	}
	return nil, false
}

// waitFor notes that the first held publish is blocked, and sees to it that the
// wait ends.
func (c *Conn) waitFor(t *Turn, s *subscriber) {
	if c.held.blockedAt == 0 {
		c.held.blockedAt = t.now
		t.counts[publisherWaits]++
		if s != nil {
			c.hub.Logger.Warn("publisher waits for a full queue; drain it or raise queues.memory_limit",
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

var errStalled = packet.Errorf(packet.QuotaExceeded, "its full queue held publishers back, and it took nothing for queues.stall_timeout")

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

// backlog returns the bytes queued for the connection. Any goroutine may call it.
func (c *Conn) backlog() int64 {
	backlog := c.out.backlog.Load()
	if s := c.bound.Load(); s != nil {
		backlog += s.Backlog()
	}
	return backlog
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

// skipOverflowing leaves full queues out of a will's matches once memory is over
// its limit. A will has no publisher to slow, so it uses the room that the
// shares leave; but clients can leave wills without end.
func (t *Turn) skipOverflowing(body *store.Body) {
	free := t.hub.free()
	if free > 0 || body.QoS == 0 {
		return
	}
	t.matches.Routes = slices.DeleteFunc(t.matches.Routes, func(route router.Route[*subscriber]) bool {
		skip := route.Options.QoS() > 0 && route.Subscriber.full(t.hub, int64(body.Len()), free)
		if skip {
			t.counts[droppedWill]++
			t.hub.Logger.Warn("will dropped, as queues are over queues.memory_limit", "queue", route.Subscriber.name)
		}
		return skip
	})
}

// tooFarBehind reports whether QoS 0 is dropped rather than kept for a subscriber.
// All such messages share a quarter of the memory, so that what may be dropped
// never takes the room of what may not.
func (h *Hub) tooFarBehind(backlog, size int64) bool {
	free := min(h.free(), int64(h.Queues.MemoryLimit)/4-h.Memory.Expendable())
	return backlog > h.slice() || overShare(backlog, size, free, true)
}
