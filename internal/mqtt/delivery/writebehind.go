package delivery

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// writeAfter, with the tick that notices it, has a record due within 100 ms.
const writeAfter = 100*time.Millisecond - clock.Tick

// WriteBehind lets a limited number of QoS 1 messages be acknowledged before they are stored.
// It is for a broker whose queues are all in one log. When it is full, a message takes the usual
// way, and its publisher waits for the commit, unless its acknowledgement can be [Deferred].
//
// The record of a message whose subscribers are all connected is kept back for a moment, while
// they are sent it from what is [unwritten] of their queues. If they all acknowledge it
// meanwhile, it is never written. The state never runs ahead of the log: a body's id is its
// place there, and a record that was applied and then left out would make replay disagree.
type WriteBehind struct {
	router  *Router
	limit   atomic.Int64
	waiting atomic.Int64 // messages that are acknowledged and not yet stored
	elided  atomic.Uint64
	// Available, unless nil, reports whether the store is taking writes, as far as is known.
	// While it is not, nothing is let in: it could stay in memory for any length of time.
	// It must be set before anyone is served.
	Available func() bool

	mu       sync.Mutex // guards the rest, and all that is unwritten
	kept     deque.Deque[*keptRecord]
	size     int64 // of their bodies
	spare    []*keptRecord
	publish  shard.Publish
	proposal Proposal
}

// keptRecord is a Publish that may never need writing.
type keptRecord struct {
	msg     *store.Message // nil once it is written or elided
	at      clock.Time
	targets []keptTarget
	open    int // targets that have yet to acknowledge it
	// waiter hears once it is elided or stored.
	waiter commit.Proposer
}

type keptTarget struct {
	shard.Target
	record *keptRecord
	queue  *unwritten // nil once it has acknowledged
}

// maxSpare is how many records are kept for reuse.
const maxSpare = 4096

// SetLimit sets how many messages may be acknowledged before they are stored.
func (w *WriteBehind) SetLimit(n int) { w.limit.Store(int64(n)) }

// Unstored returns the number of messages that are acknowledged and not yet stored.
func (w *WriteBehind) Unstored() int64 { return w.waiting.Load() }

// Elided returns the number that never had to be.
func (w *WriteBehind) Elided() uint64 { return w.elided.Load() }

// Takes reports whether a message may be offered.
func (w *WriteBehind) Takes(body *store.Body) bool {
	return w.limit.Load() > 0 && body.QoS == 1 && !body.Retain && (w.Available == nil || w.Available())
}

// Committed implements [commit.Proposer], for one message.
func (w *WriteBehind) Committed(err error) {
	if err == nil {
		w.waiting.Add(-1)
	}
}

// Reserve takes room for one message, which must then be given to Publish.
func (w *WriteBehind) Reserve() bool {
	for {
		n := w.waiting.Load()
		if n >= w.limit.Load() {
			return false
		}
		if w.waiting.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

var scratchProposals = turn.NewScratch[Proposal]()

// Publish takes over the message of a fan-out, which may then be acknowledged.
func (w *WriteBehind) Publish(f *Fanout) {
	if w.keep(f, w, (*Subscriber).prompt) {
		return
	}
	p := scratchProposals.Of(f.turn)
	p.Records.Bytes = f.AppendRecords(p.Records.Bytes)
	w.propose(f.turn, p, w)
}

// propose leaves p empty.
func (w *WriteBehind) propose(t *turn.Turn, p *Proposal, who commit.Proposer) {
	w.router.Backend.Propose(t, p, who)
	p.Reset()
	if cap(p.Records.Bytes) > MaxProposal {
		*p = Proposal{}
	}
}

// keep puts a message among the unwritten of its targets, if all of them are fit.
func (w *WriteBehind) keep(f *Fanout, waiter commit.Proposer, fit func(*Subscriber) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	size := int64(f.Publish.Body.Len())
	if len(f.Evictions) > 0 || w.size+size > w.router.Room.slice() || slices.ContainsFunc(f.Targets, func(t Target) bool { return !fit(t.Subscriber) }) {
		return false
	}
	var r *keptRecord
	if n := len(w.spare); n > 0 {
		r, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		r = new(keptRecord)
	}
	r.msg = w.router.Memory.New(&f.Publish.Body, 1)
	r.at, r.open, r.waiter = f.turn.Now, len(f.Targets), waiter
	r.targets = slices.Grow(r.targets[:0], r.open)[:r.open]
	for i, s := range f.Targets {
		k := &r.targets[i]
		*k = keptTarget{Target: f.Publish.Targets[i], record: r, queue: s.openUnwritten()}
		k.SubIDs = slices.Clone(k.SubIDs)
		k.queue.targets.PushBack(k)
		f.turn.Schedule(k.queue.feeder.task)
	}
	w.kept.PushBack(r)
	w.size += size
	return true
}

// write proposes a record for the targets that still need it, after the records
// that are ahead of it in their queues.
func (w *WriteBehind) write(t *turn.Turn, r *keptRecord) {
	for i := range r.targets {
		for k := &r.targets[i]; k.queue != nil && k.queue.first() != k; {
			w.write(t, k.queue.first().record)
		}
	}
	w.publish.Targets = w.publish.Targets[:0]
	for i := range r.targets {
		if k := &r.targets[i]; k.queue != nil {
			k.queue.handToLog(&w.proposal.Records)
			w.publish.Targets = append(w.publish.Targets, k.Target)
		}
	}
	r.msg.View(&w.publish.Body)
	shard.Add(&w.proposal.Records, &w.publish)
	w.propose(t, &w.proposal, r.waiter)
	w.publish.Body = store.Body{}
	w.retire(r)
}

// settle notes that a target no longer needs its record.
func (w *WriteBehind) settle(k *keptTarget) {
	k.queue.owner.expect(-1, -int64(k.record.msg.Len()))
	k.queue = nil
	k.record.open--
	if k.record.open == 0 {
		w.elided.Add(1)
		k.record.waiter.Committed(nil)
		w.retire(k.record)
	}
}

func (w *WriteBehind) retire(r *keptRecord) {
	w.size -= int64(r.msg.Len())
	w.router.Memory.Release(r.msg)
	r.msg, r.waiter = nil, nil
	for w.kept.Len() > 0 && (*w.kept.At(0)).msg == nil {
		if done := w.kept.PopFront(); len(w.spare) < maxSpare && cap(done.targets) <= 4 {
			clear(done.targets)
			w.spare = append(w.spare, done)
		}
	}
}

// Tick writes the records that are due.
func (w *WriteBehind) Tick(t *turn.Turn) { w.writeUpTo(t, t.Now.Add(-writeAfter)) }

// writeUpTo writes the records that were kept at or before a time.
func (w *WriteBehind) writeUpTo(t *turn.Turn, at clock.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.kept.Len() > 0 && (*w.kept.At(0)).at <= at {
		r := *w.kept.At(0)
		for _, k := range r.targets {
			if k.queue != nil {
				k.queue.quick = false
			}
		}
		w.write(t, r)
	}
}

// Flush returns once every message that was acknowledged before the call is stored.
func (w *WriteBehind) Flush(ctx context.Context) error {
	w.router.Scheduler.Do(func(t *turn.Turn) { w.writeUpTo(t, clock.Never) })
	return w.router.Commit(ctx, new(Proposal))
}

// quickAnswer is how soon a subscriber must have acknowledged its last message for
// a publisher to be made to wait for its next.
const quickAnswer = 10 * time.Millisecond

// Deferred holds back the replies of a proposal for its messages that found the [WriteBehind]
// full, and were kept back all the same. Each is safe to acknowledge once it is elided or stored.
//
// Writing such a message would take all that is unwritten ahead of it along, though the
// acknowledgements of those are on the way. So a publisher that has outrun quick
// subscribers waits for them, and not for storage.
type Deferred struct {
	who commit.Proposer // nil while there are no such messages
	// open counts those that are not yet safe, less one once the proposal's own
	// records are committed.
	open    atomic.Int32
	failure atomic.Pointer[error]
}

// Any reports whether there are such messages.
func (d *Deferred) Any() bool { return d.who != nil }

// Committed implements [commit.Proposer], for one of the messages or the records.
func (d *Deferred) Committed(err error) {
	if err != nil {
		d.failure.Store(new(err))
	}
	if d.open.Add(-1) >= 0 {
		return
	}
	if failure := d.failure.Load(); failure != nil {
		err = *failure
	}
	d.who.Committed(err)
}

// Defer keeps a message back although there is no room, if its subscribers are quick. who hears
// when all of d is safe. It can overtake nothing in the proposal: a Publish there has had its
// targets written out, and nothing unwritten is sent to them until that is applied.
func (w *WriteBehind) Defer(f *Fanout, d *Deferred, who commit.Proposer) bool {
	d.open.Add(1)
	if !w.keep(f, d, (*Subscriber).quick) {
		d.open.Add(-1)
		return false
	}
	d.who = who
	return true
}
