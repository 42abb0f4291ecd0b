package space

import (
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// preallocate reports whether it got size bytes for f without writing them. It
// counts the file's blocks, since a file system may agree and reserve nothing.
func preallocate(f vfs.File, size int64) bool {
	var stat syscall.Stat_t
	return f.Fd() != vfs.InvalidFd && f.Preallocate(0, size) == nil &&
		syscall.Fstat(int(f.Fd()), &stat) == nil && stat.Blocks*512 >= size
}
