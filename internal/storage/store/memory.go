package store

import (
	"log/slog"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

// Memory holds the node's queued messages that are in memory. It counts the
// references to each, recycles it after the last, and knows what all of them
// take. It is safe for concurrent use.
type Memory struct {
	// Limit is what they should take at most. Memory refuses nothing: those who
	// fill it look at [Memory.Free].
	Limit int64
	// Buffer, if not nil, takes what its queues have no room for.
	Buffer *spill.Buffer
	// Logger hears of a buffer that cannot be read.
	Logger *slog.Logger

	used, expendable atomic.Int64
	unreadable       atomic.Uint64
	pools            [classes]sync.Pool
}

// refOverhead is what a reference takes: an [Entry], and slack in its ring.
const refOverhead = 64

// Recycled buffers come in sizes of 64, 96, 128, 192 … 32 Ki bytes.
const classes = 19

func classSize(class int) int { return (64 + class&1*32) << (class / 2) }

func classOf(size int) int {
	if size <= 64 {
		return 0
	}
	power := bits.Len(uint(size-1)) - 1 // 1<<power < size <= 2<<power
	return 2*(power-6) + 1 + (size-1)>>(power-1)&1
}

// Unreadable counts the times that a queue has lost messages to a buffer that could not be read.
func (mem *Memory) Unreadable() uint64 { return mem.unreadable.Load() }

// Used returns the bytes that queued messages take.
func (mem *Memory) Used() int64 { return mem.used.Load() }

// Free returns the bytes that are left, which can be less than none.
func (mem *Memory) Free() int64 { return mem.Limit - mem.Used() }

// Expendable returns the part of Used that is in messages marked so.
func (mem *Memory) Expendable() int64 { return mem.expendable.Load() }

// MarkExpendable notes that a new message is one that could have been dropped.
func (mem *Memory) MarkExpendable(m *Message) {
	m.expendable = true
	mem.expendable.Add(m.Size())
}

// New copies a body into a message that has refs references.
func (mem *Memory) New(b *Body, refs int) *Message {
	var m *Message
	size := b.Len()
	if class := classOf(size); class < classes {
		m, _ = mem.pools[class].Get().(*Message)
		size = classSize(class)
	}
	if m == nil {
		m = &Message{data: make([]byte, 0, size), counted: true}
	}
	m.fill(b)
	m.refs.Store(int32(refs))
	mem.used.Add(m.Size() + int64(refs)*refOverhead)
	return m
}

// Hold adds a reference to a message that the caller can already reach. m may
// be nil.
func (mem *Memory) Hold(m *Message) {
	if m != nil && m.counted {
		m.refs.Add(1)
		mem.used.Add(refOverhead)
	}
}

// Release gives up a reference. m may be nil.
func (mem *Memory) Release(m *Message) {
	if m == nil || !m.counted {
		return
	}
	refs := m.refs.Add(-1)
	if refs > 0 {
		mem.used.Add(-refOverhead)
		return
	}
	if refs < 0 {
		panic("store: message released more often than held")
	}
	mem.used.Add(-m.Size() - refOverhead)
	if m.expendable {
		m.expendable = false
		mem.expendable.Add(-m.Size())
	}
	if class := classOf(cap(m.data)); class < classes {
		mem.pools[class].Put(m)
	}
}
