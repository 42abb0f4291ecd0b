// Package turn runs the message path: it has no goroutines of its own, but borrows those of
// whoever has an event.
//
// A driver feeds a burst of events to the broker inside a [Turn]. Ending the turn commits what
// was proposed, runs the tasks that this made ready, and writes to each connection once. So
// the events share one commit, and none changes goroutine. Any number of goroutines may take
// turns at once.
package turn

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
)

// Log is where proposals go, as far as a turn needs to know.
type Log interface {
	// Flush has what was proposed sent on, and reports whether it is committed already.
	Flush() (done bool)
	// Pending returns the bytes that are proposed and not yet committed.
	Pending() int64
}

// Output is something that a turn has written to.
type Output interface{ EndTurn(*Turn) }

// Turn gathers the effects of a burst of events. It belongs to one goroutine.
type Turn struct {
	// Now is when all that happens in the turn does.
	Now    clock.Time
	Counts tally.Batch

	scheduler *Scheduler
	proposed  bool
	handedOff bool
	tasks     deque.Deque[*Task]
	outputs   []Output
	scratch   [maxScratch]any
}

// Begin starts a turn.
func (t *Turn) Begin() { t.Now = t.scheduler.Time.Now() }

// maxRounds is how often one turn lets tasks wake tasks. Long jobs wake
// themselves, and must not keep a driver from its sockets.
const maxRounds = 4

// maxTasks is the most that one turn runs. A whole fleet may be woken at once, and a node that ran
// them all in one step would lose its lease.
const maxTasks = 1024

// End carries out the turn's effects. If it reports more, the caller must take
// another turn before it sleeps.
func (t *Turn) End() (more bool) {
	for round, left := 0, maxTasks; ; round++ {
		if t.proposed {
			t.proposed = false
			if !t.scheduler.Log.Flush() {
				t.handedOff = true
			}
		}
		t.scheduler.ready.moveTo(&t.tasks)
		due := min(t.tasks.Len(), left)
		if due == 0 || round == maxRounds {
			break
		}
		left -= due
		for range due {
			k := t.tasks.PopFront()
			k.queued.Store(false)
			k.runner.Run(t)
		}
	}
	for _, o := range t.outputs {
		o.EndTurn(t)
	}
	clear(t.outputs)
	t.outputs = t.outputs[:0]
	t.Counts.Enter()
	return t.tasks.Len() > 0
}

// Schedule has a task run before the turn ends, or else in one of the next.
func (t *Turn) Schedule(k *Task) {
	if k.enqueue() {
		t.tasks.PushBack(k)
	}
}

// Proposed says that the log has something to flush.
func (t *Turn) Proposed() { t.proposed = true }

// Wrote has an output told when the turn ends.
func (t *Turn) Wrote(o Output) { t.outputs = append(t.outputs, o) }

// Outputs returns how many will be.
func (t *Turn) Outputs() int { return len(t.outputs) }

// HandOff says that work has been left to another goroutine.
func (t *Turn) HandOff() { t.handedOff = true }

// HandedOff reports whether that has happened since it was last asked. A driver that never
// sleeps should then yield.
func (t *Turn) HandedOff() bool {
	handedOff := t.handedOff
	t.handedOff = false
	return handedOff
}

// FullBytes is how much may wait for a commit before a turn should end.
const FullBytes = 256 << 10

// Full reports whether the turn has gathered enough that it should end before
// the next event.
func (t *Turn) Full() bool { return t.proposed && t.scheduler.Log.Pending() >= FullBytes }

// Moment returns the turn's time, for judging expiry.
func (t *Turn) Moment() clock.Moment { return t.scheduler.Time.Moment(t.Now) }

// Drop counts a message that will not reach the named queue, or leave the named publisher.
func (t *Turn) Drop(reason tally.Counter, name string) { t.Counts.Drop(reason, name, t.Now) }

// IsTimeAgain reports whether a period has passed since last, and if so starts the next.
// A node that joins a cluster may have its time set back.
func (t *Turn) IsTimeAgain(last *clock.Time, period time.Duration) bool {
	if t.Now < last.Add(period) && t.Now > last.Add(-period) {
		return false
	}
	*last = t.Now
	return true
}

// SlowestRetry is the longest that anything waits before it looks again for room.
const SlowestRetry = 250 * time.Millisecond

// RetryAt returns when to look again for something that has been wanted since some time.
func (t *Turn) RetryAt(since clock.Time) clock.Time {
	return min(t.Now+(t.Now-since)/4, t.Now.Add(SlowestRetry))
}

// Scratch names a value that each turn has to itself, so that a message needs no allocation.
type Scratch[T any] struct{ index int }

const maxScratch = 8

var scratches int

// NewScratch is for the initialiser of a package's variable.
func NewScratch[T any]() Scratch[T] {
	scratches++
	return Scratch[T]{index: scratches - 1}
}

// Of returns a turn's value, which is as its last user left it.
func (s Scratch[T]) Of(t *Turn) *T {
	value, ok := t.scratch[s.index].(*T)
	if !ok {
		value = new(T)
		t.scratch[s.index] = value
	}
	return value
}
