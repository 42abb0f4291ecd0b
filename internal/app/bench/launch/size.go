package launch

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// DiskUsed returns the bytes that the files under dir take. A file counts for its
// length or its blocks, whichever is more, so that neither holes nor preallocation
// flatter it. A running broker may add and remove files meanwhile.
func DiskUsed(dir string) (total int64, err error) {
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				total += max(info.Size(), allocated(info))
			}
		}
		if errors.Is(err, fs.ErrNotExist) && path != dir {
			return nil
		}
		return err
	})
	return total, err
}
