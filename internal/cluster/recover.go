package cluster

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A recovery founds a new cluster from the members that are left. Each shard starts with one
// voter, the survivor whose log is furthest, and is copied to the others as if they had
// joined. The new cluster names the old one as its ancestor, and answers any frame of that
// with a welcome: a survivor takes it as the order to follow, and any other as a fence.

// unseenIncarnations is more than the lost members can have issued unknown to the survivors.
const unseenIncarnations = 1 << 12

// PlanRecovery says what Recover would do now.
func (n *Node) PlanRecovery(done func(inspect.Recovery, error)) {
	var plan inspect.Recovery
	n.order(func() (_ bool, err error) {
		plan, _, err = n.planRecovery()
		return true, err
	}, func(err error) { done(plan, err) })
}

// Recover carries out a plan, unless it is no longer what would be done.
func (n *Node) Recover(planID string, done func(error)) {
	n.order(func() (bool, error) {
		plan, genesis, err := n.planRecovery()
		if err != nil {
			return false, err
		}
		if plan.ID != planID {
			return false, fmt.Errorf("%w: the cluster has changed since that plan was made; look at it again", inspect.ErrInvalid)
		}
		genesis.cluster = n.newClusterID()
		return true, n.establish(genesis)
	}, done)
}

func (n *Node) planRecovery() (plan inspect.Recovery, genesis control, err error) {
	if why := n.whyNotRecover(); why != "" {
		return plan, genesis, fmt.Errorf("%w: %s", inspect.ErrInvalid, why)
	}
	genesis = control{
		ancestors: append(slices.Clone(n.genesis.ancestors), n.genesis.cluster),
		version:   n.control.version, replicaCount: n.control.replicaCount, persistent: n.control.persistent,
	}
	var pulses []*pulse
	plan.Lost = []string{}
	for i := range n.control.members {
		m := &n.control.members[i]
		if !n.hears(m) {
			plan.Lost = append(plan.Lost, m.name)
			continue
		}
		p := &n.byID[m.id].pulse
		genesis.members = append(genesis.members, member{slot: len(pulses), name: m.name, address: n.byID[m.id].address, id: m.id, settings: p.settings})
		genesis.lastIncarnation = max(genesis.lastIncarnation, p.lastIncarnation+unseenIncarnations)
		pulses, plan.Survivors = append(pulses, p), append(plan.Survivors, m.name)
	}
	for group := range shard.Count {
		best, copies := group%len(pulses), 0
		for i := range pulses {
			a, b := &pulses[i].groups[group], &pulses[best].groups[group]
			// A leader goes on until it hears of this, so it is the furthest even if its pulse is not.
			if cmp.Or(cmp.Compare(a.lastTerm, b.lastTerm), cmp.Compare(min(a.role, roleLeading), min(b.role, roleLeading)), cmp.Compare(a.last, b.last)) > 0 {
				best = i
			}
			if m := n.control.withID(genesis.members[i].id); a.lastTerm != 0 && n.control.places(group, m) {
				copies++
			}
		}
		genesis.placement[group] = []int{best}
		plan.Shards = append(plan.Shards, inspect.RecoveredShard{
			Number: group, From: genesis.members[best].name, Outcome: n.outcome(group, &pulses[best].groups[group], copies),
		})
	}
	id := fnv.New64a()
	_, _ = fmt.Fprint(id, n.genesis.cluster, genesis.voters(controlGroup)) // a hash takes any write
	for _, s := range plan.Shards {
		_, _ = fmt.Fprintln(id, s.From, s.Outcome)
	}
	plan.ID = fmt.Sprintf("%016x", id.Sum64())
	return plan, genesis, nil
}

// outcome says what a shard's best copy is worth, given how many of its voters are left.
// Whatever it acknowledged is on a majority, and on replica_count of them.
func (n *Node) outcome(group int, best *groupPulse, left int) string {
	voters := len(n.control.placement[group])
	switch {
	case best.lastTerm == 0:
		return inspect.ShardEmpty
	case best.role >= roleSettled, best.consistsOf(n.control.wanted(group)) &&
		voters-left < max(voters/2+1, n.control.copies(group)):
		return inspect.ShardWhole
	}
	return inspect.ShardBehind
}

func (n *Node) whyNotRecover() string {
	switch {
	case !n.takesPart() || n.genesis.cluster == 0 || n.raft.Stuck():
		return n.name + " cannot recover a cluster: " + n.whyNotServing()
	case n.whyDiverged() != "":
		return n.name + " cannot recover a cluster while it hears members whose data has diverged from its own; first stop those"
	case n.self() == nil || n.raft.Status(controlGroup).Hollow:
		return n.name + " has none of the cluster's data; run this on a member that has"
	case n.now-n.enteredAt < n.opts.Lease || !n.hears(n.self()):
		return n.name + " has only just started, and may not have heard all that are left; try again in a moment"
	}
	for _, c := range n.all {
		if !n.silent(c) && c.pulse.layout > n.control.layout {
			return "the node at " + c.address + " knows of later changes to the members than " + n.name + "; run this there"
		}
	}
	for group := range shard.Count + 1 {
		voters, left := n.control.voters(group), 0
		if g := n.leadersView(group); g != nil && g.role >= roleSettled {
			continue
		}
		for _, id := range voters {
			if n.hears(n.control.withID(id)) && n.byID[id].pulse.groups[group].lastTerm != 0 {
				left++
			}
		}
		if 2*left <= len(voters) || n.leadersView(group) == nil && n.now-n.leads[group].seenAt > 3*n.opts.Lease {
			return ""
		}
	}
	return "there is nothing to recover, as a majority is left; to be rid of a dead node, run holdfast cluster remove"
}

// succeed takes the welcome of a cluster that was recovered from this node's.
func (n *Node) succeed(successor control) error {
	switch listed := successor.withID(n.id) != nil; {
	case n.raft.Stuck(), listed && successor.revision > 0: // only its genesis says what to keep
		return nil
	case listed && successor.ancestors[len(successor.ancestors)-1] == n.genesis.cluster, !listed && n.raft.Status(controlGroup).Hollow:
		return n.enter(successor)
	}
	return n.fence("the cluster was recovered without it")
}

// fence ends the node's part in its cluster, for as long as it has its data.
func (n *Node) fence(why string) error {
	i := n.identity
	i.fenced = why
	if err := n.adopt(i); err != nil {
		return err
	}
	n.logFence()
	n.leave("")
	n.publishStatus()
	return nil
}

func (n *Node) logFence() {
	n.log.Warn("the node is no longer a member, and accepts no clients; stop it, and to add it again, empty its data directory", "reason", n.fenced)
}

// onFence takes a member's word that this node is none.
//
//	| Raft id |
func (n *Node) onFence(cluster uint64, d *store.Decoder) error {
	if d.Uint() != n.id || cluster != n.genesis.cluster || cluster == 0 {
		return d.Err()
	}
	return n.fence("it was removed, or another node has taken its name")
}

// forgetAncestor drops what a running node knows of the cluster that it has left behind.
func (n *Node) forgetAncestor() {
	n.meta.Reset()
	n.facts, n.grantor, n.governor, n.litter = facts{}, grantor{}, governor{}, litter{}
	n.live, n.warmUp, n.catchUp, n.gaveUp = nil, nil, nil, 0
	n.nonce, n.eager, n.enteredAt = n.opts.Random(), true, 0
	n.standing = standing{}
	clear(n.byID)
	for _, c := range n.all {
		*c = contact{address: c.address}
	}
	for group := range shard.Count {
		n.setServer(group, 0)
		n.shards[group] = shardView{}
	}
}
