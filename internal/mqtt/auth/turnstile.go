package auth

import (
	"container/list"
	"context"
	"sync"
)

// A turnstile lets a few logins through at a time. The hosts that wait take turns,
// so one with thousands of logins delays another's by one of them.
type turnstile struct {
	mu     sync.Mutex
	free   int
	queues map[string]*hostQueue
	turns  list.List // of *hostQueue
}

type hostQueue struct {
	host    string
	turn    *list.Element
	waiting list.List // of chan struct{}
}

func newTurnstile(width int) *turnstile {
	return &turnstile{free: width, queues: map[string]*hostQueue{}}
}

// enter waits for a place, which the caller must leave, or for ctx to end.
func (t *turnstile) enter(ctx context.Context, host string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.free > 0 {
		t.free--
		return nil
	}
	q := t.queues[host]
	if q == nil {
		q = &hostQueue{host: host}
		q.turn, t.queues[host] = t.turns.PushBack(q), q
	}
	called := make(chan struct{})
	place := q.waiting.PushBack(called)

	t.mu.Unlock()
	select {
	case <-called:
	case <-ctx.Done():
	}
	t.mu.Lock()

	select {
	case <-called:
		return nil
	default:
		t.remove(q, place)
		return errBusy
	}
}

func (t *turnstile) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turns.Len() == 0 {
		t.free++
		return
	}
	q := t.turns.Front().Value.(*hostQueue)
	t.turns.MoveToBack(q.turn)
	close(q.waiting.Front().Value.(chan struct{}))
	t.remove(q, q.waiting.Front())
}

func (t *turnstile) remove(q *hostQueue, place *list.Element) {
	if q.waiting.Remove(place); q.waiting.Len() == 0 {
		t.turns.Remove(q.turn)
		delete(t.queues, q.host)
	}
}
