package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/store/pebblekv"
)

// Restore makes a data directory at dir out of a backup. It refuses a directory
// that holds anything, and a backup that is not whole, and then leaves nothing
// behind. After a crash the directory does not open until it is restored again.
func Restore(fs vfs.FS, dir string, from io.Reader) (Summary, error) {
	r, err := newReader(from)
	if err != nil {
		return Summary{}, err
	}
	err = datadir.Restore(fs, dir, Import(fs, r.nextID, r.copyTo))
	if errors.Is(err, store.ErrMalformed) {
		err = fmt.Errorf("%w: %w: %s", ErrInvalid, err, remedy)
	}
	return r.Summary, err
}

// Import returns a build of a log and a KV from what fill sends, which are
// bodies whose ids are below nextID.
func Import(fs vfs.FS, nextID store.MessageID, fill func(store.Sink) error) datadir.Build {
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
		importer, err := store.NewImporter(log, kv, nextID)
		if err != nil {
			return err
		}
		if err := fill(importer); err != nil {
			return err
		}
		return importer.Finish()
	}
}

// segmentSize is small enough that a broker with little room can compact one.
const segmentSize = 4 << 20
