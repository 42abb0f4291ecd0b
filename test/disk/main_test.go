//go:build linux

// Package disk runs the real broker against the limits of its disk: a small file
// system, a capped store, the disk buffer, and damage.
//
// The tests mount a tmpfs. Without the privilege for that they run in a user
// namespace, and fail if the system allows neither.
package disk

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// unshared is set in the environment of tests that have their own namespace.
const unshared = "DISK_TEST_UNSHARED"

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	err := tryMount()
	if err == nil {
		rig.Main(m)
		return
	}
	if os.Getenv(unshared) == "" {
		err = errors.Join(err, unshare())
	}
	fmt.Fprintf(os.Stderr, "cannot mount a tmpfs; run as root, or install unshare and allow user namespaces:\n%v\n", err)
	os.Exit(1)
}

// unshare replaces this process, and returns only if it cannot.
func unshare() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	probe := exec.Command("unshare", "-Urm", "true")
	if out, err := probe.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", probe, err, out)
	}
	argv := append([]string{"unshare", "-Urm", self}, os.Args[1:]...)
	return syscall.Exec(probe.Path, argv, append(os.Environ(), unshared+"=1"))
}

func tryMount() error {
	dir, err := os.MkdirTemp("", "holdfast-mount-")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	if err := mount(dir, mebibyte); err != nil {
		return err
	}
	return syscall.Unmount(dir, syscall.MNT_DETACH)
}

func mount(dir string, size int) error {
	return os.NewSyscallError("mount", syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", size)))
}

// smallDisk returns the root of an empty file system.
func smallDisk(t *testing.T, size int) string {
	t.Helper()
	dir := t.TempDir()
	rig.Must(t, mount(dir, size))
	t.Cleanup(func() { rig.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}
