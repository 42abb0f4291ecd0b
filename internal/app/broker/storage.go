package broker

import (
	"fmt"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/app/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/app/move"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/space"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

// storage is a broker's data directory and its store. The backend says how that is recovered.
type storage struct {
	*base
	core   *assembly.Core // whose Disk and Local are nil without persistence
	token  string         // of the API
	keeper *move.Keeper

	// With persistence there is one of these.
	volume *space.Guard
	redis  *redisstore.Store

	needsRestart  chan struct{}
	askForRestart func()
}

func newStorage(base *base, core *assembly.Core) *storage {
	s := &storage{base: base, core: core, token: base.cfg.Admin.Token, needsRestart: make(chan struct{})}
	s.askForRestart = sync.OnceFunc(func() { close(s.needsRestart) })
	return s
}

// prepare does all that comes before a recovery. It returns the data directory, if that is needed.
func (s *storage) prepare() (*datadir.Dir, error) {
	cfg := &s.cfg
	needsToken := s.token == "" && cfg.Admin.Address != ""
	var dir *datadir.Dir
	var err error
	if cfg.Persistence.Enabled && cfg.Persistence.RedisURI == "" || needsToken {
		if dir, err = datadir.Open(s.opts.FS, cfg.DataDir); err != nil {
			return nil, err
		}
		s.life.onClose(dir.Close)
	}
	if needsToken {
		if s.token, err = admin.LoadToken(s.opts.FS, cfg.DataDir); err != nil {
			return nil, err
		}
	}
	if s.keeper, err = move.NewKeeper(s.opts.FS, *cfg, s.opts.Logger); err != nil {
		return nil, err
	}
	if err := s.keeper.Settle(s.opts.Context, dir); err != nil {
		return nil, err
	}
	if cfg.DiskBuffer.MaxSize > 0 {
		if s.core.Memory.Buffer, err = spill.Open(s.opts.FS, cfg.BufferDir(), int64(cfg.DiskBuffer.MaxSize)); err != nil {
			return nil, err
		}
		s.life.onClose(s.core.Memory.Buffer.Close)
	}
	return dir, nil
}

func (s *storage) recoverDisk(dir *datadir.Dir) error {
	s.volume = space.New(s.opts.FS, s.cfg.DataDir, s.log)
	kv, err := pebblekv.Open(s.volume.Patient(), dir.KVDir(), s.opts.Logger)
	if err != nil {
		return err
	}
	s.life.onClose(kv.Close)
	log, err := filelog.Open(s.opts.FS, dir.LogDir(), filelog.Options{SegmentSize: s.opts.SegmentSize, Logger: s.opts.Logger})
	if err != nil {
		return err
	}
	s.life.onClose(log.Close)

	if err := s.replay(log, kv, log.SetSegmentSize, s.volume); err != nil {
		return fmt.Errorf("cannot recover %s: %w", s.cfg.DataDir, err)
	}
	s.life.onStop(s.volume.Stop)
	return nil
}

// replay recovers the state from any back end.
func (s *storage) replay(log store.Log, kv store.KV, setSegmentSize func(int64), volume commit.Volume) error {
	opts := commit.Options{Volume: volume, CheckpointBytes: s.opts.CheckpointBytes}
	if s.opts.SegmentSize == 0 {
		opts.SetSegmentSize = setSegmentSize
	}
	if err := s.core.Recover(log, kv, opts); err != nil {
		return err
	}
	s.life.onClose(s.core.Local.Close)
	return nil
}
