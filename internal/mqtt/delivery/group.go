package delivery

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// group deals the messages of a shared subscription to the members that are
// connected and have room, in turn.
type group struct {
	router *Router
	state  *shard.Group
	task   turn.Task
	busy   atomic.Bool   // a deal is being committed
	dealt  atomic.Uint64 // counts off the members
	passed atomic.Uint64 // the same, for messages that a member could not be sent

	mu       sync.Mutex // held while dealing
	records  []byte
	proposal Proposal

	roster atomic.Pointer[roster]
}

// roster is a group's members, and a time since which they have not changed.
type roster struct {
	members []shard.Member
	since   clock.Time
}

// unchangedSince takes the present members. Any change makes their list longer, or another.
func (g *group) unchangedSince(members []shard.Member, now clock.Time) clock.Time {
	r := g.roster.Load()
	if r == nil || len(r.members) != len(members) || len(members) > 0 && &r.members[0] != &members[0] {
		r = &roster{members: members, since: now}
		g.roster.Store(r)
	}
	return r.since
}

func newGroup(r *Router, state *shard.Group) *group {
	g := &group{router: r, state: state}
	g.task.Init(g)
	return g
}

// Committed implements [commit.Proposer]. If storage has failed, the group stays busy.
func (g *group) Committed(err error) {
	if err == nil || errors.Is(err, ErrDeposed) {
		g.busy.Store(false)
		g.router.Scheduler.Wake(&g.task)
	}
}

// Run implements [turn.Runner].
func (g *group) Run(t *turn.Turn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	part := g.state.ID().Shard()
	if g.busy.Load() || !g.router.Serves(part) {
		return
	}
	members, waiting := g.state.Status()
	g.unchangedSince(members, t.Now)
	g.records = g.records[:0]
	for left := len(members); left > 0 && waiting > 0; left-- {
		m, f := memberAt(members, g.dealt.Add(1))
		if f == nil {
			continue
		}
		share := (waiting + left - 1) / left
		if n := min(share, m.Session.Room()); n > 0 {
			g.records = shard.Take{Group: g.state.ID(), Session: m.Session.ID(), Count: n}.Append(g.records)
			waiting -= n
		}
	}
	if len(g.records) > 0 {
		g.busy.Store(true)
		g.proposal.Reset()
		g.router.Backend.Add(&g.proposal, part, g.records)
		g.router.Backend.Propose(t, &g.proposal, g)
	}
}

// memberAt returns the nth member, counting round, and its feeder if it is connected.
func memberAt(members []shard.Member, n uint64) (*shard.Member, *Feeder) {
	m := &members[n%uint64(len(members))]
	return m, Of(&m.Session.Queue).feeder.Load()
}

// pick chooses the connected member for a message that is not queued, passing
// over those that cannot be sent it, and those that are behind while another is not.
func (g *group) pick(body *store.Body) (member *shard.Member) {
	members, _ := g.state.Status()
	first := g.dealt.Load() + 1
	for n := first; n < first+uint64(len(members)); n++ {
		m, f := memberAt(members, n)
		if f == nil || !f.MayRead(body.Topic) || !f.Peer.Fits(body, 0, m.SubIDs) {
			continue
		}
		member = m
		g.dealt.Store(n)
		if f.to.Unstored().Messages == 0 {
			break
		}
	}
	return member
}

// feeders yields those of the members that are connected.
func (g *group) feeders(yield func(*Feeder) bool) {
	members, _ := g.state.Status()
	for i := range members {
		if _, f := memberAt(members, uint64(i)); f != nil && !yield(f) {
			return
		}
	}
}
