package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// pageOut waits for the checkpoint that takes the bodies of retained messages out of memory.
func (w *world) pageOut() { w.sleep(6 * time.Second) }

func TestRetainedFromDiskKeepTheirPlace(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
				pub := w.connect("pub")
				for qos := range byte(2) {
					old, newer := readings(300, qos, 1)
					old[150].payload = strings.Repeat("x", 300<<10) // which is read alone
					pub.publish(old...)
					w.pageOut()
					sub := w.subscriber(fmt.Sprint("sub", qos), "meter/#", 1, kind.option, receiveMaximum(4))
					sub.take(old[:5]...)
					pub.publish(newer...)
					sub.take(old[5:]...)
					sub.take(newer...)
					sub.unsubscribe("meter/#")
					sub.quiet()
				}
				w.emptied()
			})
		})
	}
}

func TestRetainedThatIsReplacedAfterItWasReadIsNotSent(t *testing.T) {
	mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
		old, _ := readings(10, 1, 1)
		pub := w.connect("pub")
		pub.publish(old...)
		w.pageOut()
		sub := w.subscriber("sub", "meter/#", 1, receiveMaximum(1))
		sub.take(old[0])
		newer := message(old[5].topic, "new", 1)
		pub.publish(newer.retained())
		sub.take(old[1:5]...)
		sub.take(old[6:]...)
		sub.take(newer)
		sub.quiet()

		left := w.subscriber("left", "meter/#", 1, receiveMaximum(1))
		left.receive(old[0])
		left.drop()
		w.await("the bodies that were read for it to be freed", func(s admin.Status) bool { return s.QueueBytes == 0 })
	})
}

func TestRetainedPayloadsTakeTheStoreAndNotMemory(t *testing.T) {
	mqtt5.only("super-durable").with("limits.max_retained_bytes=256Ki", "persistence.max_size=16Mi").run(t, func(w *world) {
		c, taken := w.connect("c"), 0
		numbered := func(i int) msg { return message(fmt.Sprint(i), incompressible(i, 100<<10), 1).retained() }
		for ; taken < 200; taken++ {
			if code := c.answer(packet.PUBACK, c.post(numbered(taken))).Code; code.Failed() {
				equal(w, "PUBACK", code, packet.QuotaExceeded)
				break
			}
		}
		if taken < 40 || taken > 140 {
			w.Fatalf("a store of 16 MiB takes %d messages of 100 KiB", taken)
		}
		c.publish(numbered(0)) // replacing takes no more room

		w.subscriber("away", "queue", 1, persistent).drop()
		c.publish(message("queue", "there is room for this", 1))
		w.subscriber("late", "1", 1).take(numbered(1))
	})
}

// A small payload stays in memory, so it takes more of that than the large one did.
func TestRetainedIsReplacedByASmallerOneAtTheLimit(t *testing.T) {
	mqtt5.only("super-durable").with("limits.max_retained_bytes=220").run(t, func(w *world) {
		c, small := w.connect("c"), message("a", "offline", 1).retained()
		c.publish(message("a", strings.Repeat("x", 1000), 1).retained())
		c.publish(small)
		w.subscriber("late", "a", 1).take(small)

		larger := message("a", "offline again", 1).retained()
		equal(w, "PUBACK of a larger one", c.answer(packet.PUBACK, c.post(larger)).Code, packet.QuotaExceeded)
		long := w.connect(strings.Repeat("c", 129))
		equal(w, "PUBACK for a long client id", long.answer(packet.PUBACK, long.post(small)).Code, packet.QuotaExceeded)
	})
}

func TestRetainedThatOutgrowsFreeMemoryIsSent(t *testing.T) {
	mqtt5.only("super-durable").with("queues.memory_limit=4Mi").run(t, func(w *world) {
		pub, large := w.connect("pub"), message("large", strings.Repeat("x", 2<<20), 1).retained()
		pub.publish(large)
		w.pageOut()
		behind := w.subscriber("behind", "held", 1, receiveMaximum(1))
		held := slices.Repeat([]msg{message("held", strings.Repeat("x", 100<<10), 1)}, 5)
		pub.publish(held...)
		for _, id := range []string{"first", "second"} {
			w.subscriber(id, "large", 1).take(large)
		}
		behind.take(held...)
	})
}

func incompressible(seed, size int) string {
	text := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(text) // it cannot fail
	return string(text)
}
