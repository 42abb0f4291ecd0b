// Package spill is the disk buffer: streams of bytes that overflow from memory
// into a bounded set of files. Nothing is synced, and nothing outlives the process.
//
// A [Buffer] is safe for concurrent use. Each [Stream] has one caller at a time.
//
// It is a pool of 8 KiB blocks, and freeing a block is all the reclaiming there is. So its size is
// exact, and it needs no index and no room for compaction. The price is a copy of a message for each
// queue, and that it is read and written on the event loop.
package spill

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/fdcache"
)

const (
	filePrefix = "holdfast-buffer-"
	fileSuffix = ".spill"
	lockName   = "holdfast-buffer.lock"

	maxOpenFiles = 16

	// errorPause is how long the buffer counts as full after a failed write.
	errorPause = time.Second
)

// Buffer is a directory of blocks, which its streams share.
type Buffer struct {
	fs      vfs.FS
	dir     string
	dirLock io.Closer
	handles *fdcache.Cache // by file number
	blocks  int64          // how many there may be
	opened  time.Time

	used    atomic.Int64 // in blocks
	resume  atomic.Int64 // the end of the pause after an error, as time since opened
	streams atomic.Uint32

	// mu guards the fields below. It is held to remove a file, and is a channel so
	// that testing/synctest sees its waiters as blocked.
	mu     chan struct{}
	files  []blockSet // the blocks in use, by file number
	lowest int        // no file before this one has a free block
	closed bool
}

// Open creates and locks dir, and deletes the files that an earlier buffer left
// in it, and no others. The new files will total at most maxSize bytes.
func Open(fs vfs.FS, dir string, maxSize int64) (*Buffer, error) {
	b := &Buffer{fs: fs, dir: dir, blocks: min(max(maxSize, 0)/blockSize, maxBlocks), opened: time.Now(), mu: make(chan struct{}, 1)}
	b.handles = fdcache.New(maxOpenFiles, func(file int64) (vfs.File, error) {
		return fs.OpenReadWrite(b.path(file), vfs.WriteCategoryUnspecified)
	})
	err := fs.MkdirAll(dir, 0o700)
	if err != nil {
		return nil, b.unusable(err)
	}
	if b.dirLock, err = fs.Lock(fs.PathJoin(dir, lockName)); datadir.IsLocked(err) {
		return nil, fmt.Errorf("disk buffer directory %q is locked by another holdfast process: stop that one, or give each a directory of its own", dir)
	} else if err != nil {
		return nil, b.unusable(err)
	}
	if err := b.wipe(); err != nil {
		b.dirLock.Close()
		return nil, err
	}
	return b, nil
}

// Close removes the buffer's files, and with them what the streams had on disk.
// The empty lock file stays: removing it would let two processes lock one each.
func (b *Buffer) Close() error {
	b.lock()
	defer b.unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	b.handles.Close()
	return cmp.Or(b.wipe(), b.dirLock.Close())
}

// Used returns the bytes of the blocks in use. It takes no lock.
func (b *Buffer) Used() int64 { return b.used.Load() * blockSize }

// Capacity returns the most that Used can be.
func (b *Buffer) Capacity() int64 { return b.blocks * blockSize }

// Free returns the room that is left, which is none for a second after a write
// has failed. It takes no lock.
func (b *Buffer) Free() int64 {
	if resume := b.resume.Load(); resume != 0 && int64(time.Since(b.opened)) < resume {
		return 0
	}
	return b.Capacity() - b.Used()
}

func (b *Buffer) lock()   { b.mu <- struct{}{} }
func (b *Buffer) unlock() { <-b.mu }

func (b *Buffer) wipe() error {
	names, err := b.fs.List(b.dir)
	if err != nil {
		return b.unusable(err)
	}
	for _, name := range names {
		if !isFileName(name) {
			continue
		}
		if err := b.fs.Remove(b.fs.PathJoin(b.dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return b.unusable(err)
		}
	}
	return nil
}

func (b *Buffer) unusable(err error) error {
	// The bare cause is enough, and keeps an unquoted path out of the line.
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot use disk buffer directory %q: %w: check its permissions and its disk, or choose another directory", b.dir, err)
}

func (b *Buffer) path(file int64) string { return b.fs.PathJoin(b.dir, fileName(file)) }

func fileName(file int64) string { return fmt.Sprintf("%s%08d%s", filePrefix, file, fileSuffix) }

func isFileName(name string) bool {
	n, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, filePrefix), fileSuffix), 10, 32)
	return err == nil && name == fileName(int64(n))
}
