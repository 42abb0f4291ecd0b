package shard

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// giveUnlogged applies an entry that no restart will see.
func (n *node) giveUnlogged(shard int, entry []byte) error {
	_, err := n.ApplyEntry(shard, term, entry, n.end)
	return err
}

// Whatever a shard has done since a checkpoint, a revert leaves it, and every count of
// references, as that had them.
func TestRevert(t *testing.T) {
	for seed := range uint64(6) {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 11)), burst: 8, oneShard: true}
		n := onDisk(t)
		for range 5 {
			for range 60 {
				n.give(logEntry, w.entry(n))
			}
			n.checkpoint()
			want := n.describe()
			for range w.IntN(60) {
				n.give(logEntry, w.entry(n))
			}
			half := Claim{inShard("half"), CleanID(20, 1)}.Append(Origin{Version, 9, 20, 1}.Append(nil))
			if err := n.giveUnlogged(tested, append(half, 0xFF)); err == nil {
				t.Fatal("a malformed record was applied")
			}
			must(t, n.Revert(tested, n.kv))
			expectEqual(t, "reverted", n.describe(), want)
			n.checkpoint()
			n = n.restart()
			expectEqual(t, "restarted", n.describe(), want)
		}
		n.checkWipes()
	}
}

func TestRevertLeavesOtherShardsAlone(t *testing.T) {
	n := onDisk(t)
	const name = "other"
	other, id := Of(name), n.NewID(name)
	if other == tested {
		t.Fatal("both are in one shard")
	}
	enter := func(records []byte) {
		entry := append(Origin{Version, 0, 20, n.LastFrom(other, 0).Number + 1}.Append(nil), records...)
		_, err := n.append(append([]byte{store.MovedBatch}, entry...))
		must(t, err)
		must(t, n.giveUnlogged(other, entry))
	}
	publish := &Publish{Body: store.Body{Topic: []byte("t"), Payload: []byte("x")}, Targets: []Target{{Queue: id, QoS: 1}}}
	enter(publish.Append(Open{id, true, 9, 1, name}.Append(nil)))
	n.checkpoint()

	n.enter(Claim{inShard("c"), CleanID(20, 1)}.Append(nil))
	enter(End{id}.Append(nil))
	must(t, n.Revert(tested, n.kv))
	n.checkWipes() // which finds the session, or its message, if its end was not saved
}

func TestUnlock(t *testing.T) {
	t.Parallel()
	s := newState()
	for _, held := range []bool{false, true} {
		if held {
			s.shards[tested].mu.Lock()
		}
		s.Unlock(tested)
		if !s.shards[tested].mu.TryLock() {
			t.Fatalf("it is locked; it was before: %t", held)
		}
		s.shards[tested].mu.Unlock()
	}
}

func TestArrivedLeavesGapsThatLast(t *testing.T) {
	n := onDisk(t)
	for range 6 {
		n.enter((&Post{Body: store.Body{Topic: []byte("t")}}).Append(nil))
	}
	n.enter(Arrived{First: 6, Last: 6}.Append(Arrived{First: 2, Last: 3}.Append(nil)))
	n.checkpoint()
	items, forwarded, posted := n.restart().Outbox(tested, 0, 1<<20, nil)
	if len(items) != 3 || items[0].Number != 1 || items[1].Number != 4 || items[2].Number != 5 || forwarded != 0 || posted != 6 {
		t.Errorf("the outbox has %+v, and has forwarded %d of %d", items, forwarded, posted)
	}
}

func TestCheckEntry(t *testing.T) {
	w := workload{Rand: rand.New(rand.NewPCG(1, 12)), burst: 3, oneShard: true}
	n, scratch := inMemory(t), new(Publish)
	for range 500 {
		entry := w.entry(n)
		must(t, CheckEntry(entry, scratch))
		n.give(logEntry, entry)
	}
	publish := (&Publish{Body: store.Body{Topic: []byte("t")}, Targets: []Target{{Queue: Count, QoS: 1}}}).Append(nil)
	for name, records := range map[string][]byte{
		"an unknown type":            {typeEndOfTypes},
		"one within a wrapper":       AppendOwned(nil, term, []byte{0}),
		"a Publish that is cut":      publish[:len(publish)-1],
		"a wrapper from no shard":    Once{Source: Count}.Append(nil, publish),
		"a wrapper that is too long": AppendOwned(nil, term, publish)[:6],
	} {
		if CheckEntry(n.next(records), scratch) == nil {
			t.Errorf("%s passes", name)
		}
	}
}

// FuzzCheckEntry holds that nothing is refused which would apply. Apply may pass over what a
// wrapper holds, so that is left out.
func FuzzCheckEntry(f *testing.F) {
	f.Add((&Publish{Body: store.Body{Topic: []byte("t")}, Targets: []Target{{Queue: Count, QoS: 1, Limit: store.Depth{Messages: 1}}}}).Append(nil))
	f.Add(Once{Source: 1, Number: 1}.Append(nil, Arrived{First: 1, Last: 2}.Append(nil)))
	f.Fuzz(func(t *testing.T, records []byte) {
		n := inMemory(t)
		entry := n.next(records)
		refused := CheckEntry(entry, new(Publish)) != nil
		wrapped := slices.Contains(records, typeOwned) || slices.Contains(records, typeOnce)
		if refused && !wrapped && n.giveUnlogged(tested, entry) == nil {
			t.Errorf("%q is refused, and applies", records)
		}
	})
}
