// Package layout is the state of the control group: who the members are, which of them have an
// epoch, and where the shards belong. Only records change it, so every member has the same.
//
// The control leader plans the placement from the members' desired states, zones and absences,
// and commits the result, so builds that would plan differently still agree. Each shard's leader
// then compares its voters with that, and proposes one step. No move is recorded anywhere, so
// there is nothing to resume after a crash but the comparison.
//
// The state and its records are stored, and so keep the encoding that they were released with.
package layout

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const (
	// ControlGroup is the number of the Raft group that holds the state. Every member votes in it.
	ControlGroup = shard.Count
	// Groups counts that and the shards.
	Groups = shard.Count + 1

	// OldestVersion is the oldest cluster version that this build can work at.
	OldestVersion = 1
)

// State is that of one cluster, or of none.
type State struct {
	Cluster      uint64   // random; zero until there is one
	Ancestors    []uint64 // the clusters that it was recovered from, the latest last
	Version      uint64   // which every member knows
	ReplicaCount int
	Persistent   bool

	LastEpoch uint64
	Revision  uint64 // counts the records applied
	// Generation is the revision that last changed the members, their desired states or the placement.
	Generation uint64
	Members    []Member
	Placement  Placement
}

// Placement is the slots of each shard's voters, the best leader first.
type Placement [shard.Count][]int

// Equal reports whether two placements are the same, leaders included.
func (p *Placement) Equal(other *Placement) bool {
	return slices.EqualFunc(p[:], other[:], slices.Equal)
}

// SameVoters reports whether no replica moves between two placements.
func (p *Placement) SameVoters(other *Placement) bool {
	return slices.EqualFunc(p[:], other[:], func(a, b []int) bool {
		return len(a) == len(b) && !slices.ContainsFunc(a, func(slot int) bool { return !slices.Contains(b, slot) })
	})
}

// Bootstrap returns the first state of a cluster.
func Bootstrap(cluster uint64, members []Member, persistent bool) State {
	s := State{Cluster: cluster, Persistent: persistent, Members: members, LastEpoch: shard.Count}
	for i := range members {
		members[i].Slot = i
	}
	s.agree()
	s.Placement = s.Plan(func(*Member) bool { return true })
	return s
}

// agree takes on a version once every member knows it, and a replica count once every
// member has been started with it.
func (s *State) agree() {
	common, unanimous := s.Members[0].Settings, true
	for _, m := range s.Members {
		common.Version = min(common.Version, m.Version)
		unanimous = unanimous && m.ReplicaCount == common.ReplicaCount
		s.Version = max(s.Version, min(m.Version, pastMixing))
	}
	s.Version = max(s.Version, common.Version)
	if unanimous && s.ReplicaCount != common.ReplicaCount {
		s.ReplicaCount = common.ReplicaCount
		s.Generation = s.Revision
	}
}

// Clone returns a state that records can change without touching this one.
func (s *State) Clone() State {
	copied := *s
	copied.Members = slices.Clone(s.Members)
	return copied
}

// FirstTerm is where the groups' terms start. Each recovery puts that above all before.
func (s *State) FirstTerm() uint64 { return uint64(len(s.Ancestors))<<32 + 1 }

// Copies returns how many nodes must hold what a group acknowledges, once it is in place.
func (s *State) Copies(group int) int {
	if group == ControlGroup {
		return 0
	}
	return min(s.ReplicaCount, len(s.Placement[group]))
}

// Find returns the first member that fits, or nil. It is good until the next record.
func (s *State) Find(fits func(*Member) bool) *Member {
	for i := range s.Members {
		if fits(&s.Members[i]) {
			return &s.Members[i]
		}
	}
	return nil
}

// All yields every member.
func (s *State) All(yield func(*Member) bool) {
	for i := range s.Members {
		if !yield(&s.Members[i]) {
			return
		}
	}
}

// Named is Find by name.
func (s *State) Named(name string) *Member {
	return s.Find(func(m *Member) bool { return m.Name == name })
}

// WithID is Find by Raft id.
func (s *State) WithID(id uint64) *Member {
	return s.Find(func(m *Member) bool { return m.ID == id })
}

// InSlot is Find by slot.
func (s *State) InSlot(slot int) *Member {
	return s.Find(func(m *Member) bool { return m.Slot == slot })
}

// IsMember reports whether a member has a Raft id.
func (s *State) IsMember(id uint64) bool { return s.WithID(id) != nil }

// IsLive reports whether a member has an epoch.
func (s *State) IsLive(epoch uint64) bool {
	return epoch != 0 && s.Find(func(m *Member) bool { return m.Epoch == epoch }) != nil
}

// Places reports whether a member, which may be nil, should be a voter of a group.
func (s *State) Places(group int, m *Member) bool {
	return m != nil && (group == ControlGroup || slices.Contains(s.Placement[group], m.Slot))
}

// Voters returns the Raft ids that a group should have.
func (s *State) Voters(group int) (ids []uint64) {
	for m := range s.All {
		if s.Places(group, m) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Wanted is Voters as a set.
func (s *State) Wanted(group int) (set Set) {
	for m := range s.All {
		if s.Places(group, m) {
			set.Add(m)
		}
	}
	return set
}

// SetOf leaves out the Raft ids that are no member's.
func (s *State) SetOf(ids []uint64) (set Set) {
	for _, id := range ids {
		if m := s.WithID(id); m != nil {
			set.Add(m)
		}
	}
	return set
}

// WhyNeeded says why a member cannot be given a desired state, if it cannot. An order holds only
// in the generation that it was judged in, so of two that race, the second is judged again.
func (s *State) WhyNeeded(m *Member, desired Desired) string {
	another := func(fits func(*Member) bool) bool {
		return s.Find(func(other *Member) bool { return other != m && fits(other) }) != nil
	}
	switch {
	case desired == Leaving && !another(func(o *Member) bool { return o.Desired != Leaving }):
		return m.Name + " is the last member, and its data would have nowhere to go"
	case desired == Active || m.Desired != Active || !guard.LastActive.On():
	case !another(func(o *Member) bool { return o.Desired == Active }):
		return m.Name + " is the last member that is neither drained nor leaving, so no node would be ready for clients; " +
			"first add a node, or run holdfast cluster drain --cancel on one that is drained"
	case m.Epoch != 0 && !another(func(o *Member) bool { return o.Desired == Active && o.Epoch != 0 }):
		return m.Name + " is the only active member that is up, so no node would be ready for clients; first start another"
	}
	return ""
}

// possible reports whether the state is that of no cluster, or of one that could work.
func (s *State) possible() bool {
	if s.Cluster == 0 {
		return len(s.Members) == 0
	}
	for m := range s.All {
		if m.ID == 0 || s.WithID(m.ID) != m || s.InSlot(m.Slot) != m {
			return false
		}
	}
	for group, slots := range s.Placement {
		if len(slots) == 0 || len(s.Voters(group)) != len(slots) {
			return false
		}
	}
	return s.ReplicaCount > 0
}

// pastMixing is the first version whose builds cannot link with those before. The first member that
// has such a build therefore brings the cluster to it.
const pastMixing = 2
