package control

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// returnLeases is how long a leaver that is down has to come back, if it may have the last good
// copy of a body. After that it is taken to be gone for good, as its removal says.
const returnLeases = 10

// Placer is the control leader's side of the layout: it places the shards, carries out
// operators' orders, and gives up on members that stay away.
type Placer struct {
	view *view.View
	// rebuildAfter, unless zero, is how long a member may be down before its replicas move.
	rebuildAfter time.Duration

	planned   layout.Placement         // what the layout calls for
	downSince map[uint64]time.Duration // by Raft id; a new leader starts it afresh
}

// NewPlacer returns one that has no plan yet.
func NewPlacer(v *view.View, rebuildAfter time.Duration) *Placer {
	return &Placer{view: v, rebuildAfter: rebuildAfter}
}

// Plan follows each change of the layout.
func (p *Placer) Plan() {
	p.planned = p.view.Layout.Plan(func(m *layout.Member) bool { return m.Epoch != 0 })
}

// Replanning reports whether it would move replicas, if this node led the control group.
func (p *Placer) Replanning() bool { return !p.planned.SameVoters(&p.view.Layout.Placement) }

// Tick proposes what follows from the members' desired states and absences.
func (p *Placer) Tick(out *Effects) {
	v := p.view
	if !v.Control().LeaderReady {
		p.downSince = nil
		return
	}
	downSince := map[uint64]time.Duration{}
	for m := range v.Layout.All {
		if m.Epoch != 0 {
			continue
		}
		since, known := p.downSince[m.ID]
		if !known || v.Hears(m) { // one that is running is on its way back
			since = v.Now
		}
		downSince[m.ID] = since
		switch {
		case m.Desired == layout.Leaving && m.ID != v.Self.ID && p.dispensable(m) && !p.mayLend(m, v.Now-since):
			out.propose(v.Layout.DismissRecord(m))
		case !m.Absent && p.rebuildAfter > 0 && v.Now-since > p.rebuildAfter:
			out.propose(layout.AbsentRecord(m))
		}
	}
	p.downSince = downSince
	if !p.planned.Equal(&v.Layout.Placement) {
		out.propose(v.Layout.PlaceRecord(&p.planned))
	}
}

// dispensable reports whether a member is in no shard's group, nor meant to be, and the
// others that are running would be a majority without it.
func (p *Placer) dispensable(m *layout.Member) bool {
	v := p.view
	for group := range shard.Count {
		if led := v.AsLed(group); v.Layout.Places(group, m) || led == nil || (led.Voters | led.Learners).Has(m) {
			return false
		}
	}
	up := 0
	for other := range v.Running {
		if other != m {
			up++
		}
	}
	return 2*up > len(v.Layout.Members)-1
}

// mayLend reports whether a leaver may yet be asked for a body that no other member has whole.
func (p *Placer) mayLend(m *layout.Member, down time.Duration) bool {
	v := p.view
	if down > returnLeases*v.Lease || !v.Layout.Persistent {
		return false
	}
	h := v.HeartbeatOf(m)
	for group := range shard.Count {
		dropped := h != nil && h.Generation == v.Layout.Generation && !h.Surplus.Has(group)
		if !dropped && v.Unchecked(group) != 0 {
			return true
		}
	}
	return false
}

// OnAssignment takes an operator's order that a member has passed on.
func (p *Placer) OnAssignment(a *clusterpb.Assignment, out *Effects) error {
	state, desired := &p.view.Layout, layout.Desired(a.Desired)
	if desired > layout.Leaving {
		return store.ErrMalformed
	}
	if m := state.WithID(a.Id); m != nil && a.Generation == state.Generation && state.WhyNeeded(m, desired) == "" {
		out.propose(state.AssignRecord(m, desired))
	}
	return nil
}

// Reset forgets a cluster that the node has left behind.
func (p *Placer) Reset() { *p = *NewPlacer(p.view, p.rebuildAfter) }
