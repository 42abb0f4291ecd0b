package pebblekv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// pebbleFormat is pinned, so that a newer Pebble changes nothing on disk. It is
// the first format in which a table's footer has a checksum.
const pebbleFormat = pebble.FormatTableFormatV6

// memTableSize is how much Pebble buffers before it writes a table. An update of
// more than half that is flushed from its own buffer.
const memTableSize = 1 << 20

const (
	// blockCacheSize is the memory for blocks of tables. Pebble takes its
	// memtables out of the cache, so room for two is added.
	blockCacheSize = 8 << 20

	// openTables bounds the tables kept open. It leaves a quarter of 64 files for
	// Pebble's log, MANIFEST, lock, directories and the tables being written.
	openTables = 48
)

// Open opens the store in dir, which it creates if need be. Pebble's own chatter
// goes to log at debug level; a nil log discards it.
func Open(fs vfs.FS, dir string, log *slog.Logger) (*KV, error) {
	return open(fs, dir, log, memTableSize)
}

func open(fs vfs.FS, dir string, log *slog.Logger, memTable uint64) (*KV, error) {
	kv := &KV{
		dir: dir, log: cmp.Or(log, slog.New(slog.DiscardHandler)), memTable: memTable,
		done: make(chan struct{}), snapshots: map[*pebble.Iterator]struct{}{},
	}
	kv.running, kv.stop = context.WithCancel(context.Background())
	kv.fs = fence{fs, kv}
	if err := datadir.MakeDir(fs, dir); err != nil {
		return nil, kv.ioError(err)
	}
	if err := kv.usage.load(fs, dir); err != nil {
		return nil, kv.ioError(err)
	}
	marker, value, err := atomicfs.LocateMarker(kv.fs, dir, markerName)
	if err != nil {
		return nil, kv.ioError(err)
	}
	kv.marker = marker
	if err := kv.load(value); err != nil {
		marker.Close()
		return nil, err
	}
	go kv.closeWhenStopped()
	return kv, nil
}

func (kv *KV) load(marked string) error {
	synced, err := strconv.ParseUint(cmp.Or(marked, "0"), 10, 64)
	if err != nil {
		return kv.damaged("marker."+markerName+".*", err)
	}
	if synced > 0 {
		// Opened for writing, Pebble would delete the files that a damaged
		// MANIFEST no longer mentions. Look first.
		db, err := kv.openChecked(synced, true)
		if err != nil {
			return err
		}
		if err := db.Close(); err != nil {
			return kv.ioError(err)
		}
	}
	if kv.db, err = kv.openChecked(synced, false); err != nil {
		return err
	}
	if err = kv.marker.RemoveObsolete(); err == nil && kv.updates > synced {
		err = kv.mark()
	}
	if err = cmp.Or(kv.failure(), err); err != nil {
		kv.db.Close()
	}
	return err
}

// openChecked opens Pebble and checks that it holds every update up to synced.
func (kv *KV) openChecked(synced uint64, readOnly bool) (*pebble.DB, error) {
	opts := kv.options(readOnly)
	// MaxOpenFiles cannot ask for fewer than 64 tables.
	opts.FileCache = pebble.NewFileCache(1, openTables)
	defer opts.FileCache.Unref()
	db, err := pebble.Open(kv.dir, opts)
	if err != nil {
		return nil, kv.explain(err)
	}
	t, err := readTally(db)
	if want := max(synced, t.last); err == nil && t.count != want {
		err = fmt.Errorf("it holds %d of its %d updates", t.count, want)
	}
	if err != nil {
		err = kv.explain(err)
		db.Close()
		return nil, err
	}
	kv.updates = t.count
	return db, nil
}

func (kv *KV) options(readOnly bool) *pebble.Options {
	opts := &pebble.Options{
		FS:                  kv.fs,
		ReadOnly:            readOnly,
		FormatMajorVersion:  pebbleFormat,
		Merger:              tallyMerger,
		Cleaner:             cleaner{},
		Logger:              logger{kv},
		CacheSize:           blockCacheSize + 2*int64(kv.memTable),
		MemTableSize:        kv.memTable,
		MaxManifestFileSize: 256 << 10,
		// Deleted data lingers until it outweighs the level its tombstones are in,
		// so small levels give space back sooner. They also cost less to rewrite.
		LBaseMaxBytes: 4 << 20,
		// An Update never waits for compactions, which may be failing.
		L0StopWritesThreshold: math.MaxInt32,
		EventListener: &pebble.EventListener{
			BackgroundError: kv.failInBackground,
			// Whatever met the damage is given an error that describes it. The default is fatal.
			DataCorruption: func(pebble.DataCorruptionInfo) {},
		},
	}
	// Reads do not start compactions. There are no Bloom filters either: Pebble
	// does not consult them for a range, and they would outgrow the cache.
	opts.Experimental.ReadSamplingMultiplier = -1
	// The default scheduler wakes ten times a second to see whether the limit on
	// concurrent compactions has changed, and outlives a failed Open. Our limit
	// is always one.
	opts.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	return opts
}

func (kv *KV) failInBackground(err error) {
	switch damage := kv.damagedTable(err); {
	case damage != nil:
		kv.fail(damage)
	case pebble.IsCorruptionError(err) || errors.Is(err, os.ErrNotExist):
		kv.fail(kv.damaged("a table", err))
	default:
		kv.fail(kv.ioError(err))
	}
}

// damagedTable returns an error that names the table in which Pebble met damage, or nil if it met none.
func (kv *KV) damagedTable(err error) error {
	info := pebble.ExtractDataCorruptionInfo(err)
	if info == nil {
		return nil
	}
	return kv.damaged(kv.fs.PathBase(info.Path), info.Details)
}

// cleaner deletes obsolete files, Pebble's logs included. Pebble would keep three
// logs for reuse, each as large as the largest update it ever held, unless the
// cleaner is an ArchiveCleaner. Embedded a level down, that lends its type's mark
// and none of its behaviour.
type cleaner struct {
	pebble.DeleteCleaner
	noReuse
}

type noReuse struct{ pebble.ArchiveCleaner }

// explain turns an error from opening or reading Pebble into one with a remedy.
// Pebble marks only some damage as such, so what the operating system did not
// cause is taken for damage. A damaged table stops the store.
func (kv *KV) explain(err error) error {
	if damage := kv.damagedTable(err); damage != nil {
		kv.fail(damage)
	}
	if failure := kv.failure(); failure != nil {
		return failure
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.ENOENT {
		return kv.ioError(err)
	}
	// A damaged table has been reported by name already. That leaves the files
	// that describe the tables, and Pebble does not say which it stopped in.
	names, _ := kv.fs.List(kv.dir)
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, "MANIFEST-") && !strings.HasPrefix(name, "OPTIONS-") && !strings.HasSuffix(name, ".log")
	})
	slices.Sort(names)
	return kv.damaged("a file is missing, or bad among "+strings.Join(names, ", "), err)
}

func (kv *KV) damaged(where string, cause error) error {
	return damageError{fmt.Errorf("the key-value store in %q is damaged (%s): %w: restore a backup, or run holdfast data repair", kv.dir, where, oneLine{cause})}
}

func (kv *KV) ioError(cause error) error {
	return fmt.Errorf("the key-value store in %q failed: %w: check the disk and its free space, then restart", kv.dir, oneLine{cause})
}

// oneLine flattens Pebble's errors, some of which run to several lines.
type oneLine struct{ error }

func (e oneLine) Error() string { return strings.Join(strings.Fields(e.error.Error()), " ") }
func (e oneLine) Unwrap() error { return e.error }

// logger receives Pebble's log. Whatever matters also reaches the caller as an
// error.
type logger struct{ kv *KV }

func (l logger) Infof(format string, args ...any) {
	l.kv.log.Debug("pebble", "detail", fmt.Sprintf(format, args...))
}

func (l logger) Errorf(format string, args ...any) { l.Infof(format, args...) }

// Fatalf may return, because the fence lets nothing more reach the disk.
func (l logger) Fatalf(format string, args ...any) {
	l.kv.fail(l.kv.ioError(fmt.Errorf(format, args...)))
}
