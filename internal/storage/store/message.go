package store

import (
	"encoding/binary"
	"hash/crc32"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Body is a view of an application message. Its slices are borrowed.
type Body struct {
	Topic   []byte
	Props   packet.Props // those that are forwarded unchanged
	Payload []byte
	At      clock.Time // when it was published
	Expires clock.Time // zero if it never does
	QoS     byte
	Retain  bool
}

// Len returns the number of bytes that the body refers to.
func (b *Body) Len() int { return len(b.Topic) + len(b.Props) + len(b.Payload) }

// Expired reports whether the message's lifetime has passed.
func (b *Body) Expired(now clock.Moment) bool {
	return b.Expires != 0 && expired(b.Expires, now.For(b.At))
}

func expired(expires, now clock.Time) bool { return expires != 0 && now > expires }

// Append encodes the body:
//
//	| QoS<<1 + retain | at | expires | topic | properties | payload |
func (b *Body) Append(dst []byte) []byte {
	dst = AppendUint(dst, PackQoS(b.QoS, b.Retain), uint64(b.At), uint64(b.Expires))
	return AppendBytes(AppendBytes(AppendBytes(dst, b.Topic), b.Props), b.Payload)
}

// Decode reads what Append wrote.
func (b *Body) Decode(d *Decoder) {
	b.QoS, b.Retain = d.QoS()
	b.At, b.Expires = clock.Time(d.Uint()), clock.Time(d.Uint())
	b.Topic, b.Props, b.Payload = d.Bytes(), d.Bytes(), d.Bytes()
	if len(b.Topic) == 0 || len(b.Topic) > 0xFFFF {
		d.Fail()
	}
}

// In the log a body is a blob: its encoding, then the CRC-32C of that, so that
// it can be read back and checked without the batch around it.
const checksumLen = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendBlob encodes the body as a blob.
func (b *Body) AppendBlob(dst []byte) []byte {
	start := len(dst)
	dst = b.Append(dst)
	return binary.LittleEndian.AppendUint32(dst, crc32.Checksum(dst[start:], castagnoli))
}

// DecodeBlob reads a blob from a batch that has been checked as a whole.
func (b *Body) DecodeBlob(d *Decoder) {
	b.Decode(d)
	d.skip(checksumLen)
}

// SkipBlob passes one.
func (d *Decoder) SkipBlob() {
	d.SkipUints(3)
	d.SkipBytes(3)
	d.skip(checksumLen)
}

// openBlob checks and decodes a blob that was read alone.
func (b *Body) openBlob(blob []byte) bool {
	n := len(blob) - checksumLen
	if n < 0 || binary.LittleEndian.Uint32(blob[n:]) != crc32.Checksum(blob[:n], castagnoli) {
		return false
	}
	d := NewDecoder(blob[:n])
	b.Decode(&d)
	return d.Err() == nil && !d.More()
}

// Message is an immutable copy of a body, shared by all that hold it.
type Message struct {
	data       []byte // topic, properties, payload
	at         clock.Time
	expires    clock.Time
	refs       atomic.Int32
	props      uint32
	topic      uint16
	qos        byte
	retain     bool
	counted    bool // it belongs to a Memory
	expendable bool
	overdraws  bool // see [Memory.TakeOverdraft]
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
	m.at, m.expires, m.qos, m.retain = b.At, b.Expires, b.QoS, b.Retain
}

// View points b at the message. It is valid while the message is held.
func (m *Message) View(b *Body) {
	payload := int(m.topic) + int(m.props)
	b.Topic, b.Props, b.Payload = m.data[:m.topic], m.data[m.topic:payload], m.data[payload:]
	b.At, b.Expires, b.QoS, b.Retain = m.at, m.expires, m.qos, m.retain
}

// Topic returns the topic name, borrowed.
func (m *Message) Topic() []byte { return m.data[:m.topic] }

// QoS returns the QoS at which the message was published.
func (m *Message) QoS() byte { return m.qos }

// Expired reports whether the message's lifetime has passed.
func (m *Message) Expired(now clock.Moment) bool {
	return m.expires != 0 && expired(m.expires, now.For(m.at))
}

// Len is [Body.Len].
func (m *Message) Len() int { return len(m.data) }

// Pin counts the users of a [Copy], which may outlast its holder, and reports whether it had
// none. It is false for any other message.
func (m *Message) Pin() (first bool) { return !m.counted && m.refs.Add(1) == 1 }

// Unpin undoes Pin, and reports whether that was the last.
func (m *Message) Unpin() (last bool) { return !m.counted && m.refs.Add(-1) == 0 }

// Size returns the memory that the message takes.
func (m *Message) Size() int64 { return int64(cap(m.data)) + messageOverhead }
