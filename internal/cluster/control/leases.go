package control

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// maxRounds is how many confirmations a grant waits for before it is dropped.
const maxRounds = 8 * view.TicksPerLease

// Leases is the control leader's side of them: it lets members join, grants, and expels.
type Leases struct {
	view *view.View
	time *Timekeeper

	heard      map[uint64]time.Duration // by epoch
	excusedAt  time.Duration            // when it took everyone to have been heard
	condemned  []uint64                 // the epochs that it has proposed to end
	requests   []request                // to be confirmed
	confirming []request
	round      uint64
}

// request is a heartbeat that has earned a lease.
type request struct {
	from  *view.Peer
	epoch uint64
	sent  time.Duration
	round uint64
}

// NewLeases returns those of a node that has granted none.
func NewLeases(v *view.View, t *Timekeeper) *Leases {
	return &Leases{view: v, time: t, heard: map[uint64]time.Duration{}}
}

// ExcuseAll gives every member a whole lease from now.
func (l *Leases) ExcuseAll() { l.excusedAt = l.view.Now }

// NewTerm follows a change of the control group's term or leader. A new leader cannot know what
// the last one granted.
func (l *Leases) NewTerm() {
	l.ExcuseAll()
	l.condemned = nil
	l.requests = nil
	l.confirming = nil
}

// Follow takes the epochs that the layout has gained and lost.
func (l *Leases) Follow(change EpochChange) {
	for _, epoch := range change.Ended {
		delete(l.heard, epoch)
		l.condemned = slices.DeleteFunc(l.condemned, func(e uint64) bool { return e == epoch })
	}
	for _, epoch := range change.Begun {
		if guard.WaitOutLeases.On() || l.view.Control().Leading {
			l.heard[epoch] = l.view.Now
		}
	}
}

// OnHeartbeat acts on the one that a peer has just sent. fits says whether it may join.
func (l *Leases) OnHeartbeat(p *view.Peer, fits func(*view.Peer) bool, out *Effects) {
	h, m := &p.Heartbeat, l.view.Layout.WithID(p.ID)
	if m == nil || !l.view.Control().LeaderReady {
		return
	}
	switch {
	case h.AsksToJoin && h.Joins == m.Joins && m.Address == p.Address:
		if fits(p) {
			out.propose(layout.JoinRecord(m, h.Nonce, h.Settings))
		}
	case m.Epoch == 0:
	case h.GaveUp == m.Epoch:
		l.expel(m, out)
	case h.Epoch == m.Epoch:
		l.heard[m.Epoch] = l.view.Now
		l.requests = append(l.requests, request{from: p, epoch: m.Epoch, sent: h.Sent})
		out.Wake = out.Wake || l.view.IsSelf(p) // its own comes at the end of a step
		if m.Desired == layout.Active && h.WantsTicket != (m.StopTicket != 0) {
			out.propose(layout.TicketRecord(m, h.WantsTicket))
		}
	}
}

// Tick expels the members that have been silent for a lease.
func (l *Leases) Tick(out *Effects) {
	if !l.view.Control().LeaderReady {
		return
	}
	for m := range l.view.Layout.All {
		heard := l.heard[m.Epoch]
		if guard.WaitOutLeases.On() {
			heard = max(heard, l.excusedAt)
		}
		if m.Epoch != 0 && l.view.Now-heard > l.view.Lease {
			l.expel(m, out)
		}
	}
}

func (l *Leases) expel(m *layout.Member, out *Effects) {
	if !slices.Contains(l.condemned, m.Epoch) {
		l.condemned = append(l.condemned, m.Epoch)
	}
	out.propose(layout.ExpelRecord(m))
}

// Confirm asks whether this node still leads, before it grants anything. It is due in each step.
func (l *Leases) Confirm(out *Effects) {
	if len(l.requests) == 0 {
		return
	}
	if !l.time.lead(out) {
		stale := len(l.requests) - 2*len(l.view.Layout.Members)
		l.requests = slices.Delete(l.requests, 0, max(stale, 0))
		return
	}
	l.round++
	l.confirming = slices.DeleteFunc(l.confirming, func(r request) bool { return r.round+maxRounds < l.round })
	for _, r := range l.requests {
		r.round = l.round
		l.confirming = append(l.confirming, r)
	}
	l.requests = l.requests[:0]
	out.Confirm = binary.BigEndian.AppendUint64(nil, l.round)
}

// Confirmed grants the requests of the rounds up to that of a token.
func (l *Leases) Confirmed(token []byte, out *Effects) {
	round := binary.BigEndian.Uint64(token)
	due := func(r request) bool { return r.round <= round }
	for _, r := range l.confirming {
		if due(r) && l.time.leading && l.view.Layout.IsLive(r.epoch) && !slices.Contains(l.condemned, r.epoch) {
			grant := &clusterpb.LeaseGrant{Epoch: r.epoch, SentNanos: int64(r.sent), Time: int64(l.time.clock.Now()), Era: l.time.era}
			out.send(r.from, &clusterpb.Control{LeaseGrant: grant})
		}
	}
	l.confirming = slices.DeleteFunc(l.confirming, due)
}

// Reset forgets the leases of a cluster that the node has left behind.
func (l *Leases) Reset() { *l = *NewLeases(l.view, l.time) }
