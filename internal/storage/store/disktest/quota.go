package disktest

import (
	"os"
	"path"
	"strings"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// QuotaFS is a disk of limited size, which behaves like a real one as it fills:
// a write stores the bytes that fit and fails with ENOSPC, no file can be created
// once it is full, and a removed file takes room until it is closed. Only the
// lengths of files count. It is safe for concurrent use.
type QuotaFS struct {
	vfs.FS

	mu          sync.Mutex // guards the fields below, and every inode
	limit, used int64
	inodes      map[string]*inode
}

type inode struct {
	size int64
	refs int // names and open files
}

// NewQuotaFS limits fs, which is a [vfs.MemFS] or wraps one, to limit bytes. The
// files already there count. Later changes must go through the result.
func NewQuotaFS(fs vfs.FS, limit int64) *QuotaFS {
	q := &QuotaFS{FS: fs, limit: limit, inodes: map[string]*inode{}}
	q.adopt(vfs.Root(fs).(*vfs.MemFS), "/")
	return q
}

func (q *QuotaFS) adopt(mem *vfs.MemFS, name string) {
	if info, err := mem.Stat(name); err == nil && !info.IsDir() {
		q.inodes[name] = &inode{size: info.Size(), refs: 1}
		q.used += info.Size()
		return
	}
	children, _ := mem.List(name)
	for _, child := range children {
		q.adopt(mem, path.Join(name, child))
	}
}

// SetLimit resizes the disk. A limit below what is in use leaves it full.
func (q *QuotaFS) SetLimit(limit int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
}

// GetDiskUsage implements [vfs.FS].
func (q *QuotaFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return vfs.DiskUsage{AvailBytes: uint64(q.avail()), TotalBytes: uint64(q.limit), UsedBytes: uint64(q.used)}, nil
}

// Unwrap implements [vfs.FS].
func (q *QuotaFS) Unwrap() vfs.FS { return q.FS }

// Create implements [vfs.FS].
func (q *QuotaFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	if q.full() {
		return nil, noSpace("open", name)
	}
	f, err := q.FS.Create(name, c)
	if err == nil {
		q.bind(name, new(inode))
	}
	return q.wrap(name, f, err)
}

// Open implements [vfs.FS].
func (q *QuotaFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := q.FS.Open(name, opts...)
	return q.wrap(name, f, err)
}

// OpenReadWrite implements [vfs.FS].
func (q *QuotaFS) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	if q.lookup(name) == nil {
		return q.Create(name, c)
	}
	f, err := q.FS.OpenReadWrite(name, c, opts...)
	return q.wrap(name, f, err)
}

// ReuseForWrite implements [vfs.FS].
func (q *QuotaFS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	if err := q.Rename(from, to); err != nil {
		return nil, err
	}
	return q.OpenReadWrite(to, c)
}

// Link implements [vfs.FS].
func (q *QuotaFS) Link(from, to string) error {
	err := q.FS.Link(from, to)
	if err == nil {
		q.bind(to, q.lookup(from))
	}
	return err
}

// Rename implements [vfs.FS].
func (q *QuotaFS) Rename(from, to string) error {
	err := q.FS.Rename(from, to)
	if err == nil && clean(from) != clean(to) {
		for rest, n := range q.under(from) {
			q.bind(to+rest, n)
			q.bind(from+rest, nil)
		}
	}
	return err
}

// Remove implements [vfs.FS].
func (q *QuotaFS) Remove(name string) error {
	err := q.FS.Remove(name)
	if err == nil {
		q.bind(name, nil)
	}
	return err
}

// RemoveAll implements [vfs.FS].
func (q *QuotaFS) RemoveAll(name string) error {
	err := q.FS.RemoveAll(name)
	if err == nil {
		for rest := range q.under(name) {
			q.bind(name+rest, nil)
		}
	}
	return err
}

func clean(name string) string { return path.Join("/", name) }

func noSpace(op, name string) error { return &os.PathError{Op: op, Path: name, Err: syscall.ENOSPC} }

func (q *QuotaFS) avail() int64 { return max(q.limit-q.used, 0) }

func (q *QuotaFS) full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.avail() == 0
}

func (q *QuotaFS) lookup(name string) *inode {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inodes[clean(name)]
}

// under returns the files at or below name, by the rest of their paths.
func (q *QuotaFS) under(name string) map[string]*inode {
	q.mu.Lock()
	defer q.mu.Unlock()
	found := map[string]*inode{}
	for full, n := range q.inodes {
		if rest, ok := strings.CutPrefix(full, clean(name)); ok && (rest == "" || rest[0] == '/') {
			found[rest] = n
		}
	}
	return found
}

// bind makes name refer to n, or to nothing.
func (q *QuotaFS) bind(name string, n *inode) {
	q.mu.Lock()
	defer q.mu.Unlock()
	name = clean(name)
	old := q.inodes[name]
	if delete(q.inodes, name); n != nil {
		q.inodes[name] = n
		n.refs++
	}
	if old != nil {
		q.unref(old)
	}
}

func (q *QuotaFS) unref(n *inode) {
	if n.refs--; n.refs == 0 {
		q.used -= n.size
	}
}

func (q *QuotaFS) wrap(name string, f vfs.File, err error) (vfs.File, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := q.inodes[clean(name)]
	if err != nil || n == nil {
		return f, err
	}
	n.refs++
	return &quotaFile{File: f, fs: q, name: name, inode: n}, nil
}

type quotaFile struct {
	vfs.File
	fs     *QuotaFS
	name   string
	inode  *inode
	offset int64
}

func (f *quotaFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	f.offset += int64(n)
	return n, err
}

func (f *quotaFile) Write(p []byte) (int, error) {
	n, err := f.write(p, f.offset, f.File.Write)
	f.offset += int64(n)
	return n, err
}

func (f *quotaFile) WriteAt(p []byte, offset int64) (int, error) {
	return f.write(p, offset, func(p []byte) (int, error) { return f.File.WriteAt(p, offset) })
}

// write charges for the bytes that fit before it writes them, so that no lock is
// held across a write that the test has made slow. One that fails keeps its charge.
func (f *quotaFile) write(p []byte, offset int64, write func([]byte) (int, error)) (n int, err error) {
	f.fs.mu.Lock()
	fits := min(int64(len(p)), max(f.inode.size+f.fs.avail()-offset, 0))
	if growth := offset + fits - f.inode.size; fits > 0 && growth > 0 {
		f.inode.size += growth
		f.fs.used += growth
	}
	f.fs.mu.Unlock()
	if fits > 0 {
		n, err = write(p[:fits])
	}
	if err == nil && n < len(p) {
		err = noSpace("write", f.name)
	}
	return n, err
}

func (f *quotaFile) Close() error {
	f.fs.mu.Lock()
	f.fs.unref(f.inode)
	f.fs.mu.Unlock()
	return f.File.Close()
}
