package broker

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/store/redisstore"
)

const remedyRedisFull = "give Redis more memory (maxmemory), or change persistence.max_size"

// recoverRedis takes over the keys that persistence.redis_uri names.
func (b *Broker) recoverRedis() error {
	settings := &b.cfg.Persistence
	at, err := config.ParseRedisURI(settings.RedisURI)
	if err != nil {
		return err
	}
	ctx := b.opts.Context
	b.redis, err = redisstore.Open(ctx, at, redisstore.Options{
		Mode: settings.Mode, MinFree: int64(settings.MinFree),
		SegmentSize: b.opts.SegmentSize, Logger: b.opts.Logger,
	})
	if err != nil {
		return err
	}
	defer b.redis.FailWith(ctx)()
	tracked, err := b.keeper.Track(b.redis)
	if err == nil {
		b.onStop(tracked)
	}
	b.stops = append(b.stops, b.redis.Close)
	if err != nil {
		return err
	}

	// Redis syncs by itself. The committer's periodic syncs remain, in either mode,
	// as they are how an idle one learns that the store has stopped.
	if err := b.replay(b.redis.Log, b.redis.KV, b.redis.Log.SetSegmentSize, b.redis); err != nil {
		return fmt.Errorf("cannot recover from Redis: %w", err)
	}
	return nil
}

// redisStatus returns nil unless the store is in Redis.
func (b *Broker) redisStatus() *inspect.Redis {
	if b.redis == nil {
		return nil
	}
	d := b.redis.Durability()
	return &inspect.Redis{
		Server: b.redis.Server(), Available: b.redis.Trouble() == "",
		Durability: d.Level, CanLose: d.AtRisk, Rewritten: b.redis.Rewritten(),
	}
}

// redisAway refuses a read that would hold a connection of the HTTP endpoint until
// an outage is over, whether or not its caller was still waiting.
func (b *Broker) redisAway() error {
	if b.redis != nil {
		if trouble := b.redis.Trouble(); trouble != "" {
			return fmt.Errorf("%w: Redis cannot be read now (%s); try again when holdfast status shows no such warning", inspect.ErrUnavailable, trouble)
		}
	}
	return nil
}

func (b *Broker) redisWarnings() (warnings []string) {
	if b.redis == nil {
		return nil
	}
	if trouble := b.redis.Trouble(); trouble != "" && b.redis.Err() == nil {
		warnings = append(warnings, "what must be stored is waiting for Redis: "+trouble)
	}
	if n := b.hub.Unstored(); n > 0 && !b.storeAvailable() {
		warnings = append(warnings, fmt.Sprintf("%d acknowledged messages of the write window are only in memory; stopping the broker before Redis is back loses them", n))
	}
	if lag := b.redis.Lag(); lag != "" {
		warnings = append(warnings, lag)
	}
	if warning := b.redis.Durability().Warning; warning != "" {
		warnings = append(warnings, warning)
	}
	return warnings
}
