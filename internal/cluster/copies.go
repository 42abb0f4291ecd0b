package cluster

import "github.com/holdfast-mqtt/holdfast/internal/guard"

// fewestCopies returns how many nodes must hold what a shard acknowledges, however few voters it
// has. A recovery leaves each with one, so it must wait until it is copied to other survivors.
func (n *Node) fewestCopies() int {
	if len(n.genesis.ancestors) == 0 || n.genesis.revision > 0 || !guard.Survivors.On() {
		return 1
	}
	left := 0
	for _, survivor := range n.genesis.members {
		if m := n.control.named(survivor.name); m != nil && m.duty != dutyLeaving {
			left++
		}
	}
	return max(min(left, n.genesis.replicaCount, n.control.replicaCount), 1)
}

// holders returns how many nodes hold what a shard acknowledges while it has so many voters.
func (c *control) holders(group, voters, fewest int) int {
	return max(voters/2+1, min(c.copies(group), voters), fewest)
}
