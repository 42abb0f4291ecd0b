//go:build linux

package limits

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// A flood is sixteen times the memory that queues may have.
const (
	queueMemory   = 16 * MiB
	floodSize     = 4 * KiB
	floodMessages = 16 * queueMemory / floodSize
)

var smallQueues = fmt.Sprint("queues.memory_limit=", queueMemory)

func TestDeafSubscriberAtQoS0(t *testing.T) {
	t.Parallel()
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver, smallQueues)
		neighbours := newPair(t, b)
		deafen(t, b.Connect(rig.Clean("deaf"))).Subscribe("flood", 0)
		atMost := watchMemory(t, b)

		rig.Must(t, b.Connect(rig.Clean("pub")).Publish(floodMessages, rig.Numbered("flood", 0, floodSize)))
		neighbours.exchange(100, 64)
		atMost(queueMemory)
		if dropped := b.Metric("holdfast_messages_dropped_total", "slow_subscriber"); dropped < floodMessages-queueMemory/floodSize {
			t.Errorf("%d of %d messages are counted as dropped, and the rest cannot fit", dropped, floodMessages)
		}
		if waits := b.Metric("holdfast_publisher_waits_total"); waits > 0 {
			t.Errorf("a publisher waited %d times", waits)
		}
	})
}

// The publisher waits until queues.stall_timeout ends the subscriber, and its
// queue with it.
func TestDeafCleanSubscriberAtQoS1(t *testing.T) {
	t.Parallel()
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver, smallQueues, "queues.stall_timeout=500ms")
		deafen(t, b.Connect(rig.Clean("deaf"))).Subscribe("flood", 1)
		atMost := watchMemory(t, b)

		rig.Must(t, b.Connect(rig.Clean("pub")).Publish(floodMessages, rig.Numbered("flood", 1, floodSize)))
		atMost(4 * queueMemory)
		b.AwaitMetric("holdfast_stall_disconnects_total", 1)
		b.AwaitMetric("holdfast_queue_memory_bytes", 0)
	})
}

// The flood goes to disk, and comes back when the subscriber reads again.
func TestDeafPersistentSubscriberAtQoS1(t *testing.T) {
	t.Parallel()
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver, smallQueues)
		neighbours := newPair(t, b)
		deaf := b.Connect(rig.Persistent("deaf")).Subscribe("flood", 1)
		atMost := watchMemory(t, b)

		pub, flood := b.Connect(rig.Clean("pub")), rig.Numbered("flood", 1, floodSize)
		rig.Must(t, pub.Publish(floodMessages, flood))
		neighbours.exchange(1000, 64)
		if used := b.Metric("holdfast_queue_memory_bytes"); used > queueMemory {
			t.Errorf("queues hold %d bytes, want at most %d", used, queueMemory)
		}
		rig.Must(t, deaf.Receive(floodMessages, flood))
		atMost(4 * queueMemory)
	})
}

func TestLargeMessageIsHeldOnce(t *testing.T) {
	t.Parallel()
	const subscribers, size = 100, 12 * MiB
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver)
		var stalled []*rig.Client
		for i := range subscribers {
			hello := []func(string) *packet.Connect{rig.Clean, rig.Persistent}[i%2](fmt.Sprint("deaf", i))
			stalled = append(stalled, deafen(t, b.Connect(hello)).Subscribe("large", byte(i/2%2)))
		}
		atMost := watchMemory(t, b)

		large := rig.Numbered("large", 1, size)
		rig.Must(t, b.Connect(rig.Clean("pub")).Publish(1, large))
		b.AwaitMetric("holdfast_messages_sent_total", subscribers)
		held := b.Metric("holdfast_queue_memory_bytes")
		t.Logf("queues hold %.1f MiB", float64(held)/MiB)
		// Those that are stored share one copy, and those that are not another.
		if held < size || held > 2*size+MiB {
			t.Errorf("want one or two copies of %d MiB", size/MiB)
		}
		for _, c := range stalled[:4] { // one of each kind
			rig.Must(t, c.Receive(1, large))
		}
		atMost(12 * size)
	})
}

// A hundred subscribers ask at once for 12,500 retained messages, which would be
// over 300 MiB if each had its own copy.
func TestRetainedToACrowd(t *testing.T) {
	t.Parallel()
	const topics, subscribers = 12_500, 100
	payload := make([]byte, 256)
	names := make([][]byte, topics)
	for i := range names {
		names[i] = fmt.Appendf(nil, "state/%05d", i)
	}
	retained := func(i int) *packet.Publish {
		return &packet.Publish{Topic: names[i], QoS: 1, Retain: true, Payload: payload}
	}
	for kind, hello := range map[string]func(string) *packet.Connect{"clean": rig.Clean, "persistent": rig.Persistent} {
		t.Run(kind, func(t *testing.T) {
			rig.EachDriver(t, func(t *testing.T, driver string) {
				b := rig.Serve(t, driver)
				rig.Must(t, b.Connect(rig.Clean("pub")).Publish(topics, retained))
				atMost := watchMemory(t, b)

				var crowd []*rig.Client
				for i := range subscribers {
					crowd = append(crowd, b.Connect(hello(fmt.Sprint("sub", i))).Subscribe("#", 1))
				}
				var received []func()
				for _, c := range crowd {
					received = append(received, rig.Background(t, func() error { return c.Receive(topics, retained) }))
				}
				for _, wait := range received {
					wait()
				}
				atMost(200 * MiB)
			})
		})
	}
}

func TestNeighbourOfALongQueue(t *testing.T) {
	t.Parallel()
	const behind, exchanged = 1_000_000, 50_000
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver, "queues.memory_limit=1Gi")
		neighbours := newPair(t, b)
		slow := b.Connect(rig.Persistent("slow")).Subscribe("backlog", 1)
		before := neighbours.exchange(exchanged, 64)
		atMost := watchMemory(t, b)

		backlog := rig.Numbered("backlog", 1, 16)
		rig.Must(t, b.Connect(rig.Clean("pub")).Publish(behind, backlog))
		b.AwaitMetric("holdfast_queued_messages", behind)
		after := neighbours.exchange(exchanged, 64)
		t.Logf("the neighbours passed %.0f messages a second before, and %.0f beside a queue of %d MiB",
			before, after, b.Metric("holdfast_queue_memory_bytes")/MiB)
		if waits := b.Metric("holdfast_publisher_waits_total"); waits > 0 {
			t.Errorf("a publisher waited %d times", waits)
		}
		atMost(1024 * MiB)
		rig.Must(t, slow.Receive(behind, backlog))
	})
}

// Each of these fills the room that retained messages are given, yet goes out in
// one write, so that neither an acknowledgement nor the socket asks for the next.
func TestLargeRetainedMessagesAllArrive(t *testing.T) {
	t.Parallel()
	const n = 8
	retained := func(i int) *packet.Publish {
		return &packet.Publish{Topic: fmt.Append(nil, "state/", i), QoS: 1, Retain: true, Payload: make([]byte, 80*KiB)}
	}
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver)
		rig.Must(t, b.Connect(rig.Clean("pub")).Publish(n, retained))
		rig.Must(t, b.Connect(rig.Clean("sub")).Subscribe("#", 0).Receive(n, retained))
	})
}
