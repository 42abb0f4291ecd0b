package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestLimitPacketSize(t *testing.T) {
	both.with("limits.max_packet_size=128").run(t, func(w *world) {
		c := w.subscriber("c", "a", 0)
		if w.v5() {
			equal(w, "Maximum Packet Size", c.connack.Props.Int(packet.MaximumPacketSize, 0), 128)
		}
		m := message("a", strings.Repeat("x", 128-len(raw(0x30, str("a"), w.props()))), 0)
		c.publish(m)
		c.take(m)
		m.payload += "x"
		c.post(m)
		c.disconnected(packet.PacketTooLarge)

		c = w.connect("c")
		c.write("\x30\xFF\xFF\xFF\x7F") // the header is enough
		c.disconnected(packet.PacketTooLarge)

		if c = w.hail(strings.Repeat("x", 128)); w.v5() {
			c.refused(packet.PacketTooLarge)
		} else {
			c.closed()
		}
	})
}

func TestLimitPartialBytes(t *testing.T) {
	both.with("limits.max_partial_bytes=150k", "limits.connect_timeout=2s").timed().perNode().run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 1)
		large, small := message("a", strings.Repeat("x", 100_000), 1), message("a", "x", 1)
		idler := w.connect("idler")
		idler.write(idler.encode(idler.packet(large))[:10_000])
		w.sleep(3 * time.Second)
		idler.quiet() // nobody else wants the room

		waiter := w.connect("waiter")
		waiter.pour(waiter.encode(waiter.packet(large.withID(1))))
		waiter.quiet()
		w.connect("small").publish(small)
		sub.take(small)
		if used := w.status().PartialBytes; used < 10_000 || used > 150_000 {
			w.Fatalf("half-read packets hold %d bytes", used)
		}

		idler.disconnected(packet.QuotaExceeded)
		waiter.acked(packet.PUBACK, 1)
		sub.take(large)
		w.emptied()
	})
}

func TestLimitRetainedBytes(t *testing.T) {
	both.with("limits.max_retained_bytes=400").run(t, func(w *world) {
		live, c := w.subscriber("live", "b", 1), w.connect("c")
		a, b := message("a", "x", 1).retained(), message("b", "x", 1).retained()
		c.publish(a)
		c.publish(a) // replacing takes no more room
		if id := c.post(b); w.v5() {
			equal(w, "PUBACK", c.answer(packet.PUBACK, id).Code, packet.QuotaExceeded)
		} else {
			c.closed()
			c = w.connect("c")
		}
		c.publish(b.at(0))
		w.dropped("refused", 2)
		live.quiet()

		c.publish(message("a", "", 1).retained())
		c.publish(b)
		late := w.subscriber("late", "#", 1)
		late.take(b)
		late.quiet()
	})
}

// overLimit is how a CONNECT is refused for want of room.
func (w *world) overLimit() packet.Code {
	return w.either(packet.QuotaExceeded, packet.ServerUnavailable)
}

func TestLimitWillBytes(t *testing.T) {
	both.with("limits.max_will_bytes=3000").run(t, func(w *world) {
		large := will(message("wills", strings.Repeat("x", 2000), 1))
		w.connect("first", large)
		w.converge()
		w.hail("second", large).refused(w.overLimit())
		w.connect("second").leave()

		// A client that lost its link must not be kept out by its own will.
		w.connect("first", large).leave()
		w.converge()
		w.connect("second", large)
	})
}

func TestLimitConnections(t *testing.T) {
	everyLevel.with("limits.max_connections=2").perNode().run(t, func(w *world) {
		first, second := w.connect("first"), w.connect("second")
		for range 3 {
			w.hail("third").refused(w.overLimit())
		}
		first.ping()
		second.leave()
		w.connect("third")
	})
}

func TestLimitSessions(t *testing.T) {
	both.with("limits.max_sessions=2").run(t, func(w *world) {
		w.connect("first", persistent)
		w.subscriber("second", "$share/g/a", 1, persistent).leave()
		w.converge()
		w.hail("third", persistent).refused(w.overLimit())
		w.resume("second").leave()
		w.connect("second").leave()
		w.converge()
		w.connect("third", persistent)
	})
}

func TestLimitSubscriptions(t *testing.T) {
	both.with("limits.max_subscriptions=2").run(t, func(w *world) {
		full := w.either(packet.QuotaExceeded, 0x80)
		for _, kind := range sessionKinds {
			c := w.connect(kind.name, kind.option)
			c.answered(c.request(nil, subscription("a", 1), subscription("$share/g/b", 1), subscription("c", 1), subscription("a", 2)), 1, 1, full, 2)
			c.answered(c.request(nil, subscription("c", 1), subscription("a", 0)), full, 0)
			c.publish(message("c", "x", 1))
			c.quiet()
			c.unsubscribe("a")
			c.subscribe("c", 1)
		}
	})
}

func TestLimitTopicDepth(t *testing.T) {
	both.with("limits.max_topic_depth=3").run(t, func(w *world) {
		c := w.connect("c")
		c.answered(c.request(nil, subscription("a/b/#", 1), subscription("a/b/c/#", 1), subscription("$share/g/x/y/z", 1)),
			1, w.either(packet.TopicFilterInvalid, 0x80), 1)
		m := message("a/b/c", "x", 1)
		c.publish(m)
		c.take(m)
		c.post(message("a/b/c/", "x", 1))
		c.disconnected(packet.TopicNameInvalid)
	})
}

func TestLimitInflight(t *testing.T) {
	both.with("limits.max_inflight=3").run(t, func(w *world) {
		for _, kind := range sessionKinds {
			c, all := w.subscriber(kind.name, kind.name, 1, kind.option, receiveMaximum(10)), series(kind.name, 1, 5, 0)
			c.publish(all...)
			first := c.receive(all[0])
			c.receive(all[1])
			c.receive(all[2])
			c.quiet()
			c.complete(first)
			c.receive(all[3])
			c.quiet()
		}
	})
}

func TestLimitConnectTimeout(t *testing.T) {
	both.with("limits.connect_timeout=2s").timed().run(t, func(w *world) {
		began := time.Now()
		silent, trickling, slow := w.dial("silent"), w.dial("trickling"), w.dial("slow")
		hello := slow.encode(w.hello("slow"))
		for i := range 3 {
			w.sleep(600 * time.Millisecond)
			trickling.write(hello[i : i+1])
		}
		slow.write(hello)
		slow.accepted(false)
		silent.closed()
		trickling.closed()
		equal(w, "the wait", time.Since(began).Truncate(200*time.Millisecond), 2*time.Second)
		slow.quiet()
	})
}

func TestLimitKeepAlive(t *testing.T) {
	both.with("limits.max_keep_alive=2s").timed().run(t, func(w *world) {
		modest := w.connect("modest", keepAlive(1))
		equal(w, "Server Keep Alive", modest.connack.Props.Int(packet.ServerKeepAlive, 1), 1)
		for _, asked := range []uint16{0, 60} {
			c := w.connect(string(rune('0'+asked)), keepAlive(asked))
			if !w.v5() {
				w.sleep(4 * time.Second)
				c.ping()
				continue
			}
			equal(w, "Server Keep Alive", c.connack.Props.Int(packet.ServerKeepAlive, 0), 2)
			began := time.Now()
			c.disconnected(packet.KeepAliveTimeout)
			equal(w, "the silence allowed", time.Since(began).Truncate(200*time.Millisecond), 3*time.Second)
		}
	})
}

// The sizes lie on both sides of each at which a packet is read, kept or written in another way.
func TestPacketsOfEverySizeInOneStream(t *testing.T) {
	mqtt5.only("durable", "epoll", "goroutine").run(t, func(w *world) {
		var all []msg
		for i, size := range []int{1, 4000, 4200, 16 << 10, 32<<10 - 1, 32 << 10, 1, 100_000, 5000, 300_000, 1, 1<<20 + 1, 70_000} {
			for j := range 2 {
				text := strings.Repeat(fmt.Sprint(i, ".", j, " "), size)
				all = append(all, message("a", text[:size], 1))
			}
		}
		subs := []*client{w.subscriber("clean", "a", 1), w.subscriber("stored", "a", 1, persistent)}
		w.connect("pub").publish(all...)
		for _, sub := range subs {
			sub.take(all...)
		}
		equal(w, "the room taken by half-read packets", w.status().PartialBytes, 0)
	})
}
