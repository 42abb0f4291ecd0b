package filelog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// history is what a log has been told since its checkpoint.
type history struct {
	from    store.Position
	batches []string
	ends    []store.Position
	synced  int // how many of batches survive a power cut

	before  func() // if set, runs before each step
	log     *Log   // as the last run left it
	refused int    // appends that found no room
}

// run recovers the log and works it at random until the steps run out or a call
// fails. The log must hold at least the first keep batches.
func (h *history) run(t *testing.T, fs vfs.FS, rng *rand.Rand, keep, steps int) error {
	t.Helper()
	l, got, err := replay(fs, Options{SegmentSize: 6000}, h.from)
	if err != nil {
		return err
	}
	if len(got) < keep || len(got) > len(h.batches) || !slices.Equal(got, h.batches[:len(got)]) {
		t.Fatalf("replayed %d batches, want the first %d to %d that were appended", len(got), keep, len(h.batches))
	}
	h.batches, h.ends, h.synced = h.batches[:len(got)], h.ends[:len(got)], len(got)
	for range steps {
		if h.before != nil {
			h.before()
		}
		switch n := rng.IntN(10); {
		case n < 7:
			// Few sizes, so that new frames often line up with stale ones.
			b := fmt.Sprintf("%016x", rng.Uint64()) + strings.Repeat("x", 1500*rng.IntN(4))
			var end store.Position
			if end, err = l.Append([]byte(b)); err == nil {
				h.batches, h.ends = append(h.batches, b), append(h.ends, end)
			} else if errors.Is(err, store.ErrNoSpace) {
				h.refused, err = h.refused+1, nil
			}
		case n < 9:
			if err = l.Sync(); err == nil {
				h.synced = len(h.batches)
			}
		case h.synced > 0:
			n := 1 + rng.IntN(h.synced)
			h.from, h.batches, h.ends, h.synced = h.ends[n-1], h.batches[n:], h.ends[n:], h.synced-n
			for s := l.Segments(); len(s) > 1 && s[1].Base < h.from; s = s[1:] {
				if rng.IntN(3) == 0 {
					continue
				}
				if err := l.Remove(s[0].Base); err != nil {
					return err
				}
			}
		}
		if err != nil {
			_, again := l.Append([]byte("x"))
			if !errors.Is(again, err) || !errors.Is(l.Sync(), err) || !errors.Is(l.Close(), err) {
				t.Fatalf("the log forgot its failure: %v", err)
			}
			return err
		}
	}
	h.log = l
	return nil
}

// failAt makes file operation number n fail, alone.
func failAt(fs vfs.FS, n int) (_ vfs.FS, failed *bool) {
	failed = new(bool)
	return errorfs.Wrap(fs, errorfs.InjectorFunc(func(errorfs.Op) error {
		if n--; n == -1 {
			*failed = true
			return syscall.EIO
		}
		return nil
	})), failed
}

// powerCut is finer than MemFS's own, which keeps or drops whole blocks: any run
// of unsynced bytes may be lost, zeroed or garbled. It also depends on the seed
// alone, where MemFS's follows the order of a map.
func powerCut(t *testing.T, fs *vfs.MemFS, rng *rand.Rand) *vfs.MemFS {
	durable := disktest.PowerCut(fs, 0, 0)
	must(t, durable.MkdirAll(dir, 0o700))
	must(t, fs.MkdirAll(dir, 0o700))
	files, cached := disktest.ReadFiles(t, durable, dir), disktest.ReadFiles(t, fs, dir)
	for _, name := range files.Names() {
		if _, ok := cached[name]; !ok && rng.IntN(2) == 0 {
			delete(files, name) // an unsynced removal took effect
		}
	}
	for _, name := range cached.Names() {
		data := cached[name]
		old, listed := files[name]
		if !listed && rng.IntN(4) == 0 {
			continue
		}
		for range rng.IntN(3) {
			start := len(old) + rng.IntN(len(data)-len(old)+1)
			run := data[start : start+rng.IntN(len(data)-start+1)]
			switch rng.IntN(3) {
			case 0:
				data = data[:start]
			case 1:
				clear(run)
			case 2:
				copy(run, bytes.Repeat([]byte{byte(rng.Uint32())}, len(run)))
			}
		}
		files[name] = data
	}
	return files.Mount(t, dir)
}

// TestCrashes stops one log again and again, in recovery too, by kill -9 and by
// both kinds of power cut.
func TestCrashes(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			mem, h, keep := vfs.NewCrashableMem(), new(history), 0
			for range 15 {
				fs, failed := failAt(mem, rng.IntN(100))
				if err := h.run(t, fs, rng, keep, rng.IntN(25)); err != nil && !*failed {
					t.Fatal(err)
				}
				switch rng.IntN(3) {
				case 0:
					mem = powerCut(t, mem, rng)
				case 1:
					mem = disktest.PowerCut(mem, rng.IntN(101), seed)
				}
				keep = h.synced
			}
			must(t, h.run(t, mem, rng, keep, 0))
		})
	}
}

func TestEachOperationFails(t *testing.T) {
	for n := 0; ; n++ {
		rng := rand.New(rand.NewPCG(1, 0))
		mem, h := vfs.NewCrashableMem(), new(history)
		fs, failed := failAt(mem, n)
		err := h.run(t, fs, rng, 0, 30)
		if err == nil {
			// Leave a torn tail, so that recovery's operations fail in turn too.
			names := disktest.ReadFiles(t, mem, dir).Names()
			f, openErr := mem.OpenReadWrite(mem.PathJoin(dir, names[len(names)-1]), vfs.WriteCategoryUnspecified)
			must(t, openErr)
			_, openErr = f.WriteAt([]byte("torn"), 20000)
			must(t, errors.Join(openErr, f.Close()))
			err = h.run(t, fs, rng, len(h.batches), 10)
		}
		if !*failed {
			must(t, err)
			return
		}
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("operation %d failed, and the log reported %v", n, err)
		}
		cut := *h
		must(t, cut.run(t, powerCut(t, mem, rng), rng, h.synced, 0))
		must(t, h.run(t, mem, rng, len(h.batches), 0))
	}
}

func TestReplayMakesWhatItReadDurable(t *testing.T) {
	fs := vfs.NewCrashableMem()
	l := mustReplay(t, fs, small, 0)
	var want []string
	for i := range 5 {
		want = append(want, batch(i))
		mustAppend(t, l, batch(i))
	}
	rewritten := map[string]bool{}
	mustReplay(t, errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWriteAt {
			rewritten[op.Path] = true
		}
		return nil
	})), small, 0, want...)
	if n := len(disktest.ReadFiles(t, fs, dir)); len(rewritten) != n {
		t.Errorf("rewrote %v, want all %d unsynced segments", rewritten, n)
	}
	mustReplay(t, disktest.PowerCut(fs, 0, 0), small, 0, want...)
}
