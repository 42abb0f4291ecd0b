package conformance

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestClientReceiveMaximum(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			sub := w.subscriber(kind.name, kind.name, 2, kind.option, receiveMaximum(2))
			all := series(kind.name, 1, 4, 0)
			all[1].qos = 2
			pub.publish(all...)
			first, second := sub.receive(all[0]), sub.receive(all[1])
			sub.quiet()

			// With no quota left, everything but PUBLISH still flows.
			sub.ping()
			sub.subscribe("other", 1)
			sub.unsubscribe("other")
			sub.publish(message("elsewhere", "x", 1), message("elsewhere", "x", 2))
			sub.release(second)
			sub.quiet()

			sub.send(ack(packet.PUBCOMP, second.id))
			sub.receive(all[2])
			sub.send(ack(packet.PUBACK, second.id)) // a stray one earns nothing
			sub.quiet()
			sub.complete(first)
			sub.receive(all[3])
		}
	})
}

func TestReceiveMaximumCoversEverySource(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		pub := w.connect("pub")
		pub.publish(message("retained", "x", 1).retained())
		for _, kind := range sessionKinds {
			sub := w.connect(kind.name, kind.option, receiveMaximum(1))
			for _, filter := range []string{"retained", "own", "$share/g/shared"} {
				sub.subscribe(filter, 1)
			}
			pub.publish(message("own", "x", 1), message("shared", "x", 1))
			seen := map[string]bool{}
			for range 3 {
				m := sub.delivery()
				sub.quiet()
				sub.complete(m)
				seen[m.topic] = true
			}
			equal(w, "the number of sources", len(seen), 3)
			sub.leave()
		}
	})
}

func TestSmallerReceiveMaximumOnReconnect(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		sub, all := w.subscriber("sub", "a", 1, persistent, receiveMaximum(6)), series("a", 1, 8, 0)
		w.connect("pub").publish(all...)
		for i := range 6 {
			all[i] = sub.receive(all[i]).again()
		}
		sub.drop()

		sub = w.resume("sub", receiveMaximum(2))
		for i := 0; i < len(all); i += 2 {
			first, second := sub.receive(all[i]), sub.receive(all[i+1])
			sub.quiet()
			sub.complete(first)
			sub.complete(second)
		}
	})
}

func TestResentPubrelDoesNotWaitForQuota(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		sub, all := w.subscriber("sub", "a", 2, persistent), series("a", 1, 3, 0)
		all[2].qos = 2
		w.connect("pub").publish(all...)
		for i, m := range all {
			all[i] = sub.receive(m)
		}
		sub.release(all[2])
		sub.drop()

		sub = w.resume("sub", receiveMaximum(1))
		sub.acked(packet.PUBREL, all[2].id)
		sub.send(ack(packet.PUBCOMP, all[2].id))
		sub.take(all[0].again(), all[1].again())
		sub.quiet()
	})
}

func TestBrokerReceiveMaximum(t *testing.T) {
	mqtt5.with("limits.receive_maximum=3").run(t, func(w *world) {
		for _, retain := range []bool{false, true} {
			c := w.connect("c")
			equal(w, "Receive Maximum", c.connack.Props.Int(packet.ReceiveMaximum, 0), 3)
			all := series("a", 2, 4, 0)
			for i := range all {
				all[i].retain = retain
			}
			c.publish(all[:3]...) // a finished handshake gives its quota back
			encoded, ids := c.burst(all)
			c.write(encoded)
			for _, id := range ids[:3] {
				c.acked(packet.PUBREC, id)
			}
			c.disconnected(packet.ReceiveMaximumExceeded)
		}
	})
}

func TestBrokerReceiveMaximumSparesTheRest(t *testing.T) {
	both.with("limits.receive_maximum=2").run(t, func(w *world) {
		sub, c := w.subscriber("sub", "a", 1, persistent), w.connect("c")
		all := series("a", 1, 20, 0)
		c.publish(all...) // QoS 1 that runs ahead is paced
		sub.take(all...)

		m := message("b", "x", 2)
		for _, m := range []msg{m.withID(1), m.withID(2), m.withID(2).again()} {
			c.acked(packet.PUBREC, c.post(m))
		}
		c.publish(m.at(0))
		if c.post(m.at(1).withID(3)); w.v5() {
			c.disconnected(packet.ReceiveMaximumExceeded)
		} else {
			c.acked(packet.PUBACK, 3) // it was never told of a limit
		}
	})
}

func TestClientMaximumPacketSize(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		const limit = 100
		pub, roomy := w.connect("pub"), w.subscriber("roomy", "a", 2)
		subs := []*client{
			w.subscriber("clean", "a", 2, maximumPacketSize(limit), receiveMaximum(1), property(packet.TopicAliasMaximum, 1)),
			w.subscriber("persistent", "a", 2, maximumPacketSize(limit), receiveMaximum(1), persistent),
		}
		for qos := range byte(3) {
			fits := limit - len(raw(0x30, str("a"), w.props())) - 2*int(min(qos, 1))
			large, exact := message("a", strings.Repeat("x", fits+1), qos), message("a", strings.Repeat("x", fits), qos)
			pub.publish(large, exact)
			roomy.take(large, exact)
			for _, sub := range subs {
				sub.take(exact)
			}
		}
		w.dropped("too_large", 6)
		subs[1].leave()
		w.resume("persistent").quiet() // as if they had been sent
	})
}

// refusals earns one in each kind of packet, and returns how many gave a reason.
func refusals(c *client) (explained int) {
	forged := message("$SYS/a", "x", 1)
	for _, props := range []packet.Props{
		c.answer(packet.PUBACK, c.post(forged)).Props,
		c.answer(packet.PUBREC, c.post(forged.at(2))).Props,
		c.request(nil, subscription("denied", 0)).Props,
	} {
		if has(props, packet.ReasonString) {
			explained++
		}
	}
	c.unsubscribe("unknown")
	c.send(ack(packet.PUBREC, 9), ack(packet.PUBREL, 9))
	c.answer(packet.PUBREL, 9)
	c.answer(packet.PUBCOMP, 9)
	return explained
}

func TestReasonStrings(t *testing.T) {
	mqtt5.with("auth.deny_subscribe=denied").run(t, func(w *world) {
		for _, row := range []struct {
			name             string
			option           option
			inReplies, atEnd bool
		}{
			{"by default", clean, true, true},
			{"declined", property(packet.RequestProblemInfo, 0), false, true},
			{"without room", maximumPacketSize(20), false, false},
		} {
			c := w.connect(row.name, row.option)
			want := 0
			if row.inReplies {
				want = 3
			}
			equal(w, "the number of reasons "+row.name, refusals(c), want)
			c.post(message("#", "x", 0))
			equal(w, "a reason in DISCONNECT "+row.name, has(c.disconnected(packet.TopicNameInvalid), packet.ReasonString), row.atEnd)

			c = w.hail(row.name, row.option, will(message("$SYS/a", "x", 0)))
			c.refused(packet.NotAuthorized)
			equal(w, "a reason in CONNACK "+row.name, has(c.connack.Props, packet.ReasonString), row.atEnd)
		}
	})
}

func TestRepliesThatCannotFit(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		w.hail("tiny", maximumPacketSize(5)).refused(packet.ImplementationSpecificError)

		c := w.connect("small", maximumPacketSize(20))
		p := &packet.Subscribe{ID: 1}
		for range 20 {
			p.Subscriptions = append(p.Subscriptions, subscription("a", 0))
		}
		c.send(p)
		c.disconnected(packet.PacketTooLarge)
	})
}
