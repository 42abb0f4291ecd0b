//go:build linux

// Package chaos tests the promise on a cluster of real processes: under kill -9,
// SIGSTOP, partitions, and disks that are wiped, damaged, rolled back or full, and
// while it grows, shrinks and is upgraded.
//
//	go test ./test/chaos -v -run Faults -faults 100 -timeout 0
//
// The seed fixes the plan of a run, but not how the processes interleave, so a
// failure may take a few runs to come back. It leaves the nodes' logs behind.
package chaos

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

var (
	seed     = flag.Uint64("seed", rand.Uint64(), "the seed of the run")
	faults   = flag.Int("faults", 4, "how many faults strike the cluster under load")
	only     = flag.String("kinds", "", "strike only with the faults whose names match this regular expression")
	depth    = flag.Int("depth", 48, "the size of a deep queue, in MiB")
	moves    = flag.Int("moves", 1, "how many moves have disks destroyed in their midst")
	driver   = flag.String("driver", "", "the network driver of every node (default each in turn)")
	keep     = flag.Bool("keep", false, "keep the logs of tests that pass, too")
	failover = flag.Duration("failover", 0, "fail if a shard takes longer than this to acknowledge after kill -9")
	maxPause = flag.Duration("pause", 0, "fail if a planned step pauses a shard for longer than this")
)

// load is light between faults, which leaves the nodes most of two cores to recover with.
var load = workload.Shape{Largest: 8 << 10, Pause: 150 * time.Millisecond, Absence: 100 * time.Millisecond, Nodes: founders, Stay: 3 * time.Second}

// trickle is for tests that have more nodes to run, or much to copy.
var trickle = workload.Shape{Largest: 1 << 10, Pause: 500 * time.Millisecond, Absence: 100 * time.Millisecond, Nodes: founders, Stay: 3 * time.Second}

func TestMain(m *testing.M) {
	rig.RunAtOnce(3)
	rig.MainWithMounts(m)
}
