package gossip

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

func newSpreader() (*viewtest.Node, *Spreader) {
	n := viewtest.New(3, 2)
	s := NewStore(StoreOptions{Changed: func(Writer, *shard.Fact) {}, Links: LinksOf(n.View), Logger: n.Logger, Tombstones: 8})
	return n, NewSpreader(n.View, s, func() uint64 { return 0 })
}

var firstFact = []*shard.Fact{{Seq: 1}}

func TestAReplicaThatKeepsUpIsNotBroadcastTo(t *testing.T) {
	n, s := newSpreader()
	n.PeerAt(2).Heartbeat.Health.Resting.Set(writer, true)
	s.Broadcast(writer, firstFact, []uint64{1, 2, 3})
	if applying, resting := n.Sent("n1", transport.KindFacts), n.Sent("n2", transport.KindFacts); len(applying) != 0 || len(resting) != 1 {
		t.Errorf("one that applies is sent %d, and one that rests %d", len(applying), len(resting))
	}
}

func TestAFactIsEverywhereOnceEachMemberHasItOrIsExpelled(t *testing.T) {
	n, s := newSpreader()
	s.store.Add(writer, firstFact)
	held := &clusterpb.FactsHeld{Epoch: n.MemberAt(1).Epoch, Facts: s.store.Vector().Proto()}
	for _, slot := range []int{1, 2} { // which for the second is another's epoch
		if err := s.OnHeld(n.PeerAt(slot), held); err != nil {
			t.Fatal(err)
		}
	}
	if s.Everywhere(writer, 1) {
		t.Error("it is everywhere without one member")
	}
	n.Apply(layout.ExpelRecord(n.MemberAt(2)))
	if !s.Everywhere(writer, 1) {
		t.Error("it waits for a member that is expelled")
	}
}

func TestANodeCatchesUpWithWhatEachMemberHadWhenItHeardOfTheJoin(t *testing.T) {
	n, s := newSpreader()
	late := &n.PeerAt(2).Heartbeat
	late.LastEpoch = n.Self.Epoch - 1
	if s.CaughtUp() {
		t.Fatal("it has caught up with a member that does not know of it")
	}
	late.LastEpoch++
	late.Facts[writer] = 1
	if s.CaughtUp() || !s.Copying() {
		t.Fatal("it has caught up without a fact")
	}
	s.PullToJoin()
	if len(n.Sent("n2", transport.KindFactsPull)) != 1 {
		t.Error("it does not pull from the member that has it")
	}
	late.Facts[writer] = 100
	s.store.Add(writer, firstFact)
	if !s.CaughtUp() {
		t.Error("it waits for what came after")
	}
}
