package quota

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// ConnectionBytes is about the memory that an idle connection takes, beside its names and
// what its transport adds.
const ConnectionBytes = 2560

// ConnectionCost is ConnectionBytes with the names.
func ConnectionCost(clientID, user string) int64 {
	return ConnectionBytes + 3*int64(len(clientID)+len(user))
}

// Connections is a node's limits.max_connection_bytes. Idle connections may fill three
// quarters of it. What they leave, up to half, is for buffers: all that grows with what a client
// does, such as unread output, topic aliases and packet ids. Once buffers have half of their
// room, deliveries wait in queues instead. Past all of it, those who hold most are ended.
type Connections struct {
	Idle    Quota
	limit   int64
	buffers atomic.Int64
}

// NewConnections returns one with nothing counted.
func NewConnections(limit int64) *Connections {
	m := &Connections{limit: limit}
	m.Idle.limit = limit / 4 * 3
	m.Idle.refusal = packet.Errorf(packet.QuotaExceeded, "connections have reached limits.max_connection_bytes")
	m.Idle.kept = func() int64 { return 0 }
	return m
}

// Limit returns the whole of it.
func (m *Connections) Limit() int64 { return m.limit }

// Used returns what is counted.
func (m *Connections) Used() int64 { return m.Idle.Counted() + m.buffers.Load() }

// AddBuffer counts bytes that are no one connection's, or with a negative number gives them back.
func (m *Connections) AddBuffer(bytes int64) { m.buffers.Add(bytes) }

// room returns what buffers may take.
func (m *Connections) room() int64 {
	return min(max(m.limit-m.Idle.Counted(), m.limit/4), m.limit/2)
}

// Tight reports whether connections should buffer no more than they must.
func (m *Connections) Tight() bool { return m.buffers.Load() > m.room()/2 }

// Excess returns by how much buffers are past their room.
func (m *Connections) Excess() int64 { return m.buffers.Load() - m.room() }

// WorthTrimming reports whether empty rings should give their memory back. Until then they
// keep it, so that steady traffic allocates none.
func (m *Connections) WorthTrimming() bool { return m.buffers.Load() > m.room()/8 }

// SmallRing is the room that an empty ring always keeps.
const SmallRing = 8

// Trim gives back the memory of a ring, if it is empty and that is worth while.
func Trim[T any](ring *deque.Deque[T], m *Connections) {
	if ring.Cap() > SmallRing && ring.Len() == 0 && m.WorthTrimming() {
		*ring = deque.Deque[T]{}
	}
}

// Charge is what one half of a connection has of the node's buffers.
type Charge struct{ size atomic.Int64 }

// chargeUnit keeps small changes from touching memory that every core shares.
const chargeUnit = 1 << 10

// Bytes returns the charge.
func (c *Charge) Bytes() int64 { return c.size.Load() }

// Set has one caller at a time. It reports whether the charge grew.
func (c *Charge) Set(m *Connections, size int64) (grew bool) {
	size -= size % chargeUnit
	growth := size - c.size.Load()
	if growth != 0 {
		c.size.Store(size)
		m.buffers.Add(growth)
	}
	return growth > 0
}
