package raftgroup

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

var update = flag.Bool("update", false, "write the golden sample of the current format")

// golden is what a node stored and was sent, while it took a voter's place.
type golden struct {
	Checkpoint [][2][]byte
	Saved      store.Position
	State      [groups][]string // at the checkpoint
	Journal    []byte
	Ends       []int
	Messages   [][]byte // the first of each kind
	Meaning    []string
}

// meaning describes a replica that has just been restarted, and some messages.
func meaning(r *replica, messages [][]byte) (lines []string) {
	for _, g := range r.groups {
		line := fmt.Sprintf("%+v applied=%d hollow=%v voters=%v learners=%v %v", g.hard, g.applied, g.stateless, g.conf.Voters, g.conf.Learners, r.state[g.number])
		for index := g.applied + 1; index <= g.last(); index++ {
			line += fmt.Sprintf(" %d:%d:%q", g.at(index).term, g.at(index).kind, g.at(index).entry.Data)
		}
		lines = append(lines, line)
	}
	for _, b := range messages {
		if d := store.NewDecoder(b[2:]); b[0] == kindRaft {
			m := decodeMessage(&d, 1, 2)
			lines = append(lines, fmt.Sprintf("%v term=%d after %d:%d commit=%d reject=%v hint=%d entries=%d voters=%v left=%d %v", m.GetType(), m.GetTerm(), m.GetLogTerm(),
				m.GetIndex(), m.GetCommit(), m.GetReject(), m.GetRejectHint(), len(m.Entries), m.GetSnapshot().GetMetadata().GetConfState().GetVoters(), d.Len(), d.Err()))
		}
	}
	return lines
}

func makeGolden(t *testing.T) (g golden) {
	w, seen := newWorld(t, 1, 2), map[string]bool{}
	w.pass = func(m message) bool {
		kind := fmt.Sprint(m.bytes[0])
		if m.bytes[0] == kindRaft {
			kind += fmt.Sprint(m.bytes[2], len(m.bytes) > 12)
		}
		if !seen[kind] {
			seen[kind], g.Messages = true, append(g.Messages, m.bytes)
		}
		return true
	}
	w.write(6)
	r := w.replace(w.replicas[0])
	w.until("a snapshot had begun", func() bool { return r.wipes > 0 })
	r.checkpoint()
	w.converge()
	w.write(2)
	r.restart()
	must(t, r.kv.Scan([]byte{keyGroup}, []byte{keyGroup + 1}, func(key, value []byte) bool {
		g.Checkpoint = append(g.Checkpoint, [2][]byte{key, value})
		return true
	}))
	g.Saved, g.State, g.Journal, g.Ends, g.Meaning = r.disk.Saved(), r.saved, r.bytes, r.ends, meaning(r, g.Messages)
	return g
}

const sample = "testdata/format1.json"

func readGolden(t testing.TB) (g golden) {
	b, err := os.ReadFile(sample)
	must(t, errors.Join(err, json.Unmarshal(b, &g)))
	return g
}

func TestGoldenFormat1(t *testing.T) {
	if *update {
		b, _ := json.MarshalIndent(makeGolden(t), "", " ")
		must(t, errors.Join(os.MkdirAll("testdata", 0o755), os.WriteFile(sample, b, 0o644)))
	}
	g, w := readGolden(t), newWorld(t, 1, 2)
	r := w.add()
	c := r.disk.Checkpoint(g.Saved)
	for _, pair := range g.Checkpoint {
		c.Set(pair[0], pair[1], nil)
	}
	must(t, r.disk.Write(c))
	r.saved, r.journal = g.State, journal{bytes: g.Journal, ends: g.Ends, synced: len(g.Ends)}
	w.history[0], w.history[1] = slices.Clone(g.State[0]), slices.Clone(g.State[1])
	r.restart()
	if got := meaning(r, g.Messages); !slices.Equal(got, g.Meaning) {
		t.Errorf("the sample now means\n%s", strings.Join(got, "\n"))
	}
}

func TestRefusesANewerFormat(t *testing.T) {
	d, kv := newDriver(nil), new(storetest.MemoryKV)
	must(t, kv.Update(func(w store.Writer) { w.Set(store.Key(keyGroup, 0), []byte{format + 1}) }))
	for _, err := range []error{d.Load(kv, 0), d.Replay([]byte{shard.ReplicatedBatch, format + 1}, 2)} {
		if err == nil || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("got %v", err)
		}
	}
}

// Raft would panic at each of these.
func TestRefusesMalformedMessages(t *testing.T) {
	r := newWorld(t, 1, 2).replicas[0]
	term := new(r.Status(0).Term)
	for name, m := range map[string]*pb.Message{
		"no term":         {Type: pb.MsgPreVote.Enum()},
		"a short context": {Type: pb.MsgHeartbeatResp.Enum(), Term: term, Context: []byte{1}},
		"a local type":    {Type: pb.MsgProp.Enum(), Term: term},
		"a garbled change of members": {
			Type: pb.MsgApp.Enum(), Term: term, Entries: []*pb.Entry{newEntry(*term, 1, pb.EntryConfChange, []byte{0xFF})},
		},
	} {
		if err := r.Receive(0, 2, appendMessage(nil, 0, m)); !errors.Is(err, store.ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// allowLies ends a test in which Raft has caught a peer in a well-formed lie. Peers are
// authenticated, and Raft makes no promise for one that is wrong.
func allowLies() {
	if cause := recover(); cause != nil && !strings.Contains(string(debug.Stack()), "go.etcd.io/raft/") {
		panic(cause)
	}
}

// FuzzReceive gives a message to a leader, a follower, and a replica that pulls a snapshot.
func FuzzReceive(f *testing.F) {
	for _, m := range readGolden(f).Messages {
		f.Add(m)
	}
	f.Add(clusterpb.Append([]byte{kindRequest, 0}, &clusterpb.PullRequest{Pull: 1}))
	head := &clusterpb.PullChunk{Pull: 1, Last: true, Snapshot: &clusterpb.Snapshot{Index: 9, Term: 2, Voters: []uint64{1, 2, 3}}}
	f.Add(append(store.AppendBytes([]byte{kindChunk, 0}, clusterpb.Append(nil, head)), "e1 e2"...))
	f.Fuzz(func(t *testing.T, message []byte) {
		w := newWorld(t, 1, 2)
		w.lied = true
		w.write(1)
		w.now = 0 // so that the pull has the number 1
		w.replicas[2].pulls.Start(0, 1, 0)
		defer allowLies()
		for i, from := range []uint64{2, 1, 1} {
			if err := w.replicas[i].Receive(w.now, from, message); err != nil && !errors.Is(err, store.ErrMalformed) {
				t.Fatal(err)
			}
		}
		w.step()
	})
}

func FuzzReplay(f *testing.F) {
	g, start := readGolden(f), 0
	for _, end := range g.Ends {
		f.Add(g.Journal[start+1:end], g.Checkpoint[end%groups][1])
		start = end
	}
	f.Fuzz(func(t *testing.T, batch, saved []byte) {
		r := (&world{t: t, lied: true, Rand: newRand(0)}).add()
		r.Driver, r.bytes = newDriver(r), append([]byte{shard.ReplicatedBatch}, batch...)
		must(t, r.kv.Update(func(w store.Writer) { w.Set(store.Key(keyGroup, 0), saved) }))
		if r.Load(&r.kv, 0) == nil && r.Replay(r.bytes, store.Position(len(r.bytes))) == nil {
			r.checkpoint()
		}
	})
}
