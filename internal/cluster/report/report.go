// Package report is what a node tells an operator of its cluster: the status, the progress of
// replication, and whether it could be stopped. It works all that out from the node's view, and
// asks nobody. Only the goroutine that steps the node may use it, but any may read a [Report].
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Node is what a node knows of itself, beside its view.
type Node struct {
	View          *view.View
	WhyNotServing string
	Fenced        bool
	Servers       [shard.Count]uint64 // the epoch that serves each shard
	Replication   inspect.Replication
	Faults        []inspect.Fault
	// Outside returns what is wrong with a member that takes no part, and so sends no heartbeat.
	Outside func(*layout.Member) []inspect.Fault
	// PeerProblems is why it cannot work with some addresses.
	PeerProblems []string
	// Held returns the messages that it holds.
	Held func() int64
	// Stats has the figures that its view does not tell.
	Stats Stats
}

// Report is what a node last knew, for those who ask between its steps.
type Report struct {
	Cluster       inspect.Cluster
	Stats         Stats
	WhyNotServing string
}

// Stats is a node's figures, for its metrics.
type Stats struct {
	MembersUp, ShardsServed, ShardsUnserved, ShardsUnderReplicated int
	MetadataLag, RepairedKeys, RepairedBytes, ReplicaRepairs       uint64
	BatchesQueued, BatchesSent                                     int64
	Cleanup                                                        inspect.Cleanup
}

// Report describes the cluster as the node sees it.
func (n *Node) Report() *Report {
	v := n.View
	r := &Report{WhyNotServing: n.WhyNotServing, Stats: n.Stats, Cluster: inspect.Cluster{
		Node:         v.Self.Name,
		Version:      v.Layout.Version,
		ReplicaCount: cmp.Or(v.Layout.ReplicaCount, v.Self.Settings.ReplicaCount),
		Replication:  n.Replication,
		Stop:         n.judgeStop(),
		MetadataLag:  n.Stats.MetadataLag,
		Cleanup:      n.Stats.Cleanup,
		Members:      []inspect.Member{},
		Shards:       []inspect.Shard{},
		Problems:     []string{},
		Faults:       []inspect.Fault{},
	}}
	r.Cluster.Replication.InProgress = n.Replication.InProgress || countsOnFormerMember(v)
	if n.WhyNotServing != "" {
		r.problem("%s accepts no clients: %s", v.Self.Name, n.WhyNotServing)
	}
	n.describeFaults(r)
	member := v.InCluster() && !n.Fenced
	if member {
		n.describeMembers(r)
	}
	r.Cluster.Problems = append(r.Cluster.Problems, n.PeerProblems...)
	if member {
		n.describeShards(r) // after what may be the cause
	}
	r.Cluster.Healthy = v.Self.Serving && n.inPlace() && r.isWhole()
	return r
}

func (r *Report) problem(format string, args ...any) {
	r.Cluster.Problems = append(r.Cluster.Problems, fmt.Sprintf(format, args...))
}

// isWhole reports whether nothing is down, short or faulty.
func (r *Report) isWhole() bool {
	c, s := &r.Cluster, &r.Stats
	stalled := slices.ContainsFunc(c.Shards, func(s inspect.Shard) bool { return s.Stalled })
	return s.MembersUp == len(c.Members) && s.ShardsUnserved+s.ShardsUnderReplicated == 0 && len(c.Faults) == 0 && !stalled && !c.AllDrained()
}

// inPlace reports whether every group has the members that it should.
func (n *Node) inPlace() bool {
	for group := range layout.Groups {
		if p := ProgressOf(n.View, group); p == Unknown || p == Moving {
			return false
		}
	}
	return !n.Replication.InProgress
}

// countsOnFormerMember reports whether the control group still needs the vote of a node that has
// been dismissed. A node that has just started knows that before it has any leader's word.
func countsOnFormerMember(v *view.View) bool {
	voters, _ := v.Groups.Members(layout.ControlGroup)
	return v.Member() != nil && slices.ContainsFunc(voters, func(id uint64) bool { return !v.Layout.IsMember(id) })
}

// faultsOf returns what is wrong with another member.
func (n *Node) faultsOf(m *layout.Member) []inspect.Fault {
	v := n.View
	p := v.Peers.ByID(m.ID)
	syncing := p != nil && p.Heartbeat.Health.Slow && v.Now-p.HeardAt < 8*v.Lease // most likely, and not down
	if v.Hears(m) || syncing {
		return p.Heartbeat.Faults
	}
	return n.Outside(m)
}

// describeFaults lists this node's faults, and then those of the other members.
func (n *Node) describeFaults(r *Report) {
	add := func(node string, faults []inspect.Fault) {
		for _, f := range faults {
			f.Node = node
			r.Cluster.Faults = append(r.Cluster.Faults, f)
			r.problem("%s", f.String())
		}
	}
	v := n.View
	add(v.Self.Name, n.Faults)
	for m := range v.Layout.All {
		if m.Name != v.Self.Name {
			add(m.Name, n.faultsOf(m))
		}
	}
}

func (n *Node) describeMembers(r *Report) {
	v, c := n.View, &r.Cluster
	c.ID = fmt.Sprintf("%x", v.Genesis.Cluster)
	for m := range v.Layout.All {
		shown := inspect.Member{Name: m.Name, Address: m.Address, Zone: m.Zone, Version: m.Version, State: stateOf(v, m), Duty: m.Desired.String()}
		c.Members = append(c.Members, shown)
		switch {
		case shown.State == inspect.MemberUp:
			r.Stats.MembersUp++
		case shown.State == inspect.MemberJoining:
		case len(n.Outside(m)) > 0: // which say why it is out
		case m.Absent:
			r.problem("%s has been down for longer than cluster.rebuild_after; start it, or run holdfast cluster remove %s", m.Name, m.Name)
		default:
			r.problem("%s is down, or cannot be heard", m.Name)
		}
		if m.ReplicaCount != v.Layout.ReplicaCount {
			r.problem("%s has cluster.replica_count %d, which takes effect once every member has", m.Name, m.ReplicaCount)
		}
		if m.ID == v.Control().Leader {
			c.ControlLeader = m.Name
		}
	}
	if c.AllDrained() {
		r.problem("every node that is up is drained or leaving, so none is ready for clients; run holdfast cluster drain --cancel on one")
	}
}

func stateOf(v *view.View, m *layout.Member) string {
	serves := v.Self.Serving
	if m.ID != v.Self.ID {
		p := v.InEpoch(m)
		serves = !p.Silent() && p.Heartbeat.Serving
	}
	switch {
	case serves:
		return inspect.MemberUp
	case m.Name == v.Self.Name || !v.Peers.At(m.Address).Silent() || isArriving(v, m):
		return inspect.MemberJoining
	}
	return inspect.MemberDown
}

// isArriving reports whether a new member still says hello. It sends no heartbeats until it has
// learned that it is admitted.
func isArriving(v *view.View, m *layout.Member) bool {
	p := v.Peers.At(m.Address)
	return m.Joins == 0 && p != nil && p.Hello.ID == m.ID && v.Now-p.HelloAt < v.Lease
}

func (n *Node) describeShards(r *Report) {
	c, stats := &r.Cluster, &r.Stats
	stalled := 0
	for group := range shard.Count {
		s := n.describeShard(group, c.Members)
		c.Shards = append(c.Shards, s)
		c.Copies = min(cmp.Or(c.Copies, s.Copies), s.Copies)
		switch s.Server {
		case "":
			stats.ShardsUnserved++
		case c.Node:
			stats.ShardsServed++
		}
		if s.Stalled {
			stalled++
		}
		if slices.ContainsFunc(s.Replicas, func(name string) bool { return !slices.Contains(s.InSync, name) }) {
			stats.ShardsUnderReplicated++
		}
	}
	if n.Replication.InProgress {
		r.problem("replication is in progress; do not stop any node")
	}
	n.describeChecks(r)
	if stats.ShardsUnserved > 0 {
		r.problem("%d of %d shards have no server", stats.ShardsUnserved, shard.Count)
	}
	if c.Copies < min(c.ReplicaCount, len(c.Members)) {
		r.problem("until its shards are copied, the cluster acknowledges what is on %d of its nodes, not on cluster.replica_count", c.Copies)
	}
	if stalled > 0 {
		r.problem("%d of %d shards have fewer than cluster.replica_count replicas in sync, so they acknowledge nothing", stalled, shard.Count)
	}
	if stats.ShardsUnderReplicated > 0 {
		r.problem("%d of %d shards are short of replicas", stats.ShardsUnderReplicated, shard.Count)
	}
}

func (n *Node) describeChecks(r *Report) {
	var awaited layout.Set
	for group := range shard.Count {
		awaited |= awaitedChecks(n.View, group)
	}
	var names []string
	for m := range n.View.Layout.All {
		if awaited.Has(m) {
			names = append(names, m.Name)
		}
	}
	if len(names) > 0 {
		r.problem("old replicas are kept until the scrub has checked every message on %s", strings.Join(names, ", "))
	}
}

// describeShard also counts the shard for its server, among the members as they are shown.
func (n *Node) describeShard(group int, shown []inspect.Member) inspect.Shard {
	v := n.View
	var led view.Replica
	if leader := v.LeaderOf(group); !leader.Silent() {
		led = leader.Heartbeat.Replicas[group]
		if v.Now-v.Leaders[group].Since < v.Lease/4 { // a new leader has yet to find out who follows
			led.Following |= v.TakingPart(group) & led.Voters
		}
	}
	s := inspect.Shard{Number: group, Term: v.Leaders[group].Term, InSync: []string{}, Copies: v.QuorumOf(group, &led)}
	for _, slot := range v.Layout.Placement[group] {
		s.Replicas = append(s.Replicas, v.Layout.InSlot(slot).Name)
	}
	for i := range shown {
		m := &v.Layout.Members[i]
		if led.Following.Has(m) && shown[i].State != inspect.MemberDown {
			s.InSync = append(s.InSync, m.Name)
		}
		if m.Epoch != 0 && m.Epoch == n.Servers[group] && shown[i].State == inspect.MemberUp {
			s.Server = m.Name
			shown[i].Shards++
		}
	}
	s.Stalled = s.Server != "" && len(s.InSync) < s.Copies
	return s
}
