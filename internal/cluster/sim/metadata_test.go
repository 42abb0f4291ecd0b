package sim

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

var storedRetained = flag.Int("retained", 5000, "how many retained messages are stored before some changes are missed")

// metadataTest runs a script on five nodes. The observer holds no replica of the shards that
// it is to look at, so it can learn of them only as metadata.
func metadataTest(t *testing.T, s setup, script func(w *world, observer, other *machine)) {
	t.Helper()
	s.nodes, s.replicas = 5, 2
	for seed := range seedsUpTo(1) {
		if _, v := simulate(t, seed, traceOut(), func(w *world) {
			w.found(s)
			w.run(w.lease)
			observer := w.except(w.controlLeader())[0]
			script(w, observer, w.except(observer)[0])
		}); v != nil {
			t.Fatal(v)
		}
	}
}

func (m *machine) repaired() uint64 {
	_, stats := m.node.Status()
	return stats.RepairedKeys
}

// changeEachKind makes and ends a stored route, a clean one and a retained message. After
// each, the observer must be up to date.
func changeEachKind(w *world, observer, other *machine) {
	expect := func(routes, retained int) {
		if got, all := observer.hub.Ops.Stats().Routes, observer.retained("#"); got != routes || len(all) != retained {
			panic(violated(diverged, "%s has %d routes and the retained messages %v, and should have %d and %d", observer, got, all, routes, retained))
		}
	}
	stored := w.join(w.nameNotOn("stored", observer), persistent, other).subscribed("news/0")
	guest := w.join(w.nameNotOn("guest", observer), clean, other).subscribed("news/0")
	name := w.nameNotOn("state/", observer)
	stored.publish(name, 1, true, 0)
	stored.awaitIdle()
	expect(2, 1)

	w.join("publisher", clean, observer).publish("news/0", 1, false, 0)
	w.settle(w.unanswered, w.missing)

	stored.unsubscribe("news/0")
	guest.unsubscribe("news/0")
	guest.awaitIdle().publish(name, 1, true, cleared)
	w.settle(w.unanswered)
	expect(0, 0)
	w.run(w.lease) // for the figures
}

func TestBroadcastAloneDelivers(t *testing.T) {
	metadataTest(t, setup{}, func(w *world, observer, other *machine) {
		w.noAntiEntropy = true
		before := observer.repaired()
		if changeEachKind(w, observer, other); observer.repaired() != before {
			t.Errorf("%d keys were pulled", observer.repaired()-before)
		}
		w.finish()
	})
}

func TestAntiEntropyAloneRepairs(t *testing.T) {
	metadataTest(t, setup{}, func(w *world, observer, other *machine) {
		w.noBroadcast = true
		before := observer.repaired()
		if changeEachKind(w, observer, other); observer.repaired() != before+6 {
			t.Errorf("%d keys were pulled, for 6 changes", observer.repaired()-before)
		}
		w.finish()
	})
}

func TestNothingSpreadsWithoutEither(t *testing.T) {
	metadataTest(t, setup{}, func(w *world, observer, other *machine) {
		w.noBroadcast, w.noAntiEntropy = true, true
		c := w.join(w.nameNotOn("stored", observer), persistent, other)
		if c.subscribe("news/0"); w.within(3*w.lease, c.idle) || observer.hub.Ops.Stats().Routes != 0 {
			t.Error("the route has reached a node with no replica")
		}
		w.finish()
	})
}

func TestADeletedKeyNeverReturns(t *testing.T) {
	for _, c := range []struct {
		name       string
		tombstones int
	}{{"while its tombstone is kept", 0}, {"past the floor", 1}} {
		t.Run(c.name, func(t *testing.T) {
			metadataTest(t, setup{tombstones: c.tombstones}, func(w *world, observer, other *machine) {
				// Every frame about the keys is kept, to be repeated once they have gone.
				var repeats []func()
				w.drop = func(from, to *machine, frame []byte) bool {
					frame = slices.Clone(frame)
					repeats = append(repeats, func() { w.carry(from, to, frame) })
					return false
				}
				client := w.join(w.nameNotOn("stored", observer), persistent, other)
				var names []string
				for i := 0; len(names) < 5; i++ {
					if name := fmt.Sprint("state/", i); shard.Of(name) == shard.Of(client.id) {
						names = append(names, name)
						client.subscribed(fmt.Sprint("news/", i)).publish(name, 1, true, 0)
					}
				}
				client.awaitIdle()
				w.drop = nil

				mend := w.isolate(observer)
				for i, name := range names[1:] {
					client.unsubscribe(client.session.subscriptions[i].filter)
					client.awaitIdle().publish(name, 1, true, cleared)
					client.awaitIdle()
				}
				if stats := observer.hub.Ops.Stats(); stats.Routes != 5 || stats.Retained != 5 {
					t.Errorf("the node that is cut off has %d routes and %d retained messages, and should have 5 of each", stats.Routes, stats.Retained)
				}
				mend()
				w.await("it serves again", observer.node.Ready)
				for _, repeat := range repeats {
					repeat()
				}
				w.within(2*w.lease, func() bool {
					for _, m := range w.machines {
						if stats := m.hub.Ops.Stats(); stats.Routes != 1 || stats.Retained != 1 {
							panic(violated(resurrected, "%s has %d routes and %d retained messages, and should have one of each", m, stats.Routes, stats.Retained))
						}
					}
					return false
				})
				if whole := w.seen["whole partition"] > 0; whole != (c.tombstones == 1) {
					t.Errorf("a whole partition was replaced: %t", whole)
				}
				w.finish()
			})
		})
	}
}

// retainAll sends a retained message for each topic at once, and keeps them out of the ledger.
func (c *client) retainAll(payload string, names ...string) {
	var b []byte
	for _, name := range names {
		b = (&packet.Publish{Retain: true, Topic: []byte(name), Payload: []byte(payload)}).Append(b, c.version)
	}
	c.conn.socket.write(b)
}

func (w *world) storeRetained(c *client, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("site/%d/meter/%d", i/1000, i%1000))
	}
	sent := 0
	for some := range slices.Chunk(names, 5000) {
		c.retainAll(fmt.Sprintf("%0100d", 0), some...)
		sent += len(some)
		w.await("every node has them", func() bool {
			return !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.hub.Ops.Stats().Retained < sent })
		})
	}
	return names
}

func TestStartUpEndsAgainstAFastWriter(t *testing.T) {
	t.Run("empty", func(t *testing.T) { startUpAgainstAFastWriter(t, (*machine).wipe) })
	t.Run("with its data", func(t *testing.T) { startUpAgainstAFastWriter(t, func(m *machine) { m.keepUp(); m.crash() }) })
}

func startUpAgainstAFastWriter(t *testing.T, stop func(*machine)) {
	metadataTest(t, setup{}, func(w *world, observer, other *machine) {
		// They are all in one shard, so that it takes many chunks, and changes faster than those come.
		writer, part := w.join("writer", clean, other), shard.Of(w.nameNotOn("", observer))
		var names []string
		for i := 0; len(names) < 2000; i++ {
			if name := fmt.Sprint("state/", i); shard.Of(name) == part {
				names = append(names, name)
			}
		}
		writer.retainAll(fmt.Sprintf("%01000d", 0), names...)
		w.await("it has them", func() bool { return observer.hub.Ops.Stats().Retained == len(names) })
		stop(observer)
		w.run(2 * w.lease)

		w.latency = 10 * time.Millisecond
		changes := 0
		w.repeat(10*time.Millisecond, func() {
			changes++
			writer.retainAll(fmt.Sprintf("%01000d", changes), pick(w, names...))
		})
		joins := w.seen["member joined"]
		observer.start()
		// From its join on, the writer has to wait for it.
		w.await("it joins", func() bool { return w.seen["member joined"] > joins })
		if got := observer.hub.Ops.Stats().Retained; got != len(names) || changes < 20 {
			t.Errorf("it joins with %d of %d retained messages, after %d changes", got, len(names), changes)
		}
		w.await("it serves", observer.node.Ready)
		w.finish()
	})
}

func TestRepairCostsWhatDiffers(t *testing.T) {
	metadataTest(t, setup{memoryOnly: true}, func(w *world, observer, other *machine) {
		writer := w.join("writer", clean, other)
		var held [shard.Count]bool
		for part := range held {
			held[part] = slices.Contains(w.replicasOf(part), observer)
		}
		names := slices.DeleteFunc(w.storeRetained(writer, *storedRetained), func(name string) bool { return held[shard.Of(name)] })
		w.rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		names = names[:100]
		changed := func(m *machine) (n int) {
			for _, name := range names {
				if m.retained(name)[name] == "changed" {
					n++
				}
			}
			return n
		}

		w.noBroadcast, w.noAntiEntropy = true, true
		writer.retainAll("changed", names...)
		if w.run(w.lease); changed(observer) != 0 {
			t.Fatalf("%d of the changes were not missed", changed(observer))
		}
		w.noAntiEntropy, w.traffic = false, 0
		began, keys := w.now, observer.repaired()
		w.await("every node has the changes", func() bool {
			return !slices.ContainsFunc(w.machines, func(m *machine) bool { return changed(m) < len(names) })
		})
		traffic, took := w.traffic, w.now-began
		w.run(w.lease) // for the figures
		keys = observer.repaired() - keys
		t.Logf("with %d stored, all five nodes sent %d bytes in the %v that it took to repair %d changes", *storedRetained, traffic, took, len(names))
		if traffic >= 1e6 || keys != uint64(len(names)) {
			t.Errorf("that is too much, or not the %d keys that the observer pulled", keys)
		}
	})
}
