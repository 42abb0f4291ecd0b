package session

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

// ConnectionBytes is about the memory that an idle connection takes, beside its names and
// what a [Buffering] transport adds.
const ConnectionBytes = 2560

func connectionCost(clientID, user string) int64 {
	return ConnectionBytes + 3*int64(len(clientID)+len(user))
}

// Buffering is a [Transport] that takes memory worth counting.
type Buffering interface {
	// Footprint returns the bytes that it takes when idle, and how many more it holds now.
	Footprint() (idle, held int64)
}

func footprintOf(transport Transport) (idle, held int64) {
	if b, ok := transport.(Buffering); ok {
		return b.Footprint()
	}
	return 0, 0
}

// connectionMemory is a node's limits.max_connection_bytes. Idle connections may fill three
// quarters of it. What they leave, up to half, is for buffers: all that grows with what a client does,
// such as unread output, topic aliases and packet ids. Once buffers have half of their
// room, deliveries wait in queues instead. Past all of it, those who hold most are ended.
// It is safe for concurrent use.
type connectionMemory struct {
	limit   int64
	idle    quota
	buffers atomic.Int64

	checkedAt clock.Time // the ticking goroutine's
}

var (
	errConnectionBytes = packet.Errorf(packet.QuotaExceeded, "connections have reached limits.max_connection_bytes")
	errBuffers         = packet.Errorf(packet.QuotaExceeded, "it held more than others when connections reached limits.max_connection_bytes")
)

func (m *connectionMemory) init(limit int64) {
	m.limit = limit
	m.idle.limit = limit / 4 * 3
	m.idle.kept = func() int64 { return 0 }
}

func (m *connectionMemory) used() int64 { return m.idle.counted.Load() + m.buffers.Load() }

// room returns what buffers may take.
func (m *connectionMemory) room() int64 {
	return min(max(m.limit-m.idle.counted.Load(), m.limit/4), m.limit/2)
}

func (m *connectionMemory) tight() bool { return m.buffers.Load() > m.room()/2 }

func (m *connectionMemory) excess() int64 { return m.buffers.Load() - m.room() }

// shedEvery is the least time between two searches for the connections that hold most.
const shedEvery = 200 * time.Millisecond

// shed ends the connections that hold most, until the buffers of the rest fit.
func (m *connectionMemory) shed(t *Turn) {
	if m.excess() <= 0 || !t.isTimeAgain(&m.checkedAt, shedEvery) {
		return
	}
	conns := t.hub.connections()
	for _, c := range conns {
		c.out.recount(t) // a transport may have written what it held
	}
	excess := m.excess()
	type holder struct {
		conn  *Conn
		bytes int64
	}
	var holders []holder
	for _, c := range conns {
		bytes := c.inputCharge.bytes.Load() + c.out.charge.bytes.Load()
		if c.kicked.Load() != nil {
			excess -= bytes
		} else if bytes += c.out.pinned.Load(); bytes > 0 && !c.internal {
			holders = append(holders, holder{conn: c, bytes: bytes})
		}
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range holders {
		if excess <= 0 {
			return
		}
		h.conn.kick(t, errBuffers)
		excess -= h.bytes
	}
}

// bufferCharge is what one half of a connection has of the node's buffers.
type bufferCharge struct{ bytes atomic.Int64 }

// chargeUnit keeps small changes from touching memory that every core shares.
const chargeUnit = 1 << 10

// set has one caller at a time. It reports whether the charge grew.
func (b *bufferCharge) set(m *connectionMemory, bytes int64) (grew bool) {
	bytes -= bytes % chargeUnit
	growth := bytes - b.bytes.Load()
	if growth != 0 {
		b.bytes.Store(bytes)
		m.buffers.Add(growth)
	}
	return growth > 0
}

// What the entries of a connection's tables take, in bytes.
const (
	aliasBytes    = 64
	packetIDBytes = 12
	heldBytes     = 24
	unackedBytes  = 40
	backlogBytes  = 72
)

// greedy is the charge from which a connection that asks for more, when there is no room,
// is ended without a search for one that holds more.
const greedy = 512 << 10

// admitConnection counts what a connection takes while it is idle, if there is room.
func (c *Conn) admitConnection(clientID string) error {
	if c.idleBytes != 0 {
		return nil // its relay has fallen back
	}
	cost, _ := footprintOf(c.out.transport)
	cost += connectionCost(clientID, c.user.Name) + 3*int64(len(c.seatName))
	if idle := &c.hub.connMemory.idle; !c.isOutsider() {
		idle.counted.Add(cost)
	} else if !idle.take(0, cost) {
		return errConnectionBytes
	}
	c.idleBytes = cost
	return nil
}

// countInput charges for what the receiving half of the connection holds, but for what
// limits.max_partial_bytes covers.
func (c *Conn) countInput(t *Turn) {
	m := &c.hub.connMemory
	if c.phase == closed {
		c.inputCharge.set(m, 0)
		m.idle.counted.Add(-c.idleBytes)
		c.idleBytes = 0
		return
	}
	trimRing(&c.held.list, m)
	bytes := c.aliasBytes + int64(c.mostAwaiting)*packetIDBytes
	bytes += min(c.held.bytes, 2*minHeld) + int64(c.held.list.Cap())*heldBytes
	bytes += c.log.committing.bufferBytes() + c.log.next.bufferBytes()
	if c.in.reserved == 0 {
		bytes += int64(min(cap(c.in.buf), 2*ReadSize))
	}
	for _, s := range c.seats {
		bytes += min(s.unpassed, 2*linkWindow) + int64(cap(s.out))
	}
	if c.inputCharge.set(m, bytes) && bytes > greedy && m.excess() > 0 && !c.internal {
		c.kick(t, errBuffers)
	}
}

// bufferBytes leaves out a large record, which is counted as on its way to the log.
func (p *proposal) bufferBytes() int64 {
	if p == nil {
		return 0
	}
	return int64(min(len(p.records)+len(p.parcels), maxProposal) + len(p.replies))
}

// countOutput charges for what the outbox holds, but for queued messages. It is locked.
func (o *outbox) countOutput(t *Turn) {
	m := &t.hub.connMemory
	if o.closed {
		o.charge.set(m, 0)
		return
	}
	trimRing(&o.unacked[0], m)
	trimRing(&o.unacked[1], m)
	if o.deepest > smallRing && o.messages.Load() == 0 && m.worthTrimming() {
		o.queue.Clear()
		o.queue, o.deepest = nil, 0
	}
	_, bytes := footprintOf(o.transport)
	bytes += o.aliasBytes + int64(o.unacked[0].Cap()+o.unacked[1].Cap())*unackedBytes
	if o.messages.Load() == 0 {
		bytes += min(o.deepest, deque.Keep) * backlogBytes
	}
	if o.buf != nil {
		bytes += int64(cap(o.buf.bytes))
	}
	if o.large != nil {
		bytes += int64(cap(o.large.parts[0]))
	}
	o.charge.set(m, bytes)
}

func (o *outbox) recount(t *Turn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.countOutput(t)
}

// smallRing is the room that an empty ring always keeps.
const smallRing = 8

// worthTrimming reports whether empty rings should give their memory back. Until then they
// keep it, so that steady traffic allocates none.
func (m *connectionMemory) worthTrimming() bool { return m.buffers.Load() > m.room()/8 }

func trimRing[T any](ring *deque.Deque[T], m *connectionMemory) {
	if ring.Cap() > smallRing && ring.Len() == 0 && m.worthTrimming() {
		*ring = deque.Deque[T]{}
	}
}

// relieve writes what the outbox has buffered without waiting for the turn to end, if one
// turn is filling so many that they would not fit. It is locked.
func (o *outbox) relieve(t *Turn) {
	if o.buf != nil && int64(len(o.buf.bytes))*int64(len(t.dirty)) > t.hub.connMemory.limit/32 {
		o.flush(t)
		o.countOutput(t)
	}
}
