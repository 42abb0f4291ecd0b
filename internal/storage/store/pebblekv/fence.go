package pebblekv

import (
	"errors"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// fence is the file system that Pebble sees. It never reports a failed write.
//
// Pebble answers one by exiting (log, MANIFEST), panicking (log rotation,
// directory sync) or retrying without pause (flush, compaction). So the fence
// takes the error itself, and from then on drops every change and claims
// success. The disk is left as if the process had been killed at that moment,
// which Pebble recovers from, and [KV] checks the fence before it reports any
// success of its own.
type fence struct {
	vfs.FS
	kv *KV
}

// do runs a change unless the store has failed, and reports whether it worked.
func (f fence) do(change func() error) bool {
	if f.kv.failure() != nil {
		return false
	}
	err := change()
	if err != nil {
		f.kv.fail(f.kv.ioError(err))
	}
	return err == nil
}

// open runs a change that yields a file.
func (f fence) open(name string, change func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	if !f.do(func() (err error) { file, err = change(); return err }) {
		file = vfs.NewMemFile(nil) // never written, since the store has failed
	}
	return fencedFile{file, f, f.PathBase(name)}, nil
}

// order syncs the directory ahead of a change to the marker that names the
// current MANIFEST. Pebble creates a MANIFEST, creates its marker and removes
// the old marker under a single sync, and a power cut that kept only a later
// step would leave a store that cannot open.
func (f fence) order(name string) {
	if strings.HasPrefix(f.PathBase(name), "marker.manifest.") {
		f.do(func() error { return datadir.SyncDir(f.FS, f.PathDir(name)) })
	}
}

func (f fence) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	f.order(name)
	f.kv.usage.remove(f.PathBase(name))
	return f.open(name, func() (vfs.File, error) { return f.FS.Create(name, c) })
}

func (f fence) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return f.open(name, func() (vfs.File, error) { return f.FS.OpenReadWrite(name, c, opts...) })
}

func (f fence) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return f.open(to, func() (vfs.File, error) { return f.FS.ReuseForWrite(from, to, c) })
}

func (f fence) OpenDir(name string) (vfs.File, error) {
	return f.open(name, func() (vfs.File, error) { return f.FS.OpenDir(name) })
}

func (f fence) Link(from, to string) error {
	f.do(func() error { return f.FS.Link(from, to) })
	return nil
}

func (f fence) Rename(from, to string) error {
	if f.do(func() error { return f.FS.Rename(from, to) }) {
		f.kv.usage.add(f.PathBase(to), f.kv.usage.remove(f.PathBase(from)))
	}
	return nil
}

func (f fence) Remove(name string) error {
	f.order(name)
	f.do(func() error {
		if err := f.FS.Remove(name); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		f.kv.usage.remove(f.PathBase(name))
		return nil
	})
	return nil
}

func (f fence) RemoveAll(name string) error {
	f.do(func() error { return f.FS.RemoveAll(name) })
	return nil
}

// List is fenced too. It is the one read that can fail Pebble's Open after a
// compaction has started, and that compaction then panics.
func (f fence) List(dir string) (names []string, _ error) {
	f.do(func() (err error) { names, err = f.FS.List(dir); return err })
	return names, nil
}

// GetDiskUsage declines. Pebble asks only to pace deletions, which is off.
func (fence) GetDiskUsage(string) (vfs.DiskUsage, error) { return vfs.DiskUsage{}, vfs.ErrUnsupported }

func (f fence) Unwrap() vfs.FS { return f.FS }

type fencedFile struct {
	vfs.File
	fence fence
	name  string
}

func (f fencedFile) Write(p []byte) (int, error) {
	if f.fence.do(func() error { _, err := f.File.Write(p); return err }) {
		f.fence.kv.usage.add(f.name, int64(len(p)))
	}
	return len(p), nil
}

func (f fencedFile) WriteAt(p []byte, offset int64) (int, error) {
	f.fence.do(func() error { _, err := f.File.WriteAt(p, offset); return err })
	return len(p), nil
}

func (f fencedFile) Sync() error {
	f.fence.do(f.File.Sync)
	return nil
}

func (f fencedFile) SyncData() error {
	f.fence.do(f.File.SyncData)
	return nil
}

func (f fencedFile) SyncTo(length int64) (full bool, _ error) {
	f.fence.do(func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, nil
}

// Preallocate does nothing: with an update every few seconds, reserving space
// would only make a small store large.
func (fencedFile) Preallocate(_, _ int64) error { return nil }

func (f fencedFile) Close() error {
	if err := f.File.Close(); err != nil {
		f.fence.kv.fail(f.fence.kv.ioError(err))
	}
	return nil
}
