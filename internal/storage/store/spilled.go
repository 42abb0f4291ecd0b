package store

import (
	"encoding/binary"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

// spilledQueue keeps its front in memory. Once that has had its share, the rest
// goes to a stream in the disk buffer, until the stream is empty again.
//
//	entry  = | header | terms | body, if it has one |
//	header = | size of the rest:4 | length:4 | at:8 | expires:8 | QoS:1 |
type spilledQueue struct {
	mem  *Memory
	head int64 // the position of the first entry

	front      deque.Deque[Entry]
	frontDepth Depth

	stream   *spill.Stream
	spilled  Depth
	offset   int64         // of the first entry in the stream
	first    spilledHeader // of that entry
	resident int64         // what the stream takes of memory

	// A header that cannot be read takes with it all that was in the stream then.
	lost Depth
}

type spilledHeader struct {
	Stamp
	size, length uint32
}

const spilledHeaderLen = 25

// NewQueue returns a queue that does not outlast the process.
func (mem *Memory) NewQueue() Queue { return &spilledQueue{mem: mem} }

func (q *spilledQueue) Depth() Depth { return q.frontDepth.Plus(q.spilled) }

func (q *spilledQueue) Span() (head, tail int64) { return q.head, q.head + q.Depth().Messages }

func (q *spilledQueue) Front() Stamp {
	if q.front.Len() > 0 {
		return q.front.At(0).Stamp()
	}
	return q.first.Stamp
}

var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

// scratch lends a buffer, which use may grow.
func scratch(use func(buf []byte) []byte) {
	buf := scratchPool.Get().(*[]byte)
	if *buf = use((*buf)[:0]); cap(*buf) <= 2*browseBytes {
		scratchPool.Put(buf)
	}
}

func (q *spilledQueue) Push(e Entry) {
	// A quarter of the memory is left for what cannot be spilled.
	free := q.mem.Free() - q.mem.Limit/4
	if q.spilled.Messages == 0 && (q.mem.Buffer == nil || !OverShare(q.frontDepth.InMemory(), 0, free)) {
		q.frontDepth.Add(&e)
		q.front.PushBack(e)
		return
	}
	if q.stream == nil {
		q.stream, q.offset = q.mem.Buffer.NewStream(), 0
	}
	scratch(func(b []byte) []byte {
		b = append(b, make([]byte, spilledHeaderLen)...)
		if b = e.AppendTerms(b); e.Msg != nil {
			var body Body
			e.Msg.View(&body)
			b = body.Append(b)
		}
		h := spilledHeader{e.Stamp(), uint32(len(b) - spilledHeaderLen), e.Len}
		if h.put(b); q.spilled.Messages == 0 {
			q.first = h
		}
		q.stream.Write(b)
		return b
	})
	q.spilled.Add(&e)
	q.mem.Release(e.Msg)
	q.account()
}

func (q *spilledQueue) PushFront(e Entry) {
	q.head--
	q.frontDepth.Add(&e)
	q.front.PushFront(e)
}

func (q *spilledQueue) Pop() Entry {
	q.head++
	if q.front.Len() > 0 {
		e := q.front.PopFront()
		q.frontDepth.Remove(&e)
		return e
	}
	e := Entry{QoS: 1}
	if q.lost.Messages > 0 {
		e.Len = uint32(q.lost.Bytes / q.lost.Messages)
		q.lost.Remove(&e)
	} else {
		var err error
		e, err = q.readEntry(q.offset, q.first)
		q.report(err)
		q.offset += spilledHeaderLen + int64(q.first.size)
	}
	if q.spilled.Remove(&e); q.spilled.Messages == 0 {
		q.dropStream()
		return e
	}
	if q.lost.Messages == 0 {
		first, err := q.readHeader(q.offset)
		if q.report(err) {
			q.lost, q.offset = q.spilled, q.stream.End()
		} else {
			q.first = first
		}
	}
	q.stream.Discard(q.offset)
	q.account()
	return e
}

func (q *spilledQueue) report(err error) (failed bool) {
	if err != nil {
		q.mem.unreadable.Add(1)
		q.mem.Logger.Error("messages in the disk buffer cannot be read, and this node drops them; check the disk", "error", err)
	}
	return err != nil
}

func (q *spilledQueue) Clear() {
	q.head += q.Depth().Messages
	for q.front.Len() > 0 {
		q.mem.Release(q.front.PopFront().Msg)
	}
	q.front, q.frontDepth = deque.Deque[Entry]{}, Depth{}
	if q.stream != nil {
		q.dropStream()
	}
}

func (q *spilledQueue) dropStream() {
	q.stream.Discard(q.stream.End())
	q.account()
	q.stream, q.spilled, q.lost = nil, Depth{}, Depth{}
}

// account charges the stream's own buffers to memory.
func (q *spilledQueue) account() {
	resident := q.stream.Resident()
	q.mem.used.Add(resident - q.resident)
	q.resident = resident
}

func (h spilledHeader) put(b []byte) {
	le := binary.LittleEndian
	le.PutUint32(b, h.size)
	le.PutUint32(b[4:], h.length)
	le.PutUint64(b[8:], uint64(h.At))
	le.PutUint64(b[16:], uint64(h.Expires))
	b[24] = h.QoS
}

func (q *spilledQueue) readHeader(offset int64) (h spilledHeader, err error) {
	scratch(func(b []byte) []byte {
		b = append(b, make([]byte, spilledHeaderLen)...)
		if err = q.stream.ReadAt(b, offset); err == nil {
			le := binary.LittleEndian
			h = spilledHeader{Stamp{clock.Time(le.Uint64(b[8:])), clock.Time(le.Uint64(b[16:])), b[24]}, le.Uint32(b), le.Uint32(b[4:])}
		}
		return b
	})
	return h, err
}

func (q *spilledQueue) readEntry(offset int64, h spilledHeader) (e Entry, err error) {
	e = Entry{At: h.At, Expires: h.Expires, Len: h.length, QoS: h.QoS}
	scratch(func(b []byte) []byte {
		b = append(b, make([]byte, h.size)...)
		if err = q.stream.ReadAt(b, offset+spilledHeaderLen); err != nil {
			return b
		}
		d := NewDecoder(b)
		e.DecodeTerms(&d)
		if d.More() {
			var body Body
			if body.Decode(&d); d.Err() == nil {
				e.Msg = q.mem.New(&body, 1)
			}
		}
		err = d.Err()
		return b
	})
	return e, err
}

func (q *spilledQueue) Browse(c *Cursor, dst []Entry) ([]Entry, error) {
	firstSpilled := q.head + int64(q.front.Len())
	tail := firstSpilled + q.spilled.Messages
	if c.within(q.head, tail); c.offsetOf <= firstSpilled {
		c.offset, c.offsetOf = q.offset, firstSpilled
	}
	defer c.within(q.head, tail)
	stop := min(c.end, c.next+c.step())
	for n, size := 0, 0; n < browseStep && c.next < stop && size < browseBytes; n++ {
		if c.next < firstSpilled {
			e := *q.front.At(int(c.next - q.head))
			q.mem.Hold(e.Msg)
			dst = c.yield(dst, e, q.mem)
			continue
		}
		if q.lost.Messages > 0 {
			return dst, ErrDamaged
		}
		h, err := q.readHeader(c.offset)
		if err == nil && c.offsetOf == c.next {
			var e Entry
			e, err = q.readEntry(c.offset, h)
			dst, size = c.yield(dst, e, q.mem), size+int(h.size)
		}
		if err != nil {
			return dst, err
		}
		c.offset, c.offsetOf = c.offset+spilledHeaderLen+int64(h.size), c.offsetOf+1
	}
	return dst, nil
}
