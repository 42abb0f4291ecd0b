package raftgroup

import (
	"hash/crc32"
	"math"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// raftLog is a replica's [raft.Storage]. It keeps in memory the entries that are yet
// to be applied. Of those before, it keeps what a peer still lacks, within limits,
// and with a journal only where to read them.
type raftLog struct {
	journal Journal
	hard    hardState

	base, baseTerm uint64 // of the entry before the first
	slots          deque.Deque[slot]
	onDisk         uint64 // the entries up to here are no longer in memory
	cached         int64  // bytes of those that are
	needed         uint64 // some replica may lack what follows this

	applied   uint64
	conf      *pb.ConfState // as of that
	stateless bool          // the state is not that of applied, but part of a snapshot
}

type hardState struct{ term, vote, commit uint64 }

type slot struct {
	entry *pb.Entry     // nil if it is only in the journal
	conf  *pb.ConfState // that a change of members has led to
	term  uint64
	end   store.Position // of its data
	size  uint32
	crc   uint32 // once it is only in the journal
	kind  pb.EntryType
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (l *raftLog) last() uint64 { return l.base + uint64(l.slots.Len()) }

func (l *raftLog) at(index uint64) *slot { return l.slots.At(int(index - l.base - 1)) }

func (l *raftLog) has(index, term uint64) bool {
	found, err := l.Term(index)
	return err == nil && found == term
}

// put stores an entry, in place of any that it conflicts with and those after.
func (l *raftLog) put(e *pb.Entry, end store.Position) {
	for l.last() >= e.GetIndex() {
		l.cached -= int64(l.slots.Remove(l.slots.Len() - 1).size)
	}
	l.slots.PushBack(slot{entry: e, term: e.GetTerm(), end: end, size: uint32(len(e.Data)), kind: e.GetType()})
	l.cached += int64(len(e.Data))
}

// compact forgets the entries up to an index.
func (l *raftLog) compact(index uint64) {
	for l.base < index && l.slots.Len() > 0 {
		s := l.slots.PopFront()
		l.base++
		l.baseTerm = s.term
		if s.entry != nil {
			l.cached -= int64(s.size)
		}
	}
}

// install notes that the state is now that of an index.
func (l *raftLog) install(index, term uint64, conf *pb.ConfState) {
	if l.has(index, term) {
		l.compact(index) // it may have answered for those that follow
	} else {
		l.compact(math.MaxUint64)
	}
	l.base = index
	l.baseTerm = term
	l.applied = index
	l.conf = conf
	l.stateless = false
	l.hard.commit = max(l.hard.commit, index)
}

// evict frees the memory of the oldest entries that are applied, down to a size.
func (l *raftLog) evict(size int64) {
	for index := max(l.base, l.onDisk) + 1; index <= l.applied && l.cached > size; index++ {
		if s := l.at(index); s.end == 0 {
			l.compact(index)
		} else {
			s.crc = crc32.Checksum(s.entry.Data, castagnoli)
			s.entry = nil
			l.onDisk = index
			l.cached -= int64(s.size)
		}
	}
}

// What the groups together keep for replicas that are behind.
const (
	maxCached           = 32 << 20
	maxCachedWithNoDisk = 128 << 20
)

// Needed says that no replica of a group lacks the entries up to an index.
func (d *Driver) Needed(number int, index uint64) {
	if g := d.groups[number]; g != nil {
		g.needed = index
	}
}

// trim forgets what no peer needs, and then keeps to the limits.
func (d *Driver) trim() {
	hosted := slices.DeleteFunc(slices.Clone(d.groups), func(g *group) bool { return g == nil || g.stateless })
	limit, cached, slots, keep := int64(maxCached), int64(0), 0, store.Position(0)
	maxSlots := d.opts.KeptEntries()
	if d.journal == nil {
		limit = maxCachedWithNoDisk
	}
	for _, g := range hosted {
		g.compact(min(g.applied, g.needed))
		cached += g.cached
		slots += g.slots.Len()
	}
	for _, g := range hosted {
		// Each gives up the same share of what it has.
		if cached > limit {
			g.evict(int64(float64(g.cached) * float64(limit) / float64(cached)))
		}
		if slots > maxSlots {
			kept := uint64(g.slots.Len()) * uint64(maxSlots) / uint64(slots)
			g.compact(min(g.applied, g.last()-kept))
		}
		if g.base < g.applied {
			if s := g.slots.At(0); s.end != 0 && (keep == 0 || s.end-store.Position(s.size) < keep) {
				keep = s.end - store.Position(s.size)
			}
		}
	}
	if d.journal != nil {
		d.journal.Keep(keep)
	}
}

func (l *raftLog) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{Term: new(l.hard.term), Vote: new(l.hard.vote), Commit: new(l.hard.commit)}, pb.EnsureConfState(l.conf), nil
}

func (l *raftLog) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if lo <= l.base {
		return nil, raft.ErrCompacted
	}
	if hi > l.last()+1 {
		return nil, raft.ErrUnavailable
	}
	entries := make([]*pb.Entry, 0, min(hi-lo, 16))
	for index, size := lo, uint64(0); index < hi; index++ {
		s := l.at(index)
		size += uint64(s.size) + 16
		if size > maxSize && index > lo {
			break
		}
		e := s.entry
		if e == nil {
			e = standIn(s.term, index, s.kind, int(s.size))
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (l *raftLog) Term(index uint64) (uint64, error) {
	switch {
	case index < l.base:
		return 0, raft.ErrCompacted
	case index == l.base:
		return l.baseTerm, nil
	case index > l.last():
		return 0, raft.ErrUnavailable
	}
	return l.at(index).term, nil
}

func (l *raftLog) FirstIndex() (uint64, error) { return l.base + 1, nil }

func (l *raftLog) LastIndex() (uint64, error) { return l.last(), nil }

// Snapshot holds no state. It tells a peer where the log starts, and one that lacks
// that entry pulls a snapshot.
func (l *raftLog) Snapshot() (*pb.Snapshot, error) {
	return snapshotAt(l.base, l.baseTerm, l.conf), nil
}

func snapshotAt(index, term uint64, conf *pb.ConfState) *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: &index, Term: &term, ConfState: conf}}
}
