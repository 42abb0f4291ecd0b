package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Fact is a route or a retained message, which every node of a cluster must know,
// or with neither, the end of one. It is immutable.
type Fact struct {
	Key
	Seq      uint64 // counts the facts of its writer
	Route    *Route
	Retained *store.Retained
}

// Key says what a fact is about: a subscriber's filter, or with none, a topic.
type Key struct {
	Subscriber ID
	Name       string
}

// Route is a subscription, as a publisher's node needs it.
type Route struct {
	Name    string // the client id, or the group's filter
	Options packet.Options
	SubIDs  packet.Props
}

// Gone reports whether the fact is that there is no such thing any more.
func (f *Fact) Gone() bool { return f.Route == nil && f.Retained == nil }

// GroupOptions is how messages reach a group. Each member lowers them for itself.
const GroupOptions = 2 | packet.RetainAsPublished

func (g *Group) fact() Fact {
	return Fact{Key: Key{g.id, g.name}, Route: &Route{Name: g.name, Options: GroupOptions}}
}

func (s *Session) fact(filter string, sub Subscription) Fact {
	return Fact{Key: Key{s.id, filter}, Route: &Route{s.name, sub.Options, sub.SubIDs}}
}

func (s *State) tell(f Fact) {
	if s.replicated() && !s.entry.muted {
		sh := &s.shards[s.entry.shard]
		sh.seq++
		f.Seq = sh.seq
		s.announce(s.entry.shard, new(f))
	}
}

// Seq returns the number of a shard's last fact. Like Facts, it is for the applying
// goroutine.
func (s *State) Seq(shard int) uint64 { return s.shards[shard].seq }

// Facts returns all that holds in a shard, as of its last fact.
func (s *State) Facts(shard int) (facts []*Fact) {
	sh := &s.shards[shard]
	add := func(f Fact) {
		f.Seq = sh.seq
		facts = append(facts, &f)
	}
	for _, session := range sh.sessions {
		for filter, sub := range session.subs.All() {
			if sub.group == 0 {
				add(session.fact(filter, sub))
			}
		}
	}
	for _, g := range sh.groups {
		add(g.fact())
	}
	for r := range sh.retained.all {
		add(Fact{Key: Key{Name: r.Topic()}, Retained: r})
	}
	return facts
}
