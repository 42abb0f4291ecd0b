package clock

import (
	"sync"
	"time"
)

// Tick is the resolution of a [Wheel].
const Tick = 20 * time.Millisecond

// slots makes one lap last 82 s. A longer timer is passed over once a lap.
const slots = 4096

// Timer is embedded in whatever wants to be woken. The zero Timer is stopped.
type Timer[T any] struct {
	Value T // what [Wheel.Advance] returns for it

	due   Time
	next  *Timer[T]
	pprev **Timer[T] // nil when stopped
}

// Wheel holds timers, and sets or stops one in constant time without
// allocating. It reads no clock. It is safe for concurrent use, and the zero
// Wheel is ready.
type Wheel[T any] struct {
	mu    sync.Mutex
	tick  int64 // the first tick not yet swept
	slots [slots]*Timer[T]
}

func tickOf(t Time) int64 { return int64(t) / Tick.Milliseconds() }

// Set makes the timer fire once after due, and forgets its earlier deadline. A
// timer due [Never] is stopped.
func (w *Wheel[T]) Set(t *Timer[T], due Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t.unlink()
	if due != Never {
		t.due = due
		w.link(t)
	}
}

// link puts a timer in the slot of its tick, or if that has been swept, in the next to be.
func (w *Wheel[T]) link(t *Timer[T]) {
	slot := &w.slots[max(tickOf(t.due), w.tick)%slots]
	t.next, t.pprev = *slot, slot
	if t.next != nil {
		t.next.pprev = &t.next
	}
	*slot = t
}

func (t *Timer[T]) unlink() {
	if t.pprev == nil {
		return
	}
	*t.pprev = t.next
	if t.next != nil {
		t.next.pprev = t.pprev
	}
	t.next, t.pprev = nil, nil
}

// Advance stops the timers that were due before the tick in which now lies,
// and appends their values to fired.
func (w *Wheel[T]) Advance(now Time, fired []T) []T {
	w.mu.Lock()
	defer w.mu.Unlock()
	end := tickOf(now)
	if end < w.tick { // a node's time may be set back to its cluster's
		w.rewind(end)
	}
	for w.tick = max(w.tick, end-slots); w.tick < end; w.tick++ {
		for t := w.slots[w.tick%slots]; t != nil; {
			next := t.next
			if tickOf(t.due) < end {
				t.unlink()
				fired = append(fired, t.Value)
			}
			t = next
		}
	}
	return fired
}

// rewind goes back to a tick. A timer that was set since the time went back seemed overdue, and is
// in a slot that may now be most of a lap away.
func (w *Wheel[T]) rewind(tick int64) {
	t := w.slots[w.tick%slots]
	w.tick = tick
	for t != nil {
		next := t.next
		t.unlink()
		w.link(t)
		t = next
	}
}
