package tally

import (
	"slices"
	"strconv"
	"testing"
)

func TestLossesAreSummedByClientAndReason(t *testing.T) {
	var g Ledger
	g.add(
		Loss{At: 1, name: "a", reason: DroppedExpired, count: 2},
		Loss{At: 2, name: "b", reason: DroppedExpired, count: 1},
		Loss{At: 3, name: "a", reason: DroppedNewest, count: 1},
		Loss{At: 4, name: "a", reason: DroppedExpired, count: 5},
	)
	want := []Loss{{At: 4, name: "a", reason: DroppedExpired, count: 7}, {At: 3, name: "a", reason: DroppedNewest, count: 1}}
	if got := g.Take("a"); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if names := g.Names(); !slices.Equal(names, []string{"b"}) {
		t.Errorf("%q are left", names)
	}
}

func TestAFullLedgerTakesNoNewClient(t *testing.T) {
	var g Ledger
	for i := range maxLedger + 1 {
		g.add(Loss{name: strconv.Itoa(i), reason: DroppedExpired, count: 1})
	}
	g.add(Loss{name: "0", reason: DroppedNewest, count: 1})
	if clients, first := len(g.Names()), g.Peek("0"); clients != maxLedger || len(first) != 2 {
		t.Errorf("it holds %d clients, and of the first %+v", clients, first)
	}
}
