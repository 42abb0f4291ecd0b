package rig

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

// Redis starts a server with appendfsync everysec, and any further lines of
// redis.conf.
func Redis(t testing.TB, config ...string) *redistest.Server {
	t.Helper()
	return redistest.Start(t, redistest.Options{Config: config})
}

// OnRedis returns the setting that has a broker store in a server or a group.
func OnRedis(redis interface{ URI() string }) string { return "persistence.redis_uri=" + redis.URI() }
