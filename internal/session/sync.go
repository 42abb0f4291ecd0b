package session

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// Where commits are not synced, a power cut takes the broker back a moment, while its
// clients remember. A PUBACK may be sent regardless, as that is the risk that the mode
// takes. Every other reply waits for a sync after its commit: those of QoS 2, and those
// that tell a client which session and subscriptions it has. So does a PUBLISH at QoS 2,
// at its [sendGate].

// awaitSync reports whether the proposal that has been committed has yet to be synced. If
// so, who is told again once it has been.
func (l *proposals) awaitSync(t *Turn, who commit.Proposer) bool {
	p := l.committing
	if t.hub.Syncer == nil {
		return false
	}
	if p.needsSync && !p.syncing {
		p.syncing = true
		t.hub.Syncer.Await(who)
		t.handedOff = true
		return true
	}
	// The record behind a later reply may be here, as a retained message's is.
	l.unsynced = !p.syncing
	return false
}

// sendGate keeps a connection's QoS 2 deliveries back until the records that gave them
// their packet ids are synced. Those may be of any kind: a PUBACK that makes room in the
// window is enough. Were they lost, the message would be sent again under another id, and
// another under this one.
type sendGate struct {
	conn    *Conn
	synced  atomic.Uint64 // the serial before which deliveries may go
	asked   shard.Serial  // what that will be after the sync
	waiting atomic.Bool
}

// holds reports whether a delivery must wait. The gate is nil until one has had to.
func (g *sendGate) holds(d *shard.Delivery) bool {
	return g == nil || uint64(d.Serial) >= g.synced.Load()
}

// unsynced reports whether a delivery must wait at the gate.
func (c *Conn) unsynced(d *shard.Delivery) bool {
	return d.QoS == 2 && c.hub.Syncer != nil && c.log.gate.holds(d)
}

// askForSync has the connection woken once all that is now in its window may be sent.
func (c *Conn) askForSync(t *Turn, from shard.Serial) {
	if c.log.gate == nil {
		c.log.gate = &sendGate{conn: c}
	}
	g := c.log.gate
	if g.waiting.Swap(true) {
		return
	}
	c.stored.Deliveries(from, func(d *shard.Delivery, _ bool) bool {
		g.asked = d.Serial + 1
		return true
	})
	c.hub.Syncer.Await(g)
	t.handedOff = true
}

// Committed implements [commit.Proposer]. If storage has failed, the gate stays shut.
func (g *sendGate) Committed(err error) {
	if err == nil {
		g.synced.Store(uint64(g.asked))
		g.waiting.Store(false)
	} else {
		g.conn.kicked.CompareAndSwap(nil, errStorage)
	}
	g.conn.hub.wake(&g.conn.task)
}
