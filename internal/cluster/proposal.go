package cluster

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// outgoing is what a node's hub has proposed. The node's lock guards it.
type outgoing struct {
	proposing uint64 // the incarnation that may; zero unless it serves
	origin    shard.Origin
	tenures   [shard.Count]uint64
	unsettled [shard.Count]int // proposals of each shard's tenures, past and present

	streams  [shard.Count]stream
	first    int                 // the stream that is first in line for room
	channels map[uint64]*channel // by incarnation
	ordered  []*channel

	routes   []*shard.Fact // of clean sessions, not yet spread
	routeSeq uint64

	arrived []*proposal // everywhere that they were going
}

// proposal is done when each of its parts has arrived, every member has the facts that
// it needs them to, a majority has vouched for it, and the node holds its lease.
type proposal struct {
	who     commit.Proposer // nil once it has been told
	tenure  session.Tenure
	bytes   int64
	parts   int
	confirm bool
	retains bool // or may do, in some shard
	needs   []need
	round   uint64 // of the inquiry
}

type need struct {
	writer meta.Writer
	seq    uint64
}

// Propose implements [session.Cluster].
func (n *Node) Propose(in *session.Proposal, who commit.Proposer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	tenure := in.Tenure
	if tenure.Incarnation != n.proposing || n.proposing == 0 || tenure.Term != 0 && tenure.Term != n.tenures[tenure.Shard] {
		if who != nil {
			who.Committed(session.ErrDeposed)
		}
		return
	}
	p := &proposal{who: who, tenure: tenure, bytes: int64(in.Size()), confirm: in.Confirm}
	if who != nil {
		p.round = n.inquiry.next()
	}
	p.retains = in.Confirm && len(in.Parcels) > 0
	if n.pending.Add(p.bytes); tenure.Term != 0 {
		n.unsettled[tenure.Shard]++
	}
	for to, contents := range in.Destinations() {
		if to < shard.Count {
			n.streams[to].gather(n.origin, p).add(contents)
		} else if c := n.channels[to]; c != nil { // or its sessions have gone with it
			c.add(contents, p)
		}
	}
	if len(in.Records) > 0 {
		b := n.streams[tenure.Shard].gather(n.origin, p)
		b.bytes = shard.AppendOwned(b.bytes, tenure.Term, in.Records)
	}
	if p.confirm {
		p.needs = append(p.needs, need{n.proposing, n.routeSeq})
	}
	if p.parts == 0 {
		n.arrived = append(n.arrived, p)
	}
}

// Flush implements [session.Cluster].
func (n *Node) Flush() { n.opts.Wake() }

// Pending implements [session.Cluster].
func (n *Node) Pending() int64 { return n.pending.Load() }

// delivered counts a parcel off for each that waits. The node is locked.
func (n *Node) delivered(b *parcel, facts need) {
	b.arrived = true
	for _, p := range b.waiters {
		if p.confirm && facts.seq != 0 {
			p.needs = append(p.needs, facts)
		}
		if p.parts--; p.parts == 0 {
			n.arrived = append(n.arrived, p)
		}
	}
}

// settle tells the proposers whose proposals are done.
func (n *Node) settle() {
	if !n.Leased(n.incarnation) {
		return
	}
	n.countAnswers()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.arrived = slices.DeleteFunc(n.arrived, func(p *proposal) bool {
		if p.needs = slices.DeleteFunc(p.needs, n.everywhere); len(p.needs) > 0 || !n.inquiry.answered(p.round) {
			return false
		}
		if n.pending.Add(-p.bytes); p.tenure.Term != 0 {
			n.unsettled[p.tenure.Shard]--
			n.unreviewed = n.unreviewed || p.who == nil
		}
		p.tell(nil)
		return true
	})
}

func (p *proposal) tell(err error) {
	if p.who != nil {
		p.who.Committed(err)
		p.who = nil
	}
}

// everywhere reports whether every member that has an incarnation has some facts.
func (n *Node) everywhere(facts need) bool {
	for m := range n.others {
		if c := n.at(m); facts.seq > 0 && (c == nil || c.have(facts.writer) < facts.seq) {
			return false
		}
	}
	return n.meta.Seq(facts.writer) >= facts.seq
}

// proposals yields each that is under way, perhaps more than once. The node is locked.
func (n *Node) proposals(yield func(*proposal) bool) {
	all := slices.Clone(n.arrived)
	for i := range n.streams {
		for _, b := range n.streams[i].batches {
			all = append(all, b.waiters...)
		}
	}
	for _, c := range n.ordered {
		for _, s := range c.segments {
			all = append(all, s.waiters...)
		}
	}
	slices.Values(all)(yield)
}

func (n *Node) startProposals() {
	n.mu.Lock()
	n.proposing, n.origin = n.incarnation, n.ownOrigin()
	n.mu.Unlock()
}

func (n *Node) abandonProposals() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for p := range n.proposals {
		p.tell(session.ErrDeposed)
	}
	n.outgoing = outgoing{channels: map[uint64]*channel{}}
	n.pending.Store(0)
}

func (n *Node) startTenure(group int, term uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tenures[group] = term
	n.inquiry.applied[group].Store(n.inquiry.next())
}

// failTenure tells the proposers of a tenure that has ended. What they sent to other
// shards goes on.
func (n *Node) failTenure(group int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tenures[group] = 0
	for p := range n.proposals {
		if p.tenure.Term != 0 && p.tenure.Shard == group {
			p.tell(session.ErrDeposed)
		}
	}
}

func (n *Node) draining(group int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.tenures[group] == 0 && n.unsettled[group] > 0
}

// retaining reports whether a retained message from a tenure of a shard has yet to be stored.
func (n *Node) retaining(group int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range n.streams {
		for _, b := range n.streams[i].batches {
			if slices.ContainsFunc(b.waiters, func(p *proposal) bool { return p.retains && p.tenure.Term != 0 && p.tenure.Shard == group }) {
				return true
			}
		}
	}
	return false
}
