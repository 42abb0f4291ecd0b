// Package commit takes records from the connections that propose them to the
// state that they change. A [Pipeline] gathers proposals into batches for any
// [shard.Committer], of which [Local] is the one that has a log. [Appliers] then apply them.
//
// There is one log, so one batch at a time is appended and synced. The goroutine that did so hands
// that job on, applies the batch, and runs what it has woken. So the next batch is synced
// meanwhile, and a lone message never changes goroutine between its sync and its delivery.
//
// A commit may fail without saying whether its batch was stored. Batches are numbered, and one
// is stored only once, so the pipeline just commits it again.
package commit

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A batch whose outcome is unknown is committed again, ever more slowly.
var retries = backoff.Doubling{First: time.Millisecond, Longest: time.Second}

// Proposer hears the outcome of its proposal.
type Proposer interface {
	// Committed is called with nil once the records are stored and applied, or
	// with [shard.ErrStopped] if that will not be known before a restart. It must
	// not block or call the pipeline. Several goroutines may call it at once, for
	// proposals that share no shard.
	Committed(error)
}

// Pipeline is group commit: whatever is proposed while one batch is being
// committed forms the next. Proposals are stored in the order that they were made, and applied
// exactly once, in that order wherever they share a shard. One that has no records is committed
// when all before it are. It is safe for concurrent use.
type Pipeline struct {
	appliers *Appliers
	log      *slog.Logger
	inline   bool

	batches   atomic.Uint64
	stopped   atomic.Bool
	abandoned atomic.Bool

	stop chan struct{}
	done sync.WaitGroup

	// These belong to the goroutine that is committing.
	committer shard.Committer
	current   *batch // nil unless its outcome is unknown

	mu         sync.Mutex
	next       *batch
	committing bool // a goroutine is
	flushed    bool // since that began
}

// NewPipeline returns one that gives the batches which it has committed to appliers.
//
// With inline, a batch is committed and applied by the goroutine that calls Flush, which
// suits a broker that never waits for a device or a peer. Without, and for
// retries, the pipeline has goroutines of its own.
func NewPipeline(committer shard.Committer, appliers *Appliers, inline bool, log *slog.Logger) *Pipeline {
	p := &Pipeline{
		committer: committer, appliers: appliers, log: log, inline: inline,
		stop: make(chan struct{}), next: appliers.newBatch(),
	}
	p.batches.Store(appliers.last)
	return p
}

// Start starts the pipeline's goroutines, each of which calls after when it has applied something.
// There are enough for every shard to wait for a read, with every core still in use.
func (p *Pipeline) Start(after func()) {
	for range shard.Count + p.appliers.cores {
		p.done.Go(func() {
			for {
				select {
				case <-p.appliers.wanted:
				case <-p.stop:
					return
				}
				if p.claim() {
					p.appliers.leave()
					p.insist()
					p.release()
				}
				p.appliers.work()
				after()
			}
		})
	}
}

// Propose copies records into the next batch, and never waits for a commit. The
// caller must call Flush before it sleeps. who may be nil.
func (p *Pipeline) Propose(records []byte, who Proposer) {
	reach := shard.ReachOf(records)
	p.appliers.pending.Add(int64(len(records)))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next.add(records, reach, who)
}

// ProposeInOrder is Propose for one who must not hear before all that was proposed earlier has
// been applied, in any shard. Those hear in the order that they proposed.
func (p *Pipeline) ProposeInOrder(records []byte, who Proposer) {
	p.Propose(records, nil)
	p.Propose(nil, who)
}

// Flush commits what has been proposed, or has the background do so. The caller
// must hold no lock that applying a record or a Proposer could need.
func (p *Pipeline) Flush() (done bool) {
	unattended := p.markFlushed()
	if !p.inline {
		if unattended {
			p.appliers.summon()
		}
		return false
	}
	if !p.claim() {
		return false
	}
	known := p.attempt()
	if !known {
		p.markFlushed()
	}
	p.release()
	return p.appliers.work() && known
}

// markFlushed asks for a commit, and reports whether no goroutine is about to see that.
func (p *Pipeline) markFlushed() (unattended bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	unattended = !p.committing && !p.flushed
	p.flushed = true
	return unattended
}

// claim makes the caller the one that commits, if one is wanted.
func (p *Pipeline) claim() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.committing || !p.flushed {
		return false
	}
	p.committing, p.flushed = true, false
	return true
}

// release leaves the next batch to another goroutine.
func (p *Pipeline) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.committing = false
	if p.flushed {
		p.appliers.summon()
	}
}

// insist commits a batch until its outcome is known, or the pipeline is closed.
func (p *Pipeline) insist() {
	for waits := 0; !p.attempt(); waits++ {
		select {
		case <-time.After(retries.Wait(waits)):
		case <-p.stop:
			return
		}
	}
}

// Pending returns the bytes proposed and not yet applied. The pipeline refuses
// nothing: proposers bound this by waiting.
func (p *Pipeline) Pending() int64 { return p.appliers.pending.Load() }

// Batches returns the number of the last batch committed.
func (p *Pipeline) Batches() uint64 { return p.batches.Load() }

// Stopped reports whether a batch has failed for good.
func (p *Pipeline) Stopped() bool { return p.stopped.Load() || p.appliers.failure.Load() != nil }

// Abandon stops retrying: the next batch whose outcome is unknown fails with
// [shard.ErrStopped], and so does every one after it.
func (p *Pipeline) Abandon() { p.abandoned.Store(true) }

// Close stops the goroutines, and makes one attempt at what is still pending.
func (p *Pipeline) Close() {
	p.appliers.pausing <- struct{}{} // a pause that has begun needs those goroutines
	defer func() { <-p.appliers.pausing }()
	close(p.stop)
	p.done.Wait()
	p.Abandon()
	p.markFlushed()
	if p.claim() {
		p.attempt()
		p.attempt()
		p.release()
	}
	p.appliers.work()
}

// attempt commits the current batch, or else the next, and reports whether its
// outcome is known.
func (p *Pipeline) attempt() (known bool) {
	retry := p.current != nil
	if !retry && !p.advance() {
		return true
	}
	b := p.current
	end, err := p.committer.Commit(b.bytes)
	switch {
	case err == nil, errors.Is(err, shard.ErrStopped):
	case p.abandoned.Load():
		// The batch may hold this number after all, so no other can have it.
		p.committer, err = stopped{}, shard.ErrStopped
	default:
		p.log.Warn("commit failed and will be retried", "error", err)
		return false
	}
	p.current = nil
	if err == nil {
		p.batches.Add(1)
		p.appliers.add(b, end)
	} else {
		p.stopped.Store(true)
		p.appliers.refuse(b, err)
	}
	if retry {
		p.markFlushed() // the next may have been while this was stuck
	}
	return true
}

// advance makes the next batch the current one, unless nothing has been proposed.
func (p *Pipeline) advance() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next.empty() {
		return false
	}
	p.current, p.next = p.next, p.appliers.newBatch()
	shard.SetBatchHeader(p.current.bytes, p.batches.Load()+1)
	return true
}

type stopped struct{}

func (stopped) Commit([]byte) (store.Position, error) { return 0, shard.ErrStopped }
