//go:build !race

package standalone

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/pebblekv"
)

// The race detector makes sync.Pool drop what it is given, so these cannot run
// under it. What the conversation says is tested in package conformance.

// peer is a client with no network, which answers whatever it is sent.
type peer struct {
	conn            *session.Conn
	version         packet.Version
	answers, spare  []byte
	writes, arrived int
}

func (p *peer) Send(b []byte) int {
	p.writes++
	for rest := b; len(rest) > 0; {
		h, _ := packet.ParseHeader(rest)
		answer := packet.Ack{ID: uint16(rest[h.Len])<<8 | uint16(rest[h.Len+1])}
		switch h.Type {
		case packet.PUBLISH:
			p.arrived++
			if qos := h.Flags >> 1 & 3; qos > 0 {
				id := rest[h.Len+2+int(answer.ID):]
				answer.Type, answer.ID = writer.Receipt(qos), uint16(id[0])<<8|uint16(id[1])
			}
		case packet.PUBREC, packet.PUBREL:
			answer.Type = h.Type + 1
		}
		if answer.Type != 0 {
			p.answers = answer.Append(p.answers, p.version)
		}
		rest = rest[h.Size:]
	}
	return len(b)
}

func (p *peer) Pause(bool) {}
func (p *peer) Close()     {}

type countingCommitter struct {
	shard.Committer
	commits int
}

func (c *countingCommitter) Commit(batch []byte) (store.Position, error) {
	c.commits++
	return c.Committer.Commit(batch)
}

type shape struct {
	version     packet.Version
	qos         byte
	durable     bool
	subscribers int
	acl         bool
	disk        bool // as at default settings
}

func (s shape) String() string {
	return fmt.Sprintf("mqtt=%v/qos=%d/durable=%v/subscribers=%d/acl=%v/disk=%v", s.version, s.qos, s.durable, s.subscribers, s.acl, s.disk)
}

var shapes = []shape{
	{version: packet.V311, subscribers: 1},
	{version: packet.V311, subscribers: 200},
	{version: packet.V311, qos: 1, subscribers: 1},
	{version: packet.V311, qos: 1, durable: true, subscribers: 1},
	{version: packet.V5, qos: 1, durable: true, subscribers: 3},
	{version: packet.V5, qos: 2, durable: true, subscribers: 1},
	{version: packet.V311, subscribers: 1, acl: true},
	{version: packet.V311, subscribers: 200, acl: true},
	{version: packet.V311, qos: 1, durable: true, subscribers: 1, acl: true},
	{version: packet.V311, qos: 1, durable: true, subscribers: 1, disk: true},
	{version: packet.V311, qos: 1, durable: true, subscribers: crowd, disk: true},
	{version: packet.V5, qos: 2, durable: true, subscribers: 3, disk: true},
}

const burstLen = 32

// crowd is too many subscribers for a message to be offered to, so that it is stored.
const crowd = 9

// stoppedClock keeps a busy machine from making subscribers seem slow.
type stoppedClock struct{ reading clock.Reading }

func (c stoppedClock) Now() clock.Time     { return c.reading.Now }
func (c stoppedClock) Read() clock.Reading { return c.reading }

// rig is one publisher and its subscribers.
type rig struct {
	turn      *turn.Turn
	committer countingCommitter
	peers     []*peer // the first publishes
	burst     []byte
}

func gateFor(t testing.TB, s shape) *auth.Gate {
	cfg := config.Default()
	if s.acl {
		cfg.Auth.ACLFile = filepath.Join(t.TempDir(), "acl")
		if err := os.WriteFile(cfg.Auth.ACLFile, []byte("topic deny site/+/secret\ntopic site/#\npattern own/%c\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	gate, err := auth.Open(cfg, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(gate.Close)
	return gate
}

type ampleVolume struct{}

func (ampleVolume) Check(int64) int64 { return 1 << 40 }
func (ampleVolume) NoSpace()          {}

// openDisk returns the state of an empty store, and what syncs each batch before it is applied.
func openDisk(t testing.TB, opts *hub.Options) *commit.Local {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	kv, err := pebblekv.Open(vfs.Default, filepath.Join(dir, "kv"), nil)
	must(err)
	log, err := filelog.Open(vfs.Default, filepath.Join(dir, "log"), filelog.Options{})
	must(err)
	opts.Disk, err = store.OpenDisk(opts.Memory, log, kv, false)
	must(err)
	opts.State = shard.New(opts.Memory, opts.Disk)
	local, err := commit.Recover(opts.State, opts.Disk, log, commit.Options{SyncEach: true, Volume: ampleVolume{}, Logger: opts.Logger})
	must(err)
	t.Cleanup(func() { must(errors.Join(log.Close(), kv.Close())) })
	opts.Storage = local
	return local
}

func newRig(t testing.TB, s shape) *rig {
	cfg := config.Default()
	now, start := clock.Restart(clock.Reading{}, clock.Downtime{}, time.Now)
	opts := hub.Options{
		Gate: gateFor(t, s), Queues: cfg.Queues, Limits: cfg.Limits, Memory: &store.Memory{Limit: 1 << 28},
		Logger: slog.New(slog.DiscardHandler), Clock: stoppedClock{reading: now.Read()},
	}
	r := new(rig)
	var local *commit.Local
	if s.disk {
		local = openDisk(t, &opts)
		r.committer.Committer = local
	} else {
		opts.State = shard.New(opts.Memory, nil)
		r.committer.Committer = commit.Memory{}
	}
	h := hub.New(opts)
	Start(h, commit.NewPipeline(&r.committer, commit.NewAppliers(opts.State, local), true, opts.Logger), start)
	r.turn = h.NewTurn()
	for i := range 1 + s.subscribers {
		connect := packet.Connect{Version: s.version, ClientID: fmt.Sprint(i), CleanStart: !s.durable}
		if s.durable {
			connect.Props = connect.Props.AddInt(packet.SessionExpiry, 3600).AddInt(packet.TopicAliasMaximum, 4)
		}
		p := &peer{version: s.version, answers: connect.Append(nil, s.version)}
		if i > 0 {
			p.answers = (&packet.Subscribe{
				ID: 1, Props: packet.Props{}.AddInt(packet.SubscriptionID, 7),
				Subscriptions: []packet.Subscription{{Filter: "site/+/power", Options: 2}},
			}).Append(p.answers, s.version)
		}
		h.Do(func(t *turn.Turn) { p.conn = h.Server.Accept(t, p, auth.Peer{}) })
		r.peers = append(r.peers, p)
	}
	r.converse()
	for i := range burstLen {
		r.burst = (&packet.Publish{
			QoS: s.qos, ID: uint16(1 + i), Topic: []byte("site/line-7/power"), Payload: make([]byte, 64),
			Props: packet.Props{}.AddUser("unit", "W").AddInt(packet.MessageExpiry, 600),
		}).Append(r.burst, s.version)
	}
	return r
}

// converse passes on the peers' answers until they have none.
func (r *rig) converse() {
	for busy := true; busy; {
		busy = false
		r.turn.Begin()
		for _, p := range r.peers {
			if len(p.answers) > 0 {
				busy, p.answers, p.spare = true, p.spare[:0], p.answers
				p.conn.Receive(r.turn, p.spare)
			}
		}
		busy = r.turn.End() || busy
	}
}

func (r *rig) publishBurst() {
	r.peers[0].answers = append(r.peers[0].answers, r.burst...)
	r.converse()
}

func TestABurstCostsOneWriteAndNoAllocation(t *testing.T) {
	for _, s := range shapes {
		t.Run(s.String(), func(t *testing.T) {
			r := newRig(t, s)
			const runs = 200
			if allocs := testing.AllocsPerRun(runs-1, r.publishBurst); allocs > 0 {
				t.Errorf("%v allocations for each burst", allocs)
			}
			sub := r.peers[1]
			if sub.arrived != runs*burstLen {
				t.Fatalf("%d messages arrived, want %d", sub.arrived, runs*burstLen)
			}

			// One write for each step of the exchange, and a commit for each that
			// changes what is stored.
			sub.writes, r.committer.commits = 0, 0
			r.publishBurst()
			writes, commits := max(int(s.qos), 1), 0
			if s.durable && (s.qos == 2 || s.subscribers == crowd) {
				commits = int(s.qos) + 1
			}
			if sub.writes != writes || r.committer.commits != commits {
				t.Errorf("%d writes and %d commits, want %d and %d", sub.writes, r.committer.commits, writes, commits)
			}
		})
	}
}

func BenchmarkDelivery(b *testing.B) {
	for _, s := range shapes {
		b.Run(s.String(), func(b *testing.B) {
			r := newRig(b, s)
			for b.Loop() {
				r.publishBurst()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*burstLen*s.subscribers), "ns/delivery")
		})
	}
}
