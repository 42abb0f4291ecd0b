package crash

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

// light is a shape whose messages a restarted Redis loads quickly.
var light = workload.Shape{Largest: 4 << 10, Absence: 100 * time.Millisecond}

// trial is a broker under the workload.
type trial struct {
	*workload.Workload
	broker *rig.Broker
	round  int
}

// suffer strikes a broker under load some times. It ends with a restart, so that
// what the last disaster left in the store is read back too.
func suffer(t *testing.T, b *rig.Broker, window, times int, disaster func(trial)) workload.Totals {
	shape := light
	shape.Window = window
	w, rng := workload.Begin(t, *seed, tcp(b), shape)
	for round := range times {
		w.AwaitAcks(1 + rng.IntN(4000))
		time.Sleep(workload.UpTo(rng, 20*time.Millisecond))
		if disaster(trial{w, b, round}); b.Exited() {
			t.Fatal("the broker died by itself")
		}
	}
	w.AwaitAcks(1000)
	w.Suspend()
	b.Stop()
	b.Start()
	w.Resume(tcp(b))
	w.Finish(backlog(b))
	b.Stop()
	return w.Sums()
}

// crash is kill -9 and a restart, with something done in between.
func (r trial) crash(meanwhile func()) {
	r.Suspend()
	r.broker.Kill()
	meanwhile()
	r.broker.Start()
	r.Resume(tcp(r.broker))
}

// lag is long enough for records to pile up in a broker whose Redis is away.
const lag = 30 * time.Millisecond

// crashOnRedis leaves the broker nothing but Redis. One that is running takes each
// record so soon that an early acknowledgement would seldom show, so every other
// time it is frozen first.
func (r trial) crashOnRedis(redis *redistest.Server) {
	if r.round%2 == 0 {
		redis.Freeze()
		time.Sleep(lag)
	}
	r.crash(func() { r.broker.Wipe(); redis.Thaw() })
}

func TestRedisOutlivesTheBroker(t *testing.T) {
	redis := rig.Redis(t)
	suffer(t, rig.Serve(t, rig.OnRedis(redis)), 0, *deaths, func(r trial) { r.crashOnRedis(redis) })
}

// A Redis that is killed has as a rule handed all its writes to the kernel. So
// every other death also takes the end of its file, as a power cut would.
func TestRedisDiesAlone(t *testing.T) {
	redis := rig.Redis(t)
	var cut int64
	suffer(t, rig.Serve(t, rig.OnRedis(redis)), 0, *deaths, func(r trial) {
		if r.round%2 == 1 {
			redis.Restart()
			return
		}
		path, synced := appendOnlyFile(t, redis)
		time.Sleep(200 * time.Millisecond) // under load, and well within the second that everysec risks
		redis.Kill()
		if latest, size := appendOnlyFile(t, redis); latest == path {
			rig.Must(t, os.Truncate(path, synced))
			cut += size - synced
		}
		redis.Restart()
		r.AwaitAcks(1000)
	})
	if t.Logf("Redis came back without %d KiB of its writes", cut>>10); cut == 0 {
		t.Error("Redis never lost a write, so the run proves too little")
	}
}

// appendOnlyFile returns the file that Redis last wrote to, and its size.
func appendOnlyFile(t *testing.T, redis *redistest.Server) (path string, size int64) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(redis.Dir, "appendonlydir", "*.incr.aof"))
	rig.Must(t, err)
	for _, p := range paths {
		// Their names differ in a rising number. A rewrite may delete an old one.
		if info, err := os.Stat(p); err == nil && (len(p) > len(path) || len(p) == len(path) && p > path) {
			path, size = p, info.Size()
		}
	}
	return path, size
}

func TestRedisAndTheBrokerDieTogether(t *testing.T) {
	redis := rig.Redis(t, "appendfsync always")
	b := rig.Serve(t, rig.OnRedis(redis), "persistence.mode=super-durable")
	suffer(t, b, 0, *deaths, func(r trial) {
		if r.round%2 == 0 { // they take turns to go first
			redis.Kill()
			time.Sleep(lag)
		}
		r.crash(func() { redis.Restart(); b.Wipe() })
	})
}

// The replica is frozen for the master's last moments, and its link cut, so that
// it is promoted without writes that were acknowledged.
func TestSentinelFailover(t *testing.T) {
	group := redistest.StartGroup(t, redistest.Options{})
	master, replica := group.Servers[0], group.Servers[1]
	suffer(t, rig.Serve(t, rig.OnRedis(group)), 0, 1, func(r trial) {
		replica.Freeze()
		master.Do("CLIENT", "KILL", "TYPE", "REPLICA")
		r.AwaitAcks(500)
		master.Kill()
		replica.Thaw()
		group.AwaitFailover(master)
		r.AwaitAcks(1000)
		if r.broker.Metric("holdfast_redis_rewritten_total") == 0 {
			t.Error("the replica lacked nothing, so the run proves too little")
		}
	})
}
