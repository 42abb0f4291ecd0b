package broker

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
)

const remedyRedisFull = "give Redis more memory (maxmemory), or change persistence.max_size"

// recoverRedis takes over the keys that persistence.redis_uri names.
func (s *storage) recoverRedis() error {
	settings := &s.cfg.Persistence
	at, err := config.ParseRedisURI(settings.RedisURI)
	if err != nil {
		return err
	}
	ctx := s.opts.Context
	s.redis, err = redisstore.Open(ctx, at, redisstore.Options{
		Mode: settings.Mode, MinFree: int64(settings.MinFree),
		SegmentSize: s.opts.SegmentSize, Logger: s.opts.Logger,
	})
	if err != nil {
		return err
	}
	defer s.redis.FailWith(ctx)()
	tracked, err := s.keeper.Track(s.redis)
	if err == nil {
		s.life.onStop(tracked)
	}
	s.life.onClose(s.redis.Close)
	if err != nil {
		return err
	}

	// Redis syncs by itself. The committer's periodic syncs remain, in either mode,
	// as they are how an idle one learns that the store has stopped.
	if err := s.replay(s.redis.Log, s.redis.KV, s.redis.Log.SetSegmentSize, s.redis); err != nil {
		return fmt.Errorf("cannot recover from Redis: %w", err)
	}
	return nil
}

// redisStatus returns nil unless the store is in Redis.
func (s *storage) redisStatus() *inspect.Redis {
	if s.redis == nil {
		return nil
	}
	d := s.redis.Durability()
	return &inspect.Redis{
		Server: s.redis.Server(), Available: s.redis.Trouble() == "",
		Durability: d.Level, CanLose: d.AtRisk, Rewritten: s.redis.Rewritten(),
	}
}

// redisAway refuses a read that would hold a connection of the HTTP endpoint until
// an outage is over, whether or not its caller was still waiting.
func (s *storage) redisAway() error {
	if s.redis != nil {
		if trouble := s.redis.Trouble(); trouble != "" {
			return fmt.Errorf("%w: Redis cannot be read now (%s); try again when holdfast status shows no such warning", inspect.ErrUnavailable, trouble)
		}
	}
	return nil
}

func (s *storage) redisWarnings() (warnings []string) {
	if s.redis == nil {
		return nil
	}
	if trouble := s.redis.Trouble(); trouble != "" && s.redis.Err() == nil {
		warnings = append(warnings, "what must be stored is waiting for Redis: "+trouble)
	}
	if n := s.core.Hub.Router.WriteBehind.Unstored(); n > 0 && !s.available() {
		warnings = append(warnings, fmt.Sprintf("%d acknowledged messages of the write window are only in memory; stopping the broker before Redis is back loses them", n))
	}
	if lag := s.redis.Lag(); lag != "" {
		warnings = append(warnings, lag)
	}
	if warning := s.redis.Durability().Warning; warning != "" {
		warnings = append(warnings, warning)
	}
	return warnings
}
