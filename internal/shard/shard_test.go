package shard

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/disktest"
)

func TestShardOfANameNeverChanges(t *testing.T) {
	// FNV-1a of "a" is 0xe40c292c, and of "foobar" 0xbf9cf968. The halves are XORed.
	for name, want := range map[string]int{"a": 0, "foobar": 4} {
		if got := Of(name); got != want {
			t.Errorf("Of(%q) = %d, want %d", name, got, want)
		}
	}
}

func TestPacketIDsSkipThoseInUse(t *testing.T) {
	s := newState()
	id := s.NewID("c")
	mustApply(t, s, Open{Session: id, ClientID: "c", Window: 4}.Append(nil))
	session, _ := s.Client("c")
	publish := (&Publish{store.Body{Topic: []byte("t"), QoS: 1}, []Target{{Queue: id, QoS: 1}}}).Append(nil)
	stuck := map[uint16]bool{}
	for n := range 3 * Lap {
		mustApply(t, s, publish)
		serial := session.window.At(session.window.Len() - 1).Serial
		if packetID := serial.PacketID(); stuck[packetID] || packetID%2 == 0 {
			t.Fatalf("delivery %d got packet id %d", n, packetID)
		}
		if n == 5 || n == 6 || n == Lap+2 { // the last is reached just before the first two
			stuck[serial.PacketID()] = true
		} else {
			mustApply(t, s, Complete{id, serial, 1}.Append(nil))
		}
	}
}

func TestRefusesWhatItCannotApply(t *testing.T) {
	newer := batchOf(1, nil)
	newer[0]++
	for want, batch := range map[string][]byte{
		"format 2":  newer,
		"missing":   batchOf(2, nil),
		"malformed": batchOf(1, []byte{99}),
	} {
		if err := newState().Apply(batch, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := newState().Load(mapKV{"h": {format + 1}}); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a newer checkpoint: %v", err)
	}
}

var update = flag.Bool("update", false, "write the golden sample of the current format")

// golden is a checkpoint and its log, as some release wrote them.
type golden struct {
	Checkpoint [][2][]byte
	Log        disktest.Files
}

func TestGoldenFormat1(t *testing.T) {
	const sample, meaning = "testdata/format1.json", "testdata/format1.txt"
	if *update {
		writeGolden(t, sample, meaning)
	}
	var g golden
	if err := json.Unmarshal(readFile(t, sample), &g); err != nil {
		t.Fatal(err)
	}
	kv := mapKV{}
	for _, pair := range g.Checkpoint {
		kv.Set(pair[0], pair[1])
	}
	for _, kind := range "hgsurwpqilf" {
		if !slices.ContainsFunc(kv.keys(), func(key string) bool { return rune(key[0]) == kind }) {
			t.Errorf("the sample has no key of kind %c", kind)
		}
	}
	n, replay := load(t, g.Log.Mount(t, logDir), kv)
	got := describe(n.State)
	replay()
	if got += "\n" + describe(n.State); got != string(readFile(t, meaning)) {
		t.Errorf("the sample no longer means what %s says, but:\n%s", meaning, got)
	}
	checkEmpties(t, n) // so the counts of references are understood too
}

// writeGolden takes the meaning from a state that has no disk.
func writeGolden(t *testing.T, sample, meaning string) {
	w, s, n := workload{Rand: rand.New(rand.NewPCG(1, 0)), burst: 2}, newState(), newNode(t)
	apply := func(records []byte) {
		mustApply(t, s, records)
		n.mustCommit(records)
	}
	for step := range 240 {
		if apply(w.step(s)); step%40 == 39 {
			n.checkpoint()
		}
	}
	text := describe(s)
	for range 200 {
		apply(w.step(s))
	}
	c0, _ := s.Client("c0")
	c1, _ := s.Client("c1")
	apply(Clock{AliveUntil: 9}.Append(End{c0.id}.Append(Purge{c1.id}.Append(nil))))
	must(t, n.log.Close())
	g := golden{Log: disktest.ReadFiles(t, n.fs, logDir)}
	for _, key := range n.kv.keys() {
		g.Checkpoint = append(g.Checkpoint, [2][]byte{[]byte(key), n.kv[key]})
	}
	encoded, _ := json.Marshal(g)
	for name, content := range map[string][]byte{sample: encoded, meaning: []byte(text + "\n" + describe(s))} {
		if err := os.WriteFile(name, content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	b, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// FuzzApply checks that no batch, however wrong, makes Apply panic, and that a
// state it accepts can be saved and loaded.
func FuzzApply(f *testing.F) {
	for seed := range uint64(4) {
		w, s := workload{Rand: rand.New(rand.NewPCG(seed, 1)), burst: 2}, newState()
		var all []byte
		for range 40 {
			records := w.step(s)
			mustApply(f, s, records)
			all = append(all, records...)
		}
		f.Add(all)
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		n := newNode(t)
		n.mem.Limit = 0 // cache nothing: a blob's checksum is looked at only when it is fetched
		if n.commit(batchOf(1, records)) != nil {
			return
		}
		n.checkpoint()
		want := describe(n.State)
		if got := describe(n.restart().State); got != want {
			t.Fatalf("loaded\n%s\nwant\n%s", got, want)
		}
	})
}
