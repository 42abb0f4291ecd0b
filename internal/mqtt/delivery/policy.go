package delivery

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A queue's policy is here: when it is full, and what then happens to a message for it.
//
// A publisher's node knows the depth of a far queue only roughly: its replica and the reports
// lag, and a message is both in the replica and on its way until it is acknowledged. That is
// good enough to make a publisher wait. What is dropped at a limit is left to the queue's shard.

// One returns the depth that a message adds.
func One(body *store.Body) store.Depth { return store.Depth{Messages: 1, Bytes: int64(body.Len())} }

var smallest = store.Depth{Messages: 1, Bytes: 1}

// Depth returns what the subscriber's queue holds, dead letters too, or will once what has been
// routed to it is applied.
func (s *Subscriber) Depth() store.Depth {
	var depth store.Depth
	switch w := s.writer.Load(); {
	case s.Far != nil:
		depth = s.Far.Depth()
	case s.Queue != nil:
		depth = s.Queue.Depth().Plus(s.Queue.DeadLetters())
	case w == nil:
	case s.limited:
		depth = w.FullDepth()
	default:
		depth = w.Depth()
	}
	if s.limited {
		depth = depth.Plus(store.Depth{Messages: s.incomingMessages.Load(), Bytes: s.incomingBytes.Load()})
	}
	return depth
}

// Limited reports whether the policy limits the queue's depth.
func (s *Subscriber) Limited() bool { return s.limited }

// limit returns the deepest that the policy lets the queue be.
func (s *Subscriber) limit() store.Depth {
	limit := store.Depth{Messages: math.MaxInt64, Bytes: math.MaxInt64}
	if s.Policy.MaxMessages > 0 {
		limit.Messages = int64(s.Policy.MaxMessages)
	}
	if s.Policy.MaxBytes > 0 {
		limit.Bytes = int64(s.Policy.MaxBytes)
	}
	return limit
}

// atLimit reports whether a queue of some depth may not have more, by its policy.
func (s *Subscriber) atLimit(depth, more store.Depth) bool {
	return s.limited && shard.AtLimit(depth, more, s.limit())
}

// IsFull reports whether the queue has no room for any message.
func (s *Subscriber) IsFull() bool { return s.Full(smallest) }

// Full reports whether the subscriber's queue may not have more: it is at a limit
// of its policy, or has had its share of the place where it is kept.
func (s *Subscriber) Full(more store.Depth) bool {
	depth := s.Depth()
	if s.atLimit(depth, more) {
		return true
	}
	if s.Far != nil {
		return s.Far.Full() != nil || s.Stored && s.exhausted()
	}
	room := &s.router.Room
	if s.Queue != nil && room.storage != nil {
		held := depth.OnDisk()
		free, reserve := room.storage.Room()
		free -= room.Uncommitted()
		if !store.OverShare(held, more.OnDisk(), free-reserve) {
			return false
		}
		return held > max(reserve/reserveSlices, keepingUp) || free < more.OnDisk() || !s.Online()
	}

	held, free := depth.InMemory(), room.freeMemory()
	if buffer := room.memory.Buffer; buffer != nil && free > 0 {
		free += buffer.Free()
	}
	switch {
	case !store.OverShare(held, more.InMemory(), free-room.slice()):
		return false
	case s.Online():
		return overShare(held, more.InMemory(), free)
	default:
		return s.Queue != nil // a clean session that is offline has ended
	}
}

// exhausted reports whether the place where the queue is kept has no room at all.
func (s *Subscriber) exhausted() bool {
	room := &s.router.Room
	if s.Stored && room.storage != nil {
		free, _ := room.storage.Room()
		return free <= 0
	}
	return room.freeMemory() <= 0 && (s.Far == nil || room.memory.Buffer == nil)
}

// lacksRoom reports whether a far queue is full for want of room, whatever its limits.
func (s *Subscriber) lacksRoom() bool {
	reported := s.Far.Full()
	return reported != nil && !s.atLimit(*reported, smallest) || s.Stored && s.exhausted()
}

// rejects reports whether a queue that seems full turns a publisher away. If it may only seem so,
// by what is on its way, the publisher waits until that is known.
func (s *Subscriber) rejects(more store.Depth) bool {
	return s.Policy.WhenFull == config.Reject && (s.Far == nil || s.atLimit(s.Far.Depth(), more) || s.lacksRoom())
}

// makeRoom applies the policy to a message whose publisher is not to wait for it. It reports
// whether the queue takes it, and unless keep is zero, the depth to which the oldest must then
// be dropped.
func (s *Subscriber) makeRoom(t *turn.Turn, body *store.Body, qos byte) (keep store.Depth, ok bool) {
	room := &s.router.Room
	if qos == 0 && s.Stored && room.Behind() {
		t.Drop(tally.DroppedBehind, s.Name)
		return keep, false
	}
	if !s.Full(One(body)) {
		return keep, true
	}
	keep = s.limit()
	if depth := s.Depth(); !depth.Plus(One(body)).Exceeds(keep) {
		keep = depth // it is room that it lacks
	}
	// On disk, room comes back only some time after the oldest is dropped.
	if keep.Messages == 0 || s.Stored && room.storage != nil && s.exhausted() {
		keep = store.Depth{}
	}
	return s.overflow(t, keep)
}

// makeRoomBeside is makeRoom for the QoS 0 messages that wait in the writer of a
// stored session or a member. They have the queue's limits to themselves.
func (s *Subscriber) makeRoomBeside(t *turn.Turn, w *writer.Writer, body *store.Body) (keep store.Depth, ok bool) {
	if depth := w.Depth(); depth.Messages == 0 || !depth.Plus(One(body)).Exceeds(s.limit()) {
		return keep, true
	}
	return s.overflow(t, s.limit())
}

// overflow ends makeRoom for a queue that is full. A zero keep rules out dropping the oldest.
func (s *Subscriber) overflow(t *turn.Turn, keep store.Depth) (_ store.Depth, ok bool) {
	switch {
	case s.Policy.WhenFull == config.DropOldest && keep.Messages > 0:
		return keep, true
	case s.drops:
		t.Drop(tally.DroppedNewest, s.Name)
	default:
		t.Drop(tally.DroppedBehind, s.Name)
	}
	return store.Depth{}, false
}

// HoldsBack times the connections that a publisher is waiting for.
func (s *Subscriber) HoldsBack(t *turn.Turn) {
	hasBacklog := true
	switch f, w := s.feeder.Load(), s.writer.Load(); {
	case s.Far != nil:
		s.Far.HoldsBack()
	case s.group != nil:
		for member := range s.group.feeders {
			member.holdsBack(t)
		}
	case f != nil:
		hasBacklog = f.holdsBack(t)
	case w != nil:
		hasBacklog = w.HoldsBack(t, store.Depth{})
	}
	if !hasBacklog {
		s.router.Room.starved.Store(true) // the room is taken by others
	}
}

// CheckHoarders times the stored sessions that sit on queued messages, while memory is so short
// that subscribers who keep up go without. It reports whether it did, and writers should be
// timed too. The ticking goroutine calls it.
func (r *Router) CheckHoarders(t *turn.Turn) bool {
	if !t.IsTimeAgain(&r.nextHoardCheck, time.Second) || !r.Room.takeStarved() {
		return false
	}
	for part := range shard.Count {
		if !r.Serves(part) {
			continue
		}
		for _, q := range sortedByID(r.State.Queues(part, nil), func(q *shard.Queue) bool { return q.Depth().InMemory() > keepingUp }) {
			if f := Of(q).feeder.Load(); f != nil {
				f.holdsBack(t)
			}
		}
	}
	return true
}

// sortedByID keeps those of some queues that pass a test, in order.
func sortedByID(queues []*shard.Queue, keep func(*shard.Queue) bool) []*shard.Queue {
	queues = slices.DeleteFunc(queues, func(q *shard.Queue) bool { return !keep(q) })
	slices.SortFunc(queues, func(a, b *shard.Queue) int { return cmp.Compare(a.ID(), b.ID()) })
	return queues
}
