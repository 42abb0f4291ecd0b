package commit

import (
	"slices"
	"weak"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// keepBuffer is the largest batch buffer that is kept through a garbage collection.
	keepBuffer = 1 << 20
	// maxGrowth is the most by which a buffer grows ahead of need.
	maxGrowth = 8 << 20
)

// batch is some proposals that are committed together, and applied one by one.
type batch struct {
	bytes []byte
	parts []part // the first is the header
	// followers hear when this batch and all before it have been applied.
	followers []Proposer
	proposed  bool
	// large is a buffer that it had before. A run of large batches shares it, and a quiet
	// broker gives it back.
	large weak.Pointer[[]byte]

	// These are set once it is committed.
	end       store.Position
	unapplied int // parts
}

// part is a proposal, a batch's header or a pause, which has some lanes to itself for a while.
type part struct {
	batch    *batch
	from, to int // in its bytes
	reach    shard.Reach
	who      Proposer

	lanes  shard.Lanes
	behind int           // in how many of those another part is ahead of it
	paused chan struct{} // of a pause; closed once it has its lanes
}

func (b *batch) empty() bool { return !b.proposed }

func (b *batch) add(records []byte, reach shard.Reach, who Proposer) {
	b.proposed = true
	from := len(b.bytes)
	b.makeRoom(len(records))
	b.bytes = append(b.bytes, records...)
	switch {
	case len(records) > 0:
		b.parts = append(b.parts, part{batch: b, from: from, to: len(b.bytes), reach: reach, who: who})
	case who != nil:
		b.followers = append(b.followers, who)
	}
}

func (b *batch) makeRoom(size int) {
	need := len(b.bytes) + size
	if need <= cap(b.bytes) {
		return
	}
	if large := b.large.Value(); large != nil && need <= cap(*large) {
		b.bytes = append((*large)[:0], b.bytes...)
		return
	}
	b.bytes = slices.Grow(b.bytes, max(size, min(len(b.bytes), maxGrowth)))
}

// reset leaves only the header, and keeps the memory unless that is much.
func (b *batch) reset() {
	if cap(b.bytes) > keepBuffer {
		large := b.bytes
		*b = batch{large: weak.Make(&large)}
	}
	clear(b.parts)
	clear(b.followers)
	var header [shard.BatchHeaderLen]byte
	*b = batch{
		bytes:     append(b.bytes[:0], header[:]...),
		parts:     append(b.parts[:0], part{batch: b, to: len(header)}),
		followers: b.followers[:0],
		large:     b.large,
	}
}

func (p *part) isHeader() bool { return p.from == 0 }

func (p *part) size() int { return p.to - p.from }

// end returns where the part ends in the log.
func (p *part) end() store.Position {
	return p.batch.end - store.Position(len(p.batch.bytes)-p.to)
}
