package datadir

import (
	"errors"
	"os"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// MakeDir creates path and any missing parents, private to their owner, so that
// they survive a power cut.
func MakeDir(fs vfs.FS, path string) error {
	if err := fs.MkdirAll(path, 0o700); err != nil {
		return err
	}
	// Every ancestor is synced, new or not: an earlier process may have created
	// it and died before its own sync.
	for parent := fs.PathDir(path); parent != path; path, parent = parent, fs.PathDir(parent) {
		if err := SyncDir(fs, parent); err != nil && !notOurs(err) {
			return err
		}
	}
	return nil
}

// notOurs reports whether err comes from an ancestor that the process may only
// pass through, or whose file system cannot be written at all.
func notOurs(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) ||
		errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL)
}

// SyncDir makes the creations, renames and removals in a directory survive a
// power cut.
func SyncDir(fs vfs.FS, path string) error {
	d, err := fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
