package datadir

import (
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A node of a cluster keeps at most one store that it has given up, in AsideName, with a
// note of why. A crash while that is made or removed may leave part of a store in either
// place. One that lacks its log or its key-value store is damaged, and so is set aside again.
const (
	// AsideName is that sub-directory, which is a data directory too.
	AsideName = "set-aside"
	noteName  = "NOTE"
	maxNote   = 4 << 10
)

// SetAside leaves the directory with no store. That is moved to [AsideName] if keep says
// so, and otherwise deleted. What was there before is deleted.
func (d *Dir) SetAside(note string, keep bool) error {
	if err := d.RemoveAside(); err != nil {
		return err
	}
	if !keep {
		if err := d.removeStore(d.path); err != nil {
			return err
		}
	}
	aside := d.join(AsideName)
	err := d.steps(func() error { return MakeDir(d.fs, aside) }, func() error { return d.writeNote(aside, note) })
	if err != nil {
		return err
	}
	return d.Retire(AsideName)
}

func (d *Dir) writeNote(aside, note string) error {
	f, err := d.fs.Create(d.fs.PathJoin(aside, noteName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write([]byte(note[:min(len(note), maxNote)]))
	return errors.Join(err, f.Sync(), f.Close())
}

// Aside reports whether a store has been set aside, and returns as much of its note as can be read.
func (d *Dir) Aside() (note string, found bool) {
	f, err := d.fs.Open(d.fs.PathJoin(d.path, AsideName, noteName))
	if err != nil {
		return "", hasAny(d.fs, d.path, AsideName)
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, maxNote))
	return string(text), true
}

// EmptyAside deletes the store that was set aside, and leaves its note.
func (d *Dir) EmptyAside() error { return d.removeStore(d.join(AsideName)) }

// RemoveAside deletes both.
func (d *Dir) RemoveAside() error {
	return d.steps(func() error { return d.fs.RemoveAll(d.join(AsideName)) })
}

func (d *Dir) removeStore(path string) error {
	return d.steps(
		func() error { return d.fs.RemoveAll(d.fs.PathJoin(path, kvName)) },
		func() error { return d.fs.RemoveAll(d.fs.PathJoin(path, logName)) },
	)
}

// StoreSize returns the bytes of those of the store's files that can be listed.
func (d *Dir) StoreSize() (size int64) {
	for _, dir := range []string{d.LogDir(), d.KVDir()} {
		names, _ := d.fs.List(dir)
		for _, name := range names {
			if info, err := d.fs.Stat(d.fs.PathJoin(dir, name)); err == nil {
				size += info.Size()
			}
		}
	}
	return size
}

// LostKV reports whether the directory has a log, and nothing of the key-value store that
// was made before it.
func (d *Dir) LostKV() bool {
	segments, _ := d.fs.List(d.LogDir())
	files, err := d.fs.List(d.KVDir())
	return len(segments) > 0 && len(files) == 0 && (err == nil || errors.Is(err, os.ErrNotExist))
}
