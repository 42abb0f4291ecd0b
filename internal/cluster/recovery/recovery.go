// Package recovery plans a new cluster from the members that are left of one that has lost its
// majority. It only reads a node's view.
//
// The new cluster has a new id, and names the old one as its ancestor. Each shard starts with one
// voter, the survivor with the highest term and index, and the others copy it afresh: their logs
// may differ from it in ways that Raft would take for corruption. The price is that a recovery
// copies healthy shards too.
//
// Any frame of the ancestor is answered with a welcome. A survivor takes that as the order to
// follow, and any other node as a fence, which it stores. Terms, epochs and outbox numbers all jump
// past whatever the lost nodes can have used, or a shard that had lost the end of its log would
// have new QoS 2 messages taken for repeats.
package recovery

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// unseenEpochs is more than the lost members can have issued unknown to the survivors.
const unseenEpochs = 1 << 12

// WhyNot returns why a node that takes part in a cluster cannot recover it now, if it cannot.
// ledAt is when each group last had a leader.
func WhyNot(v *view.View, ledAt *[layout.Groups]time.Duration) string {
	name := v.Self.Name
	switch {
	case v.Member() == nil || v.Control().Stateless:
		return name + " has none of the cluster's data; run this on a member that has"
	case v.Now-v.EnteredAt < v.Lease || !v.Hears(v.Member()):
		return name + " has only just started, and may not have heard all that are left; try again in a moment"
	}
	for _, p := range v.Peers.All() {
		if !p.Silent() && p.Heartbeat.Generation > v.Layout.Generation {
			return "the node at " + p.Address + " knows of later changes to the members than " + name + "; run this there"
		}
	}
	for group := range layout.Groups {
		if isLost(v, group, ledAt[group]) {
			return ""
		}
	}
	return "there is nothing to recover, as a majority is left; to be rid of a dead node, run holdfast cluster remove"
}

// isLost reports whether a group has no majority left, or has long had no leader.
func isLost(v *view.View, group int, ledAt time.Duration) bool {
	led := v.AsLed(group)
	if led != nil && led.Role >= view.LeaderReady {
		return false
	}
	return 2*copiesLeft(v, group) <= v.Layout.Wanted(group).Count() || led == nil && v.Now-ledAt > 3*v.Lease
}

// copiesLeft counts the voters of a group that are running, and have a log.
func copiesLeft(v *view.View, group int) (copies int) {
	for m, h := range v.Running {
		if v.Layout.Places(group, m) && h.Replicas[group].LastTerm != 0 {
			copies++
		}
	}
	return copies
}

// Plan returns what a recovery would do, and the first state of the new cluster, which has no id
// yet. [WhyNot] must have found no reason.
func Plan(v *view.View) (inspect.Recovery, layout.State) {
	plan := inspect.Recovery{Lost: []string{}}
	genesis := layout.State{
		Ancestors:    append(slices.Clone(v.Genesis.Ancestors), v.Genesis.Cluster),
		Version:      v.Layout.Version,
		ReplicaCount: v.Layout.ReplicaCount,
		Persistent:   v.Layout.Persistent,
	}
	var survivors []*view.Heartbeat // by their new slots
	for m := range v.Layout.All {
		h := v.HeartbeatOf(m)
		if h == nil {
			plan.Lost = append(plan.Lost, m.Name)
			continue
		}
		survivor := layout.Member{Slot: len(survivors), Name: m.Name, Address: v.Peers.ByID(m.ID).Address, ID: m.ID, Settings: h.Settings}
		genesis.Members = append(genesis.Members, survivor)
		genesis.LastEpoch = max(genesis.LastEpoch, h.LastEpoch+unseenEpochs)
		plan.Survivors = append(plan.Survivors, m.Name)
		survivors = append(survivors, h)
	}
	for group := range shard.Count {
		best := furthest(survivors, group)
		genesis.Placement[group] = []int{best}
		plan.Shards = append(plan.Shards, inspect.RecoveredShard{
			Number: group, From: genesis.Members[best].Name, Outcome: outcome(v, group, &survivors[best].Replicas[group]),
		})
	}
	plan.ID = planID(v.Genesis.Cluster, &genesis, plan.Shards)
	return plan, genesis
}

// furthest returns the slot of the survivor with the best log of a shard. A leader goes on until
// it hears of the recovery, so it is the furthest even if its heartbeat is not.
func furthest(survivors []*view.Heartbeat, group int) (best int) {
	best = group % len(survivors)
	for slot, h := range survivors {
		a, b := &h.Replicas[group], &survivors[best].Replicas[group]
		order := cmp.Or(
			cmp.Compare(a.LastTerm, b.LastTerm),
			cmp.Compare(min(a.Role, view.Leading), min(b.Role, view.Leading)),
			cmp.Compare(a.Last, b.Last))
		if order > 0 {
			best = slot
		}
	}
	return best
}

// outcome says what a shard's best copy is worth. Whatever it acknowledged is on a majority, and
// on replica_count of them.
func outcome(v *view.View, group int, best *view.Replica) string {
	voters := len(v.Layout.Placement[group])
	oneHasAll := voters-copiesLeft(v, group) < max(voters/2+1, v.Layout.Copies(group))
	switch {
	case best.LastTerm == 0:
		return inspect.ShardEmpty
	case best.Role >= view.LeaderReady, oneHasAll && best.ConsistsOf(v.Layout.Wanted(group)):
		return inspect.ShardWhole
	}
	return inspect.ShardBehind
}

// planID changes with anything that an operator has agreed to.
func planID(cluster uint64, genesis *layout.State, shards []inspect.RecoveredShard) string {
	id := fnv.New64a()
	_, _ = fmt.Fprint(id, cluster, genesis.Voters(layout.ControlGroup)) // a hash takes any write
	for _, s := range shards {
		_, _ = fmt.Fprintln(id, s.From, s.Outcome)
	}
	return fmt.Sprintf("%016x", id.Sum64())
}
