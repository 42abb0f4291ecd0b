// Package shard is the broker's lasting state, and the records that change it.
//
// The state is a deterministic machine: [State.Apply] reads no clock, matches no
// topic and writes nothing, so the same batches always give the same state, whether
// they come from a live broker, a replayed log or a replica. That extends to
// packet identifiers, which are why a delivery needs no record of its own.
//
// The applying goroutine of a shard is whichever may change it at the time. On a single broker,
// records that share no [Lanes] are applied by several at once. Loading and checkpoints need the
// whole state. Any goroutine may read, through methods that take the lock of one shard.
//
// # Apply assigns packet ids
//
// A session is a queue and a window. Apply moves entries into the window as it has room, and gives
// each a [Serial]. After a crash the whole window is resent with DUP. After an orderly disconnect,
// a [Detach] says what never left, and that returns to the queue. The cost is that the window refills
// only as acknowledgements are committed. Stored deliveries have odd packet ids and the others even
// ones, so a connection that has both kinds need not coordinate them.
//
// # A dead letter is an entry in another sequence
//
// A queue has one sequence of entries that wait, and one of dead letters for each reason. Setting a
// message aside pops an entry and pushes it, so no body moves, and the end of one cause retries its
// messages in order and leaves the rest unread. An entry that an operator takes from the middle
// leaves a gap, which is skipped until it reaches the front.
//
// # An image needs no snapshot of the store
//
// It reads each queue through a cursor, and captures an entry that is about to leave before the
// cursor has reached it. The cursors are merged by body, oldest first, so each body is written once
// with all its places. An entry that is out of that order names an earlier one of the image, and
// shares its body. A cluster's backup is the images of its shards at one moment. A restore merges
// them into a single broker's store, turning seats into members and emptying outboxes.
package shard

import (
	"errors"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Count is the number of shards. It is part of the stored format.
const Count = 16

// Of returns the shard of a client id, a shared subscription or a retained topic.
// A seat is in the shard of its group.
func Of(name string) int {
	name, _, _ = strings.Cut(name, "\x00")
	h := fnv.New32a()
	h.Write([]byte(name))
	sum := h.Sum32()
	return int((sum ^ sum>>16) % Count)
}

// ID numbers a session or a group. No two ever share one, so a record aimed at a
// session that has ended cannot reach its successor. ID % Count is its shard.
type ID uint64

// Shard returns the shard of a stored session or a group.
func (id ID) Shard() int { return int(id % Count) }

// suits reports whether the ID could belong to the given name.
func (id ID) suits(name string) bool { return id >= Count && int(id%Count) == Of(name) }

// Committer makes a single broker's batches last.
type Committer interface {
	// Commit stores a batch as safely as its mode promises, and only then returns where it
	// ends in the log. It borrows the batch, and has one caller at a time, who applies it.
	//
	// An error means that the outcome is unknown: the batch may have been
	// stored, or yet be. The caller commits it again, which is harmless, unless
	// the error is [ErrStopped].
	Commit(batch []byte) (end store.Position, err error)
}

// ErrStopped is wrapped by the error of a [Committer] that will commit no more.
var ErrStopped = errors.New("storage has stopped")

// Feed is told of the changes that the rest of the broker mirrors. It is called
// by the applying goroutines, with no shard locked.
type Feed interface {
	// Opened and Grouped announce a new queue, and return who watches it.
	Opened(*Session) Watcher
	Grouped(*Group) Watcher
	Ungrouped(*Group)
	// Subscribed and Unsubscribed cover the subscriptions that are not shared.
	Subscribed(s *Session, filter string, sub Subscription)
	Unsubscribed(s *Session, filter string)
	// Retained announces a topic's retained message, which is nil once cleared.
	Retained(topic string, r *store.Retained)
	// Discarded counts a message for a session or group that has ended.
	Discarded(ID)
	// Posted and Unclaimed say, in a cluster, that a shard's outbox has grown, and
	// that a connection has given its client id up.
	Posted(shard int)
	Unclaimed(clientID string)
}

// Watcher is told what happens to a session or group. It must not block, or call
// back into the state.
type Watcher interface {
	// Wake says that there is something to deliver.
	Wake()
	// Arrived says that Publish records have added some messages.
	Arrived(store.Depth)
	// Lost counts messages that will not be delivered.
	Lost(why Loss, n int)

	// SetAside says that a message has become a dead letter, and for which reason it had been
	// offered, if it had. Retried says that some have gone back to the queue.
	SetAside(why, offered Reason)
	Retried(n int)
}

// State is all the shards of a node.
type State struct {
	// Known, unless nil, returns what the node already holds of a topic's retained message,
	// or nil. A replica then shares that, if it is the same.
	Known func(shard int, topic string) *Fact

	mem    *store.Memory
	disk   *store.Disk // nil without persistence
	feed   Feed
	shards [Count]shard

	announce func(shard int, f *Fact) // nil but in a cluster

	lastID    atomic.Uint64
	footprint footprint

	// The header's lane.
	batch uint64 // the number of the last batch applied
	time  Clock

	// The lane of the retained messages' versions.
	version uint64 // of the last
	dirty   dirt

	// The rest changes only while one goroutine has every lane.
	format   uint64 // the oldest in which it can be written
	downtime Downtime
	entry    entry
	saving   []saver // the queues of the checkpoint being written
	applier  *Applier
}

type shard struct {
	state *State

	// The applying goroutine holds mu to write, and others to read, these maps
	// and what they point to.
	mu       sync.Mutex
	sessions map[ID]*Session
	clients  map[string]*Session
	groups   map[ID]*Group
	named    map[string]*Group
	wills    map[string]*Will
	profiles map[string]Profile
	withDead map[ID]*Queue // those that have dead letters
	occupied []*Queue      // each that holds anything, and some that did
	replica

	// The applying goroutine's.
	retained     retainedSet
	exports      []*Export
	changed      changes
	lastAttempts *store.Attempts

	stored, queued atomic.Int64 // sessions but for seats, and deliveries
	queuedBytes    atomic.Int64
	deadLetters    atomic.Int64
	standby        atomic.Bool // another node serves it
	userChanges    atomic.Uint64
}

// New returns an empty state whose queues live on disk, or if that is nil, in mem.
func New(mem *store.Memory, disk *store.Disk) *State {
	s := &State{mem: mem, disk: disk, feed: noFeed{}, format: 1}
	s.applier = s.NewApplier()
	s.markSaved()
	for i := range s.shards {
		sh := &s.shards[i]
		sh.state, sh.withDead = s, map[ID]*Queue{}
		sh.sessions, sh.clients = map[ID]*Session{}, map[string]*Session{}
		sh.groups, sh.named = map[ID]*Group{}, map[string]*Group{}
		sh.wills, sh.retained = map[string]*Will{}, newRetainedSet()
		sh.profiles, sh.replica = map[string]Profile{}, newReplica()
	}
	return s
}

// Follow tells feed of everything in the state, and of every change from now
// on. Nothing may be applied meanwhile.
func (s *State) Follow(feed Feed) {
	s.feed = feed
	for i := range s.shards {
		sh := &s.shards[i]
		for _, session := range sh.sessions {
			session.watcher = feed.Opened(session)
			for filter, sub := range session.subs.All() {
				if sub.group == 0 {
					feed.Subscribed(session, filter, sub)
				}
			}
		}
		for _, g := range sh.groups {
			g.watcher = feed.Grouped(g)
		}
		for r := range sh.retained.all {
			feed.Retained(r.Topic(), r)
		}
	}
}

// NewID returns an unused ID for the session or group of the given name.
func (s *State) NewID(name string) ID { return ID(s.lastID.Add(1)*Count + uint64(Of(name))) }

// sawID keeps NewID ahead of the IDs that recovery meets, or another node has made.
func (s *State) sawID(id ID) {
	for n, last := uint64(id/Count), s.lastID.Load(); n > last && !s.lastID.CompareAndSwap(last, n); {
		last = s.lastID.Load()
	}
}

func (s *State) byID(id ID) *shard         { return &s.shards[id%Count] }
func (s *State) byName(name string) *shard { return &s.shards[Of(name)] }

// Client returns what is stored for a client id. Either may be nil.
func (s *State) Client(clientID string) (*Session, *Will) {
	sh := s.byName(clientID)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.clients[clientID], sh.wills[clientID]
}

// Group returns the group of a shared filter, or nil.
func (s *State) Group(name string) *Group {
	sh := s.byName(name)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.named[name]
}

// Queue returns the session or group of an ID, or nil.
func (s *State) Queue(id ID) *Queue {
	sh := s.byID(id)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if q := s.queue(id); q != nil {
		return q.base()
	}
	return nil
}

// ClientIDs returns, in order, each client id of a shard that has a session, a will
// or a claim.
func (s *State) ClientIDs(shard int) []string {
	sh := &s.shards[shard]
	sh.mu.Lock()
	ids := slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(sh.clients)), maps.Keys(sh.wills)), maps.Keys(sh.claims))
	sh.mu.Unlock()
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Totals returns the number of stored sessions, and of deliveries that wait or are
// in flight, in the shards that this node serves.
func (s *State) Totals() (sessions, queued int64) {
	for i := range s.shards {
		if sh := &s.shards[i]; !sh.standby.Load() {
			sessions, queued = sessions+sh.stored.Load(), queued+sh.queued.Load()
		}
	}
	return sessions, queued
}

// Sessions returns the number of sessions that this node stores.
func (s *State) Sessions() (n int64) {
	for i := range s.shards {
		n += s.shards[i].stored.Load()
	}
	return n
}

// Queued returns the second of the [State.Totals].
func (s *State) Queued() int64 {
	_, queued := s.Totals()
	return queued
}

// QueuedBytes returns the size of those.
func (s *State) QueuedBytes() (n int64) {
	for i := range s.shards {
		if sh := &s.shards[i]; !sh.standby.Load() {
			n += sh.queuedBytes.Load()
		}
	}
	return n
}

// LastBatch returns the number of the last batch applied. Like LastClock, it is
// for use before the broker serves.
func (s *State) LastBatch() uint64 { return s.batch }

// LastClock returns the last clock reading applied, and a time after which the
// broker that took it was no longer running.
func (s *State) LastClock() (last clock.Reading, aliveUntil clock.Time) {
	return s.time.Reading, s.time.AliveUntil
}

// noFeed stands in during recovery.
type noFeed struct{}

func (noFeed) Opened(*Session) Watcher                   { return noFeed{} }
func (noFeed) Grouped(*Group) Watcher                    { return noFeed{} }
func (noFeed) Ungrouped(*Group)                          {}
func (noFeed) Subscribed(*Session, string, Subscription) {}
func (noFeed) Unsubscribed(*Session, string)             {}
func (noFeed) Retained(string, *store.Retained)          {}
func (noFeed) Arrived(store.Depth)                       {}
func (noFeed) Lost(Loss, int)                            {}
func (noFeed) SetAside(_, _ Reason)                      {}
func (noFeed) Retried(int)                               {}
func (noFeed) Posted(int)                                {}
func (noFeed) Unclaimed(string)                          {}
func (noFeed) Discarded(ID)                              {}
func (noFeed) Wake()                                     {}

// Empty reports whether the state has no session, will or retained message. It is for
// use before the broker serves.
func (s *State) Empty() bool {
	for i := range s.shards {
		if sh := &s.shards[i]; len(sh.sessions)+len(sh.wills)+sh.retained.len() > 0 {
			return false
		}
	}
	return true
}
