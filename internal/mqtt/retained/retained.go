// Package retained is the index of retained messages by filter. The shards own them, each its share by
// hash, and a subscription needs all that match, so every node has a whole [Index]. It reads no body.
//
// A message is stored and then matched, while a subscription is routed and then reads what is stored.
// With the two orders opposed, a new subscriber cannot miss both copies.
package retained

import (
	"strings"
	"sync"

	"github.com/google/btree"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

type item struct {
	*store.Retained
	arrival uint64
}

// at returns a key by which to find a topic.
func at(name string) item { return item{Retained: store.RetainedOn(name)} }

// Index indexes retained messages by topic. It is safe for concurrent use.
type Index struct {
	mu       sync.RWMutex
	tree     *btree.BTreeG[item]
	arrivals uint64
	size     store.RetainedSize
	byOrigin *few.Table[string, int64] // the part of the memory that each client published

	sweep string // where Expired goes on
}

// NewIndex returns an empty index.
func NewIndex() *Index {
	return &Index{tree: btree.NewG(32, func(a, b item) bool { return a.Topic() < b.Topic() })}
}

// Set replaces a topic's retained message, or removes it if msg is nil.
func (r *Index) Set(name string, msg *store.Retained) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrivals++
	var old item
	if msg == nil {
		old, _ = r.tree.Delete(at(name))
	} else {
		old, _ = r.tree.ReplaceOrInsert(item{Retained: msg, arrival: r.arrivals})
		r.count(msg.Origin(), msg.Size())
	}
	if old.Retained != nil {
		r.count(old.Origin(), old.Size().Negated())
	}
}

func (r *Index) count(origin string, size store.RetainedSize) {
	r.size = r.size.Plus(size)
	before, _ := r.byOrigin.Get(origin)
	if before+size.Memory == 0 {
		r.byOrigin = r.byOrigin.Without(origin)
	} else {
		r.byOrigin = r.byOrigin.With(origin, before+size.Memory)
	}
}

// Stats returns the number of retained messages and the memory they take.
func (r *Index) Stats() (count int, bytes int64) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.tree.Len(), r.size.Memory
}

// OnDisk returns the bytes of the bodies that do not stay in memory.
func (r *Index) OnDisk() int64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.size.Disk
}

// Get returns a topic's retained message, or nil.
func (r *Index) Get(name string) *store.Retained {
	r.mu.RLock()
	defer r.mu.RUnlock()
	found, _ := r.tree.Get(at(name))
	return found.Retained
}

// Growth returns how the total would grow if a topic were given a message of some size, and
// the memory of those that its origin has retained already.
func (r *Index) Growth(name, origin string, size store.RetainedSize) (growth store.RetainedSize, held int64) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if old, ok := r.tree.Get(at(name)); ok {
		size = size.Plus(old.Size().Negated())
	}
	held, _ = r.byOrigin.Get(origin)
	return size, held
}

// Expired looks at the next few retained messages, going round and round, and
// calls found for each that has expired. It has one caller at a time.
func (r *Index) Expired(now clock.Moment, found func(*store.Retained)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	from, left := r.sweep, stride
	r.sweep = ""
	r.tree.AscendGreaterOrEqual(at(from), func(it item) bool {
		left--
		if left < 0 {
			r.sweep = it.Topic()
		} else if it.Expired(now) {
			found(it.Retained)
		}
		return left >= 0
	})
}

// Cursor is a subscriber's place among the retained messages that match its
// filter. It holds none of them, so a slow reader costs no memory.
type Cursor struct {
	Filter string
	Next   string // the topic to go on from
	Done   bool
	// upTo leaves out what was retained after the subscription was made: that
	// reaches the subscriber as it is published.
	upTo uint64
}

// Cursor starts at topic next. The subscription must already be routed.
func (r *Index) Cursor(filter, next string) Cursor {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return Cursor{Filter: filter, Next: next, upTo: r.arrivals}
}

// View is the retained messages while none can change.
type View struct{ tree *btree.BTreeG[item] }

// Read calls read with a view. Whatever it queues for a subscriber is ahead of
// any newer value.
func (r *Index) Read(read func(View)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	read(View{r.tree})
}

// stride is the most topics that one Advance looks at, which bounds how long a
// view keeps the publishers of retained messages waiting.
const stride = 512

// Advance moves the cursor on, calling visit for each message until it returns
// false or the stride is done.
func (v View) Advance(c *Cursor, visit func(*store.Retained) bool) {
	for left := stride; left > 0 && !c.Done; {
		c.Done = true
		v.tree.AscendGreaterOrEqual(at(c.Next), func(it item) bool {
			left--
			matched, next := topic.Seek(c.Filter, it.Topic())
			if !matched {
				c.Next, c.Done = next, next == ""
				return false
			}
			if it.arrival <= c.upTo && !visit(it.Retained) {
				left = 0
			}
			if left == 0 {
				c.Next, c.Done = it.Topic()+"\x00", !strings.ContainsAny(c.Filter, "+#")
			}
			return left > 0
		})
	}
}
