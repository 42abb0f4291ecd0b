package pebblekv

import (
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func TestEmptiedStoreShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const updates, keys = 10, 2000
		var ops atomic.Int64
		mem := vfs.NewMem()
		kv, err := Open(errorfs.Wrap(mem, errorfs.InjectorFunc(func(errorfs.Op) error { ops.Add(1); return nil })), dir, nil)
		must(t, err)
		defer kv.Close()
		size := func() (total int64) {
			synctest.Wait()
			for _, data := range disktest.ReadFiles(t, mem, dir) {
				total += int64(len(data))
			}
			if kv.Size() != total {
				t.Errorf("Size = %d, and the files total %d", kv.Size(), total)
			}
			return total
		}
		each := func(change func(w store.Writer, key []byte)) {
			for i := range uint64(updates) {
				must(t, kv.Update(func(w store.Writer) {
					for j := range uint64(keys) {
						change(w, binary.BigEndian.AppendUint64(nil, i*keys+j))
					}
				}))
				must(t, kv.Tidy())
			}
		}
		rng, value := rand.NewChaCha8([32]byte{}), make([]byte, 400)
		each(func(w store.Writer, key []byte) { _, _ = rng.Read(value); w.Set(key, value) })
		peak, before := size(), ops.Load()
		if must(t, kv.Tidy()); ops.Load() != before {
			t.Error("Tidy did I/O with nothing deleted")
		}
		each(store.Writer.Delete)
		if left := size(); left > tidySize {
			t.Errorf("%d of %d bytes are left", left, peak)
		}
	})
}

func TestCloseReleasesSnapshots(t *testing.T) {
	kv, err := Open(vfs.NewMem(), dir, nil)
	must(t, err)
	snapshot, release, err := kv.Snapshot()
	must(t, err)
	must(t, kv.Close())
	if snapshot.Scan(nil, nil, nil) == nil {
		t.Error("the snapshot outlived the store")
	}
	release()
}

// A full disk stalls Pebble in whichever write meets it. Here every write waits
// for a round of reads, so one that held a lock that readers need would deadlock.
func TestReadsGoOnWhileWritesStall(t *testing.T) {
	var running atomic.Pointer[KV]
	kv, err := open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		kv := running.Load()
		if kv == nil || op.Kind.ReadOrWrite() != errorfs.OpIsWrite || op.Kind == errorfs.OpFileClose {
			return nil
		}
		snapshot, release, err := kv.Snapshot()
		if err != nil {
			return nil // the store is closing
		}
		defer release()
		for _, r := range []store.Reader{kv, snapshot} {
			found := false
			err := r.Scan(nil, nil, func(_, _ []byte) bool { found = true; return true })
			if running.Load() != nil && (err != nil || !found || kv.Size() == 0) {
				t.Errorf("during a write to %s: found %t, with error %v", op.Path, found, err)
			}
		}
		return nil
	})), dir, nil, tiny)
	must(t, err)
	must(t, step(kv, 0, 0))
	running.Store(kv)
	for i := 1; i < 40; i++ {
		must(t, step(kv, i, []int{5 * tiny, 10, flushes, 5000}[i%4]))
	}
	must(t, kv.tidy(false))
	running.Store(nil)
	must(t, kv.Close())
}
