package cluster

import (
	"hash/crc32"

	"github.com/holdfast-mqtt/holdfast/internal/invariant"
)

// checkInvariants follows each review of the shards.
func (n *Node) checkInvariants() {
	invariant.Ascending("0 <= bytes proposed", 0, n.pending.Load())
	// A node that stands in for an older build would otherwise read what that could not.
	invariant.Ascending("the format of the state <= the build's", n.state.Format(), n.opts.Version)
	for group := range n.shards {
		v := &n.shards[group]
		invariant.Ascending("term cleared <= term", v.cleared, v.term)
		if v.tenure == 0 {
			continue
		}
		s := n.raft.Status(group)
		if !s.Leading || s.Term != v.tenure || !n.serving {
			invariant.Fail("shard %d is served in term %d by a replica that is %+v, on a node whose serving is %t", group, v.tenure, s, n.serving)
		}
		invariant.Equal("the server of a shard that the node serves", v.server, n.incarnation)
		n.claim("the server of a term", group, v.tenure, n.id)
	}
}

// claimLeader follows a change of a group's term or leader.
func (n *Node) claimLeader(group int) {
	if s := n.raft.Status(group); s.Leader != 0 {
		n.claim("the leader of a term", group, s.Term, s.Leader)
	}
}

// claimEntry comes before an entry is applied.
func (n *Node) claimEntry(group int, term uint64, data []byte) {
	n.claim("the entry at an index", group, n.raft.Status(group).Applied+1, term<<32^uint64(crc32.ChecksumIEEE(data)))
}

func (n *Node) claim(what string, group int, number, value uint64) {
	// A log that is being replayed may span a recovery, and so more than one cluster.
	if invariant.Witness != nil && n.hub != nil {
		invariant.Witness(invariant.Claim{What: what, Cluster: n.genesis.cluster, Group: group, Number: number}, value)
	}
}
