package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// restorePatience is how long a restore may spend waiting for Redis, in all.
const restorePatience = 10 * time.Second

// Restore has build fill keys that are unused, or that an unfinished restore has
// left. No broker opens them until it has succeeded. If it fails, it deletes
// them if it can.
func Restore(ctx context.Context, at config.Redis, logger *slog.Logger, build func(store.Log, store.KV) error) error {
	return fill(ctx, at, Options{Mode: config.ModeBestEffort, Logger: logger, restore: true}, build, func(*Store) error { return nil })
}

// Copy is [Restore] for a store whose original is about to be given up, so it returns only
// once Redis has had time to sync it. The keys get an id from [NewCopyID]. They replace an
// earlier copy with that id, which no broker can have used.
func Copy(ctx context.Context, at config.Redis, opts Options, id string, build func(store.Log, store.KV) error) error {
	opts.restore, opts.id = true, id
	opts.replace = func(h Head) bool { return h.ID == id }
	return fill(ctx, at, opts, build, (*Store).awaitSync)
}

// Erase deletes the keys, unless a broker has taken them from their owner.
func Erase(ctx context.Context, at config.Redis, owner string) error {
	s, err := Open(ctx, at, Options{Mode: config.ModeBestEffort, restore: true, replace: func(h Head) bool { return h.Owner == owner }})
	if err != nil {
		return err
	}
	return s.abandon()
}

func fill(ctx context.Context, at config.Redis, opts Options, build func(store.Log, store.KV) error, finish func(*Store) error) error {
	s, err := Open(ctx, at, opts)
	if err != nil {
		return err
	}
	stopFailing := s.FailWith(ctx)
	defer stopFailing()
	err = build(roomyLog{s.Log}, roomyKV{s.KV})
	if err == nil {
		err = s.do(s.newOp(restoredScript, ""))
	}
	if err != nil {
		_ = s.abandon() // the first error is the one that explains
		return err
	}
	return cmp.Or(finish(s), s.Close())
}

// awaitSync waits until Redis has been running for long enough with every operation.
func (s *Store) awaitSync() error {
	for s.Durability().Level != Always {
		s.lock()
		synced := s.journal.uptime-s.journal.last().stored >= s.journal.limits.age
		s.unlock()
		if synced {
			break
		}
		if err := s.pause(watchEvery); err != nil {
			return err
		}
	}
	return nil
}

// abandon deletes the keys, and closes the store.
func (s *Store) abandon() error {
	defer s.workers.Wait()
	if err := s.clear(); err != nil {
		s.end(errClosed)
		return err
	}
	s.lock() // or the watcher could find the keys gone, and write them again
	defer s.unlock()
	defer s.end(errClosed)
	return s.retry(0, func(ctx context.Context) error {
		return abandonScript.Run(ctx, s.client(), s.keys.with(""), s.token).Err()
	})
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

// Needing returns a build for [Restore] or [Copy] that does not start unless Redis has room for
// some bytes.
func Needing(bytes int64, build func(store.Log, store.KV) error) func(store.Log, store.KV) error {
	return func(log store.Log, kv store.KV) error {
		s := log.(roomyLog).s
		if free := s.Check(0); free < bytes {
			const mebibyte = 1 << 20
			return fmt.Errorf("%s has too little memory for the store: raise its maxmemory; about %.1f MiB are needed, and %.1f MiB free",
				s.where, float64(bytes)/mebibyte, float64(max(free, 0))/mebibyte)
		}
		return build(log, kv)
	}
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
		return fmt.Errorf("%s has too little memory for the store: raise its maxmemory", s.where)
	}
	return nil
}
