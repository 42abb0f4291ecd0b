package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// shardView is what a node knows of a shard, whether or not it has a replica.
type shardView struct {
	term   uint64
	leader *contact // of that term, if it is known
	server uint64   // the incarnation that serves its sessions, if one does

	// A leader's tenure is the term in which it serves the shard's sessions. It begins
	// once every other member has cleared the terms before.
	tenure    uint64
	cleared   uint64
	deposedAt time.Duration
	ledSince  time.Duration
	moved     bool // its leader has, since this node last sent to it
	settled   bool // at the last review

	// joined is the replica as it was when the node began to serve. If it led, its log may
	// have held records of an earlier tenure in the same term, which no fence would stop.
	joined raftgroup.Status

	// proposed is, by slot, the last batch that this node has put in the log as leader.
	proposed map[uint64]shard.Origin
}

// sawTerm notes that a shard has reached a term, and who leads it if that is known.
func (n *Node) sawTerm(group int, term uint64, leader *contact) {
	v := &n.shards[group]
	if v.tenure != 0 && (term > v.tenure || !n.raft.Status(group).Leading) {
		n.depose(group)
	}
	if term > v.term || term == v.term && leader != nil && leader != v.leader {
		v.term, v.leader, v.ledSince = term, leader, n.now
		n.unreviewed, n.pulseDue = true, true
		v.moved = true
	}
}

func (n *Node) depose(group int) {
	v := &n.shards[group]
	if v.tenure == 0 {
		return
	}
	v.tenure, v.deposedAt, n.pulseDue, n.unreviewed = 0, n.now, true, true
	n.setServer(group, 0)
	n.hub.Depose(n.turn, group)
	n.failTenure(group)
}

func (n *Node) setServer(group int, incarnation uint64) {
	if v := &n.shards[group]; v.server != incarnation {
		v.server = incarnation
		n.hub.Locate(n.turn, group, incarnation)
	}
}

func (n *Node) awaitsSettling() bool {
	for group := range n.shards {
		if v := &n.shards[group]; !v.settled && v.leader != nil && v.leader.address == n.opts.Address && n.raft.Status(group).Settled {
			return true
		}
	}
	return false
}

func (n *Node) reviewShards() {
	for group := range n.shards {
		v, s := &n.shards[group], n.raft.Status(group)
		if v.settled != s.Settled {
			v.settled, n.pulseDue = s.Settled, true
		}
		// What the old tenure's clients published may still be on its way. It should not
		// land behind what they publish through the next, but must not hold that up for long,
		// unless it is retained: a late copy of that would undo what came after it.
		if v.cleared < v.term && (!n.draining(group) || n.now-v.deposedAt > n.opts.Lease/2 && !n.retaining(group)) {
			v.cleared, n.pulseDue = v.term, true
		}
		// One that is bound for a dead shard would keep this one from ever having a server.
		if v.cleared < v.term && n.now-v.deposedAt > 2*n.opts.Lease && n.draining(group) && n.retaining(group) {
			n.leave("a retained message that it took waits for a shard that does not answer")
		}
		current := s.Settled && (s.Term != v.joined.Term || s.Applied >= v.joined.Last)
		if v.tenure == 0 && current && s.Term == v.term && n.serving && n.handedOver(group) && !n.leaving.Load() {
			v.tenure, n.pulseDue = s.Term, true
			n.startTenure(group, s.Term)
			n.hub.Serve(n.turn, group, s.Term)
		}
		n.setServer(group, n.serverOf(group))
	}
	if invariant.Enabled {
		n.checkInvariants()
	}
}

func (n *Node) handedOver(group int) bool {
	v := &n.shards[group]
	// A member that has yet to hear of an expulsion would still take the last server's batches.
	decided := n.raft.Status(controlGroup).Applied
	for m := range n.others {
		c := n.at(m)
		if guard.Handover.On() && (c == nil || c.pulse.groups[group].cleared < v.term || c.pulse.groups[controlGroup].applied < decided) {
			return false
		}
	}
	return v.cleared == v.term && (n.betterLeader(group) == 0 || n.now-v.ledSince > n.opts.Lease/2)
}

func (n *Node) serverOf(group int) uint64 {
	v := &n.shards[group]
	if v.tenure != 0 {
		return n.incarnation
	}
	if c := v.leader; c != nil && c.address != n.opts.Address && slices.Contains(n.live, c.pulse.incarnation) {
		if g := c.pulse.groups[group]; g.role == roleServing && g.term == v.term {
			return c.pulse.incarnation
		}
	}
	return 0
}
