package shard

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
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
		"format 3":  newer,
		"missing":   batchOf(2, nil),
		"malformed": batchOf(1, []byte{99}),
	} {
		if err := newState().Apply(batch, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := newState().Load(mapKV{"h": {format + 1}}); err == nil || !strings.Contains(err.Error(), "format 3") {
		t.Errorf("a newer checkpoint: %v", err)
	}
}

// Past a gap nothing is retired by serial, but the write window's serials still count, so
// that no packet id which the client may hold is given to another message.
func TestWriteWindowRecordsAfterAGap(t *testing.T) {
	n := newNode(t)
	id := n.NewID("c")
	publish := func(dst []byte, payload string, target Target) []byte {
		target.Queue, target.QoS = id, 1
		return (&Publish{store.Body{Topic: []byte("t"), Payload: []byte(payload), QoS: 1}, []Target{target}}).Append(dst)
	}
	n.mustCommit(publish(Open{Session: id, ClientID: "c", Window: 1}.Append(nil), "before", Target{}))
	records := publish(nil, "sent", Target{Sent: true, Serial: 5})
	records = Skip{id, 9}.Append(Complete{id, 0, 6}.Append(records))
	records = publish(publish(records, "sent later", Target{Sent: true, Serial: 7}), "queued", Target{})
	batch := batchOf(n.batch+2, Detach{Session: id, Unsent: 5}.Append(Skip{id + Count, 3}.Append(records)))
	end, err := n.append(batch)
	must(t, err)
	if strays, err := n.ApplyAfterGap(batch, end); strays != 0 || err != nil {
		t.Fatalf("%d strays: %v", strays, err)
	}
	got := describe(n.State)
	if !regexp.MustCompile(`next=10 .*\n  delivery 0 .*"before".*\n  delivery 5 .*"sent".*\n  delivery 9 .*"sent later".*\n.*\n  waiting .*"queued"`).MatchString(got) {
		t.Errorf("it holds\n%s", got)
	}
}

func TestAnEarlyPacketIDIsInAWindowOnce(t *testing.T) {
	n := newNode(t)
	id := n.NewID("c")
	records := Open{Session: id, ClientID: "c", Durable: true, Window: 1}.Append(nil)
	for _, payload := range []string{"first", "second"} {
		target := Target{Queue: id, QoS: 1, Sent: true, Serial: EarlySerial(2)}
		records = (&Publish{Body: store.Body{Topic: []byte("t"), Payload: []byte(payload), QoS: 1}, Targets: []Target{target}}).Append(records)
	}
	n.mustCommit(records)
	if got := describe(n.State); !regexp.MustCompile(`delivery 0 id=12 .*"first".*\n  delivery 1 id=3 .*"second"`).MatchString(got) {
		t.Errorf("it holds\n%s", got)
	}
}

func TestPurgeAfterAGapTakesNothingThatWasSetAside(t *testing.T) {
	n := newNode(t)
	id := n.NewID("c")
	n.mustCommit(Detach{Session: id}.Append(Open{Session: id, ClientID: "c", Durable: true}.Append(nil)))
	n.mustCommit(publishes(0, 3, 1, []Target{{Queue: id, QoS: 1}}))
	n.mustCommit(SetAsideAt{Queue: id}.Append(nil))
	// The lost batch retried that one, and set another aside.
	batch := batchOf(n.batch+2, PurgeDead{Queue: id}.Append(Purge{Queue: id}.Append(nil)))
	end, err := n.append(batch)
	must(t, err)
	_, err = n.ApplyAfterGap(batch, end)
	if must(t, err); n.Queued() != 2 || n.DeadLetters() != 1 {
		t.Errorf("%d wait and %d are set aside, want 2 and 1", n.Queued(), n.DeadLetters())
	}
}

var update = flag.Bool("update", false, "write the newest golden samples")

// golden is a checkpoint and its log, as some release wrote them.
type golden struct {
	Checkpoint [][2][]byte
	Log        disktest.Files
}

// The second sample adds the write window's records, and the third dead letters.
func TestGoldenFormats(t *testing.T) {
	if *update {
		writeGolden(t, "testdata/format2.json", "testdata/format2.txt")
	}
	for _, name := range []string{"format1", "format1-window", "format2"} {
		t.Run(name, func(t *testing.T) { checkGolden(t, "testdata/"+name+".json", "testdata/"+name+".txt") })
	}
}

func checkGolden(t *testing.T, sample, meaning string) {
	var g golden
	must(t, json.Unmarshal(readFile(t, sample), &g))
	kv := mapKV{}
	for _, pair := range g.Checkpoint {
		kv.Set(pair[0], pair[1])
	}
	kinds := "hgsurwpqilf"
	if kv["h"][0] >= 2 {
		kinds += "a"
	}
	for _, kind := range kinds {
		if !slices.ContainsFunc(kv.keys(), func(key string) bool { return rune(key[0]) == kind }) {
			t.Errorf("the sample has no key of kind %c", kind)
		}
	}
	n, replay := single.load(t, g.Log.Mount(t, logDir), kv)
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
	c2, _ := s.Client("c2")
	sent := Publish{w.body(), []Target{{Queue: c2.id, QoS: 1, Sent: true, Serial: c2.next + 2}}}
	apply(Skip{c2.id, c2.next + 7}.Append(sent.Append(nil)))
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
