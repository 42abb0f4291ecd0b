package shard

import (
	"maps"
	"slices"
)

// shedSlice is about how many sessions, subscriptions, deliveries, wills, retained
// messages and claims one call of Shed removes. The depth of a queue adds nothing.
const shedSlice = 2048

// leftovers is what a shard that is being emptied still has, in the order that it goes.
type leftovers struct {
	sessions, groups []ID
	wills, claims    []string
}

// Wipe empties a shard, so that it can take an image.
func (s *State) Wipe(shard int) {
	s.shards[shard].shedding = nil
	for done := false; !done; {
		done = s.shed(shard)
	}
}

// Shed does a slice of what Wipe does, for a replica that has moved away, and reports
// whether the shard is now empty. It needs no record: a checkpoint follows, and then the
// room is given back. Nothing may be applied to the shard again until it is wiped.
func (s *State) Shed(shard int) (done bool) {
	if s.shards[shard].isEmpty() {
		return true
	}
	if s.disk != nil {
		s.disk.Vacate()
	}
	return s.shed(shard)
}

func (sh *shard) isEmpty() bool {
	return len(sh.sessions)+len(sh.groups)+len(sh.wills)+sh.retained.len()+len(sh.claims)+len(sh.profiles)+len(sh.origins)+len(sh.exports) == 0 &&
		sh.seq == 0 && sh.posted == 0 && sh.seen == [Count]uint64{}
}

func (s *State) shed(shard int) (done bool) {
	s.begin(shard, 0, 0)
	s.entry.muted = true
	sh := &s.shards[shard]
	for _, x := range slices.Clone(sh.exports) {
		x.fail(errWiped)
	}
	if sh.shedding == nil {
		sh.shedding = &leftovers{
			slices.Sorted(maps.Keys(sh.sessions)), slices.Sorted(maps.Keys(sh.groups)),
			slices.Sorted(maps.Keys(sh.wills)), slices.Sorted(maps.Keys(sh.claims)),
		}
	}
	for left, budget := sh.shedding, shedSlice; budget > 0; budget-- {
		switch {
		case len(left.sessions) > 0:
			if session := s.session(shift(&left.sessions)); session != nil {
				budget -= session.subs.Len() + session.window.Len()
				s.end(session.id)
			}
		case len(left.groups) > 0:
			if g := s.group(shift(&left.groups)); g != nil { // of an image that was cut short
				s.disband(g)
			}
		case len(left.wills) > 0:
			s.setWill(shift(&left.wills), nil)
		case sh.retained.len() > 0:
			first, _ := sh.retained.byTopic.Min()
			s.setRetained(first.Topic(), nil)
		case len(left.claims) > 0:
			clientID := shift(&left.claims)
			s.claim(Claim{ClientID: clientID})
			s.prune(clientID)
		default:
			s.wipeProfiles(sh)
			sh.mu.Lock()
			defer sh.mu.Unlock()
			sh.replica = newReplica()
			// A map keeps the memory of its greatest size.
			sh.sessions, sh.clients = map[ID]*Session{}, map[string]*Session{}
			sh.wills, sh.profiles = map[string]*Will{}, map[string]Profile{}
			return true
		}
	}
	return false
}

func shift[T any](list *[]T) (first T) {
	first, *list = (*list)[0], (*list)[1:]
	return first
}
