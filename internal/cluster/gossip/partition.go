package gossip

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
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

	byKey      map[shard.Key]*shard.Fact
	bySeq      *btree.BTreeG[*shard.Fact]
	tombstones deque.Deque[*shard.Fact]
	buried     int // the bytes of their names

	// doubted is, while the whole partition is being replaced, the keys that its
	// replacement has yet to vouch for.
	doubted map[shard.Key]struct{}
	pulled  int // how many keys its present pull has brought

	changed func(*shard.Fact)
}

func compareKeys(a, b shard.Key) int {
	return cmp.Or(cmp.Compare(a.Subscriber, b.Subscriber), cmp.Compare(a.Name, b.Name))
}

func before(a, b *shard.Fact) bool {
	return a.Seq < b.Seq || a.Seq == b.Seq && compareKeys(a.Key, b.Key) < 0
}

func newPartition(changed func(*shard.Fact)) *partition {
	return &partition{byKey: map[shard.Key]*shard.Fact{}, bySeq: btree.NewG(32, before), changed: changed}
}

// put takes a fact unless it has a newer one, and reports whether it did.
func (p *partition) put(f *shard.Fact) bool {
	old := p.byKey[f.Key]
	if f.Seq <= p.seq || old != nil && old.Seq >= f.Seq {
		return false
	}
	if old != nil {
		p.bySeq.Delete(old)
	}
	p.byKey[f.Key] = f
	p.bySeq.ReplaceOrInsert(f)
	if f.Gone() {
		p.tombstones.PushBack(f)
		p.buried += len(f.Name)
	}
	// A writer that restarts numbers anew what it already had.
	if old == nil || old.Retained == nil || f.Retained == nil || old.Retained.Version != f.Retained.Version {
		p.changed(f)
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
		if p.byKey[f.Key] == f {
			p.remove(f)
			p.floor = max(p.floor, f.Seq)
		}
	}
}

func (p *partition) remove(f *shard.Fact) {
	delete(p.byKey, f.Key)
	p.bySeq.Delete(f)
	if !f.Gone() {
		p.changed(&shard.Fact{Key: f.Key})
	}
}

// doubtAll starts a replacement. What the partition has stays in force meanwhile.
func (p *partition) doubtAll() {
	p.doubted = make(map[shard.Key]struct{}, len(p.byKey))
	for key := range p.byKey {
		p.doubted[key] = struct{}{}
	}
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
		if f := p.byKey[key]; f.Seq <= seq {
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
