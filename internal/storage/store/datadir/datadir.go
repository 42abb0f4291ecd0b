// Package datadir creates, locks and versions the broker's data directory.
//
// At most one process holds a directory, and its lock dies with it. A directory
// in a newer format is refused untouched. A crash at any point of [Open] leaves
// a directory that opens again. A [Dir] is safe for concurrent use, Close aside.
package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	lockName   = "LOCK"
	formatName = "FORMAT"
	tempName   = "FORMAT.tmp"
	logName    = "log"
	kvName     = "kv"

	// The FORMAT file is one line: formatPrefix and a decimal version.
	formatPrefix  = "holdfast data format "
	formatVersion = 1
)

// Dir is a locked data directory.
type Dir struct {
	fs   vfs.FS
	path string
	lock io.Closer
}

// Open locks the data directory at path, creating it if need be. Each error is
// one line with a cause and a remedy.
func Open(fs vfs.FS, path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("the data directory's path is empty: name one with --data-dir")
	}
	d := &Dir{fs: fs, path: filepath.Clean(path)}
	if err := MakeDir(fs, d.path); err != nil {
		return nil, d.unusable(err)
	}
	// Taking the lock writes a file, which a refused directory must be spared.
	if _, err := d.checkFormat(); err != nil {
		return nil, err
	}
	lock, err := fs.Lock(d.join(lockName))
	if IsLocked(err) {
		return nil, fmt.Errorf("data directory %q is locked by another holdfast process: stop that one, or choose another directory with --data-dir", d.path)
	}
	if err != nil {
		return nil, d.unusable(err)
	}
	if err := d.prepare(); err != nil {
		lock.Close()
		return nil, err
	}
	d.lock = lock
	return d, nil
}

// LogDir returns the directory for the log's segments.
func (d *Dir) LogDir() string { return d.join(logName) }

// KVDir returns the directory for the key-value store.
func (d *Dir) KVDir() string { return d.join(kvName) }

// HasStore reports whether a broker has kept its store in the directory at path.
func HasStore(fs vfs.FS, path string) bool { return hasAny(fs, path, logName, kvName) }

// LacksStore reports whether path is the data directory of a broker that keeps its
// store elsewhere, or has none.
func LacksStore(fs vfs.FS, path string) bool {
	return hasAny(fs, path, formatName) && !hasAny(fs, path, logName, kvName, restoreName, repairedName)
}

func hasAny(fs vfs.FS, path string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := fs.Stat(fs.PathJoin(path, name))
		return err == nil
	})
}

// Close releases the lock. Close the log and the key-value store first.
func (d *Dir) Close() error {
	lock := d.lock
	if d.lock = nil; lock == nil {
		return nil
	}
	return lock.Close()
}

func (d *Dir) join(name string) string { return d.fs.PathJoin(d.path, name) }

// prepare leaves the locked directory with a durable FORMAT file, and proves it
// writable.
func (d *Dir) prepare() error {
	// Another process may have come and gone since the check before the lock.
	found, err := d.checkFormat()
	if err != nil {
		return err
	}
	if found {
		err = d.probe()
	} else {
		err = d.writeFormat()
	}
	if err == nil {
		err = SyncDir(d.fs, d.path)
	}
	if err != nil {
		return d.unusable(err)
	}
	return nil
}

// checkFormat reports whether the directory has been initialised, and fails if
// it holds something that this version cannot use.
func (d *Dir) checkFormat() (found bool, err error) {
	if err := d.checkFinished(); err != nil {
		return false, err
	}
	f, err := d.fs.Open(d.join(formatName))
	if errors.Is(err, os.ErrNotExist) {
		return false, d.checkUnused()
	}
	if err != nil {
		return false, d.unusable(err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 256))
	if err != nil {
		return false, d.unusable(err)
	}
	switch v := parseFormat(string(text)); {
	case v == 0:
		return false, fmt.Errorf("%q is damaged or is not holdfast's: restore it from a copy, or choose another directory with --data-dir", d.join(formatName))
	case v > formatVersion:
		return false, fmt.Errorf("data directory %q has format version %d and this holdfast reads up to version %d: run a newer holdfast, or choose another directory with --data-dir", d.path, v, formatVersion)
	}
	return true, nil
}

// parseFormat returns the version that a FORMAT file declares, or zero.
func parseFormat(text string) uint64 {
	line, _, _ := strings.Cut(text, "\n")
	number, ok := strings.CutPrefix(strings.TrimSpace(line), formatPrefix)
	v, err := strconv.ParseUint(number, 10, 32)
	if !ok || err != nil {
		return 0
	}
	return v
}

// checkUnused refuses data of unknown format. FORMAT is durable before either
// sub-directory is made, so no crash leaves one of them without it.
func (d *Dir) checkUnused() error {
	for _, name := range []string{logName, kvName} {
		_, err := d.fs.Stat(d.join(name))
		if err == nil {
			return fmt.Errorf("data directory %q holds %q but no %s file: restore that file from a copy, or choose another directory with --data-dir", d.path, name, formatName)
		}
		if !errors.Is(err, os.ErrNotExist) {
			return d.unusable(err)
		}
	}
	return nil
}

func (d *Dir) writeFormat() error {
	f, err := d.fs.Create(d.join(tempName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if _, err = fmt.Fprintf(f, "%s%d\n", formatPrefix, formatVersion); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return d.fs.Rename(d.join(tempName), d.join(formatName))
}

// probe creates a file, since locking one that exists says nothing about the
// directory's permissions. A full disk passes: the broker must start to drain it.
func (d *Dir) probe() error {
	f, err := d.fs.Create(d.join(tempName), vfs.WriteCategoryUnspecified)
	if IsFull(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), d.fs.Remove(d.join(tempName)))
}

// IsLocked tells a lock that is held, which fcntl reports as a bare EAGAIN or
// EACCES, from a lock file that cannot be opened.
func IsLocked(err error) bool {
	if _, opening := errors.AsType[*os.PathError](err); err == nil || opening {
		return false
	}
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EACCES) ||
		strings.Contains(err.Error(), "lock held by current process")
}

// IsFull reports whether err says that the disk, or the user's share of it, is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// unusable explains a failed file operation.
func (d *Dir) unusable(err error) error {
	// The bare cause is enough, and keeps an unquoted path out of the line.
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	remedy := "check the disk"
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		remedy = "move away the file that is in its path"
	case errors.Is(err, os.ErrPermission):
		remedy = "give this user read and write access to it"
	case errors.Is(err, syscall.EROFS):
		remedy = "mount it writable"
	case IsFull(err):
		remedy = "free some space"
	}
	return fmt.Errorf("cannot use data directory %q: %w: %s, or choose another directory with --data-dir", d.path, err, remedy)
}
