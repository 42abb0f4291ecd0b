package session

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// client owns a client id. It lends the id to one connection at a time, and
// between connections publishes the will and ends the session when they are due.
// A connection gets the id only after all that its predecessor proposed is
// committed, so neither can disturb the other.
type client struct {
	hub  *Hub
	id   string
	task task

	busy   atomic.Bool // a chore is being committed
	failed atomic.Bool // one could not be

	mu           sync.Mutex
	holder       *Conn
	waiting      []*Conn
	orders       []order
	contested    clock.Time // when the first of those began to wait
	leftAt       clock.Time // when the last holder's connection ended
	willRetained bool
	gone         bool // no longer in the registry
}

// registry holds the clients that are connected or have a deadline.
type registry [shard.Count]struct {
	mu      sync.Mutex
	clients map[string]*client
}

// lockClient returns the client of an id, locked.
func (h *Hub) lockClient(id string) *client {
	part := &h.clients[shard.Of(id)]
	for {
		part.mu.Lock()
		cl := part.clients[id]
		if cl == nil {
			cl = &client{hub: h, id: id}
			cl.task.init(cl)
			if part.clients == nil {
				part.clients = map[string]*client{}
			}
			part.clients[id] = cl
		}
		part.mu.Unlock()

		if cl.mu.Lock(); !cl.gone {
			return cl
		}
		cl.mu.Unlock()
	}
}

// holder returns the connection that has a client id, or nil.
func (h *Hub) holder(id string) *Conn {
	part := &h.clients[shard.Of(id)]
	part.mu.Lock()
	cl := part.clients[id]
	part.mu.Unlock()
	if cl == nil {
		return nil
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.holder
}

func (cl *client) leaveRegistry() {
	part := &cl.hub.clients[shard.Of(cl.id)]
	part.mu.Lock()
	defer part.mu.Unlock()
	delete(part.clients, cl.id)
	cl.gone = true
}

// claim puts a connection in line for its client id. It is woken when it has it.
func (h *Hub) claim(t *Turn, id string, c *Conn) *client {
	cl := h.lockClient(id)
	defer cl.mu.Unlock()
	if cl.waiting = append(cl.waiting, c); len(cl.waiting) == 1 {
		cl.contested = t.now
	}
	t.schedule(&cl.task)
	return cl
}

func (cl *client) release(t *Turn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.holder, cl.leftAt = nil, t.now
	t.schedule(&cl.task)
}

// Committed implements [commit.Proposer].
func (cl *client) Committed(err error) {
	cl.failed.Store(err != nil)
	cl.busy.Store(false)
	cl.hub.wake(&cl.task)
}

func (cl *client) run(t *Turn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.gone || cl.busy.Load() {
		return
	}
	due := clock.Never
	if cl.holder == nil && !cl.failed.Load() {
		var records []byte
		if records, due = cl.chore(t); records != nil {
			cl.busy.Store(true)
			t.propose(records, cl)
			return
		}
	}
	cl.obey(t)
	if cl.holder == nil && len(cl.waiting) > 0 {
		cl.holder, due = cl.waiting[0], clock.Never
		if cl.waiting = cl.waiting[1:]; len(cl.waiting) == 0 {
			cl.waiting = nil
		}
		cl.holder.granted.Store(true)
		t.schedule(&cl.holder.task)
	}
	if len(cl.waiting) > 0 {
		due = cl.evict(t)
	}
	cl.hub.wheel.Set(&cl.task.timer, due)
	if cl.holder == nil && due == clock.Never && !cl.failed.Load() {
		cl.leaveRegistry()
	}
}

// obey ends the holder's connection if an operator has asked, and answers once it
// and the chores that follow are done.
func (cl *client) obey(t *Turn) {
	if len(cl.orders) > 0 && cl.holder != nil {
		cl.holder.kick(t, errOperator)
		return
	}
	var err error
	if cl.failed.Load() {
		err = shard.ErrStopped
	}
	for _, o := range cl.orders {
		o.done <- err
	}
	cl.orders = nil
}

var errTakenOver = packet.Errorf(packet.SessionTakenOver, "another connection has this client id")

// evict ends the holder's connection [MQTT-3.1.4-3], or says when it will. A
// client that reconnects at once can overtake its own DISCONNECT, so the old
// connection gets a tick in which to be read.
func (cl *client) evict(t *Turn) (due clock.Time) {
	if due = cl.contested.Add(clock.Tick); t.now <= due {
		return due
	}
	cl.holder.kick(t, errTakenOver)
	return clock.Never
}

// chore returns the next thing to store for a client that is not connected, or
// else the time at which there will be one.
func (cl *client) chore(t *Turn) (records []byte, due clock.Time) {
	session, will := cl.hub.State.Client(cl.id)
	due = clock.Never
	ended := session == nil
	if session != nil {
		attached, expiry, detachedAt := session.Status()
		if attached { // the broker stopped first
			return shard.Detach{Session: session.ID(), At: cl.leftAt, Expiry: expiry, Unsent: shard.AllSent}.Append(nil), 0
		}
		due = cl.hub.sessionEnd(expiry, detachedAt)
		ended = expiry == 0 || t.now > due || slices.ContainsFunc(cl.orders, func(o order) bool { return o.endSession })
	}
	if will != nil {
		switch {
		case ended || t.now > will.Due || len(cl.waiting) > 0 && cl.waiting[0].cleanStart: // [MQTT-3.1.2-8]
			return cl.publishWill(t, session, will), 0
		case will.Due == clock.Never:
			return scheduleWill(cl.id, cl.leftAt, will.Delay).Append(nil), 0
		}
		due = min(due, will.Due)
	}
	if session != nil && ended {
		return shard.End{Session: session.ID()}.Append(nil), 0
	}
	return nil, due
}

// capExpiry applies sessions.max_expiry to a session expiry interval.
func (h *Hub) capExpiry(expiry uint32) uint32 {
	if longest := h.Sessions.MaxExpiry / time.Second; longest > 0 && longest < shard.NeverExpires {
		return min(expiry, uint32(longest))
	}
	return expiry
}

// sessionEnd returns when a detached session ends. The cap may be newer than it is.
func (h *Hub) sessionEnd(expiry uint32, detachedAt clock.Time) clock.Time {
	if expiry = h.capExpiry(expiry); expiry == shard.NeverExpires {
		return clock.Never
	}
	return detachedAt.AddSeconds(expiry)
}
