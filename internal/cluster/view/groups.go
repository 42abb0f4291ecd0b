package view

import (
	"cmp"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Leader is who leads a shard, whether or not this node has a replica of it.
type Leader struct {
	Term    uint64
	Peer    *Peer // nil until the leader of that term is known
	Since   time.Duration
	Changes uint64 // counts those of the term and the peer
}

// SawTerm notes that a shard has reached a term, and who leads it if that is known.
func (v *View) SawTerm(group int, term uint64, leader *Peer) {
	l := &v.Leaders[group]
	if term > l.Term || term == l.Term && leader != nil && leader != l.Peer {
		*l = Leader{Term: term, Peer: leader, Since: v.Now, Changes: l.Changes + 1}
		v.Due = Due{Heartbeat: true, Review: true}
	}
}

// LeaderOf returns the peer that leads a group, or nil.
func (v *View) LeaderOf(group int) *Peer {
	if group == layout.ControlGroup {
		return v.Peers.ByID(v.Control().Leader)
	}
	return v.Leaders[group].Peer
}

// AsLed returns what the leader of a group has lately said of it. It is nil if there is none, or
// if that goes by another generation of the layout than this node.
func (v *View) AsLed(group int) *Replica {
	p := v.LeaderOf(group)
	if p.Silent() || p.Heartbeat.Generation != v.Layout.Generation || p.Heartbeat.Replicas[group].Role < Leading {
		return nil
	}
	return &p.Heartbeat.Replicas[group]
}

// Unchecked returns the members that a shard is placed on, and that are not known to be whole.
// While there are any, a surplus replica may have the last good copy of a body.
func (v *View) Unchecked(group int) (set layout.Set) {
	for m := range v.Layout.All {
		h := v.HeartbeatOf(m)
		whole := h != nil && h.Whole && h.Generation == v.Layout.Generation
		if v.Layout.Places(group, m) && !whole && guard.CheckFirst.On() {
			set.Add(m)
		}
	}
	return set
}

// progress is how far each shard has come. Unlike a leader's list of who follows, it does not
// flicker under load, needs no leader, and counts only what is applied.
type progress struct {
	// due is the furthest replica of each shard as it was between half a lease and one ago.
	due, latest [shard.Count]Replica
	sampledAt   time.Duration
}

// SampleProgress is due at each tick.
func (v *View) SampleProgress() {
	p := &v.progress
	if v.Now-p.sampledAt < v.Lease/2 {
		return
	}
	*p = progress{due: p.latest, sampledAt: v.Now}
	for _, h := range v.Running {
		for group := range p.latest {
			if h.Replicas[group].Applied > p.latest[group].Applied {
				p.latest[group] = h.Replicas[group]
			}
		}
	}
}

// IsCurrent reports whether a member is a voter of a shard that has applied all but the latest.
func (v *View) IsCurrent(group int, m *layout.Member, h *Heartbeat) bool {
	r := &h.Replicas[group]
	return r.Voters.Has(m) && r.Applied >= v.progress.due[group].Applied && !h.Health.Halted.Has(group)
}

// TakingPart returns the voters of a shard that are current, and take its entries.
func (v *View) TakingPart(group int) (set layout.Set) {
	for m, h := range v.Running {
		if v.IsCurrent(group, m, h) && !h.Health.Resting.Has(group) {
			set.Add(m)
		}
	}
	return set
}

// CountOthers returns how many other members take part in a shard, and pass a test.
func (v *View) CountOthers(group int, passes func(*layout.Member, *Heartbeat) bool) (count int) {
	takingPart := v.TakingPart(group)
	for m, h := range v.Running {
		if m.ID != v.Self.ID && takingPart.Has(m) && passes(m, h) {
			count++
		}
	}
	return count
}

// Quorum returns how many replicas a shard needs in order to acknowledge anything.
func (v *View) Quorum(group int) int { return v.QuorumOf(group, &v.progress.latest[group]) }

// QuorumOf is Quorum by the word of one replica. While a shard grows it needs only as many copies
// as it has voters, so a node that is still copying holds nothing up.
func (v *View) QuorumOf(group int, r *Replica) int {
	voters := cmp.Or(r.Votes(), len(v.Layout.Placement[group]))
	return max(voters/2+1, min(v.Layout.Copies(group), voters), v.FewestCopies())
}

// FewestCopies returns how many nodes must hold what a shard acknowledges, however few voters it
// has. A recovery leaves each with one, so it must wait until it is copied to other survivors.
func (v *View) FewestCopies() int {
	if len(v.Genesis.Ancestors) == 0 || v.Genesis.Revision > 0 || !guard.Survivors.On() {
		return 1
	}
	left := 0
	for survivor := range v.Genesis.All {
		if m := v.Layout.Named(survivor.Name); m != nil && m.Desired != layout.Leaving {
			left++
		}
	}
	return max(min(left, v.Genesis.ReplicaCount, v.Layout.ReplicaCount), 1)
}
