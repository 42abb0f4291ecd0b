package filelog

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/hostfs"
)

// segment is a file open for appending.
//
// Nothing in a file is ever replaced, or a power cut could mix the old bytes
// with the new. A torn tail, left by a crash or a full disk, is cut off by
// starting the next segment where it begins.
type segment struct {
	file     vfs.File
	base     int64
	size     int64 // of the file
	end      int64 // the position after the last whole frame
	finished bool  // it takes no more frames: the next segment starts at end
}

// Append implements [store.Log]. A batch that fits in 4 MiB costs one write, and a
// small one no allocation. One of 2 GiB or more is an error.
func (l *Log) Append(batch []byte) (store.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return 0, l.err
	}
	if len(batch) == 0 || len(batch) > maxBatchSize {
		l.err = fmt.Errorf("a log batch holds 1 to %d bytes, not %d", maxBatchSize, len(batch))
		return 0, l.err
	}
	var err error
	if s := l.active(); s.finished || s.size >= l.segmentSize.Load() {
		s.finished = true
		err = l.roll(s.end, batch)
	} else {
		err = l.extend(batch)
	}
	if datadir.IsFull(err) {
		return 0, fmt.Errorf("cannot write the log in %q: %w", l.dir, store.ErrNoSpace)
	}
	if err != nil {
		return 0, l.fail("write", err)
	}
	l.dirty = l.active().end
	return store.Position(l.dirty), nil
}

// SetSegmentSize changes [Options.SegmentSize] to n, which is positive, from the
// next Append on. It may be called at any time.
func (l *Log) SetSegmentSize(n int64) { l.segmentSize.Store(n) }

// extend adds a frame to the active segment: a marker, if batch is empty.
func (l *Log) extend(batch []byte) error {
	s := l.active()
	err := l.write(s, l.appendFrameHeader(l.buf[:0], s.end, batch), batch)
	l.publish(s)
	return err
}

// roll starts a segment at base, with batch in it unless that is empty. If it
// fails the file is removed, so that retries on a full disk leave nothing behind.
// The file may yet outlive a crash, and is then a torn tail; that is why the
// segment before it must be finished.
func (l *Log) roll(base int64, batch []byte) error {
	f, err := l.fs.Create(l.path(base), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	s := &segment{file: f, base: base, end: base}
	head := segmentHeader{formatVersion, base, l.salt}.appendTo(l.buf[:0])
	if len(batch) > 0 {
		head = l.appendFrameHeader(head, base+segmentHeaderSize, batch)
	}
	if err := l.write(s, head, batch); err != nil {
		f.Close()
		_ = l.fs.Remove(l.path(base)) // or the next attempt replaces it
		return err
	}
	l.open, l.dirty, l.dirStale = append(l.open, s), s.end, true
	l.publish(s)
	return nil
}

func (l *Log) appendFrameHeader(b []byte, pos int64, batch []byte) []byte {
	return frameHeader{l.synced, uint32(len(batch)), checksum(batch)}.appendTo(b, l.salt, pos)
}

// write appends head, which is in l.buf, and then batch.
func (l *Log) write(s *segment, head, batch []byte) error {
	n, err := l.writeBoth(s.file, head, batch)
	s.size += int64(n)
	if err != nil {
		s.finished = s.base+s.size > s.end
		return err
	}
	s.end = s.base + s.size
	return nil
}

// writeBoth copies batch unless it is large and the file can do without, since the Write
// of a [vfs.File] may change its argument.
func (l *Log) writeBoth(f vfs.File, head, batch []byte) (total int, err error) {
	if g, ok := f.(hostfs.Gatherer); ok && len(batch) > maxCopied {
		return g.WriteBoth(head, batch)
	}
	for err == nil && len(head)+len(batch) > 0 {
		piece := min(len(batch), maxWrite)
		l.buf = append(head, batch[:piece]...) //nolint:gocritic // head is l.buf, which keeps the growth.
		var n int
		n, err = f.Write(l.buf)
		total += n
		head, batch = l.buf[:0], batch[piece:]
	}
	return total, err
}

// publish lets readers see what has been written to s.
func (l *Log) publish(s *segment) { l.table.set(extent{s.base, s.end, s.size}) }

// unlessFull excuses a write that the log can do without.
func unlessFull(err error) error {
	if datadir.IsFull(err) {
		return nil
	}
	return err
}
