package turn

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
)

func newScheduler() *Scheduler {
	return NewScheduler(timekeeper.New(clock.Resume(clock.Reading{}, time.Now), slog.New(slog.DiscardHandler)), nil)
}

// longJob wakes itself until it is told to stop.
type longJob struct {
	task Task
	stop atomic.Bool
	runs int
}

func (j *longJob) Run(t *Turn) {
	j.runs++
	if !j.stop.Load() {
		t.Schedule(&j.task)
	}
}

func TestALongJobDoesNotKeepTheCallerOfDo(t *testing.T) {
	s := newScheduler()
	var job longJob
	job.task.Init(&job)
	giveUp := time.AfterFunc(30*time.Second, func() { job.stop.Store(true) })
	defer giveUp.Stop()

	s.Do(func(t *Turn) { t.Schedule(&job.task) })
	if job.stop.Swap(true) {
		t.Error("Do returned only when the job ended")
	}
	s.Wait()
	if job.runs <= maxRounds {
		t.Errorf("the job was left after %d runs", job.runs)
	}
}

// diary is a log, a task and an output, which notes what is done to each.
type diary struct {
	scheduler *Scheduler
	task      Task
	entries   []string
}

func (d *diary) Flush() bool {
	d.entries = append(d.entries, "commit")
	d.scheduler.Wake(&d.task)
	d.scheduler.Wake(&d.task)
	return true
}

func (*diary) Pending() int64 { return 0 }

func (d *diary) Run(*Turn) { d.entries = append(d.entries, "run") }

func (d *diary) EndTurn(*Turn) { d.entries = append(d.entries, "write") }

func TestATurnCommitsOnceThenRunsThenWrites(t *testing.T) {
	d := &diary{scheduler: newScheduler()}
	d.task.Init(d)
	d.scheduler.Log = d
	d.scheduler.Do(func(t *Turn) {
		t.Wrote(d)
		t.Proposed()
		t.Proposed()
	})
	if want := []string{"commit", "run", "write"}; !slices.Equal(d.entries, want) {
		t.Errorf("got %q, want %q", d.entries, want)
	}
}

type numbered struct {
	task   Task
	number int
	ran    *[]int
}

func (n *numbered) Run(*Turn) { *n.ran = append(*n.ran, n.number) }

func TestACrowdOfTasksTakesSeveralTurnsAndKeepsItsOrder(t *testing.T) {
	s := newScheduler()
	turn := s.NewTurn()
	var ran []int
	for i := range 2*maxTasks + 1 {
		n := &numbered{number: i, ran: &ran}
		n.task.Init(n)
		s.Wake(&n.task)
	}
	for _, want := range []int{maxTasks, 2 * maxTasks, 2*maxTasks + 1} {
		turn.Begin()
		if more := turn.End(); len(ran) != want || more != (want <= 2*maxTasks) {
			t.Fatalf("%d have run, want %d; more is %t", len(ran), want, more)
		}
	}
	if !slices.IsSorted(ran) {
		t.Error("they ran out of order")
	}
}
