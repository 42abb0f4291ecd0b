package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// msg is a PUBLISH, to send or to expect.
type msg struct {
	topic, payload string
	qos            byte
	retain, dup    bool
	id             uint16 // zero for any
	props          packet.Props
}

func message(topic, payload string, qos byte) msg {
	return msg{topic: topic, payload: payload, qos: qos}
}

// series returns n messages whose payloads count up from 0, padded to a size.
func series(topic string, qos byte, n, size int) []msg {
	all := make([]msg, n)
	for i := range all {
		all[i] = message(topic, fmt.Sprintf("%-*s", size, strconv.Itoa(i)), qos)
	}
	return all
}

func (m msg) at(qos byte) msg      { m.qos = qos; return m }
func (m msg) retained() msg        { m.retain = true; return m }
func (m msg) again() msg           { m.dup = true; return m }
func (m msg) withID(id uint16) msg { m.id = id; return m }

func (m msg) with(props packet.Props) msg {
	m.props = slices.Concat(m.props, props)
	return m
}

// onTry returns a message as a group deals it for the nth time, where n is over one.
func (m msg) onTry(n int) msg {
	m.dup = m.dup || m.qos == 1
	return m.with(packet.Props(nil).AddUser("delivery-count", strconv.Itoa(n)))
}

func onTry(n int, all ...msg) (tried []msg) {
	for _, m := range all {
		tried = append(tried, m.onTry(n))
	}
	return tried
}

func (m msg) String() string {
	return fmt.Sprintf("{%.40q %.20q QoS:%d retain:%v dup:%v id:%d props:%.80q}", m.topic, m.payload, m.qos, m.retain, m.dup, m.id, m.props)
}

func number(id packet.PropID, value uint32) packet.Props { return packet.Props(nil).AddInt(id, value) }
func text(id packet.PropID, value string) packet.Props   { return packet.Props(nil).AddString(id, value) }

func identifiers(ids ...uint32) (props packet.Props) {
	for _, id := range ids {
		props = props.AddInt(packet.SubscriptionID, id)
	}
	return props
}

// forwarded is every property that must reach a subscriber as it was sent.
var forwarded = number(packet.PayloadFormat, 1).
	AddUser("z", "1").
	AddString(packet.ContentType, "text/plain; é").
	AddUser("a", "2").
	AddString(packet.ResponseTopic, "answers/1").
	AddString(packet.CorrelationData, "\x00\xff\x01").
	AddUser("z", "0")

// canonical writes properties so that those which mean the same are equal. Only
// user properties have an order. The two that a server rewrites are left out.
func canonical(props packet.Props) (s string) {
	for _, p := range slices.SortedStableFunc(props.All(), func(a, b packet.Prop) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Int, b.Int))
	}) {
		if p.ID != packet.TopicAlias && p.ID != packet.MessageExpiry {
			s += string(p.Raw)
		}
	}
	return s
}

// packet returns the PUBLISH of a message, giving it an id if it needs one.
func (c *client) packet(m msg) *packet.Publish {
	if m.qos > 0 && m.id == 0 {
		m.id = c.nextID()
	}
	return &packet.Publish{Dup: m.dup, QoS: m.qos, Retain: m.retain, ID: m.id, Topic: []byte(m.topic), Props: m.props, Payload: []byte(m.payload)}
}

// burst encodes messages, and returns their packet ids.
func (c *client) burst(all []msg) (encoded string, ids []uint16) {
	packets := make([]packet.Packet, len(all))
	for i, m := range all {
		p := c.packet(m)
		packets[i], ids = p, append(ids, p.ID)
	}
	return c.encode(packets...), ids
}

// post sends a PUBLISH, and returns its packet id.
func (c *client) post(m msg) uint16 {
	p := c.packet(m)
	c.send(p)
	return p.ID
}

// publish sends messages, some at a time, and sees their handshakes through.
func (c *client) publish(all ...msg) {
	c.w.Helper()
	for some := range slices.Chunk(all, 500) {
		encoded, ids := c.burst(some)
		c.write(encoded)
		var releases []packet.Packet
		for i, m := range some {
			switch m.qos {
			case 1:
				c.acked(packet.PUBACK, ids[i])
			case 2:
				c.acked(packet.PUBREC, ids[i])
				releases = append(releases, ack(packet.PUBREL, ids[i]))
			}
		}
		if len(releases) > 0 {
			c.send(releases...)
		}
		for _, p := range releases {
			c.acked(packet.PUBCOMP, p.(*packet.Ack).ID)
		}
	}
	if all[len(all)-1].qos == 0 {
		c.sync()
	}
}

func ack(kind packet.Type, id uint16) *packet.Ack { return &packet.Ack{Type: kind, ID: id} }

// receipt returns the packet that answers a PUBLISH of QoS 1 or 2.
func receipt(qos byte) packet.Type {
	if qos == 1 {
		return packet.PUBACK
	}
	return packet.PUBREC
}

// answer returns the next reply, which must be of a kind and for a packet id.
func (c *client) answer(kind packet.Type, id uint16) *packet.Ack {
	p := reply[*packet.Ack](c)
	if p.Type != kind || p.ID != id {
		c.w.Helper()
		c.fatalf("got %v %d, want %v %d", p.Type, p.ID, kind, id)
	}
	return p
}

// acked is answer for a reply that must not be a refusal.
func (c *client) acked(kind packet.Type, id uint16) {
	if p := c.answer(kind, id); p.Code.Failed() {
		c.w.Helper()
		c.fatalf("%v %d says %v", kind, id, p.Code)
	}
	c.w.spreadDepths()
}

// receive checks the next delivery, and leaves it unacknowledged.
func (c *client) receive(want msg) msg {
	c.w.Helper()
	return c.compare(c.delivery(), want)
}

func (c *client) compare(got, want msg) msg {
	if got.topic != want.topic || got.payload != want.payload || got.qos != want.qos || got.retain != want.retain || got.dup != want.dup ||
		want.id != 0 && got.id != want.id || c.version == packet.V5 && canonical(got.props) != canonical(want.props) {
		c.w.Helper()
		c.fatalf("\n got %v\nwant %v", got, want)
	}
	return got
}

// complete acknowledges a delivery in full.
func (c *client) complete(m msg) {
	switch m.qos {
	case 1:
		c.send(ack(packet.PUBACK, m.id))
	case 2:
		c.release(m)
		c.send(ack(packet.PUBCOMP, m.id))
	}
}

// release takes a QoS 2 delivery as far as its PUBREL.
func (c *client) release(m msg) {
	c.send(ack(packet.PUBREC, m.id))
	c.acked(packet.PUBREL, m.id)
}

// takeEither is take for two deliveries that have no order between them.
func (c *client) takeEither(a, b msg) {
	c.w.Helper()
	first, second := c.delivery(), c.delivery()
	if first.payload != a.payload {
		a, b = b, a
	}
	c.complete(c.compare(first, a))
	c.complete(c.compare(second, b))
}

// take receives and completes deliveries.
func (c *client) take(all ...msg) {
	c.w.Helper()
	for _, want := range all {
		c.complete(c.receive(want))
	}
}
