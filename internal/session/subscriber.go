package session

import (
	"math"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// subscriber is where a route leads: a stored session, a group, or, if it is
// neither, a clean session that lives in its connection's outbox.
type subscriber struct {
	hub     *Hub
	id      shard.ID
	name    string       // the client id, or the group's filter
	queue   *shard.Queue // of the session or the group
	session *shard.Session
	group   *group
	conn    atomic.Pointer[Conn] // nil while offline, and for a group

	stored bool // it is a session or a group, here or far
	far    bool // it stands for one that any node may serve, and has none of the above
	remote

	policy  config.Policy
	limited bool // the policy limits its depth
	drops   bool // the policy drops when it is full

	// What is on its way to a limited queue: admitted, or routed and not yet applied.
	incomingMessages, incomingBytes atomic.Int64

	unapplied atomic.Int64 // Publish records that are on their way to it
	tail      atomic.Pointer[tail]
	tailConn  *Conn // that would send a tail; under the write window's lock

	maxDeliveries  int           // zero if it has no limit
	latestAccepted atomic.Uint64 // the greatest [publishOrder] of a message that was, if it has one
	dead           atomic.Pointer[deadLetters]
	userSince      atomic.Int64 // when another user last asked for its client id

	purged atomic.Int64
	rights atomic.Pointer[storedRights]
}

func (h *Hub) newSubscriber(id shard.ID, name string, queue *shard.Queue) *subscriber {
	p := h.Queues.PolicyFor(name)
	return &subscriber{
		hub: h, id: id, name: name, queue: queue, stored: queue != nil, policy: p,
		maxDeliveries: p.DeliveryLimit(isShared(name) || isResident(name)),
		limited:       p.MaxMessages > 0 || p.MaxBytes > 0,
		drops:         p.WhenFull == config.DropOldest || p.WhenFull == config.DropNewest,
	}
}

func subscriberOf(q *shard.Queue) *subscriber { return q.Watcher().(*subscriber) }

// Wake implements [shard.Watcher].
func (s *subscriber) Wake() {
	if s.group != nil {
		if s.hub.serves(s.id.Shard()) {
			s.hub.wake(&s.group.task)
		}
	} else if c := s.conn.Load(); c != nil && !c.fresh.Load() {
		c.fresh.Store(true)
		s.hub.wake(&c.task)
	}
}

// Arrived implements [shard.Watcher].
func (s *subscriber) Arrived(added store.Depth) {
	if m := s.hub.member; m != nil { // it is counted as on its way by the node that sent it
		if s.hub.serves(s.id.Shard()) {
			m.watch(s)
		}
		return
	}
	s.unapplied.Add(-added.Messages)
	s.expect(-added.Messages, -added.Bytes)
}

func (s *subscriber) expect(messages, bytes int64) {
	if s.limited {
		s.incomingMessages.Add(messages)
		s.incomingBytes.Add(bytes)
	}
}

var lossCounters = [...]counter{
	shard.Ended: droppedSessionEnded, shard.Expired: droppedExpired, shard.Evicted: droppedOldest, shard.Purged: droppedPurged,
	shard.Overflowed: droppedNewest,
}

// Lost implements [shard.Watcher].
func (s *subscriber) Lost(why shard.Loss, n int) {
	if why == shard.Purged {
		s.purged.Add(int64(n))
	}
	if n > 0 && (!s.stored || s.hub.serves(s.id.Shard())) {
		reason := lossCounters[why]
		if why == shard.Overflowed && !s.drops { // so it was of QoS 0
			reason = droppedBehind
		}
		s.hub.counts[reason].Add(uint64(n))
		s.hub.drops.note(reason, s.name)
		if why != shard.Ended {
			s.hub.ledger.add(loss{s.name, reason, uint64(n), s.hub.Clock.Now()})
		}
	}
}

func (s *subscriber) online() bool {
	if s.group != nil {
		for range s.group.connections {
			return true
		}
	}
	return s.conn.Load() != nil
}

// depth returns what the subscriber's queue holds, dead letters too, or will once what has been
// routed to it is applied.
func (s *subscriber) depth() store.Depth {
	var depth store.Depth
	switch c := s.conn.Load(); {
	case s.far:
		depth = s.farDepth()
	case s.queue != nil:
		depth = s.queue.Depth().Plus(s.queue.DeadLetters())
	case c == nil:
	case s.limited:
		depth = c.out.fullDepth()
	default:
		depth = c.out.depth()
	}
	if s.limited {
		depth = depth.Plus(store.Depth{Messages: s.incomingMessages.Load(), Bytes: s.incomingBytes.Load()})
	}
	return depth
}

// limit returns the deepest that the policy lets the queue be.
func (s *subscriber) limit() store.Depth {
	limit := store.Depth{Messages: math.MaxInt64, Bytes: math.MaxInt64}
	if s.policy.MaxMessages > 0 {
		limit.Messages = int64(s.policy.MaxMessages)
	}
	if s.policy.MaxBytes > 0 {
		limit.Bytes = int64(s.policy.MaxBytes)
	}
	return limit
}

func (s *subscriber) route(options packet.Options, ids packet.Props) router.Route[*subscriber] {
	return router.Route[*subscriber]{Subscriber: s, ID: uint64(s.id), Options: options, SubIDs: ids}
}

// feed keeps routes and the retained index in step with the stored state. They
// follow what is applied, not what is proposed, so they cannot disagree with it.
// In a cluster they come through [Hub.Learn] instead, whoever holds the shard.
type feed struct{ hub *Hub }

func (f feed) Opened(session *shard.Session) shard.Watcher {
	s := f.hub.newSubscriber(session.ID(), session.Name(), &session.Queue)
	s.session = session
	return s
}

func (f feed) Subscribed(s *shard.Session, filter string, sub shard.Subscription) {
	if f.hub.member == nil {
		f.hub.router.Add(filter, subscriberOf(&s.Queue).route(sub.Options, sub.SubIDs))
	}
}

func (f feed) Unsubscribed(s *shard.Session, filter string) {
	if f.hub.member == nil {
		f.hub.router.Remove(filter, uint64(s.ID()))
	}
}

func (f feed) Grouped(state *shard.Group) shard.Watcher {
	s := f.hub.newSubscriber(state.ID(), state.Name(), &state.Queue)
	s.group = newGroup(f.hub, state)
	if _, filter, _ := topic.SplitShared(state.Name()); f.hub.member == nil {
		f.hub.router.Add(filter, s.route(shard.GroupOptions, nil))
	}
	return s
}

func (f feed) Ungrouped(state *shard.Group) {
	if _, filter, _ := topic.SplitShared(state.Name()); f.hub.member == nil {
		f.hub.router.Remove(filter, uint64(state.ID()))
	}
}

func (f feed) Retained(name string, r *shard.Retained) {
	if f.hub.member == nil {
		f.hub.retained.Set(name, r)
	}
}

func (f feed) Discarded(id shard.ID) {
	if f.hub.serves(id.Shard()) {
		f.hub.counts[droppedSessionEnded].Add(1)
	}
}

func (f feed) Posted(part int) {
	if p := f.hub.member.pumps[part].Load(); p != nil {
		f.hub.wake(&p.task)
	}
}

func (f feed) Unclaimed(clientID string) { f.hub.attend(f.hub.Clock.Now(), []string{clientID}) }
