package session

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// clearance is how far a pump may match its outbox while the cluster has yet to vouch for
// the newest items. A node that has slept through its expulsion lacks routes, and a
// destination would take the same item, rightly matched by the next server, for a repeat.
type clearance struct {
	pump   *pump
	upTo   atomic.Uint64
	asking atomic.Uint64 // the item that its proposal will clear, or zero if it has none
}

// cleared returns those of a pump's items that may be matched now, and has the pump woken
// when more may. posted is the last item that the outbox had when they were read.
func (c *clearance) cleared(t *Turn, p *pump, posted uint64) []shard.Posted {
	if p.hub.member.Vouched(p.tenure.Shard) {
		return p.items
	}
	if c.upTo.Load() < posted && c.asking.CompareAndSwap(0, posted) {
		c.pump = p
		t.proposeInCluster(Proposal{Tenure: p.tenure}, c)
	}
	upTo, n := c.upTo.Load(), 0
	for n < len(p.items) && p.items[n].Number <= upTo {
		n++
	}
	return p.items[:n]
}

// Committed implements [commit.Proposer]. After a failure the pump is stopped.
func (c *clearance) Committed(err error) {
	if err != nil {
		return
	}
	p := c.pump
	c.upTo.Store(c.asking.Load())
	c.asking.Store(0)
	p.hub.wake(&p.task)
}
