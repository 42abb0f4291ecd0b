package session

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// subscriber is where a route leads: a stored session, a group, or, if it is
// neither, a clean session that lives in its connection's outbox.
type subscriber struct {
	id      shard.ID
	name    string // the client id, or the group's filter
	session *shard.Session
	group   *group
	conn    atomic.Pointer[Conn] // nil while offline, and for a group
}

// Wake implements [shard.Watcher] for a stored session.
func (s *subscriber) Wake() {
	if c := s.conn.Load(); c != nil && !c.fresh.Load() {
		c.fresh.Store(true)
		c.hub.wake(&c.task)
	}
}

func subscriberOf(s *shard.Session) *subscriber { return s.Watcher().(*subscriber) }

func (s *subscriber) stored() bool { return s.session != nil || s.group != nil }

func (s *subscriber) route(options packet.Options, ids packet.Props) router.Route[*subscriber] {
	return router.Route[*subscriber]{Subscriber: s, ID: uint64(s.id), Options: options, SubIDs: ids}
}

// feed keeps routes and the retained index in step with the stored state. They
// follow what is applied, not what is proposed, so they cannot disagree with it.
type feed struct{ hub *Hub }

func (f feed) Opened(s *shard.Session) shard.Watcher {
	return &subscriber{id: s.ID(), name: s.ClientID(), session: s}
}

func (f feed) Subscribed(s *shard.Session, filter string, sub shard.Subscription) {
	f.hub.router.Add(filter, subscriberOf(s).route(sub.Options, sub.SubIDs))
}

func (f feed) Unsubscribed(s *shard.Session, filter string) {
	f.hub.router.Remove(filter, uint64(s.ID()))
}

func (f feed) Grouped(state *shard.Group) shard.Watcher {
	g := newGroup(f.hub, state)
	_, filter, _ := topic.SplitShared(state.Name())
	f.hub.router.Add(filter, g.subscriber.route(2, nil)) // each member lowers the QoS for itself
	return g
}

func (f feed) Ungrouped(state *shard.Group) {
	_, filter, _ := topic.SplitShared(state.Name())
	f.hub.router.Remove(filter, uint64(state.ID()))
}

func (f feed) Retained(name string, r *shard.Retained) { f.hub.retained.Set(name, r) }

func (f feed) Discarded(n int) { f.hub.counts[droppedSessionEnded].Add(uint64(n)) }
