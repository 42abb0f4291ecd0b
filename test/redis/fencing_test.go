//go:build linux

package redis

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// The first broker is in the middle of a stream when the second starts. If it
// acknowledged anything after that, the second would lack it.
func TestSecondBrokerFencesTheFirst(t *testing.T) {
	t.Parallel()
	redis, messages := rig.Redis(t), rig.Numbered("worker", 1, 100)
	first := rig.Serve(t, rig.OnRedis(redis))
	abandon(first, "worker")
	var acked atomic.Int64
	publisher, ended := first.Connect(rig.Clean("publisher")), make(chan struct{})
	go func() {
		defer close(ended)
		for publisher.Publish(1, from(int(acked.Load()), messages)) == nil {
			acked.Add(1)
		}
	}()
	rig.Await(t, "the stream to begin", func() bool { return acked.Load() > 100 })

	second := rig.Serve(t, rig.OnRedis(redis))
	rig.Await(t, "the first broker to say that it is displaced", func() bool { return strings.Contains(first.Output(), "another broker has taken over") })
	<-ended
	first.AwaitMetric(accepting, 0)
	// It must not end, as its supervisor would restart it and it would take the keys back.
	if status, body := first.Get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "another broker") {
		t.Errorf("the first broker's /readyz answers %d %q", status, body)
	}
	late := first.Dial(packet.V5)
	if late.Send(rig.Persistent("late")); rig.Expect[*packet.Connack](late).Code != packet.ServerUnavailable {
		t.Error("the first broker took a persistent session")
	}

	// The last may have been stored, and its reply lost to the takeover.
	n := second.Metric(queued)
	if extra := n - int(acked.Load()); extra != 0 && extra != 1 {
		t.Fatalf("the first broker acknowledged %d messages, and the second has %d", acked.Load(), n)
	}
	publish(t, second, 100, from(n, messages))
	if first.Exited() {
		t.Error("the first broker has ended by itself")
	}
	first.Terminate() // its last checkpoint must not be written either
	first.Wait()
	move(second)
	drain(t, second, "worker", n+100, messages)
}

func TestPrefixesKeepBrokersApart(t *testing.T) {
	t.Parallel()
	redis := rig.Redis(t)
	sizes := map[*rig.Broker]int{}
	for prefix, size := range map[string]int{"site": 10, "site:log": 20} {
		sizes[rig.Serve(t, rig.OnRedis(redis)+"?prefix="+prefix)] = size
	}
	for b, size := range sizes {
		abandon(b, "worker")
		publish(t, b, 100, rig.Numbered("worker", 1, size))
	}
	for b, size := range sizes {
		move(b)
		drain(t, b, "worker", 100, rig.Numbered("worker", 1, size))
	}
}
