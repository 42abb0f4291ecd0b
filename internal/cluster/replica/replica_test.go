package replica

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// hub notes what it is told of one shard, and stands in for what it has proposed.
type hub struct {
	group               int
	term, server        uint64
	draining, retaining bool
}

func (h *hub) Serve(group int, term uint64) {
	if group == h.group {
		h.term = term
	}
}

func (h *hub) Depose(group int) { h.Serve(group, 0) }

func (h *hub) Locate(group int, epoch, _ uint64) {
	if group == h.group {
		h.server = epoch
	}
}

func (*hub) BeginTerm(int, uint64)      {}
func (*hub) EndTerm(int)                {}
func (h *hub) Draining(group int) bool  { return group == h.group && h.draining }
func (h *hub) Retaining(group int) bool { return group == h.group && h.retaining }

func newTerms() (n *viewtest.Node, h *hub, terms *Terms, review func() string) {
	n = viewtest.New(3, 2)
	h = &hub{group: n.LedBy(0)}
	terms = NewTerms(n.View, NewSteering(n.View, nil, func() bool { return false }), h, h)
	return n, h, terms, func() string {
		n.Due.Review = true
		return terms.Review()
	}
}

func TestALeaderServesOnlyOnceEveryMemberHasLetGo(t *testing.T) {
	n, h, _, review := newTerms()
	other := &n.PeerAt(2).Heartbeat
	other.Replicas[h.group].Cleared--
	review()
	if h.term != 0 {
		t.Fatal("it serves while another may still")
	}
	other.Replicas[h.group].Cleared++
	other.Replicas[layout.ControlGroup].Applied--
	review()
	if h.term != 0 {
		t.Fatal("it serves while another may not know of an expulsion")
	}
	other.Replicas[layout.ControlGroup].Applied++
	review()
	if h.term != viewtest.Term || h.server != n.Self.Epoch {
		t.Errorf("the hub has %+v", h)
	}
}

func TestARetainedMessageKeepsATermFromBeingClearedUntilTheEpochEnds(t *testing.T) {
	for _, retaining := range []bool{false, true} {
		n, h, terms, review := newTerms()
		review()
		h.draining = true
		h.retaining = retaining
		terms.SawTerm(h.group, viewtest.Term+1, n.PeerAt(1))
		cleared := func() bool { return terms.describe(h.group).Cleared > viewtest.Term }
		review()
		if h.term != 0 || h.server != 0 || cleared() {
			t.Fatalf("after a later term the hub has %+v, and it is cleared: %t", h, cleared())
		}
		n.Pass(3 * viewtest.Lease)
		if leave := review(); cleared() == retaining || (leave != "") != retaining {
			t.Errorf("retaining: %t; cleared: %t; it leaves because %q", retaining, cleared(), leave)
		}
	}
}

func TestWhoShouldLead(t *testing.T) {
	const stays = -1
	for name, c := range map[string]struct {
		change func(n *viewtest.Node, second, third *view.Heartbeat)
		unfit  bool
		want   int // its place in the placement
	}{
		"all are well": {want: stays},
		"it is unfit":  {unfit: true, want: 1},
		"all are unfit": {unfit: true, want: stays, change: func(_ *viewtest.Node, second, third *view.Heartbeat) {
			second.Health.Slow, third.Health.Short = true, true
		}},
		"it is drained": {want: 1, change: func(n *viewtest.Node, _, _ *view.Heartbeat) { n.Member().Desired = layout.Drained }},
		"it stops, as does the second": {want: 2, change: func(n *viewtest.Node, second, _ *view.Heartbeat) {
			n.Self.StoppingSince, second.Stopping = 1, true
		}},
		"it stops, and only one that is unfit is left": {want: 2, change: func(n *viewtest.Node, second, third *view.Heartbeat) {
			n.Self.StoppingSince, second.Serving, third.Health.Slow = 1, false, true
		}},
	} {
		n := viewtest.New(3, 2)
		group := n.LedBy(0)
		slots := n.Layout.Placement[group]
		if c.change != nil {
			c.change(n, &n.PeerAt(slots[1]).Heartbeat, &n.PeerAt(slots[2]).Heartbeat)
		}
		var want uint64
		if c.want != stays {
			want = n.MemberAt(slots[c.want]).ID
		}
		if got := NewSteering(n.View, nil, func() bool { return c.unfit }).betterLeader(group); got != want {
			t.Errorf("%s: it offers the lead to %d, want %d", name, got, want)
		}
	}
}

func newApplier(n *viewtest.Node, halting func(int)) *Applier {
	return NewApplier(ApplierOptions{View: n.View, Memory: &store.Memory{Limit: 1 << 20}, Halting: halting, Logger: n.Logger})
}

func TestAnEntryThatFailsHaltsOnlyItsShardUntilASnapshotIsInstalled(t *testing.T) {
	n, deposed := viewtest.New(3, 2), -1
	a := newApplier(n, func(group int) { deposed = group })
	entry := shard.Origin{Version: shard.Version, Epoch: 20, Number: 1}.Append(nil)
	if _, err := a.ApplyEntry(3, 1, append(slices.Clip(entry), 0xff), 0); !errors.Is(err, raftgroup.ErrHalted) {
		t.Fatalf("got %v", err)
	}
	if last, err := a.ApplyEntry(4, 1, entry, 0); err != nil || last.Number != 1 {
		t.Errorf("another shard is at %+v: %v", last, err)
	}
	if faults := a.Faults(); deposed != 3 || a.Halted() != 1<<3 || len(faults) != 1 || !strings.Contains(faults[0].Cause, "shard 3 has halted at entry 11") {
		t.Errorf("shard %d is deposed, %b have halted, and the faults are %v", deposed, a.Halted(), faults)
	}
	a.Wipe(3)
	a.Installed(3)
	if a.Halted() != 0 || a.Faults() != nil || a.Repairs() != 1 {
		t.Errorf("after a snapshot the faults are %v", a.Faults())
	}
}

func TestAReplicaIsGivenUpOnlyOnceItsGroupIsPastIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(leader, follower *view.Replica)
		want   bool
	}{
		"it has moved":                    {change: func(_, _ *view.Replica) {}, want: true},
		"the leader still counts it":      {change: func(leader, _ *view.Replica) { leader.Learners = 1 }},
		"the leader's word is older":      {change: func(leader, _ *view.Replica) { leader.Applied-- }},
		"a voter does not know it's gone": {change: func(_, follower *view.Replica) { follower.Voters |= 1 }},
	} {
		n := viewtest.New(4, 2)
		group := slices.IndexFunc(n.Layout.Placement[:], func(slots []int) bool { return !slices.Contains(slots, 0) })
		slots := n.Layout.Placement[group]
		n.Raft.Statuses[group] = raftgroup.Status{Hosted: true, Last: viewtest.Applied, LastTerm: viewtest.Term}
		c.change(&n.PeerAt(slots[0]).Heartbeat.Replicas[group], &n.PeerAt(slots[1]).Heartbeat.Replicas[group])
		if got := NewCollector(newApplier(n, nil), nil).hasMoved(group); got != c.want {
			t.Errorf("%s: it is given up: %t", name, got)
		}
	}
}
