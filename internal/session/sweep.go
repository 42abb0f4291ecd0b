package session

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

const (
	// ticksPerShard makes a round of all queues take little more than a second.
	ticksPerShard = 4

	// sweepEntries is about the most entries that one tick drops. A queue counts
	// for at least minSweep of them.
	sweepEntries = 16 << 10
	minSweep     = 64
	maxSweep     = 4096 // what one record drops
)

// sweeper drops the messages that expire with nobody to send them to: those at
// the front of queues, and retained ones. It belongs to the ticking goroutine.
type sweeper struct {
	busy  atomic.Bool // its records are being committed
	ticks int
	stale []*shard.Queue
}

// Committed implements [commit.Proposer]. If storage has failed, it stays busy.
func (s *sweeper) Committed(err error) { s.busy.Store(err != nil && !errors.Is(err, ErrDeposed)) }

// tooOld returns the time before which a message is past the policy's max_age.
func (s *subscriber) tooOld(now clock.Time) clock.Time {
	if s.policy.MaxAge == 0 {
		return 0
	}
	return max(now.Add(-s.policy.MaxAge), 0)
}

func (s *sweeper) tick(t *Turn) {
	if s.busy.Load() || t.hub.storageBehind() {
		return
	}
	var records []byte
	if s.ticks++; s.ticks%ticksPerShard == 0 {
		part := s.ticks / ticksPerShard % shard.Count
		s.stale = slices.DeleteFunc(s.stale, func(q *shard.Queue) bool { return int(q.ID()%shard.Count) == part })
		if n := len(s.stale); t.hub.serves(part) {
			s.stale = t.hub.State.Queues(part, s.stale)
			s.stale = s.stale[:n+len(slices.DeleteFunc(s.stale[n:], func(q *shard.Queue) bool { return held(q) == 0 }))]
			slices.SortFunc(s.stale[n:], func(a, b *shard.Queue) int { return cmp.Compare(a.ID(), b.ID()) })
		}
		t.hub.retained.Expired(t.moment(), func(r *shard.Retained) {
			if t.hub.serves(shard.Of(string(r.Msg.Topic()))) {
				records = t.hub.appendUnretain(records, r)
			}
		})
	}
	budget := int64(sweepEntries)
	s.stale = slices.DeleteFunc(s.stale, func(q *shard.Queue) bool {
		depth := held(q)
		if depth == 0 || !t.hub.serves(q.ID().Shard()) {
			return true
		}
		before := subscriberOf(q).tooOld(t.now)
		if !q.Stale(t.moment(), before) {
			return true
		}
		if budget > 0 {
			budget -= min(max(depth, minSweep), maxSweep)
			records = t.hub.appendExpire(records, shard.Expire{Queue: q.ID(), Now: t.now, Before: before})
		}
		return false
	})
	if records != nil {
		s.busy.Store(true)
		t.propose(records, s)
	}
}

// held counts the messages of a queue that can expire.
func held(q *shard.Queue) int64 { return q.Depth().Messages + q.DeadLetters().Messages }
