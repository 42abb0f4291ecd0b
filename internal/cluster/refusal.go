package cluster

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// objection returns why a node cannot be in a cluster with this one, if it cannot.
func (n *Node) objection(c *contact, h hello) string {
	own := n.ownHello()
	if n.genesis.cluster == 0 && h.cluster != 0 {
		return "" // it is for the member to judge
	}
	switch {
	case h.replicaCount != own.replicaCount && h.replicaCount != n.control.replicaCount && n.control.named(h.name) == nil:
		return fmt.Sprintf("cluster.replica_count is %d on %q and %d on %q; make them the same", h.replicaCount, h.name, own.replicaCount, own.name)
	case h.persistent != own.persistent:
		return fmt.Sprintf("persistence.enabled is %t on %q and %t on %q; make them the same", h.persistent, h.name, own.persistent, own.name)
	case h.lease != own.lease:
		return fmt.Sprintf("cluster.failure_timeout is %v on %q and %v on %q; make them the same", h.lease, h.name, own.lease, own.name)
	case own.cluster != 0 && misfit(n.control.version, h) != "":
		return misfit(n.control.version, h)
	case own.cluster == 0 && h.oldestVersion > own.version:
		return misfit(own.version, h)
	case own.cluster == 0 && own.oldestVersion > h.version:
		return misfit(h.version, own)
	case own.cluster == 0 && h.founders != own.founders:
		return fmt.Sprintf("cluster.peers is %s on %q and %s on %q; founders must list the same addresses", h.founders, h.name, own.founders, own.name)
	}
	if other := n.namesake(c, h.name); other != "" {
		return fmt.Sprintf("the nodes at %s and %s are both named %q; give each its own cluster.node_name", other, c.address, h.name)
	}
	if m := n.control.find(func(m *member) bool { return m.address == c.address }); m != nil && m.name != h.name && !n.isMember(h.id) {
		return fmt.Sprintf("%s is the address of the member %q; give %q that cluster.node_name to replace it, or first run holdfast cluster remove", c.address, m.name, h.name)
	}
	if len(n.control.members) >= config.MaxNodes && n.control.named(h.name) == nil {
		return fmt.Sprintf("the cluster has %d members, which is the most that it can; remove one", config.MaxNodes)
	}
	return ""
}

// misfit returns why a node's build cannot work at a cluster version, if it cannot.
func misfit(version uint64, h hello) string {
	switch {
	case h.version < version:
		return fmt.Sprintf("%q is too old: the cluster is at version %d, and it knows up to version %d; upgrade it", h.name, version, h.version)
	case h.oldestVersion > version:
		return fmt.Sprintf("%q is too new: the cluster is at version %d, and it needs version %d; first upgrade every node to a release between", h.name, version, h.oldestVersion)
	}
	return ""
}

// namesake returns the address of another running node that has a name.
func (n *Node) namesake(c *contact, name string) string {
	if name == n.name && c.address != n.opts.Address {
		return n.opts.Address
	}
	if m := n.control.named(name); m != nil && m.incarnation != 0 && m.address != c.address {
		return m.address
	}
	for _, other := range n.all {
		// Of two that ask for one place, the one that has it keeps it.
		asking := other != c && other.hello.name == name && other.helloAt != 0 && n.now-other.helloAt < n.opts.Lease
		if asking && (n.genesis.cluster == 0 || n.isMember(other.hello.id)) {
			return other.address
		}
	}
	return ""
}

// refusesUs begins a refusal that is the contact's.
const refusesUs = "it refuses this node: "

// refuse notes why the node and a contact cannot be in one cluster, and logs that if it
// is news, and each minute. A refusal lapses unless it is repeated.
func (n *Node) refuse(c *contact, why string) {
	if c.refusalLine.Due(throttle.Pace{Period: time.Minute}, n.now, why) {
		n.log.Error("cannot be in a cluster with a peer", "address", c.address, "reason", why)
	}
	c.refusal, c.refusedAt = why, n.now
}

// turnAway refuses a contact, and tells it so.
func (n *Node) turnAway(c *contact, why string) {
	n.refuse(c, why)
	n.send(c, itemRefusal, func(dst []byte) []byte { return store.AppendBytes(dst, why) })
}

func (n *Node) atOdds(c *contact) bool { return c.refusal != "" && n.now-c.refusedAt < n.opts.Lease }

// keepsTime reports whether a contact counts leases as this node does. A member that was
// restarted with another length must not vote or lead, or it could cut a lease short.
func (n *Node) keepsTime(c *contact) bool { return c.hello.id != c.id || c.hello.lease == n.opts.Lease }
