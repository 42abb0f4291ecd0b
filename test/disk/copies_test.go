//go:build linux

package disk

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestBackupAndRestoreCheckForRoomFirst(t *testing.T) {
	t.Parallel()
	b, small, file := rig.Serve(t), rig.SmallDisk(t, mebibyte), filepath.Join(t.TempDir(), "backup")
	abandon(b)
	rig.Must(t, b.Connect(rig.Clean("feed")).Publish(2, rig.Numbered("away", 1, mebibyte)))
	b.Command("backup", file)

	for _, p := range []*rig.Process{
		b.StartCommand("backup", filepath.Join(small, "backup")),
		rig.Run(t, rig.Binary(t), "restore", file, "--data-dir", filepath.Join(small, "new", "data")),
	} {
		if p.Wait() != 1 || !strings.Contains(p.Output(), "it needs about 2.") || !strings.Contains(p.Output(), "has 1.0 MiB free") {
			t.Errorf("the command said %q", p.Output())
		}
	}
	if left, err := os.ReadDir(small); err != nil || len(left) > 0 {
		t.Errorf("%v was left behind (%v)", left, err)
	}
}
