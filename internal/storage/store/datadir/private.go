package datadir

import (
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// WritePrivate replaces a file in dataDir, whole and durably, with one that only its owner
// may read. It works in a private directory, because vfs creates files that all may read,
// and whoever opened this one before its chmod could go on reading.
func WritePrivate(fs vfs.FS, dataDir, name, text string) error {
	if err := MakeDir(fs, dataDir); err != nil {
		return err
	}
	path := fs.PathJoin(dataDir, name)
	private := path + ".tmp"
	if err := fs.MkdirAll(private, 0o700); err != nil {
		return err
	}
	draft := fs.PathJoin(private, name)
	if err := writeDraft(fs, draft, text); err != nil {
		return err
	}
	if err := fs.Rename(draft, path); err != nil {
		return err
	}
	if err := fs.Remove(private); err != nil {
		return err
	}
	return SyncDir(fs, dataDir)
}

func writeDraft(fs vfs.FS, path, text string) error {
	f, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if f.Fd() != vfs.InvalidFd { // a file in memory has no mode
		err = os.Chmod(path, 0o600)
	}
	if err == nil {
		_, err = f.Write([]byte(text))
	}
	if err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	return err
}
