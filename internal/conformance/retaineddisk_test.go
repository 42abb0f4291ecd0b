package conformance

import (
	"fmt"
	"math/rand/v2"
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

func incompressible(seed, size int) string {
	text := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(text) // it cannot fail
	return string(text)
}
