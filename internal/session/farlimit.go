package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A publisher's node knows the depth of a far queue only roughly: its replica and the reports
// lag, and a message is both in the replica and on its way until it is acknowledged. That is
// good enough to make a publisher wait. What is dropped at a limit is left to the queue's shard.

// atLimit reports whether a queue of some depth may not have more, by its policy.
func (s *subscriber) atLimit(depth, more store.Depth) bool {
	return s.limited && shard.AtLimit(depth, more, s.limit())
}

// lacksRoom reports whether a far queue is full for want of room, whatever its limits.
func (s *subscriber) lacksRoom() bool {
	reported := s.report.Load()
	return reported != nil && !s.atLimit(*reported, oneMore) || s.stored && s.exhausted()
}

// rejects reports whether a queue that seems full turns a publisher away. If it may only seem so,
// by what is on its way, the publisher waits until that is known.
func (s *subscriber) rejects(more store.Depth) bool {
	return s.policy.WhenFull == config.Reject && (!s.far || s.atLimit(s.farDepth(), more) || s.lacksRoom())
}

// enqueueFar is enqueue for a message that may be dropped at the limit of a far queue.
func (t *Turn) enqueueFar(s *subscriber, body *store.Body, how terms) {
	var limit store.Depth
	switch {
	case how.qos == 0 && t.hub.storageBehind():
		t.drop(droppedBehind, s.name)
		return
	case s.policy.WhenFull == config.DropOldest:
		t.evict(s, s.limit())
	case t.hub.member.version.Load() >= shard.TargetLimitVersion:
		limit = s.limit()
	case s.atLimit(s.farDepth(), one(body)): // so it can pass its limit by what is on its way
		t.overflow(s, store.Depth{})
		return
	}
	t.target(s, body, how, uint64(s.id.Shard()))
	t.publish.Targets[len(t.publish.Targets)-1].Limit = limit
}

// Lagging says whether this node's replica of a shard is too far behind to judge its queues by.
func (h *Hub) Lagging(part int, lags bool) { h.member.lagging[part].Store(lags) }
