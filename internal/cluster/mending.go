package cluster

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/report"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/mend"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// mending is a node's tie to the mender of its store, whose messages it carries.
type mending struct {
	view       *view.View
	disk       *store.Disk
	smallBytes int

	peers  *mend.Peers // nil without a mender
	mender *mend.Mender

	checks  uint64     // of the whole store, that the mender has been asked for
	checked generation // in which the last was
}

// generation is one of a layout's, told apart from those before a recovery.
type generation struct{ cluster, number uint64 }

func (m *mending) generation() generation {
	return generation{cluster: m.view.Layout.Cluster, number: m.view.Layout.Generation}
}

// isWhole reports whether all the store has been read in this generation, and mended as far as
// it can be. A node with no mender has nothing to check.
func (m *mending) isWhole() bool {
	return m.mender == nil || m.checked == m.generation() && m.mender.Report().Checked == m.checks
}

// isCheckAwaited reports whether another member is to give up a replica that this one keeps.
func (m *mending) isCheckAwaited(self *layout.Member) bool {
	v := m.view
	for other := range v.Layout.All {
		h := v.HeartbeatOf(other)
		for group := range shard.Count {
			givesUp := h != nil && h.Surplus.Has(group) || h == nil && other.Desired == layout.Leaving
			if givesUp && v.Layout.Places(group, self) {
				return true
			}
		}
	}
	return false
}

// Mend starts the node's mender, which the caller steps. It comes before the node's first
// step, and fills in the options that are the node's.
func (n *Node) Mend(opts mend.Options, wake func()) *mend.Mender {
	n.opts.Disk.AwaitMending()
	opts.Peers = &mend.Peers{Lease: n.opts.Lease, WakeNode: n.opts.Wake, WakeMender: wake}
	n.mending.peers = opts.Peers
	n.mending.mender = mend.New(opts)
	return n.mending.mender
}

// keepFormer keeps a replica's bodies within reach while it is copied afresh. It is out of
// date, but may have the last good copy of one, which its source would find out too late.
func (m *mending) keepFormer() {
	if m.peers != nil && guard.KeepFormer.On() {
		m.peers.KeepFormer(m.disk)
	}
}

// brief tells the mender whom to ask, and when to check the whole store.
func (m *mending) brief() {
	v := m.view
	self := v.Member()
	if m.peers == nil || self == nil {
		return
	}
	if m.checked != m.generation() && m.isCheckAwaited(self) {
		m.checked = m.generation()
		m.checks++
	}
	seen := mend.View{Steady: true, Checks: m.checks}
	for group := range shard.Count {
		seen.Steady = seen.Steady && report.ProgressOf(v, group) == report.InPlace
		seen.Copying = seen.Copying || v.Layout.Places(group, self) && v.Groups.Status(group).Stateless
	}
	seen.Dispensable = seen.Steady && len(v.Layout.Members) > 2 && v.Layout.ReplicaCount > 1
	for member := range v.Layout.All {
		seen.Members = append(seen.Members, mend.Member{ID: member.ID, Name: member.Name, Answers: member == self || v.Hears(member)})
		if h := v.HeartbeatOf(member); member != self && (h == nil || len(h.Faults) > 0) {
			seen.Dispensable = false
		}
	}
	m.peers.See(seen)
}

func (m *mending) send() {
	if m.peers == nil {
		return
	}
	m.peers.Flush(func(to uint64, message []byte) {
		switch p := m.view.Peers.ByID(to); {
		case p == nil:
		case len(message) <= m.smallBytes:
			p.SendUrgent(transport.KindMend, transport.Bytes(message))
		default:
			p.SendLatest(transport.KindMend, message)
		}
	})
}

func (m *mending) receive(from uint64, message []byte) error {
	if m.peers == nil {
		return nil
	}
	return m.peers.Receive(from, message)
}

func (m *mending) faults() []inspect.Fault {
	if m.mender == nil {
		return nil
	}
	return m.mender.Report().Faults
}

func (m *mending) mended() uint64 {
	if m.mender == nil {
		return 0
	}
	return uint64(m.mender.Report().Mended)
}
