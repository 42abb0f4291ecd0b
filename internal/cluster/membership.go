package cluster

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// membership is how far a node is on its way into service:
//
//  1. It pulls the metadata that a member has, while nobody waits for it.
//  2. It joins, and has an incarnation. From now on no SUBACK is sent without it.
//  3. Every member confirms that it knows so, and says what it had by then.
//  4. It has pulled that too, and holds a lease. It serves.
type membership struct {
	nonce       uint64
	incarnation uint64
	gaveUp      uint64
	joinedAt    time.Duration
	leasedUntil time.Duration
	serving     bool
	lapsed      bool // its lease has, and it has said so
	timeKnown   bool

	warmUp  meta.Vector // the target of step 1
	catchUp meta.Vector // and of step 4

	live          []uint64 // the incarnations that there are
	logged        []member // the members, as last logged
	stoppingSince time.Duration
	turnUntil     time.Duration // it means to stop before then
	unreviewed    bool
	pulseDue      bool
	eager         bool // it has just started
	enteredAt     time.Duration
	complaint     throttle.Line // of why it does not serve

	grantor
}

// self returns this node's member, or nil if it is none yet, or none any more.
func (n *Node) self() *member { return n.control.withID(n.id) }

func (n *Node) reached(target meta.Vector) bool {
	for w, seq := range target {
		if n.meta.Seq(w) < seq {
			return false
		}
	}
	return true
}

// warm reports whether step 1 is done. That takes a peer to compare with, if there is any.
func (n *Node) warm() bool {
	if n.warmUp != nil {
		return n.reached(n.warmUp)
	}
	heard := len(n.control.members) == 1
	for c := range n.peers {
		heard = heard || !n.silent(c)
	}
	return heard && n.reached(n.known())
}

func (n *Node) asksToJoin() bool {
	return n.incarnation == 0 && !n.leaving.Load() && !n.retired() && !n.slowness.aside && !n.raft.Stuck() && n.warm()
}

// followIncarnations starts and ends what goes with each.
func (n *Node) followIncarnations() {
	var live []uint64
	for _, m := range n.control.members {
		if m.incarnation != 0 {
			live = append(live, m.incarnation)
		}
	}
	if n.heard == nil {
		n.heard = map[uint64]time.Duration{}
	}
	for _, incarnation := range n.live {
		if !slices.Contains(live, incarnation) {
			if incarnation == n.incarnation {
				n.leave("the other members have expelled it")
			}
			n.meta.RemoveWriter(incarnation)
			n.closeChannel(incarnation)
			delete(n.heard, incarnation)
			n.condemned = slices.DeleteFunc(n.condemned, func(i uint64) bool { return i == incarnation })
		}
	}
	for _, incarnation := range live {
		if !slices.Contains(n.live, incarnation) {
			n.meta.AddWriter(incarnation)
			if guard.WaitOutLeases.On() || n.raft.Status(controlGroup).Leading {
				n.heard[incarnation] = n.now
			}
		}
	}
	n.logMembers()
	n.live = live
	if m := n.self(); m != nil && m.nonce == n.nonce && m.incarnation != 0 && n.incarnation == 0 {
		n.incarnation, n.joinedAt, n.catchUp = m.incarnation, n.now, nil
	}
	n.openChannels()
	n.hub.Members(n.turn, live)

	var everywhere [shard.Count]bool
	for part := range everywhere {
		everywhere[part] = len(n.control.voters(part)) == len(n.control.members)
	}
	n.hub.Agree(n.control.version, everywhere)
}

func (n *Node) logMembers() {
	before := control{members: n.logged}
	n.logged = slices.Clone(n.control.members)
	for _, m := range n.control.members {
		was := before.named(m.name)
		if was != nil && m.joins > max(was.joins, 1) {
			n.returnedUntil = n.now + n.opts.Lease
		}
		switch {
		case !n.serving:
		case was == nil:
			n.log.Info("member added", "node", m.name, "address", m.address)
		case was.incarnation == 0 && m.incarnation != 0:
			n.log.Info("member joined", "node", m.name, "address", m.address)
		case was.incarnation != 0 && m.incarnation == 0:
			n.log.Warn("member left", "node", m.name, "address", m.address)
		case m.absent && !was.absent:
			n.log.Warn("member down for longer than cluster.rebuild_after; its replicas move to any others that can hold them", "node", m.name)
		case m.duty != was.duty:
			n.log.Info("member reassigned", "node", m.name, "duty", m.duty.String())
		}
	}
	for _, m := range before.members {
		if n.serving && n.control.named(m.name) == nil {
			n.log.Info("member removed", "node", m.name, "address", m.address)
		}
	}
}

// leave ends the node's incarnation, for a reason unless that was planned. It may then join again.
func (n *Node) leave(why string) {
	if n.incarnation == 0 {
		return
	}
	n.lease.Store(nil)
	if n.serving && why != "" {
		n.log.Warn("out of the cluster, so clients are turned away until it has joined again", "reason", why)
	}
	for group := range shard.Count {
		n.depose(group)
	}
	n.hub.Leave(n.turn)
	n.abandonProposals()
	n.gaveUp, n.incarnation, n.nonce = n.incarnation, 0, n.opts.Random()
	n.serving, n.lapsed, n.leasedUntil, n.warmUp, n.pulseDue = false, false, 0, nil, true
	n.publishStatus()
}

func (n *Node) tickMembership() {
	if n.genesis.cluster == 0 {
		return
	}
	n.expelSilent()
	if n.retired() {
		n.leave("")
	}
	lapsed := n.serving && n.now >= n.leasedUntil
	if lapsed != n.lapsed && lapsed {
		n.log.Warn("the lease has run out, so nothing is acknowledged", "reason", n.whyNoLease())
	} else if lapsed != n.lapsed {
		n.log.Info("the lease is renewed")
	}
	n.lapsed = lapsed
	if n.incarnation != 0 && n.now > max(n.leasedUntil, n.joinedAt)+n.opts.Lease && guard.Lease.On() {
		n.leave(n.whyNoLease())
	}
}

// review moves the node and its shards on, if anything that they wait for has changed.
func (n *Node) review() {
	if n.leaving.Load() {
		n.leave("")
	}
	if n.stopping.Load() && n.stoppingSince == 0 {
		n.stoppingSince, n.pulseDue = n.now, true
	}
	if n.genesis.cluster == 0 {
		return
	}
	if n.incarnation != 0 && !n.serving {
		n.tryToServe()
	}
	if n.unreviewed || n.awaitsSettling() {
		n.unreviewed = false
		n.reviewShards()
	}
}

func (n *Node) tryToServe() {
	if n.catchUp == nil {
		n.catchUp = n.confirmations()
	}
	if n.now >= n.leasedUntil || guard.CatchUp.On() && (n.catchUp == nil || !n.reached(n.catchUp)) {
		return
	}
	n.serving, n.pulseDue, n.unreviewed = true, true, true
	for group := range n.shards {
		n.shards[group].joined = n.raft.Status(group)
	}
	n.startProposals()
	n.hub.Join(n.turn, n.incarnation)
	n.lease.Store(&lease{n.incarnation, n.leasedUntil})
	n.log.Info("serving as a member of the cluster", "node", n.name, "members_up", len(n.live), "members", len(n.control.members))
	n.publishStatus()
}

// confirmations returns all that may have been acknowledged without this node, or nil
// if that is not known yet. A member that serves has all of that, and so has a shard's
// settled leader, or if it can have none, its furthest replica.
func (n *Node) confirmations() meta.Vector {
	target := n.meta.Vector()
	var vouched [shard.Count]bool
	for group := range vouched {
		vouched[group] = n.raft.Status(group).Settled || n.haltedEverywhere(group)
	}
	for m := range n.others {
		c := n.at(m)
		if c == nil || c.pulse.lastIncarnation < n.incarnation {
			return nil
		}
		merge(target, c.pulse.vector)
		for group := range vouched {
			vouched[group] = vouched[group] || c.pulse.serving || c.pulse.groups[group].role >= roleSettled
		}
	}
	if slices.Contains(vouched[:], false) {
		return nil
	}
	return target
}
