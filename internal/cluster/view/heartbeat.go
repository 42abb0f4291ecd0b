package view

import (
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Heartbeat is what each member tells every other, a few times a second and whenever it
// changes much. To the control leader it is also the request for a lease.
type Heartbeat struct {
	Nonce  uint64        // new with each process, and after each epoch
	Sent   time.Duration // by its own clock
	Epoch  uint64
	GaveUp uint64 // an epoch that it has ended by itself

	AsksToJoin bool
	Joins      uint64 // of its member, as it last saw
	Settings   layout.Settings

	LastEpoch, Generation uint64 // that it knows of
	Replanning            bool   // it would move replicas, if it led the control group
	Serving, Stopping     bool
	WantsTicket           bool  // to stop
	OwedBytes             int64 // of snapshots that it has yet to send

	Surplus Shards // replicas that it still has, though the layout places them elsewhere
	Whole   bool   // it has read all its store in this generation, and has nothing left to mend

	Replicas [layout.Groups]Replica
	Facts    Vector
	Health   Health
	Clocks   Clocks
	Faults   []inspect.Fault // they need not name the node
}

// Replica is a node's part in one group. One that awaits a snapshot has no entries and no members.
type Replica struct {
	Term                    uint64
	Role                    Role
	Cleared                 uint64 // it will serve no term before this one, and nothing of those is left
	Applied, Last, LastTerm uint64
	Voters, Learners        layout.Set
	Strangers               int        // voters and learners that are no members
	Following               layout.Set // for a leader, the voters that keep up
}

// ConsistsOf reports whether the group has those voters, and nobody else.
func (r *Replica) ConsistsOf(voters layout.Set) bool {
	return r.Voters == voters && r.Learners == 0 && r.Strangers == 0
}

// Votes returns how many a majority is counted among, at most.
func (r *Replica) Votes() int { return r.Voters.Count() + r.Strangers }

// Role is how far a replica has come as a leader.
type Role uint32

// The roles, each of which includes those before.
const (
	Follower Role = iota
	Leading
	LeaderReady // it has applied all that earlier leaders committed
	Serving     // it serves the shard's sessions
)

// Vector says how far a node has the facts of each writer, which is a shard or an epoch.
type Vector map[uint64]uint64

// Writers returns those of a vector, in order.
func (v Vector) Writers() []uint64 { return slices.Sorted(maps.Keys(v)) }

// Raise takes each of its writers as far as another vector has that.
func (v Vector) Raise(to Vector) {
	for w := range v {
		v[w] = max(v[w], to[w])
	}
}

// Room is what a node has for stored queues. The reserve is only for those with no backlog.
type Room struct{ Free, Reserve int64 }

// Spare returns the bytes that any queue may take.
func (r Room) Spare() int64 { return r.Free - r.Reserve }

// Health is how well a node can do its share.
type Health struct {
	Room   Room
	Behind bool // publishers should wait for its checkpoint
	Short  bool // of room
	Slow   bool // its disk is

	Resting Shards  // replicas that take no entries, since the others can do without them
	Halted  Shards  // replicas that have stopped at a record
	Sizes   []int64 // of each shard's snapshot, while any member is short of room
}

// Unfit reports whether the node should lead nothing that another can.
func (h *Health) Unfit() bool { return h.Short || h.Slow }

// Overwhelmed reports whether it should take no entries that the others can do without.
func (h *Health) Overwhelmed() bool { return h.Short || h.Slow && h.Behind }

// Applies reports whether its replica of a group takes and applies entries.
func (h *Health) Applies(group int) bool { return !(h.Resting | h.Halted).Has(group) }

// Shards is a set of them.
type Shards uint64

// Has reports whether a shard is in the set.
func (s Shards) Has(group int) bool { return s>>group&1 != 0 }

// Set puts a shard in the set, or takes it out.
func (s *Shards) Set(group int, in bool) { *s = *s&^(1<<group) | Shards(store.Bit(in))<<group }

// Count returns the size of the set.
func (s Shards) Count() int { return bits.OnesCount64(uint64(s)) }

// Clocks is a member's vote on the time.
type Clocks struct {
	Time        clock.Time // or zero, if it has only its wall clock to go by
	Wall        int64
	Follows     bool   // Time is the cluster's, and no guess
	Era         uint64 // which that belongs to
	WantsCommit bool   // of the time, since it waits for that to pass
}

// Hello is how a node that has no epoch introduces itself.
type Hello struct {
	Cluster, ID uint64 // from the frame
	Name        string
	layout.Settings
	OldestVersion uint64
	Persistent    bool
	Lease         time.Duration
	Founders      string
	Applied       uint64 // in the control group; zero unless it has been a member
}
