package space

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Require fails if the file system that holds a directory, or would hold it, has less room than
// some bytes. One that cannot say how full it is passes.
func Require(fs vfs.FS, dir string, bytes int64) error {
	existing := dir
	for existing != fs.PathDir(existing) {
		if _, err := fs.Stat(existing); err == nil {
			break
		}
		existing = fs.PathDir(existing)
	}
	usage, err := fs.GetDiskUsage(existing)
	if err != nil || usage.AvailBytes >= uint64(max(bytes, 0)) {
		return nil //nolint:nilerr // writing will show
	}
	const mebibyte = 1 << 20
	return fmt.Errorf("it needs about %.1f MiB, and the file system of %q has %.1f MiB free; free some space there, or choose another place",
		float64(bytes)/mebibyte, dir, float64(usage.AvailBytes)/mebibyte)
}
