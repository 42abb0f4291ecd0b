package delivery

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// writeAfter, with the tick that notices it, has a record due within 100 ms.
const writeAfter = 100*time.Millisecond - clock.Tick

// WriteBehind lets a limited number of QoS 1 messages be acknowledged before they are safe: while
// their record is being committed, or while a [Taker] has them. It is for a broker whose queues
// are all in one log. When it is full, a publisher waits as it would without it.
type WriteBehind struct {
	router  *Router
	limit   atomic.Int64
	waiting atomic.Int64 // messages that are acknowledged and not yet safe
	offered atomic.Int64 // bytes of those that takers have
	// Available, unless nil, reports whether the store is taking writes, as far as is known.
	// While it is not, nothing is let in: it could stay in memory for any length of time.
	// It must be set before anyone is served.
	Available func() bool

	// Its records are numbered in the order that they are committed.
	mu        sync.Mutex
	proposed  uint64
	committed atomic.Uint64
}

// SetLimit sets how many messages may be acknowledged before they are stored.
func (w *WriteBehind) SetLimit(n int) { w.limit.Store(int64(n)) }

// Unstored returns the number of messages that are acknowledged and not yet stored.
func (w *WriteBehind) Unstored() int64 { return w.waiting.Load() }

// Open reports whether it lets anything in.
func (w *WriteBehind) Open() bool { return w.limit.Load() > 0 && (w.Available == nil || w.Available()) }

func (w *WriteBehind) reserve(messages int64) bool {
	for {
		n := w.waiting.Load()
		if n+messages > w.limit.Load() {
			return false
		}
		if w.waiting.CompareAndSwap(n, n+messages) {
			return true
		}
	}
}

// Reserve takes room for a message, if it may have any. It must then be given to Publish.
func (w *WriteBehind) Reserve(body *store.Body) bool {
	return body.QoS == 1 && !body.Retain && w.Open() && w.reserve(1)
}

var scratchProposals = turn.NewScratch[Proposal]()

// Publish proposes the message of a fan-out, which may then be acknowledged.
func (w *WriteBehind) Publish(f *Fanout) {
	p := scratchProposals.Of(f.turn)
	p.Records.Bytes = f.AppendRecords(p.Records.Bytes)
	w.mu.Lock()
	w.proposed++
	for _, s := range f.Targets {
		s.lastBehind.Store(w.proposed)
	}
	w.router.Backend.Propose(f.turn, p, w)
	w.mu.Unlock()
	p.Reset()
	if cap(p.Records.Bytes) > MaxProposal {
		*p = Proposal{}
	}
}

// Committed implements [commit.Proposer], for one record.
func (w *WriteBehind) Committed(err error) {
	if err == nil {
		w.committed.Add(1)
		w.waiting.Add(-1)
	}
}

// cover takes room for the messages of an offering, or returns nil if there is too little.
func (w *WriteBehind) cover(o *Offering) *ticket {
	messages, size := int64(o.messages), int64(len(o.bytes))
	if !w.Open() || w.offered.Load()+size > w.router.Room.slice() || !w.reserve(messages) {
		return nil
	}
	w.offered.Add(size)
	return &ticket{window: w, messages: messages, size: size}
}

// ticket is the room of an offering.
type ticket struct {
	window         *WriteBehind
	messages, size int64
}

// Committed implements [commit.Proposer]. It gives the room back.
func (k *ticket) Committed(err error) {
	if err == nil {
		k.window.offered.Add(-k.size)
		k.window.waiting.Add(-k.messages)
	}
}

// Flush returns once every message that was acknowledged before the call is stored.
func (w *WriteBehind) Flush(ctx context.Context) error {
	var queues []*shard.Queue
	for part := 0; part < shard.Count && w.offered.Load() > 0; part++ {
		queues = w.router.State.Queues(part, queues[:0])
		w.router.Scheduler.Do(func(t *turn.Turn) {
			for _, q := range queues {
				Of(q).WriteOut(t)
			}
		})
	}
	return w.router.Commit(ctx, new(Proposal))
}
