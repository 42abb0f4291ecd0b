package mend

import (
	"bytes"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	lease     = time.Second
	queueName = "historian"
)

var queueID = shard.ID(shard.Count + shard.Of(queueName))

// world is some real stores that hold the same queue, with no cluster around them.
type world struct {
	t       *testing.T
	now     time.Duration
	rate    int64
	expires clock.Time // of the messages that are published
	nodes   []*node
}

func (w *world) Uptime() time.Duration { return w.now }
func (w *world) Read() clock.Reading {
	return clock.Reading{Now: clock.Time(1_000_000).Add(w.now), Wall: 1_800_000_000_000 + w.now.Milliseconds()}
}

type node struct {
	*world
	fs           *vfs.MemFS
	fingerprints bool
	away         bool
	logged       bytes.Buffer

	log    *filelog.Log
	kv     *pebblekv.KV
	mem    *store.Memory
	disk   *store.Disk
	state  *shard.State
	local  *commit.Local
	peers  *Peers
	mender *Mender
}

// newWorld has one node be a single broker.
func newWorld(t *testing.T, nodes int, fingerprints bool) *world {
	w := &world{t: t, now: time.Second, rate: 2 << 20}
	for range nodes {
		w.nodes = append(w.nodes, &node{world: w, fs: vfs.NewMem(), fingerprints: fingerprints})
	}
	for _, n := range w.nodes {
		n.open()
		n.commit(shard.Open{Session: queueID, Durable: true, Window: 1, ClientID: queueName}.Append(nil))
		t.Cleanup(n.close)
	}
	return w
}

type plenty struct{}

func (plenty) Check(int64) int64 { return 1 << 40 }
func (plenty) NoSpace()          {}

func (n *node) open() {
	var err error
	logger := slog.New(slog.NewTextHandler(&n.logged, nil))
	n.kv, err = pebblekv.Open(n.fs, "kv", nil)
	must(n.t, err)
	n.log, err = filelog.Open(n.fs, "log", filelog.Options{SegmentSize: 64 << 10})
	must(n.t, err)
	n.mem = &store.Memory{Limit: 1 << 10} // too little to keep any body
	n.disk, err = store.OpenDisk(n.mem, n.log, n.kv, false)
	must(n.t, err)
	if n.fingerprints {
		n.disk.KeepFingerprints()
	}
	n.state = shard.New(n.mem, n.disk)
	must(n.t, n.state.Load(n.kv))
	n.local, err = commit.Recover(n.state, n.disk, n.log, commit.Options{Volume: plenty{}, Slack: 1, Logger: logger})
	must(n.t, err)
	if len(n.nodes) > 1 {
		n.disk.AwaitMending()
		n.peers = &Peers{Lease: lease, WakeNode: func() {}, WakeMender: func() {}}
	}
	n.mender = New(Options{Disk: n.disk, Local: n.local, State: n.state, Clock: n.world, Rate: n.rate, Peers: n.peers, Logger: logger})
}

func (n *node) close() {
	must(n.t, n.log.Close())
	must(n.t, n.kv.Close())
}

func (n *node) commit(records []byte) {
	batch := append(make([]byte, shard.BatchHeaderLen), records...)
	shard.SetBatchHeader(batch, n.state.LastBatch()+1)
	end, err := n.local.Commit(batch)
	must(n.t, err)
	must(n.t, n.state.Apply(batch, end))
}

const marker = "message "

var numbered = regexp.MustCompile(marker + `\d+`)

func payload(i, size int) []byte { return fmt.Appendf(nil, "%s%d.%*s", marker, i, size, "") }

// publish gives every node some messages, many to a millisecond and all of about one length.
func (w *world) publish(count, size int) {
	for i := range count {
		body := store.Body{Topic: []byte("t"), Payload: payload(i, size), At: w.Read().Now - clock.Time(count-i)/100, Expires: w.expires, QoS: 1}
		record := (&shard.Publish{Body: body, Targets: []shard.Target{{Queue: queueID, QoS: 1}}}).Append(nil)
		for _, n := range w.nodes {
			n.commit(record)
		}
	}
	for _, n := range w.nodes {
		must(w.t, n.local.Checkpoint())
	}
}

// step lets one period pass, and carries every message.
func (w *world) step() {
	w.now += StepEvery
	view := View{Steady: true}
	for i, n := range w.nodes {
		view.Members = append(view.Members, Member{ID: uint64(i + 1), Name: fmt.Sprint("n", i), Answers: !n.away})
	}
	for i, n := range w.nodes {
		if n.peers != nil {
			n.peers.See(view)
		}
		for more := !n.away; more; {
			more = n.mender.Step()
		}
		if must(w.t, n.local.Err()); n.peers != nil {
			n.peers.Flush(func(to uint64, message []byte) { must(w.t, w.nodes[to-1].peers.Receive(uint64(i+1), message)) })
		}
	}
}

func (w *world) run(d time.Duration) {
	for range d / StepEvery {
		w.step()
	}
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	for end := w.now + 5*time.Minute; !done(); w.step() {
		if w.now > end {
			w.t.Fatalf("still waiting until %s: %+v", what, w.nodes[0].mender.Report())
		}
	}
}

// awaitWhole waits for a pass that has begun since the call, and for no fault to be left.
func (n *node) awaitWhole() *Report {
	n.t.Helper()
	passes := n.mender.Report().Passes
	n.await("it is whole", func() bool { r := n.mender.Report(); return r.Passes > passes+1 && len(r.Faults) == 0 })
	return n.mender.Report()
}

func (n *node) segments() []string {
	names, err := n.fs.List("log")
	must(n.t, err)
	slices.Sort(names)
	return names
}

// flip damages the payloads of the messages that pass a test, in the files as they are now.
func (n *node) flip(damaged func(i int) bool) {
	for name, data := range disktest.ReadFiles(n.t, n.fs, "log") {
		f, err := n.fs.OpenReadWrite("log/"+name, vfs.WriteCategoryUnspecified)
		must(n.t, err)
		for _, at := range numbered.FindAllIndex(data, -1) {
			if i, _ := strconv.Atoi(string(data[at[0]+len(marker) : at[1]])); damaged(i) {
				_, err = f.WriteAt([]byte{data[at[0]] ^ 4}, int64(at[0]))
				must(n.t, err)
			}
		}
		must(n.t, f.Close())
	}
}

// read returns the error for each message of the queue, and checks those that have none.
func (n *node) read(size int) []error {
	n.t.Helper()
	session, _ := n.state.Client(queueName)
	var entries []store.Entry
	for _, d := range session.Window(n.mem) {
		entries = append(entries, d.Entry)
	}
	for cursor := (store.Cursor{}); !cursor.Done; {
		var err error
		entries, err = session.Browse(&cursor, entries)
		must(n.t, err)
	}
	errs := make([]error, len(entries))
	n.disk.Fetch(entries, func(i int, err error) { errs[i] = err })
	for i, e := range entries {
		var body store.Body
		if errs[i] != nil {
			continue
		}
		if e.Msg.View(&body); !bytes.Equal(body.Payload, payload(i, size)) {
			n.t.Fatalf("message %d is %.20q", i, body.Payload)
		}
		n.mem.Release(e.Msg)
	}
	return errs
}

// checkWhole restarts the node, and checks each message, and the store as data verify does.
func (n *node) checkWhole(count, size int) {
	n.t.Helper()
	n.close()
	n.open()
	errs := n.read(size)
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 || len(errs) != count {
		n.t.Fatalf("of %d messages there are %d, and the first that fails is %d", count, len(errs), i)
	}
	must(n.t, n.local.Checkpoint())
	audit, err := n.disk.Audit(func(_, _ int64) error { return nil })
	must(n.t, err)
	n.state.Audit(audit, func(q *shard.Queue, lost int64) { n.t.Errorf("%s has lost %d", q.Name(), lost) })
	if must(n.t, audit.Finish()); len(audit.Problems) > 0 {
		n.t.Errorf("the audit finds %q", audit.Problems)
	}
}
