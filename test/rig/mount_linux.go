package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// unshared is set in the environment of tests that have a namespace for their mounts.
const unshared = "RIG_UNSHARED"

// MainWithMounts is [Main] for a package that calls [SmallDisk]. Without the privilege to
// mount, its tests run in a user namespace, and fail if the system allows neither.
func MainWithMounts(m *testing.M) {
	err := tryMount()
	if err == nil {
		Main(m)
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
	if err := mount(dir, 1<<20); err != nil {
		return err
	}
	return syscall.Unmount(dir, syscall.MNT_DETACH)
}

func mount(dir string, size int) error {
	return os.NewSyscallError("mount", syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", size)))
}

// SmallDisk returns the root of an empty file system, which lasts as long as the test.
func SmallDisk(t testing.TB, size int) string {
	t.Helper()
	dir := t.TempDir()
	Must(t, mount(dir, size))
	t.Cleanup(func() { Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}
