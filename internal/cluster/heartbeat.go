package cluster

import (
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// sendHeartbeat sends one if it is due, or else any news of the node's facts.
func (n *Node) sendHeartbeat() {
	v := n.view
	if v.Member() == nil {
		return
	}
	moved := n.facts.Moved()
	if !v.Due.Heartbeat {
		if moved && v.Self.Epoch != 0 {
			n.gossip.TellHeld()
		}
		return
	}
	v.Due.Heartbeat = false
	h := n.heartbeat()
	encoded := clusterpb.Append(nil, &clusterpb.Control{Heartbeat: h.Proto()})
	for p := range v.Others {
		p.SendUrgent(transport.KindControl, transport.Bytes(encoded))
	}
	n.sender.Channels.AcknowledgeAll()
	if own := v.Peers.ByID(v.Self.ID); own != nil {
		own.ID = v.Self.ID
		own.Heartbeat = h
		own.HeardAt = v.Now
		n.leases.OnHeartbeat(own, n.greeter.Fits, &n.effects)
		n.carryOut()
	}
}

// heartbeat returns that of a node which is a member.
func (n *Node) heartbeat() view.Heartbeat {
	v := n.view
	h := view.Heartbeat{
		Sent:       v.Now,
		AsksToJoin: n.asksToJoin(),
		Joins:      v.Member().Joins,
		Settings:   v.Self.Settings,
		LastEpoch:  v.Layout.LastEpoch,
		Generation: v.Layout.Generation,
		Replanning: n.placer.Replanning(),
		Stopping:   v.Self.Stopping(),
		OwedBytes:  n.status.backlog.Bytes,
		Surplus:    n.collector.Surplus(),
		Whole:      n.mending.isWhole(),
		Facts:      n.facts.Vector(),
		Health:     n.capacity.Health(),
		Clocks:     n.time.Vote(),
		Faults:     n.status.faults,
	}
	h.Health.Halted = n.applier.Halted()
	n.membership.Describe(&h)
	n.terms.Describe(&h)
	return h
}

func (n *Node) onHeartbeat(p *view.Peer, m *clusterpb.Heartbeat) error {
	h, err := view.ReadHeartbeat(m)
	if err != nil || !n.view.Hear(p, &h) {
		return err
	}
	for group := range shard.Count {
		r := &h.Replicas[group]
		if r.Role >= view.Leading {
			n.terms.SawTerm(group, r.Term, p)
		}
		n.raft.Outrun(group, p.ID, r.Term)
	}
	n.leases.OnHeartbeat(p, n.greeter.Fits, &n.effects)
	return nil
}
