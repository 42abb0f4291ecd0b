package filelog

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
)

// Replay implements [store.Log]. It returns the position after the last batch,
// or from if there is none, and by then all that it read is synced. It does not
// read, and so does not check, the batches before from. If it finds damage it
// changes nothing on disk.
func (l *Log) Replay(from store.Position, apply func(batch []byte) error) (store.Position, error) {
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

func (l *Log) restore(from int64, apply func([]byte) error) (end int64, err error) {
	if len(l.bases) == 0 && from == 0 {
		return from, l.begin(from)
	}
	// Start in the segment that holds the batch ending at from: unlike its
	// successor, it is sure to have been synced.
	first, exact := slices.BinarySearch(l.bases, from)
	if first == 0 && !exact {
		return 0, fmt.Errorf("the log file that holds position %d is missing from %q: %s, or %s", from, l.dir, restoreCopy, l.resetByHand(from))
	}
	first = max(first-1, 0)
	s, err := l.openSource(l.bases[first])
	if err != nil {
		return 0, err
	}
	if len(l.bases) == 1 && exact && !s.headerOK && s.size <= segmentHeaderSize {
		s.Close()
		return from, l.begin(from) // begin was interrupted, or the log was reset by hand
	}
	if err := l.checkStart(s, from); err != nil {
		s.Close()
		return 0, err
	}
	l.salt = s.header.salt

	r := &reader{log: l, apply: apply, pos: max(from, s.base+segmentHeaderSize), batchEnd: from, synced: from}
	n, err := r.readSegments(s, l.bases[first:])
	if err != nil {
		return 0, err
	}
	last := first + n - 1
	vouched, torn, err := r.searchTail(l.bases[last:])
	if err != nil {
		return 0, err
	}
	if vouched {
		return 0, l.diagnose(r, last)
	}
	if err := l.resume(r, first, last); err != nil {
		return 0, l.ioError("recover", err)
	}
	if torn > 0 {
		base := l.bases[last]
		l.opts.Logger.Warn("cut off the torn end of the log", "file", l.path(base), "offset", r.pos-base, "bytes", torn)
	}
	return r.batchEnd, nil
}

// begin starts a new log at base.
func (l *Log) begin(base int64) error {
	rand.Read(l.salt[:])
	l.bases = nil
	if err := l.roll(base); err != nil {
		return l.ioError("create", err)
	}
	return nil
}

// roll starts a segment that holds no frame yet.
func (l *Log) roll(base int64) error {
	if err := l.create(base); err != nil {
		return err
	}
	l.dirty = base + segmentHeaderSize
	return l.active().write(segmentHeader{formatVersion, base, l.salt}.appendTo(nil))
}

// resume readies the log for appending at r.pos, which lies in segment last,
// and leaves the next Sync to cover all that was read.
func (l *Log) resume(r *reader, first, last int) error {
	// Segments past the end must be gone for good before their positions are
	// used again. An earlier process may have removed some and not synced.
	for _, base := range l.bases[last+1:] {
		if err := l.fs.Remove(l.path(base)); err != nil {
			return err
		}
	}
	l.bases = l.bases[:last+1]
	if err := datadir.SyncDir(l.fs, l.dir); err != nil {
		return err
	}
	l.synced, l.dirty = r.synced, max(r.batchEnd, l.bases[last]+segmentHeaderSize)
	for i := first; i <= last; i++ {
		if i < last && l.bases[i+1] < r.synced {
			continue // synced and sealed
		}
		if err := l.reopen(l.bases[i]); err != nil {
			return err
		}
	}
	// A torn tail is cut off by starting a segment where it begins. That needs
	// neither truncation, which vfs lacks, nor room for a copy.
	if l.active().end() > r.pos {
		return l.roll(r.pos)
	}
	return nil
}

// reopen opens a segment for appending, and writes its unsynced part over
// itself. After a failed fsync Linux keeps such pages readable but marks them
// clean, so syncing them again without a write would do nothing.
func (l *Log) reopen(base int64) error {
	f, err := l.fs.OpenReadWrite(l.path(base), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	s := &segment{file: f, base: base}
	l.open = append(l.open, s)
	// vfs cannot seek: reading is what moves the file's offset to its end.
	buf := make([]byte, readSize)
	for {
		n, err := f.Read(buf)
		if skip := max(l.synced-s.end(), 0); skip < int64(n) {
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
