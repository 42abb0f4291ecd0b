package shard

import (
	"cmp"
	"maps"
	"slices"
)

// Enlist turns what a single broker has stored into the replicas of a cluster's first
// member. It does nothing to a state that no single broker wrote, or a second time.
//
// Like a record, it gives the same result from the same state, so a log need only say
// where it happened. It announces no facts: the caller takes them from [State.Facts].
func (s *State) Enlist() {
	if s.replicated() {
		return
	}
	s.downtime = Downtime{} // no other replica has it, and all must expire alike
	if s.batch = 0; s.Empty() {
		return
	}
	for i := range s.shards {
		// A node's copy of the metadata takes only what is past zero, and a retained
		// message's version, which from now on is its fact's number, must go on growing.
		s.shards[i].seq = max(s.version, 1)
		s.begin(i, 0, 0)
	}
	s.entry.muted, s.dirty.enlisted = true, true
	for _, session := range s.allSessions() {
		if session.durable {
			s.seat(session)
		} else {
			s.end(session.id) // its connection went with the single broker
		}
	}
}

// allSessions returns them in order of id.
func (s *State) allSessions() (all []*Session) {
	for i := range s.shards {
		all = slices.AppendSeq(all, maps.Values(s.shards[i].sessions))
	}
	slices.SortFunc(all, func(a, b *Session) int { return cmp.Compare(a.id, b.id) })
	return all
}

// seat gives a session a seat in place of each of its memberships, and leaves it
// nothing of another shard's. What it borrowed goes back, but for the QoS 2 deliveries
// that may have begun, which become its own.
func (s *State) seat(member *Session) {
	if member.borrowed > 0 {
		s.recall(member, AllSent)
		member.mu.Lock()
		for i := range member.window.Len() {
			d := member.window.At(i)
			d.group, d.groupQoS, d.groupRetain = 0, 0, false
		}
		member.borrowed = 0
		member.mu.Unlock()
		s.touch(member)
	}
	for _, filter := range member.subs.Keys() {
		sub := member.sub(filter)
		if sub.group == 0 {
			continue
		}
		name := SeatName(filter, member.id)
		s.seatUser(name, member)
		seat := s.addSession(s.NewID(name), name, true)
		seat.mu.Lock()
		seat.attached, seat.expiry, seat.detachedAt = member.attached, NeverExpires, member.detachedAt
		seat.mu.Unlock()
		s.subscribe(Subscribe{Session: seat.id, Options: sub.Options, Group: sub.group, Filter: filter})
		s.leave(member, s.group(sub.group)) // second, or a group could end for want of members
		sub.group = Seated
		s.setSubscription(member, filter, &sub)
	}
}
