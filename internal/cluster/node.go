// Package cluster makes a node one of several that keep the promise together.
//
// Each shard is a Raft group, and a control group holds the members, their leases,
// the placement of shards and the cluster's version. A [Node] takes what its hub
// proposes to the shards that it is for, says when that is safe, and keeps the hub
// told of routes, retained messages, and who serves what.
//
// A Node starts no goroutine and opens no socket, and has its time and randomness
// given to it, so a simulation can run it. One goroutine calls [Node.Step]; the other
// exported methods are safe for concurrent use unless they say otherwise.
package cluster

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// Options is what a [Node] is built from.
type Options struct {
	Name, Address string
	Peers         []string // the founders' addresses, or any members'
	Zone          string
	ReplicaCount  int
	// RebuildAfter, unless zero, is how long a member may be down before its replicas are
	// rebuilt elsewhere.
	RebuildAfter time.Duration
	// CopyRate, unless zero, is the most bytes of shards that the node copies in a second.
	CopyRate int64
	// Lease is how long a member may be silent before it is expelled.
	Lease time.Duration

	Memory *store.Memory
	Disk   *store.Disk // nil without persistence

	// Distrust, unless nil, is the [Untrusted] error that kept the node's store from loading.
	// The node then has no Disk, and only waits until it is [Node.Spared].
	Distrust error
	// Refill, unless nil, says that a store of the node's has been set aside, and is still there.
	Refill *Refill

	// Send gives a frame to the Receive of the node at an address, or loses it. It
	// takes the frame over, and must not block.
	Send func(address string, frame []byte)
	// SendBulk, unless nil, is Send for data, on a link that no other frames wait for.
	SendBulk func(address string, frame []byte)
	// LinkProblem, unless nil, says why an address cannot be reached.
	LinkProblem func(address string) error
	// Wake asks for a Step soon. It must not block.
	Wake   func()
	Random func() uint64
	Logger *slog.Logger

	// The rest is for tests.

	// Version and OldestVersion are the cluster versions that the node can work at, if not
	// those from 1 to [shard.Version].
	Version, OldestVersion uint64
	// NoBroadcast and NoAntiEntropy each turn off one way that metadata spreads. They are
	// asked at each step. A node that is starting pulls metadata regardless.
	NoBroadcast, NoAntiEntropy func() bool
	// ShortLog, while it says so, keeps no entries for a replica that is behind.
	ShortLog func() bool
	// Tombstones is [meta.Options.Tombstones].
	Tombstones int
	// Bounds, unless zero, replace the usual ones.
	Bounds Bounds
}

// Clock is broker time, which the node keeps in line with its cluster's.
type Clock interface {
	session.Clock
	Uptime() time.Duration
	Shift(by clock.Time)
}

// Journal is the node's log, and the lock that keeps checkpoints out of a step.
type Journal interface {
	sync.Locker
	raftgroup.Journal
	Fail(cause error) error
	Err() error
}

const (
	controlGroup = shard.Count

	// A lease lasts this many ticks, and a pulse is due every other.
	leaseTicks = 20
)

// Node is one member of a cluster.
type Node struct {
	opts      Options
	log       *slog.Logger
	throttled *slog.Logger // for what is tried again and again
	state     *shard.State
	raft      *raftgroup.Driver
	meta      *meta.Store
	hub       *session.Hub
	clock     Clock
	journal   Journal // nil without persistence
	meter     *meter  // which is that journal
	storage   session.Storage

	// For any goroutine.
	lease             atomic.Pointer[lease] // nil unless it serves
	pending           atomic.Int64
	room              atomic.Pointer[clusterRoom]
	status            atomic.Pointer[report]
	leaving, stopping atomic.Bool

	mu        sync.Mutex // guards what is shared of streams and channels, too
	inbox     inbox
	jobs      []func() // for the next step
	newOrders []*order
	outgoing
	inquiry inquiry

	// The rest is Step's.
	turn                          *session.Turn
	now                           time.Duration
	nextTick, nextHub, nextNotice time.Duration
	ticks, marked                 uint64        // the second, when marks were last due
	stepped                       time.Duration // when the last step that has ended began
	run                           uint64        // tells this process from the others at its address
	failure                       error
	identity
	control control
	time    timekeeping
	pace    pace
	contacts
	membership
	shards     [shard.Count]shardView
	leads      [shard.Count + 1]lead
	shortfalls [shard.Count]shortfall
	facts
	governor
	replication
	litter
	fitness  fitness
	standing standing
	shortage shortage
	slowness slowness
	halts    halts
	checked  shard.Publish // reused, for its targets
	witness  witness
	refill   refill
	faults   []inspect.Fault // its own, as of the last status
	repairs  uint64          // of whole replicas
	mending  mending
	orders   []*order
	saved    clock.Reading // the last that was stored
}

// New returns a node that has no state yet. With persistence, it must be loaded and
// have the log replayed to it; then it is started.
func New(opts Options) *Node {
	opts.Version = cmp.Or(opts.Version, shard.Version)
	opts.Bounds = cmp.Or(opts.Bounds, defaultBounds)
	if opts.SendBulk == nil {
		opts.SendBulk = opts.Send
	}
	for _, off := range []*func() bool{&opts.NoBroadcast, &opts.NoAntiEntropy, &opts.ShortLog} {
		if *off == nil {
			*off = func() bool { return false }
		}
	}
	n := &Node{opts: opts, log: opts.Logger, throttled: throttle.Logger(opts.Logger), failure: opts.Distrust}
	n.byAddress, n.byID, n.channels = map[string]*contact{}, map[uint64]*contact{}, map[uint64]*channel{}
	n.state = shard.NewReplicated(opts.Memory, opts.Disk, n.announced)
	for i := range shard.Count {
		n.state.Serve(i, false)
	}
	n.raft = raftgroup.New(shard.Count+1, host{n}, n.log)
	n.raft.Throttle(opts.CopyRate)
	n.complaint.Postpone(0)
	n.meta = meta.NewStore(meta.Options{Changed: n.learned, Send: n.sendMeta, Elapsed: n.elapsedAt, Logger: n.log, Tombstones: opts.Tombstones})
	n.state.Known = func(part int, topic string) *shard.Fact {
		return n.meta.Fact(meta.Writer(part), shard.Key{Name: topic})
	}
	n.status.Store(&report{})
	return n
}

// State returns the node's replicas, for its hub.
func (n *Node) State() *shard.State { return n.state }

// Start readies the node for its first step. journal and storage are nil without
// persistence. It refuses data that the node's settings do not fit.
func (n *Node) Start(hub *session.Hub, clock Clock, journal Journal, storage session.Storage) error {
	n.hub, n.turn, n.clock, n.journal, n.storage = hub, hub.NewTurn(), clock, journal, storage
	if journal != nil {
		n.meter = &meter{Journal: journal, clock: clock}
		n.journal = n.meter
		journal.Lock()
		defer journal.Unlock()
	}
	restarted := n.id != 0
	n.startTime()
	if err := n.identify(); err != nil {
		return err
	}
	n.turn.Begin()
	n.raft.Start(n.id, n.raftJournal())
	for i := range shard.Count {
		n.installed(i)
	}
	if n.fenced != "" {
		n.logFence()
	}
	n.nonce, n.eager = n.opts.Random(), true
	n.run = n.nonce
	n.witness.process = n.opts.Random()>>16 + 1
	n.controlChanged()
	if restarted {
		n.callRoll()
	}
	n.turn.End()
	n.publishStatus()
	return nil
}

// Receive takes a frame from the node at an address, and keeps it.
func (n *Node) Receive(from string, bytes []byte) {
	n.mu.Lock()
	n.inbox.add(frame{from: from, bytes: bytes})
	n.mu.Unlock()
	n.opts.Wake()
}

// Step does all that the node can do now, and ticks its hub. It is due after a Wake,
// and every [clock.Tick].
func (n *Node) Step() {
	if n.journal != nil {
		n.journal.Lock()
		defer n.journal.Unlock()
	}
	last := n.now
	if n.now = n.clock.Uptime(); n.now-last > n.opts.Lease/4 {
		n.excuseAll() // it is this node that stood still
	}
	if n.now-last > n.opts.Lease { // or its clock has jumped
		n.time.settled = false
	}
	n.turn.Begin()
	n.mu.Lock()
	jobs := n.jobs
	n.jobs = nil
	n.mu.Unlock()
	inbox := n.takeInbox()
	defer n.endPace()
	for _, job := range jobs {
		job()
	}
	n.checkStorage()
	if !n.takesPart() {
		n.standBy(inbox)
		n.tickOrders()
	} else if err := n.work(inbox); err != nil {
		n.fail(err)
	}
	if n.timeKnown && n.now >= n.nextHub {
		n.nextHub = n.now + clock.Tick*3/4
		n.hub.Tick(n.turn)
	}
	if n.turn.End() {
		n.opts.Wake()
	}
	if n.takesPart() {
		if !n.callingRoll() {
			n.sendChannels()
			n.sendPulse()
			n.sendMarks()
			n.sendMending()
		}
		n.flush()
	}
}

func (n *Node) takesPart() bool { return n.failure == nil && n.fenced == "" }

// do has the next step run a job, and waits for that.
func (n *Node) do(job func()) {
	done := make(chan struct{})
	n.mu.Lock()
	n.jobs = append(n.jobs, func() { job(); close(done) })
	n.mu.Unlock()
	n.opts.Wake()
	<-done
}

func (n *Node) work(inbox []frame) error {
	for _, f := range inbox {
		if err := n.read(f); errors.Is(err, store.ErrMalformed) {
			n.log.Warn("a peer sent a frame that cannot be read", "address", f.from)
		} else if err != nil || n.fenced != "" {
			return err
		}
	}
	if n.callingRoll() {
		return n.awaitRoll()
	}
	if n.now >= n.nextTick {
		n.nextTick = max(n.nextTick+n.tick(), n.now+n.tick()/2)
		if err := n.onTick(); err != nil {
			return err
		}
	}
	n.settle()
	n.turn.End() // what that proposes shares this step's sync
	n.inquire()
	n.sendStreams()
	n.sendChannels()
	n.confirmGrants()
	for more, round := true, 0; more; round++ {
		if round == 2 {
			n.opts.Wake()
			break
		}
		var err error
		if more, err = n.raft.Process(); err != nil {
			return err
		}
	}
	if err := n.keepTestimony(); err != nil {
		return err
	}
	if n.roomRanOut() {
		n.tickFitness()
	}
	n.notifyFollowers()
	n.spreadFacts()
	n.review()
	n.settle()
	n.sweep()
	return nil
}

// notifyFollowers keeps replicas within a tick of their leaders, or closer if a node
// judges a queue's room by its own.
func (n *Node) notifyFollowers() {
	if n.raft.Notify(controlGroup); n.now < n.nextNotice && !n.hub.JudgesByReplicas() {
		return
	}
	n.nextNotice = n.now + clock.Tick/2
	for group := range shard.Count {
		n.raft.Notify(group)
	}
}

func (n *Node) tick() time.Duration { return n.opts.Lease / leaseTicks }

func (n *Node) onTick() error {
	n.ticks++
	n.pulseDue = n.pulseDue || n.ticks%2 == 0
	if err := n.greet(); err != nil {
		return err
	}
	n.raft.Tick(n.now)
	n.meta.Tick(n.now)
	n.tickMembership()
	n.tickFitness()
	n.tickGroups()
	n.tickFacts()
	n.govern()
	n.tickTime()
	n.tickReplication()
	n.tickOrders()
	n.tickRefill()
	n.plead()
	if err := n.tickWitness(); err != nil {
		return err
	}
	for _, chore := range []func() error{n.vacate, n.dropOutdated, n.replaceHalted, n.probeDisk} {
		if err := chore(); err != nil {
			return err
		}
	}
	n.unreviewed = true
	if n.ticks%2 == 0 {
		n.publishStatus()
		n.startSweep()
		n.briefMender()
	}
	return n.saveClock()
}

// fail takes the node out of its cluster until it is restarted.
func (n *Node) fail(cause error) {
	if n.failure = cause; n.journal != nil {
		_ = n.journal.Fail(cause) // which logs it, and stops checkpoints
	} else {
		n.log.Error("the node has stopped taking part in its cluster; restart it", "error", cause)
	}
	n.leave("its storage failed")
	n.publishStatus()
}

// Leave makes the next step give up the node's lease, so that the others need not wait
// it out, and fail whatever is still proposed. The node then joins no more.
func (n *Node) Leave() {
	n.leaving.Store(true)
	n.opts.Wake()
}
