package commit

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var movePercent = flag.Int("move", 1, "move shards of this `percentage` of a million retained messages, 100,000 subscriptions and 2 GB of queues")

type ampleRoom struct{ noRoom }

func (ampleRoom) Check(int64) int64 { return 1 << 40 }

func openRoomy(t *testing.T) *engine {
	e := openEngine(t, vfs.Default, setup{dir: t.TempDir(), segmentSize: min(int64(*movePercent)<<18, maxUnit)})
	t.Cleanup(e.kill)
	e.local.opts.Volume = ampleRoom{}
	e.local.measure()
	return e
}

// slowest keeps the longest time that each kind of call has held a node's loop.
type slowest map[string]time.Duration

func (s slowest) time(what string, call func()) {
	began := time.Now()
	call()
	s[what] = max(s[what], time.Since(began))
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func (e *engine) keepUpIfDue() {
	if e.local.backlog() >= 1 {
		must(e.t, e.local.KeepUp(1))
	}
}

// stock mixes the bodies of all shards in every segment, as traffic does.
func (e *engine) stock(percent int) {
	random := rand.NewChaCha8([32]byte{})
	payload := make([]byte, 1000)
	var ids []shard.ID
	var records []byte
	flush := func(size int) {
		if _, _ = random.Read(payload); len(records) > size {
			must(e.t, e.commit(records))
			e.keepUpIfDue()
			records = records[:0]
		}
	}
	for i := range 1000 * percent {
		name := fmt.Sprint("client-", i)
		ids = append(ids, e.state.NewID(name))
		records = shard.Open{Session: ids[i], Durable: true, ClientID: name}.Append(records)
		records = shard.Subscribe{Session: ids[i], Filter: name + "/#", Options: 1}.Append(records)
		records = shard.Detach{Session: ids[i]}.Append(records)
		flush(1 << 18)
	}
	for i := range 10_000 * percent {
		records = (&shard.Retain{Body: store.Body{Topic: fmt.Append(nil, "state/", i), Payload: payload[:100]}}).Append(records)
		flush(1 << 18)
	}
	for i := range 20_000 * percent {
		target := shard.Target{Queue: ids[i%160], QoS: 1}
		records = (&shard.Publish{Body: store.Body{Topic: []byte("t"), Payload: payload, QoS: 1}, Targets: []shard.Target{target}}).Append(records)
		flush(1 << 18)
	}
	flush(0)
}

// settleAll does the background's work until it has no more, with no commit meanwhile.
func (e *engine) settleAll() {
	for now := clock.Time(1); now == 1 || e.disk.Vacating() || len(e.local.due) > 0; now += 1000 {
		e.local.unhurry()
		if must(e.t, e.local.KeepUp(now)); now > 1e7 {
			e.t.Fatal("the store never settles")
		}
	}
}

// A fourth node takes a quarter of the shards. No segment loses half of its bodies.
func TestMovedShardsGiveTheirRoomBack(t *testing.T) {
	from, to, calls := openRoomy(t), openRoomy(t), slowest{}
	from.stock(*movePercent)
	from.settleAll()
	size, queued, held := from.disk.Size(), from.state.Queued(), heap()

	began, journal, peak := time.Now(), to.local.Journal(), held
	for part := range shard.Count / 4 {
		var x *shard.Export
		calls.time("Export", func() { x = from.state.Export(part) })
		for n, last := 0, false; !last; n++ {
			var chunk []byte
			var err error
			calls.time("Next", func() { chunk, last, err = x.Next() })
			must(t, err)
			end, err := journal.Append(append([]byte{store.MovedBatch}, chunk...))
			must(t, err)
			calls.time("ApplyImage", func() { must(t, to.state.ApplyImage(part, chunk, end)) })
			if to.keepUpIfDue(); n%64 == 1 {
				peak = max(peak, heap())
			}
		}
		x.Close()
	}
	to.settleAll()
	t.Logf("copied %d MiB in %v; both heaps together peaked %d MiB above what they then held", to.disk.Size()>>20, time.Since(began), max(peak-heap(), 0)>>20)

	began, held = time.Now(), heap()
	for part := range shard.Count / 4 {
		for done := false; !done; {
			calls.time("Shed", func() { done = from.state.Shed(part) })
		}
	}
	grown := heap() - held
	from.settleAll()
	left := from.disk.Size()
	t.Logf("shed them in %v: the heap changed by %d MiB, and the store went from %d to %d MiB; the slowest calls: %v", time.Since(began), grown>>20, size>>20, left>>20, calls)

	if got := from.state.Queued() + to.state.Queued(); got != queued || to.state.Queued() < queued/5 {
		t.Fatalf("%d and %d of %d messages are left", from.state.Queued(), to.state.Queued(), queued)
	}
	if size-left < to.disk.Size()*2/3 {
		t.Errorf("%d bytes moved, and %d were given back", to.disk.Size(), size-left)
	}
	for _, e := range []*engine{from, to} {
		audit, err := e.disk.Audit(func(_, _ int64) error { return nil })
		must(t, err)
		e.state.Audit(audit, func(q *shard.Queue, n int64) { t.Errorf("%s has lost %d messages", q.Name(), n) })
		if must(t, audit.Finish()); len(audit.Problems) > 0 {
			t.Errorf("%q", audit.Problems)
		}
	}
}
