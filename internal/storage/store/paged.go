package store

import (
	"fmt"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
)

// A chunk is at most this many entries, or about this many bytes of bodies, which
// it keeps alive until its last entry has been popped.
const (
	chunkEntries = 256
	chunkBytes   = 1 << 20
)

// PagedQueue is a [Queue] that lasts. A checkpoint writes its new entries to the
// KV as chunks, which are never rewritten, and it then forgets them until they
// near the front:
//
//	returned | front | … only in chunks … | back
//	         ^ head                            ^ tail
//
// A chunk holds the references of its entries, so popping or clearing only moves
// the head. The chunks behind it are collected later.
type PagedQueue struct {
	disk  *Disk
	lock  sync.Locker
	id    uint64
	depth Depth
	first Stamp

	returned    deque.Deque[Entry] // pushed at the front; saved with the queue itself
	front, back deque.Deque[Entry]
	head, tail  uint64

	saved     uint64 // positions before it were in the last checkpoint
	collected uint64 // the head at that checkpoint
}

// NewQueue returns an empty queue. No other may have had its id.
//
// Callers of Pop and Browse hold lock, which is released while the KV is read, so
// that a slow one holds up nobody else. Only Browse, Front and Depth may be called
// meanwhile, unless it is Browse that reads.
func (d *Disk) NewQueue(id uint64, lock sync.Locker) *PagedQueue {
	return &PagedQueue{disk: d, id: id, lock: lock}
}

// StartAfter lets a new queue have the id of one that ended before a position of the
// log, whose chunks may still await collection. No byte makes 256 entries.
func (q *PagedQueue) StartAfter(pos Position) {
	q.head = (uint64(pos) + q.disk.idBase) << 8
	q.tail, q.saved, q.collected = q.head, q.head, q.head
}

// Span implements [Queue].
func (q *PagedQueue) Span() (head, tail int64) {
	return int64(q.head) - int64(q.returned.Len()), int64(q.tail)
}

// Returned returns how many entries were pushed at the front, which stay in memory.
func (q *PagedQueue) Returned() int { return q.returned.Len() }

// Depth implements [Queue].
func (q *PagedQueue) Depth() Depth { return q.depth }

// Front implements [Queue].
func (q *PagedQueue) Front() Stamp { return q.first }

func (q *PagedQueue) backStart() uint64 { return q.tail - uint64(q.back.Len()) }

// Push implements [Queue].
func (q *PagedQueue) Push(e Entry) {
	if q.depth.Add(&e); q.depth.Messages == 1 {
		q.first = e.Stamp()
	}
	q.back.PushBack(e)
	q.tail++
	q.disk.resident.Add(1)
}

// PushFront implements [Queue].
func (q *PagedQueue) PushFront(e Entry) {
	q.depth.Add(&e)
	q.first = e.Stamp()
	q.returned.PushFront(e)
}

// Pop implements [Queue]. If the KV cannot be read, the [Disk] fails.
func (q *PagedQueue) Pop() Entry {
	var e Entry
	if from := q.next(); from != nil {
		if e = from.PopFront(); from != &q.returned {
			q.head++
			q.disk.resident.Add(-1)
		}
	}
	if q.depth.Remove(&e); q.depth.Messages > 0 {
		if from := q.next(); from != nil {
			q.first = from.At(0).Stamp()
		}
	}
	return e
}

// next returns the part that starts with the first entry, paging that in.
func (q *PagedQueue) next() *deque.Deque[Entry] {
	switch {
	case q.returned.Len() > 0:
		return &q.returned
	case q.front.Len() > 0:
		return &q.front
	case q.head == q.backStart():
		return &q.back
	}
	err := q.read(q.head, q.front.PushBack)
	if q.disk.resident.Add(int64(q.front.Len())); err != nil {
		q.disk.Fail(err)
		return nil
	}
	return &q.front
}

// read visits entries that are only in chunks, from a position on: at least one,
// and about a full chunk.
func (q *PagedQueue) read(from uint64, visit func(Entry)) error {
	back := q.backStart()
	next, stop := from, min(back, from+chunkEntries/2)
	q.lock.Unlock()
	defer q.lock.Lock()
	err := scan(q.disk.kv, chunkKey(q.id, from+1), chunkKey(q.id+1, 0), func(key []byte, d *Decoder) bool {
		end := keyUint(key, 1)
		decodeChunk(d, end, func(pos uint64, e *Entry) {
			if pos == next && pos < back {
				visit(*e)
				next++
			}
		})
		return next == end && next < stop
	})
	if err == nil && next < stop {
		err = fmt.Errorf("%w: queue %d lacks its entry %d: %s", ErrDamaged, q.id, next, remedy)
	}
	return err
}

// decodeChunk reads the chunk whose last entry is just before position end.
//
//	| count | entry … |
func decodeChunk(d *Decoder, end uint64, visit func(pos uint64, e *Entry)) {
	var e Entry
	for pos := end - uint64(d.Count()); pos != end; pos++ {
		if e.decode(d); d.Err() != nil {
			return
		}
		visit(pos, &e)
	}
}

// Clear implements [Queue].
func (q *PagedQueue) Clear() {
	for q.returned.Len() > 0 {
		e := q.returned.PopFront()
		q.disk.Drop(&e)
	}
	q.forget(&q.front, q.front.Len())
	q.forget(&q.back, q.back.Len())
	q.head, q.depth = q.tail, Depth{}
}

// forget takes the first n entries of a part out of memory.
func (q *PagedQueue) forget(part *deque.Deque[Entry], n int) {
	for i := range n {
		q.disk.mem.Release(part.At(i).Msg)
	}
	part.Discard(n)
	q.disk.resident.Add(-int64(n))
}

// PageOut frees the memory of what the last checkpoint, now written, holds.
func (q *PagedQueue) PageOut() {
	q.forget(&q.front, q.front.Len())
	start := q.backStart()
	q.forget(&q.back, int(max(q.saved, start)-start))
}

// Browse implements [Queue].
func (q *PagedQueue) Browse(c *Cursor, dst []Entry) ([]Entry, error) {
	fit := func() int64 {
		head, tail := q.Span()
		c.within(head, tail)
		return head
	}
	head := fit()
	defer fit()
	stop := min(c.end, c.next+c.step())
	add := func(e Entry) {
		if c.next < stop || c.Most == 0 && c.next < c.end { // the rest of a chunk is read anyway
			q.disk.mem.Hold(e.Msg)
			dst = c.yield(dst, e, q.disk.mem)
		}
	}
	for c.next < stop {
		switch pos := uint64(c.next); {
		case c.next < int64(q.head):
			add(*q.returned.At(int(c.next - head)))
		case pos >= q.backStart():
			add(*q.back.At(int(pos - q.backStart())))
		default:
			// What was popped during the read may have been collected.
			if err := q.read(pos, add); err != nil && c.next >= int64(q.head) {
				return dst, err
			}
			head = fit()
		}
	}
	return dst, nil
}

// Save adds the queue's new entries to a checkpoint, and encodes the rest:
//
//	| head | tail | messages | bytes | at | expires | QoS | n | returned entry … |
func (q *PagedQueue) Save(c *Checkpoint, dst []byte) []byte {
	if q.collected < min(q.head, q.saved) {
		c.garbage = append(c.garbage, garbage{q.id, q.collected, q.head})
	}
	q.collected = q.head
	for pos := max(q.saved, q.head); pos < q.tail; {
		first, n := int(pos-q.backStart()), 0
		for size := 0; n < chunkEntries && size < chunkBytes && first+n < q.back.Len(); n++ {
			size += int(q.back.At(first + n).Len)
		}
		value, prev := AppendUint(make([]byte, 0, 16+12*n), uint64(n)), &Entry{}
		for i := range n {
			e := q.back.At(first + i)
			value, prev = e.append(value, prev), e
			c.refs = append(c.refs, refChange{e.ID, e.Expires, e.blobLen(), +1})
		}
		pos += uint64(n)
		c.Set(chunkKey(q.id, pos), value, nil)
	}
	q.saved = q.tail

	dst = AppendUint(dst, q.head, q.tail, uint64(q.depth.Messages), uint64(q.depth.Bytes),
		uint64(q.first.At), uint64(q.first.Expires), uint64(q.first.QoS), uint64(q.returned.Len()))
	for i := range q.returned.Len() {
		dst = c.AppendEntry(dst, q.returned.At(i))
	}
	return dst
}

// Load reads what Save encoded into an empty queue.
func (q *PagedQueue) Load(d *Decoder) {
	q.head, q.tail = d.Uint(), d.Uint()
	q.saved, q.collected = q.tail, q.head
	q.depth = Depth{int64(d.Uint()), int64(d.Uint())}
	q.first = Stamp{clock.Time(d.Uint()), clock.Time(d.Uint()), byte(d.Uint())}
	for range d.Count() {
		q.returned.PushBack(DecodeEntry(d))
	}
	if q.head > q.tail || uint64(q.depth.Messages) != q.tail-q.head+uint64(q.returned.Len()) {
		d.Fail()
	}
}
