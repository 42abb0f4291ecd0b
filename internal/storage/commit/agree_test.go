package commit

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

var modelSeeds = flag.Uint64("seeds", 3, "how many workloads to compare with the model")

const modelSteps = 400

// run drives an engine and the model together. A seed gives the same records
// whatever the engine, as the run draws its own events from another source.
type run struct {
	*engine
	model  *model
	events *rand.Rand

	// A browse that goes on while its queue changes.
	browsed   *modelQueue
	cursor    store.Cursor
	next, end int
}

func newRun(e *engine, seed uint64) *run {
	return &run{engine: e, model: newModel(seed, []int{3, 30, 300}[seed%3]), events: rand.New(rand.NewPCG(seed, 1))}
}

func (r *run) step() {
	must(r.t, r.commit(r.model.step()))
	if r.events.IntN(4) == 0 {
		r.browse()
	}
}

func (r *run) browse() {
	queues := r.model.queues()
	if len(queues) == 0 {
		return
	}
	if r.cursor.Done || !slices.Contains(queues, r.browsed) {
		q := queues[r.events.IntN(len(queues))]
		skip := r.events.IntN(1 + len(q.waiting)/2)
		r.browsed, r.cursor, r.next, r.end = q, store.Cursor{Skip: int64(skip)}, q.head+skip, q.head+len(q.waiting)
	}
	q, live := r.browsed, r.queues()
	entries, err := live[slices.IndexFunc(live, func(l *shard.Queue) bool { return l.ID() == q.id })].Browse(&r.cursor, nil)
	must(r.t, err)
	got, _, err := r.read(entries)
	must(r.t, err)
	from := max(r.next, q.head)
	r.next = from + len(got)
	if want := q.waiting[from-q.head:][:len(got)]; !slices.Equal(got, want) || r.cursor.Done != (r.next >= r.end) {
		r.t.Fatalf("browsing %s from %d to %d gave %v, done=%v; want %v", q.name, from, r.end, got, r.cursor.Done, want)
	}
}

// keepUpBusily has records applied between the stages of a checkpoint and of a
// compaction, while another goroutine fetches what was queued at the start.
func (r *run) keepUpBusily() {
	var entries []store.Entry
	for _, q := range r.queues() {
		held, _ := r.entries(q)
		for _, e := range held {
			if r.mem.Release(e.Msg); r.events.IntN(len(held)) < 20 {
				e.Msg = nil
				entries = append(entries, e)
			}
		}
	}
	var fetcher sync.WaitGroup
	var stop atomic.Bool
	gone := map[clock.Time]bool{}
	fetcher.Go(func() {
		for round := 0; round < 20 && !stop.Load(); round++ {
			_, missing, err := r.read(slices.Clone(entries))
			if err != nil {
				r.t.Error(err)
			}
			for _, at := range missing {
				gone[at] = true
			}
		}
	})
	r.model.compacting()
	r.kv.interrupt = func() {
		for range r.events.IntN(3) {
			r.step()
		}
	}
	err := r.keepUp(func() clock.Time { return r.model.now })
	r.kv.interrupt = nil
	stop.Store(true)
	fetcher.Wait()
	must(r.t, err)
	for _, v := range r.model.views() {
		for _, it := range slices.Concat(v.window, v.waiting) {
			if gone[it.At] && !r.model.mayBeGone[it.At] {
				r.t.Fatalf("message %d could not be fetched during upkeep", it.At)
			}
		}
	}
}

func TestDiskAgreesWithModel(t *testing.T) {
	indexes := map[string][]bool{"disk": {false}, "memory": {true}, "switching": {true, false}}
	for _, c := range []struct {
		index       string
		segmentSize int64
	}{{"disk", 512}, {"disk", 128 << 10}, {"memory", 8 << 10}, {"switching", 2 << 10}, {"switching", 32 << 10}} {
		for seed := range *modelSeeds {
			t.Run(fmt.Sprintf("index=%s/segment=%d/seed=%d", c.index, c.segmentSize, seed), func(t *testing.T) {
				agreeOnDisk(t, seed, c.segmentSize, indexes[c.index])
			})
		}
	}
}

// agreeOnDisk takes the next of indexInMemory at each start.
func agreeOnDisk(t *testing.T, seed uint64, segmentSize int64, indexInMemory []bool) {
	fs, starts := vfs.NewMem(), 0
	start := func() *engine {
		starts++
		return openEngine(t, fs, setup{segmentSize: segmentSize, indexInMemory: indexInMemory[starts%len(indexInMemory)]})
	}
	r := newRun(start(), seed)
	defer func() { r.kill() }()
	expired, moved := 0, 0
	for r.state.LastBatch() < modelSteps {
		switch n := r.events.IntN(100); {
		case n < 80:
			r.step()
			continue
		case n < 94:
			if r.keepUpBusily(); n < 90 {
				continue
			}
		case n < 96:
			unpin, before := r.disk.Pin(), r.log.Segments()
			r.keepUpBusily()
			if after := r.log.Segments(); len(after) < len(before) || after[len(before)-1].Base != before[len(before)-1].Base {
				t.Fatalf("pinned segments %v became %v", before, after)
			}
			unpin()
		default:
			if n == 99 {
				must(t, r.local.Close())
			}
			r.kill()
			r.engine, r.browsed = start(), nil
		}
		expired += r.check(r.model.views(), r.model.mayBeGone)
		moved += r.keys()["f"]
	}
	t.Logf("%d starts; met %d dropped bodies and %d moved batches", starts, expired, moved)
	r.check(r.model.views(), r.model.mayBeGone)
	r.checkEmpties()
}

// Here the engine's own goroutines decide when to checkpoint and compact.
func TestBackgroundAgreesWithModel(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			fs, s := vfs.NewMem(), setup{segmentSize: 32 << 10, indexInMemory: seed%2 == 0}
			r := newRun(openEngine(t, fs, s), seed)
			defer func() { r.kill() }()
			r.local.opts.CheckpointBytes = 1 << 10
			r.local.Start(at(0))
			for step := 0; step < modelSteps || r.local.Checkpoints() < 10; step++ {
				if r.step(); step%40 == 0 {
					r.check(r.model.views(), nil)
				}
			}
			must(t, r.local.Close())
			r.kill()
			r.engine = openEngine(t, fs, s)
			r.check(r.model.views(), nil)
			r.checkEmpties()
		})
	}
}

func TestBufferAgreesWithModel(t *testing.T) {
	for _, limit := range []int64{1, 256 << 10} {
		for seed := range *modelSeeds {
			t.Run(fmt.Sprintf("memory=%d/seed=%d", limit, seed), func(t *testing.T) {
				buffer, err := spill.Open(vfs.NewMem(), "buffer", 64<<20)
				must(t, err)
				defer buffer.Close()
				mem := &store.Memory{Limit: limit, Buffer: buffer, Logger: quiet}
				r := newRun(memoryEngine(t, mem), seed)
				var peak int64
				for step := range modelSteps {
					if r.step(); step%20 == 0 {
						r.check(r.model.views(), nil)
					}
					peak = max(peak, buffer.Used())
				}
				if peak == 0 && r.model.burst > 100 {
					t.Error("nothing was spilled")
				}
				if r.checkEmpties(); buffer.Used() != 0 {
					t.Errorf("%d bytes are left in the buffer", buffer.Used())
				}
			})
		}
	}
}
