// Package commit takes records from the connections that propose them to the
// state that they change. A [Pipeline] gathers proposals into batches for any
// [shard.Committer]; [Local] is the committer of a single node.
//
// A commit may fail without saying whether its batch took effect. Batches are numbered, and apply
// skips one that it has seen, so the pipeline just commits it again.
package commit

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A batch whose outcome is unknown is committed again, ever more slowly.
var retries = backoff.Doubling{First: time.Millisecond, Longest: time.Second}

// keepBuffer is the largest batch buffer that is kept for reuse.
const keepBuffer = 1 << 20

// Proposer hears the outcome of its proposal.
type Proposer interface {
	// Committed is called with nil once the records are stored and applied, or
	// with [shard.ErrStopped] if that will not be known before a restart. It must
	// not block or call the pipeline.
	Committed(error)
}

// Pipeline is group commit: whatever is proposed while one batch is being
// committed forms the next. Proposals are applied exactly once, in the order
// they were made. It is safe for concurrent use.
type Pipeline struct {
	committer shard.Committer
	log       *slog.Logger
	pending   atomic.Int64
	batches   atomic.Uint64
	stopped   atomic.Bool

	abandoned atomic.Bool

	inline     bool
	wake, stop chan struct{}
	done       sync.WaitGroup

	committing sync.Mutex // held across an attempt; taken before mu
	current    batch      // empty, unless its outcome is unknown

	mu   sync.Mutex
	next batch
}

type batch struct {
	bytes     []byte
	proposers []Proposer
}

// NewPipeline returns a pipeline whose batches follow number last.
//
// With inline, a batch is committed by the goroutine that calls Flush, which
// suits a committer that never waits for a device or a peer. Without, and for
// retries, the pipeline has a goroutine of its own.
func NewPipeline(committer shard.Committer, last uint64, inline bool, log *slog.Logger) *Pipeline {
	p := &Pipeline{committer: committer, log: log, inline: inline, wake: make(chan struct{}, 1), stop: make(chan struct{})}
	p.batches.Store(last)
	return p
}

// Start starts the pipeline's goroutine, which calls after following each batch.
func (p *Pipeline) Start(after func()) {
	p.done.Go(func() {
		for {
			select {
			case <-p.wake:
			case <-p.stop:
				return
			}
			for waits := 0; !p.attempt(); waits++ {
				select {
				case <-time.After(retries.Wait(waits)):
				case <-p.stop:
					return
				}
			}
			after()
		}
	})
}

// Propose copies records into the next batch, and never waits for a commit. The
// caller must call Flush before it sleeps. who may be nil.
func (p *Pipeline) Propose(records []byte, who Proposer) {
	p.pending.Add(int64(len(records)))
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.next.bytes) == 0 {
		p.next.bytes = append(p.next.bytes, make([]byte, shard.BatchHeaderLen)...)
	}
	p.next.bytes = append(p.next.bytes, records...)
	if who != nil {
		p.next.proposers = append(p.next.proposers, who)
	}
}

// Flush commits what has been proposed, or has the background do so. The caller
// must hold no lock that applying a record or a Proposer could need.
func (p *Pipeline) Flush() (done bool) {
	if done = p.inline && p.attempt(); !done {
		p.signal()
	}
	return done
}

func (p *Pipeline) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Pending returns the bytes proposed and not yet committed. The pipeline refuses
// nothing: proposers bound this by waiting.
func (p *Pipeline) Pending() int64 { return p.pending.Load() }

// Batches returns the number of the last batch committed.
func (p *Pipeline) Batches() uint64 { return p.batches.Load() }

// Stopped reports whether a batch has failed for good.
func (p *Pipeline) Stopped() bool { return p.stopped.Load() }

// Abandon stops retrying: the next batch whose outcome is unknown fails with
// [shard.ErrStopped], and so does every one after it.
func (p *Pipeline) Abandon() { p.abandoned.Store(true) }

// Close stops the goroutine, and makes one attempt at what is still pending.
func (p *Pipeline) Close() {
	close(p.stop)
	p.done.Wait()
	p.Abandon()
	p.attempt()
	p.attempt()
}

// attempt commits the current batch, or else the next, and reports whether its
// outcome is known.
func (p *Pipeline) attempt() (known bool) {
	p.committing.Lock()
	defer p.committing.Unlock()
	b := &p.current
	retry := len(b.bytes) > 0
	if !retry {
		p.mu.Lock()
		p.current, p.next = p.next, p.current
		p.mu.Unlock()
		if len(b.bytes) == 0 {
			return true
		}
		shard.SetBatchHeader(b.bytes, p.batches.Load()+1)
	}

	err := p.committer.Commit(b.bytes)
	switch {
	case err == nil:
		p.batches.Add(1)
	case errors.Is(err, shard.ErrStopped):
	case p.abandoned.Load():
		// The batch may hold this number after all, so no other can have it.
		p.committer, err = stopped{}, shard.ErrStopped
	default:
		p.log.Warn("commit failed and will be retried", "error", err)
		return false
	}
	if err != nil {
		p.stopped.Store(true)
	}
	p.pending.Add(-int64(len(b.bytes) - shard.BatchHeaderLen))
	for _, who := range b.proposers {
		who.Committed(err)
	}
	clear(b.proposers)
	if b.bytes, b.proposers = b.bytes[:0], b.proposers[:0]; cap(b.bytes) > keepBuffer {
		b.bytes = nil
	}
	if retry {
		p.signal() // the next was flushed while this was stuck
	}
	return true
}

type stopped struct{}

func (stopped) Commit([]byte) error { return shard.ErrStopped }
