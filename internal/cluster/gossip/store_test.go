package gossip

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var seeds = flag.Uint64("seeds", 40, "how many runs the property test makes")

const writer = 3

// padding makes a few facts fill a chunk.
var padding = make([]byte, chunkBytes/3)

// inMemory is what a node without persistence has.
var inMemory *store.RetainedBodies

// node is a store, and what it has told its broker.
type node struct {
	*Store
	// live is the first number of each fact that is in force, and newest the highest
	// that the key has ever had.
	live, newest map[shard.Key]uint64
}

type envelope struct {
	from, to  int
	bytes     []byte
	broadcast bool
}

func broadcastTo(node int, message []byte) envelope {
	return envelope{to: node, bytes: message, broadcast: true}
}

// world is one writer's history, and some nodes that are told of it.
type world struct {
	*rand.Rand
	t       testing.TB
	now     time.Duration
	history []*shard.Fact
	nodes   []*node
	wire    []envelope
	large   bool
}

func newWorld(t testing.TB, seed uint64, nodes int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, nodes: make([]*node, nodes)}
	for i := range nodes {
		w.restart(i)
	}
	return w
}

// links are those of one node. A peer's Raft id is its place among them.
type links struct {
	world *world
	from  int
}

func (l links) Send(peer uint64, build func([]byte) []byte) {
	l.world.wire = append(l.world.wire, envelope{from: l.from, to: int(peer), bytes: build(nil)})
}

func (links) Address(peer uint64) string                            { return fmt.Sprint(peer) }
func (l links) Now() time.Duration                                  { return l.world.now }
func (l links) Elapsed(_ uint64, since time.Duration) time.Duration { return l.world.now - since }

func (w *world) restart(i int) {
	n := &node{live: map[shard.Key]uint64{}, newest: map[shard.Key]uint64{}}
	n.Store = NewStore(StoreOptions{
		Changed: func(_ Writer, f *shard.Fact) { w.changed(n, f) },
		Links:   links{world: w, from: i}, Logger: slog.New(slog.DiscardHandler), Tombstones: 2,
	})
	w.nodes[i] = n
	w.now += time.Millisecond // pulls are numbered by the time
}

// born returns the number that a live fact was first given, which it carries.
func born(f *shard.Fact) uint64 {
	if f.Retained != nil {
		return f.Retained.Version
	}
	seq, _ := strconv.ParseUint(f.Route.Name, 10, 64)
	return seq
}

func (w *world) changed(n *node, f *shard.Fact) {
	if !f.Gone() {
		_, live := n.live[f.Key]
		if seq := born(f); seq < n.newest[f.Key] || seq == n.newest[f.Key] && (!live || f.Retained != nil) {
			w.t.Fatalf("%v returns as it was at %d, after %d", f.Key, seq, n.newest[f.Key])
		}
		n.live[f.Key], n.newest[f.Key] = born(f), born(f)
		return
	}
	if seq, live := n.live[f.Key]; live && !slices.ContainsFunc(w.history[seq:], func(e *shard.Fact) bool { return e.Key == f.Key && e.Gone() }) {
		w.t.Fatalf("%v blinks out, though it has been live since %d", f.Key, seq)
	}
	delete(n.live, f.Key)
	n.newest[f.Key] = max(n.newest[f.Key], f.Seq)
}

// write adds a fact about one of a few keys to the history.
func (w *world) write(key uint64, gone bool) *shard.Fact {
	f := &shard.Fact{Key: shard.Key{Subscriber: shard.ID(key % 3 * 16), Name: fmt.Sprint("t/", key)}, Seq: uint64(len(w.history) + 1)}
	pad := padding[:len(padding)*int(store.Bit(w.large))]
	switch {
	case gone:
	case f.Subscriber == 0:
		f.Retained = inMemory.New(f.Seq, "c", &store.Body{Topic: []byte(f.Name), Payload: pad})
	default:
		f.Route = &shard.Route{Name: fmt.Sprint(f.Seq), Options: 1, SubIDs: pad}
	}
	w.history = append(w.history, f)
	return f
}

// at returns the last fact of each key, as of a number.
func (w *world) at(seq uint64) map[shard.Key]*shard.Fact {
	facts := map[shard.Key]*shard.Fact{}
	for _, f := range w.history[:seq] {
		facts[f.Key] = f
	}
	return facts
}

// replace gives a node the writer's state at a number, as its replica of a shard would.
func (w *world) replace(n *node, seq uint64) {
	n.Replace(writer, seq, func() (facts []*shard.Fact) {
		for _, f := range w.at(seq) {
			if renumbered := *f; !f.Gone() {
				renumbered.Seq = seq
				facts = append(facts, &renumbered)
			}
		}
		return facts
	})
}

// check fails unless each key of each node is at least as new as it was at the node's Seq.
func (w *world) check() {
	w.t.Helper()
	for i, n := range w.nodes {
		seq := n.Seq(writer)
		for key, f := range w.at(seq) {
			have, live := n.live[key]
			endsLater := slices.ContainsFunc(w.history[seq:], func(e *shard.Fact) bool { return e.Key == key && e.Gone() })
			if live && have < f.Seq || !live && !f.Gone() && !endsLater {
				w.t.Fatalf("node %d is at %d, and has %v from %d (live: %v), which changed at %d", i, seq, key, have, live, f.Seq)
			}
		}
	}
}

func (w *world) deliver(e envelope) {
	w.t.Helper()
	var err error
	if e.broadcast {
		err = w.nodes[e.to].ReceiveBroadcast(e.bytes)
	} else {
		err = w.nodes[e.to].ReceivePull(uint64(e.from), e.bytes)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.check()
}

func (w *world) take(i int) envelope {
	e := w.wire[i]
	w.wire = slices.Delete(w.wire, i, i+1)
	return e
}

func (w *world) pass(d time.Duration) {
	w.now += d
	for _, n := range w.nodes {
		n.Tick()
	}
}

// converge has each node pull from the one before, over a network that loses nothing.
func (w *world) converge() {
	w.t.Helper()
	w.wire = nil
	w.pass(2 * pull.GiveUp)
	for i, n := range w.nodes[1:] {
		for n.Pull(writer, uint64(i)); len(w.wire) > 0; {
			w.deliver(w.take(0))
		}
		if n.Seq(writer) != uint64(len(w.history)) || !maps.Equal(n.live, w.nodes[0].live) {
			w.t.Fatalf("node %d is at %d of %d, with\n%v\nwant\n%v", i+1, n.Seq(writer), len(w.history), n.live, w.nodes[0].live)
		}
	}
	w.pass(2 * pull.GiveUp)
	for i, n := range w.nodes {
		if p := n.partitions[writer]; n.pulls.Pulling(writer) || p.byKey.Len() > len(n.live)+2 || p.bySeq.Len() != p.byKey.Len() {
			w.t.Fatalf("node %d keeps a pull, or %d facts for %d live keys", i, p.byKey.Len(), len(n.live))
		}
	}
}

// The first node is the writer. The rest hear of it late, twice or never, and from each other.
func TestStoresConverge(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := newWorld(t, seed, 4)
			w.large = seed%8 == 0
			for range 600 {
				switch i, roll := 1+w.IntN(3), w.IntN(100); {
				case roll < 10:
					var facts []*shard.Fact
					for range 1 + w.IntN(3) {
						facts = append(facts, w.write(w.Uint64N(12), w.IntN(5) < 2))
					}
					w.nodes[0].Add(writer, facts)
					for _, m := range Broadcast(writer, facts) {
						w.wire = append(w.wire, []envelope{broadcastTo(1, m), broadcastTo(2, m), broadcastTo(3, m)}[:1+w.IntN(3)]...)
					}
				case roll < 20:
					w.nodes[i].Pull(writer, uint64(i+1+w.IntN(3))%4)
				case roll < 25:
					w.pass(time.Duration(w.IntN(1500)) * time.Millisecond)
				case roll < 26:
					w.replace(w.nodes[i], w.Uint64N(uint64(len(w.history)+1)))
				case roll < 27:
					w.restart(i)
				case len(w.wire) == 0:
				case roll < 34:
					w.take(w.IntN(len(w.wire)))
				case roll < 50:
					w.deliver(w.wire[w.IntN(len(w.wire))])
				default: // mostly the latest, so that some grow very old
					w.deliver(w.take(len(w.wire) - 1 - w.IntN(min(len(w.wire), 3))))
				}
				w.check()
			}
			w.converge()
		})
	}
}

// A late copy of the first request makes a second offer under the same number, which
// has forgotten an end that the rest of the first would have told of.
func TestOffersAreNeverMixed(t *testing.T) {
	w := newWorld(t, 0, 2)
	source, puller := w.nodes[0], w.nodes[1]
	w.large = true
	first := []*shard.Fact{w.write(1, false)}
	source.Add(writer, first)
	puller.Add(writer, first)
	source.Add(writer, []*shard.Fact{w.write(2, false), w.write(3, false), w.write(4, false), w.write(5, false), w.write(1, true)})

	puller.Pull(writer, 0)
	request := w.take(0)
	w.deliver(request)
	w.deliver(w.take(0))
	missed := []*shard.Fact{w.write(6, false), w.write(7, true), w.write(8, true)}
	source.Add(writer, missed[1:])
	source.offers.Withdraw(writer)
	for w.deliver(request); len(w.wire) > 0; {
		w.deliver(w.take(0))
	}
	source.Add(writer, missed)
	w.converge()
}

// The end of a key is forgotten, and its beginning comes in the middle of a replacement.
func TestLateBroadcastDuringAReplacement(t *testing.T) {
	w := newWorld(t, 0, 2)
	w.large = true
	w.nodes[0].Add(writer, []*shard.Fact{
		w.write(2, false), w.write(1, false), w.write(1, true), w.write(7, true), w.write(8, true),
		w.write(3, false), w.write(4, false), w.write(5, false),
	})
	w.nodes[1].Pull(writer, 0)
	w.deliver(w.take(0))
	w.deliver(w.take(0))
	for w.deliver(broadcastTo(1, Broadcast(writer, w.history[1:2])[0])); len(w.wire) > 0; {
		w.deliver(w.take(0))
	}
	w.converge()
}

func TestRemovedWriterLeavesNothing(t *testing.T) {
	w := newWorld(t, 0, 1)
	n, facts := w.nodes[0], []*shard.Fact{w.write(1, false), w.write(2, false), w.write(3, false)}
	n.Add(writer, facts[:1])
	n.Add(writer, facts[2:])
	w.write(1, true)
	w.write(3, true)
	if n.RemoveWriter(writer); n.Unswept() != 2 || !n.Sweep() || n.Unswept() != 0 {
		t.Errorf("%d keys are unswept", n.Unswept())
	}
	if w.nodes[0].Add(writer, facts); len(n.live) > 0 {
		t.Errorf("%v is left", n.live)
	}
}

// FuzzReceive gives two messages to a store that is in the middle of a pull.
func FuzzReceive(f *testing.F) {
	begin := func(t testing.TB) *world {
		w := newWorld(t, 0, 2)
		w.nodes[0].Add(writer, []*shard.Fact{w.write(0, false), w.write(1, false), w.write(2, true)})
		w.nodes[1].Pull(writer, 0)
		return w
	}
	w := begin(f)
	request := w.take(0)
	w.deliver(request)
	f.Add(w.wire[0].bytes, request.bytes)
	f.Add(Broadcast(writer, w.history[1:])[0], w.wire[0].bytes)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		n := begin(t).nodes[1]
		n.opts.Changed = func(Writer, *shard.Fact) {}
		_, _ = n.ReceiveBroadcast(first), n.ReceivePull(0, first)
		_ = n.ReceivePull(0, second)
		if p := n.partitions[writer]; p.bySeq.Len() != p.byKey.Len() {
			t.Errorf("%d facts by key, and %d by number", p.byKey.Len(), p.bySeq.Len())
		}
		n.RemoveWriter(writer)
	})
}
