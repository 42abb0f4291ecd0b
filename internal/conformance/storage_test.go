package conformance

import (
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// promise is a packet that the broker may send only after a commit. Its function
// sets the scene, and returns the client that is to get the packet, what prompts
// it, and what receives it.
type promise func(w *world) (c *client, prompt, receive func())

func published(m msg, filter string) promise {
	return func(w *world) (*client, func(), func()) {
		w.subscriber("sub", filter, 2, persistent).leave()
		c := w.connect("c")
		return c, func() { c.post(m.withID(7)) }, func() { c.acked(receipt(m.qos), 7) }
	}
}

func connected(before, option option, present bool) promise {
	return func(w *world) (*client, func(), func()) {
		w.connect("c", before).leave()
		c := w.dial("c")
		return c, func() { c.send(w.hello("c", option)) }, func() { c.accepted(present) }
	}
}

func subscribed(filter string, option option) promise {
	return func(w *world) (*client, func(), func()) {
		c := w.connect("c", option)
		return c, func() {
				c.send(&packet.Subscribe{ID: 7, Subscriptions: []packet.Subscription{subscription(filter, 1)}})
			},
			func() { c.answered(c.suback(packet.SUBACK, 7), 1) }
	}
}

func delivered(filter string) promise {
	return func(w *world) (*client, func(), func()) {
		c, pub, m := w.subscriber("c", filter, 2, persistent), w.connect("pub"), message("a", "x", 2)
		return c, func() { pub.post(m) }, func() { c.receive(m) }
	}
}

var promises = map[string]promise{
	"CONNACK of a new session":      connected(clean, persistent, false),
	"CONNACK of a resumed session":  connected(persistent, persistent, true),
	"CONNACK that ends a session":   connected(persistent, clean, false),
	"CONNACK with a will":           connected(clean, will(message("wills", "x", 0)), false),
	"SUBACK":                        subscribed("a", persistent),
	"SUBACK of a clean member":      subscribed("$share/g/a", clean),
	"PUBACK":                        published(message("a", "x", 1), "a"),
	"PUBACK for a group":            published(message("a", "x", 1), "$share/g/a"),
	"PUBACK of a retained message":  published(message("a", "x", 1).retained(), "b"),
	"PUBACK of a retained deletion": published(message("a", "", 1).retained(), "b"),
	"PUBREC":                        published(message("a", "x", 2), "a"),
	"PUBLISH at QoS 2":              delivered("a"),
	"PUBLISH at QoS 2 from a group": delivered("$share/g/a"),

	"UNSUBACK": func(w *world) (*client, func(), func()) {
		c := w.subscriber("c", "a", 1, persistent)
		return c, func() { c.send(&packet.Unsubscribe{ID: 7, Filters: []string{"a"}}) }, func() { c.suback(packet.UNSUBACK, 7) }
	},
	"PUBREC of a persistent publisher, and of its repeat": func(w *world) (*client, func(), func()) {
		c, m := w.connect("c", persistent), message("a", "x", 2).withID(7)
		return c, func() { c.send(c.packet(m), c.packet(m.again())) }, func() { c.acked(packet.PUBREC, 7); c.acked(packet.PUBREC, 7) }
	},
	"PUBREL": func(w *world) (*client, func(), func()) {
		c, m := w.subscriber("c", "a", 2, persistent), message("a", "x", 2)
		w.connect("pub").publish(m)
		id := c.receive(m).id
		return c, func() { c.send(ack(packet.PUBREC, id)) }, func() { c.acked(packet.PUBREL, id) }
	},
	"PUBCOMP": func(w *world) (*client, func(), func()) {
		c := w.connect("c", persistent)
		c.acked(packet.PUBREC, c.post(message("a", "x", 2).withID(7)))
		return c, func() { c.send(ack(packet.PUBREL, 7)) }, func() { c.acked(packet.PUBCOMP, 7) }
	},
}

// cleanTrafficFlows checks that what needs no storage does not wait for any.
func cleanTrafficFlows(w *world) {
	w.Helper()
	sub, pub := w.subscriber("clean sub", "clean", 2), w.connect("clean pub")
	for qos := range byte(3) {
		m := message("clean", "x", qos)
		pub.publish(m)
		sub.take(m)
	}
	pub.ping()
}

func TestPromisesWaitForTheirCommit(t *testing.T) {
	for name, promise := range promises {
		t.Run(name, func(t *testing.T) {
			both.only("durable").runPrepared(t, withGate, func(w *world) {
				c, prompt, receive := promise(w)
				c.quiet()
				w.gate.shut()
				prompt()
				c.quiet()
				if c.connack != nil {
					c.ping()
				}
				cleanTrafficFlows(w)
				c.quiet()
				w.gate.open()
				receive()
			})
		})
	}
}

// breaks checks that a promise is not made once storage has failed.
func (p promise) breaks(w *world, fail func()) {
	c, prompt, _ := p(w)
	c.quiet()
	fail()
	prompt()
	open := c.gather()
	switch {
	case len(c.deliveries) > 0:
		c.fatalf("got %s", c.pending())
	case c.connack == nil:
		c.refused(packet.ServerUnavailable)
	case !open:
		c.disconnected(packet.UnspecifiedError) // DISCONNECT has no 0x88
	default:
		c.quiet() // it is the publisher that is closed
	}
	w.hail("later", persistent).refused(packet.ServerUnavailable)
	cleanTrafficFlows(w)
}

// failingDisk returns a switch that makes the next operation of a kind on the
// log fail. The ones after it would work, and the broker must not trust them.
func failingDisk(kinds ...errorfs.OpKind) (prepare func(*world), fail func()) {
	var armed atomic.Bool
	return func(w *world) {
		w.diskFaults = errorfs.InjectorFunc(func(op errorfs.Op) error {
			if slices.Contains(kinds, op.Kind) && strings.HasPrefix(op.Path, "/data/log/") && armed.Swap(false) {
				return syscall.EIO
			}
			return nil
		})
	}, func() { armed.Store(true) }
}

var syncs = []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData}

func refusingWrites(s admin.Status) bool { return !s.AcceptingWrites }

func TestFailedStorageMakesNoPromise(t *testing.T) {
	for name, promise := range promises {
		for failure, row := range map[string]struct {
			suite suite
			kinds []errorfs.OpKind
		}{
			"write": {mqtt311.only("durable"), []errorfs.OpKind{errorfs.OpFileWrite}},
			"sync":  {mqtt5.only("super-durable"), syncs},
		} {
			t.Run(name+"/"+failure, func(t *testing.T) {
				prepare, fail := failingDisk(row.kinds...)
				row.suite.runPrepared(t, prepare, func(w *world) {
					equal(w, "AcceptingWrites", w.status().AcceptingWrites, true)
					promise.breaks(w, fail)
					equal(w, "AcceptingWrites", w.status().AcceptingWrites, false)
				})
			})
		}
		t.Run(name+"/stopped", func(t *testing.T) {
			mqtt5.only("durable").runPrepared(t, withGate, func(w *world) { promise.breaks(w, w.gate.stop) })
		})
	}
}

func TestFailedBackgroundSyncStopsPromises(t *testing.T) {
	prepare, fail := failingDisk(syncs...)
	mqtt5.only("durable").runPrepared(t, prepare, func(w *world) {
		w.subscriber("sub", "a", 1, persistent).leave()
		pub, all := w.connect("pub"), series("a", 1, 2, 0)
		fail()
		pub.publish(all[0])
		w.await("the failure to show", refusingWrites)
		pub.post(all[1])
		pub.disconnected(packet.UnspecifiedError)

		equal(w, "a clean stop", w.close() == nil, false)
		w.start()
		sub := w.resume("sub")
		sub.take(all[0])
		sub.quiet()
	})
}

func TestStoppedCommitterShowsInStatus(t *testing.T) {
	mqtt5.only("durable").runPrepared(t, withGate, func(w *world) {
		w.gate.stop()
		w.hail("c", persistent).refused(packet.ServerUnavailable)
		w.await("the failure to show", refusingWrites)
	})
}
