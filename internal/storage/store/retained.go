package store

import (
	"hash/crc32"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// maxResident is the most payload and properties that a retained message keeps in memory for
// good, when there is a disk. Reading so few back would cost more than they take.
const maxResident = 64

// Retained is a topic's retained message. What it says never changes, but its body may leave
// memory, and is then read through [RetainedBodies]. It takes 64 bytes, which a test holds it to.
type Retained struct {
	// Version grows with each message that is retained, on any topic, or in a
	// cluster, on any of its shard.
	Version uint64

	names    string                  // the topic, and then the origin
	lifetime *lifetime               // nil if it never expires
	msg      atomic.Pointer[Message] // nil once the body is only on disk
	id       uint64                  // of the body in the KV; zero until it is written
	length   uint32                  // as [Body.Len]
	sum      uint32
	holders  int32 // guarded by the lock of the [RetainedBodies]
	topic    uint16
	qos      byte
	pageable bool
}

type lifetime struct{ at, expires clock.Time }

// RetainedOn returns a key by which to find a topic's message among others.
func RetainedOn(topic string) *Retained { return &Retained{names: topic} }

// ByTopic orders retained messages.
func ByTopic(a, b *Retained) bool { return a.Topic() < b.Topic() }

func (r *Retained) setNames(topic []byte, origin string) {
	r.names = string(topic) + origin
	r.topic = uint16(len(topic))
}

func (r *Retained) setLifetime(at, expires clock.Time) {
	if expires != 0 {
		r.lifetime = &lifetime{at: at, expires: expires}
	}
}

// Topic returns the topic name.
func (r *Retained) Topic() string {
	if r.topic == 0 { // a key, which may be longer than any topic
		return r.names
	}
	return r.names[:r.topic]
}

// Origin returns the publisher's client id, for No Local.
func (r *Retained) Origin() string { return r.names[r.topic:] }

// QoS returns the QoS at which the message was published.
func (r *Retained) QoS() byte { return r.qos }

// Len is [Body.Len].
func (r *Retained) Len() int { return int(r.length) }

// Expired reports whether the message's lifetime has passed.
func (r *Retained) Expired(now clock.Moment) bool {
	return r.lifetime != nil && expired(r.lifetime.expires, now.For(r.lifetime.at))
}

// Resident returns the body, which is a [Copy], or nil if that is only on disk.
func (r *Retained) Resident() *Message { return r.msg.Load() }

// Is reports whether the message is the one described. Its body need not be in memory, so that is
// told by its time, length and checksum, as with a [Fingerprint].
func (r *Retained) Is(version uint64, origin string, b *Body) bool {
	return r.Version == version && r.Origin() == origin && r.qos == b.QoS && r.has(b)
}

func (r *Retained) has(b *Body) bool { return r.Len() == b.Len() && r.sum == sumOf(b) }

func sumOf(b *Body) uint32 {
	sum := crc32.Update(uint32(b.At), castagnoli, b.Topic)
	return crc32.Update(crc32.Update(sum, castagnoli, b.Props), castagnoli, b.Payload)
}

// RetainedSize is what some retained messages take, once their bodies have been written.
type RetainedSize struct {
	Memory int64
	Disk   int64 // of the bodies that are only there
}

// Plus returns the sum of two sizes.
func (s RetainedSize) Plus(o RetainedSize) RetainedSize {
	return RetainedSize{Memory: s.Memory + o.Memory, Disk: s.Disk + o.Disk}
}

// Negated returns the size that undoes this one.
func (s RetainedSize) Negated() RetainedSize { return RetainedSize{Memory: -s.Memory, Disk: -s.Disk} }

// retainedOverhead is the memory that a retained message takes beyond its names and its body: a
// [Retained], its places in its shard and in the index by filter, and the count of its origin there.
const retainedOverhead = 192

// Size returns what the message takes.
func (r *Retained) Size() RetainedSize { return retainedSize(len(r.names), r.Len(), r.pageable) }

func retainedSize(names, body int, pageable bool) RetainedSize {
	if pageable {
		return RetainedSize{Memory: int64(retainedOverhead + names), Disk: int64(body)}
	}
	return RetainedSize{Memory: int64(retainedOverhead + names + messageOverhead + body)}
}
