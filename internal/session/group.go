package session

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// group deals the messages of a shared subscription to the members that are
// connected and have room, in turn.
type group struct {
	hub    *Hub
	state  *shard.Group
	task   task
	busy   atomic.Bool   // a deal is being committed
	turn   atomic.Uint64 // counts off the members
	passes atomic.Uint64 // the same, for misdealt messages

	mu      sync.Mutex // held while dealing
	records []byte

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

func newGroup(h *Hub, state *shard.Group) *group {
	g := &group{hub: h, state: state}
	g.task.init(g)
	return g
}

// Committed implements [commit.Proposer]. If storage has failed, the group stays busy.
func (g *group) Committed(err error) {
	if err == nil || errors.Is(err, ErrDeposed) {
		g.busy.Store(false)
		g.hub.wake(&g.task)
	}
}

func (g *group) run(t *Turn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.busy.Load() || !g.hub.serves(g.state.ID().Shard()) {
		return
	}
	members, waiting := g.state.Status()
	g.unchangedSince(members, t.now)
	g.records = g.records[:0]
	for left := len(members); left > 0 && waiting > 0; left-- {
		m, c := g.next(members)
		if c == nil {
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
		t.propose(g.hub.address(nil, g.state.ID().Shard(), g.records), g)
	}
}

// next returns the member whose turn it is, and its connection if it has one.
func (g *group) next(members []shard.Member) (*shard.Member, *Conn) {
	return memberAt(members, g.turn.Add(1))
}

func memberAt(members []shard.Member, turn uint64) (*shard.Member, *Conn) {
	m := &members[turn%uint64(len(members))]
	return m, subscriberOf(&m.Session.Queue).conn.Load()
}

// pick chooses the connected member for a message that is not queued, passing
// over those that cannot be sent it, and those that are behind while another is not.
func (g *group) pick(body *store.Body) (member *shard.Member, conn *Conn) {
	members, _ := g.state.Status()
	first := g.turn.Load() + 1
	for turn := first; turn < first+uint64(len(members)); turn++ {
		m, c := memberAt(members, turn)
		if c == nil || !c.out.mayRead(body.Topic) || !c.out.fits(body, 0, m.SubIDs) {
			continue
		}
		member, conn = m, c
		g.turn.Store(turn)
		if c.out.depth().Messages == 0 {
			break
		}
	}
	return member, conn
}

// connections yields the connections of the members.
func (g *group) connections(yield func(*Conn) bool) {
	members, _ := g.state.Status()
	for i := range members {
		if _, c := memberAt(members, uint64(i)); c != nil && !yield(c) {
			return
		}
	}
}
