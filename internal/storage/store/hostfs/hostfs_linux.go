package hostfs

import (
	"os"
	"syscall"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

func native() vfs.FS { return yieldingFS{vfs.Default} }

type yieldingFS struct{ vfs.FS }

func (y yieldingFS) Unwrap() vfs.FS { return y.FS }

func (y yieldingFS) Create(name string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return yielding(y.FS.Create(name, c))
}

func (y yieldingFS) ReuseForWrite(from, to string, c vfs.DiskWriteCategory) (vfs.File, error) {
	return yielding(y.FS.ReuseForWrite(from, to, c))
}

func (y yieldingFS) OpenReadWrite(name string, c vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	return yielding(y.FS.OpenReadWrite(name, c, opts...))
}

func (y yieldingFS) OpenDir(name string) (vfs.File, error) { return yielding(y.FS.OpenDir(name)) }

// Remove leaves directories, and the wording of errors, to the plain file system.
func (y yieldingFS) Remove(name string) error {
	here := unix.AT_FDCWD
	path, err := unix.BytePtrFromString(name)
	if err == nil && longCall(unix.SYS_UNLINKAT, uintptr(here), uintptr(unsafe.Pointer(path))) == 0 {
		return nil
	}
	return y.FS.Remove(name)
}

// osFile is what the files of [vfs.Default] have from [os.File].
type osFile interface {
	vfs.File
	syscall.Conn
	Name() string
}

type yieldingFile struct{ osFile }

func yielding(f vfs.File, err error) (vfs.File, error) {
	if file, ok := f.(osFile); ok && err == nil {
		return yieldingFile{file}, nil
	}
	return f, err
}

// WriteBoth implements [Gatherer]. It leaves what one writev does not take, and the
// wording of errors, to Write.
func (f yieldingFile) WriteBoth(head, body []byte) (n int, err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	_ = raw.Control(func(fd uintptr) { // a file that is closed fails below
		if wrote, err := unix.Writev(int(fd), [][]byte{head, body}); err == nil {
			n = wrote
		}
	})
	for _, rest := range [][]byte{head[min(n, len(head)):], body[max(n-len(head), 0):]} {
		if len(rest) == 0 {
			continue
		}
		wrote, err := f.Write(rest)
		n += wrote
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

func (f yieldingFile) Sync() error     { return f.sync(unix.SYS_FSYNC) }
func (f yieldingFile) SyncData() error { return f.sync(unix.SYS_FDATASYNC) }

func (f yieldingFile) sync(call uintptr) error {
	errno := unix.EINTR
	raw, err := f.SyscallConn()
	for err == nil && errno == unix.EINTR {
		err = raw.Control(func(fd uintptr) { errno = longCall(call, fd, 0) })
	}
	if err == nil && errno != 0 {
		err = errno
	}
	if err != nil {
		return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}

// longCall makes a system call, while other goroutines run in its place. The stack
// must not grow between the runtime's two functions.
//
//go:nosplit
//go:norace
//go:uintptrescapes
func longCall(call, a, b uintptr) unix.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(call, a, b, 0, 0, 0, 0)
	exitsyscall()
	return errno
}

// The runtime keeps these two names for outside use: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
