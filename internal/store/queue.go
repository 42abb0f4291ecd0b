package store

import (
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

// Entry is a message on its way to one subscriber. It holds a reference.
type Entry struct {
	Msg    *Message
	SubIDs packet.Props // Subscription Identifier properties; immutable
	QoS    byte
	Retain bool
}

// Size returns what the entry adds to its queue's backlog.
func (e *Entry) Size() int64 { return e.Msg.Size() + refOverhead }

// Queue is a sequence of entries that checkpoints save in chunks, so that a deep
// queue costs only its changed ends. It has one caller at a time, and the zero
// Queue is empty.
type Queue struct {
	entries deque.Deque[Entry]
	head    int64 // position of the first entry; PushFront can make it negative

	saved span // positions that the last checkpoint held
	clean span // those of them that are unchanged
}

// span is the half-open range of positions [from, to).
type span struct{ from, to int64 }

// Len returns the number of entries.
func (q *Queue) Len() int { return q.entries.Len() }

// At returns the entry i places from the front.
func (q *Queue) At(i int) *Entry { return q.entries.At(i) }

// Push adds an entry at the back.
func (q *Queue) Push(e Entry) { q.entries.PushBack(e) }

// PushFront puts an entry ahead of all others.
func (q *Queue) PushFront(e Entry) {
	q.head--
	q.entries.PushFront(e)
}

// Pop removes the first entry, which must exist, and hands over its reference.
func (q *Queue) Pop() Entry {
	q.head++
	q.clean.from = max(q.clean.from, q.head)
	return q.entries.PopFront()
}

func (q *Queue) live() span { return span{q.head, q.head + int64(q.Len())} }
