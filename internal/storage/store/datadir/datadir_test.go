package datadir_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

const holdEnv = "DATADIR_TEST_HOLD"

// TestMain lets the test binary play a second process that holds a directory.
func TestMain(m *testing.M) {
	if path := os.Getenv(holdEnv); path != "" {
		d, err := datadir.Open(vfs.Default, path)
		if fmt.Println(err); err == nil {
			_, _ = io.Copy(io.Discard, os.Stdin)
			d.Close()
		}
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func opens(t *testing.T, fs vfs.FS, path string) {
	t.Helper()
	d, err := datadir.Open(fs, path)
	must(t, err)
	must(t, d.Close())
}

func refused(t *testing.T, fs vfs.FS, path, cause string) {
	t.Helper()
	_, err := datadir.Open(fs, path)
	if text := fmt.Sprint(err); !strings.Contains(text, cause) || !strings.Contains(text, "--data-dir") || strings.Contains(text, "\n") {
		t.Errorf("Open = %q, want one line with %q and a remedy", text, cause)
	}
}

func TestCreate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "data")
	d, err := datadir.Open(vfs.Default, path+"/")
	must(t, err)
	defer d.Close()
	if d.LogDir() != filepath.Join(path, "log") || d.KVDir() != filepath.Join(path, "kv") {
		t.Errorf("sub-directories are %s and %s", d.LogDir(), d.KVDir())
	}
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("mode is %v", info.Mode())
	}
	want := disktest.Files{"FORMAT": []byte("holdfast data format 1\n"), "LOCK": {}}
	if got := disktest.ReadFiles(t, vfs.Default, path); !reflect.DeepEqual(got, want) {
		t.Errorf("the directory holds %q", got)
	}
}

func TestLock(t *testing.T) {
	for fs, path := range map[vfs.FS]string{vfs.NewMem(): "./data", vfs.Default: t.TempDir()} {
		d, err := datadir.Open(fs, path)
		must(t, err)
		refused(t, fs, path, "locked by another")
		must(t, d.Close())
		must(t, d.Close())
		opens(t, fs, path)
	}
}

func TestLockDiesWithItsProcess(t *testing.T) {
	path := t.TempDir()
	holder := exec.CommandContext(t.Context(), os.Args[0])
	holder.Env = append(os.Environ(), holdEnv+"="+path)
	stdin, err := holder.StdinPipe()
	must(t, err)
	defer stdin.Close()
	stdout, err := holder.StdoutPipe()
	must(t, err)
	must(t, holder.Start())
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("the holder said %q", line)
	}
	refused(t, vfs.Default, path, "locked by another")
	must(t, holder.Process.Kill())
	_ = holder.Wait() // reports the kill
	opens(t, vfs.Default, path)
}

func TestBadPath(t *testing.T) {
	file := filepath.Join(t.TempDir(), "two\nlines")
	must(t, os.WriteFile(file, nil, 0o600))
	refused(t, vfs.Default, file, "not a directory")
	refused(t, vfs.Default, filepath.Join(file, "data"), "not a directory")
	refused(t, vfs.Default, "", "empty")
}

// The refusals are injected, because permissions do not stop root.
func TestUnwritable(t *testing.T) {
	for errno, remedy := range map[syscall.Errno]string{
		syscall.EACCES: "write access", syscall.EROFS: "mount it writable", syscall.ENOSPC: "free some space",
	} {
		for _, kind := range []errorfs.OpKind{errorfs.OpMkdirAll, errorfs.OpLock, errorfs.OpCreate} {
			mem := vfs.NewMem()
			opens(t, mem, "data")
			fs := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == kind {
					return &os.PathError{Op: "open", Path: op.Path, Err: errno}
				}
				return nil
			}))
			if errno == syscall.ENOSPC && kind == errorfs.OpCreate {
				opens(t, fs, "data") // so that a full disk can be drained
			} else {
				refused(t, fs, "data", remedy)
			}
			opens(t, mem, "data")
		}
	}
}

func TestRefusedUntouched(t *testing.T) {
	for cause, files := range map[string]disktest.Files{
		"format version 2": {"FORMAT": []byte("holdfast data format 2\nand more\n")},
		"is damaged":       {"FORMAT": nil},
		"no FORMAT file":   {"log": nil},
	} {
		fs := files.Mount(t, "data")
		before := disktest.ReadFiles(t, fs, "data")
		refused(t, fs, "data", cause)
		if after := disktest.ReadFiles(t, fs, "data"); !reflect.DeepEqual(after, before) {
			t.Errorf("%s: the directory now holds %q", cause, after)
		}
	}
}

func TestInterruptedInitialisation(t *testing.T) {
	const path = "/a/b/data"
	for n := int32(0); ; n++ {
		mem := vfs.NewCrashableMem()
		_, err := datadir.Open(errorfs.Wrap(mem, errorfs.OnIndex(n)), path)
		if err == nil {
			_, err := disktest.PowerCut(mem, 0, 0).Stat(path + "/FORMAT")
			must(t, err)
			return
		}
		if !errors.Is(err, errorfs.ErrInjected) {
			t.Fatal(err)
		}
		for seed := range uint64(20) {
			opens(t, disktest.PowerCut(mem, 70, seed), path)
		}
		opens(t, mem, path)
		_, err = disktest.PowerCut(mem, 0, 0).Stat(path + "/FORMAT")
		must(t, err)
	}
}
