package conformance

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestRestartKeepsSubscriptions(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		sub := w.connect("sub", persistent)
		sub.subscribe("a/#", 1|packet.RetainAsPublished|packet.NoLocal, 42)
		sub.subscribe("gone", 1)
		sub.unsubscribe("gone")
		sub.leave()
		w.restart()

		m := message("a/1", "one", 2).with(forwarded)
		w.connect("pub").publish(message("gone", "x", 1), m.retained())
		w.restart()

		sub = w.resume("sub")
		want := m.at(1).with(identifiers(42))
		want.retain = w.v5()
		sub.take(want)
		own := message("a/2", "own", 1)
		if sub.publish(own); !w.v5() {
			sub.take(own)
		}
		sub.quiet()
	})
}

func TestRestartKeepsSharedGroups(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		sub := w.connect("sub", persistent)
		sub.subscribe("$share/g/a/#", 2, 9)
		sub.leave()
		before, after := message("a/1", "before", 1).with(forwarded), message("a/1", "after", 2)
		w.connect("pub").publish(before)
		w.restart()
		w.connect("pub").publish(after)

		sub = w.resume("sub")
		sub.take(before.with(identifiers(9)), after.with(identifiers(9)))
		sub.quiet()
	})
}

func TestRestartKeepsQueuesInOrder(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		w.subscriber("first", "a", 2, persistent).leave()
		w.subscriber("second", "a", 2, persistent).leave()
		all := series("a", 1, 700, 20)
		w.connect("pub").publish(all[:600]...)
		w.restart()
		w.connect("pub").publish(all[600:]...)

		first := w.resume("first")
		first.take(all...)
		first.sync()
		w.restart()
		w.resume("first").quiet()
		w.resume("second").take(all...)
		w.emptied()
	})
}

func TestRestartResendsWhatWasInFlight(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 2, persistent)
		one, two := message("a", "one", 1), message("a", "two", 2)
		w.connect("pub").publish(one, two)
		one, two = sub.receive(one), sub.receive(two)
		w.restart()

		sub = w.resume("sub")
		sub.take(one.again(), two.again())
		sub.quiet()
	})
}

func TestRestartForgetsCompletedQoS2(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 2, persistent)
		m := message("a", "once", 2)
		w.connect("pub").publish(m)
		got := sub.receive(m)
		sub.complete(got)
		w.restart()

		// Nothing acknowledges a PUBCOMP, so the broker may have died unaware of it.
		sub = w.resume("sub")
		if sub.gather(); len(sub.replies) > 0 {
			sub.acked(packet.PUBREL, got.id)
			sub.send(ack(packet.PUBCOMP, got.id))
		}
		sub.quiet()
		sub.sync()
		w.restart()
		w.resume("sub").quiet()
	})
}

func TestRestartKeepsRetainedAndCleared(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		kept := message("b", "kept", 1).with(forwarded).retained()
		pub := w.connect("pub")
		pub.publish(message("a", "x", 1).retained(), message("b", "old", 2).retained(), kept, message("c", "x", 1).retained())
		pub.publish(message("a", "", 1).retained())
		w.restart()
		w.connect("pub").publish(message("c", "", 1).retained())
		w.restart()

		sub := w.subscriber("sub", "#", 2)
		sub.take(kept)
		sub.quiet()
	})
}

func TestRestartForgetsEndedSessions(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		w.subscriber("replaced", "a", 1, persistent).leave()
		w.subscriber("clean", "a", 1).subscribe("$share/g/a", 1)
		w.connect("pub").publish(message("a", "x", 1))
		w.connect("replaced")
		w.restart()

		w.connect("replaced", persistent).quiet()
		w.connect("clean", persistent).quiet()
		w.await("no routes", func(s admin.Status) bool { return s.Routes == 0 })
		w.emptied()
	})
}

func TestSessionExpiresWhileDown(t *testing.T) {
	mqtt5.restarting().timed().run(t, func(w *world) {
		w.subscriber("left", "a", 1, expiry(2)).leave()
		w.subscriber("connected", "a", 1, expiry(2))
		w.subscriber("patient", "a", 1, expiry(5)).leave()
		w.subscriber("later", "a", 1, expiry(5)).leave()
		w.restartAfter(3 * time.Second)

		w.connect("left", persistent)
		crashed := w.cluster != nil && w.setup.stop != sigterm // so its expiry runs from now
		if !crashed {
			w.connect("connected", persistent)
		}
		w.resume("patient")
		w.sleep(2500 * time.Millisecond)
		if crashed {
			w.connect("connected", persistent)
		}
		w.connect("later", persistent)
	})
}

func TestConnectedSessionOutlivesAShortRestart(t *testing.T) {
	mqtt5.restarting().timed().run(t, func(w *world) {
		w.subscriber("sub", "a", 1, expiry(2))
		w.sleep(5 * time.Second)
		if w.cluster != nil {
			w.restartAfter(time.Second) // it takes a while to serve again
		} else {
			w.restartAfter(1800 * time.Millisecond)
		}
		w.resume("sub")
	})
}

func TestMessageExpiresWhileDown(t *testing.T) {
	mqtt5.restarting().timed().run(t, func(w *world) {
		w.subscriber("sub", "a/#", 1, persistent).leave()
		brief := message("a/brief", "x", 1).with(number(packet.MessageExpiry, 2))
		lasting := message("a/lasting", "x", 1).with(number(packet.MessageExpiry, 60))
		w.connect("pub").publish(brief.retained(), lasting.retained())
		published := time.Now()
		w.restartAfter(3 * time.Second)

		hasAged := func(m msg) { // by more than it was down, where a cluster took time to stop and start
			w.Helper()
			left := time.Duration(m.props.Int(packet.MessageExpiry, 0)) * time.Second
			if age := time.Since(published); (left+age-time.Minute).Abs() >= time.Second || left > 57*time.Second {
				w.Fatalf("%v is left after %v", left, age)
			}
		}
		sub := w.resume("sub")
		hasAged(sub.receive(lasting))
		late := w.subscriber("late", "a/#", 1)
		hasAged(late.receive(lasting.retained()))
		sub.quiet()
		late.quiet()
		w.dropped("expired", 1)
	})
}

// resendsRetainedQoS2 interrupts a publisher between PUBREC and PUBREL.
func resendsRetainedQoS2(w *world, interrupt func(pub *client)) {
	w.subscriber("sub", "a", 2|packet.RetainAsPublished, persistent).leave()
	m := message("a", "once", 2).retained()
	pub := w.connect("pub", persistent)
	pub.acked(packet.PUBREC, pub.post(m.withID(7)))
	interrupt(pub)

	// The repeat must not undo what has been retained since.
	newer := message("a", "newer", 2).retained()
	late := w.subscriber("late", "a", 2)
	late.take(m)
	late.leave()
	w.connect("other").publish(newer)
	w.resume("pub").publish(m.withID(7).again())
	w.subscriber("late", "a", 2).take(newer)

	sub := w.resume("sub")
	m.retain, newer.retain = w.v5(), w.v5()
	sub.take(m, newer)
	sub.quiet()
}

func TestQoS2RepeatedAfterReconnect(t *testing.T) {
	both.run(t, func(w *world) { resendsRetainedQoS2(w, (*client).drop) })
}

func TestQoS2RepeatedAfterRestart(t *testing.T) {
	both.restarting().run(t, func(w *world) { resendsRetainedQoS2(w, func(*client) { w.restart() }) })
}

func TestQoS2IDIsFreeAfterRestart(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		w.subscriber("sub", "a", 2, persistent).leave()
		all := series("a", 2, 2, 0)
		w.connect("pub", persistent).publish(all[0].withID(7))
		w.restart()
		w.resume("pub").publish(all[1].withID(7))

		sub := w.resume("sub")
		sub.take(all...)
		sub.quiet()
	})
}

func TestRestartResumesAtPubrel(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		subs := []*client{w.subscriber("sub", "a", 2, persistent), w.subscriber("member", "$share/g/a", 2, persistent)}
		m := message("a", "x", 2)
		w.connect("pub").publish(m)
		var ids []uint16
		for _, sub := range subs {
			got := sub.receive(m)
			sub.release(got)
			ids = append(ids, got.id)
		}
		w.restart()

		for i, sub := range subs {
			sub = w.resume(sub.name)
			sub.acked(packet.PUBREL, ids[i])
			sub.send(ack(packet.PUBCOMP, ids[i]))
			sub.quiet()
		}
		w.emptied()
	})
}

func TestRestartReturnsACleanMembersMessages(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		w.subscriber("away", "$share/g/a", 1, persistent).leave()
		member := w.subscriber("clean", "$share/g/a", 1)
		all := series("a", 1, 3, 0)
		w.connect("pub").publish(all...)
		for _, m := range all {
			member.receive(m)
		}
		w.restart()

		away := w.resume("away")
		away.take(onTry(2, all...)...)
		away.quiet()
	})
}

// A SUBACK promises the retained messages too, however many are still to come.
func TestRestartGoesOnWithRetainedMessages(t *testing.T) {
	mqtt5.restarting().run(t, func(w *world) {
		all := series("", 1, 200, 1000)
		for i := range all {
			all[i].topic, all[i].retain = "r/"+strconv.Itoa(1000+i), true
		}
		w.connect("pub").publish(all...)
		w.subscriber("sub", "r/#", 1, persistent, receiveMaximum(1))
		w.restart()

		sub, seen := w.resume("sub"), map[string]bool{}
		for range all {
			m := sub.delivery()
			sub.complete(m)
			seen[m.topic] = m.retain
		}
		sub.quiet()
		for _, m := range all {
			equal(w, "arrival of "+m.topic, seen[m.topic], true)
		}
	})
}
