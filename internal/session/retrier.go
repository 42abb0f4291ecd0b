package session

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// retryBytes is about the most that one step moves of queues whose bodies are not in the
// log, since those pass through memory.
const retryBytes = 4 << 20

// retrier puts dead letters back in their queues, a step at a time, and no faster than
// checkpoints write them. It is safe for concurrent use.
type retrier struct {
	hub  *Hub
	task task

	busy    atomic.Bool // a step is being committed
	failure atomic.Pointer[error]

	mu      sync.Mutex
	jobs    []*retryJob
	stepped int // the first jobs, which had a part in the last step
}

// retryJob is some dead letters of one queue, as they were counted when it began. Those that
// fail again meanwhile are not retried twice.
type retryJob struct {
	queue    *subscriber
	left     shard.PerReason
	offer    bool
	position int64   // of the only one, if left is empty
	done     outcome // may be nil
}

func (r *retrier) start(job *retryJob) {
	job.queue.deadLetters().retrying.Add(1)
	r.mu.Lock()
	r.jobs = append(r.jobs, job)
	r.mu.Unlock()
	r.hub.wake(&r.task)
}

// retryAll starts a job for all of a queue's dead letters that have one reason.
func (r *retrier) retryAll(queue *subscriber, reason shard.Reason) {
	job := &retryJob{queue: queue}
	if job.left[reason] = queue.queue.DeadByReason()[reason]; job.left[reason] > 0 {
		r.start(job)
	}
}

// Committed implements [commit.Proposer].
func (r *retrier) Committed(err error) {
	if err != nil {
		r.failure.Store(&err)
	}
	r.busy.Store(false)
	r.hub.wake(&r.task)
}

func (r *retrier) run(t *Turn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy.Load() {
		return
	}
	r.endStep(t)
	if len(r.jobs) == 0 {
		return
	}
	if h := r.hub; h.storageBehind() || h.requeueBehind() {
		h.wheel.Set(&r.task.timer, t.now+1)
		return
	}
	var records []byte
	for budget := int64(shard.MaxRetry); budget > 0 && r.stepped < len(r.jobs); r.stepped++ {
		job := r.jobs[r.stepped]
		// The write window must not number a message ahead of these.
		job.queue.unapplied.Add(1)
		job.queue.writeTail(t)
		record, n := job.next(budget)
		records = r.hub.address(records, job.queue.id.Shard(), record)
		budget -= max(n, minSweep)
	}
	r.busy.Store(true)
	t.propose(records, r)
}

// endStep ends the jobs that the last step has finished, or has failed.
func (r *retrier) endStep(t *Turn) {
	var err error
	if failure := r.failure.Swap(nil); failure != nil {
		err = *failure
	}
	stepped := slices.Clone(r.jobs[:r.stepped])
	r.jobs, r.stepped = slices.Delete(r.jobs, 0, r.stepped), 0
	for _, job := range stepped {
		job.queue.unapplied.Add(-1)
		if c := job.queue.conn.Load(); c != nil {
			t.schedule(&c.task)
		}
		if err == nil && job.left.Sum() > 0 {
			r.jobs = append(r.jobs, job) // behind the others, so that a deep queue holds up none
			continue
		}
		job.queue.deadLetters().retrying.Add(-1)
		if job.done != nil {
			job.done <- err
		}
	}
}

// next returns the record of the job's next step, and how many dead letters that moves.
func (job *retryJob) next(most int64) (record []byte, n int64) {
	s := job.queue
	if job.left.Sum() == 0 {
		return shard.RetryAt{Queue: s.id, Position: job.position}.Append(nil), 1
	}
	if dead := s.queue.DeadLetters(); s.hub.Disk == nil && dead.Bytes > 0 {
		most = min(most, 1+retryBytes*dead.Messages/dead.Bytes)
	}
	r := shard.Retry{Queue: s.id, Offer: job.offer}
	for reason, left := range job.left {
		r.Counts[reason] = min(left, most-n)
		job.left[reason] -= r.Counts[reason]
		n += r.Counts[reason]
	}
	return r.Append(nil), n
}
