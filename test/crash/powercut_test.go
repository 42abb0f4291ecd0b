package crash

import (
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

// At default settings a power cut is no worse than kill -9. This runs on real time,
// since fake time stands still while a commit holds a mutex through its sync.
func TestPowerCut(t *testing.T) {
	outage{
		cuts:     3 * *rounds,
		shape:    workload.Shape{Largest: 12 << 10, Absence: 20 * time.Millisecond},
		syncTime: time.Millisecond, life: 60 * time.Millisecond,
	}.run(t)
}

// In durable it may take the last second of QoS 1 messages, which is measured on fake
// time, and nothing of QoS 2.
func TestPowerCutDurable(t *testing.T) {
	synctest.Test(t, outage{
		mode: config.ModeDurable, cuts: *rounds, mayLose: time.Second,
		shape:    workload.Shape{Largest: 12 << 10, Pause: 400 * time.Millisecond, Absence: 500 * time.Millisecond},
		syncTime: 20 * time.Millisecond, life: 5 * time.Second,
	}.run)
}

type outage struct {
	mode     string
	cuts     int
	mayLose  time.Duration
	shape    workload.Shape
	syncTime time.Duration
	life     time.Duration // the longest that a broker runs before its fuse is lit
}

func (o outage) machine(disk *vfs.MemFS, rng *rand.Rand) *machine {
	return &machine{
		disk: disk, syncTime: o.syncTime, spared: []int{0, 30, 60, 90, 100}[rng.IntN(5)], seed: rng.Uint64(),
		dark: make(chan struct{}), arrivals: make(chan net.Conn), closed: make(chan struct{}),
	}
}

func (o outage) boot(t *testing.T, m *machine, rng *rand.Rand) *broker.Broker {
	t.Helper()
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address, cfg.Persistence.Mode = "/data", "", o.mode
	cfg.Network.Driver = config.DriverGoroutine // an idle event loop would stop fake time
	b, err := broker.Start(cfg, broker.Options{
		Listeners: []net.Listener{m}, FS: m.fs(), SegmentSize: 32 << 10 << rng.IntN(4),
		// A checkpoint syncs the log, so some lives must show that they need none.
		CheckpointBytes: []int64{16 << 10, 128 << 10, 1 << 30}[rng.IntN(3)],
	})
	if err != nil {
		t.Fatalf("the broker does not open: %v", err)
	}
	return b
}

func (o outage) run(t *testing.T) {
	first := rand.New(rand.NewPCG(*seed, 1))
	m := o.machine(vfs.NewCrashableMem(), first)
	b := o.boot(t, m, first)
	defer func() { m.silent.Store(true); rig.Must(t, b.Close()) }()
	w, rng := workload.Begin(t, *seed, m.dial, o.shape)

	var inRecovery, checkpoints int
	for range o.cuts {
		w.AwaitAcks(1 + rng.IntN(100))
		time.Sleep(workload.UpTo(rng, o.life))
		m.light(rng.IntN(8), []func(errorfs.Op) bool{anyOp, isSync, inCheckpoint}[rng.IntN(3)])
		select {
		case <-m.dark:
		case <-time.After(o.life / 4):
			m.cut()
		}
		w.Suspend()
		time.Sleep(o.shape.Pause) // publishers talk on, not knowing
		checkpoints += int(b.Status().Checkpoints)
		rig.Must(t, b.Close())
		if o.mayLose > 0 {
			w.Excuse(m.cutAt.Add(-o.mayLose))
		}

		for rng.IntN(3) == 0 {
			m = o.machine(m.remains, rng)
			m.light(rng.IntN(150), anyOp)
			b = o.boot(t, m, rng)
			if m.silent.Load() {
				inRecovery++
			}
			m.cut()
			rig.Must(t, b.Close())
		}
		m = o.machine(m.remains, rng)
		b = o.boot(t, m, rng)
		w.Resume(m.dial)
	}
	w.Finish(func() int { return int(b.Status().Queued) })

	t.Logf("%d cuts under load, %d more in recovery, %d checkpoints", o.cuts, inRecovery, checkpoints)
	if checkpoints == 0 {
		t.Error("the log was never checkpointed, so the run proves too little")
	}
	if sums := w.Sums(); o.mayLose > 0 {
		t.Logf("of %d QoS 1 messages acknowledged within %v of a cut, %d deliveries were lost", sums.Excused, o.mayLose, sums.Lost)
	}
}
