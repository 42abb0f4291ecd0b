package cluster

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// hello is how a node that does not serve introduces itself. A member answers with a
// welcome, or with why it will not have the node.
//
//	| name | settings | oldest version | persistent | lease | founders | applied |
type hello struct {
	cluster, id uint64 // from the frame
	name        string
	settings
	oldestVersion uint64
	persistent    bool
	lease         time.Duration
	founders      string
	applied       uint64 // in the control group; zero unless it has been a member
}

func (n *Node) founders() []string { return slices.Compact(slices.Sorted(slices.Values(n.opts.Peers))) }

// alone reports whether the node lists only itself as a founder.
func (n *Node) alone() bool { return slices.Equal(n.founders(), []string{n.opts.Address}) }

func (n *Node) ownSettings() settings {
	return settings{n.opts.Zone, n.opts.Version, n.opts.ReplicaCount}
}

func (n *Node) ownHello() hello {
	return hello{
		n.genesis.cluster, n.id, n.opts.Name, n.ownSettings(), n.opts.OldestVersion, n.opts.Disk != nil, n.opts.Lease,
		strings.Join(n.founders(), ","), n.raft.Status(controlGroup).Applied,
	}
}

// greet says hello while the node has no incarnation, and founds the cluster if that
// falls to it.
func (n *Node) greet() error {
	if n.incarnation != 0 {
		return nil
	}
	h := n.ownHello()
	for _, address := range n.founders() {
		n.contact(address)
	}
	for _, c := range n.all {
		if c.address == n.opts.Address && n.genesis.cluster == 0 {
			continue
		}
		n.send(c, itemHello, func(dst []byte) []byte {
			dst = store.AppendUint(h.appendSettings(store.AppendBytes(dst, h.name)), h.oldestVersion, store.Bit(h.persistent), uint64(h.lease))
			return store.AppendUint(store.AppendBytes(dst, h.founders), h.applied)
		})
	}
	if n.genesis.cluster != 0 || n.opts.Refill != nil || len(n.opts.Peers) == 0 || n.founders()[0] != n.opts.Address {
		return nil
	}
	// A founder may be the wiped member of a cluster that has grown, whose others will call.
	members, missing := n.founding()
	if len(missing) > 0 || n.alone() && n.ticks < leaseTicks || slices.ContainsFunc(n.all, func(c *contact) bool { return c.memberAt != 0 && n.now-c.memberAt < n.opts.Lease }) {
		return nil
	}
	return unlessFull(n.establish(found(n.newClusterID(), members, h.persistent)))
}

// establish enters a cluster that this node has founded or recovered, and tells all that it knows.
func (n *Node) establish(genesis control) error {
	if err := n.enter(genesis); err != nil {
		return err
	}
	for _, c := range n.all {
		n.send(c, itemWelcome, n.genesis.append)
	}
	return nil
}

// founding returns the founders that have lately said that they belong to no cluster,
// and the addresses of the rest.
func (n *Node) founding() (members []member, missing []string) {
	for _, address := range n.founders() {
		h := n.ownHello()
		if c := n.byAddress[address]; address != n.opts.Address {
			if c == nil || c.helloAt == 0 || n.now-c.helloAt > n.opts.Lease/2 || c.hello.cluster != 0 || n.atOdds(c) {
				missing = append(missing, address)
				continue
			}
			h = c.hello
		}
		members = append(members, member{name: h.name, address: address, id: h.id, settings: h.settings})
	}
	return members, missing
}

// enter makes the node part of a cluster, or moves it to one that was recovered from its own.
func (n *Node) enter(genesis control) error {
	n.flush() // what is gathered is not of that cluster
	recovered := n.genesis.cluster != 0
	n.leave("")
	if err := n.adopt(identity{name: n.name, id: n.id, genesis: genesis}); err != nil {
		return err
	}
	n.raft.Start(n.id, n.raftJournal())
	id := fmt.Sprintf("%x", genesis.cluster)
	if recovered {
		n.forgetAncestor()
		for group := range shard.Count {
			n.installed(group)
		}
		n.log.Warn("the cluster is recovered from the members that are left", "cluster_id", id, "members", len(genesis.members))
	} else {
		n.log.Info("entered the cluster", "cluster_id", id, "founder", n.self() != nil, "members", len(genesis.members))
	}
	if genesis.replicaCount > len(genesis.members) && n.self() != nil {
		n.log.Warn("there are fewer nodes than cluster.replica_count, so each holds one copy", "replica_count", genesis.replicaCount, "nodes", len(genesis.members))
	}
	n.controlChanged()
	return nil
}

// welcome tells a node of the cluster. A founder needs the very state that it starts from.
func (n *Node) welcome(c *contact, id uint64) {
	if n.genesis.revision == 0 && n.genesis.withID(id) != nil && n.control.withID(id) != nil {
		n.send(c, itemWelcome, n.genesis.append)
	} else {
		n.send(c, itemWelcome, n.control.append)
	}
}

func (n *Node) readGreeting(c *contact, cluster, id uint64, kind byte, item []byte) error {
	d := store.NewDecoder(item)
	switch kind {
	case itemHello:
		h := hello{cluster, id, d.Text(), decodeSettings(&d), d.Uint(), d.Bool(), time.Duration(d.Uint()), d.Text(), d.Uint()}
		if d.Err() == nil {
			n.onHello(c, h)
		}
	case itemWelcome:
		state := decodeControl(&d)
		if d.Err() == nil && n.genesis.cluster == 0 && state.cluster != 0 {
			return n.enter(state)
		}
		for _, m := range state.members { // one of them leads
			n.contact(m.address)
		}
	case itemFence:
		return n.onFence(cluster, &d)
	case itemRefusal:
		// Where each refuses the other, one reason will do.
		if why := d.Text(); !n.atOdds(c) || strings.HasPrefix(c.refusal, refusesUs) {
			n.refuse(c, refusesUs+why)
		}
	default:
		d.Fail()
	}
	return d.Err()
}

func (n *Node) onHello(c *contact, h hello) {
	c.hello, c.helloAt = h, n.now
	// It has been a member, and this node knows all that it does, and that it is none now.
	if h.applied != 0 && h.applied <= n.raft.Status(controlGroup).Applied && !n.isMember(h.id) {
		if voters, _ := n.raft.Members(controlGroup); !slices.Contains(voters, h.id) {
			n.sendNumbers(c, itemFence, h.id)
		}
		return
	}
	if why := n.objection(c, h); why != "" {
		n.turnAway(c, why)
		return
	}
	if n.genesis.cluster == 0 {
		return
	}
	if h.applied == 0 {
		n.welcome(c, h.id)
	}
	switch m := n.control.named(h.name); {
	case h.cluster == 0:
	case m == nil && h.applied == 0:
		n.decide(h.appendSettings(store.AppendBytes(store.AppendBytes(n.control.record(recordAdmit, h.id), h.name), c.address)))
	case m != nil && m.incarnation == 0 && (m.id != h.id && h.applied == 0 || m.id == h.id && m.address != c.address):
		n.decide(store.AppendBytes(store.AppendUint(nil, recordReplace, m.id, h.id), c.address))
	}
}

func (n *Node) isMember(id uint64) bool { return n.control.withID(id) != nil }

// controlChanged brings the node in line with the control state.
func (n *Node) controlChanged() {
	if n.genesis.cluster == 0 {
		return
	}
	n.unreviewed, n.pulseDue = true, true
	n.planned = n.control.plan(func(m *member) bool { return m.incarnation != 0 })
	for _, m := range n.control.members {
		if m.id == n.id {
			m.address = n.opts.Address
		}
		if c := n.contact(m.address); c != nil && !n.answersAs(n.byID[m.id], m.id) {
			n.byID[m.id] = c
		}
	}
	n.raft.Join(controlGroup)
	n.raft.Place(controlGroup, n.control.voters(controlGroup), 0)
	for group := range shard.Count {
		if voters := n.control.voters(group); slices.Contains(voters, n.id) {
			n.raft.Join(group)
		}
		n.raft.Place(group, n.control.voters(group), n.control.copies(group))
		n.raft.Insist(group, n.fewestCopies())
	}
	n.keepFingerprints()
	n.followIncarnations()
}
