package delivery

import (
	"strings"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// BridgePrefix starts the client id of each bridge's session. Those are residents:
// persistent sessions that belong to a part of the broker, and never expire.
const BridgePrefix = "$bridge/"

// IsResident reports whether a client id is a resident's.
func IsResident(clientID string) bool { return strings.HasPrefix(clientID, BridgePrefix) }

// Subscriber is where a route leads: a stored session, a group, a connection's writer, or a
// stand-in for one of those that another node may have.
type Subscriber struct {
	router *Router
	// These never change.
	ID      shard.ID
	Name    string       // the client id, or the group's filter
	Queue   *shard.Queue // of the session or the group
	Session *shard.Session
	Far     Far // nil but for a stand-in
	Policy  *config.Policy
	group   *group
	Stored  bool // it is a session or a group, here or far

	limited bool // the policy limits its depth
	drops   bool // the policy drops when it is full
	// Reported is the backend's, to mark a queue of which it has told other nodes.
	Reported atomic.Bool

	// Both are nil while it is offline, and for a group.
	writer atomic.Pointer[writer.Writer] // if its connection is on this node
	feeder atomic.Pointer[Feeder]        // if it is a stored session

	// What is on its way to a limited queue: admitted, or routed and not yet applied.
	incomingMessages, incomingBytes atomic.Int64

	taker      atomic.Pointer[Taker] // if its connection is on this node, and has been timed
	lastBehind atomic.Uint64         // the last record that the [WriteBehind] has made for it

	maxDeliveries  int           // zero if it has no limit
	latestAccepted atomic.Uint64 // the greatest [publishOrder] of a message that was, if it has one
	dead           atomic.Pointer[deadLetters]
	userSince      atomic.Int64 // when another user last asked for its client id

	purged atomic.Int64
	rights atomic.Pointer[storedRights]
}

// Far is what a node knows of a queue that any node may serve. It is safe for concurrent use.
type Far interface {
	// Depth returns the best guess at what it holds, dead letters too.
	Depth() store.Depth
	// Full returns the depth at which its node says that it is full, or nil.
	Full() *store.Depth
	// Reachable reports whether some node serves it now.
	Reachable() bool
	// HoldsBack tells its node that a publisher waits for it.
	HoldsBack()
}

// NewSubscriber returns one that is not stored, and is offline.
func (r *Router) NewSubscriber(id shard.ID, name string) *Subscriber {
	p := r.Queues.PolicyFor(name)
	return &Subscriber{
		router: r, ID: id, Name: name, Policy: p,
		maxDeliveries: p.DeliveryLimit(topic.IsShared(name) || IsResident(name)),
		limited:       p.MaxMessages > 0 || p.MaxBytes > 0,
		drops:         p.WhenFull == config.DropOldest || p.WhenFull == config.DropNewest,
	}
}

// WatchSession returns the subscriber of a session that the state has opened.
func (r *Router) WatchSession(s *shard.Session) *Subscriber {
	sub := r.NewSubscriber(s.ID(), s.Name())
	sub.Queue, sub.Session, sub.Stored = &s.Queue, s, true
	return sub
}

// WatchGroup returns that of a new group.
func (r *Router) WatchGroup(g *shard.Group) *Subscriber {
	sub := r.NewSubscriber(g.ID(), g.Name())
	sub.Queue, sub.group, sub.Stored = &g.Queue, newGroup(r, g), true
	return sub
}

// Of returns the subscriber of a stored queue.
func Of(q *shard.Queue) *Subscriber { return q.Watcher().(*Subscriber) }

// Route returns a route that leads to the subscriber.
func (s *Subscriber) Route(options packet.Options, ids packet.Props) router.Route[*Subscriber] {
	return router.Route[*Subscriber]{Subscriber: s, ID: uint64(s.ID), Options: options, SubIDs: ids}
}

// Connect has the messages that need no record written to a connection, or with nil, dropped.
func (s *Subscriber) Connect(w *writer.Writer) { s.writer.Store(w) }

// Writer returns that, or nil.
func (s *Subscriber) Writer() *writer.Writer { return s.writer.Load() }

// Feeder returns that of a stored session which is connected, or nil.
func (s *Subscriber) Feeder() *Feeder { return s.feeder.Load() }

// IsGroup reports whether it is a group that this node stores.
func (s *Subscriber) IsGroup() bool { return s.group != nil }

// Members returns those of a group.
func (s *Subscriber) Members() []shard.Member {
	members, _ := s.group.state.Status()
	return members
}

// Online reports whether the subscriber, or some member of it, is connected.
func (s *Subscriber) Online() bool {
	if s.group != nil {
		for range s.group.feeders {
			return true
		}
	}
	return s.writer.Load() != nil || s.feeder.Load() != nil
}

// Wake implements [shard.Watcher].
func (s *Subscriber) Wake() {
	if s.group == nil {
		if f := s.feeder.Load(); f != nil {
			f.wake()
		}
	} else if s.router.Serves(s.ID.Shard()) {
		s.router.Scheduler.Wake(&s.group.task)
	}
}

// Arrived implements [shard.Watcher].
func (s *Subscriber) Arrived(added store.Depth) { s.router.Backend.Arrived(s, added) }

// Applied ends the count of some messages that [Fanout.AppendRecords] put on their way.
func (s *Subscriber) Applied(added store.Depth) { s.expect(-added.Messages, -added.Bytes) }

func (s *Subscriber) expect(messages, size int64) {
	if s.limited {
		s.incomingMessages.Add(messages)
		s.incomingBytes.Add(size)
	}
}

var lossCounters = [...]tally.Counter{
	shard.Ended: tally.DroppedSessionEnded, shard.Expired: tally.DroppedExpired, shard.Evicted: tally.DroppedOldest,
	shard.Purged: tally.DroppedPurged, shard.Overflowed: tally.DroppedNewest,
}

// Lost implements [shard.Watcher].
func (s *Subscriber) Lost(why shard.Loss, n int) {
	if why == shard.Purged {
		s.purged.Add(int64(n))
	}
	if n == 0 || s.Stored && !s.router.Serves(s.ID.Shard()) {
		return
	}
	reason := lossCounters[why]
	if why == shard.Overflowed && !s.drops { // so it was of QoS 0
		reason = tally.DroppedBehind
	}
	s.router.Scheduler.Tally.Drop(reason, s.Name, n, s.router.Scheduler.Time.Now())
}

// Purged returns how many of its messages have ever been purged.
func (s *Subscriber) Purged() int64 { return s.purged.Load() }

// Unstored returns what waits for the subscriber's connection, or is in flight, and is not stored.
func (s *Subscriber) Unstored() store.Depth {
	if w := s.writer.Load(); w != nil {
		return w.FullDepth()
	}
	if f := s.feeder.Load(); f != nil {
		return f.to.Unstored().Plus(store.Depth{Messages: int64(f.to.InFlight())})
	}
	return store.Depth{}
}

// InFlightBeside counts the unanswered deliveries that are not in its session's window.
func (s *Subscriber) InFlightBeside() int {
	if w := s.writer.Load(); w != nil {
		return w.InFlight()
	}
	if f := s.feeder.Load(); f != nil {
		return f.to.InFlight()
	}
	return 0
}

// PurgeUnstored drops what waits of that.
func (s *Subscriber) PurgeUnstored() {
	if w := s.writer.Load(); w != nil {
		s.Lost(shard.Purged, w.Clear())
	} else if f := s.feeder.Load(); f != nil {
		s.purged.Add(f.to.Unstored().Messages) // its connection's node counts the loss
		f.to.Purge()
	}
}
