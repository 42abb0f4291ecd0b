// Package filelog implements [store.Log] as a directory of checksummed segment
// files.
//
// After a crash the log opens unaided, with every synced batch and a prefix of
// the rest. Damage to synced data is an error that names the file, the offset
// and a remedy.
//
// A write that finds the disk full does not stop the log. Markers and seals are
// then left out, so until the next batch is appended, damage to the last ones
// would pass for a torn tail.
//
// Append has one caller at a time; the other methods may run beside it, and
// Append never waits for their reads or syncs. The file system must therefore
// allow a file to be written while it is being synced, as [vfs.Default] and
// [vfs.MemFS] do. The caller keeps other processes out of the directory.
package filelog

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/fdcache"
)

const (
	defaultSegmentSize = 16 << 20

	// maxWrite bounds the write buffer. A larger batch goes out in pieces of
	// this size, which costs less than a second copy of it in memory.
	maxWrite = 4 << 20

	// maxCopied is the size of batch past which a copy costs more than writing from two places.
	maxCopied = 16 << 10

	// maxReaders bounds the files that are open for ReadAt.
	maxReaders = 16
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

// Log is a [store.Log] in files. It holds one file open, one more for each
// segment filled since the last Sync, and up to 16 for reading.
type Log struct {
	fs          vfs.FS
	dir         string
	logger      *slog.Logger
	salt        salt // fixed by Replay
	segmentSize atomic.Int64
	table       table
	readers     *fdcache.Cache // by base

	syncMu lock // held across a whole Sync; taken before mu

	mu       lock       // guards the fields below; never held across an fsync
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

// Open finds the log in dir, which it creates if need be. It reads no segment:
// that is left to [Log.Replay].
func Open(fs vfs.FS, dir string, opts Options) (*Log, error) {
	l := &Log{
		fs: fs, dir: dir, logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		syncMu: make(lock, 1), mu: make(lock, 1), err: errNotReplayed,
	}
	l.SetSegmentSize(cmp.Or(opts.SegmentSize, defaultSegmentSize))
	l.readers = fdcache.New(maxReaders, func(base int64) (vfs.File, error) { return fs.Open(l.path(base)) })
	if err := datadir.MakeDir(fs, dir); err != nil {
		return nil, l.ioError("create", err)
	}
	names, err := fs.List(dir)
	if err != nil {
		return nil, l.ioError("list", err)
	}
	slices.Sort(names)
	for _, name := range names {
		base, ok := parseSegmentName(name)
		if !ok {
			continue
		}
		info, err := fs.Stat(l.path(base))
		if err != nil {
			return nil, l.ioError("list", err)
		}
		l.table.set(extent{base, base + info.Size(), info.Size()})
	}
	return l, nil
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
	segments, end, dirStale := l.open, l.active().end, l.dirStale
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
	if err == nil && !l.active().finished {
		err = unlessFull(l.extend(nil))
	}
	if err != nil {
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
		n, err := s.file.Write(seal.appendTo(nil, l.salt, s.base+s.size))
		s.size += int64(n)
		l.publish(s)
		if unlessFull(err) != nil {
			return err
		}
		if err := s.file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// Close implements [store.Log]. A log that has failed is released without a
// sync, and returns its failure.
func (l *Log) Close() error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	err := l.sync()
	l.readers.Close()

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
