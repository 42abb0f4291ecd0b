package cluster

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/admission"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/gossip"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A node enters a cluster once, or again after a recovery. In it, it goes round and round: it
// joins and so has an epoch, catches up, serves, and ends that epoch. A fence or a failure stops it.

// greet says hello while the node has no epoch, and bootstraps the cluster if that falls to it.
func (n *Node) greet() error {
	if n.view.Self.Epoch != 0 {
		return nil
	}
	founders := n.greeter.Greet()
	if founders == nil {
		return nil
	}
	return unlessFull(n.establish(layout.Bootstrap(newID(n.opts.Random), founders, n.opts.Disk != nil)))
}

// establish enters a cluster that this node has bootstrapped or recovered, and tells all that it knows.
func (n *Node) establish(genesis layout.State) error {
	if err := n.enter(genesis); err != nil {
		return err
	}
	n.greeter.WelcomeAll()
	return nil
}

func (n *Node) onWelcome(m *clusterpb.Welcome) error {
	state, err := admission.ReadWelcome(m)
	if err == nil && !n.view.InCluster() && state.Cluster != 0 {
		return n.enter(state)
	}
	for member := range state.All { // one of them leads
		n.view.Peers.Meet(member.Address)
	}
	return err
}

// succeed takes the welcome of a cluster that was recovered from this node's.
func (n *Node) succeed(successor layout.State) error {
	v := n.view
	listed := successor.IsMember(v.Self.ID)
	parent := successor.Ancestors[len(successor.Ancestors)-1]
	switch {
	case n.raft.Stuck(), listed && successor.Revision > 0: // only its genesis says what to keep
		return nil
	case listed && parent == v.Genesis.Cluster, !listed && v.Control().Stateless:
		return n.enter(successor)
	}
	return n.fence("the cluster was recovered without it")
}

// enter makes the node part of a cluster, or moves it to one that was recovered from its own.
func (n *Node) enter(genesis layout.State) error {
	v := n.view
	n.network.Flush() // what is gathered is not of that cluster
	recovered := v.InCluster()
	n.endEpoch("")
	if err := n.adopt(identity{name: v.Self.Name, id: v.Self.ID, genesis: genesis}); err != nil {
		return err
	}
	n.raft.Start(v.Self.ID, n.counted)
	id, members := fmt.Sprintf("%x", genesis.Cluster), len(genesis.Members)
	if recovered {
		n.forgetAncestor()
		n.log.Warn("the cluster is recovered from the members that are left", "cluster_id", id, "members", members)
	} else {
		n.log.Info("entered the cluster", "cluster_id", id, "founder", v.Member() != nil, "members", members)
	}
	if genesis.ReplicaCount > members && v.Member() != nil {
		n.log.Warn("there are fewer nodes than cluster.replica_count, so each holds one copy", "replica_count", genesis.ReplicaCount, "nodes", members)
	}
	n.followLayout()
	return nil
}

// forgetAncestor drops what a running node knows of the cluster that it has left behind.
func (n *Node) forgetAncestor() {
	parts := []interface{ Reset() }{n.gossip, n.membership, n.leases, n.placer, n.reads, n.collector, n.terms, n.greeter, n.witness, n.judge, n.view}
	for _, part := range parts {
		part.Reset()
	}
	for group := range shard.Count {
		n.intake.NewTerm(group)
		n.applier.TakeFacts(group) // which are numbered as the ancestor had them
		n.takeFacts(group)
	}
}

// takeFacts takes all those of a replica, after a load or a snapshot.
func (n *Node) takeFacts(group int) {
	if status := n.raft.Status(group); status.Hosted && !status.Stateless {
		state := n.State()
		n.facts.Replace(gossip.Writer(group), state.Seq(group), func() []*shard.Fact { return state.Facts(group) })
	}
}

// followLayout brings the node in line with the state of the control group.
func (n *Node) followLayout() {
	v := n.view
	if !v.InCluster() {
		return
	}
	v.Due = view.Due{Heartbeat: true, Review: true}
	for m := range v.Layout.All {
		address := m.Address
		if m.ID == v.Self.ID {
			address = v.Self.Address
		}
		v.Peers.Route(m.ID, v.Peers.Meet(address))
	}
	n.placer.Plan()
	n.steering.Place()

	epochs := n.membership.Compare()
	if slices.Contains(epochs.Ended, v.Self.Epoch) {
		n.endEpoch("the other members have expelled it")
	}
	for _, epoch := range epochs.Ended {
		n.facts.RemoveWriter(epoch)
		n.sender.Channels.Close(epoch)
	}
	for _, epoch := range epochs.Begun {
		n.facts.AddWriter(epoch)
	}
	n.leases.Follow(epochs)
	if returned := n.membership.LogChanges(); returned {
		n.replication.MemberReturned()
	}
	n.membership.Join()
	n.sender.Channels.Open()
	n.hub.follow(&v.Layout, epochs.Live)
}

func (n *Node) asksToJoin() bool {
	self := &n.view.Self
	return self.Epoch == 0 && !self.Leaving && !n.retired() && n.capacity.StandsAside() == "" && !n.raft.Stuck() && n.gossip.Warm()
}

// retired reports whether this node is being removed, and has nothing left to do.
func (n *Node) retired() bool {
	m := n.view.Member()
	if m == nil || m.Desired != layout.Leaving {
		return false
	}
	if n.view.Self.Serving && n.opts.HasClients != nil && n.opts.HasClients() {
		return false
	}
	return !n.view.Control().Leading && !n.replication.Remaining().InProgress && n.collector.HoldsNothing()
}

func (n *Node) tickMembership() {
	n.leases.Tick(&n.effects)
	n.carryOut()
	if n.retired() {
		n.endEpoch("")
	}
	if why := n.membership.Tick(); why != "" {
		n.endEpoch(why)
	}
}

// review moves the node and its shards on, if anything that they wait for has changed.
func (n *Node) review() {
	v := n.view
	if v.Self.Leaving {
		n.endEpoch("")
	}
	if !v.InCluster() {
		return
	}
	if v.Self.Epoch != 0 && !v.Self.Serving && n.gossip.CaughtUp() && v.Now < v.Self.LeasedUntil {
		n.serve()
	}
	if why := n.terms.Review(); why != "" {
		n.endEpoch(why)
	}
	if invariant.Enabled {
		invariant.Ascending("0 <= bytes proposed", 0, n.sender.Pending())
		// A node that stands in for an older build would otherwise read what that could not.
		invariant.Ascending("the format of the state <= the build's", n.State().Format(), n.opts.Version)
	}
}

// serve lets clients in.
func (n *Node) serve() {
	n.terms.BeginEpoch()
	n.sender.BeginEpoch()
	n.hub.beginEpoch(n.view.Self.Epoch)
	n.membership.Serve()
	n.publishStatus()
}

// endEpoch ends the node's, for a reason unless that was planned. It may then join again.
func (n *Node) endEpoch(why string) {
	if n.view.Self.Epoch == 0 {
		return
	}
	n.membership.Revoke()
	if n.view.Self.Serving && why != "" {
		n.log.Warn("out of the cluster, so clients are turned away until it has joined again", "reason", why)
	}
	n.terms.EndEpoch()
	n.hub.endEpoch()
	n.sender.EndEpoch()
	n.gossip.EndEpoch()
	n.membership.End()
	n.publishStatus()
}

// fence ends the node's part in its cluster, for as long as it has its data.
func (n *Node) fence(why string) error {
	i := n.identity()
	i.fenced = why
	if err := n.adopt(i); err != nil {
		return err
	}
	n.logFence()
	n.endEpoch("")
	n.publishStatus()
	return nil
}

func (n *Node) logFence() {
	n.log.Warn("the node is no longer a member, and accepts no clients; stop it, and to add it again, empty its data directory", "reason", n.fenced)
}

// fail takes the node out of its cluster until it is restarted.
func (n *Node) fail(cause error) {
	n.failure = cause
	if n.journal != nil {
		_ = n.journal.Fail(cause) // which logs it, and stops checkpoints
	} else {
		n.log.Error("the node has stopped taking part in its cluster; restart it", "error", cause)
	}
	n.endEpoch("its storage failed")
	n.publishStatus()
}
