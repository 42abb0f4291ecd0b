package store

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
)

// CheckInvariants asserts that the queue's parts add up, and that it holds what it refers to.
func (q *PagedQueue) CheckInvariants() {
	if q.disk.Err() != nil {
		return
	}
	invariant.Ascending("collected <= head <= end of the front <= start of the back <= tail",
		q.collected, q.head, q.head+uint64(q.front.Len()), q.backStart(), q.tail)
	if q.head < q.backStart() {
		invariant.Ascending("what is not in memory <= what is saved", q.backStart(), q.saved)
	}
	var resident Depth
	for _, part := range []*deque.Deque[Entry]{&q.returned, &q.front, &q.back} {
		for i := range part.Len() {
			e := part.At(i)
			resident.Add(e)
			if m := e.Msg; m != nil && m.counted && (m.refs.Load() < 1 || m.Len() != int(e.Len)) {
				invariant.Fail("queue %d keeps a message of %d bytes and %d references for an entry of %d bytes", q.id, m.Len(), m.refs.Load(), e.Len)
			}
		}
	}
	if resident.Messages == q.depth.Messages {
		invariant.Equal("the depth of a queue that is all in memory", q.depth, resident)
	}
	invariant.Ascending("bytes of a queue in memory <= its depth", resident.Bytes, q.depth.Bytes)
}

// CheckInvariants follows a checkpoint that has been written. [Audit] is the check of the
// index against the queues.
func (d *Disk) CheckInvariants() {
	invariant.Ascending("0 <= entries in memory", 0, d.resident.Load())
	invariant.Ascending("0 <= entries requeued", 0, d.requeued.Load())
	invariant.Ascending("0 <= pins", 0, d.pins.Load())
	invariant.Ascending("0 <= expendable memory", 0, d.mem.Expendable())
	for _, use := range d.usage {
		invariant.Ascending("0 <= expiring <= live bytes of a segment", 0, use.expiring, use.live)
	}
}
