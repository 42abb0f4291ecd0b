package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

// footprint is a connection's part of the node's limits.max_connection_bytes, beside its writer's.
type footprint struct {
	idle   int64
	buffer quota.Charge
}

// What the entries of a connection's tables take, in bytes.
const (
	packetIDBytes = 12
	heldBytes     = 24
)

// greedy is the charge from which a connection that asks for more, when there is no room,
// is ended without a search for one that holds more.
const greedy = 512 << 10

var errBuffers = packet.Errorf(packet.QuotaExceeded, "it held more than others when connections reached limits.max_connection_bytes")

// admit counts what a connection takes while it is idle, if there is room.
func (f *footprint) admit(c *Conn, clientID string) error {
	cost, _ := writer.Footprint(c.out.Transport())
	cost += quota.ConnectionCost(clientID, c.peer.User.Name)
	if idle := &c.server.router.Writers.Connections.Idle; c.peer.Internal {
		idle.Add(cost)
	} else if !idle.Take(0, cost) {
		return idle.Refusal()
	}
	f.idle = cost
	return nil
}

// recount charges for what the receiving half of the connection holds, but for what
// limits.max_partial_bytes covers.
func (c *Conn) recount(t *turn.Turn) {
	c.journal.recount()
	m, f := c.server.router.Writers.Connections, &c.footprint
	if c.phase == closed {
		f.buffer.Set(m, 0)
		m.Idle.Add(-f.idle)
		f.idle = 0
		return
	}
	size := c.publisher.bufferBytes(m) + c.journal.committing.bufferBytes() + c.journal.next.bufferBytes()
	if c.in.reserved() == 0 {
		size += int64(min(cap(c.in.buf), 2*ReadSize))
	}
	if c.ticket != nil {
		size += int64(len(c.ticket.body))
	}
	if c.attachment != nil {
		size += c.attachment.Buffered()
	}
	if f.buffer.Set(m, size) && size > greedy && m.Excess() > 0 && !c.peer.Internal {
		c.Kick(t, errBuffers)
	}
}

// shedEvery is the least time between two searches for the connections that hold most.
const shedEvery = 200 * time.Millisecond

// shedBuffers ends the connections that hold most, until the buffers of the rest fit.
func (s *Server) shedBuffers(t *turn.Turn) {
	m := s.router.Writers.Connections
	if m.Excess() <= 0 || !t.IsTimeAgain(&s.lastShed, shedEvery) {
		return
	}
	type holder struct {
		conn *Conn
		size int64
	}
	var holders []holder
	var leaving int64
	for _, c := range s.Connections() {
		charge, large := c.out.Recount() // a transport may have written what it held
		charge += c.footprint.buffer.Bytes()
		if c.kicked.Load() != nil {
			leaving += charge
		} else if charge+large > 0 && !c.peer.Internal {
			holders = append(holders, holder{conn: c, size: charge + large})
		}
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Compare(b.size, a.size) })
	excess := m.Excess() - leaving
	for _, h := range holders {
		if excess <= 0 {
			return
		}
		h.conn.Kick(t, errBuffers)
		excess -= h.size
	}
}
