// Package capacity keeps one node that is short of room, or has a slow disk, from holding up
// the others, and tells publishers how much room the cluster has.
//
// A node judges only itself, and says what it finds in its heartbeats. Where the other voters of a
// shard are enough, its replica then rests: it votes, but takes no entries. Where they are not, it
// carries on, and publishers go by its room.
//
// Only the goroutine that steps the node may use a [Monitor], except where a method says otherwise.
package capacity

import (
	"log/slog"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Storage is the node's own. See [delivery.Storage].
type Storage interface {
	Room() (free, reserve int64)
	Behind() bool
}

// Raft is what a monitor asks of the node's driver. See [raftgroup.Driver].
type Raft interface {
	Rest(group int, rest bool)
	Drop(group int) error
	Pulling(group int) bool
	WriteNothing() error
}

// Options is what a [Monitor] is built from.
type Options struct {
	View *view.View
	Raft Raft
	// Sizes estimates the bytes of each shard's snapshot.
	Sizes  func() [shard.Count]int64
	Logger *slog.Logger
}

// Monitor watches a node's store. Until it is started it finds nothing wrong, as for a node
// without persistence.
type Monitor struct {
	Budget Budget
	Fit    Fit

	opts    Options
	storage Storage
	space   space
	speed   speed
}

// Verdict is what the node must do after a tick.
type Verdict struct {
	Changed bool   // its faults have, so it says so at once
	Leave   string // why its epoch must end, if it must
}

// New returns one that is yet to be started.
func New(opts Options) *Monitor { return &Monitor{opts: opts} }

// Start gives it the store, and returns the journal through which the node must write to that.
func (m *Monitor) Start(storage Storage, journal raftgroup.Journal, uptime func() time.Duration) raftgroup.Journal {
	meter := &meter{Journal: journal, uptime: uptime}
	m.storage = storage
	m.Budget.view = m.opts.View
	m.Budget.storage = storage
	m.Fit = Fit{Options: m.opts, storage: storage}
	m.space = space{Options: m.opts, storage: storage, meter: meter}
	m.speed = speed{Options: m.opts, storage: storage, meter: meter}
	return meter
}

// BeginSync comes before each sync of the journal.
func (m *Monitor) BeginSync() { m.speed.meter.beginSync() }

// EndSync is told when that ended.
func (m *Monitor) EndSync(at time.Duration) { m.speed.meter.endSync(at) }

// Health returns the node's, but for the replicas that have halted.
func (m *Monitor) Health() view.Health {
	h := view.Health{Short: m.space.short, Slow: m.speed.slow, Resting: m.space.resting, Sizes: m.space.sizes}
	if m.storage != nil {
		h.Room.Free, h.Room.Reserve = m.storage.Room()
		h.Behind = m.storage.Behind()
	}
	return h
}

// Unfit reports whether the node should lead nothing that another can.
func (m *Monitor) Unfit() bool { return m.space.short || m.speed.slow }

// StandsAside returns why the node leaves its clients to the others, if it does.
func (m *Monitor) StandsAside() string {
	if !m.speed.aside {
		return ""
	}
	return m.speed.cause
}

// RanOut reports whether a tick is due early, since much more could come before the next.
func (m *Monitor) RanOut() bool { return m.storage != nil && m.space.ranOut() }

// Tick judges the node, and says which of its replicas rest.
func (m *Monitor) Tick() (v Verdict) {
	if m.storage == nil {
		return v
	}
	wasShort, wasSlow := m.space.short, m.speed.slow
	m.space.judge()
	m.speed.judge(m.space.short)
	m.space.rest(m.speed.slow)
	m.Budget.measure(m.space.short, m.Unfit())

	v.Changed = m.space.short != wasShort || m.speed.slow != wasSlow
	v.Leave = m.StandsAside()
	if m.space.isStuck() {
		v.Leave = diskFull
	}
	return v
}

// Tend drops the replicas that only take up room, and tries a slow disk. It is due at each tick.
func (m *Monitor) Tend() error {
	if m.storage == nil {
		return nil
	}
	if err := m.space.dropOutdated(); err != nil {
		return err
	}
	return m.speed.probe()
}

// Faults returns what is wrong with the node's store.
func (m *Monitor) Faults() []inspect.Fault {
	if m.storage == nil {
		return nil
	}
	return slices.Concat(m.space.faults(), m.speed.faults(), m.Fit.faults())
}
