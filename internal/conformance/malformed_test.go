package conformance

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// The packets in this file are spelled out, so that they owe nothing to the
// broker's own encoder.

// raw puts a fixed header before the parts of a packet.
func raw(first byte, parts ...string) string {
	body := strings.Join(parts, "")
	return string(binary.AppendUvarint([]byte{first}, uint64(len(body)))) + body
}

// str puts a length before a string.
func str(s string) string { return string([]byte{byte(len(s) >> 8), byte(len(s))}) + s }

// props returns a short list of properties, or nothing before MQTT 5.
func (w *world) props(list ...string) string {
	if !w.v5() {
		return ""
	}
	s := strings.Join(list, "")
	return string([]byte{byte(len(s))}) + s
}

// rawConnect returns a CONNECT with a keep-alive of 0.
func (w *world) rawConnect(flags byte, rest ...string) string {
	return raw(0x10, str("MQTT"), string([]byte{byte(w.version), flags, 0, 0}), strings.Join(rest, ""))
}

const (
	id1 = "\x00\x01"

	malformed = packet.MalformedPacket
	violation = packet.ProtocolError
)

var badStrings = map[string]string{
	"a stray byte":          "a\xFF",
	"a cut character":       "a\xE2\x82",
	"an overlong character": "\xC0\xAF",
	"a surrogate":           "\xED\xA0\x80",
	"U+0000":                "a\x00b",
}

type fault struct {
	name  string
	bytes string
	code  packet.Code // in MQTT 5
}

// eachAlone commits each fault on a connection of its own, and checks that a
// bystander sees nothing of it, nor of a PUBLISH sent behind it.
func eachAlone(w *world, faults []fault, commit func(fault, string)) {
	bystander := w.subscriber("bystander", "#", 1)
	for _, f := range faults {
		commit(f, f.bytes+raw(0x30, str("leak"), w.props(), f.name))
	}
	m := message("still", "served", 1)
	bystander.publish(m)
	bystander.take(m)
	bystander.quiet()
}

func endsTheConnection(w *world, faults []fault) {
	eachAlone(w, faults, func(f fault, bytes string) {
		c := w.connect(f.name)
		c.write(bytes)
		c.disconnected(f.code)
	})
}

// failsToConnect expects no CONNACK before MQTT 5, which has no code for these.
func failsToConnect(w *world, faults []fault) {
	eachAlone(w, faults, func(f fault, bytes string) {
		c := w.dial(f.name)
		if c.write(bytes); w.v5() {
			c.refused(f.code)
		} else {
			c.closed()
		}
	})
}

func TestMalformedConnect(t *testing.T) {
	both.run(t, func(w *world) {
		none, id := w.props(), str("c")
		faults := []fault{
			{"reserved flag", w.rawConnect(0x03, none, id), malformed},
			{"header flags", "\x11" + w.rawConnect(0x02, none, id)[1:], malformed},
			{"no client id", w.rawConnect(0x02, none), malformed},
			{"client id cut short", w.rawConnect(0x02, none, "\x00\x05ab"), malformed},
			{"will QoS 3", w.rawConnect(0x1E, none, id, none, str("w"), str("x")), malformed},
			{"will QoS without a will", w.rawConnect(0x0A, none, id), malformed},
			{"will retain without a will", w.rawConnect(0x22, none, id), malformed},
			{"will flag without a will", w.rawConnect(0x06, none, id), malformed},
			{"will without a payload", w.rawConnect(0x06, none, id, none, str("w")), malformed},
			{"will without its flag", w.rawConnect(0x02, none, id, none, str("w"), str("x")), malformed},
			{"will topic with a wildcard", w.rawConnect(0x06, none, id, none, str("w/#"), str("x")), packet.TopicNameInvalid},
			{"empty will topic", w.rawConnect(0x06, none, id, none, str(""), str("x")), packet.TopicNameInvalid},
			{"user name flag alone", w.rawConnect(0x82, none, id), malformed},
			{"user name without its flag", w.rawConnect(0x02, none, id, str("u")), malformed},
			{"password flag alone", w.rawConnect(0xC2, none, id, str("u")), malformed},
			{"password without its flag", w.rawConnect(0x82, none, id, str("u"), str("p")), malformed},
		}
		for name, s := range badStrings {
			faults = append(faults,
				fault{"client id with " + name, w.rawConnect(0x02, none, str(s)), malformed},
				fault{"will topic with " + name, w.rawConnect(0x06, none, id, none, str(s), str("x")), malformed},
				fault{"user name with " + name, w.rawConnect(0x82, none, id, str(s)), malformed})
		}
		if !w.v5() {
			faults = append(faults, fault{name: "password without a user name", bytes: w.rawConnect(0x42, id, str("p"))})
		}
		failsToConnect(w, faults)
	})
}

func TestMalformedConnectProperties(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		with := func(list ...string) string { return w.rawConnect(0x02, w.props(list...), str("c")) }
		inWill := func(list ...string) string {
			return w.rawConnect(0x06, w.props(), str("c"), w.props(list...), str("w"), str("x"))
		}
		faults := []fault{
			{"no property length", w.rawConnect(0x02), malformed},
			{"properties past the end", w.rawConnect(0x02, "\x7F", str("c")), malformed},
			{"unknown property", with("\x7F\x00"), malformed},
			{"property of another packet", with("\x23\x00\x01"), malformed},
			{"property of CONNECT in a will", inWill("\x21\x00\x01"), malformed},
			{"Receive Maximum 0", with("\x21\x00\x00"), violation},
			{"Maximum Packet Size 0", with("\x27\x00\x00\x00\x00"), violation},
			{"Request Problem Information 2", with("\x17\x02"), violation},
			{"Request Response Information 2", with("\x19\x02"), violation},
			{"Authentication Data without a method", with("\x16", str("x")), violation},
			{"will with a wildcard Response Topic", inWill("\x08", str("a/+")), violation},
		}
		for _, p := range []string{"\x11\x00\x00\x00\x01", "\x21\x00\x01", "\x27\x00\x00\x10\x00", "\x22\x00\x01", "\x19\x01", "\x17\x01", "\x15" + str("m")} {
			faults = append(faults, fault{fmt.Sprintf("twice % x", p), with(p, p), violation})
		}
		for _, p := range []string{"\x18\x00\x00\x00\x01", "\x01\x01", "\x02\x00\x00\x00\x01", "\x03" + str("t"), "\x08" + str("t"), "\x09" + str("d")} {
			faults = append(faults, fault{fmt.Sprintf("twice in a will % x", p), inWill(p, p), violation})
		}
		failsToConnect(w, faults)
	})
}

func TestMalformedHeaders(t *testing.T) {
	both.run(t, func(w *world) {
		faults := []fault{
			{"type 0", "\x00\x00", malformed},
			{"length of five bytes", "\x30\x80\x80\x80\x80\x01", malformed},
			{"PINGREQ with a body", "\xC0\x01\x00", malformed},
			{"PUBACK without an id", "\x40\x01\x01", malformed},
		}
		if w.v5() {
			faults = append(faults, fault{"length not in its shortest form", "\xC0\x80\x00", malformed})
		} else {
			faults = append(faults,
				fault{name: "type 15", bytes: "\xF0\x00"},
				fault{name: "PUBACK with a code", bytes: "\x40\x03\x00\x01\x00"},
				fault{name: "DISCONNECT with a body", bytes: "\xE0\x01\x00"})
		}
		for _, good := range []string{
			raw(0x40, id1), raw(0x50, id1), raw(0x62, id1), raw(0x70, id1),
			raw(0x82, id1, w.props(), str("a"), "\x00"), raw(0xA2, id1, w.props(), str("a")),
			raw(0xC0), raw(0xE0), raw(0xF0),
		} {
			for bit := range 4 {
				name := packet.Type(good[0]>>4).String() + " with a wrong bit " + string(rune('0'+bit))
				faults = append(faults, fault{name, string([]byte{good[0] ^ 1<<bit}) + good[1:], malformed})
			}
		}
		endsTheConnection(w, faults)
	})
}

func TestMalformedPublish(t *testing.T) {
	both.run(t, func(w *world) {
		none := w.props()
		faults := []fault{
			{"QoS 3", raw(0x36, str("a"), id1, none), malformed},
			{"DUP at QoS 0", raw(0x38, str("a"), none), malformed},
			{"no topic", raw(0x30), malformed},
			{"topic past the end", raw(0x30, "\x00\x09a"), malformed},
			{"no packet id", raw(0x32, str("a")), malformed},
			{"packet id 0 at QoS 1", raw(0x32, str("a"), "\x00\x00", none), violation},
			{"packet id 0 at QoS 2", raw(0x34, str("a"), "\x00\x00", none), violation},
			{"empty topic", raw(0x30, str(""), none), violation},
		}
		for _, name := range []string{"#", "a/#", "+", "a/+/b", "a+", "a#b"} {
			faults = append(faults, fault{"topic " + name, raw(0x32, str(name), id1, none), packet.TopicNameInvalid})
		}
		for name, s := range badStrings {
			faults = append(faults, fault{"topic with " + name, raw(0x30, str(s), none), malformed})
		}
		endsTheConnection(w, faults)
	})
}

func TestMalformedProperties(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		with := func(list ...string) string { return raw(0x30, str("a"), w.props(list...)) }
		subscribe := func(list ...string) string { return raw(0x82, id1, w.props(list...), str("a"), "\x00") }
		faults := []fault{
			{"no property length", raw(0x30, str("a")), malformed},
			{"property length not in its shortest form", raw(0x30, str("a"), "\x80\x00"), malformed},
			{"properties past the end", raw(0x30, str("a"), "\x05\x01"), malformed},
			{"property cut short", with("\x02\x00"), malformed},
			{"unknown property", with("\x7F\x00"), malformed},
			{"property of another packet", with("\x11\x00\x00\x00\x01"), malformed},
			{"Payload Format 2", with("\x01\x02"), violation},
			{"Subscription Identifier in PUBLISH", with("\x0B\x01"), violation},
			{"Response Topic with +", with("\x08", str("a/+")), violation},
			{"Response Topic with #", with("\x08", str("#")), violation},
			{"alias 0", with("\x23\x00\x00"), packet.TopicAliasInvalid},
			{"alias never set", raw(0x30, str(""), w.props("\x23\x00\x01")), violation},
			{"Subscription Identifier 0", subscribe("\x0B\x00"), violation},
			{"two Subscription Identifiers", subscribe("\x0B\x01", "\x0B\x02"), violation},
			{"two Session Expiry Intervals", raw(0xE0, "\x00", w.props("\x11\x00\x00\x00\x00", "\x11\x00\x00\x00\x00")), violation},
			{"two Reason Strings", raw(0x40, id1, "\x00", w.props("\x1F", str("a"), "\x1F", str("b"))), violation},
			{"unknown code in PUBACK", raw(0x40, id1, "\x01"), violation},
			{"unknown code in PUBREC", raw(0x50, id1, "\x92"), violation},
			{"unknown code in PUBREL", raw(0x62, id1, "\x80"), violation},
			{"unknown code in PUBCOMP", raw(0x70, id1, "\x10"), violation},
			{"unknown code in DISCONNECT", raw(0xE0, "\x01"), violation},
			{"unknown code in AUTH", raw(0xF0, "\x01\x00"), violation},
		}
		for _, p := range []string{"\x01\x01", "\x02\x00\x00\x00\x01", "\x03" + str("t"), "\x08" + str("t"), "\x09" + str("d"), "\x23\x00\x01"} {
			faults = append(faults, fault{fmt.Sprintf("twice % x", p), with(p, p), violation})
		}
		for name, s := range badStrings {
			faults = append(faults,
				fault{"Content Type with " + name, with("\x03", str(s)), malformed},
				fault{"Response Topic with " + name, with("\x08", str(s)), malformed},
				fault{"user property name with " + name, with("\x26", str(s), str("v")), malformed},
				fault{"user property value with " + name, with("\x26", str("k"), str(s)), malformed})
		}
		endsTheConnection(w, faults)
	})
}

func TestMalformedSubscribe(t *testing.T) {
	both.run(t, func(w *world) {
		subscribe := func(rest ...string) string { return raw(0x82, id1, w.props(), strings.Join(rest, "")) }
		unsubscribe := func(rest ...string) string { return raw(0xA2, id1, w.props(), strings.Join(rest, "")) }
		faults := []fault{
			{"SUBSCRIBE to nothing", subscribe(), violation},
			{"UNSUBSCRIBE from nothing", unsubscribe(), violation},
			{"SUBSCRIBE with id 0", raw(0x82, "\x00\x00", w.props(), str("a"), "\x00"), violation},
			{"UNSUBSCRIBE with id 0", raw(0xA2, "\x00\x00", w.props(), str("a")), violation},
			{"no options", subscribe(str("a")), malformed},
			{"QoS 3", subscribe(str("a"), "\x03"), violation},
			{"retain handling 3", subscribe(str("a"), "\x30"), violation},
			{"reserved bit 6", subscribe(str("a"), "\x40"), malformed},
			{"reserved bit 7", subscribe(str("a"), "\x80"), malformed},
			{"shared and No Local", subscribe(str("$share/g/a"), "\x04"), violation},
		}
		if !w.v5() {
			for _, bit := range []string{"\x04", "\x08", "\x10", "\x20"} {
				faults = append(faults, fault{name: fmt.Sprintf("option % x of MQTT 5", bit), bytes: subscribe(str("a"), bit)})
			}
		}
		for _, filter := range []string{
			"", "a#", "#/a", "a/#/", "a/##", "a+", "+a/b", "a/++",
			"$share/", "$share//a", "$share/g", "$share/g/", "$share/+/a", "$share/g#/a", "$share/g/a#",
		} {
			faults = append(faults,
				fault{"SUBSCRIBE to " + filter, subscribe(str("good"), "\x00", str(filter), "\x00"), packet.TopicFilterInvalid},
				fault{"UNSUBSCRIBE from " + filter, unsubscribe(str(filter)), packet.TopicFilterInvalid})
		}
		for name, s := range badStrings {
			faults = append(faults,
				fault{"SUBSCRIBE with " + name, subscribe(str(s), "\x00"), malformed},
				fault{"UNSUBSCRIBE with " + name, unsubscribe(str(s)), malformed})
		}
		endsTheConnection(w, faults)
	})
}

func TestUnexpectedPackets(t *testing.T) {
	both.run(t, func(w *world) {
		endsTheConnection(w, []fault{
			{"second CONNECT", w.rawConnect(0x02, w.props(), str("c")), violation},
			{"CONNACK", raw(0x20, "\x00\x00", w.props()), violation},
			{"SUBACK", raw(0x90, id1, w.props(), "\x00"), violation},
			{"UNSUBACK", raw(0xB0, id1, w.props(), w.props()), violation},
			{"PINGRESP", raw(0xD0), violation},
			{"AUTH without a method", raw(0xF0, "\x19", w.props("\x15", str("m"))), violation},
		})
	})
}

func TestFirstPacketMustBeConnect(t *testing.T) {
	both.run(t, func(w *world) {
		eachAlone(w, []fault{
			{name: "PUBLISH", bytes: raw(0x30, str("a"), w.props())},
			{name: "SUBSCRIBE", bytes: raw(0x82, id1, w.props(), str("a"), "\x00")},
			{name: "PINGREQ", bytes: raw(0xC0)},
			{name: "DISCONNECT", bytes: raw(0xE0)},
			{name: "HTTP", bytes: "GET / HTTP/1.1\r\n\r\n"},
			{name: "another protocol name", bytes: raw(0x10, str("MQTX"), "\x04\x02\x00\x00", str("c"))},
		}, func(f fault, bytes string) {
			c := w.dial(f.name)
			c.write(bytes)
			c.closed()
		})
	})
}

// TestBytesOnTheWire holds the broker's encoder to the specifications' layouts.
// The client's packets go one byte at a time.
func TestBytesOnTheWire(t *testing.T) {
	both.with("limits.max_topic_aliases=0").run(t, func(w *world) {
		c := w.dial("c")
		exchange := func(sent string, want ...string) {
			w.Helper()
			for i := range len(sent) {
				c.write(sent[i : i+1])
			}
			for _, want := range want {
				_, got, err := c.readRaw(patience)
				w.must(err)
				if string(got) != want {
					w.Fatalf("after % x:\n got % x\nwant % x", sent, got, want)
				}
			}
		}
		none, long := w.props(), strings.Repeat("x", 200)
		exchange(w.rawConnect(0xC6, none, str("c"), none, str("w"), str("\xFF"), str("user"), str("\xFF\x00")),
			raw(0x20, "\x00\x00", w.props("\x21\x04\x00", "\x27\x01\x00\x00\x00")))
		exchange(raw(0x82, "\x12\x34", none, str("a"), "\x00", str("b"), "\x02"), raw(0x90, "\x12\x34", none, "\x00\x02"))
		exchange(raw(0x30, str("a"), none, long), raw(0x30, str("a"), none, long))
		exchange(raw(0x34, str("b"), "\xFF\xFF", none), raw(0x34, str("b"), "\x00\x02", none), "\x50\x02\xFF\xFF")
		exchange("\x62\x02\xFF\xFF", "\x70\x02\xFF\xFF")
		exchange("\x50\x02\x00\x02", "\x62\x02\x00\x02")
		exchange(raw(0x32, str("b"), "\x01\x00", none, "x"), raw(0x32, str("b"), "\x00\x06", none, "x"), "\x40\x02\x01\x00")
		exchange(raw(0xA2, id1, none, str("a")), raw(0xB0, id1, none, none)) // in MQTT 5, a code of 0 follows
		exchange("\xC0\x00", "\xD0\x00")
	})
}
