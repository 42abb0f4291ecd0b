// Package raftgroup drives all the Raft groups of a node, with one write and one
// sync for whatever they have to store.
//
// Nothing here waits for a sync. Raft runs with asynchronous storage writes: entries are appended at
// once, and whatever answers for them is withheld until they are synced, a leader's answer to itself
// too. So an entry is committed by the nodes that have synced it, and a replica may apply it sooner
// than it has. That is safe, since a checkpoint syncs the log before it saves any state.
//
// The entries of every group go to the node's one log, where the bodies in them stay to be read
// by the message store. An entry that a checkpoint finds unapplied is saved in that checkpoint,
// and copied to the end of the log when it is applied. The store's rule, that a body before the
// checkpoint is in the index, then holds unchanged, and a shard without a quorum pins nothing.
//
// Applied entries are kept only while a peer lacks them: 32 MiB in memory, and beyond that by
// position, in up to an eighth of the store. A replica that is further behind pulls a snapshot,
// whose chunks it logs and applies like entries, so the usual checkpoints bound its memory.
//
// A replica that moves away keeps its term and vote. Its node keeps one Raft id for all groups,
// and can be given the shard back without having forgotten anything that Raft counts on.
//
// A [Driver] starts no goroutine and reads no clock. It has one caller at a time.
package raftgroup

import (
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Host is the node that a driver works for.
type Host interface {
	// Apply applies a committed entry, which ends at a position of the journal.
	Apply(group int, term uint64, data []byte, end store.Position) error
	// Overdue reports whether the rest of a group's committed entries should wait for the next Process.
	Overdue(group int) bool
	// Changed says that a group has another term or leader, before any entry of that
	// term is applied.
	Changed(group int)
	// Confirmed answers [Driver.Confirm] with the group's commit index.
	Confirmed(group int, index uint64, token []byte)
	// Witnessed returns the sync that must end before a peer's answer for entries counts.
	Witnessed() Ticket

	// Snapshot starts a snapshot of a group as of the last entry applied.
	Snapshot(group int) pull.Source
	// SnapshotSize estimates the bytes of one.
	SnapshotSize(group int) int64
	// Fits reports whether the node has room for so many bytes in place of a group's state.
	Fits(group int, size int64) bool
	// Wipe empties a group, ApplyChunk is given each chunk of a snapshot, and Installed
	// follows the last.
	Wipe(group int)
	ApplyChunk(group int, chunk []byte, end store.Position) error
	Installed(group int)
}

// Journal is the node's log.
type Journal interface {
	Append(batch []byte) (end store.Position, err error)
	// RequestSync returns a sync that covers all that has been appended, and Synced reports
	// whether that has ended.
	RequestSync() Ticket
	Synced(Ticket) bool
	ReadAt(p []byte, pos store.Position) error
	// Keep asks that it stay readable from a position on, or with zero, for nothing.
	Keep(from store.Position)
}

const (
	// ElectionTicks is the least silence, and half the most, that starts an election.
	ElectionTicks  = 6
	heartbeatTicks = 1

	maxMessageBytes  = 1 << 20
	maxInflight      = 256
	maxInflightBytes = 4 << 20
)

// Driver is a node's replicas.
type Driver struct {
	host    Host
	links   Links
	opts    Options
	journal Journal // nil without persistence
	log     *slog.Logger
	library *slog.Logger // for Raft's own lines
	id      uint64
	groups  []*group // nil where it has no replica

	readies      []ready // not yet stored, if the disk is full
	worked       int     // bytes, in this round of Process
	batch        []byte
	oversized    int            // for how many batches that buffer has been far too large
	checkpointed store.Position // where the last checkpoint was gathered

	pulls  *pull.Client
	offers *pull.Server
}

// group is one replica.
type group struct {
	raftLog
	number int
	node   *raft.RawNode
	dirty  bool // it may have a Ready
	pauses int  // while any lasts, nothing is applied

	halted, resting bool
	spoilt          bool // a chunk of its snapshot has failed, in the replay of the journal

	leader      uint64
	commit      uint64 // the last entry that Raft has handed over
	leaderReady bool   // it leads, and has applied an entry of its own term

	syncs    syncs // which outlast a restart of its node
	withheld []withheld

	// An append with no entries waits among the notices, unless it may be a probe.
	notices []*pb.Message
	probing bool

	placement
	size estimate // of its snapshot
}

// Options is what a [Driver] is built from.
type Options struct {
	Groups int
	// CopyRate, unless zero, is the most bytes of snapshots that the node pulls in a second.
	CopyRate int64
	// KeptEntries returns how many entries the groups together may keep for replicas that are behind.
	KeptEntries func() int
	Logger      *slog.Logger
}

// New returns a driver with no replica of any group. It may be loaded and replayed, and must
// then be started.
func New(host Host, links Links, opts Options) *Driver {
	d := &Driver{
		host: host, links: links, opts: opts, log: opts.Logger, library: throttle.Logger(opts.Logger),
		groups: make([]*group, opts.Groups),
	}
	transfers := pullLinks{Links: links, urgent: uint64(opts.Groups - 1)}
	d.pulls = pull.NewClient(transfers, maxPulls, opts.CopyRate)
	d.offers = pull.NewServer(transfers, d.offer)
	return d
}

// Start gives the driver its Raft id, and its journal if it has one.
func (d *Driver) Start(id uint64, journal Journal) {
	d.id, d.journal = id, journal
	for _, g := range d.groups {
		if g != nil {
			d.start(g)
		}
	}
}

func (d *Driver) start(g *group) {
	g.journal = d.journal
	g.commit = g.applied
	g.hard.commit = max(g.hard.commit, g.applied)
	g.leader = 0
	g.leaderReady = false
	g.dirty = true
	g.voting = len(g.conf.Voters)
	g.changed = 0
	g.notices = nil
	g.withheld = nil
	var err error
	g.node, err = raft.NewRawNode(&raft.Config{
		ID: d.id, Storage: &g.raftLog, Applied: g.applied, Logger: raftLogger{log: d.library, group: g.number},
		ElectionTick: ElectionTicks, HeartbeatTick: heartbeatTicks,
		MaxSizePerMsg: maxMessageBytes, MaxCommittedSizePerReady: 8 * maxMessageBytes,
		MaxInflightMsgs: maxInflight, MaxInflightBytes: maxInflightBytes,
		CheckQuorum: true, PreVote: true, StepDownOnRemoval: true, DisableProposalForwarding: true,
		AsyncStorageWrites: true,
	})
	if err != nil {
		panic(err) // the settings are constants
	}
}

func (d *Driver) group(number int) *group {
	if d.groups[number] == nil {
		d.groups[number] = &group{number: number, raftLog: raftLog{stateless: true, conf: &pb.ConfState{}}}
	}
	return d.groups[number]
}

// Bootstrap makes a replica of a new group, from the state that the host has. Each of its
// voters must do the same, and store that before it takes part.
func (d *Driver) Bootstrap(number int, term uint64, voters []uint64) {
	d.Forget(number, term)
	d.groups[number].install(1, term, &pb.ConfState{Voters: voters})
}

// Rebootstrap makes this node the only voter of a group that has lost its majority, in a
// term above all that it has had. Whatever is in its log will be committed. Like Bootstrap
// and Forget, it must be stored, and followed by Start.
func (d *Driver) Rebootstrap(number int, term, id uint64) {
	g := d.group(number)
	if g.stateless {
		d.host.Wipe(number)
		d.Bootstrap(number, term, []uint64{id})
		return
	}
	d.stopTransfers(g)
	g.hard.term = term
	g.hard.vote = 0
	g.conf = &pb.ConfState{Voters: []uint64{id}}
	for index := g.applied + 1; index <= g.last(); index++ {
		if s := g.at(index); s.kind == pb.EntryConfChange { // which would bring back the old voters
			g.cached -= int64(s.size)
			*s = slot{entry: newEntry(s.term, index, pb.EntryNormal, nil), term: s.term}
		}
	}
}

// Forget drops the log of a group that another node has bootstrapped again.
func (d *Driver) Forget(number int, term uint64) {
	g := d.group(number)
	d.stopTransfers(g)
	g.halted = false
	g.raftLog = raftLog{stateless: true, conf: &pb.ConfState{}, hard: hardState{term: term}}
}

// Join makes an empty replica of a group that exists, unless there is one.
func (d *Driver) Join(number int) {
	if d.groups[number] == nil {
		d.start(d.group(number))
	}
}

// Status is what a node knows of a group.
type Status struct {
	Hosted      bool
	Stateless   bool // it has no state until a snapshot has come
	Term        uint64
	Leader      uint64
	Leading     bool
	LeaderReady bool // it leads, and has applied all that earlier leaders committed
	Applied     uint64
	// Last is the last entry that it has appended, which may not be synced yet.
	Last, LastTerm uint64
}

// Status returns that of a group.
func (d *Driver) Status(number int) Status {
	g := d.groups[number]
	if g == nil {
		return Status{}
	}
	s := Status{Hosted: true, Stateless: g.stateless, Term: g.hard.term, Leader: g.leader, Leading: g.leader == d.id, LeaderReady: g.leaderReady}
	if !g.stateless {
		s.Applied, s.Last = g.applied, g.last()
		s.LastTerm, _ = g.Term(s.Last)
	}
	return s
}

// Propose adds an entry to a group, if this node leads it. It keeps data.
func (d *Driver) Propose(number int, data []byte) bool {
	g := d.groups[number]
	g.dirty = true
	return g.node.Propose(data) == nil
}

// Confirm asks a majority whether this node still leads a group. If so, the host
// is given the token back.
func (d *Driver) Confirm(number int, token []byte) {
	if g := d.groups[number]; g.leads() {
		g.dirty = true
		g.node.ReadIndex(token)
	}
}

// leads asks Raft itself, since [Status] is as of the last [Driver.Process]. A leader
// that has just been deposed would pass a request on to its successor.
func (g *group) leads() bool { return g.node.BasicStatus().RaftState == raft.StateLeader }

// Campaign starts an election now, unless the group has a leader or this replica has no vote.
func (d *Driver) Campaign(number int) {
	if g := d.groups[number]; g != nil && !g.stateless && g.leader == 0 && slices.Contains(g.conf.Voters, d.id) {
		g.dirty = true
		_ = g.node.Campaign() // it fails only for a message of the wrong kind
	}
}

// Tick advances the timers by one tick. Times are by any one clock.
func (d *Driver) Tick(now time.Duration) {
	if d.Stuck() {
		return
	}
	for _, g := range d.groups {
		switch {
		case g == nil, !d.hasSynced(g.syncs.vote): // an election does not time out on its own disk
			continue
		case g.stateless:
			g.node.TickQuiesced() // it must vote, and must not stand
		default:
			g.node.Tick()
		}
		g.dirty = true
		if g.leader == d.id { // it may not be ready until it has a new replica
			d.reconfigure(g)
		}
	}
	d.offers.Tick()
	d.pulls.Tick()
	d.startPulls(now)
	d.trim()
}

// Stuck reports whether the driver waits for room on the disk. It hears nothing
// meanwhile, so to its peers it is down.
func (d *Driver) Stuck() bool { return len(d.readies) > 0 }
