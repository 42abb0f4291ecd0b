package gossip

import (
	"slices"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// changes is a [pull.Source]: the facts of a partition, as it was, that come after one.
type changes struct {
	facts *btree.BTreeG[*shard.Fact]
	after *shard.Fact

	opts    *StoreOptions
	unpin   func()
	reading *chunk // nil unless the next waits for the disk
}

// offer is a [pull.Open]. A peer that may have missed the end of a key is given the whole partition.
func (s *Store) offer(_ uint64, w Writer, have uint64) (pull.Source, *clusterpb.Snapshot) {
	p := s.partitions[w]
	source := &changes{facts: p.bySeq.Clone(), after: &shard.Fact{Seq: have + 1}, opts: &s.opts, unpin: s.opts.Bodies.Pin()}
	snapshot := &clusterpb.Snapshot{Index: p.seq}
	if have < p.floor {
		source.after = &shard.Fact{}
		snapshot.Whole = true
		snapshot.Floor = p.floor
	}
	return source, snapshot
}

func (c *changes) Next() (encoded []byte, last bool, err error) {
	next := c.reading
	if next == nil {
		next = c.take()
		// A body that is in memory now could have left it by the time that it is encoded.
		if slices.ContainsFunc(next.facts, hasBodyOnDisk) {
			c.reading = next
			c.opts.Read(func() { next.encode(c.opts.Bodies) })
		} else {
			next.encode(c.opts.Bodies)
		}
	}
	if !next.done.Load() {
		return nil, false, pull.ErrReading
	}
	c.reading = nil
	return next.encoded, next.last, next.err
}

func (c *changes) Close() { c.unpin() }

func hasBodyOnDisk(f *shard.Fact) bool { return f.Retained != nil && f.Retained.Size().Disk > 0 }

// factBytes is about what the numbers of a fact take.
const factBytes = 16

// take chooses the facts of the next chunk.
func (c *changes) take() *chunk {
	next, size := &chunk{last: true}, 0
	c.facts.AscendGreaterOrEqual(c.after, func(f *shard.Fact) bool {
		next.last = size < chunkBytes
		if !next.last || !before(c.after, f) {
			return next.last
		}
		next.facts = append(next.facts, f)
		c.after = f
		switch {
		case f.Retained != nil:
			size += factBytes + f.Retained.Len() + len(f.Retained.Origin())
		case f.Route != nil:
			size += factBytes + len(f.Name) + len(f.Route.Name) + len(f.Route.SubIDs)
		default:
			size += factBytes + len(f.Name)
		}
		return true
	})
	next.encoded = make([]byte, 0, size)
	return next
}

// chunk is some facts of a pull. Whichever goroutine encodes it has it until it is done.
type chunk struct {
	facts []*shard.Fact // yet to be encoded
	last  bool

	encoded []byte
	err     error
	done    atomic.Bool
}

func (c *chunk) encode(bodies *store.RetainedBodies) {
	defer c.done.Store(true)
	var messages []*store.Retained
	for _, f := range c.facts {
		if f.Retained != nil {
			messages = append(messages, f.Retained)
		}
	}
	c.encodeBodiless()
	bodies.Visit(messages, func(_ int, body *store.Body, problem error) bool {
		c.err = problem
		if problem != nil {
			return false
		}
		c.encodeFirst(body)
		c.encodeBodiless()
		return true
	})
}

// encodeBodiless goes on up to the next retained message.
func (c *chunk) encodeBodiless() {
	for len(c.facts) > 0 && c.facts[0].Retained == nil {
		c.encodeFirst(nil)
	}
}

func (c *chunk) encodeFirst(body *store.Body) {
	c.encoded = appendFact(c.encoded, c.facts[0], body)
	c.facts = c.facts[1:]
}
