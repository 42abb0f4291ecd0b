package raftgroup

import "github.com/holdfast-mqtt/holdfast/internal/base/invariant"

// checkInvariants asserts the order of each replica's indexes and terms, and its counts.
func (d *Driver) checkInvariants() {
	for _, g := range d.groups {
		if g == nil || g.stateless {
			continue
		}
		invariant.Ascending("base <= applied <= handed over <= commit <= last", g.base, g.applied, g.commit, g.hard.commit, g.last())
		cached, term := int64(0), g.baseTerm
		for index := g.base + 1; index <= g.last(); index++ {
			s := g.at(index)
			invariant.Ascending("the order of terms in a log", term, s.term)
			term = s.term
			switch {
			case s.entry != nil:
				invariant.Equal("the index of an entry", s.entry.GetIndex(), index)
				cached += int64(s.size)
			case index > g.applied:
				invariant.Fail("group %d has evicted entry %d, and applied only %d", g.number, index, g.applied)
			}
		}
		invariant.Equal("the size of a log's cache", g.cached, cached)
		if g.leaderReady {
			invariant.Equal("the leader of a group that is ready", g.leader, d.id)
		}
	}
}
