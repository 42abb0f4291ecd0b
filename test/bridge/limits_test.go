package bridge

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var large = strings.Repeat("x", 2000)

// Mosquitto ends the connection of a client that breaks any of these.
func TestAnnouncedLimits(t *testing.T) {
	t.Parallel()
	for _, maxQoS := range []byte{0, 1} {
		remote := mosquitto(t, fmt.Sprint("max_qos ", maxQoS), "retain_available false", "max_packet_size 1000")
		s := serve(t, bridgeTo("mqtt://"+remote.Address, `topics: [{filter: "#", direction: both, qos: 2}]`))
		subscriber := remote.Connect(rig.Clean("")).Subscribe("#", maxQoS)
		s.awaitUp()
		publish(s.Broker, message("a", 2, "1"), message("b", 2, large), retained(message("c", 1, "2")), message("d", 0, large), message("e", 2, "3"))
		expect(t, subscriber, "a 1", "c 2", "e 3")
		if b := s.awaitDrained(); b.Connections != 1 || b.Out != (inspect.BridgeTraffic{Forwarded: 3, Refused: 2}) || !strings.Contains(b.LastError, "over the limit of 1000") {
			t.Errorf("the bridge: %+v", b)
		}
		if n := s.Metric("holdfast_bridge_messages_total", "up", "out", "refused"); n != 2 {
			t.Errorf("the metric counts %d", n)
		}
	}
}

func TestRemoteWithOnlyQoS0LosesNothingToABrokenLink(t *testing.T) {
	t.Parallel()
	remote, severed := mosquitto(t, "max_qos 0"), false
	w := wireTo(t, remote, func(c *crossing) bool {
		if p := c.outgoing(); p != nil && string(p.Payload) == "#5;" && !severed {
			severed = true
			return c.sever()
		}
		return true
	})
	subscriber := remote.Connect(rig.Clean("")).Subscribe("out", 0)
	s := serve(t, bridgeTo(w.url, `topics: [{filter: out}]`))
	publish(s.Broker, series("out", 1, 30)...)
	mustSeries(t, subscriber, 30)
	s.awaitDead(0)
}

func TestReceiveMaximumIsFilledAndNotPassed(t *testing.T) {
	t.Parallel()
	const window, n = 5, 100
	for _, qos := range []byte{1, 2} {
		remote, w := mosquitto(t, fmt.Sprint("max_inflight_messages ", window)), newWire(t)
		var open, most, answered int
		var withheld []packet.Packet
		w.setTap(func(c *crossing) bool {
			switch c.kind() {
			case packet.PUBLISH:
				open++
				most = max(most, open)
			case packet.PUBACK, packet.PUBCOMP:
				// Once it is under way, a bridge that does not fill the window gets no further.
				if withheld = append(withheld, c.Packet); answered == 50 && len(withheld) < window {
					return false
				}
				for _, p := range withheld {
					_, _ = c.to.Write(p.Append(nil, c.version)) // a failure shows as a second connection
				}
				open, answered, withheld = open-len(withheld), answered+len(withheld), nil
				return false
			}
			return true
		})
		s := serve(t, bridgeTo(w.url, fmt.Sprintf(`topics: [{filter: out, qos: %d}]`, qos)))
		publish(s.Broker, series("out", qos, n)...)
		subscriber := listen(remote, "out")
		w.join(remote.Address)
		mustSeries(t, subscriber, n)
		b := s.awaitDrained()
		w.locked(func() {
			if most != window || b.Connections != 1 {
				t.Errorf("QoS %d: up to %d in flight, on %d connections", qos, most, b.Connections)
			}
		})
	}
}

func TestServerKeepAlive(t *testing.T) {
	t.Parallel()
	var pings atomic.Int32
	w := wireTo(t, mosquitto(t), func(c *crossing) bool {
		if ack, ok := c.Packet.(*packet.Connack); ok { // Mosquitto will set none under 10 s
			ack.Props = ack.Props.AddInt(packet.ServerKeepAlive, 1)
		}
		if c.kind() == packet.PINGREQ {
			pings.Add(1)
		}
		return true
	})
	serve(t, bridgeTo(w.url, `keep_alive: 1h, topics: [{filter: out}]`))
	rig.Await(t, "pings", func() bool { return pings.Load() >= 2 })
}

func TestMaxRate(t *testing.T) {
	t.Parallel()
	remote, w := mosquitto(t), newWire(t)
	s := serve(t, bridgeTo(w.url, `max_rate: 100, topics: [{filter: out}]`))
	publish(s.Broker, series("out", 1, 60)...)
	subscriber, began := listen(remote, "out"), time.Now()
	w.join(remote.Address)
	if mustSeries(t, subscriber, 60); time.Since(began) < 500*time.Millisecond {
		t.Errorf("60 messages took %v", time.Since(began))
	}
}

func TestRefusedByReasonCode(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t, "acl_file "+writeFile(t, "topic open\n"), "max_queued_messages 1000") // with none, it hangs up too
	s := serve(t, bridgeTo("mqtt://"+remote.Address, `topics: [{filter: "#", qos: 2}]`))
	subscriber := listen(remote, "open")
	publish(s.Broker, message("shut", 1, "1"), message("open", 1, "2"), message("shut", 2, "3"), message("open", 2, "4"))
	expect(t, subscriber, "open 2", "open 4")
	if b := s.awaitDrained(); b.Connections != 1 || b.DeadLetters != 2 || !strings.Contains(b.LastError, "not authorized") {
		t.Errorf("the bridge: %+v", b)
	}
}

func TestRefusedByClosing(t *testing.T) {
	t.Parallel()
	remote, w := mosquitto(t, "max_packet_size 1000"), newWire(t)
	s := serve(t, bridgeTo(w.url, `protocol_version: 3.1.1, topics: [{filter: out}]`))
	subscriber := listen(remote, "out")
	var messages []*packet.Publish
	for i, p := range series("out", 1, 30) {
		if messages = append(messages, p); i == 0 || i == 10 || i == 11 {
			messages = append(messages, message("out", 1, large))
		}
	}
	publish(s.Broker, append([]*packet.Publish{message("out", 1, large)}, messages...)...)
	w.join(remote.Address)
	mustSeries(t, subscriber, 30)
	if b := s.awaitDrained(); b.DeadLetters != 4 || b.Out.Forwarded != 30 {
		t.Errorf("the bridge: %+v", b)
	}
}

// expectEach takes messages until it has had each of a series, in any order.
func expectEach(t *testing.T, c *rig.Client, n int) {
	t.Helper()
	for seen := map[string]bool{}; len(seen) < n; {
		seen[string(next(t, c).Payload)] = true
	}
}

func TestPassingRefusalLosesNothing(t *testing.T) {
	t.Parallel()
	const n = 20
	receipt := func(code packet.Code) func(*crossing, *packet.Publish) bool {
		return func(c *crossing, p *packet.Publish) bool {
			return c.answer(&packet.Ack{Type: packet.PUBACK + packet.Type(p.QoS-1), ID: p.ID, Code: code})
		}
	}
	for name, c := range map[string]struct {
		version string
		qos     byte
		refuse  func(*crossing, *packet.Publish) bool
		inOrder bool
	}{
		"quota":          {"5", 1, receipt(packet.QuotaExceeded), true},
		"quota at QoS 2": {"5", 2, receipt(packet.QuotaExceeded), true},
		"busy": {"5", 1, func(c *crossing, _ *packet.Publish) bool {
			return c.answer(&packet.Disconnect{Code: packet.ServerBusy})
		}, true},
		"a code out of place": {"5", 1, receipt(packet.MessageRateTooHigh), true},
		"closing on all":      {"3.1.1", 1, func(c *crossing, _ *packet.Publish) bool { return c.sever() }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			remote, refusals := mosquitto(t), 0
			w := wireTo(t, remote, func(x *crossing) bool {
				if p := x.outgoing(); p != nil && refusals < 15 {
					refusals++
					return c.refuse(x, p)
				}
				return true
			})
			subscriber := listen(remote, "out")
			s := serve(t, bridgeTo(w.url, "protocol_version: "+c.version+`, topics: [{filter: out, qos: 2}]`))
			if publish(s.Broker, series("out", c.qos, n)...); !c.inOrder {
				expectEach(t, subscriber, n)
			} else if repeats := mustSeries(t, subscriber, n); repeats > 0 {
				t.Errorf("%d repeats", repeats)
			}
			if b := s.awaitDrained(); b.Out != (inspect.BridgeTraffic{Forwarded: n}) || b.LastError == "" || b.DeadLetters != 0 {
				t.Errorf("the bridge: %+v", b)
			}
		})
	}
}

// Messages that were on their way overtake one that is deferred, but do not stay ahead.
func TestLatestValueArrivesLast(t *testing.T) {
	t.Parallel()
	remote, w := mosquitto(t), newWire(t)
	var deferred *packet.Publish
	w.setTap(func(c *crossing) bool {
		switch p := c.outgoing(); {
		case p == nil:
		case string(p.Payload) == "#28;" && deferred == nil:
			deferred = p
			return false
		case string(p.Payload) == "#29;" && deferred.ID != 0:
			c.answer(&packet.Ack{Type: packet.PUBACK, ID: deferred.ID, Code: packet.QuotaExceeded})
			deferred.ID = 0
		}
		return true
	})
	s := serve(t, bridgeTo(w.url, `topics: [{filter: out}]`))
	for _, p := range series("out", 1, 30) {
		publish(s.Broker, retained(p))
	}
	w.join(remote.Address)
	s.awaitDrained()
	expect(t, listen(remote, "out"), "out #29;")
}

func TestFullLocalQueueHoldsTheRemoteBack(t *testing.T) {
	t.Parallel()
	for _, whenFull := range []string{"backpressure", "reject"} {
		remote := mosquitto(t)
		s := serve(t, bridgeTo("mqtt://"+remote.Address, `topics: [{filter: in, direction: in}, {filter: out}]`)+
			`queues: {policies: [{client_id: slow, max_messages: 5, when_full: `+whenFull+`}]}`)
		s.Connect(rig.Persistent("slow")).Subscribe("in", 1).Leave()
		there := listen(remote, "out")
		s.awaitUp()
		publish(remote, series("in", 1, 40)...)
		s.await("the queue to fill", func(b inspect.Bridge) bool { return b.In.Forwarded == 5 })
		publish(s.Broker, message("out", 1, "unhindered"))
		expect(t, there, "out unhindered")
		expectEach(t, s.Connect(rig.Persistent("slow")), 40)
	}
}

// Each direction's replies are behind the other's messages, more than the bridge will hold.
func TestLargeMessagesBothWays(t *testing.T) {
	t.Parallel()
	const n = 24
	remote := mosquitto(t)
	w := wireTo(t, remote, nil)
	s := serve(t, bridgeTo(w.url, `topics: [{filter: in, direction: in}, {filter: out}]`))
	s.awaitUp()
	w.cut()
	rig.Must(t, s.Connect(rig.Clean("")).Publish(n, rig.Numbered("out", 1, 1<<20)))
	rig.Must(t, remote.Connect(rig.Clean("")).Publish(n, rig.Numbered("in", 1, 1<<20)))
	w.join(remote.Address)
	s.await("all to cross", func(b inspect.Bridge) bool { return b.In.Forwarded == n && b.Out.Forwarded == n && b.Connections == 2 })
}
