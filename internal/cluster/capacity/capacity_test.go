package capacity

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const reserve = 1 << 20

// node is a member with its store, its journal and its Raft groups.
type node struct {
	*viewtest.Node
	raftgroup.Journal // nil: it is never called
	monitor           *Monitor

	free     int64
	syncTime time.Duration
	resting  view.Shards
}

func (n *node) Room() (int64, int64)      { return n.free, reserve }
func (*node) Behind() bool                { return false }
func (n *node) Rest(group int, rest bool) { n.resting.Set(group, rest) }
func (*node) Drop(int) error              { return nil }
func (*node) Pulling(int) bool            { return false }
func (n *node) WriteNothing() error       { return nil }

func (n *node) sync() {
	n.monitor.BeginSync()
	n.Pass(n.syncTime)
	n.monitor.EndSync(n.Now)
}

func newNode(members int) *node {
	n := &node{Node: viewtest.New(members, 2), free: 1 << 30}
	sizes := func() (sizes [shard.Count]int64) {
		sizes[0] = 100
		return sizes
	}
	n.monitor = New(Options{View: n.View, Raft: n, Sizes: sizes, Logger: n.Logger})
	n.monitor.Start(n, n, func() time.Duration { return n.Now })
	return n
}

// tick is a tick, and the heartbeat that follows.
func (n *node) tick() Verdict {
	n.Pass(n.Tick())
	verdict := n.monitor.Tick()
	n.PeerAt(0).Heartbeat.Health = n.monitor.Health()
	return verdict
}

func TestANodeWithNoRoomRestsOnlyWhereTheOthersAreEnough(t *testing.T) {
	for members, rests := range map[int]bool{2: false, 3: true} {
		n := newNode(members)
		n.free = reserve/2 - 1
		if !n.monitor.RanOut() || !n.tick().Changed || len(n.monitor.Faults()) != 1 {
			t.Fatalf("%d members: it does not notice", members)
		}
		if n.resting.Has(n.LedBy(1)) != rests || n.resting.Has(n.LedBy(0)) {
			t.Errorf("%d members: the shards %b rest", members, n.resting)
		}
		n.free = reserve
		if n.tick().Changed {
			t.Errorf("%d members: it goes on before it has its reserve again", members)
		}
		n.free++
		if !n.tick().Changed || n.resting != 0 {
			t.Errorf("%d members: it does not go on", members)
		}
	}
}

func TestPublishersGoByTheMembersThatAreNeeded(t *testing.T) {
	n := newNode(3)
	for _, c := range []struct{ second, third, want int64 }{
		{second: 1 << 29, third: 1 << 21, want: 1 << 29},
		{second: 1 << 22, third: 1 << 23, want: 1 << 23},
	} {
		n.PeerAt(1).Heartbeat.Health.Room.Free = c.second
		n.PeerAt(2).Heartbeat.Health.Room.Free = c.third
		n.tick()
		if free, _ := n.monitor.Budget.Room(); free != c.want {
			t.Errorf("%+v: the room is %d", c, free)
		}
	}
}

func TestASlowNodeStandsAsideUnlessAllAre(t *testing.T) {
	for _, allSlow := range []bool{false, true} {
		n := newNode(3)
		n.PeerAt(1).Heartbeat.Health.Slow = allSlow
		n.PeerAt(2).Heartbeat.Health.Slow = allSlow
		n.syncTime = time.Second
		var verdict Verdict
		for range 6 {
			n.sync()
			verdict = n.tick()
		}
		if !n.monitor.Unfit() || (verdict.Leave == "its disk takes 1s to sync") == allSlow {
			t.Errorf("all are slow: %t; the verdict is %+v", allSlow, verdict)
		}
		n.Pass(calm)
		if verdict := n.tick(); verdict != (Verdict{Changed: true}) || n.monitor.Unfit() {
			t.Errorf("once it is quick the verdict is %+v", verdict)
		}
	}
}

func TestOneLongSyncIsNoSlowDisk(t *testing.T) {
	n := newNode(3)
	n.syncTime = time.Minute
	n.sync()
	if n.tick().Changed {
		t.Error("a process that stood still is taken for slow")
	}
}

func TestASyncThatNeverEndsIsASlowDisk(t *testing.T) {
	n := newNode(3)
	n.monitor.BeginSync()
	for began := n.Now; n.Now-began < 2*tolerance; {
		n.tick()
	}
	if !n.monitor.Unfit() {
		t.Error("it is not noticed")
	}
}

func TestASnapshotFitsInWhatIsFreeAndWhatItReplaces(t *testing.T) {
	n := newNode(3)
	n.free = 1000
	fit := &n.monitor.Fit
	if !fit.Fits(0, 1100) || fit.Fits(0, 1101) || len(n.monitor.Faults()) != 1 {
		t.Errorf("the faults are %v", n.monitor.Faults())
	}
	n.Pass(shortfallLasts)
	if faults := n.monitor.Faults(); faults != nil {
		t.Errorf("once it has stopped asking the faults are %v", faults)
	}
}
