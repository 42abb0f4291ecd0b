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

	unreadable atomic.Uint64
	overdrawn  atomic.Bool
	pools      [classes]sync.Pool

	_                CacheLinePad
	used, expendable atomic.Int64
	_                CacheLinePad
}

// CacheLinePad keeps a field that one core writes often from those that others read.
type CacheLinePad [64]byte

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

// TakeOverdraft reports whether the caller may bring in a message that there is no room for. Only
// one at a time may be in memory so. If it may, it must call SpendOverdraft.
func (mem *Memory) TakeOverdraft() bool { return mem.overdrawn.CompareAndSwap(false, true) }

// SpendOverdraft keeps the overdraft until a new message is freed. With none, it is given back now.
func (mem *Memory) SpendOverdraft(m *Message) {
	if m == nil || !m.counted {
		mem.overdrawn.Store(false)
		return
	}
	m.overdraws = true
}

// New copies a body into a message that has refs references.
func (mem *Memory) New(b *Body, refs int) *Message {
	tab := mem.Tab()
	m := tab.New(b, refs)
	tab.Settle()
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
	tab := mem.Tab()
	tab.Release(m)
	tab.Settle()
}

// Tab makes and releases a run of messages for one goroutine, and has the [Memory] count them all
// at once. Cores that changed that count for each message would spend their time handing it over.
type Tab struct {
	mem  *Memory
	used int64
}

// Tab returns one that is empty.
func (mem *Memory) Tab() Tab { return Tab{mem: mem} }

// Settle has the memory count what has been done so far.
func (t *Tab) Settle() {
	if t.used != 0 {
		t.mem.used.Add(t.used)
		t.used = 0
	}
}

// Free is [Memory.Free], as if the tab were settled.
func (t *Tab) Free() int64 { return t.mem.Free() - t.used }

// New is [Memory.New].
func (t *Tab) New(b *Body, refs int) *Message {
	var m *Message
	size := b.Len()
	if class := classOf(size); class < classes {
		m, _ = t.mem.pools[class].Get().(*Message)
		size = classSize(class)
	}
	if m == nil {
		m = &Message{data: make([]byte, 0, size), counted: true}
	}
	m.fill(b)
	m.refs.Store(int32(refs))
	t.used += m.Size() + int64(refs)*refOverhead
	return m
}

// Release is [Memory.Release].
func (t *Tab) Release(m *Message) {
	if m == nil || !m.counted {
		return
	}
	t.used -= refOverhead
	refs := m.refs.Add(-1)
	if refs > 0 {
		return
	}
	if refs < 0 {
		panic("store: message released more often than held")
	}
	t.used -= m.Size()
	if m.expendable {
		m.expendable = false
		t.mem.expendable.Add(-m.Size())
	}
	if m.overdraws {
		m.overdraws = false
		t.mem.overdrawn.Store(false)
	}
	if class := classOf(cap(m.data)); class < classes {
		t.mem.pools[class].Put(m)
	}
}
