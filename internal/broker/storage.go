package broker

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/admin"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/move"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/store/pebblekv"
	"github.com/holdfast-mqtt/holdfast/internal/store/space"
	"github.com/holdfast-mqtt/holdfast/internal/store/spill"
)

// openStorage recovers the state.
func (b *Broker) openStorage() (*shard.State, error) {
	cfg := &b.cfg
	b.mem = &store.Memory{Limit: int64(cfg.Queues.Within(b.memoryCap).MemoryLimit), Logger: b.log}
	b.token = cfg.Admin.Token
	needsToken := b.token == "" && cfg.Admin.Address != ""

	if cfg.Cluster.Address != "" && !cfg.Persistence.Enabled && cfg.DataDir != "" && datadir.HasStore(b.opts.FS, cfg.DataDir) {
		// It would join as an empty node, and the cluster would write off what is stored.
		return nil, fmt.Errorf("data directory %q holds a store, and persistence.enabled is false; turn persistence on, or give the node an empty data directory", cfg.DataDir)
	}
	var dir *datadir.Dir
	var err error
	if cfg.Persistence.Enabled && cfg.Persistence.RedisURI == "" || needsToken {
		if dir, err = datadir.Open(b.opts.FS, cfg.DataDir); err != nil {
			return nil, err
		}
		b.stops = append(b.stops, dir.Close)
	}
	if needsToken {
		if b.token, err = admin.LoadToken(b.opts.FS, cfg.DataDir); err != nil {
			return nil, err
		}
	}
	if b.keeper, err = move.NewKeeper(b.opts.FS, *cfg, b.opts.Logger); err != nil {
		return nil, err
	}
	if err := b.keeper.Settle(b.opts.Context, dir); err != nil {
		return nil, err
	}
	if cfg.DiskBuffer.MaxSize > 0 {
		if b.mem.Buffer, err = spill.Open(b.opts.FS, cfg.BufferDir(), int64(cfg.DiskBuffer.MaxSize)); err != nil {
			return nil, err
		}
		b.stops = append(b.stops, b.mem.Buffer.Close)
	}
	switch {
	case cfg.Persistence.Enabled && cfg.Persistence.RedisURI != "":
		return b.recoverRedis()
	case cfg.Persistence.Enabled:
		return b.recover(dir)
	case cfg.Cluster.Address != "":
		b.opts.Logger.Warn("persistence is off, so sessions and messages last only while a majority of the nodes keep running")
	default:
		b.opts.Logger.Warn("persistence is off, so a restart forgets every session and message")
	}
	state, _, err := b.newState()
	return state, err
}

// machine is a state, or the node around it, that can be recovered.
type machine interface {
	commit.Machine
	Load(store.Reader) error
}

func (b *Broker) newState() (*shard.State, machine, error) {
	if b.cfg.Cluster.Address == "" {
		state := shard.New(b.mem, b.disk)
		return state, state, nil
	}
	node, err := b.newNode()
	if err != nil {
		return nil, nil, err
	}
	return node.State(), node, nil
}

func (b *Broker) recover(dir *datadir.Dir) (*shard.State, error) {
	settings := &b.cfg.Persistence
	b.volume = space.New(b.opts.FS, b.cfg.DataDir, b.log)
	kv, err := pebblekv.Open(b.volume.Patient(), dir.KVDir(), b.opts.Logger)
	if err != nil {
		return nil, err
	}
	b.stops = append(b.stops, kv.Close)
	log, err := filelog.Open(b.opts.FS, dir.LogDir(), filelog.Options{SegmentSize: b.opts.SegmentSize, Logger: b.opts.Logger})
	if err != nil {
		return nil, err
	}
	b.stops = append(b.stops, log.Close)

	state, err := b.replay(log, kv, log.SetSegmentSize, commit.Options{
		SyncEach: settings.DiskMode() == config.ModeSuperDurable || b.cfg.Cluster.Address != "",
		MinFree:  int64(settings.MinFree), Volume: b.volume,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot recover %s: %w", b.cfg.DataDir, err)
	}
	b.onStop(b.volume.Stop)
	return state, nil
}

// replay recovers the state from any back end. opts has what depends on which.
func (b *Broker) replay(log store.Log, kv store.KV, setSegmentSize func(int64), opts commit.Options) (state *shard.State, err error) {
	settings := &b.cfg.Persistence
	opts.MaxSize, opts.CheckpointBytes, opts.Logger = int64(settings.MaxSize), b.opts.CheckpointBytes, b.log
	opts.Memory = int64(b.memoryCap)
	if b.opts.SegmentSize == 0 {
		opts.SetSegmentSize = setSegmentSize
	}
	var m machine
	if b.disk, err = store.OpenDisk(b.mem, log, kv, settings.Index == config.IndexMemory); err == nil {
		state, m, err = b.newState()
	}
	if err == nil {
		err = m.Load(kv)
	}
	if err == nil {
		b.local, err = commit.Recover(m, b.disk, log, opts)
	}
	if err == nil && b.member != nil {
		err = b.member.node.Check()
	}
	if err != nil {
		return nil, err
	}
	b.stops = append(b.stops, b.local.Close)
	return state, nil
}
