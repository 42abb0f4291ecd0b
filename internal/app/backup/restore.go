package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/space"
)

// File is a backup whose size is known, so that a restore can check for room before it starts.
type File struct {
	io.Reader
	Size int64
}

func sizeOf(from io.Reader) int64 {
	file, _ := from.(File)
	return file.Size
}

// Restore makes a data directory at dir out of a backup. It refuses a directory
// that holds anything, and a backup that is not whole, and then leaves nothing
// behind. After a crash the directory does not open until it is restored again.
func Restore(fs vfs.FS, dir string, from io.Reader) (Summary, error) {
	return restore(from, func(r *reader) error {
		if err := space.Require(fs, dir, sizeOf(from)); err != nil {
			return err
		}
		return datadir.Restore(fs, dir, onDisk(fs, r.fillStore))
	})
}

// RestoreRedis is [Restore] for keys in Redis. logger, which may be nil, hears
// what that Redis can lose.
func RestoreRedis(ctx context.Context, at config.Redis, logger *slog.Logger, from io.Reader) (Summary, error) {
	return restore(from, func(r *reader) error {
		return redisstore.Restore(ctx, at, logger, redisstore.Needing(sizeOf(from), r.fillStore))
	})
}

func restore(from io.Reader, build func(*reader) error) (Summary, error) {
	r, err := newReader(from)
	if err != nil {
		return Summary{}, err
	}
	if err = build(r); errors.Is(err, store.ErrMalformed) {
		err = fmt.Errorf("%w: %w: %s", ErrInvalid, err, remedy)
	}
	return r.Summary, err
}

// fillStore makes a new log and KV hold the rest of the backup.
func (r *reader) fillStore(log store.Log, kv store.KV) error {
	if r.version == versionCluster {
		return r.mergeInto(log, kv)
	}
	return importTo(log, kv, r.nextID, r.copyTo)
}

// Import returns a build of a log and a KV from what fill sends, which are
// bodies whose ids are below nextID.
func Import(fs vfs.FS, nextID store.MessageID, fill func(store.Sink) error) datadir.Build {
	return onDisk(fs, ImportTo(nextID, fill))
}

// ImportTo is [Import] for any new log and KV.
func ImportTo(nextID store.MessageID, fill func(store.Sink) error) func(store.Log, store.KV) error {
	return func(log store.Log, kv store.KV) error { return importTo(log, kv, nextID, fill) }
}

func onDisk(fs vfs.FS, fill func(store.Log, store.KV) error) datadir.Build {
	return func(logDir, kvDir string) (err error) {
		kv, err := pebblekv.Open(fs, kvDir, nil)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, kv.Close()) }()
		log, err := filelog.Open(fs, logDir, filelog.Options{SegmentSize: segmentSize})
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, log.Close()) }()
		return fill(log, kv)
	}
}

func importTo(log store.Log, kv store.KV, nextID store.MessageID, fill func(store.Sink) error) error {
	importer, err := store.NewImporter(log, kv, nextID)
	if err != nil {
		return err
	}
	if err := fill(importer); err != nil {
		return err
	}
	return importer.Finish()
}

// segmentSize is small enough that a broker with little room can compact one.
const segmentSize = 4 << 20
