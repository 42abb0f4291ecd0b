package shard

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// queue is what sessions and groups have in common.
type queue struct {
	id      ID
	watcher Watcher
	backlog atomic.Int64

	mu      *sync.Mutex // its shard's
	waiting store.Queue

	// For checkpoints, and so the applying goroutine's alone.
	dirty, saved, ended bool
}

// ID returns the number by which records name the queue.
func (q *queue) ID() ID { return q.id }

// Watcher returns what the [Feed] gave for the queue.
func (q *queue) Watcher() Watcher { return q.watcher }

// Backlog returns the bytes that the queue holds, waiting or in flight.
func (q *queue) Backlog() int64 { return q.backlog.Load() }

func (q *queue) base() *queue { return q }

// grow and shrink keep the count of an entry that joins or leaves a queue.
func (s *State) grow(q *queue, e *store.Entry) {
	q.backlog.Add(e.Size())
	s.queued.Add(1)
}

func (s *State) shrink(q *queue, e *store.Entry) {
	q.backlog.Add(-e.Size())
	s.queued.Add(-1)
}

// drop forgets an entry that has left its queue for good.
func (s *State) drop(q *queue, e *store.Entry) {
	s.shrink(q, e)
	s.mem.Release(e.Msg)
}

// discard empties a queue that has ended.
func (s *State) discard(q *queue) {
	q.mu.Lock()
	n := q.waiting.Len()
	for range n {
		e := q.waiting.Pop()
		s.drop(q, &e)
	}
	q.mu.Unlock()
	q.ended = true
	s.feed.Discarded(n)
}
