package sim

import (
	"cmp"
	"container/heap"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
)

// setup is what a cluster is made of.
type setup struct {
	nodes, replicas int
	memoryOnly      bool
	lease           time.Duration
	tombstones      int
	maxMessages     int  // of a queue, before its publishers wait
	spill           bool // queues are short of memory, and have a disk buffer
	indexInMemory   bool
	rebuildAfter    time.Duration
	copyRate        int64
	tight           bool   // the limits in bytes are tightLimits
	version         uint64 // of the machines' first build, if not this one's
}

// world is one run: a cluster, its clients, and the events that are to come.
type world struct {
	setup
	rand    *rand.Rand
	now     time.Duration
	skipped time.Duration // by every clock at once
	events  events
	serial  uint64

	machines []*machine // the members, and those that are to be
	all      []*machine // and those that were, by number
	resized  bool       // those are not just the founders
	clients  []*client
	// tuning changes the settings of each machine as it starts.
	tuning []func(*machine, *config.Config)
	// endings run once the cluster is healthy again, before the last checks.
	endings []func()
	// stops end the jobs that were still waiting when the run ended.
	stops []func()
	network
	ledger

	limits cluster.Limits // of every node
	// The network loses what writers broadcast, and what nodes pull.
	noBroadcast, noAntiEntropy bool
	scrubEvery                 time.Duration // unless it is the usual; set before the cluster is built
	healed                     bool          // no fault is left, or will come
	interleaving               bool          // events are being run inside a checkpoint
	ambush                     func()        // a fault that waits for a client or a node to do something

	digest uint32    // of every frame, and every byte to or from a client
	out    io.Writer // for the trace, or nil
	seen   map[string]int
}

// A violation ends a run.
type violation struct {
	kind   string
	detail string
}

// The kinds of violation.
const (
	lost        = "lost"
	duplicated  = "duplicated"
	reordered   = "out of order"
	resurrected = "resurrected"
	twoLive     = "still live"
	diverged    = "diverged"
	leaked      = "leaked"
	stuck       = "stuck"
	broken      = "broken" // a node has failed, or a client cannot make sense of it
)

func violated(kind, format string, args ...any) *violation {
	return &violation{kind, fmt.Sprintf(format, args...)}
}

func (v *violation) String() string { return v.kind + ": " + v.detail }

// simulate runs a script in a new world, and returns how it broke the promise, if it did.
func simulate(t *testing.T, seed uint64, trace io.Writer, script func(*world)) (w *world, v *violation) {
	cryptotest.SetGlobalRandom(t, seed)
	invariant.Witness = witness()
	w = &world{rand: rand.New(rand.NewPCG(seed, 0)), out: trace, seen: map[string]int{}}
	defer func() {
		for _, stop := range w.stops {
			stop()
		}
		switch r := recover().(type) {
		case nil:
			return
		case *violation:
			v = r
		default:
			v = violated(broken, "panic: %v\n%s", r, debug.Stack())
		}
		w.trace("FAILED", "%v", v)
	}()
	script(w)
	return w, nil
}

// build starts a cluster.
func (w *world) build(s setup) {
	w.setup, w.network, w.retains = s, calm(), map[string][]*message{}
	w.limits = cluster.DefaultLimits()
	if s.tight {
		w.limits.LaneBytes, w.limits.StepBytes = tightLimits.LaneBytes, tightLimits.StepBytes
		w.limits.UnappliedBytes, w.limits.SmallBytes = tightLimits.UnappliedBytes, tightLimits.SmallBytes
	}
	w.limits.Tombstones = cmp.Or(s.tombstones, w.limits.Tombstones)
	w.trace("world", "%+v", s)
	for i := range s.nodes {
		w.machines = append(w.machines, newMachine(w, i))
		w.machines[i].version = s.version
	}
	w.all = w.except()
	for _, m := range w.machines {
		w.after(w.upTo(w.tick()), m.start)
	}
}

// tick is the period of Raft's timers, and so of the steps of a node that is idle.
func (w *world) tick() time.Duration { return w.lease / 20 }

func (w *world) trace(who, format string, args ...any) {
	if w.out != nil {
		fmt.Fprintf(w.out, "%10.6f %-8s %s\n", w.now.Seconds(), who, fmt.Sprintf(format, args...))
	}
}

func (w *world) record(bytes []byte) {
	w.digest = crc32.Update(w.digest^uint32(w.now), crc32.IEEETable, bytes)
}

// A stamp orders what the clients do and see.
type stamp uint64

func (w *world) stamp() stamp {
	w.serial++
	return stamp(w.serial)
}

func (w *world) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func (w *world) upTo(d time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(d)))
}

func pick[T any](w *world, from ...T) T { return from[w.rand.IntN(len(from))] }

type event struct {
	at    time.Duration
	order stamp
	do    func()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}
func (e *events) Push(x any) { *e = append(*e, x.(*event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (w *world) after(d time.Duration, do func()) {
	heap.Push(&w.events, &event{w.now + d, w.stamp(), do})
}

// run lets some time pass.
func (w *world) run(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		w.now = e.at
		e.do()
	}
	w.now = max(w.now, end)
}

// within lets time pass until something is so, and reports whether it came to be.
func (w *world) within(limit time.Duration, done func() bool) bool {
	for end := w.now + limit; !done(); w.run(time.Millisecond) {
		if w.now > end {
			return false
		}
	}
	return true
}

// patience is how long a cluster with no faults may take over anything.
func (w *world) patience() time.Duration { return 10*w.lease + 15*time.Second }

func (w *world) await(what string, done func() bool) {
	if !w.within(w.patience(), done) {
		panic(violated(stuck, "waiting until %s", what))
	}
}
