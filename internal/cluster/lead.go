package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// lead is what a node keeps in order to have a group led by the right member.
type lead struct {
	offeredAt time.Duration // when it last tried to hand the lead over
	seenAt    time.Duration // when it last knew of any leader
}

func (n *Node) tickGroups() {
	if n.genesis.cluster == 0 {
		return
	}
	// While a cluster starts, each group's first choice stands without waiting for a timeout.
	n.eager = n.eager && (n.enteredAt == 0 || n.now-n.enteredAt < n.opts.Lease)
	if n.enteredAt == 0 {
		n.enteredAt = n.now
	}
	self, again := n.self(), n.opts.Lease
	if n.stopping.Load() {
		again = (raftgroup.ElectionTicks + 1) * n.tick() // when Raft has given up on the last offer
	}
	for group := range n.leads {
		if n.eager && self != nil && n.preference(group)[0] == self.slot && n.ticks%2 == 0 {
			n.raft.Campaign(group)
		}
		n.raft.Needed(group, n.needed(group))
		l := &n.leads[group]
		if n.leadersView(group) != nil {
			l.seenAt = n.now
		}
		if n.raft.Status(group).Settled && !n.raft.Stuck() && n.now-l.offeredAt > again {
			if id := n.betterLeader(group); id != 0 {
				l.offeredAt = n.now
				n.raft.Transfer(group, id)
			}
		}
	}
}

// preference returns the slots that should lead a group, the best first.
func (n *Node) preference(group int) (slots []int) {
	if group != controlGroup {
		return n.control.placement[group]
	}
	for _, m := range n.control.members {
		slots = append(slots, m.slot)
	}
	return slots
}

// betterLeader returns the Raft id of a voter that should lead a group in this node's
// place, or zero. For a shard, that is the first of its placement that is active, fit, serves and
// keeps up. The control group stays with any member that is active and fit.
func (n *Node) betterLeader(group int) uint64 {
	// It first listens for others that were told to stop with it, which could do nothing with a shard.
	self, stopping := n.self(), n.stoppingSince != 0 && n.now-n.stoppingSince > n.tick()/2
	able := !stopping && (group == controlGroup || n.serving || n.now-n.shards[group].ledSince < n.opts.Lease)
	willing := able && n.control.places(group, self) && self.duty == dutyActive && !n.fitness.unfit()
	if willing && group == controlGroup || able && !n.fitness.unfit() && n.awaitsVoter(group) {
		return 0 // each change of a shard's leader costs its clients their connections
	}
	following := n.raft.Following(group)
	var fallback, lastResort uint64
	for _, slot := range n.preference(group) {
		m := n.control.inSlot(slot)
		switch c := n.at(m); {
		case m == self && willing:
			return 0
		case self == nil && slices.Contains(following, m.id): // it has been dismissed, so it is sent no pulses
			return m.id
		case m == self || c == nil || !c.pulse.serving || c.pulse.stopping || n.now-c.pulseAt >= 4*n.tick() || !slices.Contains(following, m.id):
		case !c.pulse.fitness.applies(group):
		case c.pulse.fitness.unfit():
			if !able || !n.control.places(group, self) {
				lastResort = m.id
			}
		case m.duty == dutyActive:
			return m.id
		case fallback == 0 && (!able || !n.control.places(group, self) || m.duty < self.duty || n.fitness.unfit()):
			fallback = m.id
		}
	}
	return cmp.Or(fallback, lastResort)
}

// awaitsVoter reports whether a member that is running is yet to become one of a group's.
func (n *Node) awaitsVoter(group int) bool {
	voters, _ := n.raft.Members(group)
	return n.control.find(func(m *member) bool {
		return n.control.places(group, m) && !slices.Contains(voters, m.id) && n.hears(m)
	}) != nil
}

// leadsInVain reports whether this node leads a group that another could.
func (n *Node) leadsInVain() bool {
	for group := range shard.Count + 1 {
		voters, _ := n.raft.Members(group)
		for m := range n.others {
			if c := n.at(m); n.raft.Status(group).Leading && slices.Contains(voters, m.id) && !n.silent(c) && c.pulse.serving && !c.pulse.stopping && c.pulse.fitness.applies(group) {
				return true
			}
		}
	}
	return false
}

// needed returns the last entry of a group that each of its replicas, present or to come,
// has said it has.
func (n *Node) needed(group int) uint64 {
	index := n.raft.Status(group).Applied
	if n.opts.ShortLog() {
		return index
	}
	voters, _ := n.raft.Members(group)
	for i := range n.control.members {
		switch m := &n.control.members[i]; {
		case m.id == n.id || !n.control.places(group, m) && (!slices.Contains(voters, m.id) || !n.hears(m)):
		case n.byID[m.id] == nil || n.byID[m.id].id != m.id:
			return 0
		default:
			index = min(index, n.byID[m.id].pulse.groups[group].applied)
		}
	}
	return index
}
