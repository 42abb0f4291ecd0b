package hostfs

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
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
		"reopened": open(FS.OpenReadWrite(b, "")),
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

func TestWriteBoth(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	f := must[vfs.File](t)(FS.Create(path, ""))
	defer f.Close()
	for _, parts := range [][2]string{{"ab", "cde"}, {"", "f"}, {"g", ""}} {
		n := must[int](t)(f.(Gatherer).WriteBoth([]byte(parts[0]), []byte(parts[1])))
		if n != len(parts[0]+parts[1]) {
			t.Errorf("wrote %d bytes of %q", n, parts)
		}
	}
	if got := must[[]byte](t)(os.ReadFile(path)); string(got) != "abcdefg" {
		t.Errorf("the file holds %q", got)
	}
}

// A limit on the size of files cuts a write short, as a full disk does.
func TestWriteBothCountsWhatFitted(t *testing.T) {
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}
	for room := range 5 {
		path := filepath.Join(t.TempDir(), "file")
		f := must[vfs.File](t)(FS.Create(path, ""))
		lowered := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(room), Max: usual.Max})
		n, failure := f.(Gatherer).WriteBoth([]byte("ab"), []byte("cde"))
		if err := errors.Join(lowered, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual), f.Close()); err != nil {
			t.Fatal(err)
		}
		got := must[[]byte](t)(os.ReadFile(path))
		if n != room || !errors.Is(failure, syscall.EFBIG) || string(got) != "abcde"[:room] {
			t.Errorf("with room for %d bytes, wrote %q, counted %d and reported %v", room, got, n, failure)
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
