package sim

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/filelog"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/spill"
)

// machine is where a node runs.
type machine struct {
	w       *world
	number  int
	name    string
	address string        // which starts with the name
	version uint64        // of the build that it will start
	rate    time.Duration // of its monotonic clock, in thousandths
	wall    time.Duration // when the world began, by its wall clock
	disk    *disk

	zone      string
	peers     []string // unless it is to list the others
	replicas  int      // its cluster.replica_count
	duty      string   // that the operator wants of it, if any
	listed    bool     // it is known to have been a member
	gone      bool     // it is none any more, and stays down
	clusterID string   // when it was last healthy

	doubt

	rot        *rot
	everRotten bool

	ailments

	*process // nil while it is down
	// failing, unless nil, is how it goes down at one of its next syncs.
	failing func()
}

// process is one run of a node.
type process struct {
	core    *assembly.Core
	node    *cluster.Node
	hub     *hub.Hub
	turn    *turn.Turn
	mem     *store.Memory
	local   *commit.Local // nil without persistence
	clock   *nodeClock
	sockets []*socket
	pipes   [maxMachines][2]pipe

	suspension *suspension // nil unless it is paused with its clocks

	woken, paused, keepingUp bool
	stopping, inBackground   bool
	backlog                  []func() // of what came while it was paused
}

func newMachine(w *world, number int) *machine {
	return &machine{w: w, number: number, name: fmt.Sprint("n", number), address: fmt.Sprint("n", number), replicas: w.replicas, rate: 1000, wall: w.rightWall(), disk: newDisk()}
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
	return clock.Reading{Now: c.Now(), Wall: (c.wall + c.w.now).Milliseconds()}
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
	m.startMender(p)
	var idle func()
	idle = func() {
		p.node.Step()
		m.later(p, w.tick()*1000/m.rate, idle)
		m.tendRefill()
	}
	m.later(p, time.Millisecond, idle)
}

// settings returns those with which the machine starts.
func (m *machine) settings() config.Config {
	w, cfg := m.w, config.Default()
	cfg.Persistence.Enabled = !w.memoryOnly
	cfg.Persistence.MinFree = 0
	cfg.Persistence.ScrubRate = w.scrubRate()
	if w.indexInMemory {
		cfg.Persistence.Index = config.IndexMemory
	}
	cfg.Queues.MaxMessages = w.maxMessages
	if w.spill {
		cfg.Queues.MemoryLimit = 256 << 10
	}
	cfg.Cluster.NodeName = m.name
	cfg.Cluster.Address = m.address
	cfg.Cluster.Zone = m.zone
	cfg.Cluster.ReplicaCount = m.replicas
	cfg.Cluster.FailureTimeout = w.lease
	cfg.Cluster.RebuildAfter = w.rebuildAfter
	cfg.Cluster.CopyRate = config.Size(w.copyRate)
	for _, peer := range w.machines {
		if peer != m || !w.resized {
			cfg.Cluster.Peers = append(cfg.Cluster.Peers, peer.address)
		}
	}
	if m.peers != nil {
		cfg.Cluster.Peers = m.peers
	}
	for _, tune := range w.tuning {
		tune(m, &cfg)
	}
	return cfg
}

// assemble gives package assembly the simulated world, as package broker gives it the real one.
func (m *machine) assemble(p *process) (err error) {
	w, cfg, log := m.w, m.settings(), slog.New(logHandler{m})
	gate, err := auth.Open(cfg, log)
	if err != nil {
		return err
	}
	p.core = assembly.New(cfg, assembly.World{
		MemoryCap: cmp.Or(m.memoryCap, config.AmpleMemory), Gate: gate, Logger: log, Throttled: log,
		Go: func(job func()) { m.later(p, w.upTo(2*time.Millisecond), job) },
		Node: cluster.Options{
			Send: m.sender(p, urgentPipe), SendBulk: m.sender(p, bulkPipe), Wake: func() { m.wake(p) },
			Background: func(work, done func()) { m.syncInBackground(p, work, done) },
			Random:     w.rand.Uint64, Version: m.version, Limits: &w.limits,
		},
	})
	p.core.Refill(m.refill)
	err = m.openStorage(p)
	if cluster.Untrusted(err) && m.suspect {
		err = p.core.StandBy(err)
	}
	if err != nil {
		return err
	}
	p.node, p.mem, p.local = p.core.Node, p.core.Memory, p.core.Local
	last := p.node.LastClock()
	p.clock.base = clock.StartAfter(last, clock.Downtime{}, p.clock.Read().Wall).Now
	if err := p.core.StartNode(cfg.Limits, p.clock); err != nil {
		return err
	}
	m.plantBug(p.core.State)
	p.hub = p.core.Hub
	p.turn = p.hub.NewTurn()
	return nil
}

func (m *machine) openStorage(p *process) (err error) {
	if m.w.spill {
		if p.core.Memory.Buffer, err = spill.Open(vfs.NewMem(), "buffer", 64<<20); err != nil {
			return err
		}
	}
	if m.w.memoryOnly {
		return p.core.StartEmpty()
	}
	fs := diskFS{disk: m.disk, syncing: m.mayFail}
	files, err := filelog.Open(fs, logDir, filelog.Options{SegmentSize: segmentBytes, Logger: slog.New(logHandler{m})})
	if err != nil {
		return err
	}
	log := diskLog{Log: files, syncing: func() { m.syncing(p) }, appending: func() { m.spendWrite(p) }}
	kv := diskKV{MemoryKV: m.disk.kv, disk: m.disk, updating: m.mayFail}
	return p.core.Recover(log, kv, commit.Options{Volume: volume{m}, Slack: segmentBytes})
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
	m.atDiskPace(p, do)
}

// inTurn is what a driver of sockets does with an event.
func (m *machine) inTurn(p *process, event func(*turn.Turn)) {
	p.turn.Begin()
	if event(p.turn); p.turn.End() {
		m.later(p, time.Microsecond, func() { m.inTurn(p, func(*turn.Turn) {}) })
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
		if err := p.local.KeepUp(p.node.Passed()); err != nil && !m.suspect {
			panic(violated(broken, "a checkpoint of %s: %v", m, err))
		}
		p.keepingUp = false
	})
}

// syncing lets the world go on while a checkpoint is written, as it does beside the
// goroutine that writes a real one.
func (m *machine) syncing(p *process) {
	m.spendSync(p)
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

func (p *process) willsDropped() uint64 { return p.hub.Ops.Stats().Dropped["will_queue_full"] }

// crash is kill -9.
func (m *machine) crash() {
	if p := m.process; p != nil {
		m.w.trace(m.name, "CRASHES")
		m.w.willsDropped += p.willsDropped()
		m.w.seen["never stored"] += int(m.elided())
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
	m.disk, m.doubt = newDisk(), doubt{}
}

// stop is an orderly end, which takes a moment.
func (m *machine) stop() {
	p := m.process
	m.do(p, func() {
		m.w.trace(m.name, "STOPS")
		p.stopping = true
		m.inTurn(p, func(t *turn.Turn) { p.hub.Shutdown(t) })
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
		m.endSuspension()
		for _, do := range p.backlog {
			m.later(p, m.w.upTo(time.Millisecond), do)
		}
		p.paused, p.backlog = false, nil
	}
}
