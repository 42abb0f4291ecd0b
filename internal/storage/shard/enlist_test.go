package shard

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// enlisting reads a single broker's log, in which a node's first batch stands for Enlist.
var enlisting = machine{
	create: replicating.create,
	apply: func(s *State, batch []byte, end store.Position) error {
		if batch[0] == ReplicatedBatch {
			s.Enlist()
			return nil
		}
		return s.Apply(batch, end)
	},
}

// owed lists each message that a state holds, without saying where.
func owed(s *State) (messages []string) {
	add := func(e store.Entry) {
		e.QoS, e.Retain, e.SubIDs = 0, false, nil
		messages = append(messages, describeEntry(s, e))
	}
	for _, q := range s.allQueues() {
		if session := s.session(q.id); session != nil {
			for _, d := range session.Window(s.mem) {
				add(d.Entry)
			}
		}
		for c := new(store.Cursor); !c.Done; {
			entries, _ := q.Browse(c, nil)
			for _, e := range entries {
				add(e)
			}
		}
	}
	slices.Sort(messages)
	return messages
}

func TestEnlist(t *testing.T) {
	seats, adopted := 0, 0
	for seed := range uint64(40) {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 0)), burst: 3}
		n, alone := newNode(t), newState()
		for range 250 {
			records := w.step(alone)
			mustApply(t, alone, records)
			if n.mustCommit(records); w.IntN(60) == 0 {
				n.checkpoint()
			}
		}
		n.machine = enlisting
		n = n.restart()
		expectEqual(t, fmt.Sprint("seed ", seed, ", replayed by a node"), describe(n.State), describe(alone))

		n.give(ReplicatedBatch, nil)
		enlisted := describe(n.State)
		n = n.restart()
		expectEqual(t, "replayed", describe(n.State), enlisted)
		n.checkpoint()
		n = n.restart()
		n.Enlist()
		expectEqual(t, "loaded, and enlisted again", describe(n.State), enlisted)

		for _, session := range alone.allSessions() { // as a single broker's restart would
			if !session.durable {
				alone.end(session.id)
			}
		}
		if got, want := owed(n.State), owed(alone); !slices.Equal(got, want) {
			t.Fatalf("seed %d: it holds\n%q\nwant\n%q", seed, got, want)
		}
		for _, before := range alone.allSessions() {
			after := n.session(before.id)
			if after.borrowed > 0 || len(after.groups) > 0 || !maps.Equal(after.inbound, before.inbound) {
				t.Fatalf("seed %d: %s has %d loans, %d groups and the packet ids %v", seed, after.name, after.borrowed, len(after.groups), after.inbound)
			}
			for _, d := range before.Window(alone.mem) {
				if _, kept := after.find(d.Serial); !kept && (d.QoS == 2 || !d.Borrowed()) {
					t.Fatalf("seed %d: %s has lost delivery %d", seed, after.name, d.Serial)
				} else if d.QoS == 2 && d.Borrowed() {
					adopted++
				}
			}
			for _, g := range before.groups {
				seat, _ := n.Client(SeatName(g.name, before.id))
				if seats++; seat == nil || after.sub(g.name).group != Seated || seat.sub(g.name).group != g.id || seat.sub(g.name).Options != before.sub(g.name).Options {
					t.Fatalf("seed %d: %s has no seat in %s", seed, after.name, g.name)
				}
			}
		}
		for i := range Count {
			for _, f := range n.Facts(i) {
				if f.Seq == 0 || f.Retained != nil && f.Retained.Version > f.Seq {
					t.Fatalf("seed %d: the fact about %q has the number %d", seed, f.Name, f.Seq)
				}
			}
		}
	}
	if seats == 0 || adopted == 0 {
		t.Fatalf("the seeds made %d seats and %d QoS 2 loans", seats, adopted)
	}
}
