package cluster

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/disktest"
)

var update = flag.Bool("update", false, "write the golden samples of the current format")

// sample decodes a golden sample, which -update first makes.
func sample[T any](t *testing.T, name string, write func() T) (v T) {
	if *update {
		b, _ := json.Marshal(write())
		must(t, errors.Join(os.MkdirAll("testdata", 0o755), os.WriteFile(name, b, 0o644)))
	}
	b, err := os.ReadFile(name)
	must(t, errors.Join(err, json.Unmarshal(b, &v)))
	return v
}

// converse leaves two sessions away with messages queued, a retained message, and a
// client with a will. Some of it comes before midway is called, and some after.
func (w *world) converse(midway func()) {
	watcher := w.connect(1, packet.Connect{ClientID: "watcher", CleanStart: true})
	watcher.subscribe("t")
	for id, filter := range []string{"#", "$share/g/t"} {
		for node := range w.machines { // through one or the other, it is relayed
			c := w.connect(node, packet.Connect{ClientID: []string{"away", "member"}[id]})
			c.subscribe(filter)
			c.hangUp()
		}
	}
	publisher := w.connect(0, packet.Connect{ClientID: "publisher", CleanStart: true, Will: &packet.Will{QoS: 1, Topic: []byte("will"), Payload: []byte("last words")}})
	publisher.publish("t", "checkpointed", 1, false)
	publisher.publish("r", "retained", 1, true)
	midway()
	publisher.publish("t", "logged", 1, false)
	w.connect(1, packet.Connect{ClientID: "exact"}).publish("t", "exactly once", 2, false)
	watcher.expect("checkpointed", "logged", "exactly once")
}

// stored is a node's checkpoint and log.
type stored struct {
	Checkpoint [][2][]byte
	Log        disktest.Files
}

func (s stored) mount(t *testing.T) *data {
	d := emptyData()
	d.fs = s.Log.Mount(t, logDir)
	must(t, d.kv.Update(func(w store.Writer) {
		for _, pair := range s.Checkpoint {
			w.Set(pair[0], pair[1])
		}
	}))
	return d
}

// The sample is of two nodes that were killed: one after a checkpoint, and one with none.
func goldenData(t *testing.T) []stored {
	return sample(t, "testdata/data1.json", func() (all []stored) {
		w, data := newWorld(t, "a", "b"), []*data{emptyData(), emptyData()}
		w.start(data...)
		w.converse(func() { must(t, w.machines[0].local.Checkpoint()) })
		for _, d := range data {
			s := stored{Log: disktest.ReadFiles(t, d.fs, logDir)}
			must(t, d.kv.Scan(nil, []byte{0xFF}, func(key, value []byte) bool {
				s.Checkpoint = append(s.Checkpoint, [2][]byte{key, value})
				return true
			}))
			all = append(all, s)
		}
		return all
	})
}

func TestGoldenData(t *testing.T) {
	all, w := goldenData(t), newWorld(t, "a", "b")
	w.start(all[0].mount(t), all[1].mount(t))
	w.connect(0, packet.Connect{ClientID: "away"}).expect("checkpointed", "retained", "logged", "exactly once", "last words")
	w.connect(1, packet.Connect{ClientID: "member"}).expect("checkpointed", "logged", "exactly once")
	late := w.connect(1, packet.Connect{ClientID: "late", CleanStart: true})
	late.subscribe("r")
	late.expect("retained")
}

func TestRefusesNewerData(t *testing.T) {
	w := newWorld(t, "a", "b")
	for _, kind := range []byte{shard.ReplicatedKey, 'G'} {
		s := goldenData(t)[0]
		s.Checkpoint[slices.IndexFunc(s.Checkpoint, func(pair [2][]byte) bool { return pair[0][0] == kind })][1][0]++
		if _, err := w.open("a", s.mount(t)); err == nil || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("a newer %c: %v", kind, err)
		}
	}
	m, _ := w.open("a", nil)
	if err := m.Apply([]byte{shard.ReplicatedBatch, 0, format + 1}, 3); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a newer identity: %v", err)
	}
	entry := shard.Origin{Version: shard.Version + 1, Incarnation: 20, Number: 1}.Append(nil)
	if err := (host{m.Node}).Apply(0, 1, entry, 0); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a newer entry: %v", err)
	}
}

func TestRefusesANewerFrame(t *testing.T) {
	w := newWorld(t, "a")
	w.start(nil)
	w.machines[0].Receive("b", []byte{format + 1, 0, 1})
	if w.step(); !strings.Contains(w.logs.String(), "its frames are in format 2") {
		t.Errorf("it logged\n%s", &w.logs)
	}
}

// item is one of a frame.
type item struct {
	Kind     byte
	Contents []byte
}

func (i item) frame(cluster, id uint64) []byte {
	b := append(store.AppendUint(nil, format, cluster, id), i.Kind)
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(i.Contents))), i.Contents...)
}

func itemsOf(frame []byte) (items []item) {
	d := store.NewDecoder(frame)
	_, _, _ = d.Uint(), d.Uint(), d.Uint()
	for rest := d.Rest(); len(rest) > 0; {
		end := 5 + binary.LittleEndian.Uint32(rest[1:])
		items, rest = append(items, item{rest[0], rest[5:end]}), rest[end:]
	}
	return items
}

// overheard returns the largest frame with each kind of item that two nodes exchange,
// and each message between their hubs.
func overheard(t testing.TB) (frames map[byte][]byte, messages [][]byte) {
	w, frames, sizes := newWorld(t, "a", "b"), map[byte][]byte{}, map[byte]int{}
	w.overhear = func(_, _ string, frame []byte) {
		for _, i := range itemsOf(frame) {
			if len(i.Contents) > sizes[i.Kind] {
				frames[i.Kind], sizes[i.Kind] = frame, len(i.Contents)
			}
			if d := store.NewDecoder(i.Contents); i.Kind == itemSegment {
				for _, _, _, _ = d.Uint(), d.Uint(), d.Uint(), d.Uint(); d.More(); {
					messages = append(messages, d.Bytes())
				}
			}
		}
	}
	w.start(nil, nil)
	w.converse(func() {})
	w.machines[0].Receive("c", item{itemHello, append(store.AppendBytes(nil, "c"), 0, 1, 1, 0, 0, 0, 0, 0)}.frame(0, 9))
	w.step()
	a := w.machines[0]
	a.sendNumbers(a.byAddress["b"], itemFence, 1)
	a.sendNumbers(a.byAddress["b"], itemDuty, 1, 0, uint64(dutyDrained))
	a.flush()
	return frames, messages
}

type goldenFrames struct {
	Frames   map[byte][]byte // by a kind of item that each has
	Messages [][]byte
}

func TestGoldenFrames(t *testing.T) {
	g := sample(t, "testdata/frames2.json", func() (g goldenFrames) {
		g.Frames, g.Messages = overheard(t)
		return g
	})
	w := newWorld(t, "a", "b")
	w.start(nil, nil)
	n, peer := w.machines[0].Node, w.machines[0].byAddress["b"]
	for kind := byte(itemHello); kind <= itemDuty; kind++ {
		if len(g.Frames[kind]) == 0 || g.Frames[kind][0] != 1 {
			t.Fatalf("the sample has no item of kind %d in format 1", kind)
		}
		items := itemsOf(g.Frames[kind])
		i, c := items[slices.IndexFunc(items, func(i item) bool { return i.Kind == kind })], new(contact)
		switch d := store.NewDecoder(i.Contents); kind {
		case itemHello:
			must(t, n.readGreeting(c, 0, 9, kind, i.Contents))
			if want := n.ownHello(); c.hello.lease != want.lease || c.hello.founders != want.founders || c.hello.replicaCount != 2 {
				t.Errorf("the hello is now %+v", c.hello)
			}
		case itemWelcome:
			if genesis := decodeControl(&d); d.More() || genesis.named("b").slot != 1 || !bytes.Equal(genesis.append(nil), i.Contents) {
				t.Errorf("the welcome is now %+v", genesis)
			}
		case itemPulse:
			if n.onPulse(c, &d); d.More() || !bytes.Equal(c.pulse.append(nil), i.Contents) {
				t.Errorf("the pulse is now %+v", c.pulse)
			}
		default:
			must(t, n.read(frame{"b", i.frame(n.genesis.cluster, peer.id)}))
		}
	}
	for _, m := range g.Messages {
		must(t, n.hub.Receive(n.turn, peer.pulse.incarnation, m))
	}
}

// allowLies ends a test in which Raft has caught a peer in a well-formed lie. Peers are
// authenticated, and Raft makes no promise for one that is wrong.
func allowLies() {
	if cause := recover(); cause != nil && !strings.Contains(string(debug.Stack()), "go.etcd.io/raft/") {
		panic(cause)
	}
}

// Each item is cut short at every length. One cluster takes them all, which is far quicker
// than fuzzing.
func TestTruncatedItems(t *testing.T) {
	frames, messages := overheard(t)
	w := newWorld(t, "a", "b")
	w.start(nil, nil)
	n, peer := w.machines[0].Node, w.machines[0].byAddress["b"]
	for kind, whole := range frames {
		for _, i := range itemsOf(whole) {
			for length := 0; i.Kind == kind && length < len(i.Contents); length++ {
				if err := n.read(frame{"b", item{kind, i.Contents[:length]}.frame(n.genesis.cluster, peer.id)}); err != nil && !errors.Is(err, store.ErrMalformed) {
					t.Errorf("%d bytes of an item of kind %d: %v", length, kind, err)
				}
			}
		}
	}
	for _, m := range messages {
		for length := range m {
			if err := n.hub.Receive(n.turn, peer.pulse.incarnation, m[:length]); err != nil && !errors.Is(err, store.ErrMalformed) {
				t.Errorf("%d bytes of a message of kind %d: %v", length, m[0], err)
			}
		}
	}
}

func TestRefusesAnImpossibleCluster(t *testing.T) {
	for name, spoil := range map[string]func(*control){
		"a shard with no voters": func(c *control) { c.placement[3] = nil },
		"a voter with no id":     func(c *control) { c.members[0].id = 0 },
		"one id for two":         func(c *control) { c.members[0].id = c.members[1].id },
		"no cluster id":          func(c *control) { c.cluster = 0 },
	} {
		s := settings{version: 1, replicaCount: 2}
		c := found(7, []member{{name: "a", id: 1, settings: s}, {name: "b", id: 2, settings: s}}, true)
		spoil(&c)
		d := store.NewDecoder(c.append(nil))
		if decodeControl(&d); d.Err() == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

// FuzzFrame gives an item, and the same bytes as a whole frame, to a member that serves
// and to a node that has no cluster yet.
func FuzzFrame(f *testing.F) {
	frames, _ := overheard(f)
	for kind, whole := range frames {
		items := itemsOf(whole)
		f.Add(kind, items[slices.IndexFunc(items, func(i item) bool { return i.Kind == kind })].Contents)
	}
	f.Add(byte(itemHello), frames[itemPulse])
	f.Fuzz(func(t *testing.T, kind byte, contents []byte) {
		defer allowLies()
		w, alone := newWorld(t, "a", "b"), newWorld(t, "b", "a")
		w.start(nil, nil)
		alone.boot(nil)
		for _, w := range []*world{w, alone} {
			n := w.machines[0]
			n.Receive(w.names[1], item{kind, contents}.frame(n.genesis.cluster, w.machines[len(w.machines)-1].id))
			n.Receive("c", contents)
			for range 4 {
				w.step()
			}
		}
	})
}

// FuzzHubMessages gives a hub that serves every shard some messages, each behind its length.
func FuzzHubMessages(f *testing.F) {
	_, messages := overheard(f)
	for i := range messages {
		var run []byte
		for _, m := range messages[i:min(i+4, len(messages))] {
			run = store.AppendBytes(run, m)
		}
		f.Add(run)
	}
	f.Fuzz(func(t *testing.T, run []byte) {
		w := newWorld(t, "a")
		w.start(nil)
		w.connect(0, packet.Connect{ClientID: "watcher", CleanStart: true}).subscribe("#")
		n := w.machines[0]
		for d := store.NewDecoder(run); d.More(); w.step() {
			_ = n.hub.Receive(n.turn, n.incarnation, d.Bytes())
		}
	})
}

// FuzzStored reads a node's own key of a checkpoint, and a batch of its log.
func FuzzStored(f *testing.F) {
	s := settings{version: 1, replicaCount: 2}
	i := identity{"a", 1, "", found(7, []member{{name: "a", id: 1, settings: s}, {name: "b", id: 2, settings: s}}, true)}
	f.Add(append(i.genesis.append(i.appendIdentity(nil)), 1, 1), i.appendIdentity([]byte{shard.ReplicatedBatch, 0}), []byte{recordJoin, 0, 1, 0, 5, 1})
	f.Fuzz(func(t *testing.T, saved, batch, record []byte) {
		d := stored{Checkpoint: [][2][]byte{{{shard.ReplicatedKey}, saved}}}.mount(t)
		if m, err := newWorld(t, "a", "b").open("a", d); err == nil && m.Apply(batch, store.Position(len(batch))) == nil {
			_, _ = m.Check(), m.control.apply(record)
		}
	})
}
