//go:build linux

package redis

import (
	"os"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

const example = `{"persistence": {"enabled": true, "redis_uri": "redis://localhost:6379", "max_queued_writes": 1000}}`

// The file names a port, and leaves the broker its default ones.
func TestExampleFileRunsOnlyOnARedisThatKeepsItsData(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(holdfast string) { runExample(t, holdfast) })
}

func runExample(t *testing.T, holdfast string) {
	t.Chdir(t.TempDir())
	rig.Must(t, os.WriteFile("holdfast.json", []byte(example), 0o600))
	stock := rig.Run(t, "redis-server") // with its default settings, and perhaps not yet listening
	refused := rig.Run(t, holdfast, "serve", "--config", "holdfast.json")
	if refused.Wait() != 1 || !strings.Contains(refused.Output(), `put "appendonly yes", "appendfsync everysec" in redis.conf`) {
		t.Fatalf("a stock Redis was not refused with what it lacks:\n%s", refused.Output())
	}
	stock.Kill()
	redis := rig.Run(t, "redis-server", "--appendonly", "yes", "--appendfsync", "always")
	serve := func() *rig.Process {
		p := rig.Run(t, holdfast, "serve", "--config", "holdfast.json")
		rig.Await(t, "the broker to listen", func() bool { return strings.Contains(p.Output(), "protocol=http") || p.Exited() })
		return p
	}
	run := func(args ...string) string { return rig.Run(t, append([]string{holdfast}, args...)...).Succeed() }

	broker := serve()
	run("sub", "-i", "logger", "-c", "-q", "1", "-t", "demo", "-E")
	run("pub", "-q", "1", "-t", "demo", "-m", "survives")
	rig.Await(t, "the message to be stored", func() bool { return strings.Contains(run("queues", "export", "logger"), "survives") })
	if !strings.Contains(broker.Output(), "persistence=super-durable") {
		t.Errorf("the mode does not follow Redis:\n%s", broker.Output())
	}
	broker.Kill()
	redis.Kill()
	rig.Run(t, "redis-server", "--appendonly", "yes")
	rig.Must(t, os.RemoveAll("holdfast-data"))
	serve()
	if got := run("sub", "-i", "logger", "-c", "-q", "1", "-t", "demo", "-C", "1"); got != "survives\n" {
		t.Errorf("received %q", got)
	}
}
