package pebblekv

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// damageError is an error that is [store.ErrDamaged], in its own words.
type damageError struct{ error }

func (e damageError) Unwrap() []error { return []error{e.error, store.ErrDamaged} }

// OpenReadOnly opens the store in dir for scans, with the checks of [Open], and
// changes nothing in it. A store that was never created reads as empty.
func OpenReadOnly(fs vfs.FS, dir string) (*KV, error) { return openReadOnly(fs, dir, true) }

// OpenRemains is [OpenReadOnly] for a store that is damaged. It may yield the
// store as it was after an earlier update, though never with one left out.
func OpenRemains(fs vfs.FS, dir string) (*KV, error) {
	return openReadOnly(withoutOptions{fs}, dir, false)
}

// withoutOptions hides Pebble's OPTIONS files, which hold no data.
type withoutOptions struct{ vfs.FS }

func (fs withoutOptions) List(dir string) ([]string, error) {
	names, err := fs.FS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "OPTIONS-") }), err
}

func openReadOnly(fs vfs.FS, dir string, latest bool) (*KV, error) {
	kv := &KV{
		dir: dir, log: slog.New(slog.DiscardHandler), memTable: memTableSize, readOnly: true,
		done: make(chan struct{}), snapshots: map[*pebble.Iterator]struct{}{},
	}
	kv.running, kv.stop = context.WithCancel(context.Background())
	kv.fs = fence{fs, kv}
	names, err := fs.List(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, kv.ioError(err)
	}
	if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "marker.") }) {
		return Open(vfs.NewMem(), "empty", nil)
	}
	marker, value, err := atomicfs.LocateMarker(kv.fs, dir, markerName)
	if err != nil {
		return nil, kv.ioError(err)
	}
	if kv.marker = marker; !latest {
		value = ""
	}
	synced, err := strconv.ParseUint(cmp.Or(value, "0"), 10, 64)
	if err != nil {
		err = kv.damaged("marker."+markerName+".*", err)
	} else {
		kv.db, err = kv.openChecked(synced, true)
	}
	if err != nil {
		marker.Close()
		return nil, err
	}
	go kv.closeWhenStopped()
	return kv, nil
}
