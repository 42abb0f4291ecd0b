package sim

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	mqtt "github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/store/spill"
)

// machine is where a node runs.
type machine struct {
	w       *world
	number  int
	name    string
	address string        // which starts with the name
	version uint64        // of the build that it will start
	rate    time.Duration // of its clocks, in thousandths
	wall    time.Duration // when the world began, by its wall clock
	disk    *disk

	zone      string
	peers     []string // unless it is to list the others
	replicas  int      // its cluster.replica_count
	duty      string   // that the operator wants of it, if any
	listed    bool     // it is known to have been a member
	gone      bool     // it is none any more, and stays down
	clusterID string   // when it was last healthy

	*process // nil while it is down
	// failing, unless nil, is how it goes down at one of its next syncs.
	failing func()
}

// process is one run of a node, put together as package broker does.
type process struct {
	node    *cluster.Node
	hub     *mqtt.Hub
	turn    *mqtt.Turn
	mem     *store.Memory
	local   *commit.Local // nil without persistence
	clock   *nodeClock
	sockets []*socket

	woken, paused, keepingUp bool
	backlog                  []func() // of what came while it was paused
}

func newMachine(w *world, number int) *machine {
	return &machine{w: w, number: number, name: fmt.Sprint("n", number), address: fmt.Sprint("n", number), replicas: w.replicas, rate: 1000, wall: 500_000 * time.Hour, disk: newDisk()}
}

func (m *machine) String() string { return m.name }

func (w *world) named(name string) *machine { return w.all[name[1]-'0'] }

func (w *world) shuffled() []*machine {
	all := w.except()
	w.rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

func (w *world) except(some ...*machine) []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return slices.Contains(some, m) })
}

type nodeClock struct {
	*machine
	started time.Duration
	base    clock.Time
}

func (c *nodeClock) Uptime() time.Duration { return (c.w.now - c.started) * c.rate / 1000 }
func (c *nodeClock) Now() clock.Time       { return c.base.Add(c.Uptime()) }
func (c *nodeClock) Shift(by clock.Time)   { c.base += by }
func (c *nodeClock) Read() clock.Reading {
	return clock.Reading{Now: c.Now(), Wall: (c.wall + c.w.now*c.rate/1000).Milliseconds()}
}

func (m *machine) start() {
	if m.process != nil || m.gone {
		return
	}
	w, p := m.w, &process{clock: &nodeClock{machine: m, started: m.w.now}}
	w.trace(m.name, "STARTS")
	m.process, m.failing = p, nil
	if err := m.assemble(p); errors.Is(err, store.ErrNoSpace) || datadir.IsFull(err) {
		m.process = nil
		w.after(w.lease, m.start)
		return
	} else if err != nil {
		panic(violated(broken, "%s does not start: %v", m, err))
	}
	var idle func()
	idle = func() {
		p.node.Step()
		m.later(p, w.tick()*1000/m.rate, idle)
	}
	m.later(p, time.Millisecond, idle)
}

func (m *machine) assemble(p *process) (err error) {
	w, settings, log := m.w, config.Default(), slog.New(logHandler{m})
	settings.Queues.MaxMessages = w.maxMessages
	p.mem = &store.Memory{Limit: int64(settings.Queues.Within(config.AmpleMemory).MemoryLimit), Logger: log}
	if w.spill {
		p.mem.Limit = 256 << 10
		if p.mem.Buffer, err = spill.Open(vfs.NewMem(), "buffer", 64<<20); err != nil {
			return err
		}
	}
	opts := cluster.Options{
		Name: m.name, Address: m.address, Zone: m.zone, ReplicaCount: m.replicas, Lease: w.lease, RebuildAfter: w.rebuildAfter, CopyRate: w.copyRate,
		Memory: p.mem, Logger: log,
		Send:   func(address string, frame []byte) { w.send(m, address, frame) },
		Wake:   func() { m.wake(p) },
		Random: w.rand.Uint64, Version: m.version, Tombstones: w.tombstones,

		NoBroadcast:   func() bool { return w.noBroadcast },
		NoAntiEntropy: func() bool { return w.noAntiEntropy },
		ShortLog:      func() bool { return w.shortLog },
	}
	for _, peer := range w.machines {
		if peer != m || !w.resized {
			opts.Peers = append(opts.Peers, peer.address)
		}
	}
	if m.peers != nil {
		opts.Peers = m.peers
	}
	files := diskLog{syncing: func() { m.syncing(p) }}
	kv := diskKV{MemoryKV: m.disk.kv, disk: m.disk, updating: m.mayFail}
	if !w.memoryOnly {
		fs := diskFS{disk: m.disk, syncing: m.mayFail}
		if files.Log, err = filelog.Open(fs, logDir, filelog.Options{SegmentSize: segmentBytes, Logger: log}); err != nil {
			return err
		}
		if opts.Disk, err = store.OpenDisk(p.mem, files, kv, w.indexInMemory); err != nil {
			return err
		}
	}
	p.node = cluster.New(opts)
	hubOpts := mqtt.Options{
		Queues: settings.Queues, Limits: settings.Limits, State: p.node.State(), Memory: p.mem, Disk: opts.Disk,
		Cluster: p.node, Clock: p.clock, Logger: log,
		Go: func(job func()) { m.later(p, w.upTo(2*time.Millisecond), job) },
	}
	var journal cluster.Journal
	var storage mqtt.Storage
	if !w.memoryOnly {
		if err := p.node.Load(kv); err != nil {
			return err
		}
		if p.local, err = commit.Recover(p.node, opts.Disk, files, commit.Options{SyncEach: true, Slack: segmentBytes, Volume: m.disk, Logger: log}); err != nil {
			return err
		}
		journal, storage, hubOpts.Storage = p.local.Journal(), p.local, p.node
	}
	last := p.node.LastClock()
	p.clock.base = last.Now + clock.Time(max(p.clock.Read().Wall-last.Wall, 0))
	p.hub = mqtt.NewHub(hubOpts)
	p.turn = p.hub.NewTurn()
	return p.node.Start(p.hub, p.clock, journal, storage)
}

func (m *machine) wake(p *process) {
	if !p.woken {
		p.woken = true
		m.later(p, m.w.upTo(max(m.w.jitter, 400*time.Microsecond)), func() {
			p.woken = false
			p.node.Step()
		})
	}
}

// died unwinds a process that went down in the middle of something.
type died struct{}

// later has a process do something, if it is still there, and once it is not paused.
func (m *machine) later(p *process, d time.Duration, do func()) {
	m.w.after(d, func() { m.do(p, do) })
}

func (m *machine) do(p *process, do func()) {
	if p == nil || m.process != p {
		return
	}
	if p.paused {
		p.backlog = append(p.backlog, do)
		return
	}
	defer func() {
		if m.process != p {
			if r := recover(); r != nil && r != (died{}) {
				panic(r)
			}
		}
	}()
	do()
}

// inTurn is what a driver of sockets does with an event.
func (m *machine) inTurn(p *process, event func(*mqtt.Turn)) {
	p.turn.Begin()
	if event(p.turn); p.turn.End() {
		m.later(p, time.Microsecond, func() { m.inTurn(p, func(*mqtt.Turn) {}) })
	}
}

// keepUp writes a checkpoint, and compacts.
func (m *machine) keepUp() {
	p := m.process
	m.do(p, func() {
		if p.local == nil || m.w.interleaving {
			return
		}
		m.w.trace(m.name, "checkpoint")
		p.keepingUp = true
		if err := p.local.KeepUp(p.clock.Now()); err != nil {
			panic(violated(broken, "a checkpoint of %s: %v", m, err))
		}
		p.keepingUp = false
	})
}

// syncing lets the world go on while a checkpoint is written, as it does beside the
// goroutine that writes a real one.
func (m *machine) syncing(p *process) {
	if w := m.w; p.keepingUp && !w.interleaving {
		w.interleaving = true
		w.run(w.upTo(w.tick()))
		if w.interleaving = false; m.process != p {
			panic(died{})
		}
	}
}

// mayFail lets some syncs pass, so that a failure can come between any two.
func (m *machine) mayFail() {
	if fail := m.failing; fail != nil && m.w.oneIn(2) {
		m.failing = nil
		m.w.seen["failure before a sync"]++
		fail()
		panic(died{})
	}
}

func (p *process) willsDropped() uint64 { return p.hub.Stats().Dropped["will_queue_full"] }

// crash is kill -9.
func (m *machine) crash() {
	if p := m.process; p != nil {
		m.w.trace(m.name, "CRASHES")
		m.w.willsDropped += p.willsDropped()
		m.process = nil
		for _, s := range p.sockets {
			s.Close()
		}
	}
}

func (m *machine) cutPower() {
	m.crash()
	m.w.trace(m.name, "LOSES POWER")
	m.disk.cutPower(m.w.rand, pick(m.w, 0, 0, 50, 90))
}

func (m *machine) wipe() {
	m.crash()
	m.w.trace(m.name, "IS WIPED")
	m.disk = newDisk()
}

// stop is an orderly end, which takes a moment.
func (m *machine) stop() {
	p := m.process
	m.do(p, func() {
		m.w.trace(m.name, "STOPS")
		m.inTurn(p, func(t *mqtt.Turn) { p.hub.Shutdown(t) })
		m.later(p, m.w.upTo(m.w.tick()), func() {
			p.node.Leave()
			m.later(p, 3*clock.Tick, func() { m.keepUp(); m.crash() })
		})
	})
}

// pause is SIGSTOP.
func (m *machine) pause() {
	if m.process != nil {
		m.w.trace(m.name, "PAUSES")
		m.paused = true
	}
}

// resume has what came meanwhile seen to, in any order.
func (m *machine) resume() {
	if p := m.process; p != nil && p.paused {
		m.w.trace(m.name, "RESUMES")
		for _, do := range p.backlog {
			m.later(p, m.w.upTo(time.Millisecond), do)
		}
		p.paused, p.backlog = false, nil
	}
}
