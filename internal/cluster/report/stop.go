package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// judgeStop decides whether every group could do without this node, and without the
// members that are down or are due to stop before it.
func (n *Node) judgeStop() inspect.Verdict {
	v := n.View
	self, name := v.Member(), v.Self.Name
	no := func(format string, args ...any) inspect.Verdict {
		return inspect.Verdict{Reason: fmt.Sprintf(format, args...), Replication: n.Replication}
	}
	switch {
	case n.Fenced || !v.InCluster():
		return inspect.Verdict{Safe: true, Reason: name + " is no member of a cluster"}
	case self == nil || !v.Self.Serving || v.Now >= v.Self.LeasedUntil:
		return no("%s cannot tell, as it does not serve: %s", name, n.WhyNotServing)
	case n.Replication.InProgress:
		return no("replication is in progress")
	}
	if m := v.Layout.Find(n.isMending); m != nil {
		return no("%s has damaged messages, of which %s may have the last good copy", m.Name, name)
	}
	gone, why := goneBefore(v, self)
	without := lossWithout(v, self, gone)
	switch {
	case without.unknown:
		return no("some shards are changing their leader, or have none")
	case without.short && len(why) > 0:
		return no("it is needed while %s", strings.Join(why, ", and "))
	case without.short:
		return no("other replicas of its shards are catching up")
	case without.majority && !v.Layout.Persistent && len(v.Layout.Members) > 1:
		return no("persistence is off, and its shards would lose their majority for good; first run holdfast cluster remove %s", name)
	case without.majority && !v.Layout.Persistent:
		return inspect.JudgeAlone(false, n.Held())
	case without.quorum:
		return inspect.Verdict{Safe: true, Downtime: true, Reason: "no data is at risk, but the cluster is too small to acknowledge all messages until " + name + " is back"}
	}
	return inspect.Verdict{Safe: true, Reason: "every shard can do without " + name}
}

// isMending reports whether another member has said that it may need bodies from this one.
func (n *Node) isMending(m *layout.Member) bool {
	isDamage := func(f inspect.Fault) bool { return f.Kind == inspect.FaultDamaged }
	return m.ID != n.View.Self.ID && slices.ContainsFunc(n.faultsOf(m), isDamage)
}

// loss is what some group would be without a member.
type loss struct {
	unknown bool // nobody can tell
	short   bool // of replicas that it could have
	// These it would lack even with all its other voters.
	quorum, majority bool
}

func lossWithout(v *view.View, self *layout.Member, gone layout.Set) (l loss) {
	for group := range layout.Groups {
		if ProgressOf(v, group) == Unknown {
			return loss{unknown: true}
		}
		led := v.AsLed(group)
		if !led.Voters.Has(self) {
			continue
		}
		others, majority := led.Votes()-1, led.Votes()/2+1
		needs := max(majority, v.Layout.Copies(group))
		left := led.Following &^ gone &^ layout.Only(self)
		l.short = l.short || left.Count() < min(needs, others)
		l.quorum = l.quorum || others < needs
		l.majority = l.majority || others < majority
	}
	return l
}

// goneBefore returns the members that cannot be counted on if this one stops, and why.
func goneBefore(v *view.View, self *layout.Member) (gone layout.Set, why []string) {
	for m := range v.Layout.All {
		if reason := whyGone(v, self, m); reason != "" {
			gone.Add(m)
			why = append(why, m.Name+" "+reason)
		}
	}
	return gone, why
}

// whyGone goes by stop tickets: of two members that mean to stop, the later counts the earlier as gone.
func whyGone(v *view.View, self, m *layout.Member) string {
	p := v.InEpoch(m)
	switch {
	case m == self:
		return ""
	case p.Silent():
		return "is down"
	case !p.Heartbeat.Serving:
		return "is joining"
	case p.Heartbeat.Stopping:
		return "is stopping"
	case m.StopTicket == 0 || self.StopTicket != 0 && self.StopTicket < m.StopTicket || !guard.Turns.On():
		return ""
	case m.Desired == layout.Active:
		return "is about to stop"
	}
	return "is drained, and may stop; remove it, or cancel the drain"
}
