package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// readings returns a retained message for each of n topics, and a newer one that is not
// retained for every tenth of those.
func readings(n int, oldQoS, newQoS byte) (old, newer []msg) {
	for i := range n {
		name := fmt.Sprintf("meter/%05d", i)
		old = append(old, message(name, fmt.Sprintf("%-2000s", "old"), oldQoS).retained())
		if i%10 == 9 {
			newer = append(newer, message(name, "new", newQoS))
		}
	}
	return old, newer
}

func TestNoRetainedValueFollowsANewerMessage(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			mqtt5.only("super-durable", "memory", "unreliable", "window", "cluster").run(t, func(w *world) {
				pub := w.connect("pub")
				for _, qos := range [][2]byte{{0, 0}, {0, 1}, {1, 0}, {1, 1}, {2, 0}, {2, 2}} {
					old, newer := readings(200, qos[0], qos[1])
					pub.publish(old...)
					sub := w.subscriber(fmt.Sprint("sub", qos), "meter/#", 2, kind.option, receiveMaximum(4))
					sub.take(old[:5]...)
					pub.publish(newer...)
					sub.take(old[5:]...)
					sub.take(newer...)
					sub.unsubscribe("meter/#")
					sub.quiet()
				}
			})
		})
	}
}

func TestReplayKeepsItsPlaceThroughARestart(t *testing.T) {
	mqtt5.restarting().run(t, func(w *world) {
		old, newer := readings(200, 1, 1)
		w.first = "sub"
		w.connect("pub").publish(old...)
		sub := w.subscriber("sub", "meter/#", 1, persistent)
		last := map[string]msg{}
		take := func() {
			m := sub.delivery()
			if m.retain && last[m.topic].payload == "new" {
				w.Fatalf("%v follows a newer message", m)
			}
			last[m.topic] = m
			sub.complete(m)
		}
		interruptions := []func(){func() { sub.drop() }, w.restart, w.restart}
		for i, interrupt := range interruptions {
			for range 10 {
				take()
			}
			w.connect("pub").publish(newer[16+i]) // while it is connected
			interrupt()
			w.connect("pub").publish(newer[13+i]) // and while it is not
			sub = w.resume("sub")
		}
		for last[newer[15].topic].payload != "new" {
			take()
		}
		sub.quiet()
		for i, m := range old {
			if i%10 == 9 && i/10 >= 13 && i/10 < 19 {
				m = newer[i/10]
			}
			equal(w, m.topic, last[m.topic].payload, m.payload)
		}
	})
}

// A retained message that is resent must not follow a newer one of QoS 0.
func TestQoS0WaitsUntilRetainedAreAcknowledged(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		old, newer := message("a", "old", 1).retained(), message("a", "new", 0)
		pub := w.connect("pub")
		pub.publish(old)
		sub := w.subscriber("sub", "a", 1, persistent)
		for range 2 {
			sub.receive(old)
			pub.publish(newer)
			sub.quiet()
			sub.drop()
			sub, old = w.resume("sub"), old.again()
		}
		pub.publish(newer)
		sub.take(old, newer)
	})
}

func TestRetainedFollowWhatWasQueuedBefore(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			mqtt5.run(t, func(w *world) {
				pub, sub := w.connect("pub"), w.subscriber("sub", "a", 1, kind.option, receiveMaximum(2))
				before, value, after := series("a", 1, 40, 0), message("a", "value", 1), message("a", "after", 1)
				pub.publish(slices.Concat(before, []msg{value.retained()})...)
				sub.subscribe("a", 1)
				pub.publish(after)
				sub.take(before...)
				sub.take(value, value.retained(), after)
				sub.quiet()
			})
		})
	}
}

func TestUnsubscribingEndsAReplayAndItsHold(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
				old, _ := readings(100, 1, 1)
				pub, sub := w.connect("pub"), w.subscriber("sub", "command", 1, kind.option, receiveMaximum(1))
				pub.publish(old...)
				sub.subscribe("meter/#", packet.Options(1))
				pub.publish(message("command", "stop", 1))
				sub.unsubscribe("meter/#")
				for taken := 0; ; taken++ {
					m := sub.delivery()
					if sub.complete(m); m.topic == "command" {
						equal(w, "whether the replay was cut short", taken < len(old)/2, true)
						break
					}
				}
				sub.quiet()
			})
		})
	}
}

func TestLongReplayEndsOnTheNewerValues(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			mqtt5.only("super-durable").run(t, func(w *world) {
				old, newer := readings(10_000, 1, 1)
				pub := w.connect("pub")
				pub.publish(old...)
				sub := w.subscriber("sub", "meter/#", 1, kind.option, receiveMaximum(20))
				sub.take(old[:100]...)
				pub.publish(newer...)
				sub.take(slices.Concat(old[100:], newer)...)
				sub.quiet()
			})
		})
	}
}
