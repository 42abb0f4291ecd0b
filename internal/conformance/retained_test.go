package conformance

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestRetainedReachNewSubscribers(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		for qos := range byte(3) {
			m := message(fmt.Sprint("a/", qos), "new", qos).with(forwarded).retained()
			pub := w.connect("pub") // and they outlive its session
			pub.publish(message(m.topic, "old", 1).retained(), m, message(m.topic, "passing", 1), message("b", "passing", 1))
			pub.leave()
			for _, kind := range sessionKinds {
				for granted := range byte(3) {
					sub := w.connect(fmt.Sprint(kind.name, qos, granted), kind.option)
					sub.subscribe("b", 1)
					sub.subscribe(m.topic, packet.Options(granted), 5)
					want := m.at(min(qos, granted)).with(identifiers(5))
					sub.take(want)
					sub.quiet()
				}
			}
		}
	})
}

func TestEmptyPayloadClearsRetained(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		pub, live := w.connect("pub"), w.subscriber("live", "a", 2)
		for qos := range byte(3) {
			for _, m := range []msg{message("a", "x", 1), message("a", "", qos), message("a", "", qos)} {
				pub.publish(m.retained())
				live.take(m) // without the flag, as its subscription was there first
			}
			w.subscriber(fmt.Sprint("late", qos), "a", 2).quiet()
			equal(w, "the number retained", w.status().Retained, 0)
		}
	})
}

func TestRetainHandling(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		m := message("a", "x", 1).retained()
		w.connect("pub").publish(m)
		for _, kind := range sessionKinds {
			for _, row := range []struct {
				handling     packet.Options
				first, again bool
			}{{0, true, true}, {packet.RetainedIfNew, true, false}, {packet.RetainedNever, false, false}} {
				sub := w.connect(fmt.Sprint(kind.name, row.handling), kind.option)
				subscribe := func(sent bool) {
					if sub.subscribe("a", 1|row.handling); sent {
						sub.take(m)
					}
					sub.quiet()
				}
				subscribe(row.first)
				subscribe(row.again)
				sub.unsubscribe("a")
				subscribe(row.first)
			}
		}
	})
}

func TestRetainAsPublished(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			for _, prefix := range []string{"", "$share/g/"} {
				name := fmt.Sprint(kind.name, len(prefix))
				sub := w.connect(name, kind.option)
				sub.subscribe(prefix+name+"/kept", 1|packet.RetainAsPublished)
				sub.subscribe(prefix+name+"/cleared", 1)
				for qos := range byte(2) {
					kept, cleared := message(name+"/kept", "x", qos), message(name+"/cleared", "x", qos)
					pub.publish(kept.retained(), kept)
					sub.take(kept.retained(), kept)
					pub.publish(cleared.retained()) // two groups keep no order between them
					sub.take(cleared)
				}
			}
		}
	})
}

func TestResumedSessionGetsNoRetained(t *testing.T) {
	both.run(t, func(w *world) {
		m := message("a", "x", 1).retained()
		w.connect("pub").publish(m)
		sub := w.subscriber("sub", "a", 1, persistent)
		sub.take(m)
		sub.leave()
		w.resume("sub").quiet()
	})
}

// A subscriber that arrives among updates must end with the last, and never step back.
func TestRetainedRacesASubscription(t *testing.T) {
	both.run(t, func(w *world) {
		pub, all := w.connect("pub"), series("a", 1, 100, 0)
		order := map[string]int{}
		var subs []*client
		for i, m := range all {
			order[m.payload] = i
			if pub.post(m.retained()); i%10 == 9 {
				sub := w.dial(fmt.Sprint(i))
				sub.send(w.hello(sub.name, sessionKinds[len(subs)%2].option), &packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{subscription("a", 1)}})
				subs = append(subs, sub)
			}
		}
		for _, sub := range subs {
			for last := 0; last < len(all)-1; {
				m := sub.delivery()
				if m.retain && order[m.payload] < last {
					sub.fatalf("retained %s came after %d", m.payload, last)
				}
				last = order[m.payload]
			}
		}
	})
}

func TestManyRetained(t *testing.T) {
	mqtt5.with("queues.memory_limit=64Ki").bulky().run(t, func(w *world) {
		const window = 100
		all := series("", 1, 12_500, 20)
		for i := range all {
			all[i].topic, all[i].retain = fmt.Sprintf("site/%d/%d", i%50, i), true
		}
		w.connect("pub").publish(all...)
		for _, kind := range sessionKinds {
			sub, got := w.subscriber(kind.name, "#", 1, kind.option, receiveMaximum(window)), map[string]string{}
			for i := range len(all) / window {
				var acks []packet.Packet
				for range window {
					m := sub.delivery()
					got[m.topic], acks = m.payload, append(acks, ack(packet.PUBACK, m.id))
				}
				if i == 0 {
					sub.quiet()
					if queued := w.status().Queued; queued > int64(len(all)/4) {
						w.Fatalf("%d are queued for a subscriber that has taken none", queued)
					}
				}
				sub.send(acks...)
			}
			sub.quiet()
			for _, m := range all {
				equal(w, m.topic, got[m.topic], m.payload)
			}
		}
	})
}
