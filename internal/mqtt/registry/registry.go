// Package registry says who has each client id. It lends an id to one connection at a time,
// and between connections publishes the will and ends the session when they are due.
//
// It runs where the id's shard is served, and does not care where the connections are. One gets
// the id only after its predecessor has given it back, behind all else that it proposed, so no
// clean-up can touch a successor. The holder has one tick to be read before it is evicted, because
// a client that reconnects at once can overtake its own DISCONNECT.
//
// The user is stored with the client id, for as long as that has a session, a will or a claim.
// That is how an offline session and an orphaned will are judged, and how a stranger is turned
// away before anyone is evicted.
package registry

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Request is what a connection asks for with its client id.
type Request struct {
	ClientID   string
	Peer       *delivery.Peer
	CleanStart bool
	Expiry     uint32
	// Will is the record that stores it, or nil.
	Will []byte
	// Node is the name of the connection's, for the history of its session.
	Node string
	// Claim is any records that must be stored with the others.
	Claim []byte
}

// Grant is the answer to a request. Its records are committed.
type Grant struct {
	Session *shard.Session // nil if none is stored
	// Window is the claimant's to pass on or release.
	Window delivery.WindowGrant
	// Stored says that there were some records.
	Stored bool
}

// Claimant is a connection that wants or has a client id. It is called by one goroutine at a time.
type Claimant interface {
	// Granted says that it has the id.
	Granted(t *turn.Turn, g Grant)
	// Refused says that it will not have it.
	Refused(t *turn.Turn, why *packet.Error)
	// Evict asks it to end, and to have the id released.
	Evict(t *turn.Turn, why *packet.Error)
	// Dismissed says that the registry has forgotten it: its id has been released, or this node
	// no longer serves the shard.
	Dismissed()
	// Left reports whether its client has gone. It then evicts nobody: it could be late, and the
	// holder that client's next connection.
	Left() bool
	// Gone reports whether its connection has gone too. It is then granted nothing, which could
	// end a session or cancel a will for a client that is not there.
	Gone() bool
}

// Backend is what a registry needs beyond a [delivery.Backend].
type Backend interface {
	// AddWill gives a proposal a client's will, to be published if and only if its records take
	// effect. session is zero if the client has none.
	AddWill(t *turn.Turn, p *delivery.Proposal, clientID string, session shard.ID, body *store.Body)
	// Store proposes. who hears once all that the client id has published has arrived too.
	Store(t *turn.Turn, p *delivery.Proposal, clientID string, who commit.Proposer)
	// UnseenEnd names, for histories, the end of a connection that could not record its own.
	UnseenEnd() string
}

// The reasons for which a claimant is refused or evicted, beside limits.
var (
	ErrTakenOver = packet.Errorf(packet.SessionTakenOver, "another connection has this client id")
	ErrOperator  = packet.Errorf(packet.AdministrativeAction, "an operator ended the connection")
	ErrNotYours  = packet.Errorf(packet.NotAuthorized, "the client id belongs to another user, or to a session that this login may not take over")
	ErrLeft      = packet.Errorf(packet.UnspecifiedError, "connection closed without DISCONNECT")
)

// Registry holds the clients that are connected or have a deadline. It is safe for concurrent use.
type Registry struct {
	// Backend must be set before the first turn.
	Backend Backend
	History History

	router   *delivery.Router
	settings config.Sessions
	shards   [shard.Count]table
}

// table is the clients of one shard.
type table struct {
	mu      sync.Mutex // a leaf
	term    uint64     // zero unless this node serves it
	clients map[string]*client
	// settled has, in place of a client, the holder of each id about which there is nothing to do.
	// That is nearly every one that is connected.
	settled map[string]*claim
}

// New returns a registry that serves no shard.
func New(routes *delivery.Router, settings config.Sessions) *Registry {
	return &Registry{History: History{router: routes}, router: routes, settings: settings}
}

// Holder is a connection that had a client id before this node served it.
type Holder struct {
	ClientID string
	Claimant Claimant
}

// Serve starts to look after the client ids of a shard, in a term. Any connection that is not
// among the holders had ended by leftAt.
func (r *Registry) Serve(part int, term uint64, holders []Holder, leftAt clock.Time) {
	settled := make(map[string]*claim, len(holders))
	for _, h := range holders {
		settled[h.ClientID] = &claim{Claimant: h.Claimant, owner: r.router.State.Profile(h.ClientID).User.Owner()}
	}
	unheld := slices.DeleteFunc(r.router.State.ClientIDs(part), func(id string) bool { return settled[id] != nil })
	tb := &r.shards[part]
	tb.mu.Lock()
	tb.term, tb.clients, tb.settled = term, map[string]*client{}, settled
	tb.mu.Unlock()
	for _, id := range unheld {
		if cl := r.lock(id); cl != nil {
			cl.leftAt = leftAt
			cl.mu.Unlock()
			r.router.Scheduler.Wake(&cl.task)
		}
	}
}

// Abandon forgets the client ids of a shard. Their connections go on.
func (r *Registry) Abandon(part int) {
	tb := &r.shards[part]
	tb.mu.Lock()
	clients, settled := tb.clients, tb.settled
	tb.term, tb.clients, tb.settled = 0, nil, nil
	tb.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(clients)) {
		clients[id].abandon()
	}
	for _, id := range slices.Sorted(maps.Keys(settled)) {
		settled[id].Dismissed()
	}
}

func (r *Registry) newClient(id string, term uint64) *client {
	// A CONNECT can get here before Serve has been through its clients.
	cl := &client{registry: r, id: id, term: term, leftAt: r.router.Scheduler.Time.Now()}
	cl.task.Init(cl)
	return cl
}

// lock returns the client of an id, locked, or nil if this node does not serve it.
func (r *Registry) lock(id string) *client {
	tb := &r.shards[shard.Of(id)]
	for {
		tb.mu.Lock()
		cl := tb.clients[id]
		if cl == nil && tb.term != 0 {
			cl = r.newClient(id, tb.term)
			cl.holder = tb.settled[id]
			delete(tb.settled, id)
			tb.clients[id] = cl
		}
		tb.mu.Unlock()
		if cl == nil {
			return nil
		}
		cl.mu.Lock()
		if !cl.gone {
			return cl
		}
		cl.mu.Unlock()
	}
}

// forget takes a client that is locked out of its table, and leaves only its holder there.
func (r *Registry) forget(cl *client) {
	tb := &r.shards[shard.Of(cl.id)]
	tb.mu.Lock()
	defer tb.mu.Unlock()
	if tb.clients[cl.id] == cl {
		delete(tb.clients, cl.id)
		if cl.holder != nil {
			tb.settled[cl.id] = cl.holder
		}
	}
	cl.gone = true
}

// Claim puts a connection in line for its client id, and keeps req until that is answered. It
// reports false if this node does not serve the id.
func (r *Registry) Claim(t *turn.Turn, req *Request, who Claimant) bool {
	cl := r.lock(req.ClientID)
	if cl == nil {
		return false
	}
	defer cl.mu.Unlock()
	if stored, _ := r.router.State.Client(cl.id); stored != nil && r.router.State.Profile(cl.id).User != req.Peer.User {
		delivery.Of(&stored.Queue).WantedByAnother(t.Now)
	}
	if len(cl.waiting) == 0 {
		cl.contested = t.Now
	}
	cl.waiting = append(cl.waiting, &claim{Claimant: who, request: req, owner: req.Peer.User.Owner()})
	t.Schedule(&cl.task)
	return true
}

// Release takes a client id back from its holder, all of whose records have been applied.
func (r *Registry) Release(id string) {
	cl := r.lock(id)
	if cl == nil {
		return
	}
	cl.dismissHolder()
	cl.leftAt = r.router.Scheduler.Time.Now()
	cl.mu.Unlock()
	r.router.Scheduler.Wake(&cl.task)
}

// HolderOf returns the claimant that has a client id, or nil.
func (r *Registry) HolderOf(id string) Claimant {
	tb := &r.shards[shard.Of(id)]
	tb.mu.Lock()
	cl, holder := tb.clients[id], tb.settled[id]
	tb.mu.Unlock()
	if cl != nil {
		cl.mu.Lock()
		holder = cl.holder
		cl.mu.Unlock()
	}
	if holder == nil {
		return nil
	}
	return holder.Claimant
}

// Disconnect ends a client's connection for an operator, and if asked its session too. It returns
// once those, and the will, have been dealt with.
func (r *Registry) Disconnect(ctx context.Context, id string, endSession bool) error {
	o := order{endSession: endSession, done: delivery.NewOutcome()}
	r.router.Scheduler.Do(func(t *turn.Turn) {
		cl := r.lock(id)
		if cl == nil {
			o.done <- delivery.ErrDeposed
			return
		}
		defer cl.mu.Unlock()
		cl.orders = append(cl.orders, o)
		t.Schedule(&cl.task)
	})
	return o.done.Wait(ctx)
}

// ReviewDeadlines has every client that has a deadline work it out again.
func (r *Registry) ReviewDeadlines() {
	for i := range r.shards {
		tb := &r.shards[i]
		tb.mu.Lock()
		for _, id := range slices.Sorted(maps.Keys(tb.clients)) {
			r.router.Scheduler.Wake(&tb.clients[id].task)
		}
		tb.mu.Unlock()
	}
}

// CapExpiry applies sessions.max_expiry to a session expiry interval.
func (r *Registry) CapExpiry(clientID string, expiry uint32) uint32 {
	if longest := r.settings.MaxExpiry / time.Second; longest > 0 && longest < shard.NeverExpires && !IsUncapped(clientID) {
		return min(expiry, uint32(longest))
	}
	return expiry
}

// IsUncapped reports whether a session is the broker's own, and no client's. A seat lasts
// as long as its member, whose visits it does not always see.
func IsUncapped(clientID string) bool { return delivery.IsResident(clientID) || shard.IsSeat(clientID) }

// SessionEnd returns when a detached session ends. The cap may be newer than it is.
func (r *Registry) SessionEnd(clientID string, expiry uint32, detachedAt clock.Time) clock.Time {
	if shard.IsSeat(clientID) && shard.SeatMember(clientID).Epoch() == 0 {
		return clock.Never // whatever is stored, since an older release capped it
	}
	expiry = r.CapExpiry(clientID, expiry)
	if expiry == shard.NeverExpires {
		return clock.Never
	}
	return r.router.Scheduler.Time.Deadline(detachedAt, detachedAt.AddSeconds(expiry))
}
