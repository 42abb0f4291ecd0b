package delivery

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// retryBytes is about the most that one step moves of queues whose bodies are not in the
// log, since those pass through memory.
const retryBytes = 4 << 20

// Retrier puts dead letters back in their queues, a step at a time. Neither that nor setting
// aside adds much to the log, so both count the entries that no checkpoint holds yet, and wait
// when those are many. It is safe for concurrent use.
type Retrier struct {
	router *Router
	task   turn.Task

	busy    atomic.Bool // a step is being committed
	failure atomic.Pointer[error]

	mu      sync.Mutex
	jobs    []*Retry
	stepped int // the first jobs, which had a part in the last step
}

// Retry is some dead letters of one queue, as they were counted when it began. Those that
// fail again meanwhile are not retried twice.
type Retry struct {
	Queue    *Subscriber
	Left     shard.PerReason
	Position int64   // of the only one, if Left is empty
	Done     Outcome // may be nil
	offer    bool
}

// requeueBehind reports whether setting aside and retrying must wait for a checkpoint, which
// bounds the memory that they take.
func (r *Router) requeueBehind() bool { return r.Disk != nil && r.Disk.Requeued() >= 2 }

func (r *Retrier) init(routes *Router) {
	r.router = routes
	r.task.Init(r)
}

// Start takes a job, which begins when a turn next ends.
func (r *Retrier) Start(job *Retry) {
	job.Queue.deadLetters().retrying.Add(1)
	r.mu.Lock()
	r.jobs = append(r.jobs, job)
	r.mu.Unlock()
	r.router.Scheduler.Wake(&r.task)
}

// RetryAll starts a job for all of a queue's dead letters that have one of some reasons.
func (r *Retrier) RetryAll(queue *Subscriber, reasons ...shard.Reason) {
	job, counts := &Retry{Queue: queue}, queue.Queue.DeadByReason()
	for _, reason := range reasons {
		job.Left[reason] = counts[reason]
	}
	if job.Left.Sum() > 0 {
		r.Start(job)
	}
}

// Committed implements [commit.Proposer].
func (r *Retrier) Committed(err error) {
	if err != nil {
		r.failure.Store(&err)
	}
	r.busy.Store(false)
	r.router.Scheduler.Wake(&r.task)
}

// Run implements [turn.Runner].
func (r *Retrier) Run(t *turn.Turn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy.Load() {
		return
	}
	r.endStep()
	if len(r.jobs) == 0 {
		return
	}
	if r.router.Room.Behind() || r.router.requeueBehind() {
		r.router.Scheduler.WakeAt(&r.task, t.Now+1)
		return
	}
	var p Proposal
	for budget := int64(shard.MaxRetry); budget > 0 && r.stepped < len(r.jobs); r.stepped++ {
		job := r.jobs[r.stepped]
		record, n := job.next(budget)
		r.router.Backend.Add(&p, job.Queue.ID.Shard(), record)
		budget -= max(n, minSweep)
	}
	r.busy.Store(true)
	r.router.Backend.Propose(t, &p, r)
}

// endStep ends the jobs that the last step has finished, or has failed.
func (r *Retrier) endStep() {
	var err error
	if failure := r.failure.Swap(nil); failure != nil {
		err = *failure
	}
	stepped := slices.Clone(r.jobs[:r.stepped])
	r.jobs = slices.Delete(r.jobs, 0, r.stepped)
	r.stepped = 0
	for _, job := range stepped {
		if err == nil && job.Left.Sum() > 0 {
			r.jobs = append(r.jobs, job) // behind the others, so that a deep queue holds up none
			continue
		}
		job.Queue.deadLetters().retrying.Add(-1)
		if job.Done != nil {
			job.Done <- err
		}
	}
}

// next returns the record of the job's next step, and how many dead letters that moves.
func (job *Retry) next(most int64) (record []byte, n int64) {
	s := job.Queue
	if job.Left.Sum() == 0 {
		return shard.RetryAt{Queue: s.ID, Position: job.Position}.Append(nil), 1
	}
	if dead := s.Queue.DeadLetters(); s.router.Disk == nil && dead.Bytes > 0 {
		most = min(most, 1+retryBytes*dead.Messages/dead.Bytes)
	}
	r := shard.Retry{Queue: s.ID, Offer: job.offer}
	for reason, left := range job.Left {
		r.Counts[reason] = min(left, most-n)
		job.Left[reason] -= r.Counts[reason]
		n += r.Counts[reason]
	}
	return r.Append(nil), n
}
