package cluster

import (
	"cmp"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// What a hub asks of its node.

// Propose implements [edge.Node].
func (n *Node) Propose(p *edge.Proposal, who commit.Proposer) { n.sender.Propose(p, who) }

// Flush implements [edge.Node].
func (n *Node) Flush() { n.opts.Wake() }

// Pending implements [edge.Node].
func (n *Node) Pending() int64 { return n.sender.Pending() }

// Leased implements [edge.Node].
func (n *Node) Leased(epoch uint64) bool { return n.membership.Leased(epoch) }

// Vouched implements [edge.Node].
func (n *Node) Vouched(group int) bool { return n.sender.Vouched(group) }

// Problem implements [edge.Node].
func (n *Node) Problem() string { return cmp.Or(n.status.last().WhyNotServing, "it holds no lease") }

// Announce implements [edge.Node].
func (n *Node) Announce(epoch uint64, f *shard.Fact) { n.sender.Announce(epoch, f) }

// Send implements [edge.Node].
func (n *Node) Send(from, to uint64, head, rest []byte) { n.sender.Channels.Add(from, to, head, rest) }

// Backlog implements [edge.Node].
func (n *Node) Backlog(to uint64) int { return n.sender.Channels.Backlog(to) }

// Room implements [delivery.Storage].
func (n *Node) Room() (free, reserve int64) { return n.capacity.Budget.Room() }

// Behind implements [delivery.Storage].
func (n *Node) Behind() bool { return n.capacity.Budget.Behind() }
