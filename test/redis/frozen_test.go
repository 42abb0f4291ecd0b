//go:build linux

package redis

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var freeze = flag.Duration("freeze", 10*time.Second, "how long Redis is frozen")

const (
	keepAlive = 2 // seconds
	depth     = 20_000
	patient   = 500 // messages that a well-behaved publisher has in flight
)

func TestFrozen(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		window int
		driver string
	}{{0, "epoll"}, {1000, "epoll"}, {0, "goroutine"}} {
		t.Run(fmt.Sprint(c.driver, "-", c.window), func(t *testing.T) {
			t.Parallel()
			frozen(t, c.window, c.driver)
		})
	}
}

func frozen(t *testing.T, window int, driver string) {
	redis := rig.Redis(t)
	b := rig.Serve(t, rig.OnRedis(redis), "queues.memory_limit=64Mi", "network.driver="+driver, fmt.Sprint("persistence.max_queued_writes=", window))
	messages := map[string]series{}
	for id, size := range map[string]int{"drained": 256, "browsed": 256, "patient": 1000, "flood0": 4000, "flood1": 4000} {
		abandon(b, id)
		messages[id] = rig.Numbered(id, 1, size)
	}
	publish(t, b, depth, messages["drained"])
	publish(t, b, depth, messages["browsed"])
	b.Stop()
	b.Start() // the queues are now in Redis alone

	idle, publisher := watch(b, "idle", nil), watch(b, "publisher", nil)
	floods := []*peer{watch(b, "flooder0", nil), watch(b, "flooder1", nil)}
	// The subscriber stops in the middle of its queue until Redis is frozen.
	var received atomic.Int64
	isFrozen := make(chan struct{})
	subscriber := watch(b, "drained", func(p *packet.Publish) error {
		i := int(received.Add(1) - 1)
		if i == depth/4 {
			<-isFrozen
		}
		if !bytes.Equal(p.Payload, messages["drained"](i).Payload) {
			return fmt.Errorf("message %d is %.20q", i, p.Payload)
		}
		return nil
	})
	pinging := []*peer{idle, publisher, subscriber}
	ping := func(peers []*peer) {
		for _, p := range peers {
			p.ping(t)
		}
	}
	rig.Await(t, "the drain to begin", func() bool { ping(append(pinging, floods...)); return received.Load() > depth/4 })
	before := b.PeakResident()

	redis.Freeze()
	thaw := time.Now().Add(*freeze)
	close(isFrozen)
	export := b.StartCommand("queues", "export", "browsed")
	rig.Must(t, publisher.pour(messages["patient"], func(i int) bool { return i < patient }))
	var thawed atomic.Bool
	var flooded []func()
	for i, p := range floods { // these never wait for an acknowledgement
		flooded = append(flooded, rig.Background(t, func() error {
			return p.pour(messages[fmt.Sprint("flood", i)], func(int) bool { return !thawed.Load() })
		}))
	}

	for ; time.Now().Before(thaw); time.Sleep(250 * time.Millisecond) {
		ping(pinging)
		clean := b.Connect(rig.Clean("")).Subscribe("clean", 1)
		publish(t, b, 100, rig.Numbered("clean", 1, 0))
		rig.Must(t, clean.Receive(100, rig.Numbered("clean", 1, 0)))
		clean.Leave()
		for _, p := range pinging {
			rig.Await(t, "a PINGRESP for "+p.id, func() bool { return p.pongs.Load() == p.pings })
		}
	}
	if code, _ := b.Get("/readyz"); code != http.StatusOK || b.Metric(accepting) != 0 {
		t.Errorf("/readyz answers %d, and %s is %d", code, accepting, b.Metric(accepting))
	}
	if acked := publisher.acks.Load() + floods[0].acks.Load() + floods[1].acks.Load(); acked > int64(window) {
		t.Errorf("%d messages were acknowledged with nowhere to store them", acked)
	}
	if received.Load() == depth {
		t.Error("the drain needed nothing of Redis, so the run proves too little")
	}
	growth := b.PeakResident() - before
	if t.Logf("resident memory grew by %d MiB from %d MiB", growth/mebibyte, before/mebibyte); growth > 64*mebibyte {
		t.Error("that is more than queues.memory_limit")
	}

	thawed.Store(true)
	redis.Thaw()
	rig.Await(t, "all to be acknowledged and drained", func() bool {
		ping(pinging)
		done := received.Load() == depth && publisher.settled()
		for _, p := range floods {
			if done = done && p.settled(); p.poured.Load() {
				p.ping(t)
			}
		}
		return done
	})
	for _, wait := range flooded {
		wait()
	}
	b.AwaitMetric(accepting, 1)
	if n := strings.Count(export.Succeed(), `"topic":"browsed"`); n != depth {
		t.Errorf("the export has %d messages", n)
	}
	b.AwaitMetric("holdfast_queued_writes", 0)
	move(b)
	drain(t, b, "patient", patient, messages["patient"])
	drain(t, b, "flood0", int(floods[0].sent.Load()), messages["flood0"])
	drain(t, b, "flood1", int(floods[1].sent.Load()), messages["flood1"])
}
