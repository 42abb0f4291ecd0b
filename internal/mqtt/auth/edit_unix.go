//go:build unix

package auth

import (
	"io/fs"
	"os"
	"syscall"
)

// inherit keeps a file readable by the broker when root edits it: the owner
// stays, and so does a mode that was chosen to let just a group read.
func inherit(draft *os.File, old fs.FileInfo) error {
	owner := old.Sys().(*syscall.Stat_t)
	const groupReads = 0o640
	if old.Mode().Perm() != groupReads {
		return draft.Chown(int(owner.Uid), -1)
	}
	if err := draft.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
		return err
	}
	return draft.Chmod(groupReads)
}
