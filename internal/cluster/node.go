// Package cluster makes a node one of several that keep the promise together.
//
// Each shard is a Raft group, and a control group holds the members, their epochs, the placement
// of shards and the cluster's version. A [Node] takes what its hub proposes to the shards that it
// is for, says when that is safe, and keeps the hub told of routes, retained messages, and who
// serves what.
//
// The work is done in the packages below this one, each of which keeps its own state and reads one
// shared [view.View]. A Node builds them, steps them in order, hands each its messages, and takes
// them all together through the few changes that concern them all: entering a cluster, beginning
// to serve, and ending an epoch. Start with [Node.Step].
//
// A Node starts no goroutine and opens no socket, and has its time and randomness given to it, so
// a simulation can run it. One goroutine calls [Node.Step]; the other exported methods are safe
// for concurrent use unless they say otherwise.
package cluster

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/admission"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/capacity"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/control"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/gossip"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/lineage"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/proposal"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/refill"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/replica"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/report"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Node is one member of a cluster.
type Node struct {
	opts      Options
	log       *slog.Logger
	throttled *slog.Logger // for what is tried again and again
	view      *view.View

	// What it is given when it starts.
	hub     *hubLink
	clock   Clock
	journal Journal // nil without persistence
	syncer  syncer
	writes  raftgroup.Journal // that journal, as the node writes to it
	counted raftgroup.Journal // and as Raft does

	network *transport.Network
	raft    *raftgroup.Driver
	witness *lineage.Witness
	greeter *admission.Greeter

	membership *control.Membership
	leases     *control.Leases
	placer     *control.Placer
	time       *control.Timekeeper
	reads      *control.QuorumReads
	effects    control.Effects

	sender *proposal.Sender
	intake *proposal.Intake
	facts  *gossip.Store
	gossip *gossip.Spreader

	applier   *replica.Applier
	terms     *replica.Terms
	steering  *replica.Steering
	collector *replica.Collector
	capacity  *capacity.Monitor
	mending   mending

	requester *refill.Requester
	judge     *refill.Judge
	refilling *refill.Progress

	replication *report.Replication
	status      status
	requests    requests
	schedule    schedule

	// Either of these keeps it from taking part.
	failure error
	fenced  string // why it is no longer a member

	storedName string           // of the node whose data it has
	items      []transport.Item // scratch
}

// New returns a node that has no state yet. With persistence, it must be loaded and
// have the log replayed to it; then it is started.
func New(opts Options) *Node {
	opts.Version = cmp.Or(opts.Version, shard.Version)
	opts.Peers = slices.Compact(slices.Sorted(slices.Values(opts.Peers)))
	if opts.Limits == nil {
		opts.Limits = new(DefaultLimits())
	}
	n := &Node{opts: opts, log: opts.Logger, throttled: throttle.Logger(opts.Logger), hub: new(hubLink), failure: opts.Distrust}
	n.requests.wake = opts.Wake
	n.status.init()

	process := newID(opts.Random)
	n.buildNetwork(process)
	n.buildControl()
	n.buildShards()
	n.buildProposals()
	n.buildRefill(process)
	return n
}

// newID returns a random number that is not zero, and takes few bytes.
func newID(random func() uint64) uint64 { return random()>>16 + 1 }

func (n *Node) buildNetwork(process uint64) {
	opts := &n.opts
	n.network = transport.New(process, transport.Options{
		Address:   opts.Address,
		Lease:     opts.Lease,
		LaneBytes: opts.Limits.LaneBytes,
		StepBytes: opts.Limits.StepBytes,
		Send:      opts.Send,
		SendBulk:  opts.SendBulk,
		Wake:      opts.Wake,
		Trailer: func(dst []byte, to string) []byte {
			if !n.takesPart() {
				return nil
			}
			return n.witness.Testify(dst, to)
		},
	})
	settings := layout.Settings{Zone: opts.Zone, Version: opts.Version, ReplicaCount: opts.ReplicaCount}
	n.view = &view.View{
		Lease: opts.Lease,
		Self:  view.Self{Name: opts.Name, Address: opts.Address, Settings: settings},
		Peers: view.NewPeers(n.network),
	}
	n.raft = raftgroup.New(host{node: n}, replica.Links(n.view, n.network), raftgroup.Options{
		Groups:      layout.Groups,
		CopyRate:    opts.CopyRate,
		KeptEntries: func() int { return opts.Limits.KeptEntries },
		Logger:      n.log,
	})
	n.view.Groups = n.raft
	n.witness = lineage.NewWitness(lineage.Options{View: n.view, Process: process, Random: opts.Random, Wake: opts.Wake, Logger: n.log})
	n.greeter = admission.New(admission.Options{
		View: n.view, Founders: opts.Peers, Persistent: opts.Disk != nil, Refilling: opts.Refill != nil, Logger: n.log,
	})
}

func (n *Node) buildControl() {
	opts := &n.opts
	// A node that stops leaves a recent time behind, and room is given back only as that passes.
	wantsCommit := func() bool { return n.view.Self.Stopping() || opts.Disk != nil && opts.Disk.Vacating() }
	n.time = control.NewTimekeeper(n.view, wantsCommit, opts.Random, n.log)
	n.membership = control.NewMembership(n.view, n.time, opts.Random, n.log)
	n.leases = control.NewLeases(n.view, n.time)
	n.placer = control.NewPlacer(n.view, opts.RebuildAfter)
	n.reads = control.NewQuorumReads(n.view, n.time)
}

func (n *Node) buildShards() {
	opts := &n.opts
	n.applier = replica.NewApplier(replica.ApplierOptions{
		View: n.view, Raft: n.raft, Memory: opts.Memory, Disk: opts.Disk, Logger: n.log,
		Halting: func(group int) { n.terms.Depose(group) },
	})
	n.facts = gossip.NewStore(gossip.StoreOptions{
		Links: gossip.LinksOf(n.view), Logger: n.log, Tombstones: opts.Limits.Tombstones,
		Bodies: opts.Disk.RetainedBodies(), Read: func(job func()) { n.hub.read(job, opts.Wake) },
		Changed: func(w gossip.Writer, f *shard.Fact) {
			if w < shard.Count || w != n.view.Self.Epoch { // the hub has its own already
				n.hub.learn(f)
			}
		},
	})
	n.gossip = gossip.NewSpreader(n.view, n.facts, opts.Random)
	n.State().Known = func(group int, topic string) *shard.Fact {
		return n.facts.Fact(gossip.Writer(group), shard.Key{Name: topic})
	}
	n.capacity = capacity.New(capacity.Options{View: n.view, Raft: n.raft, Sizes: n.State().ImageSizes, Logger: n.log})
	n.steering = replica.NewSteering(n.view, n.raft, n.capacity.Unfit)
	n.collector = replica.NewCollector(n.applier, n.facts)
	n.replication = report.NewReplication(n.view, n.gossip.Lag, n.log)
	n.mending = mending{view: n.view, disk: opts.Disk, smallBytes: opts.Limits.SmallBytes}
	if opts.Disk != nil {
		opts.Disk.KeepFingerprints()
	}
}

func (n *Node) buildProposals() {
	n.sender, n.intake = proposal.New(proposal.Options{
		View:           n.view,
		Pace:           n.network.Pace(),
		Reads:          n.reads,
		State:          n.State(),
		UnappliedBytes: n.opts.Limits.UnappliedBytes,
		SmallBytes:     n.opts.Limits.SmallBytes,
		Everywhere:     n.gossip.Everywhere,
		Behind:         n.capacity.Budget.Behind,
		Deliver:        n.hub.receive,
		Halted:         func(group int) bool { return n.applier.Halted().Has(group) },
		Append:         n.raft.Propose,
		Synced:         n.syncer.Synced,
		Wake:           n.opts.Wake,
		Logger:         n.throttled,
	})
	n.terms = replica.NewTerms(n.view, n.steering, n.hub, n.sender)
}

func (n *Node) buildRefill(process uint64) {
	n.requester = refill.NewRequester(refill.Options{
		View: n.view, Process: process, Seeds: n.opts.Peers, Logger: n.log,
		Standing: func() refill.Standing {
			return refill.Standing{Failure: n.failure, Persistent: n.journal != nil, Fenced: n.fenced != "", Forked: n.witness.HasForked()}
		},
	})
	n.judge = refill.NewJudge(n.view)
	n.refilling = refill.NewProgress(n.view, n.opts.Refill, n.log)
}

// State returns the node's replicas, for its hub.
func (n *Node) State() *shard.State { return n.applier.State() }

// Start readies the node for its first step. journal and storage are nil without
// persistence. It refuses data that the node's settings do not fit.
func (n *Node) Start(sessions *hub.Hub, now Clock, journal Journal, storage delivery.Storage) error {
	n.hub.start(sessions, n)
	n.clock = now
	if journal != nil {
		journal.Lock()
		defer journal.Unlock()
		n.journal = journal
		n.syncer.Journal = journal
		n.writes = n.capacity.Start(storage, &n.syncer, now.Uptime)
		// The last process may have died before its sync, and this one answers for all that it has read.
		if err := journal.Sync(); err != nil {
			return err
		}
	}
	n.counted = n.witness.Start(n.writes, now)
	n.applier.Start(n.writes)
	// This comes before the node takes on a single broker's data, which forgets its downtime.
	n.time.Start(settableClock{Clock: now, node: n}, clock.Shared{Reading: n.LastClock(), Downtime: n.State().LastDowntime()})
	n.hub.recallDowntime(n.time.Agreed())

	restarted := n.view.Self.ID != 0
	if err := n.identify(); err != nil {
		return err
	}
	n.hub.begin()
	n.raft.Start(n.view.Self.ID, n.counted)
	for group := range shard.Count {
		n.takeFacts(group)
	}
	if n.fenced != "" {
		n.logFence()
	}
	n.followLayout()
	if restarted {
		n.witness.CallRoll()
	}
	n.hub.end()
	n.publishStatus()
	return nil
}

// settableClock is a node's clock as its timekeeper has it.
type settableClock struct {
	Clock
	node *Node
}

func (c settableClock) Jump(by clock.Time, leave string) {
	if leave != "" {
		c.node.endEpoch(leave)
	}
	c.Shift(by)
	c.node.hub.begin() // which reads the time
}
