// Package commit takes records from the connections that propose them to the
// state that they change. A [Pipeline] gathers proposals into batches for any
// [shard.Committer]; [Local] is the committer of a single node.
package commit

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

const (
	// A batch whose outcome is unknown is committed again, ever more slowly.
	firstRetry = time.Millisecond
	lastRetry  = time.Second

	// keepBuffer is the largest batch buffer that is kept for reuse.
	keepBuffer = 1 << 20
)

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

	// wake is nil unless the pipeline commits in the background.
	wake, stop chan struct{}
	done       sync.WaitGroup

	committing sync.Mutex // held across a commit; taken before mu
	spare      batch

	mu   sync.Mutex
	next batch
}

type batch struct {
	bytes     []byte
	proposers []Proposer
}

// NewPipeline returns a pipeline whose batches follow number last. It commits
// on the goroutine that calls Flush, which suits a committer that never waits
// for a device or a peer; for others, call Background.
func NewPipeline(committer shard.Committer, last uint64, log *slog.Logger) *Pipeline {
	p := &Pipeline{committer: committer, log: log, stop: make(chan struct{})}
	p.batches.Store(last)
	return p
}

// Background moves commits to a goroutine of the pipeline's own, which calls
// after following each batch. It must be called before the first Flush.
func (p *Pipeline) Background(after func()) {
	p.wake = make(chan struct{}, 1)
	p.done.Go(func() {
		for {
			select {
			case <-p.wake:
				p.commit()
				after()
			case <-p.stop:
				return
			}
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
func (p *Pipeline) Flush() {
	if p.wake == nil {
		p.commit()
		return
	}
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

// Close stops the background, and makes one attempt at what is still pending.
func (p *Pipeline) Close() {
	close(p.stop)
	p.done.Wait()
	p.commit()
}

func (p *Pipeline) commit() {
	p.committing.Lock()
	defer p.committing.Unlock()
	p.mu.Lock()
	b := p.next
	p.next, p.spare = p.spare, batch{}
	p.mu.Unlock()

	if len(b.bytes) > 0 {
		shard.SetBatchHeader(b.bytes, p.batches.Load()+1)
		err := p.insist(b.bytes)
		if err == nil {
			p.batches.Add(1)
		} else {
			p.stopped.Store(true)
		}
		p.pending.Add(-int64(len(b.bytes) - shard.BatchHeaderLen))
		for _, who := range b.proposers {
			who.Committed(err)
		}
	}
	if clear(b.proposers); cap(b.bytes) <= keepBuffer {
		p.spare = batch{b.bytes[:0], b.proposers[:0]}
	}
}

// insist commits a batch until its outcome is known, or never can be.
func (p *Pipeline) insist(batch []byte) error {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		err := p.committer.Commit(batch)
		if err == nil || errors.Is(err, shard.ErrStopped) {
			return err
		}
		p.log.Warn("commit failed and will be retried", "error", err)
		select {
		case <-time.After(delay):
		case <-p.stop:
			// The batch may hold this number after all, so no other can have it.
			p.committer = stopped{}
			return shard.ErrStopped
		}
	}
}

type stopped struct{}

func (stopped) Commit([]byte) error { return shard.ErrStopped }
