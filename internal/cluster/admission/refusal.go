package admission

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// refusesUs begins a refusal that is the peer's.
const refusesUs = "it refuses this node: "

// refusal is why this node will not have a peer, or that will not have it. It lapses unless it
// is repeated.
type refusal struct {
	why  string
	at   time.Duration
	line throttle.Line
}

// Refusal returns why the node and a peer cannot be in one cluster, if they cannot.
func (g *Greeter) Refusal(p *view.Peer) string {
	if r := g.refusals[p.Address]; r != nil && g.view.Now-r.at < g.view.Lease {
		return r.why
	}
	return ""
}

// Obstacle returns a peer that keeps the node out of its cluster, or nil.
func (g *Greeter) Obstacle() *view.Peer {
	for _, p := range g.view.Peers.All() {
		why := g.Refusal(p)
		needed := !g.view.InCluster() && slices.Contains(g.opts.Founders, p.Address)
		if why != "" && needed || strings.HasPrefix(why, refusesUs) {
			return p
		}
	}
	return nil
}

// Fits reports whether a peer has said hello, and may join.
func (g *Greeter) Fits(p *view.Peer) bool { return p.Hello.ID == p.ID && g.objection(p) == "" }

// KeepsTime reports whether a peer counts leases as this node does. A member that was
// restarted with another length must not vote or lead, or it could cut a lease short.
func (g *Greeter) KeepsTime(p *view.Peer) bool {
	return p.Hello.ID != p.ID || p.Hello.Lease == g.view.Lease
}

// OnRefusal takes a peer's. Where each refuses the other, one reason will do.
func (g *Greeter) OnRefusal(p *view.Peer, m *clusterpb.Refusal) {
	if why := g.Refusal(p); why == "" || strings.HasPrefix(why, refusesUs) {
		g.refuse(p, refusesUs+m.Reason)
	}
}

// RefuseForeign refuses the member of another cluster. It tells it so, unless that has said the same.
func (g *Greeter) RefuseForeign(p *view.Peer, cluster uint64, answered bool) {
	g.refuse(p, fmt.Sprintf("it belongs to another cluster, %x, and this is %x; correct cluster.peers, or empty the data directory of the node that is wrong",
		cluster, g.view.Genesis.Cluster))
	if !answered {
		sendRefusal(p, "")
	}
}

// refuse logs a refusal if it is news, and each minute.
func (g *Greeter) refuse(p *view.Peer, why string) {
	r := g.refusals[p.Address]
	if r == nil {
		r = new(refusal)
		g.refusals[p.Address] = r
	}
	if r.line.Due(throttle.Pace{Period: time.Minute}, g.view.Now, why) {
		g.opts.Logger.Error("cannot be in a cluster with a peer", "address", p.Address, "reason", why)
	}
	r.why = why
	r.at = g.view.Now
}

func sendRefusal(p *view.Peer, why string) {
	p.Send(&clusterpb.Control{Refusal: &clusterpb.Refusal{Reason: why}})
}

// objection returns why a peer, by its last hello, cannot be in a cluster with this node, if it cannot.
func (g *Greeter) objection(p *view.Peer) string {
	state, h := &g.view.Layout, p.Hello
	if !g.view.InCluster() && h.Cluster != 0 {
		return "" // it is for the member to judge
	}
	if why := g.mismatch(h); why != "" {
		return why
	}
	if other := g.namesake(p); other != "" {
		return fmt.Sprintf("the nodes at %s and %s are both named %q; give each its own cluster.node_name", other, p.Address, h.Name)
	}
	there := state.Find(func(m *layout.Member) bool { return m.Address == p.Address })
	if there != nil && there.Name != h.Name && !state.IsMember(h.ID) {
		return fmt.Sprintf("%s is the address of the member %q; give %q that cluster.node_name to replace it, or first run holdfast cluster remove", p.Address, there.Name, h.Name)
	}
	if len(state.Members) >= config.MaxNodes && state.Named(h.Name) == nil {
		return fmt.Sprintf("the cluster has %d members, which is the most that it can; remove one", config.MaxNodes)
	}
	return ""
}

// mismatch returns how a node's settings or its build do not fit, if they do not.
func (g *Greeter) mismatch(h view.Hello) string {
	state, own := &g.view.Layout, g.Hello()
	switch {
	case h.ReplicaCount != own.ReplicaCount && h.ReplicaCount != state.ReplicaCount && state.Named(h.Name) == nil:
		return fmt.Sprintf("cluster.replica_count is %d on %q and %d on %q; make them the same", h.ReplicaCount, h.Name, own.ReplicaCount, own.Name)
	case h.Persistent != own.Persistent:
		return fmt.Sprintf("persistence.enabled is %t on %q and %t on %q; make them the same", h.Persistent, h.Name, own.Persistent, own.Name)
	case h.Lease != own.Lease:
		return fmt.Sprintf("cluster.failure_timeout is %v on %q and %v on %q; make them the same", h.Lease, h.Name, own.Lease, own.Name)
	case own.Cluster != 0:
		return Misfit(state.Version, h)
	case h.OldestVersion > own.Version:
		return Misfit(own.Version, h)
	case own.OldestVersion > h.Version:
		return Misfit(h.Version, own)
	case h.Founders != own.Founders:
		return fmt.Sprintf("cluster.peers is %s on %q and %s on %q; founders must list the same addresses", h.Founders, h.Name, own.Founders, own.Name)
	}
	return ""
}

// Misfit returns why a node's build cannot work at a cluster version, if it cannot.
func Misfit(version uint64, h view.Hello) string {
	switch {
	case h.Version < version:
		return fmt.Sprintf("%q is too old: the cluster is at version %d, and it knows up to version %d; upgrade it", h.Name, version, h.Version)
	case h.OldestVersion > version:
		return fmt.Sprintf("%q is too new: the cluster is at version %d, and it needs version %d; first upgrade every node to a release between", h.Name, version, h.OldestVersion)
	}
	return ""
}

// namesake returns the address of another running node that has a peer's name.
func (g *Greeter) namesake(p *view.Peer) string {
	v, name := g.view, p.Hello.Name
	if name == v.Self.Name && !v.IsSelf(p) {
		return v.Self.Address
	}
	if m := v.Layout.Named(name); m != nil && m.Epoch != 0 && m.Address != p.Address {
		return m.Address
	}
	for _, other := range v.Peers.All() {
		// Of two that ask for one place, the one that has it keeps it.
		asking := other != p && other.Hello.Name == name && other.HelloAt != 0 && v.Now-other.HelloAt < v.Lease
		if asking && (!v.InCluster() || v.Layout.IsMember(other.Hello.ID)) {
			return other.Address
		}
	}
	return ""
}
