package cluster

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mend"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// fingerprintVersion is the cluster version from which the index holds fingerprints.
const fingerprintVersion = 2

// mending is a node's tie to the mender of its store, whose messages it carries.
type mending struct {
	peers  *mend.Peers // nil without persistence
	mender *mend.Mender
}

// Mend starts the node's mender, which the caller steps. It comes before the node's first
// step, and fills in the options that are the node's.
func (n *Node) Mend(opts mend.Options, wake func()) *mend.Mender {
	n.opts.Disk.AwaitMending()
	opts.Peers = &mend.Peers{Lease: n.opts.Lease, WakeNode: n.opts.Wake, WakeMender: wake}
	n.mending = mending{peers: opts.Peers, mender: mend.New(opts)}
	return n.mending.mender
}

// keepFingerprints waits for the cluster's version, since the release before could not
// open the index afterwards.
func (n *Node) keepFingerprints() {
	if n.opts.Disk != nil && n.control.version >= fingerprintVersion {
		n.opts.Disk.KeepFingerprints()
	}
}

// briefMender tells it whom to ask.
func (n *Node) briefMender() {
	if n.mending.peers == nil || n.self() == nil {
		return
	}
	v := mend.View{Steady: true}
	for group := range shard.Count {
		v.Steady = v.Steady && n.progressOf(group) == inPlace
		v.Copying = v.Copying || n.control.places(group, n.self()) && n.raft.Status(group).Hollow
	}
	v.Dispensable = v.Steady && len(n.control.members) > 2 && n.control.replicaCount > 1
	for i := range n.control.members {
		m := &n.control.members[i]
		own := m.id == n.id
		v.Members = append(v.Members, mend.Member{ID: m.id, Name: m.name, Answers: own || n.hears(m)})
		v.Dispensable = v.Dispensable && (own || n.hears(m) && len(n.faultsOf(m)) == 0)
	}
	n.mending.peers.See(v)
}

// beforeWipe keeps a replica's bodies within reach while it is copied afresh. It is out of
// date, but may have the last good copy of one, which its source would find out too late.
func (n *Node) beforeWipe(group int) {
	if n.mending.peers != nil && n.state.Holdings(group).Queues > 0 && guard.KeepFormer.On() {
		n.mending.peers.KeepFormer(n.opts.Disk)
	}
}

// isMending reports whether another member has said that it may need bodies from this one.
func (n *Node) isMending(m *member) bool {
	return m.id != n.id && slices.ContainsFunc(n.faultsOf(m), func(f inspect.Fault) bool { return f.Kind == inspect.FaultDamaged })
}

func (n *Node) sendMending() {
	if n.mending.peers == nil {
		return
	}
	n.mending.peers.Flush(func(to uint64, message []byte) {
		switch c := n.byID[to]; {
		case c == nil:
		case len(message) <= n.opts.Bounds.Small:
			n.send(c, itemMend, func(dst []byte) []byte { return append(dst, message...) })
		default:
			n.sendLatest(c, itemMend, message)
		}
	})
}

func (m mending) receive(from uint64, message []byte) error {
	if m.peers == nil {
		return nil
	}
	return m.peers.Receive(from, message)
}

func (m mending) faults() []inspect.Fault {
	if m.mender == nil {
		return nil
	}
	return slices.Clone(m.mender.Report().Faults)
}

func (m mending) mended() uint64 {
	if m.mender == nil {
		return 0
	}
	return uint64(m.mender.Report().Mended)
}
