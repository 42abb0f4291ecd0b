package writer

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// backlog is a writer's queue of the deliveries that are not stored and cannot be
// sent yet. Once sent they are forgotten, since they are never sent again.
type backlog struct {
	queue   *waitingQueue // nil until the first has to wait
	barrier shard.Barrier // which retained messages go ahead of

	// The queue's depth, for those who do not hold the writer's lock.
	messages, size atomic.Int64
}

// waitingQueue is the part of a backlog that an idle connection does without.
type waitingQueue struct {
	store.Queue
	lastSubIDs packet.Props // shared by consecutive entries that are alike
	deepest    int64        // that it has been, whose memory it may keep
}

// deepest returns the queue's, or zero if there is none.
func (b *backlog) deepest() int64 {
	if b.queue == nil {
		return 0
	}
	return b.queue.deepest
}

func (b *backlog) changed() {
	depth := b.queue.Depth()
	b.queue.deepest = max(b.queue.deepest, depth.Messages)
	b.messages.Store(depth.Messages)
	b.size.Store(depth.Bytes)
}

// ahead returns how many of the messages that wait may be sent.
func (b *backlog) ahead() int64 { return b.barrier.Ahead(b.messages.Load()) }

func (b *backlog) push(mem *store.Memory, m *Outgoing, how Terms) {
	if b.queue == nil {
		b.queue = &waitingQueue{Queue: mem.NewQueue()}
	}
	if !bytes.Equal(how.SubIDs, b.queue.lastSubIDs) {
		b.queue.lastSubIDs = bytes.Clone(how.SubIDs)
	}
	e := store.EntryOf(&m.Body)
	e.Msg, e.SubIDs, e.QoS, e.Retain = m.Hold(mem), b.queue.lastSubIDs, how.QoS, how.Retain
	b.barrier.Pushing(b.messages.Load())
	b.queue.Push(e)
	b.changed()
}

// Waiting returns the number of messages in the backlog. It takes no lock.
func (w *Writer) Waiting() int64 { return w.backlog.messages.Load() }

// Depth returns what the writer keeps in memory or in the disk buffer. It takes no lock.
func (w *Writer) Depth() store.Depth {
	return store.Depth{Messages: w.Waiting(), Bytes: w.backlog.size.Load() + w.pinned.Load()}
}

// FullDepth is Depth with the count of messages in flight.
func (w *Writer) FullDepth() store.Depth {
	return w.Depth().Plus(store.Depth{Messages: int64(w.InFlight())})
}

// isClear reports whether nothing is ahead of a new message that is not stored.
func (l *Locked) isClear() bool {
	return !l.stopped && !l.backlog.barrier.Raised && l.backlog.messages.Load() == 0
}

// Offer sends a message that is not stored, or else queues it, or, if it is
// droppable and the subscriber is far behind, counts it.
func (w *Writer) Offer(t *turn.Turn, m *Outgoing, how Terms, droppable bool) {
	l := w.Lock()
	now := l.isClear() && l.hasQuota(how.QoS) && l.MakeRoom(t)
	if now { // even then a large payload is kept, until it is written
		droppable = how.QoS == 0 && len(m.Body.Payload) >= LargePayload && m.msg == nil
	}
	m.expendable = droppable
	switch {
	case l.stopped:
		t.Drop(tally.DroppedSessionEnded, l.ID)
	case m.Body.Expires != 0 && m.Body.Expired(t.Moment()): // [MQTT-3.3.2-5]
		t.Drop(tally.DroppedExpired, l.ID)
	case droppable && l.shared.TooFarBehind(w.Depth().InMemory(), int64(m.Body.Len())):
		t.Drop(tally.DroppedBehind, l.ID)
	case now:
		l.sendUnstored(t, m, how)
		l.Relieve(t)
	default:
		l.backlog.push(l.shared.Memory, m, how)
	}
	l.Unlock()
}

func (l *Locked) sendUnstored(t *turn.Turn, m *Outgoing, how Terms) {
	if !l.Send(t, m, Unstored, &Delivery{Terms: how}) {
		t.Drop(tally.DroppedTooLarge, l.ID)
	}
}

// SetBarrier keeps what is offered from now on waiting, or lets it go on.
func (w *Writer) SetBarrier(raised bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if raised != w.backlog.barrier.Raised {
		w.backlog.barrier = shard.Barrier{Raised: raised}
	}
}

// Barred reports whether the barrier is raised.
func (l *Locked) Barred() bool { return l.backlog.barrier.Raised }

// SendAhead sends a message ahead of those behind the barrier, or reports false. The
// connection then runs again when that may have changed.
func (w *Writer) SendAhead(t *turn.Turn, m *Outgoing, how Terms) bool {
	l := w.Lock()
	defer l.Unlock()
	if !l.maySendAhead(t, how.QoS) {
		return false
	}
	l.sendUnstored(t, m, how)
	if how.QoS == 0 {
		w.Took(1)
	}
	l.Relieve(t)
	return true
}

// MaySendAhead reports whether SendAhead would send a message now. The connection runs again likewise.
func (w *Writer) MaySendAhead(t *turn.Turn, qos byte) bool {
	l := w.Lock()
	defer l.Unlock()
	return l.maySendAhead(t, qos)
}

func (l *Locked) maySendAhead(t *turn.Turn, qos byte) bool {
	return l.backlog.ahead() == 0 && l.hasQuota(qos) && l.MakeRoom(t)
}

// TooOld returns the time before which a message is past a max_age, which may be zero.
func TooOld(now clock.Time, maxAge time.Duration) clock.Time {
	if maxAge == 0 {
		return 0
	}
	return max(now.Add(-maxAge), 0)
}

// Drain sends from the backlog. It leaves entries only while it lacks quota or
// room, and the connection runs again when it gains either.
func (l *Locked) Drain(t *turn.Turn) {
	w, b := (*Writer)(l), &l.backlog
	for b.ahead() > 0 && l.hasQuota(b.queue.Front().QoS) && l.MakeRoom(t) {
		e := b.queue.Pop()
		b.changed()
		switch {
		case e.Msg == nil:
			t.Drop(tally.DroppedDamaged, l.ID)
		case e.Stamp().StaleAt(t.Moment(), TooOld(t.Now, l.MaxAge)):
			t.Drop(tally.DroppedExpired, l.ID)
		case !w.MayRead(e.Msg.Topic()):
			t.Drop(tally.DroppedReadDenied, l.ID)
		default:
			m := Of(e.Msg)
			l.sendUnstored(t, &m, Terms{QoS: e.QoS, Retain: e.Retain, SubIDs: e.SubIDs})
		}
		if e.QoS == 0 { // the others count once they are acknowledged
			w.Took(1)
		}
		l.shared.Memory.Release(e.Msg)
	}
	l.Relieve(t)
}

// Evict is [shard.Evict] for the backlog. It returns how many it dropped.
func (w *Writer) Evict(keep store.Depth) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	inFlight := store.Depth{Messages: int64(w.flights.others.Len())}
	for ; w.Waiting() > 1 && w.Depth().Plus(inFlight).Exceeds(keep); n++ {
		w.shared.Memory.Release(w.backlog.queue.Pop().Msg)
		w.backlog.changed()
	}
	return n
}

// Clear drops what waits, and returns how many that was.
func (w *Writer) Clear() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.Waiting()
	if n > 0 {
		w.backlog.queue.Clear()
		w.backlog.changed()
	}
	return int(n)
}

// Front returns the stamp of the first message that waits.
func (w *Writer) Front() (first store.Stamp, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.Waiting() == 0 {
		return first, false
	}
	return w.backlog.queue.Front(), true
}

// Browse is [store.Queue.Browse] for the backlog.
func (w *Writer) Browse(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlog.queue == nil {
		c.Done = true
		return dst, nil
	}
	return w.backlog.queue.Browse(c, dst)
}
