//go:build linux

package redis

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// documentedUser returns the line of the manual that defines a user.
func documentedUser(t *testing.T, name string) string {
	page, err := os.ReadFile("../../docs/redis.md")
	rig.Must(t, err)
	return strings.Replace(string(regexp.MustCompile(`(?m)^user `+name+` .*`).Find(page)), "PASSWORD", "secret", 1)
}

// The old master goes on taking writes for several seconds after the promotion, and
// then discards them. The manual's Sentinel user may not subscribe.
func TestPlannedFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	const size, burst, every = 20_000, 20, 100 * time.Millisecond // 4 MB a second
	shape := redistest.Shape{Replicas: 2, Sentinels: 3, SentinelConfig: []string{documentedUser(t, "holdfast-sentinel")}}
	group := redistest.StartGroupOf(t, shape, redistest.Options{Config: []string{documentedUser(t, "holdfast")}})
	b := rig.Serve(t, strings.Replace(rig.OnRedis(group), "//", "//holdfast:secret@", 1)+"&sentinel_username=holdfast-sentinel&sentinel_password=secret")
	abandon(b, "worker")
	messages, sent := rig.Numbered("worker", 1, size), 0
	publisher, pace := b.Connect(rig.Clean("publisher")), time.Tick(every)
	publishUntil := func(what string, done func() bool) {
		rig.Await(t, what, func() bool {
			<-pace
			rig.Must(t, publisher.Publish(burst, from(sent, messages)))
			sent += burst
			return done()
		})
	}

	publishUntil("some traffic", func() bool { return sent >= 100 })
	old := group.Servers[0]
	group.Sentinels[0].Do("SENTINEL", "FAILOVER", redistest.MasterName)
	publishUntil("the old master to be demoted", func() bool { return old.Info("role") == "slave" })
	if b.Metric("holdfast_redis_rewritten_total") == 0 {
		t.Error("the new master lacked nothing, so the run proves too little")
	}
	t.Logf("%d messages were acknowledged", sent)
	move(b)
	drain(t, b, "worker", sent, messages)
}
