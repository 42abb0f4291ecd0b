package admission

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
)

func newGreeter(n *viewtest.Node) *Greeter {
	return New(Options{View: n.View, Founders: []string{"n0", "n1", "n2"}, Persistent: true, Logger: n.Logger})
}

// newcomer returns the hello of a node that fits, and has been welcomed.
func newcomer(g *Greeter, name string, id uint64) view.Hello {
	h := g.Hello()
	h.Name = name
	h.ID = id
	h.Applied = 0
	return h
}

func TestANodeThatFitsIsWelcomedAndAdmitted(t *testing.T) {
	n := viewtest.New(3, 2)
	g := newGreeter(n)
	n.Apply(g.OnHello(n.Peers.Meet("n3"), newcomer(g, "n3", 99)))
	state, err := ReadWelcome(n.Told("n3").Welcome)
	if err != nil || state.Cluster != n.Genesis.Cluster || n.Layout.WithID(99).Address != "n3" {
		t.Errorf("it is told of %+v: %v", state, err)
	}
}

func TestANodeThatDoesNotFitIsToldWhy(t *testing.T) {
	for want, spoil := range map[string]func(*view.Hello){
		"cluster.replica_count is 3":   func(h *view.Hello) { h.ReplicaCount = 3 },
		"persistence.enabled is false": func(h *view.Hello) { h.Persistent = false },
		"cluster.failure_timeout is":   func(h *view.Hello) { h.Lease++ },
		"too old":                      func(h *view.Hello) { h.Version-- },
		"too new":                      func(h *view.Hello) { h.OldestVersion = h.Version + 1 },
		"both named":                   func(h *view.Hello) { h.Name = "n1" },
	} {
		n := viewtest.New(3, 2)
		g, p := newGreeter(n), n.Peers.Meet("n3")
		h := newcomer(g, "n3", 99)
		spoil(&h)
		g.OnHello(p, h)
		record := g.OnHello(p, h)
		told := n.Told("n3")
		if record != nil || told.Welcome != nil || !strings.Contains(told.Refusal.GetReason(), want) || n.Logged(want) != 1 {
			t.Errorf("%s: it is told %v, which is logged %d times", want, told, n.Logged(want))
		}
		n.Pass(viewtest.Lease)
		if why := g.Refusal(p); why != "" {
			t.Errorf("%q does not lapse", why)
		}
	}
}

func TestAMemberThatIsBackEmptyTakesItsPlaceOnceItIsExpelled(t *testing.T) {
	n := viewtest.New(3, 2)
	g := newGreeter(n)
	former := newcomer(g, "n1", n.MemberAt(1).ID)
	former.Applied = 1
	if g.OnHello(n.PeerAt(1), newcomer(g, "n1", 99)) != nil {
		t.Error("it replaces a member that may hold a lease")
	}
	n.Apply(layout.ExpelRecord(n.MemberAt(1)))
	n.Apply(g.OnHello(n.PeerAt(1), newcomer(g, "n1", 99)))
	if n.MemberAt(1).ID != 99 {
		t.Errorf("the member is %+v", n.MemberAt(1))
	}

	g.OnHello(n.PeerAt(1), former)
	if n.Told("n1").Fence != nil {
		t.Error("its former self is fenced while it has a vote")
	}
	n.Raft.Voters[layout.ControlGroup] = n.Layout.Voters(layout.ControlGroup)
	g.OnHello(n.PeerAt(1), former)
	if n.Told("n1").Fence.GetId() != former.ID {
		t.Error("its former self is not fenced")
	}
}

func TestTheFirstFounderBootstrapsOnceAllAreNewAndNoMemberCalls(t *testing.T) {
	n := viewtest.New(3, 2)
	n.Genesis = layout.State{}
	n.Layout = layout.State{}
	g := newGreeter(n)
	greetFrom := func(slots ...int) int {
		for _, slot := range slots {
			g.OnHello(n.PeerAt(slot), newcomer(g, n.PeerAt(slot).Address, uint64(slot+1)))
		}
		return len(g.Greet())
	}
	if greetFrom(1) != 0 {
		t.Error("it does not wait for the third")
	}
	g.SawMember()
	if greetFrom(1, 2) != 0 {
		t.Error("it founds a second cluster")
	}
	n.Pass(viewtest.Lease)
	if got := greetFrom(1, 2); got != 3 {
		t.Errorf("it bootstraps with %d members", got)
	}
}
