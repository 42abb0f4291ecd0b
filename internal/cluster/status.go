package cluster

import (
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/lineage"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/report"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Stats is a node's figures, for its metrics.
type Stats = report.Stats

// status is what a node last said of itself.
type status struct {
	// Any goroutine reads these.
	published  atomic.Pointer[report.Report]
	handedOver atomic.Bool

	faults  []inspect.Fault   // its own
	backlog raftgroup.Backlog // as of the last tick
	line    throttle.Line     // of why it does not serve
}

func (s *status) init() {
	s.published.Store(&report.Report{})
	s.line.Postpone(0)
}

func (s *status) last() *report.Report { return s.published.Load() }

// complain logs why a node does not serve, once that has gone on for longer than a join takes.
// It then logs another reason at the same pace, and the same one each minute.
func (s *status) complain(v *view.View, why string, log *slog.Logger) {
	if why == "" {
		s.line.Postpone(v.Now)
		return
	}
	join := 2 * v.Lease
	if s.line.Due(throttle.Pace{Period: max(time.Minute, join), News: join}, v.Now, why) {
		log.Warn("not serving", "reason", why)
	}
}

// Ready reports whether the node serves, and holds its lease.
func (n *Node) Ready() bool { return n.membership.Ready() }

// Status returns the cluster as the node saw it a moment ago. The caller must not
// change its lists.
func (n *Node) Status() (inspect.Cluster, Stats) {
	r := n.status.last()
	c := r.Cluster
	c.Ready = n.Ready()
	c.Healthy = c.Healthy && c.Ready
	return c, r.Stats
}

// SafeToStop returns whether the node could be stopped, as of a moment ago.
func (n *Node) SafeToStop() inspect.Verdict {
	r := n.status.last()
	if r.WhyNotServing == "" && !n.Ready() { // it has stood still since
		return inspect.Verdict{Reason: r.Cluster.Node + " cannot tell, as it holds no lease"}
	}
	return r.Cluster.Stop
}

func (n *Node) publishStatus() {
	n.status.faults = slices.Concat(
		n.capacity.Faults(), n.applier.Faults(), n.requester.Faults(), n.witness.Faults(),
		n.refilling.Faults(n.status.last().Cluster.Faults), n.mending.faults(), n.time.Faults())
	self := report.Node{
		View:          n.view,
		WhyNotServing: n.whyNotServing(),
		Fenced:        n.fenced != "",
		Servers:       n.terms.Servers(),
		Replication:   n.replication.Remaining(),
		Faults:        n.status.faults,
		Outside:       n.outsidersFaults,
		PeerProblems:  n.peerProblems(),
		Held:          n.hub.held,
		Stats:         n.stats(),
	}
	n.status.published.Store(self.Report())
	n.status.handedOver.Store(n.view.Self.Stopping() && !n.steering.CanHandOver())
	if !self.Fenced { // which has been logged
		n.status.complain(n.view, self.WhyNotServing, n.log)
	}
}

func (n *Node) stats() (s Stats) {
	s.RepairedKeys, s.RepairedBytes = n.facts.Repaired()
	s.ReplicaRepairs = n.applier.Repairs() + n.mending.mended() + store.Bit(n.refilling.Done())
	if n.view.InCluster() && n.fenced == "" {
		s.MetadataLag = n.gossip.Lag()
		s.BatchesQueued = n.status.backlog.Queued
		s.BatchesSent = n.status.backlog.Sent
		s.Cleanup = n.collector.Left()
	}
	return s
}

// outsidersFaults returns what is wrong with a member that takes no part.
func (n *Node) outsidersFaults(m *layout.Member) []inspect.Fault {
	if faults := n.judge.FaultsAt(m.Address); faults != nil {
		return faults
	}
	return n.witness.FaultsAt(m.Address)
}

// peerProblems returns why the node cannot work with some addresses.
func (n *Node) peerProblems() (problems []string) {
	for _, p := range n.view.Peers.All() {
		if why := n.greeter.Refusal(p); why != "" {
			problems = append(problems, p.Address+": "+why)
			continue
		}
		wanted := n.view.Layout.IsMember(p.ID) || slices.Contains(n.opts.Peers, p.Address)
		if n.opts.LinkProblem == nil || !wanted || !p.Silent() {
			continue
		}
		if err := n.opts.LinkProblem(p.Address); err != nil {
			problems = append(problems, p.Address+": "+err.Error())
		}
	}
	return problems
}

// whyNotServing returns what the node waits for, if anything.
func (n *Node) whyNotServing() string {
	v := n.view
	joined, leased := v.Self.Epoch != 0, v.Now < v.Self.LeasedUntil
	switch {
	case Untrusted(n.failure):
		f := n.requester.Faults()[0]
		return f.Cause + "; " + f.Remedy
	case n.failure != nil:
		return "its storage has failed: " + n.failure.Error()
	case n.fenced != "":
		return "it is no longer a member: " + n.fenced
	case n.raft.Stuck():
		return "its disk is full"
	case n.capacity.StandsAside() != "":
		return "it leaves them to the others, since " + n.capacity.StandsAside()
	case !joined && n.greeter.Obstacle() != nil:
		return "it cannot be in a cluster with " + n.greeter.Obstacle().Address + "; see holdfast cluster status"
	case !v.InCluster():
		if _, missing := n.greeter.Founders(); len(missing) > 0 {
			return "it waits for " + strings.Join(missing, ", ") + " to found the cluster, or to let it in"
		}
		return "the cluster is being founded"
	case v.Self.Serving && leased:
		return ""
	case n.witness.WhyDiverged() != "":
		return n.witness.WhyDiverged() + "; " + lineage.ForkRemedy
	case n.witness.CallingRoll():
		return "it waits a moment to hear from every member"
	case n.retired(), v.Member() == nil && !v.Control().Stateless:
		return "it is being removed"
	case v.Member() == nil:
		return "it waits to be admitted, which takes a majority of the members"
	case n.gossip.Copying():
		return "it is copying routes and retained messages"
	case joined && leased:
		return "it waits for every member to confirm its join, and for every shard to have a leader"
	case !joined && v.Control().Leader != 0:
		return "it is joining"
	}
	return n.membership.WhyNoLease()
}
