// Package view is what one node knows of its cluster: the layout, what each peer last said, and
// who leads each group. The other parts of a node decide from it, and keep their own state.
//
// Each heartbeat has the members and the progress of all of its node's replicas, and says whether
// that node is short of room or slow. So every node works out for itself whom a shard can do
// without, what is left to copy, and whether it could stop. Nothing of that is agreed or asked,
// and two nodes that step back at once find out with the next heartbeat.
//
// Only the goroutine that steps the node may use a view.
package view

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// TicksPerLease is how often a node does its regular work.
const TicksPerLease = 20

// Groups is what the node's Raft driver knows. See [raftgroup.Driver].
type Groups interface {
	Status(group int) raftgroup.Status
	Members(group int) (voters, learners []uint64)
	Following(group int) []uint64
	Stuck() bool
}

// Self is the node that has the view.
type Self struct {
	Name, Address string
	ID            uint64 // in Raft
	Settings      layout.Settings

	// These are for control.Membership to change.
	Epoch       uint64 // zero while it has none
	Serving     bool
	LeasedUntil time.Duration

	StoppingSince time.Duration // zero unless it hands over what it leads
	Leaving       bool          // it gives up its epoch, and takes no other
}

// Stopping reports whether the node hands over what it leads.
func (s *Self) Stopping() bool { return s.StoppingSince != 0 }

// Due is what a step owes before it ends. Any part of the node may set these.
type Due struct {
	Heartbeat bool // the others should hear of a change now
	Review    bool // something has changed that a shard's next server may wait for
}

// View is the cluster as of the present step.
type View struct {
	Now   time.Duration // by the node's own clock
	Lease time.Duration
	Self  Self
	Due   Due

	Genesis   layout.State  // the cluster when the node entered it; for a founder, at revision zero
	EnteredAt time.Duration // by this process, or zero until its first tick there
	Layout    layout.State

	Groups  Groups
	Peers   *Peers
	Leaders [shard.Count]Leader

	progress progress
}

// Tick returns the time between two of them.
func (v *View) Tick() time.Duration { return v.Lease / TicksPerLease }

// InCluster reports whether the node has entered one.
func (v *View) InCluster() bool { return v.Genesis.Cluster != 0 }

// Control returns the status of the node's replica of the control group.
func (v *View) Control() raftgroup.Status { return v.Groups.Status(layout.ControlGroup) }

// Member returns this node's, or nil if it is none yet, or none any more.
func (v *View) Member() *layout.Member { return v.Layout.WithID(v.Self.ID) }

// IsSelf reports whether a peer, which may be nil, is this node.
func (v *View) IsSelf(p *Peer) bool { return p != nil && p.Address == v.Self.Address }

// Hears reports whether a member, which may be this one or nil, is running with its data.
func (v *View) Hears(m *layout.Member) bool { return v.HeartbeatOf(m) != nil }

// HeartbeatOf returns the last of a member that the node hears, or else nil.
func (v *View) HeartbeatOf(m *layout.Member) *Heartbeat {
	if m == nil {
		return nil
	}
	if p := v.Peers.ByID(m.ID); p.AnswersAs(m.ID) && p.Heartbeat.Nonce != 0 {
		return &p.Heartbeat
	}
	return nil
}

// InEpoch returns the peer of a member, if its last heartbeat, however old, is from the member's
// present epoch.
func (v *View) InEpoch(m *layout.Member) *Peer {
	if p := v.Peers.ByID(m.ID); p != nil && m.Epoch != 0 && p.Heartbeat.Epoch == m.Epoch {
		return p
	}
	return nil
}

// Running yields each member that the node hears, itself too, with its last heartbeat.
func (v *View) Running(yield func(*layout.Member, *Heartbeat) bool) {
	for m := range v.Layout.All {
		if h := v.HeartbeatOf(m); h != nil && !yield(m, h) {
			return
		}
	}
}

// OthersJoined yields the other members that have an epoch.
func (v *View) OthersJoined(yield func(*layout.Member) bool) {
	for m := range v.Layout.All {
		if m.Name != v.Self.Name && m.Epoch != 0 && !yield(m) {
			return
		}
	}
}

// Others yields the peer of every other member.
func (v *View) Others(yield func(*Peer) bool) {
	for m := range v.Layout.All {
		if p := v.Peers.ByID(m.ID); m.Name != v.Self.Name && p != nil && !yield(p) {
			return
		}
	}
}

// Elapsed returns how long the node with a Raft id has had to answer what was sent at some time.
func (v *View) Elapsed(id uint64, since time.Duration) time.Duration {
	if p := v.Peers.ByID(id); p != nil {
		return p.Elapsed(since)
	}
	return v.Now - since
}

// Identify takes a peer's word, in a frame of this cluster, for its Raft id.
func (v *View) Identify(p *Peer, id uint64) {
	if p.ID != id {
		if v.Peers.ByID(p.ID) == p && !v.Layout.IsMember(p.ID) {
			delete(v.Peers.byID, p.ID)
		}
		p.ID = id
		p.Heartbeat = Heartbeat{}
	}
	if id != v.Self.ID {
		v.Peers.Route(id, p) // it may have moved, with no majority yet to record that
	}
}

// Hear keeps a peer's heartbeat, and reports whether it did. It drops one that was overtaken.
func (v *View) Hear(p *Peer, h *Heartbeat) bool {
	old := &p.Heartbeat
	if h.Nonce == old.Nonce && h.Sent < old.Sent || h.Joins < old.Joins && v.Now-p.HeardAt < v.Lease {
		return false
	}
	if h.Nonce == old.Nonce {
		h.Facts.Raise(old.Facts)
	}
	p.Heartbeat = *h
	p.HeardAt = v.Now
	v.Due.Review = true
	return true
}

// Reset forgets all that was heard in a cluster that the node has left behind.
func (v *View) Reset() {
	v.Peers.Reset()
	v.Leaders = [shard.Count]Leader{}
	v.progress = progress{}
	v.EnteredAt = 0
}
