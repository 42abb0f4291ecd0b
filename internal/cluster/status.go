package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// report is what a node last knew, for those who ask between its steps.
type report struct {
	inspect.Cluster
	Stats
	why        string // it does not serve
	handedOver bool
}

// Stats is a node's figures, for its metrics.
type Stats struct {
	MembersUp, ShardsServed, ShardsUnserved, ShardsUnderReplicated int
	MetadataLag, RepairedKeys, RepairedBytes, ReplicaRepairs       uint64
	BatchesQueued, BatchesSent                                     int64
	Cleanup                                                        inspect.Cleanup
}

// Ready reports whether the node serves, and holds its lease.
func (n *Node) Ready() bool {
	l := n.lease.Load()
	return l != nil && n.Leased(l.incarnation)
}

// Status returns the cluster as the node saw it a moment ago. The caller must not
// change its lists.
func (n *Node) Status() (inspect.Cluster, Stats) {
	r := n.status.Load()
	c := r.Cluster
	c.Ready = n.Ready()
	c.Healthy = c.Healthy && c.Ready
	return c, r.Stats
}

// Problem implements [session.Cluster].
func (n *Node) Problem() string {
	if why := n.status.Load().why; why != "" {
		return why
	}
	return "it holds no lease"
}

func (n *Node) silent(c *contact) bool {
	return c == nil || c.pulseAt == 0 || n.now-c.pulseAt > n.opts.Lease/2
}

func (n *Node) whyNoLease() string {
	var silent []string
	for _, m := range n.control.members {
		if m.name != n.name && !n.hears(&m) {
			silent = append(silent, m.name)
		}
	}
	if 2*len(silent) >= len(n.control.members) {
		return "it is cut off from the majority: it does not hear " + strings.Join(silent, ", ")
	}
	if n.raft.Status(controlGroup).Leader == 0 {
		return "the control group has no leader: a majority of the members must be running with their data"
	}
	return "the control leader does not answer it"
}

// whyNotServing returns what the node waits for, if anything.
func (n *Node) whyNotServing() string {
	refuser := slices.IndexFunc(n.all, func(c *contact) bool {
		return n.atOdds(c) && (n.genesis.cluster == 0 && slices.Contains(n.opts.Peers, c.address) || strings.HasPrefix(c.refusal, refusesUs))
	})
	switch {
	case Untrusted(n.failure):
		f := n.distrustFaults()[0]
		return f.Cause + "; " + f.Remedy
	case n.failure != nil:
		return "its storage has failed: " + n.failure.Error()
	case n.fenced != "":
		return "it is no longer a member: " + n.fenced
	case n.raft.Stuck():
		return "its disk is full"
	case n.slowness.aside:
		return "it leaves them to the others, since " + n.slowness.cause
	case n.incarnation == 0 && refuser >= 0:
		return "it cannot be in a cluster with " + n.all[refuser].address + "; see holdfast cluster status"
	case n.genesis.cluster == 0:
		if _, missing := n.founding(); len(missing) > 0 {
			return "it waits for " + strings.Join(missing, ", ") + " to found the cluster, or to let it in"
		}
		return "the cluster is being founded"
	case n.serving && n.now < n.leasedUntil:
		return ""
	case n.whyDiverged() != "":
		return n.whyDiverged() + "; " + forkRemedy
	case n.witness.rollCall != 0:
		return "it waits a moment to hear from every member"
	case n.retired(), n.self() == nil && !n.raft.Status(controlGroup).Hollow:
		return "it is being removed"
	case n.self() == nil:
		return "it waits to be admitted, which takes a majority of the members"
	case n.incarnation == 0 && !n.reached(n.warmUp), n.catchUp != nil && !n.reached(n.catchUp):
		return "it is copying routes and retained messages"
	case n.incarnation != 0 && n.now < n.leasedUntil:
		return "it waits for every member to confirm its join, and for every shard to have a leader"
	case n.incarnation == 0 && n.raft.Status(controlGroup).Leader != 0:
		return "it is joining"
	}
	return n.whyNoLease()
}

func (n *Node) publishStatus() {
	r := &report{why: n.whyNotServing(), Cluster: inspect.Cluster{
		Node: n.name, Version: n.control.version, ReplicaCount: cmp.Or(n.control.replicaCount, n.opts.ReplicaCount),
		Replication: n.remaining, Stop: n.judgeStop(),
		Members: []inspect.Member{}, Shards: []inspect.Shard{}, Problems: []string{}, Faults: []inspect.Fault{},
	}}
	if r.why != "" {
		r.Problems = append(r.Problems, fmt.Sprintf("%s accepts no clients: %s", n.name, r.why))
	}
	r.Replication.InProgress = r.Replication.InProgress || n.countsOnFormerMember()
	n.faults = n.findFaults()
	n.describeFaults(r)
	member := n.genesis.cluster != 0 && n.fenced == ""
	if member {
		n.describeMembers(r)
	}
	for _, c := range n.all {
		if n.atOdds(c) {
			r.Problems = append(r.Problems, c.address+": "+c.refusal)
		} else if n.opts.LinkProblem != nil && n.silent(c) && (n.isMember(c.id) || slices.Contains(n.opts.Peers, c.address)) {
			if err := n.opts.LinkProblem(c.address); err != nil {
				r.Problems = append(r.Problems, c.address+": "+err.Error())
			}
		}
	}
	if member {
		n.describeShards(r) // after what may be the cause
		r.BatchesQueued, r.BatchesSent, r.Stats.Cleanup = n.backlog.Queued, n.backlog.Sent, n.cleanup()
		r.Cluster.Cleanup = r.Stats.Cleanup
	}
	r.RepairedKeys, r.RepairedBytes = n.meta.Repaired()
	r.ReplicaRepairs = n.repairs + n.mending.mended()
	r.handedOver = n.stopping.Load() && !n.leadsInVain()
	r.Healthy = n.serving && n.settledDown() && r.MembersUp == len(r.Members) && r.ShardsUnserved+r.ShardsUnderReplicated == 0 && len(r.Faults) == 0 &&
		!slices.ContainsFunc(r.Shards, func(s inspect.Shard) bool { return s.Stalled }) && !r.AllDrained()
	n.complain(r.why)
	n.status.Store(r)
}

// complain logs why the node does not serve, once that has gone on for longer than a
// join takes. It then logs another reason at the same pace, and the same one each minute.
func (n *Node) complain(why string) {
	if why == "" || n.fenced != "" {
		n.complaint.Postpone(n.now)
		return
	}
	join := 2 * n.opts.Lease
	if n.complaint.Due(throttle.Pace{Period: max(time.Minute, join), News: join}, n.now, why) {
		n.log.Warn("not serving", "reason", why)
	}
}

func (n *Node) describeMembers(r *report) {
	r.ID, r.Stats.MetadataLag = fmt.Sprintf("%x", n.genesis.cluster), n.lag()
	r.Cluster.MetadataLag = r.Stats.MetadataLag
	for i := range n.control.members {
		m := &n.control.members[i]
		shown := inspect.Member{Name: m.name, Address: m.address, Zone: m.zone, Version: m.version, State: inspect.MemberDown, Duty: m.duty.String()}
		switch c := n.at(m); {
		case m.id == n.id && n.serving, m.id != n.id && c != nil && c.pulse.serving && !n.silent(c):
			shown.State = inspect.MemberUp
			r.MembersUp++
		case m.name == n.name || !n.silent(n.byAddress[m.address]):
			shown.State = inspect.MemberJoining
		case len(n.outsidersFaults(m)) > 0: // which say why it is out
		case m.absent:
			r.Problems = append(r.Problems, m.name+" has been down for longer than cluster.rebuild_after; start it, or run holdfast cluster remove "+m.name)
		default:
			r.Problems = append(r.Problems, m.name+" is down, or cannot be heard")
		}
		if m.replicaCount != n.control.replicaCount {
			r.Problems = append(r.Problems, fmt.Sprintf("%s has cluster.replica_count %d, which takes effect once every member has", m.name, m.replicaCount))
		}
		if m.id == n.raft.Status(controlGroup).Leader {
			r.ControlLeader = m.name
		}
		r.Members = append(r.Members, shown)
	}
	if r.AllDrained() {
		r.Problems = append(r.Problems, "every node that is up is drained or leaving, so none is ready for clients; run holdfast cluster drain --cancel on one")
	}
}

// settledDown reports whether every group has the members that it should.
func (n *Node) settledDown() bool {
	for group := range shard.Count + 1 {
		if p := n.progressOf(group); p == unknown || p == moving {
			return false
		}
	}
	return !n.remaining.InProgress
}

func (n *Node) describeShards(r *report) {
	stalled := 0
	for group := range shard.Count {
		v := &n.shards[group]
		s := inspect.Shard{Number: group, Term: v.term, InSync: []string{}}
		var led groupPulse
		if !n.silent(v.leader) {
			led = v.leader.pulse.groups[group]
		}
		for _, slot := range n.control.placement[group] {
			s.Replicas = append(s.Replicas, n.control.inSlot(slot).name)
		}
		missing := len(s.Replicas)
		for i := range n.control.members {
			m := &n.control.members[i]
			if led.following.has(m) && r.Members[i].State != inspect.MemberDown {
				if s.InSync = append(s.InSync, m.name); n.control.places(group, m) {
					missing--
				}
			}
			if m.incarnation != 0 && m.incarnation == v.server && r.Members[i].State == inspect.MemberUp {
				s.Server = m.name
				r.Members[i].Shards++
			}
		}
		switch s.Server {
		case "":
			r.ShardsUnserved++
		case n.name:
			r.ShardsServed++
		}
		s.Copies = n.control.holders(group, cmp.Or(led.voters.count()+led.strangers, len(s.Replicas)), n.fewestCopies())
		r.Copies = min(cmp.Or(r.Copies, s.Copies), s.Copies)
		if s.Server != "" && len(s.InSync) < s.Copies {
			s.Stalled = true
			stalled++
		}
		if missing > 0 {
			r.ShardsUnderReplicated++
		}
		r.Shards = append(r.Shards, s)
	}
	if n.remaining.InProgress {
		r.Problems = append(r.Problems, "replication is in progress; do not stop any node")
	}
	if r.ShardsUnserved > 0 {
		r.Problems = append(r.Problems, fmt.Sprintf("%d of %d shards have no server", r.ShardsUnserved, shard.Count))
	}
	if r.Copies < min(r.ReplicaCount, len(r.Members)) {
		r.Problems = append(r.Problems, fmt.Sprintf("until its shards are copied, the cluster acknowledges what is on %d of its nodes, not on cluster.replica_count", r.Copies))
	}
	if stalled > 0 {
		r.Problems = append(r.Problems, fmt.Sprintf("%d of %d shards have fewer than cluster.replica_count replicas in sync, so they acknowledge nothing", stalled, shard.Count))
	}
	if r.ShardsUnderReplicated > 0 {
		r.Problems = append(r.Problems, fmt.Sprintf("%d of %d shards are short of replicas", r.ShardsUnderReplicated, shard.Count))
	}
}
