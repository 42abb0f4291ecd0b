package filelog

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// Replay implements [store.Log]. It returns the position after the last batch,
// or from if there is none, and by then all that it read is synced. It does not
// read, and so does not check, the batches before from. If it finds damage it
// changes nothing on disk.
func (l *Log) Replay(from store.Position, apply func(batch []byte, end store.Position) error) (store.Position, error) {
	if !errors.Is(l.err, errNotReplayed) {
		return 0, errors.New("log replayed twice, or after Close")
	}
	end, err := l.restore(int64(from), apply)
	if l.err = err; err == nil {
		err = l.Sync()
	}
	if err != nil {
		for _, s := range l.open {
			s.file.Close()
		}
		l.open, l.synced = nil, 0
		return 0, err
	}
	return store.Position(end), nil
}

func (l *Log) restore(from int64, apply func([]byte, store.Position) error) (end int64, err error) {
	var bases []int64
	for _, s := range l.Segments() {
		bases = append(bases, int64(s.Base))
	}
	if len(bases) == 0 && from == 0 {
		return from, l.begin(from)
	}
	// Start in the segment that holds the batch ending at from: unlike its
	// successor, it is sure to have been synced.
	first, exact := slices.BinarySearch(bases, from)
	if first == 0 && !exact {
		return 0, damageError(fmt.Sprintf("the log file that holds position %d is missing from %q: %s", from, l.dir, remedy))
	}
	first = max(first-1, 0)
	s, err := l.openSource(bases[first])
	if err != nil {
		return 0, err
	}
	if len(bases) == 1 && exact && !s.headerOK && s.size <= segmentHeaderSize {
		s.Close()
		return from, l.begin(from) // begin was interrupted, or the log was reset to an empty file
	}
	if err := l.checkStart(s, from); err != nil {
		s.Close()
		return 0, err
	}
	l.salt = s.header.salt

	r := &reader{log: l, apply: apply, pos: max(from, s.base+segmentHeaderSize), batchEnd: from, synced: from}
	n, err := r.readSegments(s, bases[first:])
	if err != nil {
		return 0, err
	}
	last := first + n - 1
	vouched, torn, err := r.searchTail(bases[last:])
	if err != nil {
		return 0, err
	}
	if vouched {
		return 0, l.diagnose(r, bases[last:])
	}
	if err := l.resume(r, bases[first:last+1], bases[last+1:]); err != nil {
		return 0, l.ioError("recover", err)
	}
	if torn > 0 {
		base := bases[last]
		l.logger.Warn("cut off the torn end of the log", "file", l.path(base), "offset", r.pos-base, "bytes", torn)
	}
	return r.batchEnd, nil
}

// begin starts a new log at base.
func (l *Log) begin(base int64) error {
	rand.Read(l.salt[:])
	if err := l.roll(base, nil); err != nil {
		return l.ioError("create", err)
	}
	return nil
}

// resume readies the log for appending at r.pos, which lies in the last of the
// segments that were read, and leaves the next Sync to cover them all.
func (l *Log) resume(r *reader, read, beyond []int64) error {
	// Segments past the end must be gone for good before their positions are
	// used again. An earlier process may have removed some and not synced.
	for _, base := range beyond {
		if err := l.remove(base); err != nil {
			return err
		}
	}
	if err := datadir.SyncDir(l.fs, l.dir); err != nil {
		return err
	}
	last := len(read) - 1
	l.synced, l.dirty = r.synced, max(r.batchEnd, read[last]+segmentHeaderSize)
	for i, base := range read {
		end := r.pos
		if i < last {
			if end = read[i+1]; end < r.synced {
				continue // synced and sealed
			}
		}
		if err := l.reopen(base, end); err != nil {
			return err
		}
	}
	s := l.active()
	l.publish(s)
	if s.finished = s.base+s.size > s.end; s.finished {
		return unlessFull(l.roll(s.end, nil)) // or else Append will
	}
	return nil
}

// reopen opens a segment for appending, and writes its unsynced part over
// itself. After a failed fsync Linux keeps such pages readable but marks them
// clean, so syncing them again without a write would do nothing.
func (l *Log) reopen(base, end int64) error {
	f, err := l.fs.OpenReadWrite(l.path(base), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	s := &segment{file: f, base: base, end: end}
	l.open = append(l.open, s)
	// vfs cannot seek: reading is what moves the file's offset to its end.
	buf := make([]byte, readSize)
	for {
		n, err := f.Read(buf)
		if skip := max(l.synced-base-s.size, 0); skip < int64(n) {
			if _, err := f.WriteAt(buf[skip:n], s.size+skip); err != nil {
				return err
			}
		}
		s.size += int64(n)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
