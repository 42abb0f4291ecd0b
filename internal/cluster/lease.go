package cluster

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A member's lease runs from when it sent a pulse, and the control leader expels it no
// sooner than a whole lease after that pulse came. The member counts on less, which
// allows for clocks whose rates differ by a tenth.
const trustedPercent = 90

// lease is how long an incarnation may acknowledge.
type lease struct {
	incarnation uint64
	until       time.Duration
}

// Leased implements [session.Cluster].
func (n *Node) Leased(incarnation uint64) bool {
	l := n.lease.Load()
	return l != nil && l.incarnation == incarnation && (n.clock.Uptime() < l.until || !guard.Lease.On())
}

// grantor is what a node keeps as the control leader.
type grantor struct {
	heard      map[uint64]time.Duration // by incarnation
	since      time.Duration            // when it took everyone to have been heard
	condemned  []uint64                 // it has proposed to expel them
	grants     []grant                  // to be confirmed
	confirming []grant
	round      uint64
}

type grant struct {
	to          *contact
	incarnation uint64
	sent        time.Duration
	round       uint64
}

// excuseAll gives every member a whole lease from now. A new leader must, as it cannot
// know what the last one granted.
func (n *Node) excuseAll() { n.since = n.now }

func (n *Node) decide(record []byte) {
	if n.raft.Status(controlGroup).Settled && !n.raft.Stuck() {
		// No member could get past one that does not apply.
		trial := n.control.clone()
		if err := trial.apply(record); err != nil {
			n.throttled.Warn("a change to the cluster is not proposed, since it does not apply", "error", err)
			return
		}
		n.raft.Propose(controlGroup, record)
		n.opts.Wake()
	}
}

// consider acts on a pulse, if this node leads the control group.
func (n *Node) consider(c *contact) {
	p := &c.pulse
	m := n.control.withID(c.id)
	if m == nil || !n.raft.Status(controlGroup).Settled {
		return
	}
	switch {
	case p.asksToJoin && p.joins == m.joins && m.address == c.address:
		if c.hello.id == c.id && n.objection(c, c.hello) == "" {
			n.decide(p.settings.appendSettings(store.AppendUint(nil, recordJoin, m.id, p.joins, p.nonce)))
		}
	case m.incarnation == 0:
	case p.gaveUp == m.incarnation:
		n.expel(m)
	case p.incarnation == m.incarnation:
		n.heard[m.incarnation] = n.now
		n.grants = append(n.grants, grant{to: c, incarnation: m.incarnation, sent: p.sent})
		if c.address == n.opts.Address {
			n.opts.Wake()
		}
		if m.duty == dutyActive && p.wantsTurn != (m.turn != 0) {
			n.decide(store.AppendUint(nil, recordTurn, m.id, m.incarnation, store.Bit(p.wantsTurn)))
		}
	}
}

func (n *Node) expel(m *member) {
	if !slices.Contains(n.condemned, m.incarnation) {
		n.condemned = append(n.condemned, m.incarnation)
	}
	n.decide(store.AppendUint(nil, recordExpel, m.id, m.incarnation))
}

func (n *Node) expelSilent() {
	if !n.raft.Status(controlGroup).Settled {
		return
	}
	for _, m := range n.control.members {
		heard := n.heard[m.incarnation]
		if guard.WaitOutLeases.On() {
			heard = max(heard, n.since)
		}
		if m.incarnation != 0 && n.now-heard > n.opts.Lease {
			n.expel(&m)
		}
	}
}

// confirmGrants asks whether this node still leads, before it grants anything.
func (n *Node) confirmGrants() {
	if len(n.grants) == 0 {
		return
	}
	if !n.leadsTime() {
		n.grants = slices.Delete(n.grants, 0, max(len(n.grants)-2*len(n.control.members), 0))
		return
	}
	n.round++
	n.confirming = slices.DeleteFunc(n.confirming, func(g grant) bool { return g.round+8*leaseTicks < n.round })
	for _, g := range n.grants {
		g.round = n.round
		n.confirming = append(n.confirming, g)
	}
	n.grants = n.grants[:0]
	n.raft.Confirm(controlGroup, binary.BigEndian.AppendUint64(nil, n.round))
}

// confirmed sends the grants of the rounds up to one.
//
//	| incarnation | when its pulse was sent | broker time | its epoch |
func (n *Node) confirmed(token []byte) {
	n.confirming = slices.DeleteFunc(n.confirming, func(g grant) bool {
		due := g.round <= binary.BigEndian.Uint64(token)
		if due && n.time.settled && slices.Contains(n.live, g.incarnation) && !slices.Contains(n.condemned, g.incarnation) {
			n.sendNumbers(g.to, itemGrant, g.incarnation, uint64(g.sent), uint64(n.clock.Now()), n.time.epoch)
		}
		return due
	})
}

func (n *Node) onGrant(d *store.Decoder) {
	incarnation, sent, now, epoch := d.Uint(), time.Duration(d.Uint()), clock.Time(d.Uint()), d.Uint()
	until := sent + n.opts.Lease*trustedPercent/100
	if d.Err() != nil || incarnation != n.incarnation || incarnation == 0 || until <= n.leasedUntil || until <= n.now {
		return
	}
	if !n.followTime(now, epoch, n.now-sent) {
		return
	}
	n.leasedUntil, n.unreviewed = until, true
	if n.serving {
		n.lease.Store(&lease{incarnation, until})
	}
}
