package move

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
)

// source is a store that has been recovered, with nobody to serve.
type source struct {
	disk  *store.Disk
	state *shard.State
	end   store.Position
	owner string // of its keys, in Redis
	close func() error
}

// sourceMemory is for the bodies that a source caches.
const sourceMemory = 16 << 20

func recoverSource(log store.Log, kv store.KV, closeBoth func() error, logger *slog.Logger) (*source, error) {
	s, mem := &source{close: closeBoth}, &store.Memory{Limit: sourceMemory, Logger: logger}
	var err error
	s.disk, err = store.OpenDisk(mem, log, kv, false)
	if err == nil {
		s.state = shard.New(mem, s.disk)
		err = s.state.Load(kv)
	}
	if err == nil {
		s.end, err = log.Replay(s.disk.Saved(), s.state.Apply)
	}
	if err != nil {
		_ = closeBoth() // the first error is the one that explains
		return nil, err
	}
	return s, nil
}

func openDisk(fs vfs.FS, dir *datadir.Dir, logger *slog.Logger) (*source, error) {
	kv, err := pebblekv.Open(fs, dir.KVDir(), logger)
	if err != nil {
		return nil, err
	}
	log, err := filelog.Open(fs, dir.LogDir(), filelog.Options{Logger: logger})
	if err != nil {
		_ = kv.Close()
		return nil, err
	}
	return recoverSource(log, kv, func() error { return cmp.Or(log.Close(), kv.Close()) }, logger)
}

// openRedis takes the keys over, so a broker that still runs on them can add nothing that
// the copy would miss.
func openRedis(ctx context.Context, at config.Redis, logger *slog.Logger) (*source, error) {
	redis, err := redisstore.Open(ctx, at, redisstore.Options{Mode: config.ModeBestEffort, Logger: logger})
	if err != nil {
		return nil, err
	}
	stopFailing := redis.FailWith(ctx)
	s, err := recoverSource(redis.Log, redis.KV, func() error {
		defer stopFailing()
		return redis.Close()
	}, logger)
	if err != nil {
		return nil, err
	}
	s.owner = redis.Head().Owner
	return s, nil
}

// holdings counts what the store holds, or returns nothing if it is empty.
func (s *source) holdings() string {
	if s.state.Empty() {
		return ""
	}
	sessions, queued := s.state.Totals()
	queued += s.state.DeadLetters()
	if sessions == 0 {
		return "retained messages or wills"
	}
	return fmt.Sprintf("sessions %d, queued messages %d", sessions, queued)
}

// copyWith gives write an image of all that the store holds, and closes the store.
func (s *source) copyWith(write func(*store.Image) error) (err error) {
	defer func() { err = cmp.Or(err, s.close()) }()
	if err := s.disk.Write(s.state.Checkpoint(s.end)); err != nil {
		return err
	}
	image, err := s.disk.Image()
	if err != nil {
		return err
	}
	defer image.Close()
	return write(image)
}
