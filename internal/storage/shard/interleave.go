package shard

import (
	"cmp"
	"container/heap"
	"errors"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// An interleaver reads about this many entries ahead, of all sequences together, and at
	// least leastAhead of each.
	mostAhead  = 64 << 10
	leastAhead = 4
)

// unread is what an export has yet to pass on of a sequence: a window, the entries that
// wait in a queue, or its dead letters of one reason.
type unread struct {
	queue  *Queue
	fifo   *fifo // nil for a window, which is all read ahead
	id     ID    // of the queue, with the reason
	gapped bool  // an entry has been taken from its middle since the export began
	popped bool  // or from its front, so the body of one that was read may have been freed
	cursor store.Cursor
	depth  store.Depth // of what is not read
	ahead  []Delivery  // read, and waiting for other sequences to reach the same bodies

	meeting *meeting // at the first of those
	written int64    // how many of its entries are in the image
}

func (u *unread) place(d Delivery) place {
	return place{Delivery: d, queue: u.id, inFlight: u.fifo == nil, from: u}
}

// interleaver reads all the sequences of a shard side by side, oldest body first, so that the
// entries which share a body come together. Its memory follows the number of sequences,
// and not their depth.
type interleaver struct {
	emit func(place)

	sequences int
	idle      deque.Deque[*unread] // those that are in no meeting, and may have more
	meetings  meetings
	byBody    map[bodyKey]*meeting
	serial    uint64
}

// bodyKey tells bodies apart: by their ids, or without a disk, by the messages themselves.
type bodyKey struct {
	id  store.MessageID
	at  clock.Time
	msg *store.Message
}

func keyOf(e *store.Entry) bodyKey {
	if e.ID != 0 {
		return bodyKey{id: e.ID}
	}
	return bodyKey{at: e.At, msg: e.Msg}
}

// meeting is the sequences whose next entries have one body.
type meeting struct {
	bodyKey
	members []*unread // and some that have left
	// left is how many entries the first member has. Messages in memory have only their
	// times, and of two queues that end alike, the longer begins earlier.
	left   int64
	serial uint64
}

func (v *interleaver) add(u *unread) {
	v.sequences++
	v.idle.PushBack(u)
}

func (v *interleaver) done() bool { return v.idle.Len() == 0 && len(v.meetings) == 0 }

// step reads one sequence on, or once each has its next entry, emits those of the oldest body.
func (v *interleaver) step() (read bool, err error) {
	for v.idle.Len() > 0 {
		u := *v.idle.At(0)
		if len(u.ahead) == 0 && u.depth.Messages > 0 {
			return true, v.readAhead(u)
		}
		v.idle.PopFront()
		v.join(u)
	}
	if len(v.meetings) == 0 {
		return false, nil
	}
	m := heap.Pop(&v.meetings).(*meeting)
	delete(v.byBody, m.bodyKey)
	for _, u := range m.members {
		if u.meeting == m {
			v.emit(u.place(u.ahead[0]))
			u.ahead, u.meeting = u.ahead[1:], nil
			v.idle.PushBack(u)
		}
	}
	return false, nil
}

func (v *interleaver) join(u *unread) {
	if len(u.ahead) == 0 {
		u.ahead = nil
		return
	}
	key := keyOf(&u.ahead[0].Entry)
	m := v.byBody[key]
	if m == nil {
		v.serial++
		m = &meeting{bodyKey: key, left: int64(len(u.ahead)) + u.depth.Messages, serial: v.serial}
		v.byBody[key] = m
		heap.Push(&v.meetings, m)
	}
	m.members, u.meeting = append(m.members, u), m
}

func (v *interleaver) readAhead(u *unread) error {
	u.cursor.Most = max(mostAhead/v.sequences, leastAhead)
	u.queue.mu.Lock()
	entries, err := u.fifo.browseSome(&u.cursor)
	u.queue.mu.Unlock()
	u.ahead = make([]Delivery, len(entries))
	for i, e := range entries {
		u.ahead[i].Entry = e
		u.depth.Remove(&e)
	}
	if err != nil || len(entries) == 0 {
		return errors.Join(store.ErrDamaged, err)
	}
	// What comes from the disk buffer is a copy that no other queue has, and only takes memory.
	if slices.ContainsFunc(entries, func(e store.Entry) bool { return e.ID == 0 && e.Msg != nil && !e.Msg.Shared() }) {
		v.flush(u)
	}
	return nil
}

// flush emits what has been read ahead of a sequence, without waiting for the others.
func (v *interleaver) flush(u *unread) {
	for _, d := range u.ahead {
		v.emit(u.place(d))
	}
	u.ahead = nil
	if u.meeting != nil {
		u.meeting = nil
		v.idle.PushBack(u)
	}
}

// close emits all that has been read, and reads no more.
func (v *interleaver) close() {
	for _, m := range v.meetings {
		for _, u := range m.members {
			v.flush(u)
		}
	}
	v.meetings = nil
	clear(v.byBody)
	for v.idle.Len() > 0 {
		v.flush(v.idle.PopFront())
	}
}

// meetings is a heap.
type meetings []*meeting

func (h meetings) Len() int      { return len(h) }
func (h meetings) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *meetings) Push(m any)   { *h = append(*h, m.(*meeting)) }

func (h meetings) Less(i, j int) bool {
	a, b := h[i], h[j]
	if a.id != b.id {
		return a.id < b.id
	}
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(b.left, a.left), cmp.Compare(a.serial, b.serial)) < 0
}

func (h *meetings) Pop() any {
	last := len(*h) - 1
	m := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return m
}
