package sim

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"path"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// sector is what a disk writes whole or not at all. It is small, like the segments.
const sector = 128

type file struct {
	data []byte
	// synced is data as it was at the last sync. They share memory until a byte of it is replaced.
	synced []byte
}

func newFile(data []byte) *file { return &file{data: data, synced: data} }

// afterPowerCut returns what is synced, with the later sectors that are spared. Those before
// them that are not spared read as zeros.
func (f *file) afterPowerCut(spared func() bool) *file {
	if bytes.Equal(f.data, f.synced) {
		return newFile(f.data)
	}
	left := bytes.Clone(f.synced)
	for from := 0; from < len(f.data); from += sector {
		to := min(from+sector, len(f.data))
		changed := to > len(f.synced) || !bytes.Equal(f.data[from:to], f.synced[from:to])
		if changed && spared() {
			left = append(left, make([]byte, max(to-len(left), 0))...)
			copy(left[from:], f.data[from:to])
		}
	}
	return newFile(left)
}

// logDir is the one directory of a disk.
const logDir = "/log"

// diskFS is a disk as a file system, with as much of one as the log uses. Pebble's own cannot
// serve, since its power cuts follow the order of a map, and so do not repeat.
type diskFS struct {
	vfs.FS
	*disk
	// syncing is called before anything is made to last. The log's locks are held.
	syncing func()
}

func (diskFS) PathJoin(elem ...string) string     { return path.Join(elem...) }
func (diskFS) PathDir(name string) string         { return path.Dir(name) }
func (diskFS) PathBase(name string) string        { return path.Base(name) }
func (diskFS) MkdirAll(string, fs.FileMode) error { return nil }
func (d diskFS) List(string) ([]string, error)    { return d.logFiles(), nil }

func (d diskFS) OpenDir(name string) (vfs.File, error) {
	return &openDir{fs: d, isLog: name == logDir}, nil
}

func (d diskFS) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	if d.full {
		return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOSPC}
	}
	d.files[path.Base(name)] = new(file)
	return d.Open(name)
}

func (d diskFS) Open(name string, _ ...vfs.OpenOption) (vfs.File, error) {
	f := d.files[path.Base(name)]
	if f == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return &openFile{fs: d, file: f}, nil
}

func (d diskFS) OpenReadWrite(name string, c vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	if d.files[path.Base(name)] == nil {
		return d.Create(name, c)
	}
	return d.Open(name)
}

func (d diskFS) Stat(name string) (vfs.FileInfo, error) {
	f, err := d.Open(name)
	if err != nil {
		return nil, err
	}
	return f.Stat()
}

func (d diskFS) Remove(name string) error {
	_, err := d.Open(name)
	delete(d.files, path.Base(name))
	return err
}

func (d diskFS) Rename(from, to string) error {
	f := d.files[path.Base(from)]
	if err := d.Remove(from); err != nil {
		return err
	}
	d.files[path.Base(to)] = f
	return nil
}

type openDir struct {
	vfs.File
	fs    diskFS
	isLog bool
}

func (*openDir) Close() error { return nil }

func (d *openDir) Sync() error {
	if d.isLog {
		d.fs.syncing()
		d.fs.listed = maps.Clone(d.fs.files)
	}
	return nil
}

type openFile struct {
	vfs.File
	*file
	fs     diskFS
	offset int64
}

func (*openFile) Close() error                  { return nil }
func (f *openFile) Stat() (vfs.FileInfo, error) { return fileInfo{size: int64(len(f.data))}, nil }

func (f *openFile) Sync() error {
	f.fs.syncing()
	f.synced = f.data
	return nil
}

func (f *openFile) Read(p []byte) (int, error) {
	n, err := f.ReadAt(p, f.offset)
	f.offset += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (f *openFile) ReadAt(p []byte, offset int64) (int, error) {
	n := copy(p, f.data[min(int(offset), len(f.data)):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *openFile) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.offset)
	f.offset += int64(n)
	return n, err
}

func (f *openFile) WriteAt(p []byte, offset int64) (n int, err error) {
	at := int(offset)
	if room := (len(f.data)+sector-1)/sector*sector - at; f.fs.full && room < len(p) {
		p, err = p[:max(room, 0)], syscall.ENOSPC
	}
	if len(p) == 0 {
		return 0, err
	}
	if at < len(f.synced) {
		f.synced = bytes.Clone(f.synced)
	}
	f.data = append(f.data, make([]byte, max(at+len(p)-len(f.data), 0))...)
	return copy(f.data[at:], p), err
}

type fileInfo struct {
	vfs.FileInfo
	size int64
}

func (i fileInfo) Size() int64 { return i.size }
