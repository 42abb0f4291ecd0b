package commit

import (
	"fmt"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

const segmentSize = 16 << 10

func newEngine(t *testing.T) *engine {
	e := openEngine(t, vfs.NewMem(), setup{segmentSize: segmentSize})
	t.Cleanup(e.kill)
	return e
}

// offline adds a session whose messages all wait.
func (e *engine) offline(name string) shard.ID {
	id := e.state.NewID(name)
	must(e.t, e.commit(shard.Detach{Session: id}.Append(shard.Open{Session: id, Durable: true, ClientID: name}.Append(nil))))
	return id
}

func (e *engine) publish(at, expires clock.Time, length uint32, queues ...shard.ID) item {
	r := shard.Publish{Body: bodyOf(at, expires, length)}
	for _, id := range queues {
		r.Targets = append(r.Targets, shard.Target{Queue: id, QoS: 2})
	}
	must(e.t, e.commit(r.Append(nil)))
	return item{Stamp: store.Stamp{At: at, Expires: expires, QoS: 2}, length: length}
}

func TestOldMessagesDoNotPinTheirSegments(t *testing.T) {
	e := newEngine(t)
	slow, fast := e.offline("slow"), e.offline("fast")
	var old []item
	for round := range clock.Time(20) { // so the oldest is moved again and again
		old = append(old, e.publish(1+round, 0, 100, slow))
		for range 50 {
			e.publish(1+round, 0, 1000, fast)
		}
		must(t, e.keepUp(at(0)))
		must(t, e.commit(shard.Purge{Queue: fast}.Append(nil)))
		if e.settle(0); e.logSize() > 2*segmentSize {
			t.Fatalf("%d messages of 100 bytes keep %d bytes of log", len(old), e.logSize())
		}
		e.check(map[shard.ID]view{slow: {waiting: old}, fast: {}}, nil)
	}
	e.checkEmpties()
}

func TestExpiredMessagesBehindALastingOneFreeTheirSpace(t *testing.T) {
	t.Run("never expires", func(t *testing.T) { expireBehind(t, 0) })
	t.Run("expires later", func(t *testing.T) { expireBehind(t, 1_000_000) })
}

func expireBehind(t *testing.T, lasting clock.Time) {
	e := newEngine(t)
	id := e.offline("c")
	var queued []item
	expired := map[clock.Time]bool{}
	for n := clock.Time(1); n <= 500; n++ {
		if expired[n] = n%50 != 1; expired[n] {
			queued = append(queued, e.publish(n, 1000, 1000, id))
		} else {
			queued = append(queued, e.publish(n, lasting, 100, id))
		}
	}
	want := map[shard.ID]view{id: {waiting: queued}}
	e.settle(1000)
	e.check(want, nil)
	if e.settle(1001); e.logSize() > 2*segmentSize {
		t.Errorf("%d bytes of log are left", e.logSize())
	}
	e.check(want, expired)
	e.checkEmpties()
}

// A delivery that has begun must be finished, even past its expiry [MQTT-4.3.3-7].
func TestABodySentDuringACheckpointOutlivesItsExpiry(t *testing.T) {
	e := newEngine(t)
	id := e.offline("c")
	sent := e.publish(1, 10, 2*segmentSize, id)
	e.publish(2, 0, 100)
	now := clock.Time(10)
	e.kv.interrupt = func() {
		if now == 10 {
			must(t, e.commit(shard.Open{Session: id, Durable: true, Window: 1, ClientID: "c"}.Append(nil)))
			now++
		}
	}
	for range 2 {
		must(t, e.keepUp(func() clock.Time { return now }))
		e.check(map[shard.ID]view{id: {window: []item{sent}}}, nil)
	}
}

func TestABodyIsStoredOnceForManyQueues(t *testing.T) {
	const messages, length = 20, 100_000
	e := newEngine(t)
	var ids []shard.ID
	for i := range 200 {
		ids = append(ids, e.offline(fmt.Sprint("c", i)))
	}
	var queued []item
	for n := range clock.Time(messages) {
		queued = append(queued, e.publish(1+n, 0, length, ids...))
	}
	if e.settle(0); e.disk.Size() > messages*length*5/4 {
		t.Errorf("%d bytes of bodies take %d", messages*length, e.disk.Size())
	}
	for _, id := range ids[1:] {
		must(t, e.commit(shard.End{Session: id}.Append(nil)))
	}
	e.settle(0)
	e.check(map[shard.ID]view{ids[0]: {waiting: queued}}, nil)
	e.checkEmpties()
}

func TestADeepQueueIsCollectedInStepsAcrossRestarts(t *testing.T) {
	fs, s := vfs.NewMem(), setup{segmentSize: segmentSize}
	e := openEngine(t, fs, s)
	defer func() { e.kill() }()
	deep, other := e.offline("deep"), e.offline("other")
	targets := append(slices.Repeat([]shard.ID{deep}, 70), other)
	var queued []item
	for n := range clock.Time(600) {
		if queued = append(queued, e.publish(1+n, 0, 10, targets...)); n%100 == 99 {
			must(t, e.keepUp(at(0)))
		}
	}
	if e.disk.Resident() != 0 || e.mem.Used() != 0 {
		t.Errorf("%d entries and %d bytes stay in memory", e.disk.Resident(), e.mem.Used())
	}
	must(t, e.commit(shard.End{Session: deep}.Append(nil)))
	steps := 0
	for ; steps == 0 || e.disk.Collecting() && steps < 10; steps++ {
		must(t, e.keepUp(at(0)))
		e.kill()
		e = openEngine(t, fs, s)
		e.check(map[shard.ID]view{other: {waiting: queued}}, nil)
	}
	if steps != 3 {
		t.Errorf("42,000 entries were collected in %d steps of %d, want 3", steps, e.disk.Stretch())
	}
	e.checkEmpties()
}

func TestCompactionWaitsOutAFullDisk(t *testing.T) {
	fs := disktest.NewQuotaFS(vfs.NewMem(), 1<<30)
	e := openEngine(t, fs, setup{segmentSize: segmentSize})
	defer e.kill()
	id := e.offline("c")
	want := map[shard.ID]view{id: {waiting: []item{e.publish(1, 0, 100, id)}}}
	e.publish(2, 0, segmentSize)
	e.publish(3, 0, 100)
	must(t, e.local.Checkpoint())

	fs.SetLimit(0)
	if must(t, e.keepUp(at(0))); len(e.local.due) > 0 {
		t.Error("compaction would be tried again without a pause")
	}
	e.check(want, nil)
	fs.SetLimit(1 << 30)
	if must(t, e.keepUp(at(0))); e.logSize() > segmentSize {
		t.Errorf("%d bytes of log are left", e.logSize())
	}
	e.check(want, nil)
	e.checkEmpties()
}

func TestASmallMemoryLimitHoldsPublishersBackSooner(t *testing.T) {
	e := openEngine(t, vfs.NewMem(), setup{segmentSize: segmentSize})
	defer e.kill()
	targets := slices.Repeat([]shard.ID{e.offline("away")}, 100)
	for e.disk.Resident() <= maxBacklog*e.disk.Stretch() {
		e.publish(1, 0, 10, targets...)
	}
	if e.local.Behind() {
		t.Error("it is behind with little in the log, as when queues drain")
	}
	e.publish(1, 0, uint32(loggedEntry*e.disk.Stretch()), targets[0])
	if !e.local.Behind() {
		t.Error("it is not behind, with three checkpoints' worth in memory")
	}
	must(t, e.keepUp(at(0)))
	if e.local.Behind() {
		t.Error("it is behind after a checkpoint")
	}
}
