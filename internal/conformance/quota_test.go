package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// counted is where the limits in bytes are counted differently.
var counted = mqtt5.only("super-durable", "memory", "unreliable", "cluster").perNode()

// grab subscribes in one packet to n filters, which have a number in place of %d. It
// returns those that were granted, which must be the first, and checks why the rest were not.
func (c *client) grab(pattern string, n int, setting string) (granted []string) {
	c.w.Helper()
	subs := make([]packet.Subscription, n)
	for i := range subs {
		subs[i] = subscription(fmt.Sprintf(pattern, i), 1)
	}
	answer := c.request(nil, subs...)
	for i, code := range answer.Codes {
		if code != packet.QuotaExceeded {
			equal(c.w, "the code", code, 1)
			granted = append(granted, subs[i].Filter)
		}
	}
	if len(granted) == n || !strings.Contains(string(answer.Props), setting) {
		c.fatalf("%d of %d were granted, with the reason %q; want a refusal by %s", len(granted), n, answer.Props, setting)
	}
	return granted
}

var (
	longFilter = "%03d/" + strings.Repeat("x", 5000)
	deepFilter = "%03d" + strings.Repeat("/x", 127)
)

func TestLimitSubscriptionBytes(t *testing.T) {
	counted.with("limits.max_subscription_bytes=128Ki").run(t, func(w *world) {
		for _, kind := range sessionKinds {
			for i, pattern := range []string{longFilter, deepFilter, "$share/g/" + longFilter} {
				c := w.connect(fmt.Sprint(kind.name, i), kind.option)
				granted := c.grab(pattern, 30, "limits.max_subscription_bytes")
				if len(granted) < 2 || len(granted) > 13 {
					w.Fatalf("%d filters like %.20s were granted", len(granted), pattern)
				}
				c.subscribe(granted[0], 0) // changing one takes no more
				if i < 2 {
					c.unsubscribe(granted...)
					equal(w, "the number granted afresh", len(c.grab(pattern, 30, "limits.max_subscription_bytes")), len(granted))
				}
			}
		}
	})
}

func TestSubscriptionBytesAreCountedAgainAfterARestart(t *testing.T) {
	mqtt5.restarting().only("checkpoints-kill", "durable-kill").with("limits.max_subscription_bytes=128Ki").run(t, func(w *world) {
		w.connect("c", persistent).grab(longFilter, 30, "limits.max_subscription_bytes")
		before := w.status().RouteBytes
		w.restart()
		equal(w, "the bytes of routes", w.status().RouteBytes, before)
		equal(w, "the number granted", len(w.resume("c").grab("more/"+longFilter, 3, "limits.max_subscription_bytes")), 0)
	})
}

func TestLimitRouteBytes(t *testing.T) {
	counted.with("limits.max_route_bytes=512Ki").run(t, func(w *world) {
		var greedy []*client
		for i := range 4 {
			greedy = append(greedy, w.connect(fmt.Sprint(i), sessionKinds[i%2].option))
			greedy[i].grab(fmt.Sprint(i, deepFilter), 60, "limits.max_route_bytes")
		}
		m, bystander := message("a/b", "x", 1), w.subscriber("bystander", "a/+", 1)
		bystander.publish(m)
		bystander.take(m)
		bystander.leave()
		if used := w.status().RouteBytes; used > 512<<10 || used < 256<<10 {
			w.Fatalf("routes take %d bytes", used)
		}
		for _, c := range greedy {
			c.leave()
			w.connect(c.name).leave()
		}
		w.await("all to be given back", func(s admin.Status) bool { return s.RouteBytes+s.SessionBytes+s.ConnectionBytes == 0 })
	})
}

// Each is judged before the records of the others are applied.
func TestRoomIsNotPromisedTwice(t *testing.T) {
	mqtt5.only("memory").with("limits.max_route_bytes=256Ki", "limits.max_retained_bytes=256Ki").runPrepared(t, withGate, func(w *world) {
		var clients []*client
		for i := range 60 {
			clients = append(clients, w.connect(fmt.Sprint(i), persistent))
		}
		w.gate.shut()
		for i, c := range clients {
			if i%2 == 0 {
				c.post(message(c.name, strings.Repeat("x", 20<<10), 1).retained())
			} else {
				c.send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{subscription(c.name+strings.Repeat("x", 10<<10), 1)}})
			}
		}
		clients[0].quiet()
		w.gate.open()
		for _, c := range clients {
			c.gather()
		}
		if s := w.status(); s.Retained != 12 || s.Routes != 12 {
			w.Fatalf("%d retained messages take %d bytes, and %d routes %d", s.Retained, s.RetainedBytes, s.Routes, s.RouteBytes)
		}
	})
}

func TestOneClientLeavesRoomForOthersToRetain(t *testing.T) {
	counted.with("limits.max_retained_bytes=256Ki").run(t, func(w *world) {
		greedy, taken := w.connect("greedy"), 0
		long := func(name any, payload string) msg {
			return message(fmt.Sprint(name, strings.Repeat("x", 2000)), payload, 1).retained()
		}
		for ; !greedy.answer(packet.PUBACK, greedy.post(long(taken, "x"))).Code.Failed(); taken++ {
			continue
		}
		equal(w, "the number taken", taken, 53)
		greedy.publish(long(0, "y"))
		w.connect("other").publish(long("other", "x"))
	})
}

func TestLimitShapesOfIdentifiedFilters(t *testing.T) {
	mqtt5.only("memory").run(t, func(w *world) {
		c := w.connect("c")
		filter := func(i int) string {
			return strings.NewReplacer("0", "a/", "1", "+/").Replace(fmt.Sprintf("%07b", i)) + "a"
		}
		var ids []uint32
		for i := range uint32(65) {
			c.subscribe(filter(int(i)), 0, i+1)
			ids = append(ids, i+1)
		}
		c.answered(c.request(identifiers(99), subscription(filter(65), 0)), packet.QuotaExceeded)
		c.subscribe(filter(65), 0)
		c.subscribe("b"+filter(1)[1:], 0, 100)
		m := message(filter(0), "x", 0)
		c.publish(m)
		c.take(m.with(identifiers(ids...)))
	})
}

func TestLimitSessionBytes(t *testing.T) {
	counted.with("limits.max_session_bytes=1Mi").run(t, func(w *world) {
		id := func(i int) string { return fmt.Sprintf("%-60000d", i) }
		for i := range 7 {
			w.connect(id(i), persistent, receiveMaximum(1)).leave()
			w.converge()
		}
		w.hail(id(7), persistent).refused(packet.QuotaExceeded)
		named := func(p *packet.Connect) { p.Username = []byte(strings.Repeat("u", 65000)) }
		w.connect("named", persistent, named, receiveMaximum(1)).leave()
		w.converge()
		w.hail("also named", persistent, named).refused(packet.QuotaExceeded)
		w.resume(id(0))
		w.connect("bystander", persistent)
		w.connect(id(7))
	})
}

func TestQoS2PacketIDsAreCounted(t *testing.T) {
	mqtt311.only("memory").with("limits.max_session_bytes=64Ki").run(t, func(w *world) {
		c := w.connect("c", persistent)
		for some := range slices.Chunk(series("a", 2, 10_000, 0), 100) {
			encoded, _ := c.burst(some)
			if <-c.pour(encoded); !c.gather() {
				break
			}
		}
		if taken, used := len(c.replies), w.status().SessionBytes; taken < 2000 || taken > 4000 || used > 96<<10 {
			w.Fatalf("%d were taken, and sessions take %d bytes", taken, used)
		}
		c = w.resume("c")
		c.send(ack(packet.PUBREL, 1))
		c.acked(packet.PUBCOMP, 1)
	})
}

func TestWindowsStayWithinTheRoomForSessions(t *testing.T) {
	counted.only("super-durable", "cluster").with("limits.max_session_bytes=1Mi").run(t, func(w *world) {
		var subs []*client
		for i := range 20 {
			subs = append(subs, w.subscriber(fmt.Sprint(i), "a", 1, persistent))
		}
		all, inFlight := series("a", 1, 1000, 0), 0
		w.connect("pub").publish(all...)
		for _, sub := range subs {
			sub.gather()
			inFlight += len(sub.deliveries)
		}
		if inFlight < len(all) || inFlight > 14*len(all) || w.cluster == nil && inFlight > 5*len(all) {
			w.Fatalf("%d are in flight", inFlight)
		}
		for _, sub := range subs[len(subs)-2:] {
			sub.take(all...)
		}
	})
}

func TestLimitConnectionBytes(t *testing.T) {
	t.Run("refusal", testConnectionsAreRefused)
	t.Run("those who hold most go", testThoseWhoHoldMostGo)
	t.Run("deliveries wait first", testDeliveriesWaitInQueues)
}

func testConnectionsAreRefused(t *testing.T) {
	counted.only("memory").with("limits.max_connection_bytes=2Mi").run(t, func(w *world) {
		long := strings.Repeat("x", 60_000)
		for i := range 7 {
			w.connect(fmt.Sprint(i, long))
		}
		w.hail("7" + long).refused(packet.QuotaExceeded)

		bystander, greedy := w.connect("bystander"), w.connect("greedy")
		aliased := func(alias uint32) msg { return message(long, "", 0).with(number(packet.TopicAlias, alias)) }
		bystander.publish(aliased(1))
		var all []msg
		for alias := range uint32(64) {
			all = append(all, aliased(alias+1))
		}
		encoded, _ := greedy.burst(all)
		greedy.pour(encoded)
		greedy.disconnected(packet.QuotaExceeded)
		bystander.ping()
	})
}

// hoarder connects a client that takes 64 KiB of the room for buffers with each topic alias.
func (w *world) hoarder(id string, aliases uint32) *client {
	c := w.connect(id)
	for alias := range aliases {
		c.publish(message(strings.Repeat("x", 65_000), "", 0).with(number(packet.TopicAlias, alias+1)))
	}
	return c
}

func testThoseWhoHoldMostGo(t *testing.T) {
	mqtt5.only("memory").with("limits.max_connection_bytes=2Mi").run(t, func(w *world) {
		var clients []*client
		for i, aliases := range []uint32{3, 6, 3, 3, 2} { // there is room for 16
			clients = append(clients, w.hoarder(fmt.Sprint(i), aliases))
		}
		clients[1].disconnected(packet.QuotaExceeded)
		for _, c := range slices.Delete(clients, 1, 2) {
			c.ping()
		}
	})
}

func testDeliveriesWaitInQueues(t *testing.T) {
	mqtt5.only("memory").with("limits.max_connection_bytes=8Mi").run(t, func(w *world) {
		var subs []*client
		for _, kind := range sessionKinds {
			subs = append(subs, w.subscriber(kind.name, "a", 1, kind.option))
		}
		w.hoarder("hoarder", 35)
		all := series("a", 1, 500, 100)
		w.connect("pub").publish(all...)
		for _, sub := range subs {
			sub.gather()
			equal(w, "the number in flight", len(sub.deliveries), 64)
			sub.take(all...)
		}
	})
}

func TestStoreThatIsPastItsLimitsOpensWhole(t *testing.T) {
	mqtt5.restarting().only("checkpoints-kill", "durable-sigterm").run(t, func(w *world) {
		c, m := w.connect("c", persistent), message(fmt.Sprintf(longFilter, 29), "x", 1)
		for i := range 30 {
			c.subscribe(fmt.Sprintf(longFilter, i), 1)
		}
		kept := message("kept", strings.Repeat("x", 5000), 1).retained()
		c.publish(kept)
		limits := &w.config.Limits
		limits.MaxSubscriptionBytes, limits.MaxRouteBytes, limits.MaxSessionBytes, limits.MaxRetainedBytes = 1024, 1024, 1024, 1024
		w.restart()
		c = w.resume("c")
		c.subscribe(m.topic, 1)
		c.publish(m, kept)
		c.take(m)
		c.answered(c.request(nil, subscription("new", 1)), packet.QuotaExceeded)
		equal(w, "the number of routes", w.status().Routes, 30)
		equal(w, "the number retained", w.status().Retained, 1)
	})
}
