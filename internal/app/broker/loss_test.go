package broker

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func TestCrashLoss(t *testing.T) {
	const (
		synced  = "persistence.mode=super-durable "
		durable = "persistence.mode=durable "
		window  = "persistence.max_queued_writes=9 "
		off     = "persistence.enabled=false "
		redis   = "persistence.redis_uri=redis://host "
		cluster = "cluster.address=a:1 cluster.peers=a:1 cluster.secret=known-to-this-node-alone "
	)
	for _, c := range []struct{ settings, durability, level, ending string }{
		{"", "", "none", "a power cut would lose no acknowledged message of a persistent session."},
		{durable, "", "bounded", "of a persistent session; a power cut could lose the last second."},
		{synced, "", "none", "a power cut would lose no acknowledged message of a persistent session."},
		{durable + window, "", "bounded", "up to 9 acknowledged QoS 1 messages; a power cut could also lose the last second."},
		{synced + window, "", "bounded", "a power cut would lose up to 9 acknowledged QoS 1 messages."},
		{off + redis, "", "all", "every session and message."},
		{redis, "", "bounded", `and nothing with "appendfsync always".`},
		{redis + "persistence.mode=best-effort", "", "bounded", "a test of the connection tells."},
		{redis, "always", "none", "no acknowledged message of a persistent session."},
		{redis + window, "always", "bounded", "up to 9 acknowledged QoS 1 messages."},
		{redis, "everysec", "bounded", "Redis could lose that."},
		{redis + synced, "unknown", "bounded", "Redis could lose that."},
		{redis, "none", "all", "Redis could lose that."},
		{cluster, "", "none", "no acknowledged message of a persistent session."},
		{cluster + "cluster.replica_count=1", "", "none", "the loss of a disk could."},
		{cluster + off, "", "all", "a majority of the nodes keep running."},
	} {
		var src config.Sources
		for setting := range strings.FieldsSeq(c.settings) {
			key, value, _ := strings.Cut(setting, "=")
			src.Flags = append(src.Flags, config.Flag{Key: key, Value: value})
		}
		cfg, err := config.Load(src)
		if err != nil {
			t.Fatal(err)
		}
		var server *inspect.Redis
		if c.durability != "" {
			server = &inspect.Redis{Durability: c.durability, CanLose: "that"}
		}
		if got := crashLoss(cfg, server); got.Level != c.level || !strings.HasSuffix(got.Sentence, c.ending) {
			t.Errorf("%s%s: %+v", c.settings, c.durability, got)
		}
	}
}
