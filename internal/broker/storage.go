package broker

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/admin"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/move"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/store/pebblekv"
	"github.com/holdfast-mqtt/holdfast/internal/store/space"
	"github.com/holdfast-mqtt/holdfast/internal/store/spill"
)

// openStorage recovers the state.
func (b *Broker) openStorage() error {
	cfg := &b.cfg
	b.token = cfg.Admin.Token
	needsToken := b.token == "" && cfg.Admin.Address != ""

	if cfg.Cluster.Address != "" && !cfg.Persistence.Enabled && cfg.DataDir != "" && datadir.HasStore(b.opts.FS, cfg.DataDir) {
		// It would join as an empty node, and the cluster would write off what is stored.
		return fmt.Errorf("data directory %q holds a store, and persistence.enabled is false; turn persistence on, or give the node an empty data directory", cfg.DataDir)
	}
	var dir *datadir.Dir
	var err error
	if cfg.Persistence.Enabled && cfg.Persistence.RedisURI == "" || needsToken {
		if dir, err = datadir.Open(b.opts.FS, cfg.DataDir); err != nil {
			return err
		}
		b.stops = append(b.stops, dir.Close)
	}
	if needsToken {
		if b.token, err = admin.LoadToken(b.opts.FS, cfg.DataDir); err != nil {
			return err
		}
	}
	if b.keeper, err = move.NewKeeper(b.opts.FS, *cfg, b.opts.Logger); err != nil {
		return err
	}
	if err := b.keeper.Settle(b.opts.Context, dir); err != nil {
		return err
	}
	if cfg.DiskBuffer.MaxSize > 0 {
		if b.mem.Buffer, err = spill.Open(b.opts.FS, cfg.BufferDir(), int64(cfg.DiskBuffer.MaxSize)); err != nil {
			return err
		}
		b.stops = append(b.stops, b.mem.Buffer.Close)
	}
	switch {
	case cfg.Persistence.Enabled && cfg.Persistence.RedisURI != "":
		return b.recoverRedis()
	case cfg.Persistence.Enabled && b.member != nil:
		return b.recoverNode(dir)
	case cfg.Persistence.Enabled:
		return b.recover(dir)
	case cfg.Cluster.Address != "":
		b.opts.Logger.Warn("persistence is off, so sessions and messages last only while a majority of the nodes keep running")
	default:
		b.opts.Logger.Warn("persistence is off, so a restart forgets every session and message")
	}
	return b.core.StartEmpty()
}

func (b *Broker) recover(dir *datadir.Dir) error {
	b.volume = space.New(b.opts.FS, b.cfg.DataDir, b.log)
	kv, err := pebblekv.Open(b.volume.Patient(), dir.KVDir(), b.opts.Logger)
	if err != nil {
		return err
	}
	b.stops = append(b.stops, kv.Close)
	log, err := filelog.Open(b.opts.FS, dir.LogDir(), filelog.Options{SegmentSize: b.opts.SegmentSize, Logger: b.opts.Logger})
	if err != nil {
		return err
	}
	b.stops = append(b.stops, log.Close)

	if err := b.replay(log, kv, log.SetSegmentSize, b.volume); err != nil {
		return fmt.Errorf("cannot recover %s: %w", b.cfg.DataDir, err)
	}
	b.onStop(b.volume.Stop)
	return nil
}

// replay recovers the state from any back end.
func (b *Broker) replay(log store.Log, kv store.KV, setSegmentSize func(int64), volume commit.Volume) error {
	opts := commit.Options{Volume: volume, CheckpointBytes: b.opts.CheckpointBytes}
	if b.opts.SegmentSize == 0 {
		opts.SetSegmentSize = setSegmentSize
	}
	if err := b.core.Recover(log, kv, opts); err != nil {
		return err
	}
	b.disk, b.local = b.core.Disk, b.core.Local
	b.stops = append(b.stops, b.local.Close)
	return nil
}
