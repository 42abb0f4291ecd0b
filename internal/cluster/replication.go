package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// progressPace is how often a node logs that replication goes on.
var progressPace = throttle.Pace{Period: 5 * time.Second}

// replication is a node's view of the copying that the whole cluster has yet to do.
type replication struct {
	remaining     inspect.Replication
	backlog       raftgroup.Backlog // of this node
	began         time.Duration
	progressLine  throttle.Line
	returnedUntil time.Duration // a lease after a member last came back
}

// leadersView returns what the leader of a group has lately said of it, or nil if there is
// none, or if it goes by another layout than this node.
func (n *Node) leadersView(group int) *groupPulse {
	c := n.byID[n.raft.Status(controlGroup).Leader]
	if group != controlGroup {
		c = n.shards[group].leader
	}
	if n.silent(c) || c.pulse.layout != n.control.layout || c.pulse.groups[group].role < roleLeading {
		return nil
	}
	return &c.pulse.groups[group]
}

// progress says how far a group is from its placement.
type progress int

const (
	inPlace    progress = iota
	unknown             // as it has no leader
	catchingUp          // a voter that is running is behind
	moving              // its members are changing, or one needs an image
)

func (n *Node) progressOf(group int) progress {
	g := n.leadersView(group)
	if g == nil {
		return unknown
	}
	wanted := n.control.wanted(group)
	if !g.consistsOf(wanted) {
		return moving
	}
	if group == controlGroup { // Only its leader's plan counts, as another build may plan otherwise.
		if p := &n.byID[n.raft.Status(group).Leader].pulse; p.lastIncarnation < n.control.lastIncarnation {
			return unknown
		} else if p.replanning {
			return moving
		}
	}
	p := inPlace
	for i := range n.control.members {
		switch m := &n.control.members[i]; {
		case !wanted.has(m) || !n.hears(m) || n.byID[m.id].pulse.fitness.resting.has(group):
		case !n.byID[m.id].pulse.groups[group].consistsOf(wanted): // so one that has gone still counts against a majority
			return moving
		case !g.following.has(m):
			p = catchingUp
		}
	}
	return p
}

// countsOnFormerMember reports whether the control group still needs the vote of a node that has
// been dismissed. A node that has just started knows that before it has any leader's word.
func (n *Node) countsOnFormerMember() bool {
	voters, _ := n.raft.Members(controlGroup)
	return n.self() != nil && slices.ContainsFunc(voters, func(id uint64) bool { return !n.isMember(id) })
}

// tickReplication logs when copying starts, goes on and ends anywhere in the cluster.
func (n *Node) tickReplication() {
	self := n.self()
	if self == nil {
		return
	}
	n.backlog = n.raft.Backlog(n.now)
	var r inspect.Replication
	var count [moving + 1]int
	for group := range shard.Count + 1 {
		p := n.progressOf(group)
		if count[p]++; group != controlGroup && p != inPlace {
			r.Shards++
		}
	}
	unfinished := count[inPlace] <= shard.Count
	for i := range n.control.members {
		m := &n.control.members[i]
		if n.hears(m) {
			r.Bytes += n.byID[m.id].pulse.owed
		}
		// One is yet to be given its share, and the other to be dismissed.
		unfinished = unfinished || m.joins == 0 && n.hears(m) || m.duty == dutyLeaving && self.duty != dutyLeaving
	}
	// Under load a voter is now and then a tick behind. That is news only if it has just come back.
	starts := count[moving] > 0 || count[catchingUp] > 0 && n.now < n.returnedUntil
	switch r.InProgress = starts || n.remaining.InProgress && unfinished; {
	case r.InProgress && !n.remaining.InProgress:
		n.began = n.now
		n.progressLine.Postpone(n.now)
		n.log.Info("replication started", "members", len(n.control.members), "replica_count", n.control.replicaCount)
	case r.InProgress && n.progressLine.Due(progressPace, n.now, ""):
		n.log.Info("replication in progress; do not stop any node until it has finished",
			"shards_remaining", r.Shards, "bytes_remaining", r.Bytes, "metadata_lag", n.lag())
	case !r.InProgress && n.remaining.InProgress:
		n.log.Info("replication finished", "duration_ms", (n.now - n.began).Milliseconds())
	}
	if n.remaining = r; !r.InProgress {
		n.remaining = inspect.Replication{}
	}
}

func sameSet(a, b []int) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(slot int) bool { return !slices.Contains(b, slot) })
}
