//go:build linux

package redis

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Neither the broker's own exit nor a supervisor's kill may lead to a start on older data.
func TestABrokerDoesNotGoOnFromWhatRedisHasLeft(t *testing.T) {
	t.Parallel()
	redis, messages := rig.Redis(t), rig.Numbered("worker", 1, 100)
	b := rig.Serve(t, rig.OnRedis(redis))
	abandon(b, "worker")
	publish(t, b, 10, messages)
	rewind := redis.Mark()
	publish(t, b, 10, from(10, messages))
	b.Crash() // so it has none of that to write again
	putBack := redis.Mark()
	note := func() string {
		text, err := os.ReadFile(filepath.Join(b.DataDir, "store.json"))
		rig.Must(t, err)
		return string(text)
	}

	rewind()
	rig.Await(t, "the loss to be noticed", func() bool {
		status, body := b.Get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, "acknowledged data is lost") && strings.Contains(note(), `"op"`)
	})
	if status, _ := b.Get("/healthz"); status != http.StatusOK || b.Exited() {
		t.Errorf("it asks to be restarted: /healthz answers %d", status)
	}
	b.Kill()
	b.Spawn()
	if b.Wait() != 1 || !strings.Contains(b.Output(), "has gone back from operation") {
		t.Errorf("a start on older data ended with %d", b.Wait())
	}

	putBack()
	b.Start()
	drain(t, b, "worker", 20, messages)
}
