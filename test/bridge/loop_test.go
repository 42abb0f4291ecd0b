package bridge

import (
	"bytes"
	"sync/atomic"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// converse has two bridged brokers take turns, under their prefixes. An echo would come
// ahead of the next message from the side that made it.
func converse(t *testing.T, a, b *rig.Broker, prefixA, prefixB string) {
	t.Helper()
	atA, atB := listen(a, prefixA+"#"), listen(b, prefixB+"#")
	for _, qos := range []byte{0, 1, 2} {
		for _, turn := range []struct {
			broker          *rig.Broker
			prefix, payload string
		}{{a, prefixA, "same"}, {b, prefixB, "other"}, {b, prefixB, "same"}, {a, prefixA, "other"}, {b, prefixB, "last"}} {
			publish(turn.broker, message(turn.prefix+"x", qos, turn.payload))
			expect(t, atA, prefixA+"x "+turn.payload)
			expect(t, atB, prefixB+"x "+turn.payload)
		}
	}
}

func retained(p *packet.Publish) *packet.Publish {
	p.Retain = true
	return p
}

// expectRetained checks that a message has crossed with its retain flag.
func expectRetained(t *testing.T, from, to *rig.Broker, topicFrom, topicTo string) {
	t.Helper()
	live := listen(to, topicTo)
	publish(from, retained(message(topicFrom, 1, "kept")))
	expect(t, live, topicTo+" kept")
	if p := next(t, listen(to, topicTo)); !p.Retain {
		t.Errorf("%s is not retained", topicTo)
	}
}

func TestBothWaysWithoutEchoes(t *testing.T) {
	t.Parallel()
	var recovered atomic.Bool
	refusePrivate := func(refuse func(*crossing) bool) tap {
		return func(c *crossing) bool {
			hello, ok := c.Packet.(*packet.Connect)
			return !ok || !hello.Bridge || refuse(c)
		}
	}
	for name, c := range map[string]struct {
		keys        string
		tap         tap
		keepsRetain bool
	}{
		"5":       {"protocol_version: 5", nil, true},
		"private": {"protocol_version: 3.1.1", nil, true},
		"plain":   {"protocol_version: 3.1.1, try_private: false", nil, false},
		"private is refused": {"protocol_version: 3.1.1", refusePrivate(func(c *crossing) bool {
			return c.answer(&packet.Connack{Code: packet.UnsupportedProtocolVersion})
		}), false},
		"private is hung up on": {"protocol_version: 3.1.1", refusePrivate((*crossing).sever), false},
		"an outage ends between two tries": {"protocol_version: 3.1.1", refusePrivate(func(c *crossing) bool {
			return recovered.Swap(true) || c.sever()
		}), true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			remote := mosquitto(t)
			s := serve(t, bridgeTo(wireTo(t, remote, c.tap).url, c.keys+`, topics: [{filter: "#", direction: both, qos: 2, local_prefix: L/, remote_prefix: R/}]`))
			s.awaitUp()
			converse(t, s.Broker, remote, "L/", "R/")
			expectRetained(t, s.Broker, remote, "L/a", "R/a")
			if c.keepsRetain {
				expectRetained(t, remote, s.Broker, "R/b", "L/b")
			}
			if b := s.awaitDrained(); b.Connections != 1 || b.LastError != "" || b.Out.Forwarded != 7 {
				t.Errorf("the bridge: %+v", b)
			}
		})
	}
}

func TestMosquittoBridgesIn(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"mqttv31", "mqttv311", "mqttv50"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := serve(t, "")
			edge := mosquitto(t, "max_inflight_messages 20", "connection up", "address "+s.Address, "remote_clientid edge", "bridge_protocol_version "+version, "topic # both 2 L/ R/")
			// It reports its state before it subscribes, and sends messages only after.
			probe := listen(s.Broker, "R/probe")
			publish(edge, retained(message("L/probe", 1, "x")))
			expect(t, probe, "R/probe x")
			expect(t, listen(s.Broker, "$SYS/broker/connection/edge/state"), "$SYS/broker/connection/edge/state 1")
			converse(t, edge, s.Broker, "L/talk/", "R/talk/")
			expectRetained(t, edge, s.Broker, "L/a", "R/a")
			expectRetained(t, s.Broker, edge, "R/b", "L/b")
		})
	}
}

func TestPropertiesAndOldRetainedMessagesCross(t *testing.T) {
	t.Parallel()
	remote, s := mosquitto(t), serve(t, "")
	props := packet.Props(nil).AddString(packet.ContentType, "text/plain").AddUser("a", "1")
	for broker, topic := range map[*rig.Broker]string{s.Broker: "out", remote: "in"} {
		p := retained(message(topic, 1, "old"))
		p.Props = props
		publish(broker, p)
	}
	there, here := listen(remote, "out"), listen(s.Broker, "in")
	w := wireTo(t, remote, nil)
	s.reload(bridgeTo(w.url, `topics: [{filter: out}, {filter: in, direction: in}]`), "settings reloaded")
	for _, c := range []*rig.Client{there, here} {
		if p := next(t, c); string(p.Payload) != "old" || !bytes.Equal(p.Props, props) {
			t.Errorf("got %+v", p)
		}
	}
}

func TestRetainedMessagesAreNotFetchedAgain(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		remote := mosquitto(t)
		publish(remote, retained(message("in", 1, "old")))
		w := newWire(t)
		s := serve(t, bridgeTo(w.url, version+`topics: [{filter: in, direction: in}, {filter: out}]`))
		here, there := listen(s.Broker, "in"), listen(remote, "out")
		w.join(remote.Address)
		expect(t, here, "in old")
		s.await("it to be acknowledged", func(b inspect.Bridge) bool { return b.In.Forwarded == 1 })
		publish(s.Broker, message("out", 1, "behind the acknowledgement"))
		next(t, there)
		w.cut()
		w.join(remote.Address)
		s.await("a second connection", func(b inspect.Bridge) bool { return b.Connections == 2 && b.State == inspect.BridgeUp })
		publish(remote, message("in", 1, "new"))
		expect(t, here, "in new")
	})
}
