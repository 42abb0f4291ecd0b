package turn

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
)

// Runner is something that can be told to look at itself. Two goroutines may do so at once.
type Runner interface{ Run(*Turn) }

// Task is a runner's place in the schedule. Waking one that is already queued does nothing,
// so a burst of events costs one run.
type Task struct {
	runner Runner
	queued atomic.Bool
	fired  atomic.Bool
	timer  clock.Timer[*Task]
}

// Init must come before any other use.
func (k *Task) Init(r Runner) {
	k.runner = r
	k.timer.Value = k
}

// TakeFired reports whether the task's timer has fired since the last call.
func (k *Task) TakeFired() bool { return k.fired.Load() && k.fired.Swap(false) }

func (k *Task) enqueue() bool { return !k.queued.Load() && k.queued.CompareAndSwap(false, true) }

// Scheduler is what the turns of one node share. It is safe for concurrent use.
type Scheduler struct {
	Time  *timekeeper.Keeper
	Tally tally.Tally
	// Log must be set before the first proposal.
	Log Log
	// Go runs a job that may wait for the disk.
	Go func(job func())

	wheel clock.Wheel[*Task]
	ready readyList
	turns sync.Pool
	jobs  sync.WaitGroup
}

// NewScheduler returns one that gives its jobs to run, or if that is nil, to goroutines.
func NewScheduler(keeper *timekeeper.Keeper, run func(job func())) *Scheduler {
	s := &Scheduler{Time: keeper, Go: run}
	if run == nil {
		s.Go = s.jobs.Go
	}
	s.turns.New = func() any { return s.NewTurn() }
	return s
}

// NewTurn returns a turn for a goroutine that will take many.
func (s *Scheduler) NewTurn() *Turn { return &Turn{scheduler: s, Counts: s.Tally.NewBatch()} }

// Do calls event, which may be nil, in a turn of its own. If that leaves more to
// do, another goroutine sees it through, so that a long job cannot keep the caller
// from committing, ticking or accepting.
func (s *Scheduler) Do(event func(*Turn)) {
	t := s.turns.Get().(*Turn)
	t.Begin()
	if event != nil {
		event(t)
	}
	if !t.End() {
		s.turns.Put(t)
		return
	}
	s.Go(func() {
		for more := true; more; more = t.End() {
			t.Begin()
		}
		s.turns.Put(t)
	})
}

// Wait returns when the work that Do left is done. Do must not be called again.
func (s *Scheduler) Wait() { s.jobs.Wait() }

// Wake has a task run by the next turn that ends. It is for callers that have no turn at
// hand: the applying goroutine ends one after each commit.
func (s *Scheduler) Wake(k *Task) {
	if k.enqueue() {
		s.ready.add(k)
	}
}

// WakeAt sets a task's one timer, or with [clock.Never] stops it.
func (s *Scheduler) WakeAt(k *Task, at clock.Time) { s.wheel.Set(&k.timer, at) }

// FireTimers schedules the tasks that are due. It has one caller.
func (s *Scheduler) FireTimers(t *Turn) {
	for _, k := range s.wheel.Advance(t.Now, nil) {
		k.fired.Store(true)
		t.Schedule(k)
	}
}

// readyList holds the tasks that have been woken.
type readyList struct {
	any   atomic.Bool
	mu    sync.Mutex // a leaf
	tasks []*Task
}

func (r *readyList) add(k *Task) {
	r.mu.Lock()
	r.tasks = append(r.tasks, k)
	r.any.Store(true)
	r.mu.Unlock()
}

func (r *readyList) moveTo(tasks *deque.Deque[*Task]) {
	if !r.any.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range r.tasks {
		tasks.PushBack(k)
	}
	clear(r.tasks)
	r.tasks = r.tasks[:0]
	r.any.Store(false)
}
