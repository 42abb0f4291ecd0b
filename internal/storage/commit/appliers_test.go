package commit

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func proposeRecords(p *Pipeline, records []byte) outcome {
	o := make(outcome, 1)
	p.Propose(records, o)
	p.Flush()
	return o
}

// The model works out what its records do in the order that it makes them. Here they are proposed
// without waiting, while checkpoints and compactions follow one another.
func TestParallelApplyAgreesWithModelAndReplay(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			fs, s := vfs.NewCrashableMem(), setup{segmentSize: 32 << 10, syncEach: true}
			r := newRun(openEngine(t, fs, s), seed)
			r.appliers.cores = 4
			p := startPipeline(r.engine, false, r.local.Commit)
			var upkeep sync.WaitGroup
			for range 20 {
				upkeep.Go(func() {
					if err := r.keepUp(at(0)); err != nil {
						t.Error(err)
					}
				})
				for range modelSteps / 20 {
					if p.Propose(r.model.step(), nil); r.events.IntN(4) == 0 {
						p.Flush()
					}
				}
				must(t, <-proposeRecords(p, nil))
				upkeep.Wait()
			}
			r.check(r.model.views(), nil)
			p.Close()
			cut := disktest.PowerCut(fs, 0, seed)
			r.kill()

			e := openEngine(t, cut, s)
			defer e.kill()
			e.check(r.model.views(), nil)
			e.checkEmpties()
		})
	}
}

func TestACheckpointLeavesOutABatchThatIsStoredAndNotApplied(t *testing.T) {
	fs, s := vfs.NewMem(), setup{segmentSize: segmentSize}
	e := openEngine(t, fs, s)
	id := e.offline("c")
	p := startPipeline(e, false, func(batch []byte) (store.Position, error) {
		end, err := e.local.Commit(batch)
		return end, errors.Join(err, e.local.Checkpoint())
	})
	must(t, errors.Join(<-propose(p, id, 0), <-propose(p, id, 1)))
	p.Close()
	e.kill()

	e = openEngine(t, fs, s)
	defer e.kill()
	e.check(map[shard.ID]view{id: firstMessages(2)}, nil)
}

func TestABatchThatIsCommittedTwiceIsStoredOnce(t *testing.T) {
	e := openEngine(t, vfs.NewMem(), setup{segmentSize: segmentSize})
	defer e.kill()
	batch := shard.ClearWill{ClientID: "c"}.Append(make([]byte, shard.BatchHeaderLen))
	shard.SetBatchHeader(batch, 1)
	first, err := e.local.Commit(batch)
	must(t, err)
	if again, err := e.local.Commit(batch); again != first || err != nil {
		t.Errorf("it ended at %d, and then at %d: %v", first, again, err)
	}
}

// coldEngine has a session whose one message is only on disk, and another in another shard.
func coldEngine(t *testing.T) (e *engine, cold, warm shard.ID) {
	e = openEngine(t, vfs.NewMem(), setup{segmentSize: segmentSize, syncEach: true})
	cold, warm = e.offline("cold"), e.offline("warm")
	if cold.Shard() == warm.Shard() {
		t.Fatal("the two sessions share a shard")
	}
	e.publish(0, 0, 100, cold)
	must(t, e.local.Checkpoint())
	return e, cold, warm
}

func resume(id shard.ID) []byte {
	return shard.Open{Session: id, Durable: true, Window: 1, ClientID: "cold"}.Append(nil)
}

func TestAStalledReadHoldsUpOnlyItsShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, cold, warm := coldEngine(t)
		defer e.kill()
		var stalled atomic.Bool
		release := make(chan struct{})
		e.kv.scanning = func() error {
			if !stalled.Swap(true) {
				<-release
			}
			return nil
		}
		p := startPipeline(e, false, e.local.Commit)
		defer p.Close()

		opened := proposeRecords(p, resume(cold))
		synctest.Wait()
		saved := make(outcome, 1)
		go func() { saved <- e.local.Checkpoint() }()
		synctest.Wait()
		behind, everything := propose(p, cold, 1), proposeRecords(p, nil)
		inOrder := make(outcome, 1)
		p.ProposeInOrder(shard.ClearWill{ClientID: "warm"}.Append(nil), inOrder)
		for n := range 10 {
			must(t, <-propose(p, warm, n))
		}
		if session, _ := e.state.Client("cold"); session == nil || len(opened)+len(behind)+len(everything)+len(inOrder)+len(saved) > 0 {
			t.Error("something did not wait for the read")
		}

		close(release)
		must(t, errors.Join(<-opened, <-behind, <-everything, <-inOrder, <-saved))
		both := firstMessages(2).waiting
		e.check(map[shard.ID]view{cold: {window: both[:1], waiting: both[1:]}, warm: firstMessages(10)}, nil)
	})
}

func TestNothingIsStoredOnceAReadHasFailed(t *testing.T) {
	e, cold, warm := coldEngine(t)
	defer e.kill()
	e.kv.scanning = func() error { return errUnknown }
	// Clients see what this does before its error is returned.
	if err := e.state.NewApplier().Apply(resume(cold), shard.AllLanes, 0); !errors.Is(err, errUnknown) {
		t.Fatalf("applying gave %v", err)
	}
	before := e.local.Logged()
	if err := e.commit(shard.End{Session: warm}.Append(nil)); !errors.Is(err, shard.ErrStopped) || e.local.Logged() != before {
		t.Errorf("%d bytes were logged, and the outcome is %v", e.local.Logged()-before, err)
	}
}
