package cluster

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

func (s slots) count() int { return bits.OnesCount64(uint64(s)) }

// SafeToStop returns whether the node could be stopped, as of a moment ago.
func (n *Node) SafeToStop() inspect.Verdict {
	r := n.status.Load()
	if r.why == "" && !n.Ready() { // it has stood still since
		return inspect.Verdict{Reason: r.Node + " cannot tell, as it holds no lease"}
	}
	return r.Stop
}

// judgeStop decides whether every group could do without this node, and without the
// members that are down or are due to stop before it.
func (n *Node) judgeStop() inspect.Verdict {
	self := n.self()
	no := func(format string, args ...any) inspect.Verdict {
		return inspect.Verdict{Reason: fmt.Sprintf(format, args...), Replication: n.remaining}
	}
	switch {
	case n.fenced != "" || n.genesis.cluster == 0:
		return inspect.Verdict{Safe: true, Reason: n.name + " is no member of a cluster"}
	case self == nil || !n.serving || n.now >= n.leasedUntil:
		return no("%s cannot tell, as it does not serve: %s", n.name, n.whyNotServing())
	case n.remaining.InProgress:
		return no("replication is in progress")
	}
	if m := n.control.find(n.isMending); m != nil {
		return no("%s has damaged messages, of which %s may have the last good copy", m.name, n.name)
	}
	gone, why := n.goneBefore(self)
	short, downtime, fatal := 0, false, false
	for group := range shard.Count + 1 {
		g := n.leadersView(group)
		if n.progressOf(group) == unknown {
			return no("some shards are changing their leader, or have none")
		}
		if !g.voters.has(self) {
			continue
		}
		others, majority := g.voters.count()+g.strangers-1, (g.voters.count()+g.strangers)/2+1
		needs := max(majority, n.control.copies(group))
		if left := (g.following &^ gone &^ (1 << self.slot)).count(); left < min(needs, others) {
			short++
		}
		downtime, fatal = downtime || others < needs, fatal || others < majority
	}
	switch {
	case short > 0 && len(why) > 0:
		return no("it is needed while %s", strings.Join(why, ", and "))
	case short > 0:
		return no("other replicas of its shards are catching up")
	case fatal && !n.control.persistent && len(n.control.members) > 1:
		return no("persistence is off, and its shards would lose their majority for good; first run holdfast cluster remove %s", n.name)
	case fatal && !n.control.persistent:
		stats := n.hub.Stats()
		return inspect.JudgeAlone(false, stats.Queued+stats.DeadLetters)
	case downtime:
		return inspect.Verdict{Safe: true, Downtime: true, Reason: "no data is at risk, but the cluster is too small to acknowledge all messages until " + n.name + " is back"}
	}
	return inspect.Verdict{Safe: true, Reason: "every shard can do without " + n.name}
}

// goneBefore returns the members that cannot be counted on if this one stops, and why.
// Of two that mean to stop, the later counts the earlier as gone.
func (n *Node) goneBefore(self *member) (gone slots, why []string) {
	for i := range n.control.members {
		m := &n.control.members[i]
		var reason string
		switch c := n.at(m); {
		case m == self:
			continue
		case c == nil || n.silent(c):
			reason = "is down"
		case !c.pulse.serving:
			reason = "is joining"
		case c.pulse.stopping:
			reason = "is stopping"
		case m.turn == 0 || self.turn != 0 && self.turn < m.turn || !guard.Turns.On():
			continue
		case m.duty == dutyActive:
			reason = "is about to stop"
		default:
			reason = "is drained, and may stop; remove it, or cancel the drain"
		}
		gone, why = gone|1<<m.slot, append(why, m.name+" "+reason)
	}
	return gone, why
}
