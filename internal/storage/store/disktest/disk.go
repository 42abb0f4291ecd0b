// Package disktest has simulated disks for tests: copies of one, power cuts, and
// one that fills up.
package disktest

import (
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Files is the contents of a directory, by file name.
type Files map[string][]byte

// ReadFiles returns the files in dir, which has no sub-directories.
func ReadFiles(t testing.TB, fs vfs.FS, dir string) Files {
	t.Helper()
	names, err := fs.List(dir)
	must(t, err)
	files := Files{}
	for _, name := range names {
		f, err := fs.Open(fs.PathJoin(dir, name))
		must(t, err)
		files[name], err = io.ReadAll(f)
		must(t, err)
		must(t, f.Close())
	}
	return files
}

// Names returns the names of the files, sorted.
func (files Files) Names() []string { return slices.Sorted(maps.Keys(files)) }

// Clone returns a copy that shares no memory with files.
func (files Files) Clone() Files {
	clone := Files{}
	for name, data := range files {
		clone[name] = slices.Clone(data)
	}
	return clone
}

// Mount returns a new disk that holds the files, synced, in the top-level
// directory dir.
func (files Files) Mount(t testing.TB, dir string) *vfs.MemFS {
	t.Helper()
	fs := vfs.NewCrashableMem()
	must(t, fs.MkdirAll(dir, 0o700))
	for name, data := range files {
		f, err := fs.Create(fs.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
		must(t, err)
		_, err = f.Write(slices.Clone(data))
		must(t, err)
		must(t, f.Sync())
		must(t, f.Close())
	}
	for _, name := range []string{dir, "/"} {
		d, err := fs.OpenDir(name)
		must(t, err)
		must(t, d.Sync())
		must(t, d.Close())
	}
	return fs
}

// PowerCut returns what is left of fs after a power cut that spares the given
// percentage of unsynced blocks and directory entries.
func PowerCut(fs *vfs.MemFS, percent int, seed uint64) *vfs.MemFS {
	return fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(seed, 0))})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
