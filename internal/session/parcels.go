package session

import (
	"iter"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A message may be bound for every shard and every node. If its body is large, the parcels
// for those do not each have a copy, but name one of their proposal's [Bodies]:
//
//	parcel = | destination | contents, as bytes |
//	       | sharing | destination | index | what precedes the body, as bytes | what follows, as bytes |
const (
	sharing = 1 << 62 // no incarnation is

	// sharedBody is the size from which a body is large.
	sharedBody = 4 << 10
)

// Bodies are the blobs that some parcels share. They never change, so anyone may keep them.
type Bodies struct {
	blobs [][]byte
	bytes int // of each, for each parcel that names it
}

// Contents is those of one parcel. Shared is nil, or one of its proposal's [Bodies].
type Contents struct{ Head, Shared, Tail []byte }

// Len returns their length.
func (c Contents) Len() int { return len(c.Head) + len(c.Shared) + len(c.Tail) }

// Size returns the bytes that the proposal will take once it has reached all its destinations.
func (p *Proposal) Size() int {
	size := len(p.Parcels) + len(p.Records)
	if len(p.Bodies.blobs) > 0 {
		for _, c := range p.Destinations() {
			size += len(c.Shared)
		}
	}
	return size
}

// Destinations yields each parcel, with the shard or the incarnation that it is for.
func (p *Proposal) Destinations() iter.Seq2[uint64, Contents] {
	return func(yield func(uint64, Contents) bool) {
		for d := store.NewDecoder(p.Parcels); d.More(); {
			var c Contents
			to := d.Uint()
			if to == sharing {
				to, c.Shared = d.Uint(), p.Bodies.blobs[d.Uint()]
				c.Head, c.Tail = d.Bytes(), d.Bytes()
			} else {
				c.Head = d.Bytes()
			}
			if !yield(to, c) {
				return
			}
		}
	}
}

// add takes a body if it is worth sharing, and reports whether it was. Nil takes none.
func (b *Bodies) add(body *store.Body) bool {
	if b == nil || body.Len() < sharedBody {
		return false
	}
	const fields = 64
	b.blobs = append(b.blobs, body.AppendBlob(make([]byte, 0, body.Len()+fields)))
	return true
}

// appendParcel appends one whose Publish has the last of the bodies. head precedes the record.
func (b *Bodies) appendParcel(dst []byte, to uint64, head []byte, r *shard.Publish, once *shard.Once) []byte {
	index := len(b.blobs) - 1
	b.bytes += len(b.blobs[index])
	head, tail := r.AppendAround(head, len(b.blobs[index]), once)
	return store.AppendBytes(store.AppendBytes(store.AppendUint(dst, sharing, to, uint64(index)), head), tail)
}
