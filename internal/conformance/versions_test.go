package conformance

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestVersionsInteroperate(t *testing.T) {
	everyLevel.run(t, func(w *world) {
		var subs []*client
		for _, v := range everyLevel.versions {
			for _, kind := range sessionKinds {
				subs = append(subs, w.subscriber(kind.name+v.String(), "a", 2, speaking(v), kind.option))
			}
		}
		pub := w.connect("pub")
		for qos := range byte(3) {
			for _, size := range []int{0, 1, 200, 20_000, 70_000} { // lengths of one to three bytes
				m := message("a", strings.Repeat("\xFE", size), qos)
				if w.v5() {
					m = m.with(forwarded).with(number(packet.MessageExpiry, 600))
				}
				pub.publish(m)
				for _, sub := range subs {
					sub.take(m)
				}
			}
		}
	})
}

func TestSessionMovesBetweenVersions(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		sub, m := w.connect("sub", persistent), message("a", "x", 2).with(forwarded)
		sub.subscribe("a", 2, 4)
		w.connect("pub").publish(m)
		got := sub.receive(m.with(identifiers(4)))
		for _, v := range everyLevel.versions {
			sub.drop()
			sub = w.resume("sub", speaking(v))
			sub.receive(got.again())
		}
	})
}

// MQTT 3.1 resends on a timer, with DUP on more than PUBLISH, and lets the
// length of a CONNECT override its flags.
func TestMQTT31Habits(t *testing.T) {
	suite{versions: []packet.Version{packet.V31}, setups: setups}.run(t, func(w *world) {
		c := w.dial("c")
		c.write(raw(0x10, str("MQIsdp"), "\x03\xC2\x00\x00", str("c")))
		c.accepted(false)
		c.write(raw(0x8A, id1, str("a"), "\x01"))
		c.answered(c.suback(packet.SUBACK, 1), 1)
		c.write(raw(0xAA, id1, str("a")))
		c.suback(packet.UNSUBACK, 1)
		c.acked(packet.PUBREC, c.post(message("a", "x", 2).withID(1)))
		c.write(raw(0x6A, id1))
		c.acked(packet.PUBCOMP, 1)

		w.connect("d", persistent).leave()
		_, connack, err := w.hail("d", persistent).readRaw(patience)
		w.must(err)
		equal(w, "CONNACK, which has no Session Present,", string(connack), "\x20\x02\x00\x00")
	})
}

func TestMosquittoBridge(t *testing.T) {
	mqtt3.run(t, func(w *world) {
		name := map[packet.Version]string{packet.V31: "MQIsdp", packet.V311: "MQTT"}[w.version]
		local := w.subscriber("local", "#", 1)
		for _, flags := range []byte{0x00, 0x02} {
			bridge := w.dial(string('0' + flags))
			bridge.write(raw(0x10, str(name), string([]byte{0x80 | byte(w.version), flags, 0, 0}), str(bridge.name)))
			bridge.accepted(false)
			bridge.subscribe(bridge.name+"/#", 1)

			in, out := message(bridge.name+"/in", "x", 1), message(bridge.name+"/out", "x", 1)
			bridge.publish(in.retained())
			local.publish(out.retained(), out)
			local.take(in, out, out)
			bridge.take(out.retained(), out)
			bridge.quiet()
		}
	})
}
