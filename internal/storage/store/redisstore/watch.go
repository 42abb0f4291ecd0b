package redisstore

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	watchEvery = 250 * time.Millisecond
	checkEvery = time.Second
	// askAgain is how long a command that was forbidden is left alone, as each
	// refusal is noted in Redis's own log.
	askAgain = time.Minute

	// unlimited is the room in a Redis that cannot say. Sums of it do not overflow.
	unlimited = 1 << 60
)

// serverInfo is what INFO said, of which fields is empty if it is forbidden.
type serverInfo struct {
	fields map[string]string
	asked  time.Time
	full   bool  // without fields: Redis is at its maxmemory
	sent   int64 // the store's count at the time
}

func parseInfo(text string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, ":"); ok {
			fields[name] = strings.TrimSpace(value)
		}
	}
	return fields
}

func (i *serverInfo) number(name string) int64 {
	n, _ := strconv.ParseInt(i.fields[name], 10, 60)
	return max(n, 0)
}

// watch notices what an idle broker would not: an outage, a loss, another owner,
// and changes to Redis's memory and settings.
func (s *Store) watch() {
	for checked := time.Now(); s.pause(watchEvery) == nil; {
		s.lock()
		err := s.probe()
		s.journal.trim(s.coverage())
		s.unlock()
		every := checkEvery
		if !s.Durability().checked {
			every = askAgain
		}
		if err == nil && time.Since(checked) >= every {
			_, checked = s.checkDurability(), time.Now()
		}
	}
}

// probe measures Redis and verifies the keys. The caller holds the lock.
func (s *Store) probe() error {
	rewritten := s.rewritten.Load()
	if err := cmp.Or(s.measure(), s.verifyLocked()); err != nil {
		return err
	}
	// Under everysec, only time tells that Redis has synced. Otherwise it has done so
	// before it replied, or makes no promise to.
	if level := s.Durability().Level; level != EverySec && level != Unknown && s.rewritten.Load() == rewritten {
		s.journal.written = s.confirmed.Load()
	}
	return nil
}

func (s *Store) measure() error {
	info := &serverInfo{asked: time.Now(), sent: s.sent.Load()}
	last := s.server.Load()
	barred := last != nil && len(last.fields) == 0 && time.Since(last.asked) < askAgain
	if barred {
		info.asked = last.asked
	}
	err := s.retry(0, func(ctx context.Context) error {
		if !barred {
			text, err := s.client().Info(ctx).Result()
			if info.fields = parseInfo(text); !forbidden(err) {
				return err
			}
		}
		err := fullScript.Run(ctx, s.client(), nil).Err()
		if info.full = redis.IsOOMError(err); info.full {
			return nil
		}
		return err
	})
	if err == nil {
		s.server.Store(info)
	}
	return err
}

// Check returns about how many more bytes Redis should be given, which can be
// less than none. Without maxmemory, the limit is the memory of its machine. It
// needs no ballast, as the writes that give memory back are never refused.
func (s *Store) Check(int64) (available int64) {
	info := s.server.Load()
	limit := cmp.Or(info.number("maxmemory"), info.number("total_system_memory"))
	switch {
	case info.full:
		return 0
	case limit == 0:
		return unlimited
	}
	used := info.number("used_memory") - info.number("mem_not_counted_for_evict") + s.sent.Load() - info.sent
	return limit - min(s.opts.MinFree, limit/8) - used
}

// NoSpace does nothing, as there is no ballast to give up.
func (s *Store) NoSpace() {}
