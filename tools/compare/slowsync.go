package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// syncDelay is about what a sync takes on an SD card.
const syncDelay = 20 * time.Millisecond

// withSlowSyncs has strace hold up each of a broker's syncs. Its other system calls run
// at full speed, and the process id is the broker's own.
func withSlowSyncs(recipe launch.Recipe) launch.Recipe {
	const syncs = "fsync,fdatasync"
	return func(dir, address string) ([]string, error) {
		strace, err := exec.LookPath("strace")
		if err != nil {
			return nil, errors.New("strace is not on PATH; run scripts/install-tool strace, and add .tools/bin")
		}
		tracer := []string{
			strace, "--daemonize", "--follow-forks", "--seccomp-bpf", "--output", os.DevNull, "--trace", syncs,
			"--inject", fmt.Sprintf("%s:delay_exit=%d", syncs, syncDelay.Microseconds()),
		}
		argv, err := recipe(dir, address)
		return append(tracer, argv...), err
	}
}

// verifySlowSyncs checks that a message which must be stored waits out the delay. So it
// also fails for a broker that acknowledges before it syncs.
func verifySlowSyncs(ctx context.Context, c *launch.Cluster) error {
	shape := tool.Scenario("backlog")
	shape.Clients, shape.InFlight, shape.Depth = 1, 1, 10
	result, err := bench.Run(ctx, bench.Config{Shape: shape, Addresses: c.Addresses(), Version: packet.V311, Timeout: 10 * time.Second})
	if err != nil {
		return err
	}
	if each := 1 / result.Fill.PerSecond; each < syncDelay.Seconds() {
		return fmt.Errorf("the delay of %v is not in force: a message for an offline session was acknowledged in %s", syncDelay, bench.Micros(each*1e6))
	}
	return nil
}
