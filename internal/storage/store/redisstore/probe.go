package redisstore

import (
	"context"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// Probe makes the checks of [Open], but takes no keys over and does not wait for a Redis
// that is away.
func Probe(ctx context.Context, at config.Redis, mode string) (d Durability, h Head, err error) {
	s, err := newStore(at, Options{Mode: mode})
	if err != nil {
		return d, h, err
	}
	defer s.workers.Wait()
	defer s.end(errClosed)
	defer s.FailWith(ctx)()
	s.findMaster()

	if err := inspectScript.Run(ctx, s.client(), s.keys.with("")).Err(); err != nil {
		remedy := remedyFor(err)
		if remedy == "" {
			remedy = "check that Redis is running and well, and that the URI names its master"
		}
		return d, h, fmt.Errorf("cannot use %s: %.200s: %s", s.where, describe(err), remedy)
	}
	if err := s.vet(); err != nil {
		return s.Durability(), h, err
	}
	h, err = s.inspect()
	if err != nil {
		return s.Durability(), h, err
	}
	return s.Durability(), h, s.checkClaimable(h)
}
