// Package pebblekv implements [store.KV] on Pebble, tuned for a large update
// every few seconds, short scans beside it, and millions of keys in fixed memory.
//
// The first I/O error stops the store: the call in progress and all later ones
// return it, nothing more is written, and Close still returns. The directory
// then opens again as after a crash. Damage to synced files is an error from
// Open or Scan, never older or missing data.
//
// Update and Tidy have one caller at a time. Scan, Snapshot and Size are safe for
// concurrent use, and go on working while a write to the disk is stalled.
package pebblekv

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// dataPrefix goes before each of the caller's keys, to keep them from tallyKey.
const dataPrefix = 'd'

var errClosed = errors.New("key-value store is closed")

// KV is a [store.KV] in a Pebble database.
type KV struct {
	fs       fence
	dir      string
	log      *slog.Logger
	memTable uint64
	readOnly bool
	db       *pebble.DB
	marker   *atomicfs.Marker
	usage    usage

	// These belong to the caller of Update and Tidy.
	updates uint64 // the number of the last update
	deletes uint64 // keys deleted since Tidy last looked at the tables
	bulk    uint64 // the keys that it then found in the largest level

	calls   sync.WaitGroup  // uses of db in progress
	running context.Context // ended, under mu, by the first failure or by Close
	stop    context.CancelFunc
	done    chan struct{} // closed once db is

	mu        sync.Mutex // guards the fields below
	snapshots map[*pebble.Iterator]struct{}
	err       error // the first failure
}

var (
	_ store.KV     = (*KV)(nil)
	_ store.Prober = (*KV)(nil)
)

// Update implements [store.KV]. After an error the changes may or may not be
// there when the store is next opened. They must total less than 4 GiB.
func (kv *KV) Update(fill func(store.Writer)) error {
	if err := kv.enter(); err != nil {
		return err
	}
	defer kv.calls.Done()
	w := &writer{db: kv.db, batch: kv.db.NewBatch(), key: []byte{dataPrefix}}
	defer func() { w.batch.Close() }()
	if fill(w); w.batch.Empty() && w.err == nil {
		return nil
	}
	if err := kv.commit(w); err != nil {
		kv.fail(kv.ioError(err))
	}
	return kv.failure()
}

func (kv *KV) commit(w *writer) error {
	kv.updates++
	kv.deletes += w.deletes
	this := tally{count: 1, last: kv.updates}
	if err := cmp.Or(w.err, w.batch.Merge(tallyKey, this.encode(), nil)); err != nil {
		return err
	}
	large := uint64(w.batch.Len()) > 4*kv.memTable
	if err := w.batch.Commit(pebble.Sync); err != nil {
		return err
	}
	if large {
		// A flushed batch stays reachable through the array behind Pebble's queue
		// of memtables until that is outgrown. Two more entries see to it, where an
		// idle store would hold the memory for ever.
		if err := errors.Join(kv.db.Flush(), kv.db.Flush()); err != nil {
			return err
		}
	}
	// If the fence swallowed a failure of the commit, it drops the mark as well.
	return kv.mark()
}

// mark records outside the database that kv.updates updates are synced.
func (kv *KV) mark() error { return kv.marker.Move(strconv.FormatUint(kv.updates, 10)) }

// Close releases the store, and returns its failure if it had one.
func (kv *KV) Close() error {
	kv.fail(nil)
	<-kv.done
	return kv.failure()
}

// closeWhenStopped closes Pebble as soon as the store fails, without waiting for
// Close, since nothing else stops it retrying a read that keeps failing.
func (kv *KV) closeWhenStopped() {
	defer close(kv.done)
	<-kv.running.Done()
	kv.calls.Wait()
	for s := range kv.snapshots { // no call is left to change the map
		s.Close()
	}
	if err := errors.Join(kv.db.Close(), kv.marker.Close()); err != nil {
		kv.fail(kv.ioError(err))
	}
}

// enter admits a call, which ends with kv.calls.Done.
func (kv *KV) enter() error {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	if kv.running.Err() != nil {
		return cmp.Or(kv.err, errClosed)
	}
	kv.calls.Add(1)
	return nil
}

// fail stops the store. A nil err stops it in good order.
func (kv *KV) fail(err error) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	if kv.err == nil {
		kv.err = err
	}
	kv.stop()
}

func (kv *KV) failure() error {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	return kv.err
}

type writer struct {
	db      *pebble.DB
	batch   *pebble.Batch
	key     []byte // dataPrefix, then scratch
	deletes uint64
	err     error
}

// Reserve implements [store.Reserver].
func (w *writer) Reserve(changes, bytes int) {
	const (
		perChange = 12      // its kind, two lengths and dataPrefix
		spare     = 1 << 10 // for the batch's header and the tally
	)
	if size := bytes + changes*perChange + spare; size > memTableSize && w.batch.Empty() {
		w.batch.Close()
		w.batch = w.db.NewBatch(pebble.WithInitialSizeBytes(size))
	}
}

func (w *writer) Set(key, value []byte) {
	w.key = append(w.key[:1], key...)
	w.err = cmp.Or(w.err, w.batch.Set(w.key, value, nil))
}

func (w *writer) Delete(key []byte) {
	w.deletes++
	w.key = append(w.key[:1], key...)
	w.err = cmp.Or(w.err, w.batch.Delete(w.key, nil))
}
