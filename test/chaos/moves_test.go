//go:build linux

package chaos

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/test/workload"
)

// A short run leaves out three copies, which take six nodes.
func TestDisksDestroyedInMidMove(t *testing.T) {
	t.Parallel()
	for _, copies := range []int{2, 3}[:min(2, *moves)] {
		t.Run(fmt.Sprint(copies, " copies"), func(t *testing.T) { destroyInMidMove(t, copies) })
	}
}

// destroyInMidMove has a node join, and then one leave or drain, over and over. In each
// move, any replica_count − 1 nodes lose their disks.
func destroyInMidMove(t *testing.T, copies int) {
	c, size := newCluster(t, fmt.Sprint("cluster.replica_count=", copies), "cluster.copy_rate=4Mi"), 2*copies-1
	c.found(size)
	c.begin(trickle)
	c.ballast(12)
	for round := range *moves {
		var mend func()
		switch order := c.shuffled(); {
		case len(order) == size:
			c.join(c.spare())
		case round%3 == 1:
			c.order(order[0], "drain")
			mend = func() { c.order(order[0], "drain", "--cancel") }
		default:
			c.remove(order[0], order[1])
		}
		c.awaitStatusAt([]*node{c.nodes[c.members[0]]}, "a move", func(s inspect.Cluster) bool { return s.Replication.Shards > 0 })
		time.Sleep(workload.UpTo(c.rng, 1500*time.Millisecond))

		victims := c.shuffled()
		c.rng.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		victims = victims[:copies-1]
		t.Logf("round %d: destroying %d of %d nodes; %v", round+1, len(victims), len(c.running()), c.status(c.nodes[c.members[0]]).Replication)
		c.destroy(victims...)
		if c.rng.IntN(2) == 0 { // the rest must manage, even before they are replaced
			c.CatchUp()
		}
		c.start(slices.DeleteFunc(victims, func(i int) bool { return slices.Contains(c.leaving, i) })...)
		if c.awaitHealth(); mend != nil {
			mend()
			c.awaitBalance()
		}
		c.CatchUp()
	}
	c.finish()
}

// A second disk may be lost once the first has been made up for.
func TestDeadNodesAreRebuiltElsewhere(t *testing.T) {
	c := newCluster(t, "cluster.rebuild_after=1s")
	c.found(founders + 1)
	c.begin(trickle)
	c.ballast(2)
	order := c.shuffled()
	dead := c.nodes[order[0]].name
	c.destroy(order[0])
	c.awaitStatus("three replicas of each shard without "+dead, func(s inspect.Cluster) bool {
		return !s.Replication.InProgress && s.Member(dead) != nil && !slices.ContainsFunc(s.Shards, func(s inspect.Shard) bool {
			return len(s.InSync) < 3 || slices.Contains(s.Replicas, dead)
		})
	})
	c.remove(order[0], order[1])
	c.awaitHealth()
	c.destroy(order[1])
	c.finish()
}
