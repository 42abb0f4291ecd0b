package crash

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// TestKill takes one data directory through many lives of the real process. They
// go through both persistence modes and both drivers in turn.
func TestKill(t *testing.T) {
	b := rig.Serve(t)
	dial := func() dialer {
		address := b.Address
		return func() (net.Conn, error) { return net.Dial("tcp", address) }
	}
	w, rng := begin(t, dial(), shape{largest: 96 << 10, absence: 200 * time.Millisecond}, false)

	var (
		kills, stops, inRecovery, checkpoints int
		recovery                              time.Duration
		segments                              = map[string]bool{}
		modes, drivers                        = []string{config.ModeDurable, config.ModeSuperDurable}, rig.Drivers()
	)
	// A short run goes on until it has written enough for a checkpoint under load.
	for life := 0; kills < *rounds || checkpoints == 0 && life < *rounds+30; life++ {
		w.awaitAcks(rng.IntN(4000))
		checkpoints += b.Metric("holdfast_checkpoints_total")
		time.Sleep(upTo(rng, 20*time.Millisecond))
		w.suspend()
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
		files, err := os.ReadDir(filepath.Join(b.DataDir, "log"))
		rig.Must(t, err)
		for _, f := range files {
			segments[f.Name()] = true
		}

		b.Settings = []string{"persistence.mode=" + modes[life%2], "network.driver=" + drivers[life/2%len(drivers)]}
		for rng.IntN(3) == 0 {
			b.Spawn()
			time.Sleep(upTo(rng, recovery))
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
		w.resume(dial())
	}
	w.finish(func() int { return b.Metric("holdfast_queued_messages") })
	b.Stop()

	t.Logf("%d kills under load, %d more while starting, %d clean stops, %d checkpoints under load, %d segments",
		kills, inRecovery, stops, checkpoints, len(segments))
	if checkpoints == 0 || len(segments) < 2 {
		t.Error("the log never rolled or was never checkpointed, so the run proves too little")
	}
}
