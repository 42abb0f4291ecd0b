// Package filelog implements [store.Log] as a directory of checksummed segment
// files.
//
// After a crash the log opens unaided, with every synced batch and a prefix of
// the rest. Damage to synced data is an error that names the file, the offset
// and a remedy.
//
// Append has one caller at a time; Sync and Trim may run beside it, and Append
// never waits for their I/O to reach the disk. The file system must therefore
// allow a file to be written while it is being synced, as [vfs.Default] and
// [vfs.MemFS] do. The caller keeps other processes out of the directory.
package filelog

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
)

const (
	defaultSegmentSize = 16 << 20

	// maxWrite bounds the write buffer. A larger batch goes out in pieces of
	// this size, which costs less than a second copy of it in memory.
	maxWrite = 4 << 20
)

var (
	errNotReplayed = errors.New("log used before Replay")
	errClosed      = errors.New("log is closed")
)

// Options adjusts a [Log]. The zero value is ready to use.
type Options struct {
	// SegmentSize is the size past which the next batch starts a new segment.
	// A batch is never split. Zero means 16 MiB.
	SegmentSize int64
	// Logger hears of torn tails. Nil discards.
	Logger *slog.Logger
}

// Log is a [store.Log] in files. It holds one file open, and one more for each
// segment filled since the last Sync.
type Log struct {
	fs   vfs.FS
	dir  string
	opts Options
	salt salt // fixed by Replay

	syncMu lock // held across a whole Sync; taken before mu

	mu       lock       // guards the fields below; never held across an fsync
	bases    []int64    // of every segment on disk, ascending
	open     []*segment // the segments not yet sealed; the last is active
	dirty    int64      // the end of what Sync must cover; only markers lie beyond
	synced   int64      // everything before this survives a power cut
	dirStale bool       // a segment was created since the directory was synced
	buf      []byte
	err      error // sticky
}

var _ store.Log = (*Log)(nil)

// lock is a mutex that testing/synctest sees as blocking, so that fake time goes
// on while its holder waits for a slow simulated disk.
type lock chan struct{}

func (l lock) Lock()   { l <- struct{}{} }
func (l lock) Unlock() { <-l }

// segment is a file open for appending.
type segment struct {
	file       vfs.File
	base, size int64
}

func (s *segment) end() int64 { return s.base + s.size }

func (s *segment) write(b []byte) error {
	n, err := s.file.Write(b)
	s.size += int64(n)
	return err
}

// Open finds the log in dir, which it creates if need be. It reads no segment:
// that is left to [Log.Replay].
func Open(fs vfs.FS, dir string, opts Options) (*Log, error) {
	opts.SegmentSize = cmp.Or(opts.SegmentSize, defaultSegmentSize)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	l := &Log{fs: fs, dir: dir, opts: opts, syncMu: make(lock, 1), mu: make(lock, 1), err: errNotReplayed}
	if err := datadir.MakeDir(fs, dir); err != nil {
		return nil, l.ioError("create", err)
	}
	names, err := fs.List(dir)
	if err != nil {
		return nil, l.ioError("list", err)
	}
	for _, name := range names {
		if base, ok := parseSegmentName(name); ok {
			l.bases = append(l.bases, base)
		}
	}
	slices.Sort(l.bases)
	return l, nil
}

// Append implements [store.Log]. A batch that fits in 4 MiB costs one write and,
// once the buffer has grown, no allocation. One of 2 GiB or more is an error.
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
	if err := l.writeBatch(batch); err != nil {
		return 0, l.fail("write", err)
	}
	l.dirty = l.active().end()
	return store.Position(l.dirty), nil
}

func (l *Log) writeBatch(batch []byte) error {
	buf := l.buf[:0]
	if full := l.active(); full.size >= l.opts.SegmentSize {
		if err := l.create(full.end()); err != nil {
			return err
		}
		buf = segmentHeader{formatVersion, full.end(), l.salt}.appendTo(buf)
	}
	s := l.active()
	buf = frameHeader{l.synced, uint32(len(batch)), checksum(batch)}.appendTo(buf, l.salt, s.end()+int64(len(buf)))
	for len(batch) > 0 {
		n := min(len(batch), maxWrite)
		l.buf = append(buf, batch[:n]...) //nolint:gocritic // buf is l.buf, which keeps the growth.
		if err := s.write(l.buf); err != nil {
			return err
		}
		buf, batch = l.buf[:0], batch[n:]
	}
	return nil
}

// create makes an empty file the active segment. The caller writes its header.
func (l *Log) create(base int64) error {
	f, err := l.fs.Create(l.path(base), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	l.bases = append(l.bases, base)
	l.open = append(l.open, &segment{file: f, base: base})
	l.dirStale = true
	return nil
}

// Sync implements [store.Log]. With nothing new it does no I/O.
func (l *Log) Sync() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	return l.sync()
}

func (l *Log) sync() error {
	l.mu.Lock()
	if l.err != nil || l.dirty <= l.synced {
		defer l.mu.Unlock()
		return l.err
	}
	segments, end, dirStale := l.open, l.active().end(), l.dirStale
	l.dirStale = false
	l.mu.Unlock()

	err := l.flush(segments, dirStale)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		return l.fail("sync", err)
	}
	if l.err != nil {
		return l.err // an Append failed meanwhile, and may have left half a frame
	}
	for _, sealed := range segments[:len(segments)-1] {
		err = errors.Join(err, sealed.file.Close())
	}
	l.open, l.synced = l.open[len(segments)-1:], end
	// Without a marker, nothing on disk would say that the last batch is synced.
	l.buf = frameHeader{synced: end}.appendTo(l.buf[:0], l.salt, l.active().end())
	if err := errors.Join(err, l.active().write(l.buf)); err != nil {
		return l.fail("write", err)
	}
	return nil
}

// flush syncs segments, then seals all but the last, which Append has left for
// good. A seal is a marker that vouches for the next segment's header, so that
// the loss of even the newest file shows.
func (l *Log) flush(segments []*segment, dirStale bool) error {
	for _, s := range segments {
		if err := s.file.Sync(); err != nil {
			return err
		}
	}
	if dirStale {
		if err := datadir.SyncDir(l.fs, l.dir); err != nil {
			return err
		}
	}
	for i, s := range segments[:len(segments)-1] {
		seal := frameHeader{synced: segments[i+1].base + segmentHeaderSize}
		if err := s.write(seal.appendTo(nil, l.salt, s.end())); err != nil {
			return err
		}
		if err := s.file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// Trim implements [store.Log]. It deletes the segments before the one in which
// pos falls, as far as they have been synced. A failure is not sticky.
//
// The deletions need no sync. Replay ignores whatever a power cut brings back
// from before its starting point, and the next Trim deletes that again.
func (l *Log) Trim(pos store.Position) error {
	l.mu.Lock()
	// Before Replay and after Close synced is zero, so nothing is deleted.
	keep, _ := slices.BinarySearch(l.bases, int64(min(pos, store.Position(l.synced))))
	old := slices.Clone(l.bases[:max(keep-1, 0)])
	l.mu.Unlock()

	for _, base := range old {
		if err := l.fs.Remove(l.path(base)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return l.ioError("trim", err)
		}
		l.mu.Lock()
		if l.bases[0] == base {
			l.bases = l.bases[1:]
		}
		l.mu.Unlock()
	}
	return nil
}

// Close implements [store.Log]. A log that has failed is released without a
// sync, and returns its failure.
func (l *Log) Close() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	err := l.sync()

	l.mu.Lock()
	segments := l.open
	l.open, l.buf, l.synced, l.err = nil, nil, 0, errClosed
	l.mu.Unlock()

	if len(segments) == 0 {
		return nil // never replayed, or closed already
	}
	if err == nil {
		// This keeps the last marker through a power cut.
		if err = segments[len(segments)-1].file.Sync(); err != nil {
			err = l.ioError("sync", err)
		}
	}
	for _, s := range segments {
		err = cmp.Or(err, s.file.Close())
	}
	return err
}

func (l *Log) active() *segment { return l.open[len(l.open)-1] }

func (l *Log) path(base int64) string { return l.fs.PathJoin(l.dir, segmentName(base)) }

// fail makes the log's first failure permanent: after a failed fsync the kernel
// may drop the pages and let the next one succeed.
func (l *Log) fail(verb string, err error) error {
	if l.err == nil {
		l.err = l.ioError(verb, err)
	}
	return l.err
}

func (l *Log) ioError(verb string, err error) error {
	return fmt.Errorf("cannot %s the log in %q: %w: check the disk and its free space, then restart", verb, l.dir, err)
}
