package space

import (
	"io"
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

const retryPause = 100 * time.Millisecond

// Patient returns the file system for a user that cannot survive a full disk. A
// change that finds no room gives up the ballast, then waits until it succeeds or
// Stop is called.
//
// A sync is not retried, whatever its error: the kernel may have dropped the
// pages, and would let the second one succeed.
func (g *Guard) Patient() vfs.FS { return patientFS{g.fs, g} }

// Stop ends all waiting, now and later. A change that still finds no room once
// the ballast is gone then returns its error.
func (g *Guard) Stop() { g.stop.Do(func() { close(g.stopped) }) }

func (g *Guard) retry(change func() error) error {
	err := change()
	for pauses := 0; datadir.IsFull(err); pauses++ {
		g.NoSpace()
		if err = change(); !datadir.IsFull(err) {
			break
		}
		if pauses == 0 {
			g.log.Warn("the disk is full: a write is waiting until some space is freed", "dir", g.dir)
		}
		select {
		case <-g.stopped:
			return err
		case <-time.After(retryPause):
		}
		err = change()
	}
	return err
}

type patientFS struct {
	vfs.FS
	guard *Guard
}

func (p patientFS) open(change func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	if err := p.guard.retry(func() (err error) { file, err = change(); return err }); err != nil {
		return nil, err
	}
	return patientFile{file, p.guard}, nil
}

func (p patientFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return p.open(func() (vfs.File, error) { return p.FS.Create(name, c) })
}

func (p patientFS) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return p.open(func() (vfs.File, error) { return p.FS.OpenReadWrite(name, c, opts...) })
}

// ReuseForWrite takes two steps, so that a retry does not repeat the first.
func (p patientFS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	if err := p.Rename(from, to); err != nil {
		return nil, err
	}
	return p.OpenReadWrite(to, c)
}

func (p patientFS) Link(from, to string) error {
	return p.guard.retry(func() error { return p.FS.Link(from, to) })
}

func (p patientFS) Rename(from, to string) error {
	return p.guard.retry(func() error { return p.FS.Rename(from, to) })
}

// Remove waits too: on a copy-on-write file system even that takes room.
func (p patientFS) Remove(name string) error {
	return p.guard.retry(func() error { return p.FS.Remove(name) })
}

func (p patientFS) RemoveAll(name string) error {
	return p.guard.retry(func() error { return p.FS.RemoveAll(name) })
}

func (p patientFS) MkdirAll(dir string, perm os.FileMode) error {
	return p.guard.retry(func() error { return p.FS.MkdirAll(dir, perm) })
}

func (p patientFS) Lock(name string) (lock io.Closer, err error) {
	err = p.guard.retry(func() (err error) { lock, err = p.FS.Lock(name); return err })
	return lock, err
}

func (p patientFS) Unwrap() vfs.FS { return p.FS }

type patientFile struct {
	vfs.File
	guard *Guard
}

func (f patientFile) Write(p []byte) (done int, err error) {
	err = f.guard.retry(func() error {
		n, err := f.File.Write(p[done:])
		done += n
		return err
	})
	return done, err
}

func (f patientFile) WriteAt(p []byte, offset int64) (done int, err error) {
	err = f.guard.retry(func() error {
		n, err := f.File.WriteAt(p[done:], offset+int64(done))
		done += n
		return err
	})
	return done, err
}

// Preallocate is only advice, and not worth the ballast.
func (f patientFile) Preallocate(offset, length int64) error {
	if err := f.File.Preallocate(offset, length); !datadir.IsFull(err) {
		return err
	}
	return nil
}
