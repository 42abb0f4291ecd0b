//go:build dist && linux

package dist

import (
	"os"
	"os/exec"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/manual"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestStorageOnARMv7(t *testing.T) {
	// The one test that is skipped runs its own binary, which only the kernel could hand to qemu.
	cmd := exec.Command("go", "test", "-trimpath", "-exec", "qemu-arm", "-timeout", "1h", "-skip", "^TestLockDiesWithItsProcess$",
		"./internal/storage/store/...", "./internal/storage/commit", "./internal/storage/shard", "./internal/app/backup", "./internal/app/repair")
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0", "GOARCH=arm", "GOARM=7")
	out, err := cmd.CombinedOutput()
	t.Logf("\n%s", out)
	rig.Must(t, err)
}

func TestARMv7Archive(t *testing.T) {
	rig.Isolate(t, release, func(dir string) {
		shell := manual.Shell{Dir: t.TempDir()}
		shell.Type(t, "tar xf "+dir+"/*-armv7.tar.gz --strip-components 1\n"+
			`printf '#!/bin/sh\nexec qemu-arm %s "$@"\n' "$PWD/holdfast" >emulated; chmod +x emulated`)
		demonstrate(t, shell.Dir+"/emulated")
	})
}
