package conformance

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// These run on fake time, so how long they take is exact.
var metered = both.only("durable", "cluster")

func (w *world) took(began time.Time, want time.Duration) {
	w.Helper()
	if got := time.Since(began); got < want-200*time.Millisecond || got > want+500*time.Millisecond {
		w.Fatalf("it took %v, want about %v", got, want)
	}
}

func TestPublishRateSlowsAndDropsNothing(t *testing.T) {
	metered.with("limits.max_publish_rate=20").run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 0)
		for qos, kind := range []option{clean, persistent, persistent} {
			c, all := w.connect(string(rune('a'+qos)), kind, keepAlive(1)), series("a", byte(qos), 100, 1)
			began := time.Now()
			c.publish(all...)
			w.took(began, 4*time.Second) // a second's worth goes at once
			sub.take(series("a", 0, 100, 1)...)
			c.ping()
		}
	})
}

func TestPublishBytesSlowEvenWhatIsUnread(t *testing.T) {
	metered.with("limits.max_publish_bytes=500Ki").run(t, func(w *world) {
		sub, c, all := w.subscriber("sub", "a", 0), w.connect("c", keepAlive(1)), series("a", 0, 300, 10<<10)
		encoded, _ := c.burst(all)
		began := time.Now()
		c.pour(encoded)
		sub.take(all...)
		w.took(began, 5*time.Second)
	})
}

func TestSlowedClientIsStillAnswered(t *testing.T) {
	metered.with("limits.max_publish_rate=1").run(t, func(w *world) {
		c, other := w.subscriber("c", "in", 1), w.connect("other")
		encoded, _ := c.burst(series("a", 0, 100, 1))
		began := time.Now()
		c.write(encoded)
		c.ping()
		other.publish(message("in", "x", 1))
		c.take(message("in", "x", 1))
		w.took(began, 0)
	})
}

func TestSlowedClientThatLeavesLosesNothing(t *testing.T) {
	metered.with("limits.max_publish_rate=20").run(t, func(w *world) {
		sub, all := w.subscriber("sub", "a", 0), series("a", 0, 100, 1)
		c := w.connect("c", will(message("a", "will", 0)))
		encoded, _ := c.burst(all)
		began := time.Now()
		c.write(encoded + c.encode(new(packet.Disconnect)))
		w.must(c.socket.CloseWrite())
		sub.take(all...)
		w.took(began, 4*time.Second)
		sub.quiet()

		c = w.connect("c")
		c.write(encoded)
		c.ping()
		w.connect("c") // does not wait for its predecessor's allowance
		sub.take(all...)
	})
}
