package conformance

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestQoSIsTheLowerOfTwo(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			for granted := range byte(3) {
				name := fmt.Sprint(kind.name, granted)
				sub := w.subscriber(name, name, packet.Options(granted), kind.option)
				for qos := range byte(3) {
					m := message(name, fmt.Sprint(qos), qos)
					pub.publish(m)
					sub.take(m.at(min(qos, granted)))
				}
				sub.quiet()
			}
		}
		pub.quiet()
		w.emptied()
	})
}

func TestQoS1RepeatIsANewMessage(t *testing.T) {
	both.run(t, func(w *world) {
		for _, kind := range sessionKinds {
			sub, pub := w.subscriber(kind.name, kind.name, 1, kind.option), w.connect("pub"+kind.name, kind.option)
			m := message(kind.name, "x", 1)
			pub.publish(m.withID(7))
			pub.publish(m.withID(7).again())
			sub.take(m, m) // neither with DUP
		}
	})
}

func TestQoS2IsReceivedOnce(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		for _, kind := range sessionKinds {
			sub, pub := w.subscriber(kind.name, kind.name, 2, kind.option), w.connect("pub"+kind.name, kind.option)
			all := series(kind.name, 2, 2, 0)
			first := all[0].withID(7)
			pub.send(pub.packet(first.again()), pub.packet(first))
			pub.acked(packet.PUBREC, 7)
			pub.acked(packet.PUBREC, 7)
			pub.publish(first.again())
			pub.publish(all[1].withID(7).again())
			sub.take(all...)
			sub.quiet()
		}
	})
}

func TestRefusedQoS2FreesItsID(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "a", 2), w.connect("pub", persistent)
		pub.post(message("$SYS/a", "x", 2).withID(7))
		equal(w, "PUBREC", pub.answer(packet.PUBREC, 7).Code, packet.NotAuthorized)
		m := message("a", "x", 2)
		pub.publish(m.withID(7))
		sub.take(m)
	})
}

func TestUnknownPacketIDs(t *testing.T) {
	both.run(t, func(w *world) {
		for _, kind := range sessionKinds {
			c := w.connect(kind.name, kind.option)
			for _, id := range []uint16{7, 8} {
				c.send(ack(packet.PUBACK, id), ack(packet.PUBCOMP, id), ack(packet.PUBREL, id), ack(packet.PUBREC, id))
				equal(w, "PUBCOMP", c.answer(packet.PUBCOMP, id).Code, w.either(packet.PacketIDNotFound, 0))
				equal(w, "PUBREL", c.answer(packet.PUBREL, id).Code, w.either(packet.PacketIDNotFound, 0))
			}
			c.quiet()
		}
	})
}

func TestWrongAcknowledgement(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for i, row := range []struct {
			qos   byte
			wrong packet.Type
		}{{1, packet.PUBREC}, {1, packet.PUBCOMP}, {2, packet.PUBACK}, {2, packet.PUBCOMP}} {
			m := message(fmt.Sprint(i), "x", row.qos)
			sub := w.subscriber(m.topic, m.topic, 2, persistent)
			pub.publish(m)
			got := sub.receive(m)
			sub.send(ack(row.wrong, got.id))
			sub.disconnected(packet.ProtocolError)
			w.resume(m.topic).take(got.again())
		}
	})
}

func TestNoMatchingSubscribers(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		w.subscriber("sub", "heard", 0)
		pub := w.connect("pub")
		for qos := byte(1); qos <= 2; qos++ {
			equal(w, "the code", pub.answer(receipt(qos), pub.post(message("heard", "x", qos))).Code, packet.Success)
			equal(w, "the code", pub.answer(receipt(qos), pub.post(message("unheard", "x", qos))).Code, packet.NoMatchingSubscribers)
		}
	})
}

func TestResendOnReconnect(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 2, persistent)
		all := []msg{message("a", "0", 1), message("a", "1", 1), message("a", "2", 2), message("a", "3", 2), message("a", "4", 2), message("a", "5", 2), message("a", "6", 1)}
		w.connect("pub").publish(all...)
		for i, m := range all {
			all[i] = sub.receive(m)
		}
		sub.complete(all[1])
		sub.complete(all[2])
		sub.release(all[3])
		sub.release(all[4])
		sub.quiet() // nothing is resent on a live connection

		for range 2 {
			sub.drop()
			sub = w.resume("sub")
			sub.receive(all[0].again())
			sub.acked(packet.PUBREL, all[3].id)
			sub.acked(packet.PUBREL, all[4].id)
			sub.receive(all[5].again())
			sub.receive(all[6].again())
			sub.quiet()
		}
		sub.send(ack(packet.PUBCOMP, all[3].id), ack(packet.PUBCOMP, all[4].id))
		for _, i := range []int{0, 5, 6} {
			sub.complete(all[i])
		}
		sub.drop()
		w.resume("sub").quiet()
		w.emptied()
	})
}

func TestRefusedDeliveryIsNotResent(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 2, persistent, receiveMaximum(1))
		all := []msg{message("a", "one", 1), message("a", "two", 2), message("a", "three", 1)}
		w.connect("pub").publish(all...)
		for _, m := range all {
			sub.send(&packet.Ack{Type: receipt(m.qos), ID: sub.receive(m).id, Code: packet.UnspecifiedError, Props: text(packet.ReasonString, "no")})
		}
		sub.quiet()
		sub.drop()
		w.resume("sub").quiet()
	})
}

func TestOrderAcrossReconnect(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		pub, all := w.connect("pub"), series("a", 1, 120, 0)
		w.subscriber("sub", "a", 1, persistent).leave()
		pub.publish(all[:100]...)

		// With five allowed and the first two acknowledged, two more may be on
		// their way when the link drops, so those two may or may not have DUP.
		sub := w.resume("sub", receiveMaximum(5))
		for i := range 5 {
			all[i] = sub.receive(all[i])
		}
		sub.quiet()
		sub.send(ack(packet.PUBACK, all[0].id), ack(packet.PUBACK, all[1].id))
		sub.drop()
		pub.publish(all[100:]...)

		sub = w.resume("sub", receiveMaximum(5))
		sub.take(all[2].again(), all[3].again(), all[4].again())
		for _, want := range all[5:7] {
			got := sub.delivery()
			equal(w, "the next payload", got.payload, want.payload)
			sub.complete(got)
		}
		sub.take(all[7:]...)
		sub.quiet()
	})
}

func TestOrderPerPublisher(t *testing.T) {
	both.with("limits.max_inflight=50").run(t, func(w *world) {
		const each = 150
		subs := []*client{w.subscriber("clean", "#", 2), w.subscriber("persistent", "#", 2, persistent), w.subscriber("member", "$share/g/#", 2)}
		streams := map[string][]msg{}
		for qos := range byte(3) {
			pub := w.connect(fmt.Sprint("pub", qos), persistent)
			all := series(pub.name, qos, each, 0)
			for i := 0; i < each; i += 7 {
				all[i].retain = true // these take a longer way through the broker
			}
			streams[pub.name] = all
			encoded, _ := pub.burst(all)
			pub.pour(encoded)
		}
		for _, sub := range subs {
			next := map[string]int{}
			for n := 0; n < 3*each; {
				// All that has been read is acknowledged at once, to save round trips.
				batch := append([]msg{sub.delivery()}, sub.deliveries...)
				sub.deliveries, n = nil, n+len(batch)
				for _, m := range batch {
					equal(w, sub.name+"'s next from "+m.topic, m.payload, streams[m.topic][next[m.topic]].payload)
					if next[m.topic]++; m.qos > 0 {
						sub.send(ack(receipt(m.qos), m.id))
					}
				}
				for _, m := range batch {
					if m.qos == 2 {
						sub.acked(packet.PUBREL, m.id)
						sub.send(ack(packet.PUBCOMP, m.id))
					}
				}
			}
			sub.quiet()
		}
	})
}

func TestPacketIDIsNotReusedWhileInFlight(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			mqtt311.bulky().run(t, func(w *world) {
				sub, pub := w.subscriber("sub", "a", 1, kind.option), w.connect("pub")
				stuck := message("a", "stuck", 1)
				pub.publish(stuck)
				stuck = sub.receive(stuck)

				some := series("a", 1, 1000, 0)
				for range 70 {
					pub.publish(some...)
					var acks []packet.Packet
					for _, m := range some {
						id := sub.receive(m).id
						if id == stuck.id {
							w.Fatalf("packet id %d was reused", id)
						}
						acks = append(acks, ack(packet.PUBACK, id))
					}
					sub.send(acks...)
				}
				if kind.name == "persistent" {
					sub.drop()
					sub = w.resume("sub")
					sub.take(stuck.again())
				}
				sub.quiet()
			})
		})
	}
}
