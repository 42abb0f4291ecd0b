package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestMatching(t *testing.T) {
	long := strings.Repeat("x", 65535)
	names := []string{"a", "A", "a/", "a/b", "a/b/c", "a//c", "a b", "ab", "/", "/a", "$app/a", "a/$b", "\uFEFFa", "\u00E9", "e\u0301", "\U0001F600", long}
	filters := map[string][]string{
		"#":          slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "$app/a" }),
		"+":          {"a", "A", "a b", "ab", "\uFEFFa", "\u00E9", "e\u0301", "\U0001F600", long},
		"+/+":        {"a/", "a/b", "/", "/a", "a/$b"},
		"+/a":        {"/a"},
		"/+":         {"/", "/a"},
		"a":          {"a"},
		"a/":         {"a/"},
		"a/#":        {"a", "a/", "a/b", "a/b/c", "a//c", "a/$b"},
		"a/+":        {"a/", "a/b", "a/$b"},
		"a/+/c":      {"a/b/c", "a//c"},
		"a/+/#":      {"a/", "a/b", "a/b/c", "a//c", "a/$b"},
		"a/b/c/d":    nil,
		"$app/#":     {"$app/a"},
		"$app/+":     {"$app/a"},
		"\uFEFFa":    {"\uFEFFa"},
		"\u00E9":     {"\u00E9"},
		"\U0001F600": {"\U0001F600"},
		long:         {long},
	}
	both.run(t, func(w *world) {
		check := func(sub *client, want []string) {
			var got []string
			for range want {
				got = append(got, sub.delivery().topic)
			}
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				sub.fatalf("got %.20q, want %.20q", got, want)
			}
			sub.quiet()
		}
		live := map[string]*client{}
		for filter := range filters {
			live[filter] = w.subscriber(filter, filter, 0)
		}
		pub := w.connect("pub")
		for _, name := range names {
			pub.publish(message(name, "x", 1).retained())
		}
		for filter, want := range filters {
			check(live[filter], want)
			live[filter].subscribe(filter, 0) // retained messages have a matcher of their own
			check(live[filter], want)
		}
	})
}

func TestSysIsReserved(t *testing.T) {
	both.run(t, func(w *world) {
		watcher, c := w.subscriber("watcher", "$SYS/+/connection/#", 2), w.connect("c")
		state := message("$SYS/broker/connection/edge/state", "1", 1)
		c.publish(state)
		watcher.take(state)

		forged := message("$SYS/broker/connection/edge/uptime", "1", 1).retained()
		c.publish(forged.at(0), message("$SYSTEM", "1", 0), message("$share/g/a", "1", 0))
		if id := c.post(forged); w.v5() {
			equal(w, "PUBACK", c.answer(packet.PUBACK, id).Code, packet.NotAuthorized)
		} else {
			c.closed()
		}
		w.dropped("refused", 4)
		watcher.subscribe("$SYS/+/connection/#", 2)
		watcher.quiet()
	})
}

func TestSubscribeToSeveral(t *testing.T) {
	everyLevel.with("auth.deny_subscribe=test/nosubscribe,#").run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			c := w.connect(kind.name, kind.option)
			c.answered(c.request(packet.Props(nil).AddUser("k", "v"),
				subscription("a", 2), subscription("test/nosubscribe", 1), subscription("b/#", 0), subscription("#", 2),
				subscription("c", 0), subscription("$share/g/test/nosubscribe", 1), subscription("c", 1),
			), 2, 0x80, 0, 0x80, 0, 0x80, 1)
			pub.publish(message("test/nosubscribe", "x", 2), message("d", "x", 2))
			for name, qos := range map[string]byte{"a": 2, "b": 0, "c": 1} {
				pub.publish(message(name, "x", 2))
				c.take(message(name, "x", qos))
			}
			c.quiet()
		}
	})
}

func TestResubscribeReplaces(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			sub := w.connect(kind.name, kind.option)
			m := message(kind.name, "x", 2)
			pub.publish(m.retained())
			for _, row := range []struct {
				qos byte
				ids []uint32
			}{{0, []uint32{1}}, {2, []uint32{268_435_455}}, {1, nil}} {
				sub.subscribe(m.topic, packet.Options(row.qos), row.ids...)
				want := m.at(row.qos).with(identifiers(row.ids...))
				sub.take(want.retained())
				pub.publish(m)
				sub.take(want)
				sub.quiet()
			}
		}
	})
}

func TestResubscribeLosesNothing(t *testing.T) {
	both.run(t, func(w *world) {
		for _, kind := range sessionKinds {
			sub, pub := w.subscriber(kind.name, kind.name, 1, kind.option), w.connect("pub"+kind.name)
			all := series(kind.name, 1, 60, 0)
			for some := range slices.Chunk(all, 6) {
				encoded, _ := pub.burst(some)
				pub.write(encoded)
				sub.subscribe(kind.name, 1)
			}
			sub.take(all...)
			sub.quiet()
		}
	})
}

func TestOverlappingSubscriptions(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			sub := w.connect(kind.name, kind.option)
			sub.subscribe("a/+", 1, 11)
			sub.subscribe("a/#", 2, 222)
			sub.subscribe("+/b", 0)
			m, other := message("a/b", "x", 2), message("a/b/c", "x", 2)
			pub.publish(m, other)
			sub.take(m.with(identifiers(11, 222)), other.with(identifiers(222)))
			sub.quiet()
		}
	})
}

func TestNoLocal(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		for _, kind := range sessionKinds {
			own, theirs := message(kind.name, "own", 1), message(kind.name, "theirs", 1)
			c, other := w.subscriber(kind.name, own.topic, 1|packet.NoLocal, kind.option), w.subscriber("other"+kind.name, own.topic, 1)
			c.publish(own.retained())
			other.publish(theirs)
			other.take(own, theirs)
			c.take(theirs)
			c.subscribe(own.topic, 1|packet.NoLocal)
			c.quiet()

			// It belongs to one subscription, not to the session.
			c.subscribe(own.topic+"/#", packet.RetainedNever, 3)
			c.publish(own)
			c.take(own.at(0).with(identifiers(3)))
			c.quiet()
		}
	})
}

func TestUnsubscribe(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		pub := w.connect("pub")
		for _, kind := range sessionKinds {
			c := w.connect(kind.name, kind.option)
			for _, filter := range []string{"a/+", "b", "c", "$share/g/d"} {
				c.subscribe(filter, 1)
			}
			const none = packet.NoSubscriptionExisted
			c.answered(c.unsubscribe("a/#", "a/1", "B", "d"), none, none, none, none)
			c.answered(c.unsubscribe("b", "x", "$share/g/d", "c", "b"), 0, none, 0, 0, none)
			kept := message("a/1", "x", 1)
			pub.publish(message("b", "x", 1), message("c", "x", 1), message("d", "x", 1), kept)
			c.take(kept)

			c.answered(c.unsubscribe("a/+"), 0)
			pub.publish(kept)
			c.quiet()
		}
	})
}

func TestUnsubscribeFinishesWhatHasBegun(t *testing.T) {
	both.run(t, func(w *world) {
		pub := w.connect("pub")
		for i, filter := range []string{"a", "$share/g/a"} {
			sub := w.subscriber(fmt.Sprint(i), filter, 2, persistent)
			one, two, three := message("a", "one", 1), message("a", "two", 2), message("a", "three", 2)
			pub.publish(one, two, three)
			one, two, three = sub.receive(one), sub.receive(two), sub.receive(three)
			sub.unsubscribe(filter)
			sub.complete(two)
			sub.drop()
			if sub = w.resume(sub.name); w.cluster != nil && i == 1 {
				sub.takeEither(three.again(), one.withID(0).onTry(2)) // its seat has kept that, and sends it anew
			} else {
				sub.take(one.again(), three.again())
			}
		}
		w.emptied()
	})
}
