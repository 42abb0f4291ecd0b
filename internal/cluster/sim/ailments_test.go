package sim

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// ailments are what can be wrong with a machine that goes on running.
type ailments struct {
	capacity  int64         // of its volume by measure, unless zero; writes past it succeed
	syncTakes time.Duration // for its log
	// writesWait says that the time of a sync is spent in the append before it, as when the kernel's
	// cache is full. That holds up the step.
	writesWait bool
	memoryCap  config.Size // unless zero; a small one lets little pile up between checkpoints
	// bug, unless nil, says whether to panic half way through storing a retained message.
	bug func(topic string) bool
	// hasHalted excuses the error in its log.
	hasHalted bool

	busyUntil time.Duration // with a sync
	ahead     time.Duration // how far the event in hand has got ahead of the world
}

// volume is a machine's disk, with its capacity.
type volume struct{ *machine }

func (v volume) NoSpace() {}

func (v volume) Check(ballast int64) int64 {
	available := v.disk.Check(ballast)
	if v.capacity > 0 {
		available = min(available, max(v.capacity-v.disk.size(), 0))
	}
	return available
}

// resize gives a machine's volume a capacity, and has it measured.
func (m *machine) resize(capacity int64) {
	if m.capacity != capacity {
		m.w.trace(m.name, "HAS A CAPACITY OF %d", capacity)
		m.capacity = capacity
		m.keepUp()
	}
}

func (m *machine) slowDown(syncTakes time.Duration) {
	if m.syncTakes != syncTakes {
		m.w.trace(m.name, "TAKES %v TO SYNC", syncTakes)
		m.syncTakes = syncTakes
	}
}

// syncInBackground lets the node take steps during a sync. That takes effect at any moment of its
// time, so it may or may not cover what those append, and the machine may fail on either side.
func (m *machine) syncInBackground(p *process, work, done func()) {
	w := m.w
	takes := w.upTo(400 * time.Microsecond)
	if !m.writesWait {
		takes += m.syncTakes
	}
	if w.oneIn(16) {
		takes += w.upTo(10 * time.Millisecond)
	}
	before := w.upTo(takes)
	m.later(p, before, func() {
		p.inBackground = true
		work()
		p.inBackground = false
		m.later(p, takes-before, done)
	})
}

// spendSync lets the time of a sync that a step waits for pass for the rest of the event, so that
// what the node sends afterwards leaves late. The others hold nothing up.
func (m *machine) spendSync(p *process) {
	if m.syncTakes > 0 && p.turn != nil && !p.keepingUp && !p.inBackground {
		m.w.now += m.syncTakes
		m.ahead += m.syncTakes
		m.busyUntil = m.w.now
	}
}

// spendWrite is spendSync for the first append of an event, if those wait.
func (m *machine) spendWrite(p *process) {
	if m.writesWait && m.ahead == 0 {
		m.spendSync(p)
	}
}

// atDiskPace has a process do something once its last sync is over.
func (m *machine) atDiskPace(p *process, do func()) {
	if wait := m.busyUntil - m.w.now; wait > 0 {
		m.later(p, wait, do)
		return
	}
	defer func() {
		m.w.now -= m.ahead
		m.ahead = 0
	}()
	do()
}

// buggyFeed is a hub's, in a build that has the machine's bug.
type buggyFeed struct {
	shard.Feed
	machine *machine
}

func (f buggyFeed) Retained(topic string, r *store.Retained) {
	if m := f.machine; r != nil && m.bug != nil && m.bug(topic) {
		m.w.trace(m.name, "PANICS ON %s", topic)
		m.w.seen["panic in apply"]++
		m.hasHalted = true
		panic("a bug")
	}
	f.Feed.Retained(topic, r)
}

func (m *machine) plantBug(state *shard.State) {
	bug := m.bug
	m.bug = nil // the feed is first told of all that there is
	state.Follow(buggyFeed{Feed: state.Feed(), machine: m})
	m.bug = bug
}

const haltMessage = "a replica has halted, since it cannot apply a change; the node's other shards go on"

func (m *machine) cure() {
	m.bug = nil
	m.slowDown(0)
	m.resize(0)
}

// faultsSeenBy returns the kinds of fault that one machine's status gives for another.
func (m *machine) faultsSeenBy(observer *machine) (kinds []string) {
	status, _ := observer.node.Status()
	for _, f := range status.Faults {
		if f.Node == m.name {
			expect(f.Cause != "" && f.Remedy != "" && !status.Healthy, "%s shows %+v, and is healthy: %t", observer, f, status.Healthy)
			kinds = append(kinds, f.Kind)
		}
	}
	return kinds
}

// lastingLong is lasting, for a fault that takes a while to be noticed.
func (n *nemesis) lastingLong(kind string, end func()) {
	n.after(n.upTo(4*n.lease), func() {
		if !n.healed {
			n.lasting(kind, end)
		}
	})
}

func (n *nemesis) runOutOfRoom() {
	m := pick(n.world, n.machines...)
	if n.memoryOnly {
		return
	}
	n.seen["lasting want of room"]++
	if n.oneIn(3) {
		n.trace(m.name, "HAS A FULL DISK")
		m.disk.full = true
		n.lastingLong("full disk", m.freeDisk)
		return
	}
	m.resize(1 + m.disk.size() + pick[int64](n.world, 0, 600<<10, 1200<<10))
	n.lastingLong("small disk", func() { m.resize(0) })
}

func (n *nemesis) slowDisk() {
	m := pick(n.world, n.machines...)
	n.seen["slow disk"]++
	m.writesWait = n.oneIn(3)
	m.slowDown(pick(n.world, 20*time.Millisecond, 400*time.Millisecond, time.Second, 3*time.Second))
	n.lastingLong("slow disk ends", func() { m.slowDown(0) })
}

// panicOnce has one replica fail at an entry or an image. It is copied afresh, which for its shard
// is like a lost disk.
func (n *nemesis) panicOnce() {
	m := pick(n.world, n.machines...)
	m.bug = func(string) bool {
		m.bug = nil
		halted := func(other *machine) bool {
			return other.process != nil && slices.Contains(other.faultsSeenBy(other), inspect.FaultHalted)
		}
		if n.spare() < 1 || slices.ContainsFunc(n.machines, halted) {
			return false
		}
		n.whole = 0
		for ticks := range time.Duration(4) { // until every status shows it
			n.after(ticks*n.tick()+1, func() { n.whole = 0 })
		}
		return true
	}
}
