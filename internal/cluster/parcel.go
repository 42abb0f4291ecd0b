package cluster

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/session"
)

// parcel is some bytes on their way, and the proposals that wait for them. It holds a large body
// by reference, since that may be on its way to every shard and every node.
type parcel struct {
	number  uint64
	bytes   []byte
	splices []splice
	spliced int // their bytes
	waiters []*proposal
	sealed  bool // it has been sent, and takes no more
	arrived bool // so its bytes may be another's
}

// splice is some bytes that belong at a place in a parcel's own.
type splice struct {
	at    int
	bytes []byte
}

func (b *parcel) size() int { return len(b.bytes) + b.spliced }

func (b *parcel) add(c session.Contents) {
	b.bytes = append(b.bytes, c.Head...)
	if c.Shared != nil {
		b.splices = append(b.splices, splice{at: len(b.bytes), bytes: c.Shared})
		b.spliced += len(c.Shared)
	}
	b.bytes = append(b.bytes, c.Tail...)
}

// appendTo appends all that it holds.
func (b *parcel) appendTo(dst []byte) []byte {
	dst, from := slices.Grow(dst, b.size()), 0
	for _, s := range b.splices {
		dst = append(append(dst, b.bytes[from:s.at]...), s.bytes...)
		from = s.at
	}
	return append(dst, b.bytes[from:]...)
}

// whole returns all that it holds, once it is sealed, for a caller that may keep it.
func (b *parcel) whole() []byte {
	if len(b.splices) == 0 {
		return b.bytes
	}
	return b.appendTo(nil)
}

func (b *parcel) awaitedBy(p *proposal) bool {
	return len(b.waiters) > 0 && b.waiters[len(b.waiters)-1] == p
}

func (b *parcel) await(p *proposal) {
	if p != nil && !b.awaitedBy(p) {
		b.waiters = append(b.waiters, p)
		p.parts++
	}
}
