package refill

import (
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// withoutTheThird returns a cluster that has expelled n2, and has other leaders for its shards.
func withoutTheThird() *viewtest.Node {
	n := viewtest.New(3, 2)
	n.Stop(2)
	n.Apply(layout.ExpelRecord(n.MemberAt(2)))
	for group := range shard.Count {
		if n.LeaderOf(group) == n.PeerAt(2) {
			n.SawTerm(group, viewtest.Term, n.PeerAt(1))
			n.PeerAt(1).Heartbeat.Replicas[group].Role = view.Leading
		}
	}
	return n
}

func TestAStoreIsSparedOnlyOnceEveryGroupDoesWithoutIt(t *testing.T) {
	for want, change := range map[string]func(*viewtest.Node, *clusterpb.RefillRequest){
		"":                         func(*viewtest.Node, *clusterpb.RefillRequest) {},
		"has no member":            func(_ *viewtest.Node, r *clusterpb.RefillRequest) { r.Name = "n1" },
		"has yet to hear":          func(_ *viewtest.Node, r *clusterpb.RefillRequest) { r.FencedId = 3 },
		"too old":                  func(_ *viewtest.Node, r *clusterpb.RefillRequest) { r.Version-- },
		"being removed":            func(n *viewtest.Node, _ *clusterpb.RefillRequest) { n.MemberAt(2).Desired = layout.Leaving },
		"yet to expel it":          func(n *viewtest.Node, _ *clusterpb.RefillRequest) { n.MemberAt(2).Epoch = 99 },
		"members have no majority": func(n *viewtest.Node, _ *clusterpb.RefillRequest) { n.Stop(1) },
		"1 of 16 shards have no maj": func(n *viewtest.Node, _ *clusterpb.RefillRequest) {
			n.PeerAt(1).Heartbeat.Replicas[n.LedBy(0)].LastTerm = 0
		},
		"holds no lease": func(n *viewtest.Node, _ *clusterpb.RefillRequest) { n.Self.LeasedUntil = 0 },
	} {
		n, request := withoutTheThird(), &clusterpb.RefillRequest{Process: 5, Name: "n2", Version: shard.Version}
		judge := NewJudge(n.View)
		judge.OnRequest(n.PeerAt(2), request)
		n.Pass(n.Tick())
		change(n, request)
		judge.OnRequest(n.PeerAt(2), request)
		reply := n.Told("n2").RefillReply
		if reply.GetProcess() != 5 || !strings.Contains(reply.Refusal, want) || want == "" && reply.Refusal != "" {
			t.Errorf("got %v, want %q", reply, want)
		}
	}
}

func TestAMemberThatStoppedWithTheDamagedOneDoesNotCountAsAHolder(t *testing.T) {
	n, request := withoutTheThird(), &clusterpb.RefillRequest{Process: 5, Name: "n2", Version: shard.Version}
	judge, lastHeard := NewJudge(n.View), n.Now
	for !n.PeerAt(1).Silent() {
		judge.OnRequest(n.PeerAt(2), request)
		if reply := n.Told("n2").GetRefillReply(); reply != nil {
			t.Fatalf("%v after n1 was last heard, the reply is %v", n.Now-lastHeard, reply)
		}
		n.Pass(n.Tick())
		n.PeerAt(1).HeardAt = lastHeard
	}
	judge.OnRequest(n.PeerAt(2), request)
	if reply := n.Told("n2").GetRefillReply(); !strings.Contains(reply.GetRefusal(), "no majority") {
		t.Errorf("once n1 is missed, the reply is %v", reply)
	}
}

func TestANodeGivesUpItsStoreOnlyOnAnAnswerToItsOwnRequest(t *testing.T) {
	n := viewtest.New(3, 2)
	standing := Standing{Persistent: true}
	r := NewRequester(Options{View: n.View, Process: 5, Standing: func() Standing { return standing }, Logger: n.Logger})
	r.OnReply(&clusterpb.RefillReply{Process: 5})
	if r.Spared() != nil || r.Wanted() {
		t.Fatal("a node that is well gives its store up")
	}
	standing.Failure = store.ErrDamaged
	if !r.Ask() || n.Told("n1").RefillRequest.GetName() != "n0" {
		t.Fatal("it does not ask")
	}
	r.OnReply(&clusterpb.RefillReply{Process: 4})
	r.OnReply(&clusterpb.RefillReply{Process: 5, Refusal: "not yet"})
	if r.Spared() != nil || !strings.HasSuffix(r.Faults()[0].Remedy, "but not yet") {
		t.Fatalf("it is spared as %+v, with the faults %v", r.Spared(), r.Faults())
	}
	r.OnReply(&clusterpb.RefillReply{Process: 5, Cluster: 7})
	if spared := r.Spared(); spared == nil || spared.Cluster != 7 {
		t.Errorf("it is spared as %+v", spared)
	}
}
