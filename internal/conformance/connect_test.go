package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestConnackAnnouncesEveryFeature(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		c := w.connect("c", property(packet.RequestResponseInfo, 0), func(p *packet.Connect) {
			p.Props = p.Props.AddUser("k", "v").AddUser("k", "v")
			p.Password = []byte("a token, with no user name")
		})
		props := c.connack.Props
		equal(w, "Maximum QoS", props.Int(packet.MaximumQoS, 2), 2)
		for _, id := range []packet.PropID{packet.RetainAvailable, packet.WildcardsAvailable, packet.SubscriptionIDsAvailable, packet.SharedAvailable} {
			equal(w, "a feature's availability", props.Int(id, 1), 1)
		}
		equal(w, "an assigned id", has(props, packet.AssignedClientID), false)
	})
}

func TestUnsupportedProtocolLevel(t *testing.T) {
	mqtt311.run(t, func(w *world) {
		for _, protocol := range []string{str("MQTT") + "\x02", str("MQTT") + "\x03", str("MQTT") + "\x06", str("MQIsdp") + "\x04"} {
			c := w.dial(protocol)
			c.write(raw(0x10, protocol, "\x02\x00\x00", str("c")))
			c.refused(packet.UnsupportedProtocolVersion)
		}
	})
}

func TestClientIDs(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		ids := []string{
			"a", "A", "0123456789abcdefghijklm", "nopqrstuvwxyzABCDEFGHIJ", "KLMNOPQRSTUVWXYZ",
			"\uFEFFa", "a ", "é/+#", strings.Repeat("x", 65535),
		}
		var all []*client
		for _, id := range ids {
			all = append(all, w.connect(id, persistent))
		}
		for _, c := range all {
			c.ping()
		}
	})
}

func TestEmptyClientID(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		if !w.v5() {
			w.hail("", persistent).refused(packet.ClientIDNotValid)
		}
		if w.version == packet.V31 {
			w.hail("").refused(packet.ClientIDNotValid)
			return
		}
		first, second := w.subscriber("", "a", 1), w.connect("")
		m := message("a", "x", 1)
		second.publish(m)
		first.take(m)
		second.quiet()
	})
}

func TestAssignedClientID(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		seen := map[string]bool{"": true}
		for range 3 {
			c := w.connect("", persistent)
			assigned, _ := c.connack.Props.Find(packet.AssignedClientID)
			id := string(assigned.Bytes)
			equal(w, "a clash with an earlier id", seen[id], false)
			seen[id] = true
			c.leave()
			w.resume(id)
		}
	})
}

func TestRefusedConnectHasNoEffect(t *testing.T) {
	both.run(t, func(w *world) {
		holder := w.subscriber("c", "#", 1, persistent)
		c := w.dial("c")
		c.send(w.hello("c", will(message("$SYS/forged", "x", 1))), c.packet(message("a", "x", 1).retained()), pingreq)
		c.refused(packet.NotAuthorized)
		holder.quiet()
		w.subscriber("late", "#", 1).quiet()
	})
}

func TestAnonymousRefused(t *testing.T) {
	everyLevel.with("auth.allow_anonymous=false").run(t, func(w *world) {
		w.hail("c", persistent).refused(packet.NotAuthorized)
		equal(w, "the number of sessions", w.status().Sessions, 0)
	})
}

func TestEnhancedAuthenticationRefused(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		w.hail("c", func(p *packet.Connect) {
			p.Props = text(packet.AuthMethod, "SCRAM-SHA-1").AddString(packet.AuthData, "n,,")
		}).refused(packet.BadAuthenticationMethod)
	})
}

// A client need not wait for CONNACK, nor for anything else before it hangs up.
func TestWholeConversationInOneWrite(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "#", 2)
		for _, kind := range sessionKinds {
			m := message("a", kind.name, 2)
			c := w.dial(kind.name)
			c.send(w.hello(kind.name, kind.option, will(message("wills", "x", 0))),
				&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{subscription("b", 1)}},
				c.packet(m.retained().withID(2)), ack(packet.PUBREL, 2),
				new(packet.Disconnect), c.packet(message("after", "DISCONNECT", 0)))
			w.must(c.socket.CloseWrite())
			c.accepted(false)
			c.answered(c.suback(packet.SUBACK, 1), 1)
			c.acked(packet.PUBREC, 2)
			c.acked(packet.PUBCOMP, 2)
			c.closed()
			watcher.take(m)
		}
		watcher.quiet()
	})
}

func TestPersistentSession(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		pub := w.connect("pub")
		sub := w.subscriber("sub", "a", 2, persistent)
		one, two := message("a", "one", 1), message("a", "two", 2)
		for _, end := range []func(*client){(*client).leave, (*client).drop} {
			end(sub)
			pub.publish(message("a", "zero", 0), one, two, message("b", "x", 1))
			w.connect("another", persistent).quiet()
			w.connect("another").leave()

			sub = w.resume("sub")
			sub.take(one, two)
			sub.quiet()
		}
		w.dropped("offline", 2)
	})
}

func TestCleanStart(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		pub, m := w.connect("pub"), message("a", "x", 1)
		old := w.subscriber("c", "a", 1, persistent)
		old.acked(packet.PUBREC, old.post(message("b", "old", 2).withID(7)))
		old.leave()
		pub.publish(m)

		c := w.connect("c")
		w.dropped("session_ended", 1)
		pub.publish(m)
		c.quiet()
		c.subscribe("#", 2)
		fresh := message("b", "new", 2)
		c.publish(fresh.withID(7))
		c.receive(fresh)
		c.drop()

		c = w.connect("c", persistent) // a clean session leaves nothing behind
		pub.publish(m)
		c.quiet()
	})
}

func TestCleanStartAndExpiryAreIndependent(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		w.subscriber("c", "old", 1, persistent).leave()
		w.subscriber("c", "new", 1, expiry(60)).leave()
		m := message("new", "x", 1)
		w.connect("pub").publish(message("old", "x", 1), m)

		c := w.resume("c", expiry(0))
		c.receive(m)
		c.leave()
		w.connect("c", persistent).quiet()
	})
}

func TestNothingToResumeAndNoExpiry(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		c := w.connect("c", expiry(0), persistent)
		c.subscribe("a", 2)
		c.subscribe("$share/g/b", 2)
		for i := range 9 {
			a, b := message("a", "x", byte(i/3)), message("b", "x", byte(i/3))
			pub := w.connect("pub")
			pub.publish(a)
			c.take(a)
			pub.publish(b)
			c.take(b)
		}
		c.drop()
		w.connect("c", persistent)
		w.await("no routes", func(s admin.Status) bool { return s.Routes == 0 })
	})
}

func TestTakeover(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		pub, m := w.connect("pub"), message("a", "x", 1)
		old := w.subscriber("c", "a", 1, persistent)
		pub.publish(m)
		got := old.receive(m)

		c := w.resume("c")
		old.disconnected(packet.SessionTakenOver)
		c.take(got.again())

		fresh := w.connect("c")
		c.disconnected(packet.SessionTakenOver)
		pub.publish(m)
		fresh.quiet()
	})
}

func TestTakeoverRace(t *testing.T) {
	both.run(t, func(w *world) {
		watcher := w.subscriber("watcher", "wills", 1)
		wills := series("wills", 1, 20, 0)
		var racers []*client
		for range wills {
			racers = append(racers, w.dial("c"))
		}
		for i, c := range racers {
			c.pour(c.encode(w.hello("c", sessionKinds[i%2].option, will(wills[i]))))
		}
		for _, c := range racers {
			equal(w, "a racer's CONNACK", reply[*packet.Connack](c).Code, packet.Success)
		}
		racers = slices.DeleteFunc(racers, func(c *client) bool {
			open := c.gather()
			if !open {
				c.disconnected(packet.SessionTakenOver)
			}
			return !open
		})
		equal(w, "the number of survivors", len(racers), 1)

		seen := map[string]bool{}
		for range len(wills) - 1 {
			seen[watcher.delivery().payload] = true
		}
		m := message("a", "x", 1)
		racers[0].subscribe("a", 1)
		watcher.publish(m)
		racers[0].take(m)
		watcher.quiet()
		w.await("two clients", func(s admin.Status) bool { return s.Connected == 2 })

		racers[0].drop()
		seen[watcher.delivery().payload] = true
		equal(w, "the number of different wills", len(seen), len(wills))
	})
}

func TestShutdownSaysWhy(t *testing.T) {
	both.run(t, func(w *world) {
		c := w.connect("c", persistent)
		if w.cluster != nil {
			w.broker = c.node.broker
		}
		w.background.Go(func() {
			if w.unreliable != nil {
				w.unreliable.settle()
			}
			_ = w.broker.Close() // the world's own call reports the error
		})
		c.disconnected(packet.ServerShuttingDown)
		w.background.Wait()
	})
}
