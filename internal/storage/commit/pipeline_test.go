package commit

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

type committerFunc func(batch []byte) (store.Position, error)

func (f committerFunc) Commit(batch []byte) (store.Position, error) { return f(batch) }

// outcome is a Proposer that can be waited for.
type outcome chan error

func (o outcome) Committed(err error) { o <- err }

var errUnknown = errors.New("no reply")

// propose publishes message n to a queue, and flushes.
func propose(p *Pipeline, id shard.ID, n int) outcome {
	o := make(outcome, 1)
	r := shard.Publish{Body: bodyOf(clock.Time(n), 0, 100), Targets: []shard.Target{{Queue: id, QoS: 2}}}
	p.Propose(r.Append(nil), o)
	p.Flush()
	return o
}

// firstMessages is a queue that holds messages 0 to n-1, as propose makes them.
func firstMessages(n int) (v view) {
	for i := range clock.Time(n) {
		v.waiting = append(v.waiting, item{Stamp: store.Stamp{At: i, QoS: 2}, length: 100})
	}
	return v
}

func startPipeline(e *engine, inline bool, c committerFunc) *Pipeline {
	p := NewPipeline(c, e.appliers, inline, quiet)
	p.Start(func() {})
	return p
}

func inlineAndNot(t *testing.T, test func(t *testing.T, inline bool)) {
	for _, inline := range []bool{false, true} {
		t.Run(fmt.Sprint("inline=", inline), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, inline) })
		})
	}
}

func TestProposalsApplyOnceAndInOrderThroughUnknownOutcomes(t *testing.T) {
	inlineAndNot(t, func(t *testing.T, inline bool) {
		const proposals = 200
		e, attempts := memoryEngine(t, new(store.Memory)), 0
		want := map[shard.ID]view{}
		for i := range 4 {
			want[e.offline(fmt.Sprint("c", i))] = firstMessages(proposals)
		}
		p := startPipeline(e, inline, func(batch []byte) (store.Position, error) {
			// Of three attempts, one is lost on the way out and one on the way back.
			if attempts++; attempts%3 != 1 {
				_, _ = e.committer.Commit(batch)
			}
			if attempts%3 != 0 {
				return 0, errUnknown
			}
			return 0, nil
		})
		defer p.Close()
		var proposers sync.WaitGroup
		for id := range want {
			proposers.Go(func() {
				for n := range proposals {
					if o := propose(p, id, n); n%10 == 9 {
						if err := <-o; err != nil {
							t.Error(err)
						}
					}
				}
			})
		}
		proposers.Wait()
		synctest.Wait()
		e.check(want, nil)
		if p.Pending() != 0 || p.Batches() != e.state.LastBatch() || p.Stopped() {
			t.Errorf("%d bytes pending, %d batches of %d, stopped=%v", p.Pending(), p.Batches(), e.state.LastBatch(), p.Stopped())
		}
	})
}

func TestWhatIsProposedDuringACommitFormsOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, release := memoryEngine(t, new(store.Memory)), make(chan struct{})
		id := e.offline("c")
		p := startPipeline(e, false, func(batch []byte) (store.Position, error) {
			<-release
			return e.committer.Commit(batch)
		})
		defer p.Close()
		before := p.Batches()
		var last outcome
		for n := range 10 {
			last = propose(p, id, n)
			synctest.Wait()
		}
		close(release)
		must(t, <-last)
		e.check(map[shard.ID]view{id: firstMessages(10)}, nil)
		if got := p.Batches() - before; got != 2 {
			t.Errorf("%d batches, want 2", got)
		}
	})
}

func TestAbandonFailsTheStuckBatchAndAllAfterIt(t *testing.T) {
	inlineAndNot(t, func(t *testing.T, inline bool) {
		e := memoryEngine(t, new(store.Memory))
		id := e.offline("c")
		var mended atomic.Bool
		p := startPipeline(e, inline, func(batch []byte) (store.Position, error) {
			if !mended.Load() {
				return 0, errUnknown
			}
			return e.committer.Commit(batch)
		})
		defer p.Close()
		stuck := propose(p, id, 0)
		synctest.Wait()
		behind := propose(p, id, 1)
		time.Sleep(time.Minute)
		if len(stuck)+len(behind) > 0 || p.Pending() == 0 {
			t.Fatal("a proposal was settled while its outcome was unknown")
		}
		p.Abandon()
		errs := []error{<-stuck, <-behind}
		mended.Store(true)
		errs = append(errs, <-propose(p, id, 2))
		if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, shard.ErrStopped) }) || !p.Stopped() || p.Pending() != 0 {
			t.Errorf("outcomes %v, stopped=%v, %d bytes pending", errs, p.Stopped(), p.Pending())
		}
		e.check(map[shard.ID]view{id: {}}, nil)
	})
}

func TestCloseCommitsWhatWasNeverFlushed(t *testing.T) {
	e := memoryEngine(t, new(store.Memory))
	id := e.offline("c")
	p, o := startPipeline(e, false, e.committer.Commit), make(outcome, 1)
	p.Propose(shard.End{Session: id}.Append(nil), o)
	p.Close()
	must(t, <-o)
	e.check(nil, nil)
}

func TestAFullDiskOnlyDelaysAnInlineCommit(t *testing.T) {
	fs, s := disktest.NewQuotaFS(vfs.NewMem(), 1<<30), setup{segmentSize: segmentSize}
	e := openEngine(t, fs, s)
	defer func() { e.kill() }()
	id := e.offline("c")
	p := startPipeline(e, true, e.local.Commit)
	must(t, <-propose(p, id, 0))

	fs.SetLimit(0)
	stuck, behind := propose(p, id, 1), propose(p, id, 2)
	if p.Flush() || len(stuck)+len(behind) > 0 || e.local.Err() != nil {
		t.Errorf("on a full disk, %d proposals were settled, and the failure is %v", len(stuck)+len(behind), e.local.Err())
	}
	fs.SetLimit(1 << 30)
	must(t, errors.Join(<-stuck, <-behind))
	p.Close()

	e.kill()
	e = openEngine(t, fs, s)
	e.check(map[shard.ID]view{id: firstMessages(3)}, nil)
}
