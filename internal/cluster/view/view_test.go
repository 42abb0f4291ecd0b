package view_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/viewtest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func fullHeartbeat() view.Heartbeat {
	h := view.Heartbeat{
		Nonce: 1, Sent: 2, Epoch: 3, GaveUp: 4, AsksToJoin: true, Joins: 5,
		Settings:  layout.Settings{Zone: "east\xff", Version: 6, ReplicaCount: 7},
		LastEpoch: 8, Generation: 9, Replanning: true, Serving: true, Stopping: true, WantsTicket: true, OwedBytes: 10,
		Facts:  view.Vector{11: 12, 13: 14},
		Health: view.Health{Room: view.Room{Free: -15, Reserve: 16}, Behind: true, Short: true, Slow: true, Resting: 17, Halted: 18, Sizes: make([]int64, shard.Count)},
		Clocks: view.Clocks{Time: 19, Wall: 20, Follows: true, Era: 21, WantsCommit: true},
		Faults: []inspect.Fault{{Kind: "a", Cause: "b", Remedy: "c"}},
	}
	h.Replicas[layout.ControlGroup] = view.Replica{
		Term: 22, Role: view.Serving, Cleared: 23, Applied: 24, Last: 25, LastTerm: 26, Voters: 27, Learners: 28, Strangers: 29, Following: 30,
	}
	return h
}

func readHeartbeat(encoded []byte) (view.Heartbeat, error) {
	var m clusterpb.Heartbeat
	if err := clusterpb.Decode(encoded, &m); err != nil {
		return view.Heartbeat{}, err
	}
	return view.ReadHeartbeat(&m)
}

func TestAHeartbeatCrossesWhole(t *testing.T) {
	sent := fullHeartbeat()
	if got, err := readHeartbeat(clusterpb.Append(nil, sent.Proto())); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("it arrives as %+v: %v", got, err)
	}
}

func TestAnImpossibleHeartbeatIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(*clusterpb.Heartbeat){
		"too few replicas":     func(m *clusterpb.Heartbeat) { m.Replicas = m.Replicas[1:] },
		"an unknown role":      func(m *clusterpb.Heartbeat) { m.Replicas[0].Role = 9 },
		"a host of strangers":  func(m *clusterpb.Heartbeat) { m.Replicas[0].Strangers = math.MaxUint32 },
		"no settings":          func(m *clusterpb.Heartbeat) { m.Settings = nil },
		"too few sizes":        func(m *clusterpb.Heartbeat) { m.Health.Sizes = []int64{1} },
		"a writer with no seq": func(m *clusterpb.Heartbeat) { m.Facts.Seqs = nil },
		"too many bytes":       func(m *clusterpb.Heartbeat) { m.Settings.Zone = strings.Repeat("x", 1<<20) },
	} {
		h := fullHeartbeat()
		m := h.Proto()
		spoil(m)
		if _, err := readHeartbeat(clusterpb.Append(nil, m)); !errors.Is(err, store.ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnyFaultsFitInAHeartbeat(t *testing.T) {
	h, long := fullHeartbeat(), "x"+strings.Repeat("é", 10_000)
	h.Faults = slices.Repeat([]inspect.Fault{{Kind: long, Cause: long, Remedy: long}}, 1000)
	got, err := readHeartbeat(clusterpb.Append(nil, h.Proto()))
	if err != nil || len(got.Faults) != 32 || got.Faults[0].Cause != long[:511] {
		t.Errorf("%d faults arrive: %v", len(got.Faults), err)
	}
}

func FuzzHeartbeat(f *testing.F) {
	h := fullHeartbeat()
	f.Add(clusterpb.Append(nil, h.Proto()))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		first, err := readHeartbeat(encoded)
		if err != nil {
			return
		}
		if again, err := readHeartbeat(clusterpb.Append(nil, first.Proto())); err != nil || !reflect.DeepEqual(again, first) {
			t.Errorf("%+v is read back as %+v: %v", first, again, err)
		}
	})
}

func TestAHeartbeatThatWasOvertakenIsDropped(t *testing.T) {
	n := viewtest.New(3, 2)
	p := n.PeerAt(1)
	for _, c := range []struct {
		name string
		h    view.Heartbeat
		kept bool
	}{
		{name: "a later one", h: view.Heartbeat{Nonce: 100, Joins: 1, Sent: 5}, kept: true},
		{name: "an earlier one", h: view.Heartbeat{Nonce: 100, Joins: 1, Sent: 4}},
		{name: "that of a new process", h: view.Heartbeat{Nonce: 101, Joins: 2, Sent: 1}, kept: true},
		{name: "that of the process before", h: view.Heartbeat{Nonce: 100, Joins: 1, Sent: 6}},
	} {
		if n.Hear(p, &c.h) != c.kept {
			t.Errorf("%s is kept: %t", c.name, !c.kept)
		}
	}
}

func TestAMemberThatComesBackEmptyIsNotHeard(t *testing.T) {
	n := viewtest.New(3, 2)
	n.Identify(n.PeerAt(1), 99)
	n.Hear(n.PeerAt(1), &view.Heartbeat{Nonce: 5})
	if n.Hears(n.MemberAt(1)) || !n.Hears(n.MemberAt(2)) {
		t.Error("a new node passes for the member at its address")
	}
}

func TestAReplicaTakesPartUntilItHasLaggedForALease(t *testing.T) {
	n := viewtest.New(3, 2)
	n.PeerAt(0).Heartbeat.Replicas[0].Applied++
	n.PeerAt(1).Heartbeat.Replicas[0].Applied++
	n.Pass(viewtest.Lease / 4)
	if got := n.TakingPart(0).Count(); got != 3 {
		t.Errorf("%d take part at first", got)
	}
	n.Pass(viewtest.Lease)
	n.PeerAt(1).Heartbeat.Health.Resting.Set(0, true)
	if got := n.TakingPart(0); got != layout.Only(n.Member()) || n.Quorum(0) != 2 {
		t.Errorf("%b take part, and it needs %d", got, n.Quorum(0))
	}
}
