package repair

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
)

// A node of a cluster can be checked, but not repaired: one that had lost votes or entries,
// and kept its identity, would mislead the others.

// hasNodesLog tells a node's directory by its log, for when the KV cannot be read.
func hasNodesLog(fs vfs.FS, dir *datadir.Dir) bool {
	if _, err := fs.Stat(dir.LogDir()); errors.Is(err, os.ErrNotExist) {
		return false // opening would create it
	}
	log, err := filelog.Open(fs, dir.LogDir(), filelog.Options{})
	if err != nil {
		return false
	}
	defer log.Close()
	return errors.Is(log.Survey(0, func(batch []byte, _ store.Position) error {
		if len(batch) > 0 && batch[0] == shard.ReplicatedBatch {
			return shard.ErrReplicated
		}
		return nil
	}, func(filelog.Gap) {}), shard.ErrReplicated)
}

// verifyNode recovers a node as far as its first damage, and audits its replicas if it has none.
func verifyNode(fs vfs.FS, dir *datadir.Dir, progress func(done, total int64) error) (Report, error) {
	c := new(check)
	defer c.close()
	err := c.recoverNode(fs, dir)
	if err == nil && len(c.Problems) == 0 {
		err = c.auditState(progress)
	}
	if isDamage(err) {
		c.Problems, err = append(c.Problems, err.Error()), nil
	}
	c.Node, c.Losses = true, nil // other nodes may have it all
	return c.Report, err
}

func (c *check) recoverNode(fs vfs.FS, dir *datadir.Dir) error {
	mem, err := c.open(fs, dir, source{kv: true, log: true})
	if err != nil {
		return err
	}
	node := cluster.New(cluster.Options{Memory: mem, Disk: c.disk, Random: rand.Uint64, Logger: slog.New(slog.DiscardHandler)})
	if err := node.Load(c.kv); err != nil {
		return err
	}
	end := c.disk.Saved()
	err = c.log.Survey(end, func(batch []byte, pos store.Position) error {
		if end = pos; len(c.Problems) > 0 {
			return nil
		}
		return node.Apply(batch, pos)
	}, func(gap filelog.Gap) { c.Problems = append(c.Problems, gap.Cause.Error()) })
	if err != nil || len(c.Problems) > 0 {
		return err
	}
	c.state = node.State()
	for part := range shard.Count {
		c.state.Serve(part, true) // so that its totals count them all
	}
	return c.checkpoint(end)
}
