package recovery

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
)

func TestThereIsNothingToRecoverWhileAMajorityIsLeft(t *testing.T) {
	n := viewtest.New(3, 2)
	var ledAt [layout.Groups]time.Duration
	for group := range ledAt {
		ledAt[group] = n.Now
	}
	n.Stop(2)
	if why := WhyNot(n.View, &ledAt); !strings.Contains(why, "nothing to recover") {
		t.Errorf("with two of three it says %q", why)
	}
	n.Stop(1)
	if why := WhyNot(n.View, &ledAt); why != "" {
		t.Errorf("with one of three it says %q", why)
	}
}

func TestASurvivorThatKnowsOfLaterMembersMustRecover(t *testing.T) {
	n := viewtest.New(5, 3)
	n.Stop(2, 3, 4)
	n.PeerAt(1).Heartbeat.Generation++
	if why := WhyNot(n.View, new([layout.Groups]time.Duration)); !strings.Contains(why, "run this there") {
		t.Errorf("it says %q", why)
	}
}

func TestEachShardStartsFromItsFurthestSurvivor(t *testing.T) {
	n := viewtest.New(5, 3)
	n.Stop(2, 3, 4)
	longer, later, led := n.LedBy(2), n.LedBy(3), n.LedBy(1)
	own, other := &n.PeerAt(0).Heartbeat.Replicas, &n.PeerAt(1).Heartbeat.Replicas
	other[longer].Last++
	other[later].Last++
	own[later].LastTerm++
	own[led].Last++

	plan, genesis := Plan(n.View)
	for group, want := range map[int]inspect.RecoveredShard{
		longer: {Number: longer, From: "n1", Outcome: inspect.ShardBehind},
		later:  {Number: later, From: "n0", Outcome: inspect.ShardBehind},
		led:    {Number: led, From: "n1", Outcome: inspect.ShardWhole},
	} {
		if got := plan.Shards[group]; got != want || genesis.InSlot(genesis.Placement[group][0]).Name != want.From {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if len(plan.Lost) != 3 || genesis.FirstTerm() <= viewtest.Term || genesis.LastEpoch < n.Layout.LastEpoch+unseenEpochs {
		t.Errorf("the plan is %+v, for %+v", plan, genesis)
	}
	own[longer].Last += 2
	if changed, _ := Plan(n.View); changed.ID == plan.ID {
		t.Error("another plan has the same id")
	}
}
