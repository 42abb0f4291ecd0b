package pebblekv

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// tidySize is the size below which a store is not worth tidying.
const tidySize = 512 << 10

// Size implements [store.KV]. It is the total of the files, and does no I/O.
func (kv *KV) Size() int64 {
	kv.usage.mu.Lock()
	defer kv.usage.mu.Unlock()
	return kv.usage.total
}

// Tidy implements [store.KV]. Pebble compacts as data arrives, so a store that
// was emptied and left idle would stay large.
//
// No level holds a key twice, so in an emptied store the tombstones are at least
// as many as the keys of the largest level. Tidy compacts everything once they
// are half as many. It counts them only after another quarter as many deletions,
// and otherwise does no I/O.
func (kv *KV) Tidy() error { return kv.tidyIf(false) }

// Compact implements [store.Compacter].
func (kv *KV) Compact() error { return kv.tidyIf(true) }

func (kv *KV) tidyIf(always bool) error {
	if err := kv.enter(); err != nil {
		return err
	}
	defer kv.calls.Done()
	if kv.deletes < kv.bulk/4 && !always || kv.Size() < tidySize {
		return nil
	}
	if err := kv.tidy(always); err != nil && kv.running.Err() == nil {
		kv.fail(kv.explain(err))
	}
	return kv.failure()
}

func (kv *KV) tidy(always bool) error {
	if err := kv.db.Flush(); err != nil {
		return err
	}
	tombstones, err := kv.survey()
	if err != nil || tombstones == 0 || tombstones < kv.bulk/2 && !always {
		return err
	}
	// In pieces, so that each gives its room back before the next needs any.
	if err := kv.db.Compact(kv.running, []byte{dataPrefix}, tallyKey, true); err != nil {
		return err
	}
	_, err = kv.survey()
	return err
}

// survey counts the tombstones in the tables, and sets kv.bulk.
func (kv *KV) survey() (tombstones uint64, err error) {
	levels, err := kv.db.SSTables(pebble.WithProperties())
	kv.deletes, kv.bulk = 0, 4 // at least one deletion comes before the next look
	for level, tables := range levels {
		var keys uint64
		for _, t := range tables {
			if level == 0 {
				keys = 0 // these tables overlap, so each counts as a level
			}
			keys += t.Properties.NumEntries - t.Properties.NumDeletions
			tombstones += t.Properties.NumDeletions
			kv.bulk = max(kv.bulk, keys)
		}
	}
	return tombstones, err
}

// usage follows the sizes of the store's files as the fence sees them change.
// Pebble's Metrics would say as much, but waits for any write to the MANIFEST.
type usage struct {
	mu    sync.Mutex
	sizes map[string]int64
	total int64
}

func (u *usage) load(fs vfs.FS, dir string) error {
	u.sizes = map[string]int64{}
	names, err := fs.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		info, err := fs.Stat(fs.PathJoin(dir, name))
		if err != nil {
			return err
		}
		u.add(name, info.Size())
	}
	return nil
}

func (u *usage) add(name string, n int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.sizes[name] += n
	u.total += n
}

func (u *usage) remove(name string) (size int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	size = u.sizes[name]
	delete(u.sizes, name)
	u.total -= size
	return size
}
