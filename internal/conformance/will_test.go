package conformance

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func delayed(m msg, seconds uint32) option { return will(m.with(number(packet.WillDelay, seconds))) }

func TestWillIsPublishedOnce(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 2)
		for _, kind := range sessionKinds {
			for qos := range byte(3) {
				m := message("wills", "\x00\xff"+kind.name, qos).with(forwarded)
				c := w.connect(kind.name+string('0'+qos), kind.option, will(m))
				watcher.quiet()
				c.socket.Close()
				watcher.take(m)
			}
		}
		w.resume("persistent1").drop() // this connection has no will
		watcher.quiet()
		w.subscriber("late", "wills", 2).quiet()
	})
}

func TestWillFollowsAProtocolError(t *testing.T) {
	both.run(t, func(w *world) {
		m := message("wills", "x", 1)
		watcher, c := w.subscriber("watcher", "wills", 1), w.connect("c", will(m))
		c.write("\xE1\x00") // a DISCONNECT, but malformed
		c.disconnected(packet.MalformedPacket)
		watcher.take(m)
	})
}

func TestDisconnectDiscardsTheWill(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		for _, kind := range sessionKinds {
			w.connect(kind.name, kind.option, will(message("wills", "x", 1))).leave()
			w.connect(kind.name).drop()
		}
		watcher.quiet()
	})
}

func TestDisconnectWithAReasonKeepsTheWill(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		for _, code := range []packet.Code{packet.DisconnectWithWill, packet.UnspecifiedError} {
			m := message("wills", code.Name(), 1)
			c := w.connect("c", will(m))
			c.send(&packet.Disconnect{Code: code, Props: text(packet.ReasonString, "bye")})
			c.closed()
			watcher.take(m)
		}
	})
}

func TestRetainedWill(t *testing.T) {
	both.run(t, func(w *world) {
		m := message("wills", "x", 1).with(forwarded)
		watcher := w.subscriber("watcher", "wills", 1)
		w.connect("c", will(m.retained())).drop()
		watcher.take(m)
		w.subscriber("late", "wills", 2).take(m.retained())

		empty := message("wills", "", 1)
		w.connect("c", will(empty.retained())).drop()
		watcher.take(empty)
		w.subscriber("later", "wills", 2).quiet()
	})
}

func TestTakeoverPublishesTheWill(t *testing.T) {
	both.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		first, second := message("wills", "first", 1), message("wills", "second", 1)
		old := w.connect("c", persistent, will(first))
		c := w.resume("c", will(second))
		old.disconnected(packet.SessionTakenOver)
		watcher.take(first)
		watcher.quiet()
		c.drop()
		watcher.take(second)
	})
}

func TestWillDelay(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		m := message("wills", "x", 1).with(number(packet.MessageExpiry, 1))
		for _, row := range []struct {
			name          string
			expiry, delay uint32
			want          time.Duration
		}{
			{"the delay ends first", 60, 2, 2 * time.Second},
			{"the session ends first", 1, 60, time.Second},
			{"the session ends with the connection", 0, 60, 0},
		} {
			c := w.connect(row.name, expiry(row.expiry), delayed(m, row.delay))
			w.sleep(time.Second)
			began := time.Now()
			c.drop()
			got := watcher.receive(m)
			equal(w, "the wait when "+row.name, time.Since(began).Truncate(200*time.Millisecond), row.want)
			equal(w, "the expiry, which runs from publication,", got.props.Int(packet.MessageExpiry, 0), 1)
		}
		watcher.quiet()
	})
}

func TestReconnectCancelsADelayedWill(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		m := message("wills", "x", 1)
		w.connect("returns", persistent, delayed(m, 2)).drop()
		w.connect("taken over", persistent, delayed(m, 2))
		w.sleep(time.Second)
		w.resume("returns").drop()
		w.resume("taken over")
		w.sleep(3 * time.Second)
		watcher.quiet()
	})
}

func TestCleanStartPublishesADelayedWill(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		m := message("wills", "x", 1)
		w.connect("left", persistent, delayed(m, 600)).drop()
		w.connect("connected", persistent, delayed(m, 600))
		watcher.quiet()
		for _, id := range []string{"left", "connected"} {
			w.connect(id)
			watcher.take(m)
		}
	})
}

func TestWillDelaySpansARestart(t *testing.T) {
	mqtt5.restarting().timed().run(t, func(w *world) {
		m := message("wills", "x", 1).with(forwarded)
		w.subscriber("watcher", "wills", 1, persistent).leave()
		c := w.connect("c", persistent, delayed(m, 600))
		began := time.Now()
		c.drop()
		w.restart()
		w.resume("watcher").quiet()
		w.restartAfter(597 * time.Second)

		w.resume("watcher").take(m)
		equal(w, "the delay", time.Since(began).Truncate(time.Second), 600*time.Second)
	})
}

// The broker cannot know just when it died, so it may be late but never early.
func TestWillDelayRunsFromACrash(t *testing.T) {
	mqtt5.restarting().timed().except("cluster-power-cut").run(t, func(w *world) {
		m := message("wills", "x", 1)
		w.subscriber("watcher", "wills", 1, persistent).leave()
		w.connect("c", persistent, delayed(m, 600))
		w.sleep(2 * time.Second)
		w.restartAfter(598 * time.Second) // a cluster takes over a second to stop and start
		watcher := w.resume("watcher")
		watcher.quiet()
		watcher.leave() // the will may come due while a cluster is stopping
		w.restartAfter(63 * time.Second)
		w.resume("watcher").take(m)
	})
}

func TestWillOutlivesTheBroker(t *testing.T) {
	both.restarting().run(t, func(w *world) {
		w.subscriber("watcher", "wills/#", 2, persistent).leave()
		w.connect("withdrawn", will(message("wills/withdrawn", "x", 2))).leave()
		for _, kind := range sessionKinds {
			m := message("wills/"+kind.name, "x", 2).with(forwarded)
			w.connect(kind.name, kind.option, will(m.retained()))
			w.restart()

			watcher := w.resume("watcher")
			watcher.take(m)
			watcher.quiet()
			watcher.leave()
			w.subscriber("late", m.topic, 2).take(m.retained())
		}
	})
}
