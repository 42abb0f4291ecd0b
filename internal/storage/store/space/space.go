// Package space lets the broker live through a full disk.
//
// Emptying a queue takes room before it gives any back: acknowledgements go to
// the log, and a checkpoint must be written before a segment can be removed. So
// a [Guard] keeps a file of ballast, and deletes it when a write finds no room.
// A Guard is safe for concurrent use.
//
// An append that finds no space leaves the log as it was, and is retried like any batch whose
// outcome is unknown. Pebble cannot survive a failed write, so its file system waits for room instead.
package space

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	ballastName = "BALLAST"

	// unknown is the room on a file system that cannot say. Sums of it do not overflow.
	unknown = 1 << 60
)

// Guard watches the file system of one data directory.
type Guard struct {
	fs   vfs.FS
	dir  string
	path string
	log  *slog.Logger

	stopped chan struct{}
	stop    sync.Once

	// mu guards the ballast and the fields below. It is held across I/O, and is a
	// channel so that testing/synctest sees its waiters as blocked.
	mu      chan struct{}
	held    int64 // the size of the ballast
	givenUp int64 // the size of a ballast that has been deleted and not replaced
	failing bool  // a failure has been logged, and nothing has worked since
}

// New returns a guard for dir, which the caller has created and locked before it
// uses the guard. It adopts a ballast left by an earlier run. A nil log discards.
func New(fs vfs.FS, dir string, log *slog.Logger) *Guard {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	g := &Guard{
		fs: fs, dir: dir, path: fs.PathJoin(dir, ballastName), log: log,
		stopped: make(chan struct{}), mu: make(chan struct{}, 1),
	}
	if info, err := fs.Stat(g.path); err == nil {
		g.held = info.Size()
	}
	return g
}

func (g *Guard) lock()   { g.mu <- struct{}{} }
func (g *Guard) unlock() { <-g.mu }

// Check returns the bytes available, not counting the ballast. It makes a ballast
// of the given size once twice that is free, and returns zero from the moment
// one is given up until then. Twice the size of that one must be free too, or a
// smaller ballast could be made of it, and the rest would pass for new room. A
// file system that cannot say how full it is gets no ballast, and a huge number.
func (g *Guard) Check(ballast int64) (avail int64) {
	g.lock()
	defer g.unlock()
	usage, err := g.fs.GetDiskUsage(g.dir)
	if err != nil {
		return unknown
	}
	avail = int64(min(usage.AvailBytes, unknown))
	if room := avail + g.held; (g.held != ballast || g.givenUp > 0) && room/2 >= max(ballast, g.givenUp) {
		if g.note(g.replace(ballast)) && g.givenUp > 0 {
			g.givenUp = 0
			g.log.Info("the disk has room again", "dir", g.dir, "available_bytes", room-g.held)
		}
		avail = room - g.held
	}
	if g.givenUp > 0 {
		return 0
	}
	return avail
}

// NoSpace deletes the ballast, because a write has found the disk full.
func (g *Guard) NoSpace() {
	g.lock()
	defer g.unlock()
	if size := g.held; size > 0 && g.note(g.remove()) {
		g.givenUp = size
		g.log.Warn("the disk is full: using the reserve so that queues can drain", "dir", g.dir, "reserve_bytes", size)
	}
}

// note reports whether a change to the ballast worked. It logs the first of a
// run of failures.
func (g *Guard) note(err error) bool {
	if err != nil && !g.failing {
		g.log.Warn("cannot keep a reserve of disk space", "file", g.path, "error", err)
	}
	g.failing = err != nil
	return err == nil
}

func (g *Guard) remove() error {
	if err := g.fs.Remove(g.path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	g.held = 0
	return nil
}

func (g *Guard) replace(size int64) error {
	if err := g.remove(); err != nil || size <= 0 {
		return err
	}
	f, err := g.fs.Create(g.path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(f, size), f.Close()); err != nil {
		return errors.Join(err, g.remove())
	}
	g.held = size
	return nil
}

// fill makes f take size bytes of the disk. Its length reaches size last, so
// that what a crash leaves is not taken for a whole ballast.
func fill(f vfs.File, size int64) error {
	var done int64
	if preallocate(f, size) {
		done = size - 1
	}
	buf := make([]byte, min(size-done, 256<<10))
	for done < size {
		piece := buf[:min(size-done, int64(len(buf)))]
		rand.Read(piece) // so that no file system can compress or share it
		if _, err := f.WriteAt(piece, done); err != nil {
			return err
		}
		done += int64(len(piece))
	}
	return f.Sync()
}
