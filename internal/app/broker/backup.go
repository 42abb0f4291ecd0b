package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/survey"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Backup keeps the log from shrinking until it returns.
func (v *ownView) Backup(ctx context.Context, w io.Writer, size func(int64)) error {
	core := v.storage.core
	if core.Local == nil {
		return fmt.Errorf("%w: persistence is off, so there is nothing to back up; set persistence.enabled", inspect.ErrInvalid)
	}
	if err := v.storage.redisAway(); err != nil {
		return err
	}
	if err := v.hub.Router.WriteBehind.Flush(ctx); err != nil {
		return err
	}
	if err := core.Local.Checkpoint(); err != nil {
		return err
	}
	image, err := core.Disk.Image()
	if err != nil {
		return err
	}
	defer image.Close()
	size(image.Size)
	return backup.Write(ctx, yieldingWriter{Writer: w, check: watchRoom(core.Local)}, image)
}

// clusterView is the view of a whole cluster, whose backup has the shards of every node.
type clusterView struct{ *survey.Broker }

func (v clusterView) Backup(ctx context.Context, w io.Writer, size func(int64)) error {
	return backup.WriteCluster(ctx, w, size, v.ExportAll)
}

// nodeView is a node's own view, as it lends that to the others.
type nodeView struct {
	*ownView
	node *cluster.Node
}

// Export implements [survey.Local].
func (v nodeView) Export(ctx context.Context, hold time.Duration, to shard.Copier) error {
	if local := v.storage.core.Local; local != nil {
		to = yieldingCopier{Copier: to, check: watchRoom(local)}
	}
	return v.node.Export(ctx, hold, to)
}

var errBackupTooSlow = errors.New("the store ran out of room, as none is freed during a backup; back up to somewhere faster, or when there is less traffic")

// watchRoom returns a check that fails a backup before the room that it pins stops every
// publisher.
func watchRoom(local *commit.Local) func() error {
	freeThen, _ := local.Room()
	return func() error {
		if free, reserve := local.Room(); free < reserve/4 && free < freeThen-reserve/4 {
			return errBackupTooSlow
		}
		return nil
	}
}

type yieldingWriter struct {
	io.Writer
	check func() error
}

func (y yieldingWriter) Write(p []byte) (int, error) {
	if err := y.check(); err != nil {
		return 0, err
	}
	return y.Writer.Write(p)
}

type yieldingCopier struct {
	shard.Copier
	check func() error
}

func (y yieldingCopier) Copy(c shard.Chunk) error {
	if err := y.check(); err != nil {
		return err
	}
	return y.Copier.Copy(c)
}
