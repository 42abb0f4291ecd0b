package redisstore

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// restorePatience is how long a restore may spend waiting for Redis, in all.
const restorePatience = 10 * time.Second

// Restore has build fill keys that are unused, or that an unfinished restore has
// left. No broker opens them until it has succeeded. If it fails, it deletes
// them if it can.
func Restore(ctx context.Context, at config.Redis, logger *slog.Logger, build func(store.Log, store.KV) error) error {
	s, err := Open(ctx, at, Options{Mode: config.ModeBestEffort, Logger: logger, restore: true})
	if err != nil {
		return err
	}
	if err = build(roomyLog{s.Log}, roomyKV{s.KV}); err == nil {
		err = s.do(s.newOp(restoredScript, ""))
	}
	if err == nil {
		return s.Close()
	}
	if s.clear() == nil {
		s.lock() // or the watcher could find the keys gone, and write them again
		_ = s.retry(0, func(ctx context.Context) error {
			return abandonScript.Run(ctx, s.client(), s.keys.with(""), s.token).Err()
		})
		s.end(errClosed)
		s.unlock()
	}
	s.end(errClosed)
	s.workers.Wait()
	return err
}

// clear deletes all but the head.
func (s *Store) clear() error {
	for _, segment := range s.Log.Segments() {
		if err := s.Log.remove(segment.Base); err != nil {
			return err
		}
	}
	return s.do(s.newOp(clearScript, ""))
}

// roomyLog and roomyKV stop at Redis's maxmemory, which the scripts do not.
type (
	roomyLog struct{ *Log }
	roomyKV  struct{ *KV }
)

func (l roomyLog) Append(batch []byte) (store.Position, error) {
	if err := l.s.needRoom(int64(len(batch))); err != nil {
		return 0, err
	}
	return l.Log.Append(batch)
}

func (kv roomyKV) Update(fill func(store.Writer)) error {
	if err := kv.s.needRoom(1); err != nil {
		return err
	}
	return kv.KV.Update(fill)
}

func (s *Store) needRoom(bytes int64) error {
	if s.Check(0) < bytes {
		return fmt.Errorf("%s has too little memory for the backup: raise its maxmemory", s.where)
	}
	return nil
}
