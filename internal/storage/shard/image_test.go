package shard

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var seeds = flag.Uint64("seeds", 27, "how many runs the model test of images makes")

// image returns all the chunks of a replica that stands still.
func (n *node) image() [][]byte { return n.rest(n.Export(tested)) }

func (n *node) rest(x *Export) (chunks [][]byte) {
	defer x.Close()
	for {
		chunk, last, err := x.Next()
		must(n.t, err)
		if chunks = append(chunks, slices.Clone(chunk)); last {
			return chunks
		}
	}
}

func (n *node) install(chunks [][]byte) {
	n.give(logWipe, nil)
	for _, chunk := range chunks {
		n.give(logChunk, chunk)
	}
}

// openAway makes some sessions that are not connected, and returns a target for each.
func (n *node) openAway(count int) (targets []Target) {
	for i := range count {
		client := inShard(fmt.Sprint("c", i))
		id := n.NewID(client)
		n.enter(Detach{Session: id}.Append(Open{id, true, 9, 1, client}.Append(nil)))
		targets = append(targets, Target{Queue: id, QoS: 1})
	}
	return targets
}

// publishes returns the records of some messages, published from a time on.
func publishes(from, count, size int, targets []Target) (records []byte) {
	r := Publish{store.Body{Topic: []byte("t"), Payload: make([]byte, size), QoS: 1}, targets}
	for i := range count {
		r.Body.At = clock.Time(from + i)
		records = r.Append(records)
	}
	return records
}

// An image of a shard that goes on changing, followed by the entries since it began,
// gives the same shard, whatever the replica held before.
func TestImageOfAChangingShard(t *testing.T) {
	kinds := []func(testing.TB) *node{onDisk, inMemory, buffered}
	for seed := range *seeds {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 4)), burst: []int{2, 20, 150}[seed/9%3], oneShard: true}
		source, target := kinds[seed%3](t), kinds[seed/3%3](t)
		var since [][]byte
		change := func(steps int) {
			for range steps {
				since = append(since, w.entry(source))
				source.give(logEntry, since[len(since)-1])
				source.disturb(w.Rand, false)
			}
		}
		follow := func() {
			for _, entry := range since {
				target.give(logEntry, entry)
				target.disturb(w.Rand, true)
			}
		}
		change(60)
		follow()
		for round := range 4 {
			change(w.IntN(60))
			x, cutShort := source.Export(tested).At(1+uint64(round+1)/2%2), round%2 == 0 && w.IntN(2) == 0
			if x.precedents != nil {
				x.precedents.least = 0
			}
			x.size, since = 2+w.IntN(100*w.burst), nil
			target.give(logWipe, nil)
			for last := false; !last && (!cutShort || w.IntN(6) > 0); {
				change(w.IntN(2) * w.IntN(12))
				chunk, isLast, err := x.Next()
				if errors.Is(err, errRearranged) {
					cutShort = true
					break
				}
				must(t, err)
				target.give(logChunk, chunk)
				target.disturb(w.Rand, true)
				last = isLast
			}
			if x.Close(); cutShort {
				continue
			}
			change(10)
			follow()
			expectEqual(t, fmt.Sprintf("seed %d, round %d", seed, round), target.describe(), source.describe())
			if id := target.NewID(""); id/Count <= ID(len(target.shards[tested].sessions)) {
				t.Fatalf("seed %d: the replica would give out the id %d again", seed, id)
			}
			if round == 1 { // a copy must be as good to copy from
				source, target = target, source
			}
		}
		source.checkWipes()
		target.checkWipes()
	}
}

// Subscribers go away at different times, so their queues share bodies but not fronts.
func TestAnAdoptedMessageStaysMarked(t *testing.T) {
	source := onDisk(t)
	own := source.openAway(1)[0]
	adopted := own
	adopted.Adopted = true
	source.enter(publishes(0, 2, 1, []Target{own, adopted}))
	want := source.describe()
	expectEqual(t, "the marks", fmt.Sprint(strings.Count(want, "adopted")), "2")

	target := onDisk(t)
	target.install(source.image())
	source.checkpoint()
	for name, n := range map[string]*node{"from an image": target, "from a checkpoint": source.restart()} {
		expectEqual(t, name, n.describe(), want)
	}
}

func TestImageKeepsSharedBodiesShared(t *testing.T) {
	const queues, each, size = 8, 300, 200
	for name, kind := range map[string]func(testing.TB) *node{"disk": onDisk, "memory": inMemory} {
		source, target := kind(t), kind(t)
		targets := source.openAway(queues)
		for i := range queues {
			source.enter(publishes(i*each, each, size, targets[:i+1]))
		}
		if source.disk != nil {
			source.checkpoint()
		}
		chunks := source.image()
		target.install(chunks)
		expectEqual(t, name, target.describe(), source.describe())
		if got, bodies := len(bytes.Join(chunks, nil)), queues*each*size; got > bodies*5/4 {
			t.Errorf("%s: an image of %d bytes of bodies takes %d", name, bodies, got)
		}
		if source.disk == nil && target.mem.Used() != source.mem.Used() {
			t.Errorf("the copy takes %d bytes of memory, and its source %d", target.mem.Used(), source.mem.Used())
		}
	}
}

// What was read ahead of a queue, to keep it in step with another, comes before what is
// captured from it.
func TestImageOfAQueueThatIsReadAhead(t *testing.T) {
	for _, purge := range []bool{false, true} {
		source, target := inMemory(t), inMemory(t)
		targets := source.openAway(2)
		source.enter(publishes(0, 600, 1, targets[:1]))
		source.enter(publishes(600, 600, 1, targets))
		x := source.Export(tested)
		x.read(x.size - 4*readBytes)
		id := targets[1].Queue
		entries := [][]byte{Open{id, true, 9, 300, source.Queue(id).name}.Append(nil)}
		if purge {
			entries = [][]byte{Open{id, true, 9, 9, source.Queue(id).name}.Append(nil), Purge{id}.Append(nil)}
		}
		for _, records := range entries {
			source.enter(records)
		}
		target.install(source.rest(x))
		for _, records := range entries {
			target.enter(records)
		}
		expectEqual(t, fmt.Sprint("purge ", purge), target.describe(), source.describe())
		source.checkWipes()
	}
}

// Neither side holds more than a little of a deep queue, even of one that is purged
// under the export and so takes next to no bytes to describe.
func TestImageOfADeepQueueTakesLittleMemory(t *testing.T) {
	const depth = 100_000
	for _, purged := range []bool{false, true} {
		source, target := onDisk(t), onDisk(t)
		targets := source.openAway(1)
		source.enter(publishes(0, depth, 1, targets))
		source.checkpoint()
		x := source.Export(tested)
		if purged {
			source.enter(Purge{targets[0].Queue}.Append(nil))
		}
		for last := false; !last; {
			chunk, isLast, err := x.Next()
			must(t, err)
			if target.give(logChunk, chunk); target.disk.Resident() > depth/2 || source.mem.Used() > 1<<20 {
				t.Fatalf("purged %v: one chunk brought %d entries, and its source holds %d bytes", purged, target.disk.Resident(), source.mem.Used())
			}
			target.checkpoint()
			last = isLast
		}
		if x.Close(); target.Queued() != depth {
			t.Errorf("purged %v: %d entries came", purged, target.Queued())
		}
	}
}

// A queue that an image brings back must not take its old self's chunks for its own.
func TestImageBringsAnIDBack(t *testing.T) {
	source, target := inMemory(t), onDisk(t)
	targets := source.openAway(1)
	source.enter(publishes(0, 50_000, 0, targets))
	x := source.Export(tested)
	source.enter(Purge{targets[0].Queue}.Append(nil))
	x.size = 1 << 30
	target.install(source.rest(x))
	target.checkpoint()
	old := target.Queue(targets[0].Queue)
	_, tail := old.waiting.Span()

	target.install(source.image())
	if head, _ := target.Queue(old.id).waiting.Span(); head < tail {
		t.Errorf("the new queue starts %d entries before the old one ends", tail-head)
	}
}

func TestImageOfExpiredBodies(t *testing.T) {
	source, target := onDisk(t), onDisk(t)
	r := Publish{store.Body{Topic: []byte("t"), Payload: make([]byte, 2<<10), Expires: 5, QoS: 1}, source.openAway(2)}
	source.enter(r.Append(nil))
	source.enter(publishes(1, 1, 2<<10, r.Targets))
	source.checkpoint()
	_, err := source.disk.Reclaim(store.Reclaim{Now: 9, Append: source.append})
	must(t, err)
	if !strings.Contains(source.describe(), store.ErrGone.Error()) {
		t.Fatal("compaction has left the body")
	}
	target.install(source.image())
	target.checkpoint()
	expectEqual(t, "the copy", target.restart().describe(), source.describe())
}

func TestExportFailsCleanly(t *testing.T) {
	for want, upset := range map[error]func(*node, ID){
		errOutrun: func(n *node, id ID) { n.enter(Evict{Queue: id}.Append(nil)) },
		errWiped:  func(n *node, _ ID) { n.give(logWipe, nil) },
	} {
		n := inMemory(t)
		targets := n.openAway(1)
		n.enter(publishes(0, 100, 100, targets))
		x := n.Export(tested)
		x.limit = 1000
		upset(n, targets[0].Queue)
		if _, last, err := x.Next(); last || !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		n.checkWipes()
	}
}

func TestRefusesANewerImage(t *testing.T) {
	if err := inMemory(t).ApplyImage(tested, []byte{format + 1}, 0); err == nil || !strings.Contains(err.Error(), "format 3") {
		t.Errorf("got %v", err)
	}
}

// goldenImage is an image with items of every kind, and the entries that follow it.
type goldenImage struct{ Chunks, Entries [][]byte }

func makeImage(t testing.TB, seed uint64, steps int) (g goldenImage, meaning string) {
	w, n := workload{Rand: rand.New(rand.NewPCG(seed, 5)), burst: 2, oneShard: true}, inMemory(t)
	for range steps {
		n.give(logEntry, w.entry(n))
	}
	away, filter := n.openAway(5)[4], inShard("$share/g/t")
	will, retain := SetWill{inShard("will"), 3, w.body()}, Retain{"origin", w.body()}
	n.enter(will.Append(retain.Append(Claim{will.ClientID, CleanID(20, 1)}.Append(publishes(0, 3, 1, []Target{away})))))
	n.enter(Subscribe{Session: away.Queue, Group: n.NewID(filter), Filter: filter}.Append((&Post{Body: w.body()}).Append(nil)))
	for range steps {
		n.give(logEntry, w.entry(n))
	}
	x := n.Export(tested)
	x.size = 400
	for entry := n.next(Purge{away.Queue}.Append(nil)); len(g.Entries) < steps; entry = w.entry(n) {
		g.Entries = append(g.Entries, entry)
		n.give(logEntry, entry)
	}
	g.Chunks = n.rest(x)
	return g, n.describe()
}

func TestGoldenImages(t *testing.T) {
	if *update {
		g, text := makeImage(t, 1, 120)
		encoded, _ := json.Marshal(g)
		must(t, errors.Join(os.WriteFile("testdata/image2.json", encoded, 0o644), os.WriteFile("testdata/image2.txt", []byte(text), 0o644)))
	}
	for _, name := range []string{"testdata/image1", "testdata/image2"} {
		var g goldenImage
		must(t, json.Unmarshal(readFile(t, name+".json"), &g))
		n := onDisk(t)
		n.install(g.Chunks)
		for _, entry := range g.Entries {
			n.give(logEntry, entry)
		}
		expectEqual(t, "the sample no longer means what "+name+".txt says", n.describe(), string(readFile(t, name+".txt")))
	}
}

// Until a cluster's last member is upgraded, the others must read what this one writes.
func TestReplicaWritesTheOldFormatUntilItNeedsTheNew(t *testing.T) {
	n := onDisk(t)
	targets := n.openAway(1)
	n.enter(publishes(0, 3, 1, targets))
	for want := byte(1); want <= 2; want++ {
		n.checkpoint()
		n = n.restart()
		if head, image := n.kv["h"][0], n.image()[0][0]; head != want || image != want {
			t.Errorf("a checkpoint in format %d and an image in format %d, want %d", head, image, want)
		}
		n.enter(SetAsideAt{Queue: targets[0].Queue, Position: 1}.Append(nil))
	}
}

// FuzzImage checks that no chunk makes a replica panic, or queue more than a chunk may.
func FuzzImage(f *testing.F) {
	for seed := range uint64(4) {
		g, _ := makeImage(f, seed, 30)
		whole := []byte{format}
		for _, chunk := range g.Chunks {
			whole = append(whole, chunk[1:]...)
		}
		f.Add(whole)
	}
	f.Add(bytes.Join(retriedImage(f), nil))
	f.Fuzz(func(t *testing.T, chunk []byte) {
		n := inMemory(t)
		if n.ApplyImage(tested, chunk, 0) != nil {
			return
		}
		if n.Queued() > int64(len(chunk))*256 {
			t.Fatalf("%d bytes made %d entries", len(chunk), n.Queued())
		}
		n.image()
		n.Wipe(tested)
	})
}
