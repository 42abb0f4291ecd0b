package replica

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Sessions is the node's hub.
type Sessions interface {
	// Serve has it look after a shard's sessions in a term, until Depose.
	Serve(group int, term uint64)
	Depose(group int)
	// Locate says which epoch does and in which term, or with zeros, that none is known to.
	Locate(group int, epoch, term uint64)
}

// Proposals is what the hub has proposed. See [proposal.Sender].
type Proposals interface {
	BeginTerm(group int, term uint64)
	EndTerm(group int)
	Draining(group int) bool
	Retaining(group int) bool
}

// Terms decides when a node serves the sessions of a shard, and tells its hub who serves the rest.
//
// A leader serves only once every other member has cleared the terms before its own, which is to
// say that it will serve none of them, and has nothing of them on its way.
type Terms struct {
	view      *view.View
	steering  *Steering
	sessions  Sessions
	proposals Proposals
	shards    [shard.Count]shardTerms
}

// server is the epoch that serves a shard's sessions, and its term. It is zero if none does.
type server struct{ epoch, term uint64 }

type shardTerms struct {
	server    server
	serving   uint64 // the term in which this node does, or zero
	cleared   uint64
	deposedAt time.Duration
	ready     bool // it led and was, at the last review

	// joined is the replica as it was when the node began to serve. If it led, its log may have
	// held records of an earlier epoch in the same term, which no fence would stop.
	joined raftgroup.Status
}

// NewTerms returns those of a node that serves nothing.
func NewTerms(v *view.View, steering *Steering, sessions Sessions, proposals Proposals) *Terms {
	return &Terms{view: v, steering: steering, sessions: sessions, proposals: proposals}
}

// Servers returns the epoch that serves each shard, or zero where none does.
func (t *Terms) Servers() (epochs [shard.Count]uint64) {
	for group := range t.shards {
		epochs[group] = t.shards[group].server.epoch
	}
	return epochs
}

// Describe fills in the replicas of a heartbeat.
func (t *Terms) Describe(h *view.Heartbeat) {
	for group := range h.Replicas {
		h.Replicas[group] = t.describe(group)
	}
}

func (t *Terms) describe(group int) view.Replica {
	v := t.view
	status := v.Groups.Status(group)
	voters, learners := v.Groups.Members(group)
	r := view.Replica{
		Term:     status.Term,
		Applied:  status.Applied,
		Last:     status.Last,
		LastTerm: status.LastTerm,
		Voters:   v.Layout.SetOf(voters),
		Learners: v.Layout.SetOf(learners),
	}
	r.Strangers = len(voters) + len(learners) - (r.Voters | r.Learners).Count()
	if status.Leading {
		r.Role = view.Leading
		r.Following = v.Layout.SetOf(v.Groups.Following(group))
	}
	if status.Leading && status.LeaderReady {
		r.Role = view.LeaderReady
	}
	if group == layout.ControlGroup {
		return r
	}
	if status.Leading { // To Raft, one that stores entries keeps up, even if it applies none.
		r.Following &= v.TakingPart(group) | layout.Only(v.Member())
	}
	if t.shards[group].serving != 0 {
		r.Role = view.Serving
	}
	r.Cleared = t.shards[group].cleared
	return r
}

// SawTerm notes that a shard has reached a term, and who leads it if that is known.
func (t *Terms) SawTerm(group int, term uint64, leader *view.Peer) {
	if serving := t.shards[group].serving; serving != 0 && (term > serving || !t.view.Groups.Status(group).Leading) {
		t.Depose(group)
	}
	t.view.SawTerm(group, term, leader)
}

// Depose stops serving a shard.
func (t *Terms) Depose(group int) {
	s := &t.shards[group]
	if s.serving == 0 {
		return
	}
	s.serving = 0
	s.deposedAt = t.view.Now
	t.view.Due = view.Due{Heartbeat: true, Review: true}
	t.setServer(group, server{})
	t.sessions.Depose(group)
	t.proposals.EndTerm(group)
}

// BeginEpoch comes as the node begins to serve.
func (t *Terms) BeginEpoch() {
	for group := range t.shards {
		t.shards[group].joined = t.view.Groups.Status(group)
	}
}

// EndEpoch stops serving every shard.
func (t *Terms) EndEpoch() {
	for group := range t.shards {
		t.Depose(group)
	}
}

// Reset forgets the terms of a cluster that the node has left behind.
func (t *Terms) Reset() {
	for group := range t.shards {
		t.setServer(group, server{})
		t.shards[group] = shardTerms{}
	}
}

// Review moves each shard on, if anything that it waits for has changed. It returns why the
// node's epoch must end, if it must.
func (t *Terms) Review() (leave string) {
	if !t.view.Due.Review && !t.becameReady() {
		return ""
	}
	t.view.Due.Review = false
	for group := range t.shards {
		t.clear(group)
		if t.blocksSuccessor(group) {
			t.view.Due.Review = true
			return "a retained message that it took waits for a shard that does not answer"
		}
		t.tryToServe(group)
		t.setServer(group, t.serverOf(group))
	}
	if invariant.Enabled {
		t.checkInvariants()
	}
	return ""
}

func (t *Terms) becameReady() bool {
	v := t.view
	for group := range t.shards {
		if !t.shards[group].ready && v.IsSelf(v.LeaderOf(group)) && v.Groups.Status(group).LeaderReady {
			return true
		}
	}
	return false
}

// clear lets go of the terms before the present one. What their clients published may still be on
// its way. It should not land behind what they publish through the next, but must not hold that up
// for long, unless it is retained: a late copy of that would undo what came after it.
func (t *Terms) clear(group int) {
	v, s := t.view, &t.shards[group]
	term := v.Leaders[group].Term
	if s.cleared >= term {
		return
	}
	if !t.proposals.Draining(group) || v.Now-s.deposedAt > v.Lease/2 && !t.proposals.Retaining(group) {
		s.cleared = term
		v.Due.Heartbeat = true
	}
}

// blocksSuccessor reports whether a retained message that is bound for a dead shard would keep
// this one from ever having a server.
func (t *Terms) blocksSuccessor(group int) bool {
	v, s := t.view, &t.shards[group]
	overdue := s.cleared < v.Leaders[group].Term && v.Now-s.deposedAt > 2*v.Lease
	return overdue && t.proposals.Draining(group) && t.proposals.Retaining(group)
}

func (t *Terms) tryToServe(group int) {
	v, s := t.view, &t.shards[group]
	status := v.Groups.Status(group)
	if s.ready != status.LeaderReady {
		s.ready = status.LeaderReady
		v.Due.Heartbeat = true
	}
	leads := status.LeaderReady && status.Term == v.Leaders[group].Term
	current := status.Term != s.joined.Term || status.Applied >= s.joined.Last
	if s.serving != 0 || !leads || !current || !v.Self.Serving || v.Self.Leaving || !t.handedOver(group) {
		return
	}
	s.serving = status.Term
	v.Due.Heartbeat = true
	t.proposals.BeginTerm(group, status.Term)
	t.sessions.Serve(group, status.Term)
}

func (t *Terms) handedOver(group int) bool {
	v := t.view
	leader := &v.Leaders[group]
	// A member that has yet to hear of an expulsion would still take the last server's batches.
	decided := v.Control().Applied
	for m := range v.OthersJoined {
		p := v.InEpoch(m)
		agrees := p != nil && p.Heartbeat.Replicas[group].Cleared >= leader.Term && p.Heartbeat.Replicas[layout.ControlGroup].Applied >= decided
		if !agrees && guard.Handover.On() {
			return false
		}
	}
	return t.shards[group].cleared == leader.Term && (t.steering.betterLeader(group) == 0 || v.Now-leader.Since > v.Lease/2)
}

func (t *Terms) serverOf(group int) server {
	v := t.view
	if term := t.shards[group].serving; term != 0 {
		return server{epoch: v.Self.Epoch, term: term}
	}
	leader := &v.Leaders[group]
	if leader.Peer == nil || v.IsSelf(leader.Peer) {
		return server{}
	}
	h := &leader.Peer.Heartbeat
	if r := &h.Replicas[group]; r.Role == view.Serving && r.Term == leader.Term && v.Layout.IsLive(h.Epoch) {
		return server{epoch: h.Epoch, term: r.Term}
	}
	return server{}
}

func (t *Terms) setServer(group int, to server) {
	if s := &t.shards[group]; s.server != to {
		s.server = to
		t.sessions.Locate(group, to.epoch, to.term)
	}
}
