package delivery

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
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
	busy     atomic.Bool // its records are being committed
	ticks    int
	stale    []*shard.Queue
	proposal Proposal
}

// Committed implements [commit.Proposer]. If storage has failed, it stays busy.
func (s *sweeper) Committed(err error) { s.busy.Store(err != nil && !errors.Is(err, ErrDeposed)) }

func (s *sweeper) tick(t *turn.Turn, r *Router) {
	if s.busy.Load() || r.Room.Behind() {
		return
	}
	s.ticks++
	if s.ticks%ticksPerShard == 0 {
		s.list(t, r, s.ticks/ticksPerShard%shard.Count)
		r.Retained.Expired(t.Moment(), func(retained *store.Retained) {
			if r.Serves(shard.Of(retained.Topic())) {
				r.AddUnretain(&s.proposal, retained)
			}
		})
	}
	budget := int64(sweepEntries)
	s.stale = slices.DeleteFunc(s.stale, func(q *shard.Queue) bool {
		depth := Held(q)
		if depth == 0 || !r.Serves(q.ID().Shard()) {
			return true
		}
		before := writer.TooOld(t.Now, Of(q).Policy.MaxAge)
		if !q.Stale(t.Moment(), before) {
			return true
		}
		if budget > 0 {
			budget -= min(max(depth, minSweep), maxSweep)
			r.Backend.AddExpire(&s.proposal, shard.Expire{Queue: q.ID(), Now: t.Now, Before: before})
		}
		return false
	})
	if !s.proposal.Empty() {
		s.busy.Store(true)
		r.Backend.Propose(t, &s.proposal, s)
		s.proposal = Proposal{}
	}
}

// list takes the stale queues of a shard afresh.
func (s *sweeper) list(t *turn.Turn, r *Router, part int) {
	s.stale = slices.DeleteFunc(s.stale, func(q *shard.Queue) bool { return q.ID().Shard() == part })
	others := len(s.stale)
	s.stale = r.State.Occupied(part, s.stale)
	served := r.Serves(part)
	listed := sortedByID(s.stale[others:], func(q *shard.Queue) bool {
		return served && q.Stale(t.Moment(), writer.TooOld(t.Now, Of(q).Policy.MaxAge))
	})
	s.stale = s.stale[:others+len(listed)]
}

// Held counts the messages of a queue, with its dead letters.
func Held(q *shard.Queue) int64 { return q.Depth().Messages + q.DeadLetters().Messages }
