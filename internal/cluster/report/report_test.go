package report

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

func describe(n *viewtest.Node) *Report {
	self := Node{View: n.View, Outside: func(*layout.Member) []inspect.Fault { return nil }}
	for group := range shard.Count {
		self.Servers[group] = n.MemberAt(n.Layout.Placement[group][0]).Epoch
	}
	return self.Report()
}

func TestAClusterIsHealthyOnlyWithNothingToSay(t *testing.T) {
	if c := describe(viewtest.New(3, 2)).Cluster; !c.Healthy || len(c.Problems) > 0 || c.ControlLeader != "n0" || c.Copies != 2 {
		t.Errorf("one that is well is %+v", c)
	}
	for want, spoil := range map[string]func(*viewtest.Node){
		"n2 is down": func(n *viewtest.Node) { n.Stop(2) },
		"n1: it creaks; oil it": func(n *viewtest.Node) {
			n.PeerAt(1).Heartbeat.Faults = []inspect.Fault{{Cause: "it creaks", Remedy: "oil it"}}
		},
		"1 of 16 shards are short":       func(n *viewtest.Node) { n.PeerAt(0).Heartbeat.Replicas[n.LedBy(0)].Following = 0b011 },
		"1 of 16 shards have fewer than": func(n *viewtest.Node) { n.PeerAt(0).Heartbeat.Replicas[n.LedBy(0)].Following = 0b001 },
	} {
		n := viewtest.New(3, 2)
		spoil(n)
		if c := describe(n).Cluster; c.Healthy || !strings.Contains(strings.Join(c.Problems, "\n"), want) {
			t.Errorf("%s: it is healthy: %t, with the problems %q", want, c.Healthy, c.Problems)
		}
	}
}

func TestWhetherANodeMayStop(t *testing.T) {
	for name, c := range map[string]struct {
		members int
		change  func(*viewtest.Node)
		want    string
	}{
		"all are well":     {members: 3, change: func(*viewtest.Node) {}, want: "safe: every shard"},
		"it is one of two": {members: 2, change: func(*viewtest.Node) {}, want: "safe, with downtime"},
		"another has an earlier ticket": {members: 3, want: "not safe: it is needed while n1 is about to stop", change: func(n *viewtest.Node) {
			n.Apply(layout.TicketRecord(n.MemberAt(1), true), layout.TicketRecord(n.Member(), true))
		}},
		"another has a later one": {members: 3, want: "safe: every shard", change: func(n *viewtest.Node) {
			n.Apply(layout.TicketRecord(n.Member(), true), layout.TicketRecord(n.MemberAt(1), true))
		}},
		"another is mending": {members: 3, want: "not safe: n2 has damaged messages", change: func(n *viewtest.Node) {
			n.PeerAt(2).Heartbeat.Faults = []inspect.Fault{{Kind: inspect.FaultDamaged}}
		}},
		"a leader is down":      {members: 3, change: func(n *viewtest.Node) { n.Stop(2) }, want: "not safe: some shards are changing"},
		"its lease has run out": {members: 3, change: func(n *viewtest.Node) { n.Self.LeasedUntil = 0 }, want: "not safe: n0 cannot tell"},
	} {
		n := viewtest.New(c.members, 2)
		c.change(n)
		if got := describe(n).Cluster.Stop.String(); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: it says %q", name, got)
		}
	}
}

func TestReplicationIsLoggedFromAMoveUntilAllKeepUp(t *testing.T) {
	n := viewtest.New(3, 2)
	r := NewReplication(n.View, func() uint64 { return 0 }, n.Logger)
	led := &n.PeerAt(1).Heartbeat.Replicas[n.LedBy(1)]
	expect := func(when string, inProgress bool) {
		t.Helper()
		n.Pass(progressPace.Period)
		r.Tick()
		if r.Remaining().InProgress != inProgress {
			t.Errorf("%s, what remains is %+v", when, r.Remaining())
		}
	}
	led.Following = 0b011
	expect("with a voter a little behind", false)
	led.Strangers = 1
	expect("in a move", true)
	led.Strangers = 0
	expect("with a voter behind after that", true)
	led.Following = 0b111
	expect("at the end", false)
	for _, line := range []string{"replication started", "replication in progress", "replication finished"} {
		if n.Logged(line) != 1 {
			t.Errorf("%q is logged %d times", line, n.Logged(line))
		}
	}
}
