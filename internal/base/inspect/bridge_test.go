package inspect

import (
	"slices"
	"testing"
)

func TestMergeBridges(t *testing.T) {
	once := Bridge{Name: "b", State: BridgeStandby, Connections: 1, Out: BridgeTraffic{1, 2, 3}, LastError: "old"}
	now := Bridge{Name: "b", State: BridgeUp, Connections: 2, Queued: 7, Out: BridgeTraffic{10, 0, 0}}
	nowhere := Bridge{Name: "a", State: BridgeStandby}
	want := []Bridge{nowhere, {Name: "b", State: BridgeUp, Node: "two", Connections: 3, Queued: 7, Out: BridgeTraffic{11, 2, 3}}}
	one, two := []Bridge{once}, []Bridge{nowhere, now}
	for _, got := range [][]Bridge{
		MergeBridges(MergeBridges(nil, one, "one"), two, "two"),
		MergeBridges(MergeBridges(nil, two, "two"), one, "one"),
	} {
		if !slices.Equal(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
