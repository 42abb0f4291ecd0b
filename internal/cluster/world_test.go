package cluster

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/storetest"
)

// These tests are of what a node reads, and need no more than a cluster that works.
// Package sim is where things go wrong.

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fakeClock struct {
	uptime *time.Duration
	base   clock.Time
}

func (c *fakeClock) Now() clock.Time       { return c.base.Add(*c.uptime) }
func (c *fakeClock) Read() clock.Reading   { return clock.Reading{Now: c.Now(), Wall: int64(c.Now())} }
func (c *fakeClock) Uptime() time.Duration { return *c.uptime }
func (c *fakeClock) Shift(by clock.Time)   { c.base += by }

type roomy struct{}

func (roomy) Check(int64) int64 { return 1 << 40 }
func (roomy) NoSpace()          {}

const logDir = "log"

// data is what a node stores.
type data struct {
	fs vfs.FS
	kv *storetest.MemoryKV
}

func emptyData() *data { return &data{vfs.NewMem(), new(storetest.MemoryKV)} }

// machine is a node with its storage. Its name is its address too.
type machine struct {
	*Node
	local *commit.Local
}

type world struct {
	t        testing.TB
	random   *rand.Rand
	uptime   time.Duration
	names    []string
	machines []*machine
	logs     bytes.Buffer
	jobs     []func()
	overhear func(from, to string, frame []byte)
}

func newWorld(t testing.TB, names ...string) *world {
	if t, ok := t.(*testing.T); ok {
		cryptotest.SetGlobalRandom(t, 1) // Raft's timeouts
	}
	return &world{t: t, random: rand.New(rand.NewPCG(1, 0)), names: names}
}

// open recovers a node, which has no persistence if d is nil.
func (w *world) open(name string, d *data) (m *machine, err error) {
	opts := Options{
		Name: name, Address: name, Peers: w.names, ReplicaCount: 2, Lease: time.Second, Memory: &store.Memory{Limit: 64 << 20},
		Wake: func() {}, Random: w.random.Uint64, Logger: slog.New(slog.NewTextHandler(&w.logs, nil)),
		Background: func(work, done func()) {
			work()
			done()
		},
		Send: func(to string, frame []byte) {
			if w.overhear != nil {
				w.overhear(name, to, frame)
			}
			if i := slices.Index(w.names, to); i >= 0 && i < len(w.machines) {
				w.machines[i].Receive(name, frame)
			}
		},
	}
	opts.SendBulk = opts.Send
	if d == nil {
		return &machine{Node: New(opts)}, nil
	}
	log, err := filelog.Open(d.fs, logDir, filelog.Options{})
	must(w.t, err)
	opts.Disk, err = store.OpenDisk(opts.Memory, log, d.kv, false)
	must(w.t, err)
	m = &machine{Node: New(opts)}
	if err = m.Load(d.kv); err == nil {
		m.local, err = commit.Recover(m.Node, opts.Disk, log, commit.Options{SyncEach: true, Volume: roomy{}, Logger: opts.Logger})
	}
	return m, err
}

// boot starts a node on each of some data.
func (w *world) boot(all ...*data) {
	w.t.Helper()
	for i, d := range all {
		m, err := w.open(w.names[i], d)
		must(w.t, err)
		cfg, now := config.Default(), &fakeClock{&w.uptime, max(m.LastClock().Now, 1_000_000)}
		opts := hub.Options{
			Queues: cfg.Queues, Sessions: cfg.Sessions, Limits: cfg.Limits, State: m.State(), Memory: m.opts.Memory,
			Disk: m.opts.Disk, Clock: now, Logger: m.log, Go: func(job func()) { w.jobs = append(w.jobs, job) },
		}
		var journal Journal
		var storage delivery.Storage
		if d != nil {
			journal, storage, opts.Storage = m.local.Journal(), m.local, m.Node
		}
		must(w.t, m.Start(hub.New(opts), now, journal, storage))
		w.machines = append(w.machines, m)
	}
}

// start is boot, and then waits until they all serve.
func (w *world) start(all ...*data) {
	w.t.Helper()
	w.boot(all...)
	w.until("every shard was served", func() bool {
		return !slices.ContainsFunc(w.machines, func(m *machine) bool {
			servers := m.terms.Servers()
			return !m.Ready() || slices.Contains(servers[:], 0)
		})
	})
}

func (w *world) step() {
	w.uptime += clock.Tick
	for range 3 {
		for _, m := range w.machines {
			m.Step()
		}
		jobs := w.jobs
		w.jobs = nil
		for _, job := range jobs {
			job()
		}
	}
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for deadline := w.uptime + 30*time.Second; !done(); w.step() {
		if w.uptime > deadline {
			w.t.Fatalf("too long passed before %s:\n%s", what, &w.logs)
		}
	}
}

// client speaks MQTT 3.1.1 to a node, and keeps all that it is sent.
type client struct {
	w        *world
	hub      *hub.Hub
	conn     *session.Conn
	received []byte
}

func (c *client) Send(p []byte) int { c.received = append(c.received, p...); return len(p) }
func (*client) Pause(bool)          {}
func (*client) Close()              {}

func (w *world) connect(node int, p packet.Connect) *client {
	w.t.Helper()
	c := &client{w: w, hub: w.machines[node].hub.sessions}
	c.hub.Do(func(t *turn.Turn) { c.conn = c.hub.Server.Accept(t, c, auth.Peer{Remote: "client"}) })
	p.Version = packet.V311
	c.ask(&p)
	return c
}

// ask sends a packet, and waits for anything in return.
func (c *client) ask(p packet.Packet) {
	c.w.t.Helper()
	before := len(c.received)
	c.hub.Do(func(t *turn.Turn) { c.conn.Receive(t, p.Append(nil, packet.V311)) })
	c.w.until("an answer came", func() bool { return len(c.received) > before })
}

func (c *client) subscribe(filter string) {
	c.ask(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 2}}})
}

func (c *client) publish(topic, payload string, qos byte, retain bool) {
	c.ask(&packet.Publish{ID: 1, Topic: []byte(topic), Payload: []byte(payload), QoS: qos, Retain: retain})
}

func (c *client) expect(payloads ...string) {
	c.w.t.Helper()
	for _, payload := range payloads {
		c.w.until(payload+" came", func() bool { return bytes.Contains(c.received, []byte(payload)) })
	}
}

func (c *client) hangUp() { c.hub.Do(c.conn.Hangup) }
