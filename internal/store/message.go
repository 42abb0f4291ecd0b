package store

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

// Body is a view of an application message. Its slices are borrowed.
type Body struct {
	Topic   []byte
	Props   packet.Props // those that are forwarded unchanged
	Payload []byte
	Expires clock.Time // zero if it never does
	QoS     byte
	Retain  bool
}

// Len returns the number of bytes that the body refers to.
func (b *Body) Len() int { return len(b.Topic) + len(b.Props) + len(b.Payload) }

// Expired reports whether the message's lifetime has passed.
func (b *Body) Expired(now clock.Time) bool { return b.Expires != 0 && now > b.Expires }

// Append encodes the body:
//
//	| QoS<<1 + retain | expires | topic | properties | payload |
func (b *Body) Append(dst []byte) []byte {
	dst = AppendUint(dst, PackQoS(b.QoS, b.Retain), uint64(b.Expires))
	return AppendBytes(AppendBytes(AppendBytes(dst, b.Topic), b.Props), b.Payload)
}

// Decode reads what Append wrote.
func (b *Body) Decode(d *Decoder) {
	b.QoS, b.Retain = d.QoS()
	b.Expires = clock.Time(d.Uint())
	b.Topic, b.Props, b.Payload = d.Bytes(), d.Bytes(), d.Bytes()
	if len(b.Topic) == 0 || len(b.Topic) > 0xFFFF {
		d.Fail()
	}
}

// Message is an immutable copy of a body, shared by all that hold it.
type Message struct {
	data       []byte // topic, properties, payload
	expires    clock.Time
	id         uint64 // its key in the KV; zero until a checkpoint saves it
	refs       atomic.Int32
	props      uint32
	topic      uint16
	qos        byte
	retain     bool
	counted    bool // it belongs to a Memory
	expendable bool
}

// messageOverhead is the size of a Message.
const messageOverhead = 64

// Copy returns a message that belongs to no [Memory]. Its holder accounts for
// it, and the garbage collector frees it.
func Copy(b *Body) *Message {
	m := &Message{data: make([]byte, 0, b.Len())}
	m.fill(b)
	return m
}

func (m *Message) fill(b *Body) {
	m.data = append(append(append(m.data[:0], b.Topic...), b.Props...), b.Payload...)
	m.topic, m.props = uint16(len(b.Topic)), uint32(len(b.Props))
	m.expires, m.qos, m.retain = b.Expires, b.QoS, b.Retain
}

// View points b at the message. It is valid while the message is held.
func (m *Message) View(b *Body) {
	payload := int(m.topic) + int(m.props)
	b.Topic, b.Props, b.Payload = m.data[:m.topic], m.data[m.topic:payload], m.data[payload:]
	b.Expires, b.QoS, b.Retain = m.expires, m.qos, m.retain
}

// Topic returns the topic name, borrowed.
func (m *Message) Topic() []byte { return m.data[:m.topic] }

// QoS returns the QoS at which the message was published.
func (m *Message) QoS() byte { return m.qos }

// Retain returns the retain flag with which the message was published.
func (m *Message) Retain() bool { return m.retain }

// Size returns the memory that the message takes.
func (m *Message) Size() int64 { return int64(cap(m.data)) + messageOverhead }
