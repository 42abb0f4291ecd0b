package pebblekv

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

const (
	dir = "kv"

	// A tiny memtable reaches flushes and compactions with little data.
	tiny    = 16 << 10
	flushes = tiny * 3 / 4 // padding that makes Pebble flush
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestContract(t *testing.T) {
	storetest.TestKV(t, func(t *testing.T) storetest.OpenKV {
		path := t.TempDir()
		return func() (store.KV, error) { return Open(vfs.Default, path, nil) }
	})
}

// step makes update i, which adds a key of its own and moves one that they all
// share.
func step(kv *KV, i, padding int) error {
	return kv.Update(func(w store.Writer) {
		w.Set(fmt.Append(nil, "key ", i), fmt.Append(nil, "value ", i))
		w.Set([]byte("padding"), make([]byte, padding))
		w.Delete([]byte("padding"))
		w.Delete(fmt.Append(nil, "last ", i-1))
		w.Set(fmt.Append(nil, "last ", i), nil)
	})
}

// steps opens the store and returns how many steps it holds, all of them whole.
func steps(t *testing.T, fs vfs.FS) (int, error) {
	t.Helper()
	kv, err := open(fs, dir, nil, tiny)
	if err != nil {
		return 0, err
	}
	got, want := map[string]string{}, map[string]string{}
	err = kv.Scan(nil, nil, func(key, value []byte) bool { got[string(key)] = string(value); return true })
	if closeErr := kv.Close(); err != nil || closeErr != nil {
		return 0, errors.Join(err, closeErr)
	}
	n := max(len(got)-1, 0)
	for i := range n {
		want[fmt.Sprint("key ", i)], want[fmt.Sprint("last ", n-1)] = fmt.Sprint("value ", i), ""
	}
	if !maps.Equal(got, want) {
		t.Fatalf("the store holds %q", got)
	}
	return n, nil
}

func expectSteps(t *testing.T, fs vfs.FS, acked int) {
	t.Helper()
	n, err := steps(t, fs)
	must(t, err)
	if n != acked && n != acked+1 {
		t.Fatalf("the store holds %d updates after %d succeeded", n, acked)
	}
}

// work creates a store and takes it through flushes, compactions and a restart.
func work(fs vfs.FS, acked *atomic.Int64) error {
	for range 2 {
		kv, err := open(fs, dir, nil, tiny)
		if err != nil {
			return err
		}
		for _, padding := range []int{5 * tiny, 10, flushes, 5000} {
			if err = step(kv, int(acked.Load()), padding); err != nil {
				if step(kv, 0, 0) == nil {
					err = errors.New("the store forgot its failure")
				}
				break
			}
			acked.Add(1)
			synctest.Wait()
		}
		if closeErr := kv.Close(); err != nil || closeErr != nil {
			return errors.Join(err, closeErr)
		}
	}
	return nil
}

// The bubble proves that nothing hangs, spins or outlives Close.
func TestEachOperationFails(t *testing.T) {
	for n, finished := int64(1), false; !finished && !t.Failed(); n++ {
		synctest.Test(t, func(t *testing.T) {
			var ops, acked atomic.Int64
			mem := vfs.NewCrashableMem()
			err := work(errorfs.Wrap(mem, errorfs.InjectorFunc(func(errorfs.Op) error {
				// Half the disks recover at once, which must not revive the store.
				if op := ops.Add(1); op == n || op > n && n%2 == 0 {
					return syscall.ENOSPC
				}
				return nil
			})), &acked)
			if finished = ops.Load() < n; finished {
				must(t, err)
			} else if err != nil && (!errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "check the disk")) {
				t.Errorf("operation %d: %v", n, err)
			}
			expectSteps(t, disktest.PowerCut(mem, 0, 0), int(acked.Load()))
			expectSteps(t, mem, int(acked.Load()))
		})
	}
}

func TestPowerCutAtEachWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type cut struct {
			fs    *vfs.MemFS
			acked int
		}
		var (
			mu    sync.Mutex
			cuts  []cut
			acked atomic.Int64
		)
		mem := vfs.NewCrashableMem()
		must(t, work(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
				for _, percent := range []int{30, 50, 50, 70, 95} {
					cuts = append(cuts, cut{disktest.PowerCut(mem, percent, uint64(len(cuts))), int(acked.Load())})
				}
			}
			return nil
		})), &acked))
		for _, c := range cuts {
			expectSteps(t, c.fs, c.acked)
			expectSteps(t, c.fs, c.acked) // what recovery left must open too
		}
	})
}

func TestDamage(t *testing.T) {
	var acked atomic.Int64
	mem := vfs.NewCrashableMem()
	synctest.Test(t, func(t *testing.T) { must(t, work(mem, &acked)) })
	sound := disktest.ReadFiles(t, mem, dir)
	noticed := map[string]bool{}
	for _, name := range sound.Names() {
		try := func(what string, damage func(disktest.Files)) {
			files := maps.Clone(sound)
			files[name] = bytes.Clone(files[name])
			damage(files)
			fs := files.Mount(t, dir)
			n, err := steps(t, fs)
			if err == nil {
				if n != int(acked.Load()) {
					t.Errorf("%s %s: silently holds %d of %d updates", name, what, n, acked.Load())
				}
				return
			}
			_, kept := files[name]
			if text := err.Error(); !strings.Contains(text, "restore a backup") || kept && !strings.Contains(text, name) {
				t.Errorf("%s %s: %v", name, what, err)
			}
			noticed[strings.Trim(name, "0123456789-.")] = true
			if !strings.HasSuffix(name, ".sst") {
				left := disktest.ReadFiles(t, fs, dir)
				for name, data := range files {
					if !bytes.Equal(left[name], data) {
						t.Errorf("%s: the refusal changed %s", what, name)
					}
				}
			}
		}
		try("missing", func(files disktest.Files) { delete(files, name) })
		size := len(sound[name])
		for offset := 0; offset < size; offset += 1 + size/25 {
			try(fmt.Sprint("flipped at ", offset), func(files disktest.Files) { files[name][offset] ^= 0x10 })
			try(fmt.Sprint("cut at ", offset), func(files disktest.Files) { files[name] = files[name][:offset] })
		}
	}
	for _, kind := range []string{"sst", "log", "MANIFEST"} {
		if !noticed[kind] {
			t.Errorf("no damage to a %s file was noticed among %q", kind, sound.Names())
		}
	}
}

// A MANIFEST that loses its last flush drops old updates, while Pebble's log
// still holds the newest.
func TestUpdateLostFromTheMiddle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewMem()
		kv, err := open(fs, dir, nil, tiny)
		must(t, err)
		must(t, step(kv, 0, flushes))
		must(t, step(kv, 1, 0))
		synctest.Wait()
		must(t, kv.Close())
		manifest, err := fs.UnsafeGetFileDataBuffer(dir + "/MANIFEST-000001")
		must(t, err)
		manifest[len(manifest)-1]++
		if _, err := steps(t, fs); !strings.Contains(fmt.Sprint(err), "holds 1 of its 2 updates") {
			t.Errorf("Open = %v", err)
		}
	})
}

func TestLargeUpdateLeavesNoLargeLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewMem()
		kv, err := open(fs, dir, nil, tiny)
		must(t, err)
		defer kv.Close()
		must(t, step(kv, 0, 1<<20))
		synctest.Wait()
		for name, data := range disktest.ReadFiles(t, fs, dir) {
			if len(data) >= 1<<20 {
				t.Errorf("%s holds %d bytes", name, len(data))
			}
		}
	})
}

// Damage that a compaction finds must stop the store, not be retried for ever.
func TestDamageWhileOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewMem()
		kv, err := open(fs, dir, nil, tiny)
		must(t, err)
		must(t, step(kv, 0, flushes))
		synctest.Wait()
		var table string
		for name := range disktest.ReadFiles(t, fs, dir) {
			if strings.HasSuffix(name, ".sst") {
				table = name
			}
		}
		data, err := fs.UnsafeGetFileDataBuffer(fs.PathJoin(dir, table))
		must(t, err)
		data[10]++
		for i := 1; i < 20 && err == nil; i++ {
			err = step(kv, i, flushes)
			synctest.Wait()
		}
		if !strings.Contains(fmt.Sprint(err), "is damaged ("+table+")") || !errors.Is(kv.Close(), err) {
			t.Errorf("Update = %v, want the damage to %s", err, table)
		}
	})
}

// Queues set ever higher keys, and delete them a little later.
func TestChurnStaysLevelAndQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const updates, keys, valueSize = 250, 25, 4096
		var logged bytes.Buffer
		fs := vfs.NewMem()
		kv, err := Open(fs, dir, slog.New(slog.NewTextHandler(&logged, nil)))
		must(t, err)
		rng, value, peak := rand.NewChaCha8([32]byte{}), make([]byte, valueSize), int64(0)
		for i := range updates {
			must(t, kv.Update(func(w store.Writer) {
				for j := range keys {
					_, _ = rng.Read(value)
					w.Set(fmt.Appendf(nil, "%06d/%d", i, j), value)
					w.Delete(fmt.Appendf(nil, "%06d/%d", i-8, j))
				}
			}))
			synctest.Wait()
			names, err := fs.List(dir)
			must(t, err)
			var size int64
			for _, name := range names {
				info, err := fs.Stat(fs.PathJoin(dir, name))
				must(t, err)
				size += info.Size()
			}
			peak = max(peak, size)
		}
		must(t, kv.Close())
		t.Logf("wrote %d bytes; the directory peaked at %d", updates*keys*valueSize, peak)
		if peak > 8<<20 {
			t.Error("the directory grew past 8 MiB")
		}
		if logged.Len() > 0 {
			t.Errorf("logged %s", &logged)
		}
	})
}
