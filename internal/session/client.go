package session

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// client owns a client id. It lends the id to one connection at a time, and
// between connections publishes the will and ends the session when they are due.
// A connection gets the id only after all that its predecessor proposed is
// committed, so neither can disturb the other.
type client struct {
	hub      *Hub
	id       string
	registry *registry
	tenure   Tenure // in a cluster; a guest's has no term
	task     task

	busy   atomic.Bool // a chore is being committed
	failed atomic.Bool // one could not be

	mu           sync.Mutex
	holder       *Conn
	waiting      []waiter
	granting     *claimant // whose claim is being stored
	evicted      shard.ID  // the last guest that was told to go
	orders       []order
	contested    clock.Time // when the first of those began to wait
	leftAt       clock.Time // when the last holder's connection ended
	storing      bool       // this run has proposed something
	willRetained bool
	gone         bool // no longer in the registry
}

// waiter is one of the two.
type waiter struct {
	conn     *Conn
	claimant *claimant
}

// registry holds the clients that are connected or have a deadline.
type registry [shard.Count]struct {
	mu      sync.Mutex
	clients map[string]*client
}

// lockClient returns the client of an id, locked, or nil if the node has no right to it.
func (h *Hub) lockClient(r *registry, id string) *client {
	number := shard.Of(id)
	for part := &r[number]; ; {
		part.mu.Lock()
		cl := part.clients[id]
		if cl == nil {
			tenure, ok := h.rightTo(r, number)
			if !ok {
				part.mu.Unlock()
				return nil
			}
			// A CONNECT can get here before a new tenure has attended to its clients.
			cl = &client{hub: h, id: id, registry: r, tenure: tenure, leftAt: h.Clock.Now()}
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

func (h *Hub) rightTo(r *registry, part int) (_ Tenure, ok bool) {
	if h.member == nil {
		return Tenure{}, true
	}
	tenure := h.member.tenure(part)
	if r == &h.member.guests {
		tenure.Term = 0
		return tenure, tenure.Incarnation != 0
	}
	return tenure, tenure.Term != 0
}

// holder returns the connection that has a client id on this node, or nil.
func (h *Hub) holder(id string) *Conn {
	if c := h.clients.holder(id); c != nil || h.member == nil {
		return c
	}
	return h.member.guests.holder(id)
}

func (r *registry) holder(id string) *Conn {
	part := &r[shard.Of(id)]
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
	part := &cl.registry[shard.Of(cl.id)]
	part.mu.Lock()
	defer part.mu.Unlock()
	if part.clients[cl.id] == cl {
		delete(part.clients, cl.id)
	}
	cl.gone = true
}

// claim puts a connection in line for its client id. It is woken when it has it.
func (h *Hub) claim(t *Turn, id string, c *Conn) *client {
	clients := &h.clients
	if c.isGuest() {
		clients = &h.member.guests
	}
	cl := h.lockClient(clients, id)
	if cl != nil {
		defer cl.mu.Unlock()
		cl.line(t, waiter{conn: c})
	}
	return cl
}

func (cl *client) line(t *Turn, w waiter) {
	if cl.waiting = append(cl.waiting, w); len(cl.waiting) == 1 {
		cl.contested = t.now
	}
	t.schedule(&cl.task)
}

func (cl *client) release(t *Turn, c *Conn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.holder == c { // it may have been turned away
		cl.holder, cl.leftAt = nil, t.now
	}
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
	if cl.gone || cl.busy.Load() || cl.failed.Load() && cl.hub.member != nil { // it is about to be abandoned
		return
	}
	due, lent := clock.Never, false
	cl.storing = false
	if cl.holder == nil && !cl.failed.Load() && !cl.isGuests() {
		if due, lent = cl.lent(t); !lent {
			due = cl.chore(t)
		}
		if cl.storing {
			return
		}
	}
	if cl.turnAway(t) {
		t.schedule(&cl.task) // the next in line may make a chore due
		return
	}
	cl.obey(t)
	if cl.holder == nil && len(cl.waiting) > 0 && !lent {
		first := cl.waiting[0]
		if cl.waiting, due = cl.waiting[1:], clock.Never; len(cl.waiting) == 0 {
			cl.waiting = nil
		}
		if first.claimant != nil {
			cl.grant(t, first.claimant)
			return
		}
		cl.holder = first.conn
		cl.holder.granted.Store(true)
		t.schedule(&cl.holder.task)
	}
	if len(cl.waiting) > 0 && !lent {
		due = cl.evict(t)
	}
	cl.hub.wheel.Set(&cl.task.timer, due)
	if cl.holder == nil && len(cl.waiting) == 0 && due == clock.Never && !cl.failed.Load() {
		cl.leaveRegistry()
	}
}

// isGuests reports whether the client only keeps a node's own guests in line.
func (cl *client) isGuests() bool { return cl.registry != &cl.hub.clients }

// store commits some records for the client, and in a cluster any parcels too.
func (cl *client) store(t *Turn, parcels, records []byte) {
	cl.busy.Store(true)
	cl.storing = true
	if m := cl.hub.member; m != nil {
		confirm := len(parcels) > 0 && guard.ConfirmRetained.On()
		t.proposeInCluster(Proposal{Tenure: cl.tenure, Parcels: parcels, Records: records, Confirm: confirm}, m.afterOutbox(cl.tenure, cl, cl.authors()...))
	} else {
		t.propose(append(parcels, records...), cl)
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
	if cl.turnAway(t); len(cl.waiting) == 0 {
		return clock.Never
	}
	if !slices.ContainsFunc(cl.waiting, cl.admits) { // until the holder is proven, or gone
		return t.now.Add(clock.Tick)
	}
	if due = cl.contested.Add(clock.Tick); t.now <= due {
		return due
	}
	cl.holder.kick(t, errTakenOver)
	return clock.Never
}

// chore stores the next thing that is due for a client that is not connected, or else
// returns the time at which there will be one.
func (cl *client) chore(t *Turn) (due clock.Time) {
	session, will := cl.hub.State.Client(cl.id)
	due = clock.Never
	ended := session == nil
	if session != nil {
		attached, expiry, detachedAt := session.Status()
		if attached { // the broker stopped first
			var records []byte
			if n, _ := session.InFlight(); n > 0 && cl.hub.keepsDeadLetters() {
				records = shard.Unanswered{Session: session.ID(), End: shard.AllSent}.Append(records)
			}
			records = shard.Detach{Session: session.ID(), At: cl.leftAt, Expiry: expiry, Unsent: shard.AllSent}.Append(records)
			cl.store(t, nil, t.appendNote(records, cl.id, cl.announceUnseen(t, session.Durable())))
			return 0
		}
		due = cl.hub.sessionEnd(cl.id, expiry, detachedAt)
		ended = expiry == 0 || t.now > due || slices.ContainsFunc(cl.orders, func(o order) bool { return o.endSession }) ||
			shard.IsSeat(cl.id) && cl.hub.member.abandoned(session)
	}
	if will != nil {
		willDue := cl.hub.keeper.deadline(will.Due-clock.Time(0).AddSeconds(will.Delay), will.Due)
		switch {
		case ended || t.now > willDue || cl.nextStartsClean(): // [MQTT-3.1.2-8]
			cl.publishWill(t, session, will)
			return 0
		case will.Due == clock.Never:
			cl.store(t, nil, scheduleWill(cl.id, cl.leftAt, will.Delay).Append(nil))
			return 0
		}
		due = min(due, willDue)
	}
	if session != nil && ended {
		cl.store(t, nil, shard.End{Session: session.ID()}.Append(nil))
	}
	return due
}

// nextStartsClean reports whether the first in line is about to end the session.
func (cl *client) nextStartsClean() bool {
	if len(cl.waiting) == 0 {
		return false
	}
	w := cl.waiting[0]
	return (w.claimant != nil || w.conn.cleanStart) && cl.admits(w)
}

// capExpiry applies sessions.max_expiry to a session expiry interval.
func (h *Hub) capExpiry(clientID string, expiry uint32) uint32 {
	if longest := h.Sessions.MaxExpiry / time.Second; longest > 0 && longest < shard.NeverExpires && !isUncapped(clientID) {
		return min(expiry, uint32(longest))
	}
	return expiry
}

// isUncapped reports whether a session is the broker's own, and no client's. A seat lasts
// as long as its member, whose visits it does not always see.
func isUncapped(clientID string) bool { return isResident(clientID) || shard.IsSeat(clientID) }

// sessionEnd returns when a detached session ends. The cap may be newer than it is.
func (h *Hub) sessionEnd(clientID string, expiry uint32, detachedAt clock.Time) clock.Time {
	if shard.IsSeat(clientID) && shard.SeatMember(clientID).Incarnation() == 0 {
		return clock.Never // whatever is stored, since an older release capped it
	}
	if expiry = h.capExpiry(clientID, expiry); expiry == shard.NeverExpires {
		return clock.Never
	}
	return h.keeper.deadline(detachedAt, detachedAt.AddSeconds(expiry))
}
