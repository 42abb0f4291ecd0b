package gossip

import (
	"log/slog"
	"math"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Writer is the one source of a key: a shard, by its number, or for the routes of
// clean sessions, the epoch of their node.
type Writer = uint64

// StoreOptions configures a [Store].
type StoreOptions struct {
	// Changed is told of each fact that takes effect.
	Changed func(Writer, *shard.Fact)
	Links   Links
	Logger  *slog.Logger
	// Bodies keeps those of the retained messages. It is nil without persistence.
	Bodies *store.RetainedBodies
	// Read runs a job that waits for the disk, elsewhere. [Store.Resume] is due after it.
	Read func(job func())
	// Tombstones is how many ended keys a writer's peers remember. A node that has missed more
	// replaces the writer's whole partition.
	Tombstones int
}

// Store is a node's copy of a cluster's routes and retained messages.
type Store struct {
	opts       StoreOptions
	partitions map[Writer]*partition
	departed   []*partition // whose facts are yet to be ended
	moved      bool         // the vector has

	pulls  *pull.Client
	offers *pull.Server

	repaired, repairBytes uint64
}

// NewStore returns a store that has the shards as its writers, and no facts.
func NewStore(opts StoreOptions) *Store {
	s := &Store{opts: opts, partitions: map[Writer]*partition{}}
	s.pulls = pull.NewClient(pullLinks{Links: opts.Links}, maxPulls, 0)
	s.offers = pull.NewServer(pullLinks{Links: opts.Links}, s.offer)
	for w := range Writer(shard.Count) {
		s.AddWriter(w)
	}
	return s
}

// AddWriter starts to take a writer's facts.
func (s *Store) AddWriter(w Writer) {
	s.partitions[w] = newPartition(s.opts.Bodies, func(f *shard.Fact) { s.opts.Changed(w, f) })
}

// RemoveWriter takes no more facts of a writer. Those that it has are ended by Sweep.
func (s *Store) RemoveWriter(w Writer) {
	if p := s.partitions[w]; p != nil {
		if p.byKey.Len() > 0 {
			s.departed = append(s.departed, p)
		}
		delete(s.partitions, w)
		s.pulls.Stop(w)
		s.offers.Withdraw(w)
	}
}

// sweepKeys is how many facts one Sweep ends.
const sweepKeys = 1024

// Sweep ends some facts of the writers that have gone, and reports whether there were any.
func (s *Store) Sweep() bool {
	some := s.Unswept() > 0
	for left := sweepKeys; left > 0 && len(s.departed) > 0; left-- {
		if f, ok := s.departed[0].bySeq.Min(); ok {
			s.departed[0].remove(f)
		} else {
			s.departed = slices.Delete(s.departed, 0, 1)
		}
	}
	return some
}

// Unswept returns how many of those are left.
func (s *Store) Unswept() (keys int) {
	for _, p := range s.departed {
		keys += p.byKey.Len()
	}
	return keys
}

// Reset ends every fact at once, and starts the shards' sequences afresh.
func (s *Store) Reset() {
	for _, w := range s.Vector().Writers() {
		s.RemoveWriter(w)
	}
	for s.Unswept() > 0 {
		s.Sweep()
	}
	for w := range Writer(shard.Count) {
		s.AddWriter(w)
	}
}

// Seq returns how far the store has a writer's facts. It has all of one that has gone.
func (s *Store) Seq(w Writer) uint64 {
	if p := s.partitions[w]; p != nil {
		return p.seq
	}
	return math.MaxUint64
}

// Fact returns the latest that the store has of a writer about a key, or nil.
func (s *Store) Fact(w Writer, key shard.Key) *shard.Fact {
	if p := s.partitions[w]; p != nil {
		return p.get(key)
	}
	return nil
}

// Vector returns the Seq of each writer.
func (s *Store) Vector() view.Vector {
	v := make(view.Vector, len(s.partitions))
	for w, p := range s.partitions {
		v[w] = p.seq
	}
	return v
}

// Moved reports whether the vector has changed since it was last asked.
func (s *Store) Moved() bool {
	moved := s.moved
	s.moved = false
	return moved
}

// Add takes some consecutive facts of a writer.
func (s *Store) Add(w Writer, facts []*shard.Fact) {
	if p := s.partitions[w]; p != nil && len(facts) > 0 {
		seq := p.seq
		p.add(facts)
		p.collect(s.opts.Tombstones)
		s.moved = s.moved || p.seq != seq
	}
}

// While so many checkpoints' worth of bodies wait to be written, a node takes no more from a pull,
// and then none from a broadcast either. What it drops is pulled later.
const (
	maxPullBacklog      = 3
	maxBroadcastBacklog = 6
)

// hasRoom reports whether the store may take some facts from a peer.
func (s *Store) hasRoom(facts []*shard.Fact, maxBacklog int64) bool {
	return s.opts.Bodies.Backlog() < maxBacklog || !slices.ContainsFunc(facts, hasBodyOnDisk)
}

// Replace takes all that a writer had at seq, unless the store is past that.
func (s *Store) Replace(w Writer, seq uint64, facts func() []*shard.Fact) {
	p := s.partitions[w]
	if seq <= p.seq {
		return
	}
	s.pulls.Stop(w)
	p.doubtAll()
	all := facts()
	slices.SortFunc(all, func(a, b *shard.Fact) int { return compareKeys(a.Key, b.Key) })
	for _, f := range all {
		p.vouch(f)
	}
	p.finish(seq, seq)
	s.moved = true
}

// Repaired returns the keys and the bytes that have been pulled.
func (s *Store) Repaired() (keys, bytes uint64) { return s.repaired, s.repairBytes }
