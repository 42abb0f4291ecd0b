package conformance

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const day = 24 * time.Hour

func TestKeepAlive(t *testing.T) {
	everyLevel.timed().run(t, func(w *world) {
		last := message("wills", "lost", 1)
		watcher := w.subscriber("watcher", "wills", 1) // and its keep-alive of 0 never ends
		c := w.connect("c", keepAlive(2), will(last))
		equal(w, "Server Keep Alive", c.connack.Props.Int(packet.ServerKeepAlive, 2), 2)
		w.sleep(2900 * time.Millisecond)
		c.ping()
		w.sleep(2900 * time.Millisecond)
		c.post(message("any", "packet will do", 0))

		began := time.Now()
		c.disconnected(packet.KeepAliveTimeout)
		equal(w, "the silence allowed", time.Since(began).Truncate(200*time.Millisecond), 3*time.Second)
		watcher.take(last)
	})
}

func TestDeliveriesDoNotKeepAlive(t *testing.T) {
	both.timed().run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "a", 0, keepAlive(1)), w.connect("pub")
		for range 4 {
			w.sleep(450 * time.Millisecond)
			pub.publish(message("a", "x", 0))
		}
		began := time.Now()
		sub.disconnected(packet.KeepAliveTimeout)
		equal(w, "the further wait", time.Since(began), 0)
	})
}

func TestSessionExpiry(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		m := message("a", "x", 1)
		sub := w.subscriber("sub", "a", 1, expiry(2))
		w.sleep(3 * time.Second) // the interval does not run while it is connected
		sub.leave()
		pub := w.connect("pub")
		pub.publish(m)
		w.sleep(1800 * time.Millisecond)
		sub = w.resume("sub", expiry(2))
		sub.receive(m)
		w.sleep(time.Second) // nor does the old deadline still hold
		sub.drop()

		w.sleep(2200 * time.Millisecond)
		w.dropped("session_ended", 1)
		sub = w.connect("sub", persistent)
		pub.publish(m)
		sub.quiet()
	})
}

func TestDisconnectChangesSessionExpiry(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		leave := func(id string, from, to uint32) *client {
			c := w.connect(id, expiry(from))
			c.send(&packet.Disconnect{Props: number(packet.SessionExpiry, to)})
			return c
		}
		leave("longer", 1, 60).closed()
		leave("shorter", 60, 1).closed()
		leave("ended", 60, 0).closed()
		leave("revived", 0, 60).disconnected(packet.ProtocolError)
		w.connect("ended", persistent)
		w.connect("revived", persistent)
		w.sleep(1200 * time.Millisecond)
		w.resume("longer")
		w.connect("shorter", persistent)
	})
}

func TestSessionWithoutExpiryLasts(t *testing.T) {
	both.restarting().timed().run(t, func(w *world) {
		w.connect("c", expiry(0xFFFFFFFF), persistent).leave()
		w.restartAfter(200 * 365 * day) // longer than the interval could count
		w.resume("c")
	})
}

func TestMessageExpiry(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		w.subscriber("offline", "a", 2, persistent).leave()
		w.subscriber("member", "$share/g/a", 2, persistent).leave()
		slow := w.subscriber("slow", "a", 2, receiveMaximum(1))
		plug, endless := message("a", "plug", 1), message("a", "endless", 1)
		brief := message("a", "brief", 2).with(number(packet.MessageExpiry, 2))
		lasting := message("a", "lasting", 1).with(number(packet.MessageExpiry, 10))
		w.connect("pub").publish(plug, brief, lasting, endless)
		w.sleep(3 * time.Second)

		for _, sub := range []*client{slow, w.resume("offline"), w.resume("member")} {
			sub.take(plug)
			got := sub.receive(lasting)
			equal(w, "time left", got.props.Int(packet.MessageExpiry, 0), 7)
			sub.complete(got)
			equal(w, "an expiry that was never set", has(sub.receive(endless).props, packet.MessageExpiry), false)
		}
		w.dropped("expired", 3)
	})
}

func TestBegunQoS2DoesNotExpire(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "a", 2, persistent), w.connect("pub")
		m := message("a", "x", 2).with(number(packet.MessageExpiry, 1))
		id := pub.post(m)
		pub.acked(packet.PUBREC, id)
		got := sub.receive(m)
		sub.drop()
		w.sleep(2 * time.Second)

		pub.send(ack(packet.PUBREL, id))
		pub.acked(packet.PUBCOMP, id)
		w.resume("sub").take(got.again())
	})
}

func TestRetainedMessageExpires(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		m := message("a", "x", 1).with(number(packet.MessageExpiry, 3)).retained()
		w.connect("pub").publish(m)
		w.sleep(2 * time.Second)
		equal(w, "time left", w.subscriber("early", "a", 1).receive(m).props.Int(packet.MessageExpiry, 0), 1)
		w.sleep(1200 * time.Millisecond)
		w.subscriber("late", "a", 1).quiet()
	})
}

// deadlines sets one of each kind, ten seconds away. The function that it
// returns checks that none has passed yet, and that they still do.
func deadlines(w *world) (check func()) {
	m := message("a", "x", 1).with(number(packet.MessageExpiry, 10))
	last := message("wills", "x", 1)
	w.subscriber("watcher", "wills", 1, persistent).leave()
	w.subscriber("sub", "a", 1, expiry(10)).leave()
	w.connect("doomed", expiry(10)).leave()
	w.connect("testator", persistent, will(last.with(number(packet.WillDelay, 10)))).drop()
	w.connect("pub").publish(m)
	return func() {
		w.Helper()
		if left := w.resume("sub").receive(m).props.Int(packet.MessageExpiry, 0); left < 7 || left > 10 {
			w.Fatalf("the message has %d s left, want 7 to 10", left)
		}
		watcher := w.resume("watcher")
		watcher.quiet()
		w.sleep(11 * time.Second)
		watcher.take(last)
		w.connect("doomed", persistent)
	}
}

func TestClockJumps(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		check := deadlines(w)
		c := w.connect("c", keepAlive(2))
		for _, skew := range []time.Duration{day, -day, 400 * day} {
			w.skew.Store(int64(skew))
			c.quiet()
		}
		c.ping()
		check()
	})
}

func TestClockJumpsBeforeARestart(t *testing.T) {
	mqtt5.restarting().timed().run(t, func(w *world) {
		check := deadlines(w)
		w.skew.Store(int64(day))
		w.sleep(200 * time.Millisecond)
		w.restart()
		check()
	})
}

func TestClockBootsInThePast(t *testing.T) {
	mqtt5.restarting().timed().run(t, func(w *world) {
		check := deadlines(w)
		w.stop()
		w.skew.Store(int64(-20 * 365 * day))
		w.start()
		c := w.connect("c", keepAlive(2))
		c.quiet()

		w.skew.Store(0) // as when the machine reaches a time server
		c.quiet()
		w.restart()
		check()
	})
}
