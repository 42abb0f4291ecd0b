package sim

import (
	"flag"
	"io"
	"iter"
	"os"
	"runtime/debug"
	"testing"
)

var (
	replay = flag.Uint64("seed", 0, "run only this seed, and print its trace")
	seeds  = flag.Uint64("seeds", defaultSeeds, "the last seed to run")
	first  = flag.Uint64("first", 1, "the first seed to run")
	stride = flag.Uint64("stride", 1, "the step between seeds, for sharing them among processes")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // a world is small, and makes much garbage
	debug.SetMemoryLimit(1 << 30)
	dir, err := os.MkdirTemp("", "holdfast-sim")
	if err == nil {
		defer os.RemoveAll(dir)
		err = writeACLFiles(dir)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

func traceOut() io.Writer {
	if *replay != 0 {
		return os.Stdout
	}
	return nil
}

// seedsUpTo yields the seeds from 1, or only the one to be replayed.
func seedsUpTo(last uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if *replay != 0 {
			yield(*replay)
			return
		}
		for seed := *first; seed <= last; seed += *stride {
			if !yield(seed) {
				return
			}
		}
	}
}

func TestSeeds(t *testing.T) {
	ran, seen := 0, map[string]int{}
	for seed := range seedsUpTo(*seeds) {
		w, v := simulate(t, seed, traceOut(), randomRun)
		if ran++; v != nil {
			t.Errorf("make sim SEED=%d: %v", seed, v)
		}
		for what, n := range w.seen {
			seen[what] += n
		}
	}
	// A run that met none of these would pass, and show nothing.
	for _, what := range []string{
		"acknowledged", "delivered", "never stored", "partition", "bad weather", "pause", "restart", "wipe", "blackout", "full disk",
		"suspension", "wrong clock", "kept until it was due", "expired",
		"failure before a sync", "replica copied", "metadata exchanged", "member left",
		"join", "drain", "removal", "removal of the dead", "wipe before health", "recovery", "replica moved away",
		"flipped bit", "lost segment", "damaged messages have been mended from other copies",
		"audit", "backup", "change of rights", "dead letter: refused", "dead letter: poison", "dead letter: operator",
	} {
		if t.Logf("%8d %s", seen[what], what); seen[what] == 0 && ran >= 100 {
			t.Errorf("%d seeds had no %q", ran, what)
		}
	}
}

func TestASeedRepeatsExactly(t *testing.T) {
	var last uint32
	for seed := range seedsUpTo(*seeds/20 + 1) {
		a, _ := simulate(t, seed, nil, randomRun)
		b, _ := simulate(t, seed, io.Discard, randomRun)
		if a.digest != b.digest || a.digest == last {
			t.Errorf("seed %d sent bytes with digest %08x, and then %08x; the seed before had %08x", seed, a.digest, b.digest, last)
		}
		last = a.digest
	}
}
