package shard

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Format returns the oldest format in which the state can be written. It is for the applying
// goroutine.
func (s *State) Format() uint64 { return s.format }

// checkInvariants follows records that have been applied in some lanes. A part of an image need
// not add up.
func (s *State) checkInvariants(lanes Lanes) {
	if s.entry.muted {
		return
	}
	whole := lanes == AllLanes
	if s.replicated() {
		lanes = 1 << s.entry.shard
	}
	for i := range (lanes & (1<<Count - 1)).Each {
		s.shards[i].checkInvariants()
		if whole {
			s.shards[i].checkMemberships()
		}
	}
}

// checkMemberships looks into other shards.
func (sh *shard) checkMemberships() {
	for id, session := range sh.sessions {
		for _, g := range session.groups {
			if _, member := g.member(id); !member || g.ended {
				invariant.Fail("%q lists the group %q, which does not list it", session.name, g.name)
			}
		}
	}
	for _, g := range sh.groups {
		g.checkMembers()
	}
}

func (sh *shard) checkInvariants() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	var queued store.Depth
	var dead, stored int64
	withDead := 0
	count := func(q *Queue) {
		q.checkInvariants()
		queued = queued.Plus(q.Depth())
		if n := q.DeadLetters().Messages; n > 0 {
			dead += n
			withDead++
		}
	}
	for id, session := range sh.sessions {
		invariant.Equal("the id of a session", session.id, id)
		invariant.Equal("the session of a client id", sh.clients[session.name], session)
		session.checkWindow()
		count(&session.Queue)
		stored += session.weight()
	}
	for _, g := range sh.groups {
		invariant.Equal("the group of a filter", sh.named[g.name], g)
		count(&g.Queue)
	}
	invariant.Equal("the number of client ids", len(sh.clients), len(sh.sessions))
	invariant.Equal("the number of shared filters", len(sh.named), len(sh.groups))
	invariant.Equal("the number of queues with dead letters", len(sh.withDead), withDead)
	invariant.Equal("a shard's count of sessions", sh.stored.Load(), stored)
	invariant.Equal("a shard's count of dead letters", sh.deadLetters.Load(), dead)
	invariant.Equal("a shard's depth", store.Depth{Messages: sh.queued.Load(), Bytes: sh.queuedBytes.Load()}, queued)

	var last uint64
	for i := range sh.outbox.Len() {
		invariant.Ascending("the order of an outbox", last+1, sh.outbox.At(i).Number, sh.posted)
		last = sh.outbox.At(i).Number
	}
}

func (q *Queue) checkInvariants() {
	invariant.Equal("a queue's depth", q.Depth(), q.waiting.Depth().Plus(q.flight))
	invariant.Equal("the depth of a queue's dead letters", q.DeadLetters(), q.deadDepth())
	for _, f := range q.fifos {
		head, tail := f.Span()
		invariant.Equal("the length of a sequence", f.Queue.Depth().Messages, tail-head)
		for _, gap := range f.gapPositions() {
			invariant.Ascending("the order of gaps", head+1, gap, tail-1)
			head = gap
		}
		if f.paged != nil {
			f.paged.CheckInvariants()
		}
	}
}

func (s *Session) checkWindow() {
	var flight store.Depth
	var passed bypassed
	borrowed, early, free := 0, int32(0), Serial(0)
	for i := range s.window.Len() {
		d := s.window.At(i)
		invariant.Ascending("the order of serials in a window", free, d.Serial, s.next-1)
		free = d.Serial + 1
		flight.Add(&d.Entry)
		if d.Borrowed() {
			borrowed++
		}
		if d.bypassed {
			passed.add(d, +1)
		}
		if d.SentEarly() {
			early++
		}
	}
	invariant.Equal("the depth of a window", s.flight, flight)
	invariant.Equal("a window's count of loans", s.borrowed, borrowed)
	invariant.Equal("a window's count of early deliveries", s.early, early)
	invariant.Equal("a window's count of bypasses", s.bypassed, passed)
	invariant.Ascending("serials to resend <= next", s.resend, s.next)
	if !s.attached {
		invariant.Equal("the window of a session that has no connection", s.limit, 0)
	}
}

func (g *Group) checkMembers() {
	if len(g.members) == 0 {
		invariant.Fail("the group %q has no member", g.name)
	}
	var last ID
	for _, m := range g.members {
		invariant.Ascending("the order of a group's members", last+1, m.Session.id)
		last = m.Session.id
		if m.Session.ended || !slices.Contains(m.Session.groups, g) {
			invariant.Fail("the group %q lists %q, which does not list it", g.name, m.Session.name)
		}
	}
}
