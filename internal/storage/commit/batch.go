package commit

import (
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// keepBuffer is the largest batch buffer that is kept for reuse.
const keepBuffer = 1 << 20

// batch is some proposals that are committed together, and applied one by one.
type batch struct {
	bytes []byte
	parts []part // the first is the header
	// followers hear when this batch and all before it have been applied.
	followers []Proposer
	proposed  bool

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
	b.bytes = append(b.bytes, records...)
	switch {
	case len(records) > 0:
		b.parts = append(b.parts, part{batch: b, from: from, to: len(b.bytes), reach: reach, who: who})
	case who != nil:
		b.followers = append(b.followers, who)
	}
}

// reset leaves only the header, and keeps the memory unless that is much.
func (b *batch) reset() {
	if cap(b.bytes) > keepBuffer {
		*b = batch{}
	}
	clear(b.parts)
	clear(b.followers)
	var header [shard.BatchHeaderLen]byte
	*b = batch{
		bytes:     append(b.bytes[:0], header[:]...),
		parts:     append(b.parts[:0], part{batch: b, to: len(header)}),
		followers: b.followers[:0],
	}
}

func (p *part) isHeader() bool { return p.from == 0 }

func (p *part) size() int { return p.to - p.from }

// end returns where the part ends in the log.
func (p *part) end() store.Position {
	return p.batch.end - store.Position(len(p.batch.bytes)-p.to)
}
