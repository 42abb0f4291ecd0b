package replica

import (
	"hash/crc32"

	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// checkInvariants follows each review.
func (t *Terms) checkInvariants() {
	v := t.view
	for group := range t.shards {
		s := &t.shards[group]
		invariant.Ascending("term cleared <= term", s.cleared, v.Leaders[group].Term)
		if s.serving == 0 {
			continue
		}
		status := v.Groups.Status(group)
		if !status.Leading || status.Term != s.serving || !v.Self.Serving {
			invariant.Fail("shard %d is served in term %d by a replica that is %+v, on a node whose serving is %t", group, s.serving, status, v.Self.Serving)
		}
		invariant.Equal("the server of a shard that the node serves", s.server, server{epoch: v.Self.Epoch, term: s.serving})
		claim(v, "the server of a term", group, s.serving, v.Self.ID)
	}
}

// ClaimLeader asserts that a term has one leader. It follows a change of a group's term or leader.
func ClaimLeader(v *view.View, group int) {
	if status := v.Groups.Status(group); status.Leader != 0 {
		claim(v, "the leader of a term", group, status.Term, status.Leader)
	}
}

// ClaimEntry asserts that an index has one entry. It comes before that is applied.
func ClaimEntry(v *view.View, group int, term uint64, data []byte) {
	claim(v, "the entry at an index", group, v.Groups.Status(group).Applied+1, term<<32^uint64(crc32.ChecksumIEEE(data)))
}

func claim(v *view.View, what string, group int, number, value uint64) {
	if invariant.Witness != nil {
		invariant.Witness(invariant.Claim{What: what, Cluster: v.Genesis.Cluster, Group: group, Number: number}, value)
	}
}
