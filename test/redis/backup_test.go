//go:build linux

package redis

import (
	"path/filepath"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Each broker adds to the queue and consumes from it, so neither backup is of a
// store that has only been restored.
func TestBackupMovesABrokerToRedisAndBack(t *testing.T) {
	t.Parallel()
	const n = 5000
	messages, file := rig.Numbered("worker", 1, 500), filepath.Join(t.TempDir(), "backup")
	state := func(int) *packet.Publish {
		return &packet.Publish{Topic: []byte("state"), QoS: 1, Retain: true, Payload: []byte("on")}
	}
	disk := rig.Serve(t)
	abandon(disk, "worker")
	publish(t, disk, n, messages)
	publish(t, disk, 1, state)
	disk.Command("backup", file)
	disk.Stop()

	redis := rig.Redis(t)
	rig.Run(t, rig.Binary(t), "restore", file, "--redis-uri", redis.URI()).Succeed()
	b := rig.Serve(t, rig.OnRedis(redis), "persistence.max_queued_writes=1000")
	drain(t, b, "worker", n, messages)
	publish(t, b, n, from(n, messages))
	b.Command("backup", file, "--force")
	b.Stop()

	disk = rig.New(t)
	disk.Offline("restore", file)
	disk.Offline("data", "verify")
	disk.Start()
	publish(t, disk, n, from(2*n, messages))
	drain(t, disk, "worker", 2*n, from(n, messages))
	rig.Must(t, disk.Connect(rig.Clean("reader")).Subscribe("state", 1).Receive(1, state))
}
