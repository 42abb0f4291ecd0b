//go:build linux

package redis

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// It runs alone, since a subscriber that is starved of the processor is not prompt.
func TestPromptSubscribersSpareRedis(t *testing.T) {
	b := rig.Serve(t, rig.OnRedis(rig.Redis(t)), "persistence.max_queued_writes=1000")
	shape, err := bench.Scenario("durable")
	rig.Must(t, err)
	shape.Clients = 10
	result, err := bench.Run(t.Context(), bench.Config{Shape: shape, Addresses: []string{b.Address}, Version: packet.V311, Duration: time.Second, Timeout: rig.Patience})
	rig.Must(t, err)

	n, elided, logged := int(result.Checked), b.Metric("holdfast_writes_elided_total"), b.Metric("holdfast_log_written_bytes_total")
	t.Logf("%d of %d messages were never written, and the log took %d bytes", elided, n, logged)
	if elided <= n*9/10 || logged > n*shape.Payload/4 {
		t.Error("too many were written")
	}
}

// The first messages are acknowledged before anything shows that Redis is frozen.
func TestTheWindowClosesInAnOutage(t *testing.T) {
	t.Parallel()
	const unstored = "holdfast_queued_writes"
	redis, messages := rig.Redis(t), rig.Numbered("worker", 1, 0)
	b := rig.Serve(t, rig.OnRedis(redis), "persistence.max_queued_writes=1000")
	abandon(b, "worker")
	late := b.Connect(rig.Clean("late"))
	redis.Freeze()
	publish(t, b, 7, messages)
	b.AwaitMetric(accepting, 0)

	for i := range 300 {
		m := messages(7 + i)
		m.ID = uint16(1 + i)
		late.Send(m)
	}
	b.AwaitMetric("holdfast_messages_received_total", 307)
	if n := b.Metric(unstored); n != 7 {
		t.Errorf("%d messages are acknowledged and not stored", n)
	}
	if status := b.StartCommand("status").Succeed(); !strings.Contains(status, "7 acknowledged messages of the write window are only in memory") {
		t.Errorf("the status is:\n%s", status)
	}
	rig.Await(t, "the log to count them", func() bool { return strings.Contains(b.Output(), `only in memory until the store is back" messages=7`) })

	b.Terminate()
	if b.Wait() != 1 || !strings.Contains(b.Output(), "7 acknowledged messages of the write window were not stored") {
		t.Errorf("the broker ended with status %d", b.Wait())
	}
	for p, err := late.Next(); err == nil; p, err = late.Next() {
		if _, acknowledged := p.(*packet.Ack); acknowledged {
			t.Fatal("a message was acknowledged during the outage")
		}
	}
}
