package crash

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

func TestKillOnDisk(t *testing.T) {
	b, segments := rig.Serve(t), map[string]bool{}
	killOften(t, b, *rounds, func() {
		files, err := os.ReadDir(filepath.Join(b.DataDir, "log"))
		rig.Must(t, err)
		for _, f := range files {
			segments[f.Name()] = true
		}
	})
	if t.Logf("%d segments", len(segments)); len(segments) < 2 {
		t.Error("the log never rolled, so the run proves too little")
	}
}

func TestKillOnRedis(t *testing.T) {
	b := rig.Serve(t, rig.OnRedis(rig.Redis(t, "appendfsync always")))
	killOften(t, b, *deaths, b.Wipe)
}

// tcp dials the broker's present life.
func tcp(b *rig.Broker) workload.Dialer {
	address := b.Address
	return func() (net.Conn, error) { return net.Dial("tcp", address) }
}

// backlog counts what a broker has yet to deliver.
func backlog(b *rig.Broker) func() int {
	// A message passes from the first to the second.
	return func() int { return b.Metric("holdfast_queued_writes") + b.Metric("holdfast_queued_messages") }
}

// killOften takes one store through many lives of the real process, which go through
// both persistence modes and both drivers in turn. It calls down between them.
func killOften(t *testing.T, b *rig.Broker, rounds int, down func()) {
	w, rng := workload.Begin(t, *seed, tcp(b), workload.Shape{Largest: 96 << 10, Absence: 200 * time.Millisecond})

	var (
		kills, stops, inRecovery, checkpoints int
		recovery                              time.Duration
		settings                              = b.Settings
		modes, drivers                        = []string{config.ModeDurable, config.ModeSuperDurable}, rig.Drivers()
	)
	// A short run goes on until it has written enough for a checkpoint under load.
	for life := 0; kills < rounds || checkpoints == 0 && life < rounds+30; life++ {
		w.AwaitAcks(rng.IntN(4000))
		checkpoints += b.Metric("holdfast_checkpoints_total")
		time.Sleep(workload.UpTo(rng, 20*time.Millisecond))
		w.Suspend()
		if b.Exited() {
			t.Fatal("the broker died by itself")
		}
		if rng.IntN(10) == 0 {
			b.Stop()
			stops++
		} else {
			b.Kill()
			kills++
		}
		down()

		b.Settings = append([]string{"persistence.mode=" + modes[life%2], "network.driver=" + drivers[life/2%len(drivers)]}, settings...)
		for rng.IntN(3) == 0 {
			b.Spawn()
			time.Sleep(workload.UpTo(rng, recovery))
			if b.Kill(); b.Wait() != -1 {
				t.Fatal("the broker did not recover")
			}
			if !b.Listening() {
				inRecovery++
			}
		}
		began := time.Now()
		b.Start()
		recovery = time.Since(began)
		w.Resume(tcp(b))
	}
	w.Finish(backlog(b))
	b.Stop()

	t.Logf("%d kills under load, %d more while starting, %d clean stops, %d checkpoints under load", kills, inRecovery, stops, checkpoints)
	if checkpoints == 0 {
		t.Error("the log was never checkpointed, so the run proves too little")
	}
}
