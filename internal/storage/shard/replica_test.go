package shard

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

// tested is the shard that these tests replicate, and term the term of its entries.
const tested, term = 3, 7

// inShard returns a name of that shard.
func inShard(name string) string {
	for n := 0; ; n++ {
		if name := fmt.Sprint(name, "-", n); Of(name) == tested {
			return name
		}
	}
}

// A replica's batches, in these tests, are one of these bytes and then an entry or a chunk.
const (
	logEntry = iota + 1
	logWipe
	logChunk
)

var replicating = machine{
	create: func(mem *store.Memory, disk *store.Disk) *State { return NewReplicated(mem, disk, func(int, *Fact) {}) },
	apply: func(s *State, batch []byte, end store.Position) (err error) {
		switch batch[0] {
		case logEntry:
			_, err = s.ApplyEntry(tested, term, batch[1:], end)
		case logWipe:
			s.Wipe(tested)
		case logChunk:
			err = s.ApplyImage(tested, batch[1:], end)
		}
		return err
	},
}

func onDisk(t testing.TB) *node {
	n, _ := replicating.load(t, vfs.NewMem(), mapKV{})
	return n
}

func inMemory(t testing.TB) *node {
	return &node{State: replicating.create(&store.Memory{Limit: 1 << 30}, nil), t: t, machine: replicating}
}

// buffered returns a replica with so little memory that its queues spill.
func buffered(t testing.TB) *node {
	n := inMemory(t)
	var err error
	n.mem.Limit, n.mem.Logger = 8<<10, slog.Default()
	n.mem.Buffer, err = spill.Open(vfs.NewMem(), "buffer", 64<<20)
	must(t, err)
	return n
}

func (n *node) give(kind byte, data []byte) {
	n.t.Helper()
	must(n.t, n.commit(append([]byte{kind}, data...)))
}

// next returns an entry that the replica would apply.
func (n *node) next(records []byte) []byte {
	return append(Origin{Version, 0, 20, n.LastFrom(tested, 0).Number + 1}.Append(nil), records...)
}

func (n *node) enter(records []byte) { n.give(logEntry, n.next(records)) }

// disturb does, now and then, what must make no difference to a replica.
func (n *node) disturb(r *rand.Rand, mayRestart bool) {
	n.Serve(tested, r.IntN(2) == 0)
	if n.disk != nil && r.IntN(8) == 0 {
		n.checkpoint()
	}
	if n.disk != nil && r.IntN(40) == 0 && mayRestart {
		*n = *n.restart()
	}
}

func (n *node) describe() string {
	n.Serve(tested, true)
	return describe(n.State)
}

func describeReplica(sh *shard, line func(string, ...any)) {
	line("seq %d, seen %v, posted %d, claims %v", sh.seq, sh.seen, sh.posted, sh.claims)
	for _, slot := range slices.Sorted(maps.Keys(sh.origins)) {
		line("slot %d: epoch %d, batch %d", slot, sh.origins[slot].Epoch, sh.origins[slot].Number)
	}
	for i := range sh.outbox.Len() {
		if p := sh.outbox.At(i); p.Msg != nil {
			line("outbox %d from %d will=%v: %s", p.Number, p.Publisher, p.Will, describeMessage(p.Msg))
		} else {
			line("outbox %d: seat %q", p.Number, p.Seat)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(sh.sessions)) {
		line("session %d inbound of a seat %v", id, inboundIDs(sh.sessions[id], SeatTag("f")))
	}
}

// expectEqual names the first line in which two descriptions differ.
func expectEqual(t testing.TB, what, got, want string) {
	t.Helper()
	gots, wants := strings.Split(got+"end", "\n"), strings.Split(want+"end", "\n")
	for i := range min(len(gots), len(wants)) {
		if gots[i] != wants[i] {
			t.Fatalf("%s: after\n%s\ngot  %s\nwant %s", what, strings.Join(gots[max(i-3, 0):i], "\n"), gots[i], wants[i])
		}
	}
}

// checkWipes wipes a replica. Whatever is then left has leaked.
func (n *node) checkWipes() {
	n.t.Helper()
	n.give(logWipe, nil)
	if n.disk != nil {
		n.checkpoint()
		n.checkpoint()
		keys := slices.DeleteFunc(n.kv.keys(), func(key string) bool { return strings.ContainsAny(key[:1], "hpk") })
		if len(keys) > 0 || n.disk.Resident() != 0 || len(n.log.Segments()) > 2 {
			n.t.Fatalf("left over: keys %q, %d entries, %d segments", keys, n.disk.Resident(), len(n.log.Segments()))
		}
	}
	if b := n.mem.Buffer; b != nil && b.Used() != 0 {
		n.t.Fatalf("left over: %d bytes of the disk buffer", b.Used())
	}
	if n.mem.Used() != 0 || n.WillBytes() != 0 {
		n.t.Fatalf("left over: %d bytes, and %d of wills", n.mem.Used(), n.WillBytes())
	}
	expectEqual(n.t, "wiped", n.describe(), inMemory(n.t).describe())
}

// entry returns an entry that mostly suits a replica, and mostly comes in its turn.
func (w *workload) entry(n *node) []byte {
	sh, client, holder := &n.shards[tested], w.name("c%d", 4), CleanID(20, w.Uint64N(2))
	var records []byte
	switch w.IntN(40) {
	case 0, 1:
		records = (&Post{holder, w.IntN(2) == 0, w.body()}).Append(nil)
	case 2:
		records = Forwarded{sh.posted - min(sh.posted, w.Uint64N(3))}.Append(nil)
	case 3:
		records = Claim{client, holder}.Append(nil)
	case 4:
		records = Unclaim{client, holder, w.IntN(2) == 0}.Append(nil)
	case 5:
		seat := SeatName(client, holder)
		records = [][]byte{Open{n.NewID(seat), true, 9, 2, seat}.Append(nil), Unseat{seat}.Append(nil)}[w.IntN(2)]
	case 6, 7:
		source := w.IntN(Count)
		records = Once{source, sh.seen[source] + w.Uint64N(3)}.Append(nil, w.step(n.State))
	case 8, 9:
		records = AppendOwned(nil, term-w.Uint64N(2), w.step(n.State))
	case 10:
		if session, _ := n.Client(client); session != nil {
			records = [][]byte{End{session.id}.Append(nil), Inbound{session.id, 1, true, SeatTag("f")}.Append(nil)}[w.IntN(2)]
		}
	default:
		records = w.step(n.State)
	}
	slot := w.Uint64N(3)
	o := n.LastFrom(tested, slot)
	o.Slot, o.Epoch, o.Number = slot, max(o.Epoch, 20), o.Number+1
	switch w.IntN(40) {
	case 0:
		o.Epoch, o.Number = o.Epoch+1, 1
	case 1:
		o.Epoch--
	case 2:
		o.Number += w.Uint64N(3) - 1
	}
	return append(o.Append(nil), records...)
}

func TestEntriesApplyOnceAndInOrder(t *testing.T) {
	post := func(payload string) []byte {
		return (&Post{Body: store.Body{Topic: []byte("t"), Payload: []byte(payload)}}).Append(nil)
	}
	n := onDisk(t)
	for i, step := range []struct {
		why                 string
		slot, epoch, number uint64
		records             []byte
		posts               string
	}{
		{"a first batch that is not numbered 1", 0, 20, 2, post("x"), ""},
		{"the first", 0, 20, 1, post("a"), "a"},
		{"a repeat", 0, 20, 1, post("x"), ""},
		{"past a gap", 0, 20, 3, post("x"), ""},
		{"the next", 0, 20, 2, post("b"), "b"},
		{"another member", 1, 19, 1, post("c"), "c"},
		{"a new epoch, past a gap", 0, 21, 2, post("x"), ""},
		{"a new epoch", 0, 21, 1, post("d"), "d"},
		{"the old one", 0, 20, 3, post("x"), ""},
		{"the old one, with the number that is due", 0, 20, 2, post("x"), ""},
		{"owned in this term", 0, 21, 2, AppendOwned(nil, term, post("e")), "e"},
		{"owned in the last", 0, 21, 3, append(AppendOwned(nil, term-1, post("x")), post("f")...), "f"},
		{"once", 0, 21, 4, Once{2, 5}.Append(nil, post("g")), "g"},
		{"twice, through another member", 1, 19, 2, append(Once{2, 5}.Append(nil, post("x")), post("h")...), "h"},
		{"an earlier item", 1, 19, 3, Once{2, 4}.Append(nil, post("x")), ""},
		{"another source", 1, 19, 4, Once{1, 5}.Append(nil, post("i")), "i"},
		{"fenced, and so not yet seen", 1, 19, 5, AppendOwned(nil, term-1, Once{1, 6}.Append(nil, post("x"))), ""},
		{"that item again", 1, 19, 6, Once{1, 6}.Append(nil, post("j")), "j"},
	} {
		before := n.shards[tested].posted
		n.give(logEntry, append(Origin{Version, step.slot, step.epoch, step.number}.Append(nil), step.records...))
		if i%3 > 0 {
			n.checkpoint()
		}
		n = n.restart()
		items, _, _ := n.Outbox(tested, before, 1<<20, nil)
		var got string
		for _, p := range items {
			var body store.Body
			p.Msg.View(&body)
			got += string(body.Payload)
		}
		if got != step.posts {
			t.Errorf("%s: posted %q, want %q", step.why, got, step.posts)
		}
	}
}

func TestOutboxAndClaimsOutlastARestart(t *testing.T) {
	n, client, first, second := onDisk(t), inShard("c"), CleanID(20, 1), CleanID(21, 1)
	id, body := n.NewID(client), store.Body{Topic: []byte("t")}
	enter := func(records []byte) {
		n.enter(records)
		n.checkpoint()
		n = n.restart()
	}
	enter(Subscribe{Session: id, Group: Seated, Filter: "$share/g/t"}.Append(Open{Session: id, ClientID: client}.Append(nil)))
	enter((&Post{Body: body}).Append(End{id}.Append((&Post{Body: body}).Append(nil))))
	enter(Forwarded{1}.Append(nil))
	items, forwarded, posted := n.Outbox(tested, 0, 1, nil)
	if want := (Posted{Number: 2, Seat: SeatName("$share/g/t", id)}); !slices.Equal(items, []Posted{want}) || forwarded != 1 || posted != 3 {
		t.Errorf("the outbox starts with %v, and has (%d, %d]", items, forwarded, posted)
	}

	enter((&SetWill{ClientID: client, Body: body}).Append(Claim{client, second}.Append(Claim{client, first}.Append(nil))))
	enter(Unclaim{client, first, true}.Append(nil))
	if _, will := n.Client(client); n.Holder(client) != second || will == nil {
		t.Errorf("the last holder's leaving left the holder %x and the will %v", n.Holder(client), will)
	}
	enter(Unclaim{client, second, true}.Append(nil))
	if ids := n.ClientIDs(tested); len(ids) > 0 {
		t.Errorf("%q is left", ids)
	}
}

// Replicas that store, serve, save and restart differently stay equal, and what one
// announces adds up to its facts.
func TestReplicasAgree(t *testing.T) {
	for seed := range uint64(6) {
		w := workload{Rand: rand.New(rand.NewPCG(seed, 2)), burst: 1 + int(seed*seed), oneShard: true}
		steady, others := inMemory(t), []*node{onDisk(t), buffered(t)}
		told, seq := map[Key]Fact{}, uint64(0)
		steady.announce = func(_ int, f *Fact) {
			if seq++; f.Seq != seq {
				t.Fatalf("seed %d: fact %d is numbered %d", seed, seq, f.Seq)
			}
			if told[f.Key] = *f; f.Gone() {
				delete(told, f.Key)
			}
		}
		for step := range 400 {
			entry := w.entry(steady)
			steady.give(logEntry, entry)
			for _, n := range others {
				n.give(logEntry, entry)
				if n.disturb(w.Rand, true); step%50 == 49 {
					expectEqual(t, fmt.Sprintf("seed %d, step %d", seed, step), n.describe(), steady.describe())
				}
			}
			facts := steady.Facts(tested)
			if len(facts) != len(told) || slices.ContainsFunc(facts, func(f *Fact) bool {
				return told[f.Key].Retained != f.Retained || fmt.Sprint(told[f.Key].Route) != fmt.Sprint(f.Route)
			}) {
				t.Fatalf("seed %d, step %d: it has announced %v, and has %v", seed, step, told, facts)
			}
		}
		for _, n := range append(others, steady) {
			n.checkWipes()
		}
	}
}

// FuzzEntry checks that no entry makes a replica panic.
func FuzzEntry(f *testing.F) {
	for seed := range uint64(4) {
		w, n := workload{Rand: rand.New(rand.NewPCG(seed, 3)), burst: 2, oneShard: true}, inMemory(f)
		all := n.next(nil)
		for range 60 {
			entry := w.entry(n)
			n.give(logEntry, entry)
			all = append(all, entry[4:]...) // past its origin
		}
		f.Add(all)
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		_ = ReadPublishes(entry, new([Count]uint64), new(Publish), func() {})
		n := inMemory(t)
		if _, err := n.ApplyEntry(tested, term, entry, 0); err == nil {
			n.image()
			n.Wipe(tested)
		}
	})
}
