package cluster

import (
	"encoding/json"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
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
		for node := range w.machines { // one of them does not serve it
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
	w.random = rand.New(rand.NewPCG(2, 0)) // or a node could draw the nonce that it had, and take its old epoch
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
	entry := shard.Origin{Version: shard.Version + 1, Epoch: 20, Number: 1}.Append(nil)
	if err := (host{node: m.Node}).Apply(0, 1, entry, 0); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a newer entry: %v", err)
	}
}

// FuzzStored reads a node's own key of a checkpoint, and a batch of its log.
func FuzzStored(f *testing.F) {
	s := layout.Settings{Version: 1, ReplicaCount: 2}
	genesis := layout.Bootstrap(7, []layout.Member{{Name: "a", ID: 1, Settings: s}, {Name: "b", ID: 2, Settings: s}}, true)
	i := identity{name: "a", id: 1, genesis: genesis}
	f.Add(append(genesis.Append(i.append(nil)), 1, 1), i.append([]byte{shard.ReplicatedBatch, 0}), layout.JoinRecord(genesis.WithID(1), 5, s))
	f.Fuzz(func(t *testing.T, saved, batch, record []byte) {
		d := stored{Checkpoint: [][2][]byte{{{shard.ReplicatedKey}, saved}}}.mount(t)
		if m, err := newWorld(t, "a", "b").open("a", d); err == nil && m.Apply(batch, store.Position(len(batch))) == nil {
			_, _ = m.Check(), m.view.Layout.Apply(record)
		}
	})
}
