// Package proposal takes what a node's hub proposes to where it is going, and says when it is safe.
//
// Records go to a shard through [Streams], and into its log through the leader's [Intake].
// Messages go to another hub through [Channels]. Both number their batches, and send them again
// until they are acknowledged, so each takes effect once and in order, whoever leads meanwhile.
//
// A proposal is done when each of its parts has arrived, every member has the facts that it
// needs them to, a majority has confirmed the node's membership, and the node holds its lease.
//
// The methods that say so may be called from any goroutine. The rest are for the one that steps
// the node.
package proposal

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/control"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/transport"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Options is what a [Sender] and an [Intake] are built from.
type Options struct {
	View  *view.View
	Pace  *transport.Pace
	Reads *control.QuorumReads
	State *shard.State

	// UnappliedBytes may be sent to the leaders of all shards and not yet applied. SmallBytes is
	// the size up to which a batch is not worth waiting for room with, or asking after.
	UnappliedBytes, SmallBytes int

	// Everywhere reports whether every member that has an epoch has a writer's facts up to a number.
	Everywhere func(writer, seq uint64) bool
	// Behind reports whether some node needs a lull for its checkpoint.
	Behind func() bool
	// Deliver gives the hub a message from an epoch.
	Deliver func(from uint64, message []byte) error
	// Halted reports whether this node's replica of a shard has.
	Halted func(group int) bool
	// Append adds an entry to the log of a shard, if this node leads it. It keeps the bytes.
	Append func(group int, entry []byte) bool
	// Synced reports whether a sync of the node's journal has ended.
	Synced func(raftgroup.Ticket) bool
	Wake   func()
	Logger *slog.Logger
}

// Sender is what a node's hub has proposed.
type Sender struct {
	Streams  *Streams
	Channels *Channels

	opts    *Options
	pending atomic.Int64 // bytes
	// rounds is, for each shard that the node serves, the quorum read for all that it has applied.
	rounds [shard.Count]atomic.Uint64

	*tracker                     // whose lock guards the rest
	terms    [shard.Count]uint64 // in which the node serves each shard, or zero
	undone   [shard.Count]int    // proposals of each shard's terms, past and present
	routes   []*shard.Fact       // of clean sessions, not yet spread
	routeSeq uint64
}

// tracker is what the parts of a sender share.
type tracker struct {
	mu      sync.Mutex
	epoch   uint64      // that may propose; zero unless the node serves
	arrived []*proposal // everywhere that they were going
}

type proposal struct {
	who     commit.Proposer // nil once it has been told
	shard   int
	term    uint64 // in which this node serves that, or zero for what any node may propose
	bytes   int64
	parts   int // the batches that it waits for
	confirm bool
	retains bool // or may do, in some shard
	needs   []need
	round   uint64           // of the quorum read
	sync    raftgroup.Ticket // see [Streams.OnApplied]
}

// need is the facts of a writer up to a number.
type need struct{ writer, seq uint64 }

// New returns the two ends of a node that does not serve yet.
func New(opts Options) (*Sender, *Intake) {
	shared := new(tracker)
	intake := &Intake{opts: &opts}
	s := &Sender{
		Streams:  &Streams{opts: &opts, tracker: shared, local: intake},
		Channels: &Channels{opts: &opts, tracker: shared},
		opts:     &opts,
		tracker:  shared,
	}
	intake.local = s.Streams
	return s, intake
}

// Propose is that of [edge.Node], for any goroutine.
func (s *Sender) Propose(in *edge.Proposal, who commit.Proposer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &proposal{
		who:     who,
		shard:   in.ServingTerm.Shard,
		term:    in.ServingTerm.Term,
		bytes:   int64(in.Size()),
		confirm: in.Confirm,
		retains: in.Confirm && len(in.Addressed) > 0,
	}
	if s.epoch == 0 || in.ServingTerm.Epoch != s.epoch || p.term != 0 && p.term != s.terms[p.shard] {
		p.tell(delivery.ErrDeposed)
		return
	}
	if who != nil {
		p.round = s.opts.Reads.Next()
	}
	s.pending.Add(p.bytes)
	if p.term != 0 {
		s.undone[p.shard]++
	}
	for to, contents := range in.Destinations() {
		if to < shard.Count {
			s.Streams.gather(int(to), p).add(contents)
		} else if c := s.Channels.find(to); c != nil { // or its sessions have gone with it
			c.add(contents, p)
		}
	}
	if len(in.Records) > 0 {
		b := s.Streams.gather(p.shard, p)
		b.bytes = in.AppendRecords(b.bytes)
	}
	if p.confirm {
		p.needs = append(p.needs, need{writer: s.epoch, seq: s.routeSeq})
	}
	if p.parts == 0 {
		s.arrived = append(s.arrived, p)
	}
}

// Pending is that of [edge.Node], for any goroutine.
func (s *Sender) Pending() int64 { return s.pending.Load() }

// Vouched is that of [edge.Node], for any goroutine.
func (s *Sender) Vouched(group int) bool { return s.opts.Reads.Confirmed(s.rounds[group].Load()) }

// Announce is that of [edge.Node], for any goroutine.
func (s *Sender) Announce(epoch uint64, f *shard.Fact) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch == s.epoch {
		s.routeSeq++
		f.Seq = s.routeSeq
		s.routes = append(s.routes, f)
	}
}

// TakeRoutes returns those that have been announced since it was last called.
func (s *Sender) TakeRoutes() []*shard.Fact {
	s.mu.Lock()
	defer s.mu.Unlock()
	routes := s.routes
	s.routes = nil
	return routes
}

// Applying comes before a shard applies a batch. If this node serves the shard and sent the
// batch, the shard is vouched for only once the batch's proposals are.
func (s *Sender) Applying(group int, o shard.Origin) {
	if o.Epoch != s.opts.View.Self.Epoch {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	batches := s.Streams.shards[group].batches
	at := slices.IndexFunc(batches, func(b *batch) bool { return b.number == o.Number })
	if s.terms[group] == 0 || at < 0 {
		return
	}
	round := s.rounds[group].Load()
	for _, p := range batches[at].waiters {
		round = max(round, p.round)
	}
	s.rounds[group].Store(round)
}

// Settle tells the proposers whose proposals are done. The caller has just checked the lease.
func (s *Sender) Settle() {
	s.opts.Reads.Count()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.arrived = slices.DeleteFunc(s.arrived, s.settle)
}

// settle reports whether a proposal that has arrived was done.
func (s *Sender) settle(p *proposal) bool {
	p.needs = slices.DeleteFunc(p.needs, func(n need) bool { return s.opts.Everywhere(n.writer, n.seq) })
	if len(p.needs) > 0 || !s.opts.Reads.Confirmed(p.round) || !s.opts.Synced(p.sync) {
		return false
	}
	s.pending.Add(-p.bytes)
	if p.term != 0 {
		s.undone[p.shard]--
	}
	if p.term != 0 && p.who == nil { // its term may have ended, and the next wait for it
		s.opts.View.Due.Review = true
	}
	p.tell(nil)
	return true
}

// BeginEpoch takes proposals from now on.
func (s *Sender) BeginEpoch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch = s.opts.View.Self.Epoch
	s.Streams.stamp()
}

// EndEpoch fails every proposal, and takes no more.
func (s *Sender) EndEpoch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.underWay() {
		p.tell(delivery.ErrDeposed)
	}
	s.epoch = 0
	s.arrived = nil
	s.terms = [shard.Count]uint64{}
	s.undone = [shard.Count]int{}
	s.routes = nil
	s.routeSeq = 0
	s.pending.Store(0)
	s.Streams.shards = [shard.Count]stream{}
	s.Channels.open = nil
}

// BeginTerm takes the proposals of a term in which the node serves a shard.
func (s *Sender) BeginTerm(group int, term uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terms[group] = term
	s.rounds[group].Store(s.opts.Reads.Next())
}

// EndTerm fails those. What they sent to other shards goes on.
func (s *Sender) EndTerm(group int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terms[group] = 0
	for _, p := range s.underWay() {
		if p.isOf(group) {
			p.tell(delivery.ErrDeposed)
		}
	}
}

// Draining reports whether anything from a term that has ended is still on its way.
func (s *Sender) Draining(group int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.terms[group] == 0 && s.undone[group] > 0
}

// Retaining reports whether a retained message from any term of a shard has yet to be stored.
func (s *Sender) Retaining(group int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.Streams.appendWaiters(nil), func(p *proposal) bool { return p.retains && p.isOf(group) })
}

// underWay returns each proposal that is, perhaps more than once.
func (s *Sender) underWay() []*proposal {
	all := s.Streams.appendWaiters(slices.Clone(s.arrived))
	for _, c := range s.Channels.open {
		all = c.appendWaiters(all)
	}
	return all
}

// deliver counts a batch off for each proposal that waits. Those that are to be confirmed go on to
// wait for the facts that it made.
func (t *tracker) deliver(b *batch, made need) {
	b.arrived = true
	for _, p := range b.waiters {
		if p.confirm && made.seq != 0 {
			p.needs = append(p.needs, made)
		}
		p.parts--
		if p.parts == 0 {
			t.arrived = append(t.arrived, p)
		}
	}
}

// isOf reports whether the proposal was made as the server of a shard.
func (p *proposal) isOf(group int) bool { return p.term != 0 && p.shard == group }

func (p *proposal) tell(err error) {
	if p.who != nil {
		p.who.Committed(err)
		p.who = nil
	}
}
