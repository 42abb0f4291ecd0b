// Package admission is how nodes come to be in one cluster, or learn why they cannot.
//
// A node that has no epoch says hello to every address that it knows. A member answers with a
// welcome, which holds the layout, and if it leads the control group, has the node admitted. If
// none of the founders belongs to a cluster, the one with the lowest address bootstraps it. A node
// that does not fit is told why, and both sides log that and show it in their status.
//
// Only the goroutine that steps the node may use a [Greeter].
package admission

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Options is what a [Greeter] is built from.
type Options struct {
	View       *view.View
	Founders   []string // their addresses, or any members', in order and once each
	Persistent bool
	// Refilling says that the node has had a cluster, and so must not bootstrap another.
	Refilling bool
	Logger    *slog.Logger
}

// Greeter says and answers hellos.
type Greeter struct {
	opts      Options
	view      *view.View
	greetings int
	memberAt  time.Duration       // when a frame last came from the member of some cluster
	refusals  map[string]*refusal // by address
}

// New returns one that has met nobody.
func New(opts Options) *Greeter {
	return &Greeter{opts: opts, view: opts.View, refusals: map[string]*refusal{}}
}

// Reset forgets the peers of a cluster that the node has left behind.
func (g *Greeter) Reset() { clear(g.refusals) }

// Alone reports whether the node lists only itself as a founder.
func (g *Greeter) Alone() bool { return slices.Equal(g.opts.Founders, []string{g.view.Self.Address}) }

// Hello returns the node's own.
func (g *Greeter) Hello() view.Hello {
	v := g.view
	return view.Hello{
		Cluster:       v.Genesis.Cluster,
		ID:            v.Self.ID,
		Name:          v.Self.Name,
		Settings:      v.Self.Settings,
		OldestVersion: layout.OldestVersion,
		Persistent:    g.opts.Persistent,
		Lease:         v.Lease,
		Founders:      strings.Join(g.opts.Founders, ","),
		Applied:       v.Control().Applied,
	}
}

// SawMember notes a frame from the member of some cluster.
func (g *Greeter) SawMember() { g.memberAt = g.view.Now }

// Greet says hello, and is due at each tick of a node that has no epoch. If it falls to this
// node to bootstrap the cluster, it returns the members.
func (g *Greeter) Greet() (founders []layout.Member) {
	v := g.view
	g.greetings++
	for _, address := range g.opts.Founders {
		v.Peers.Meet(address)
	}
	own := g.Hello()
	hello := &clusterpb.Control{Hello: own.Proto()}
	for _, p := range v.Peers.All() {
		if v.InCluster() || !v.IsSelf(p) {
			p.Send(hello)
		}
	}
	if v.InCluster() || g.opts.Refilling || len(g.opts.Founders) == 0 || g.opts.Founders[0] != v.Self.Address {
		return nil
	}
	// A founder may be the wiped member of a cluster that has grown, whose others will call.
	listening := g.Alone() && g.greetings < view.TicksPerLease
	called := g.memberAt != 0 && v.Now-g.memberAt < v.Lease
	founders, missing := g.Founders()
	if listening || called || len(missing) > 0 {
		return nil
	}
	return founders
}

// Founders returns those that have lately said that they belong to no cluster, and the addresses
// of the rest.
func (g *Greeter) Founders() (members []layout.Member, missing []string) {
	v := g.view
	for _, address := range g.opts.Founders {
		p := v.Peers.At(address)
		switch {
		case address == v.Self.Address:
			members = append(members, memberOf(g.Hello(), address))
		case p == nil || p.HelloAt == 0 || v.Now-p.HelloAt > v.Lease/2 || p.Hello.Cluster != 0 || g.Refusal(p) != "":
			missing = append(missing, address)
		default:
			members = append(members, memberOf(p.Hello, address))
		}
	}
	return members, missing
}

func memberOf(h view.Hello, address string) layout.Member {
	return layout.Member{Name: h.Name, Address: address, ID: h.ID, Settings: h.Settings}
}

// OnHello answers one. It returns the record that would let the node in, if it needs one.
func (g *Greeter) OnHello(p *view.Peer, h view.Hello) (record []byte) {
	v := g.view
	p.Hello = h
	p.HelloAt = v.Now
	// It has been a member, and this node knows all that it does, and that it is none now.
	if h.Applied != 0 && h.Applied <= v.Control().Applied && !v.Layout.IsMember(h.ID) {
		if voters, _ := v.Groups.Members(layout.ControlGroup); !slices.Contains(voters, h.ID) {
			p.Send(&clusterpb.Control{Fence: &clusterpb.Fence{Id: h.ID}})
		}
		return nil
	}
	if why := g.objection(p); why != "" {
		g.refuse(p, why)
		sendRefusal(p, why)
		return nil
	}
	if !v.InCluster() {
		return nil
	}
	isNew := h.Applied == 0
	if isNew {
		g.Welcome(p, h.ID)
	}
	m := v.Layout.Named(h.Name)
	switch {
	case h.Cluster == 0:
	case m == nil && isNew:
		return v.Layout.AdmitRecord(memberOf(h, p.Address))
	case m == nil || m.Epoch != 0:
	case m.ID != h.ID && isNew, m.ID == h.ID && m.Address != p.Address: // it is back empty, or has moved
		return layout.ReplaceRecord(m, h.ID, p.Address)
	}
	return nil
}

// Welcome tells the node with a Raft id of the cluster. A founder needs the very state that it
// starts from.
func (g *Greeter) Welcome(p *view.Peer, id uint64) {
	v := g.view
	if v.Genesis.Revision == 0 && v.Genesis.IsMember(id) && v.Layout.IsMember(id) {
		p.Send(welcome(&v.Genesis))
	} else {
		p.Send(welcome(&v.Layout))
	}
}

// WelcomeAll tells every peer of a cluster that this node has just bootstrapped or recovered.
func (g *Greeter) WelcomeAll() {
	for _, p := range g.view.Peers.All() {
		p.Send(welcome(&g.view.Genesis))
	}
}

func welcome(s *layout.State) *clusterpb.Control {
	return &clusterpb.Control{Welcome: &clusterpb.Welcome{Layout: s.Append(nil)}}
}

// ReadWelcome returns the layout in one.
func ReadWelcome(m *clusterpb.Welcome) (layout.State, error) {
	d := store.NewDecoder(m.Layout)
	state := layout.Decode(&d)
	return state, d.Err()
}
