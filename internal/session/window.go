package session

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// writeAfter, with the tick that notices it, has a record due within 100 ms.
const writeAfter = 100*time.Millisecond - clock.Tick

// writeWindow lets a limited number of QoS 1 messages be acknowledged before they
// are stored. When it is full, a message takes the usual way, and its publisher
// waits for the commit, unless it can be an [overflow].
//
// The record of a message whose subscribers are all connected is kept back for a
// moment, while they are sent it from their [tail]. If they all acknowledge it
// meanwhile, it is never written.
type writeWindow struct {
	limit   atomic.Int64
	waiting atomic.Int64 // messages that are acknowledged and not yet stored
	elided  atomic.Uint64
	// available reports whether the store is taking writes, as far as is known. While it is
	// not, nothing enters the window: it could stay in memory for any length of time.
	available func() bool

	mu      sync.Mutex // guards the rest, and every tail
	kept    deque.Deque[*keptRecord]
	bytes   int64 // of their bodies
	spare   []*keptRecord
	publish shard.Publish
	records []byte
}

// keptRecord is a Publish that may never need writing.
type keptRecord struct {
	msg     *store.Message // nil once it is written or elided
	at      clock.Time
	targets []keptTarget
	open    int // targets that have yet to acknowledge it
	// waiter hears once it is elided or stored: the window, or an overflow.
	waiter commit.Proposer
}

type keptTarget struct {
	shard.Target
	record *keptRecord
	tail   *tail // nil once it has acknowledged
}

// maxSpare is how many records are kept for reuse.
const maxSpare = 4096

// SetWriteWindow sets how many messages may be acknowledged before they are stored.
func (h *Hub) SetWriteWindow(n int) { h.window.limit.Store(int64(n)) }

// GuardWriteWindow closes the window whenever available returns false. It must be called
// before the hub serves anyone.
func (h *Hub) GuardWriteWindow(available func() bool) { h.window.available = available }

// Unstored returns the number of messages that are acknowledged and not yet stored.
func (h *Hub) Unstored() int64 { return h.window.waiting.Load() }

func (w *writeWindow) open() bool {
	return w.limit.Load() > 0 && (w.available == nil || w.available())
}

// Committed implements [commit.Proposer], for one message of the window.
func (w *writeWindow) Committed(err error) {
	if err == nil {
		w.waiting.Add(-1)
	}
}

func (w *writeWindow) reserve() bool {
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

// publishEarly takes the turn's Publish into the window, if that has room for it.
func (c *Conn) publishEarly(t *Turn) bool {
	w, body := &c.hub.window, &t.publish.Body
	if body.QoS != 1 || body.Retain || !w.open() || c.hub.Pipeline.Stopped() {
		return false
	}
	if !w.reserve() {
		return c.publishOverflow(t)
	}
	c.log.push(t) // or this could overtake what the client published before
	if !w.keep(t, w, (*subscriber).prompt) {
		t.records = t.appendPublish(t.records[:0])
		if t.propose(t.records, w); cap(t.records) > maxProposal {
			t.records = nil
		}
	}
	return true
}

// keep puts the turn's Publish in the tails of its targets, if all of them are fit.
func (w *writeWindow) keep(t *Turn, waiter commit.Proposer, fit func(*subscriber) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	size := int64(t.publish.Body.Len())
	if len(t.evictions) > 0 || w.bytes+size > t.hub.slice() || slices.ContainsFunc(t.targets, func(s *subscriber) bool { return !fit(s) }) {
		return false
	}
	var r *keptRecord
	if n := len(w.spare); n > 0 {
		r, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		r = new(keptRecord)
	}
	r.msg, r.at, r.open, r.waiter = t.hub.Memory.New(&t.publish.Body, 1), t.now, len(t.targets), waiter
	r.targets = slices.Grow(r.targets[:0], r.open)[:r.open]
	for i, s := range t.targets {
		r.targets[i] = keptTarget{t.publish.Targets[i], r, s.openTail()}
		r.targets[i].SubIDs = slices.Clone(r.targets[i].SubIDs)
		r.targets[i].tail.add(t, &r.targets[i])
	}
	w.kept.PushBack(r)
	w.bytes += size
	return true
}

// write proposes a record for the targets that still need it, after the records
// that are ahead of it in their tails.
func (w *writeWindow) write(t *Turn, r *keptRecord) {
	for i := range r.targets {
		for k := &r.targets[i]; k.tail != nil && k.tail.first() != k; {
			w.write(t, k.tail.first().record)
		}
	}
	w.records, w.publish.Targets = w.records[:0], w.publish.Targets[:0]
	for i := range r.targets {
		if k := &r.targets[i]; k.tail != nil {
			w.records = k.tail.hand(w.records)
			w.publish.Targets = append(w.publish.Targets, k.Target)
		}
	}
	r.msg.View(&w.publish.Body)
	w.records = w.publish.Append(w.records)
	if t.propose(w.records, r.waiter); cap(w.records) > maxProposal {
		w.records = nil
	}
	w.publish.Body = store.Body{}
	w.retire(t, r)
}

// settle notes that a target no longer needs its record.
func (w *writeWindow) settle(t *Turn, k *keptTarget) {
	var body store.Body
	k.record.msg.View(&body)
	k.tail.owner.expect(-1, -int64(body.Len()))
	k.tail = nil
	if k.record.open--; k.record.open == 0 {
		w.elided.Add(1)
		k.record.waiter.Committed(nil)
		w.retire(t, k.record)
	}
}

func (w *writeWindow) retire(t *Turn, r *keptRecord) {
	var body store.Body
	r.msg.View(&body)
	w.bytes -= int64(body.Len())
	t.hub.Memory.Release(r.msg)
	r.msg, r.waiter = nil, nil
	for w.kept.Len() > 0 && (*w.kept.At(0)).msg == nil {
		if done := w.kept.PopFront(); len(w.spare) < maxSpare && cap(done.targets) <= 4 {
			clear(done.targets)
			w.spare = append(w.spare, done)
		}
	}
}

// writeUpTo writes the records that were kept at or before a time.
func (w *writeWindow) writeUpTo(t *Turn, at clock.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.kept.Len() > 0 && (*w.kept.At(0)).at <= at {
		r := *w.kept.At(0)
		for _, k := range r.targets {
			if k.tail != nil {
				k.tail.quick = false
			}
		}
		w.write(t, r)
	}
}

// Flush returns once every message that was acknowledged before the call is stored.
func (h *Hub) Flush(ctx context.Context) error {
	h.Do(func(t *Turn) { h.window.writeUpTo(t, clock.Never) })
	return h.commit(ctx, nil)
}
