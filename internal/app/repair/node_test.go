package repair_test

import (
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	bt "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest"
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/app/repair"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

// grown returns the disk of a node that was a single broker, and was killed with one
// more message for each queue.
func grown(t *testing.T) *vfs.MemFS {
	fs := crashed(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	bt.Must(t, err)
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address, cfg.Persistence.MinFree = bt.Dir, "", 0
	cfg.Cluster.NodeName, cfg.Cluster.Address, cfg.Cluster.Peers, cfg.Cluster.Secret = "n1", l.Addr().String(), []string{l.Addr().String()}, "known to this node alone"
	b, err := bt.StartWith(t, cfg, broker.Options{FS: fs, PeerListener: l, SegmentSize: 8 << 10})
	bt.Must(t, err)
	for deadline := time.Now().Add(time.Minute); b.Unready() != ""; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(b.Unready())
		}
	}
	p := b.Connect("p", nil)
	p.Publish("t", bt.Payload(total))
	p.Subscribe("t") // a later entry, so that damage to that one is no torn tail
	return disktest.PowerCut(fs, 100, 0)
}

func TestANodeIsCheckedButNotRepaired(t *testing.T) {
	whole := grown(t)
	for name, tc := range map[string]struct {
		damage  func(fs vfs.FS)
		problem string
	}{
		"sound":     {func(vfs.FS) {}, ""},
		"a message": {func(fs vfs.FS) { spoil(t, fs, bt.Payload(7)) }, `the queue of "a" cannot deliver 1 of`},
		"an entry":  {func(fs vfs.FS) { spoil(t, fs, bt.Payload(total)) }, ".log"},
		"the store, and the start of the log": {func(fs vfs.FS) {
			spoilKV(t, fs)
			first, _ := holder(t, fs, bt.Payload(0))
			bt.Must(t, fs.Remove(first))
		}, "key-value store"},
	} {
		t.Run(name, func(t *testing.T) {
			fs := disktest.PowerCut(whole, 100, 0)
			tc.damage(fs)
			before := bt.Files(t, fs, bt.Dir)
			report, err := repair.Verify(fs, bt.Dir, nil)
			found := slices.ContainsFunc(report.Problems, func(p string) bool { return strings.Contains(p, tc.problem) })
			if err != nil || !report.Node || found != (tc.problem != "") || !found && report.Queued < 2*total {
				t.Errorf("%+v, %v", report, err)
			}
			if _, _, err := repair.Repair(t.Context(), fs, bt.Dir, repair.Options{}); !errors.Is(err, shard.ErrReplicated) {
				t.Errorf("repair gave %v", err)
			}
			if !maps.Equal(before, bt.Files(t, fs, bt.Dir)) {
				t.Error("the directory has changed")
			}
		})
	}
}
