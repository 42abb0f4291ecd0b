package layout

import (
	"math/bits"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// Member is a node that has been admitted.
type Member struct {
	Slot          int // a small number, which another may have once this one is removed
	Name, Address string
	ID            uint64 // in Raft; new whenever the member comes back empty
	Settings

	// An epoch lasts from a join to an expulsion, or to the next join. Epochs are numbered on
	// from the shards, so that either can be a writer or a destination.
	Epoch uint64 // zero while it has none
	Nonce uint64 // of the process that asked for it
	Joins uint64

	Desired Desired
	Absent  bool // it has been down for so long that its replicas are rebuilt elsewhere
	// StopTicket is the revision at which it said that it means to stop, if it does.
	StopTicket uint64
}

// Settings is what a member was last started with.
type Settings struct {
	Zone         string
	Version      uint64 // the newest that its build knows
	ReplicaCount int
}

// Valid reports whether a node could have been started with them.
func (s Settings) Valid() bool { return s.ReplicaCount >= 1 && s.ReplicaCount <= config.MaxNodes }

// Desired is what the operator wants of a member. The API calls it a duty.
type Desired uint64

// The desired states.
const (
	Active  Desired = iota
	Drained         // it leads nothing, and holds only what no other can
	Leaving         // it is removed once it holds nothing
)

var desiredNames = []string{Active: inspect.DutyActive, Drained: inspect.DutyDrained, Leaving: inspect.DutyLeaving}

func (d Desired) String() string { return desiredNames[d] }

// DesiredNamed returns the state for one of the duties of package inspect.
func DesiredNamed(name string) Desired {
	i := slices.Index(desiredNames, name)
	if i < 0 {
		panic("layout: there is no duty " + name)
	}
	return Desired(i)
}

// Set is some members, with a bit for each slot.
type Set uint64

// Has reports whether a member is in the set.
func (s Set) Has(m *Member) bool { return s>>m.Slot&1 != 0 }

// Add puts a member in the set.
func (s *Set) Add(m *Member) { *s |= Only(m) }

// Count returns the size of the set.
func (s Set) Count() int { return bits.OnesCount64(uint64(s)) }

// Only returns the set of one member.
func Only(m *Member) Set { return 1 << m.Slot }
