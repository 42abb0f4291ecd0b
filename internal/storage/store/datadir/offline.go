package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A restore or a repair builds a log and a KV in a sub-directory, since the data
// directory may be a mount point, and then moves them into place. While
// restoreName or repairedName exists, the directory does not open.
const (
	restoreName  = "restore.tmp"
	repairName   = "repair.tmp"
	repairedName = "repair.ready"
	asidePrefix  = "damaged-"
)

// Build fills the given directories, which do not exist yet, and syncs them.
type Build func(logDir, kvDir string) error

// ErrRepairUnfinished is wrapped by the error for a directory that needs [FinishRepair].
var ErrRepairUnfinished = errors.New("an unfinished repair")

func (d *Dir) checkFinished() error {
	for _, name := range []string{restoreName, repairedName} {
		switch found, err := d.has(name); {
		case err != nil:
			return d.unusable(err)
		case found && name == restoreName:
			return fmt.Errorf("data directory %q holds an unfinished restore: let it finish, or run holdfast restore again", d.path)
		case found:
			return fmt.Errorf("data directory %q holds %w: run holdfast data repair again", d.path, ErrRepairUnfinished)
		}
	}
	return nil
}

func (d *Dir) has(name ...string) (bool, error) {
	_, err := d.fs.Stat(d.join(d.fs.PathJoin(name...)))
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (d *Dir) acquire() error {
	lock, err := d.fs.Lock(d.join(lockName))
	if IsLocked(err) {
		return fmt.Errorf("data directory %q is in use by another holdfast process: stop that one first", d.path)
	}
	if err != nil {
		return d.unusable(err)
	}
	d.lock = lock
	return nil
}

// OpenExisting locks a data directory that [Open] made, and writes nothing else.
func OpenExisting(fs vfs.FS, path string) (*Dir, error) {
	d := &Dir{fs: fs, path: filepath.Clean(path)}
	found, err := d.checkFormat()
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("%q is not a holdfast data directory, as it has no %s file: name one with --data-dir", d.path, formatName)
	}
	if err := d.acquire(); err != nil {
		return nil, err
	}
	return d, nil
}

// Restore makes a data directory at path out of what build writes. path must not
// exist, or be empty but for lost+found, or hold an unfinished restore. If build
// fails, what was created is removed.
func Restore(fs vfs.FS, path string, build Build) (err error) {
	d := &Dir{fs: fs, path: filepath.Clean(path)}
	if err := d.checkVacant(); err != nil {
		return err
	}
	var created []string
	for dir := d.path; dir != fs.PathDir(dir); dir = fs.PathDir(dir) {
		if _, err := fs.Stat(dir); !errors.Is(err, os.ErrNotExist) {
			break
		}
		created = append(created, dir)
	}
	if err := MakeDir(fs, d.path); err != nil {
		return d.unusable(err)
	}
	if err := d.acquire(); err != nil {
		return err
	}
	defer d.Close()
	if err := d.checkVacant(); err != nil { // a broker may have come and gone
		return err
	}
	if err = d.restore(build); err != nil && d.clearRestore() == nil {
		// Tidying is all that is left, so its errors are not worth the first one's place.
		_ = fs.RemoveAll(d.join(restoreName))
		_ = fs.Remove(d.join(lockName))
		for _, dir := range created {
			_ = fs.Remove(dir)
		}
	}
	return err
}

func (d *Dir) checkVacant() error {
	names, err := d.fs.List(d.path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return d.unusable(err)
	}
	allowed := []string{"lost+found", lockName}
	if slices.Contains(names, restoreName) {
		allowed = append(allowed, restoreName, logName, kvName, formatName, tempName)
	}
	slices.Sort(names)
	for _, name := range names {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("data directory %q is not empty (it holds %q): move it aside, or choose a new directory with --data-dir", d.path, name)
		}
	}
	return nil
}

// clearRestore removes all that a restore has written, but for its mark.
func (d *Dir) clearRestore() error {
	for _, name := range []string{formatName, tempName, logName, kvName, d.fs.PathJoin(restoreName, logName), d.fs.PathJoin(restoreName, kvName)} {
		if err := d.fs.RemoveAll(d.join(name)); err != nil {
			return err
		}
	}
	return SyncDir(d.fs, d.path)
}

func (d *Dir) restore(build Build) error {
	stage := d.join(restoreName)
	if err := d.steps(func() error { return MakeDir(d.fs, stage) }, d.clearRestore); err != nil {
		return err
	}
	if err := build(d.fs.PathJoin(stage, logName), d.fs.PathJoin(stage, kvName)); err != nil {
		return err
	}
	return d.steps(d.move(stage, d.path, logName), d.move(stage, d.path, kvName), d.writeFormat,
		func() error { return d.fs.RemoveAll(stage) })
}

// steps runs changes in order, and syncs the directory after each.
func (d *Dir) steps(changes ...func() error) error {
	for _, change := range changes {
		err := change()
		if err == nil {
			err = SyncDir(d.fs, d.path)
		}
		if err != nil {
			return d.unusable(err)
		}
	}
	return nil
}

// move returns a step that moves name, if it exists, between directories.
func (d *Dir) move(from, to, name string) func() error {
	return func() error {
		err := d.fs.Rename(d.fs.PathJoin(from, name), d.fs.PathJoin(to, name))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return errors.Join(SyncDir(d.fs, to), SyncDir(d.fs, from))
	}
}

// Replace puts what build writes in place of the log and the KV, which it moves
// to a new sub-directory, whose path it returns. After a crash the directory is
// as it was, or refuses to open until [FinishRepair].
func (d *Dir) Replace(build Build) (aside string, err error) {
	stage := d.join(repairName)
	if err := d.steps(func() error { return d.fs.RemoveAll(stage) }); err != nil {
		return "", err
	}
	if err := build(d.fs.PathJoin(stage, logName), d.fs.PathJoin(stage, kvName)); err != nil {
		_ = d.fs.RemoveAll(stage) // or else the next repair does
		return "", err
	}
	if err := d.steps(func() error { return d.fs.Rename(stage, d.join(repairedName)) }); err != nil {
		return "", err
	}
	return d.swap()
}

// FinishRepair completes a [Dir.Replace] that was interrupted.
func FinishRepair(fs vfs.FS, path string) (aside string, err error) {
	d := &Dir{fs: fs, path: filepath.Clean(path)}
	if err := d.acquire(); err != nil {
		return "", err
	}
	defer d.Close()
	return d.swap()
}

func (d *Dir) swap() (aside string, err error) {
	for n, taken := 1, true; taken; n++ {
		name := fmt.Sprint(asidePrefix, n)
		if taken, err = d.has(name); err != nil {
			return "", d.unusable(err)
		}
		aside = d.join(name)
	}
	ready := d.join(repairedName)
	changes := []func() error{func() error { return MakeDir(d.fs, aside) }}
	for _, name := range []string{logName, kvName} {
		if waiting, err := d.has(repairedName, name); err != nil {
			return "", d.unusable(err)
		} else if waiting {
			changes = append(changes, d.move(d.path, aside, name), d.move(ready, d.path, name))
		}
	}
	return aside, d.steps(append(changes, func() error { return d.fs.RemoveAll(ready) })...)
}
