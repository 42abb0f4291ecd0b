//go:build linux

package redis

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestDeepQueue(t *testing.T) {
	t.Parallel()
	const n, size = 130_000, 1000
	redis, messages := rig.Redis(t), rig.Numbered("deep", 1, size)
	b := rig.Serve(t, rig.OnRedis(redis), "queues.memory_limit=16Mi")
	abandon(b, "deep")
	publish(t, b, n, messages)
	filling := b.PeakResident() // which includes the seconds that it could write again
	move(b)

	var queues []struct {
		ID       string `json:"client_id"`
		Messages int    `json:"messages"`
	}
	rig.Must(t, json.Unmarshal([]byte(b.Command("queues", "list", "--json")), &queues))
	if len(queues) != 1 || queues[0].ID != "deep" || queues[0].Messages != n {
		t.Errorf("the queues are %+v", queues)
	}
	if out := b.Command("queues", "peek", "deep", "--from", "123456", "-n", "1", "--json"); !strings.Contains(out, "#123456;") {
		t.Errorf("message 123456 is %.300s", out)
	}

	full := usedMemory(t, redis)
	drain(t, b, "deep", n, messages)
	t.Logf("%d MiB in Redis; the broker took %d MiB to fill it and %d MiB to drain it", full/mebibyte, filling/mebibyte, b.PeakResident()/mebibyte)
	if b.PeakResident() > n*size*3/4 {
		t.Error("the broker's memory is near the size of the queue")
	}
	rig.Await(t, "Redis to get its memory back", func() bool { return usedMemory(t, redis) < full/4 })
}

// One message in 20 outlives the rest, so no part of the log dies whole.
func TestCompaction(t *testing.T) {
	t.Parallel()
	const n, every, size = 30_000, 20, 4000
	redis := rig.Redis(t)
	b := rig.Serve(t, rig.OnRedis(redis))
	abandon(b, "kept")
	abandon(b, "purged")
	kept, purged := rig.Numbered("kept", 1, size), rig.Numbered("purged", 1, size)
	publish(t, b, n, func(i int) *packet.Publish {
		if i%every == 0 {
			return kept(i / every)
		}
		return purged(i)
	})
	full := usedMemory(t, redis)
	b.Command("queues", "purge", "purged", "--yes")
	rig.Await(t, "the log to be compacted", func() bool { return usedMemory(t, redis) < full/2 })

	b.Kill()
	redis.Restart()
	move(b)
	drain(t, b, "kept", n/every, kept)
	drain(t, b, "purged", 0, nil)
}
