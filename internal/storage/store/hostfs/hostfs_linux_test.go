package hostfs

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(v T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestSyncs(t *testing.T) {
	dir, open := t.TempDir(), must[vfs.File](t)
	a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	for name, f := range map[string]vfs.File{
		"created": open(FS.Create(a, "")), "reused": open(FS.ReuseForWrite(a, b, "")), "directory": open(FS.OpenDir(dir)),
	} {
		if _, ok := f.(yieldingFile); !ok {
			t.Errorf("%s: a %T does not yield", name, f)
		}
		if err := errors.Join(f.Sync(), f.SyncData(), f.Close()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if f.Sync() == nil {
			t.Errorf("%s: synced after Close", name)
		}
	}
}

func TestAFailedSyncIsReportedAsUsual(t *testing.T) {
	open := must[vfs.File](t)
	plain, ours := open(vfs.Default.OpenDir("/proc")), open(FS.OpenDir("/proc")) // which cannot be synced
	defer plain.Close()
	defer ours.Close()
	want := plain.Sync()
	for _, got := range []error{ours.Sync(), ours.SyncData()} {
		if want == nil || !errors.Is(got, errors.Unwrap(want)) || got.Error() != want.Error() {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestRemove(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	if err := errors.Join(os.WriteFile("file", nil, 0o600), os.Mkdir("dir", 0o700), FS.Remove("file"), FS.Remove("dir")); err != nil {
		t.Fatal(err)
	}
	if left := must[[]string](t)(FS.List(dir)); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	if err := FS.Remove("file"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("removing it again: %v", err)
	}
}
