package pebblekv

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2"
)

// Pebble takes a bad record at the end of its log, or anywhere in its MANIFEST,
// for a torn write, and opens without what follows. Two records expose that.
//
// Update number n merges {count: 1, last: n} into the value at tallyKey, so the
// two fields differ if an update has dropped out of the middle. Once it is
// synced, n goes into the name of a marker file beside the database, so last
// falls short of that if updates have dropped off the end.
//
//	0       8      16
//	| count | last |     little-endian
type tally struct{ count, last uint64 }

const markerName = "updates"

var (
	tallyKey = []byte{'t'}

	tallyMerger = &pebble.Merger{
		Name: "holdfast.tally",
		Merge: func(_, value []byte) (pebble.ValueMerger, error) {
			t := new(tally)
			return t, t.MergeNewer(value)
		},
	}
)

func (t *tally) encode() []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, t.count), t.last)
}

func (t *tally) MergeNewer(value []byte) error {
	if len(value) != 16 {
		return errors.New("malformed count of updates")
	}
	t.count += binary.LittleEndian.Uint64(value)
	t.last = max(t.last, binary.LittleEndian.Uint64(value[8:]))
	return nil
}

func (t *tally) MergeOlder(value []byte) error { return t.MergeNewer(value) }

func (t *tally) Finish(bool) ([]byte, io.Closer, error) { return t.encode(), nil, nil }

func readTally(db *pebble.DB) (t tally, err error) {
	value, closer, err := db.Get(tallyKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return t, nil
	}
	if err != nil {
		return t, err
	}
	defer closer.Close()
	err = t.MergeNewer(value)
	return t, err
}
