package broker

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/store/pebblekv"
)

// openStorage recovers the state, and returns the committer that keeps it.
func (b *Broker) openStorage(state *shard.State) (shard.Committer, error) {
	if !b.cfg.Persistence.Enabled {
		b.opts.Logger.Warn("persistence is off, so a restart forgets every session and message")
		return commit.Memory{State: state}, nil
	}
	dir, err := datadir.Open(b.opts.FS, b.cfg.DataDir)
	if err != nil {
		return nil, err
	}
	b.stops = append(b.stops, dir.Close)
	kv, err := pebblekv.Open(b.opts.FS, dir.KVDir(), b.opts.Logger)
	if err != nil {
		return nil, err
	}
	b.stops = append(b.stops, kv.Close)
	log, err := filelog.Open(b.opts.FS, dir.LogDir(), filelog.Options{SegmentSize: b.opts.SegmentSize, Logger: b.opts.Logger})
	if err != nil {
		return nil, err
	}
	b.stops = append(b.stops, log.Close)
	b.local, err = commit.Recover(state, log, kv, commit.Options{
		SyncEach:        b.cfg.Persistence.Mode == config.ModeSuperDurable,
		CheckpointBytes: b.opts.CheckpointBytes,
		Logger:          b.opts.Logger,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot recover %s: %w", b.cfg.DataDir, err)
	}
	b.stops = append(b.stops, b.local.Close)
	return b.local, nil
}
