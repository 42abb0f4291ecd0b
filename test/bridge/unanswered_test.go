package bridge

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// impatient makes a bridge's time-outs as short as they can be.
const impatient = "keep_alive: 1s, "

func (s *site) expectLogged(words ...string) {
	s.t.Helper()
	for _, w := range words {
		rig.Await(s.t, "a log line with "+w, func() bool { return strings.Contains(s.Output(), w) })
	}
}

// isOfQoS2 reports whether a packet is one that AWS IoT Core leaves unanswered.
func isOfQoS2(c *crossing) bool {
	switch p := c.Packet.(type) {
	case *packet.Publish:
		return p.QoS == 2
	case *packet.Subscribe:
		return slices.ContainsFunc(p.Subscriptions, func(s packet.Subscription) bool { return s.Options.QoS() == 2 })
	}
	return c.kind() == packet.PUBREL
}

func TestRemoteIgnoresQoS2(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]string{
		"PUBLISH":   `topics: [{filter: out, qos: 2}, {filter: in, direction: in}]`,
		"SUBSCRIBE": `protocol_version: 3.1.1, topics: [{filter: out, qos: 2}, {filter: in, direction: in, qos: 2}]`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			remote := mosquitto(t)
			w := wireTo(t, remote, func(c *crossing) bool { return !isOfQoS2(c) })
			there := listen(remote, "out")
			s := serve(t, bridgeTo(w.url, impatient+keys))
			here := listen(s.Broker, "in")
			publish(s.Broker, series("out", 2, 30)...)
			s.expectOnce(there, 30)
			publish(remote, message("in", 2, "x"))
			expect(t, here, "in x")
			s.expectLogged("at QoS 2, unanswered for 2s", "give the bridge's topics qos: 1")
			if name == "SUBSCRIBE" {
				s.expectLogged(`the SUBSCRIBE of \"in\" unanswered for 1s`)
			}
		})
	}
}

func TestRemoteHangsUpOnQoS2(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t, "max_qos 1")
	subscriber := listen(remote, "out")
	s := serve(t, bridgeTo("mqtt://"+remote.Address, `protocol_version: 3.1.1, topics: [{filter: out, qos: 2}]`))
	publish(s.Broker, series("out", 2, 30)...)
	s.expectOnce(subscriber, 30)
	s.expectLogged("QoS lowered")
}

// A PUBREL that was left over from a crash would be hung up on at every connection.
func TestLoweredMessageLeavesNoPubrel(t *testing.T) {
	t.Parallel()
	const n = 600
	remote, pubrels := mosquitto(t), 0
	var crossed atomic.Int32
	w := newWire(t)
	w.setTap(func(c *crossing) bool {
		if c.kind() == packet.PUBREL {
			pubrels++
		}
		if c.outgoing() != nil {
			crossed.Add(1)
		}
		return true
	})
	s := serve(t, bridgeTo(w.url, `protocol_version: 3.1.1, clean_start: true, topics: [{filter: out, qos: 2}]`))
	publish(s.Broker, series("out", 2, n)...)
	w.join(remote.Address)
	rig.Await(t, "traffic", func() bool { return crossed.Load() >= n/6 })
	s.crash()
	s.awaitDead(0)
	w.locked(func() {
		if pubrels > 0 || crossed.Load() < n {
			t.Errorf("%d messages crossed, and %d PUBRELs", crossed.Load(), pubrels)
		}
	})
}

func TestLateSubackRestoresQoS2(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	var late packet.Packet
	var asked []byte
	w := wireTo(t, remote, func(c *crossing) bool {
		switch p := c.Packet.(type) {
		case *packet.Subscribe:
			asked = append(asked, p.Subscriptions[0].Options.QoS())
		case *packet.Suback:
			if len(asked) == 1 {
				late = &packet.Suback{Type: packet.SUBACK, ID: p.ID, Codes: []packet.Code{2}}
				return false
			}
			if late != nil {
				_, _ = c.to.Write(late.Append(nil, c.version)) // a failure shows in what is asked
				late = nil
			}
		}
		return true
	})
	serve(t, bridgeTo(w.url, impatient+`topics: [{filter: in, direction: in, qos: 2}]`)).awaitUp()
	w.locked(func() {
		if !slices.Equal(asked, []byte{2, 1, 2}) {
			t.Errorf("it asked for QoS %v", asked)
		}
	})
}

func TestOneBadFilterHoldsUpNothing(t *testing.T) {
	t.Parallel()
	for name, treat := range map[string]tap{
		"ignored":    func(*crossing) bool { return false },
		"hung up on": (*crossing).sever,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			remote, mended := mosquitto(t), false
			w := wireTo(t, remote, func(c *crossing) bool {
				p, ok := c.Packet.(*packet.Subscribe)
				bad := ok && slices.ContainsFunc(p.Subscriptions, func(s packet.Subscription) bool { return s.Filter == "bad" })
				return !bad || mended || treat(c)
			})
			publish(remote, retained(message("good", 1, "x")), retained(message("bad", 1, "x")))
			there := listen(remote, "out")
			s := serve(t, bridgeTo(w.url, impatient+`topics: [{filter: out}, {filter: bad, direction: in}, {filter: good, direction: in}]`))
			good, bad := listen(s.Broker, "good"), listen(s.Broker, "bad")
			publish(s.Broker, message("out", 1, "x"))
			expect(t, there, "out x")
			expect(t, good, "good x")
			s.expectLogged(`the SUBSCRIBE of \"bad\"`)
			w.locked(func() { mended = true })
			expect(t, bad, "bad x")
		})
	}
}

func TestUnansweredUnsubscribe(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	w := wireTo(t, remote, func(c *crossing) bool { return c.kind() != packet.UNSUBSCRIBE })
	s := serve(t, bridgeTo(w.url, `topics: [{filter: gone, direction: in}]`))
	s.awaitUp()
	subscriber := listen(remote, "out")
	s.reload(bridgeTo(w.url, impatient+`topics: [{filter: out}]`), "settings reloaded")
	publish(s.Broker, message("out", 1, "x"))
	expect(t, subscriber, "out x")
	s.awaitError(`the UNSUBSCRIBE of "gone" unanswered`)
	w.setTap(nil)
	rig.Await(t, "it to be asked again", func() bool { return !strings.Contains(s.Command("clients", "show", "$bridge/up"), "filter/gone") })
}

func TestUnansweredPubrel(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	w := wireTo(t, remote, func(c *crossing) bool { return c.kind() != packet.PUBCOMP })
	subscriber := listen(remote, "out")
	s := serve(t, bridgeTo(w.url, impatient+`max_inflight: 4, topics: [{filter: out, qos: 2}]`))
	publish(s.Broker, series("out", 2, 30)...)
	s.expectOnce(subscriber, 30)
	if b := s.awaitError("PUBREL unanswered"); b.Connections != 2 {
		t.Errorf("the bridge: %+v", b)
	}
}

func TestUnansweredMessageIsSetAside(t *testing.T) {
	t.Parallel()
	remote := mosquitto(t)
	w := wireTo(t, remote, func(c *crossing) bool { return c.outgoing() == nil || string(c.outgoing().Topic) != "bad" })
	subscriber := listen(remote, "#")
	s := serve(t, bridgeTo(w.url, impatient+`topics: [{filter: "#"}]`), "queues.max_deliveries=1")
	publish(s.Broker, append([]*packet.Publish{message("bad", 1, "x")}, series("out", 1, 5)...)...)
	mustSeries(t, subscriber, 5)
	s.awaitDead(1)
	s.await("the cause", func(b inspect.Bridge) bool { return strings.Contains(b.LastError, `"bad", at QoS 1, unanswered`) })
	if shown := s.Command("queues", "peek", "$bridge/up", "--dead", "--json"); !strings.Contains(shown, "at QoS 1, unanswered") {
		t.Errorf("the dead letter: %s", shown)
	}
}
