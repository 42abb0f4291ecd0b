package gossip

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// partition is a node's copy of one writer's facts.
//
// For every key it holds a fact at least as new as the writer's was at seq. It may
// hold newer ones, which came past a gap.
type partition struct {
	seq   uint64
	floor uint64 // the ends of things up to here are forgotten
	// All the facts in (aheadFrom, aheadTo] have come too.
	aheadFrom, aheadTo uint64

	byKey      *btree.BTreeG[*shard.Fact] // a map would take three times the memory
	bySeq      *btree.BTreeG[*shard.Fact]
	tombstones deque.Deque[*shard.Fact]
	buried     int // the bytes of their names

	// doubted is, while the whole partition is being replaced, the keys that its
	// replacement has yet to vouch for.
	doubted map[shard.Key]struct{}
	pulled  int // how many keys its present pull has brought

	bodies  *store.RetainedBodies // in which it holds its retained messages
	changed func(*shard.Fact)
}

func compareKeys(a, b shard.Key) int {
	return cmp.Or(cmp.Compare(a.Subscriber, b.Subscriber), cmp.Compare(a.Name, b.Name))
}

func before(a, b *shard.Fact) bool {
	return a.Seq < b.Seq || a.Seq == b.Seq && compareKeys(a.Key, b.Key) < 0
}

func newPartition(bodies *store.RetainedBodies, changed func(*shard.Fact)) *partition {
	byKey := btree.NewG(32, func(a, b *shard.Fact) bool { return compareKeys(a.Key, b.Key) < 0 })
	return &partition{byKey: byKey, bySeq: btree.NewG(32, before), bodies: bodies, changed: changed}
}

// get returns nil if it has no fact about a key.
func (p *partition) get(key shard.Key) *shard.Fact {
	f, _ := p.byKey.Get(&shard.Fact{Key: key})
	return f
}

// put takes a fact unless it has a newer one, and reports whether it did.
func (p *partition) put(f *shard.Fact) bool {
	if f.Seq <= p.seq {
		return false
	}
	old, _ := p.byKey.Get(f)
	if old != nil && old.Seq >= f.Seq {
		return false
	}
	// A writer that restarts numbers anew what it already had.
	renumbered := old != nil && old.Retained != nil && f.Retained != nil && old.Retained.Version == f.Retained.Version
	if renumbered {
		f = &shard.Fact{Key: old.Key, Seq: f.Seq, Retained: old.Retained}
	}
	if old != nil {
		p.bySeq.Delete(old)
	}
	p.byKey.ReplaceOrInsert(f)
	p.bySeq.ReplaceOrInsert(f)
	if f.Gone() {
		p.tombstones.PushBack(f)
		p.buried += len(f.Name)
	}
	if renumbered {
		return true
	}
	p.bodies.Hold(f.Retained)
	p.changed(f)
	if old != nil {
		p.bodies.Release(old.Retained)
	}
	return true
}

// add takes the writer's next few facts, or some that are past a gap.
func (p *partition) add(facts []*shard.Fact) {
	for _, f := range facts {
		if p.put(f) && p.doubted != nil {
			p.doubted[f.Key] = struct{}{} // it may be a late copy of something since forgotten
		}
	}
	switch from, to := facts[0].Seq-1, facts[len(facts)-1].Seq; {
	case from <= p.seq:
		p.reach(to)
	case from <= p.aheadTo && to >= p.aheadFrom:
		p.aheadFrom, p.aheadTo = min(p.aheadFrom, from), max(p.aheadTo, to)
	case from > p.aheadTo:
		p.aheadFrom, p.aheadTo = from, to
	}
}

func (p *partition) reach(seq uint64) {
	p.seq = max(p.seq, seq)
	if p.seq >= p.aheadFrom {
		p.seq = max(p.seq, p.aheadTo)
	}
}

// maxBuried is the most that the names of a partition's tombstones may take, in bytes.
const maxBuried = 1 << 20

// collect forgets the oldest tombstones, until few enough are left.
func (p *partition) collect(keep int) {
	for (p.tombstones.Len() > keep || p.buried > maxBuried) && (*p.tombstones.At(0)).Seq <= p.seq && p.doubted == nil {
		f := p.tombstones.PopFront()
		p.buried -= len(f.Name)
		if p.get(f.Key) == f {
			p.remove(f)
			p.floor = max(p.floor, f.Seq)
		}
	}
}

func (p *partition) remove(f *shard.Fact) {
	p.byKey.Delete(f)
	p.bySeq.Delete(f)
	if !f.Gone() {
		p.changed(&shard.Fact{Key: f.Key})
	}
	p.bodies.Release(f.Retained)
}

// doubtAll starts a replacement. What the partition has stays in force meanwhile.
func (p *partition) doubtAll() {
	p.doubted = make(map[shard.Key]struct{}, p.byKey.Len())
	p.byKey.Ascend(func(f *shard.Fact) bool {
		p.doubted[f.Key] = struct{}{}
		return true
	})
}

// vouch takes a fact from another copy of the partition.
func (p *partition) vouch(f *shard.Fact) {
	p.put(f)
	delete(p.doubted, f.Key)
}

// finish ends a replacement by a copy that was complete at seq.
func (p *partition) finish(seq, floor uint64) {
	var ended []*shard.Fact
	for key := range p.doubted {
		if f := p.get(key); f.Seq <= seq {
			ended = append(ended, f)
		}
	}
	slices.SortFunc(ended, func(a, b *shard.Fact) int { return compareKeys(a.Key, b.Key) })
	for _, f := range ended {
		p.remove(f)
	}
	p.doubted = nil
	p.floor = max(p.floor, floor)
	p.reach(seq)
}
