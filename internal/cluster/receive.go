package cluster

import (
	"iter"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/admission"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/replica"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// Receive takes a frame from the node at an address, and keeps it.
func (n *Node) Receive(from string, frame []byte) { n.network.Receive(from, frame) }

// read acts on a frame. An error other than [store.ErrMalformed] stops the node.
func (n *Node) read(in transport.Incoming) error {
	v := n.view
	p := v.Peers.Meet(in.From)
	frame, err := transport.Parse(in.Bytes, n.items)
	if p == nil || err != nil {
		return err
	}
	n.items = frame.Items
	defer clear(n.items) // which would keep the frame

	ours := v.InCluster() && frame.Cluster == v.Genesis.Cluster
	agreed, err := n.witness.Hear(p, ours, frame.Items)
	switch {
	case err != nil:
		return err
	case slices.Contains(v.Genesis.Ancestors, frame.Cluster):
		n.greeter.Welcome(p, frame.Sender)
		return nil
	case frame.Cluster != 0 && v.InCluster() && !ours:
		return unlessFull(n.readForeign(p, frame))
	case ours:
		v.Identify(p, frame.Sender)
	case frame.Cluster != 0:
		n.greeter.SawMember()
	}
	heeded := ours && agreed && v.Peers.ByID(frame.Sender) == p && !n.witness.CallingRoll()
	for _, item := range frame.Items {
		if err := n.readItem(p, frame.Header, item, heeded && n.greeter.KeepsTime(p)); err != nil {
			return unlessFull(err)
		}
	}
	return nil
}

// readItem acts only on greetings, unless the frame is heeded as a member's.
func (n *Node) readItem(p *view.Peer, from transport.Header, item transport.Item, heeded bool) error {
	if item.Kind == transport.KindControl {
		var m clusterpb.Control
		if err := clusterpb.Decode(item.Contents, &m); err != nil {
			return err
		}
		if err := n.readGreeting(p, from, &m); err != nil || !heeded {
			return err
		}
		defer n.carryOut()
		return n.readControl(p, &m)
	}
	if !heeded {
		return nil
	}
	switch item.Kind {
	case transport.KindRaft:
		return replica.Receive(n.view, n.raft, p, item.Contents)
	case transport.KindBatch:
		return n.intake.OnBatch(p, item.Contents)
	case transport.KindChannel:
		return n.sender.Channels.OnBatch(item.Contents)
	case transport.KindFacts:
		return n.facts.ReceiveBroadcast(item.Contents)
	case transport.KindFactsPull:
		return n.facts.ReceivePull(p.ID, item.Contents)
	case transport.KindMend:
		return n.mending.receive(p.ID, item.Contents)
	case transport.KindMark:
		return p.ReadMark(item.Contents)
	}
	return nil
}

// readGreeting takes the messages that count whoever sends them.
func (n *Node) readGreeting(p *view.Peer, from transport.Header, m *clusterpb.Control) error {
	v := n.view
	switch {
	case m.Hello != nil:
		hello, err := view.ReadHello(from, m.Hello)
		if err != nil {
			return err
		}
		if record := n.greeter.OnHello(p, hello); record != nil {
			n.decide(record)
		}
	case m.Welcome != nil:
		return n.onWelcome(m.Welcome)
	case m.Refusal != nil:
		n.greeter.OnRefusal(p, m.Refusal)
	case m.Fence != nil && m.Fence.Id == v.Self.ID && v.InCluster() && from.Cluster == v.Genesis.Cluster:
		return n.fence("it was removed, or another node has taken its name")
	case m.RefillRequest != nil:
		n.judge.OnRequest(p, m.RefillRequest)
	case m.RefillReply != nil:
		n.requester.OnReply(m.RefillReply)
	}
	return nil
}

// readControl takes the rest.
func (n *Node) readControl(p *view.Peer, m *clusterpb.Control) error {
	switch {
	case m.Heartbeat != nil:
		return n.onHeartbeat(p, m.Heartbeat)
	case m.FactsHeld != nil:
		return n.gossip.OnHeld(p, m.FactsHeld)
	case m.LeaseGrant != nil:
		n.membership.OnGrant(m.LeaseGrant)
	case m.Assignment != nil:
		return n.placer.OnAssignment(m.Assignment, &n.effects)
	case m.QuorumRead != nil:
		n.reads.OnRead(p, m.QuorumRead, &n.effects)
	case m.QuorumReply != nil:
		n.reads.OnReply(p, m.QuorumReply)
	case m.BatchApplied != nil:
		n.sender.Streams.OnApplied(m.BatchApplied, n.witness.Witnessed())
	case m.BatchQuery != nil:
		return n.intake.OnQuery(p, m.BatchQuery)
	case m.BatchMissing != nil:
		n.sender.Streams.OnMissing(m.BatchMissing)
	case m.ChannelAck != nil:
		n.sender.Channels.OnAck(m.ChannelAck)
	}
	return nil
}

// readForeign refuses the frame of another cluster, unless that was recovered from this one.
func (n *Node) readForeign(p *view.Peer, frame transport.Frame) error {
	answered := false
	for m := range controlsOf(frame) {
		answered = answered || m.Refusal != nil
		if m.Welcome == nil {
			continue
		}
		successor, err := admission.ReadWelcome(m.Welcome)
		if err != nil {
			return err
		}
		if slices.Contains(successor.Ancestors, n.view.Genesis.Cluster) {
			return n.succeed(successor)
		}
	}
	n.greeter.RefuseForeign(p, frame.Cluster, answered)
	return nil
}

// readRefillReplies is read for a node that takes no part.
func (n *Node) readRefillReplies(in transport.Incoming) {
	p := n.view.Peers.Meet(in.From) // a member that calls may be listed nowhere
	frame, err := transport.Parse(in.Bytes, nil)
	if p == nil || err != nil {
		return
	}
	for m := range controlsOf(frame) {
		if m.RefillReply != nil {
			n.requester.OnReply(m.RefillReply)
		}
	}
}

// controlsOf yields the control messages of a frame that can be read.
func controlsOf(frame transport.Frame) iter.Seq[*clusterpb.Control] {
	return func(yield func(*clusterpb.Control) bool) {
		for _, item := range frame.Items {
			m := new(clusterpb.Control)
			if item.Kind == transport.KindControl && clusterpb.Decode(item.Contents, m) == nil && !yield(m) {
				return
			}
		}
	}
}
