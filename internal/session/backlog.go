package session

import (
	"bytes"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// backlog is an outbox's queue of the deliveries that are not stored and cannot be
// sent yet. Once sent they are forgotten, since they are never sent again.
type backlog struct {
	queue      store.Queue   // nil until the first has to wait
	lastSubIDs packet.Props  // shared by consecutive entries that are alike
	barrier    shard.Barrier // which a [replay] goes ahead of
	deepest    int64         // that the queue has been, whose memory it may keep

	// The queue's depth, for those who do not hold the outbox's lock.
	messages, bytes atomic.Int64
}

func (b *backlog) changed() {
	depth := b.queue.Depth()
	b.deepest = max(b.deepest, depth.Messages)
	b.messages.Store(depth.Messages)
	b.bytes.Store(depth.Bytes)
}

// depth returns what the outbox keeps in memory or in the disk buffer.
func (o *outbox) depth() store.Depth {
	return store.Depth{Messages: o.messages.Load(), Bytes: o.bytes.Load() + o.pinned.Load()}
}

// fullDepth is depth with the count of messages in flight.
func (o *outbox) fullDepth() store.Depth {
	return o.depth().Plus(store.Depth{Messages: int64(o.inFlight())})
}

func (o *outbox) inFlight() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unacked[0].Len()
}

// offer sends a message that is not stored, or else queues it, or, if it is
// droppable and the subscriber is far behind, counts it.
func (o *outbox) offer(t *Turn, m *outgoing, how terms, droppable bool) {
	o.mu.Lock()
	now := !o.stopped && !o.barrier.Raised && o.messages.Load() == 0 && (how.qos == 0 || o.hasQuota()) && o.makeRoom(t)
	if now { // even then a large payload is kept, until it is written
		droppable = how.qos == 0 && len(m.body.Payload) >= largePayload && m.msg == nil
	}
	switch m.expendable = droppable; {
	case o.stopped:
		t.drop(droppedSessionEnded, o.owner.name)
	case m.body.Expired(t.moment()): // [MQTT-3.3.2-5]
		t.drop(droppedExpired, o.owner.name)
	case droppable && t.hub.tooFarBehind(o.depth().InMemory(), int64(m.body.Len())):
		t.drop(droppedBehind, o.owner.name)
	case now:
		o.sendOnce(t, m, how, nil)
		o.relieve(t)
	default:
		o.push(t, m, how)
	}
	o.mu.Unlock()
}

// setBarrier keeps what is offered from now on waiting, or lets it go on.
func (o *outbox) setBarrier(raised bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if raised != o.barrier.Raised {
		o.barrier = shard.Barrier{Raised: raised}
	}
}

// ahead returns how many of the messages that wait may be sent.
func (o *outbox) ahead() int64 { return o.barrier.Ahead(o.messages.Load()) }

// sendAhead sends a message ahead of those behind the barrier, or reports false. The
// connection then runs again when that may have changed.
func (o *outbox) sendAhead(t *Turn, m *outgoing, how terms) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ahead() > 0 || how.qos > 0 && !o.hasQuota() || !o.makeRoom(t) {
		return false
	}
	o.sendOnce(t, m, how, nil)
	if how.qos == 0 {
		o.taken.Add(messageWorth)
	}
	o.relieve(t)
	return true
}

func (o *outbox) push(t *Turn, m *outgoing, how terms) {
	if o.queue == nil {
		o.queue = t.hub.Memory.NewQueue()
	}
	if !bytes.Equal(how.subIDs, o.lastSubIDs) {
		o.lastSubIDs = bytes.Clone(how.subIDs)
	}
	e := store.EntryOf(&m.body)
	e.Msg, e.SubIDs, e.QoS, e.Retain = m.hold(t.hub.Memory), o.lastSubIDs, how.qos, how.retain
	o.barrier.Pushing(o.messages.Load())
	o.queue.Push(e)
	o.changed()
}

// drain sends from the queue. It leaves entries only while it lacks quota or
// room, and the connection runs again when it gains either.
func (o *outbox) drain(t *Turn) {
	defer o.relieve(t)
	for o.ahead() > 0 && (o.queue.Front().QoS == 0 || o.hasQuota()) && o.makeRoom(t) {
		e := o.queue.Pop()
		switch o.changed(); {
		case e.Msg == nil:
			t.drop(droppedDamaged, o.owner.name)
		case e.Stamp().StaleAt(t.moment(), o.owner.tooOld(t.now)):
			t.drop(droppedExpired, o.owner.name)
		case !o.mayRead(e.Msg.Topic()):
			t.drop(droppedReadDenied, o.owner.name)
		default:
			var m outgoing
			m.set(e.Msg)
			o.sendOnce(t, &m, terms{e.QoS, e.Retain, e.SubIDs}, nil)
		}
		if e.QoS == 0 { // the others count once they are acknowledged
			o.taken.Add(messageWorth)
		}
		t.hub.Memory.Release(e.Msg)
	}
}

// evict is [shard.Evict] for the outbox. It returns how many it dropped.
func (o *outbox) evict(keep store.Depth) (n int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for flight := (store.Depth{Messages: int64(o.unacked[0].Len())}); o.messages.Load() > 1 && o.depth().Plus(flight).Exceeds(keep); n++ {
		o.owner.hub.Memory.Release(o.queue.Pop().Msg)
		o.changed()
	}
	return n
}

// clear drops what waits, and returns how many that was.
func (o *outbox) clear() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := o.messages.Load()
	if n > 0 {
		o.queue.Clear()
		o.changed()
	}
	return int(n)
}

// stop drops the queue, whose session has ended, and takes no more.
func (o *outbox) stop() {
	o.mu.Lock()
	o.stopped = true
	lost := 0
	for i := range o.unacked[0].Len() {
		if u := o.unacked[0].At(i); u.expects != packet.PUBCOMP && u.loan == nil {
			lost++
		}
	}
	o.mu.Unlock()
	if lost += o.clear(); lost > 0 {
		o.owner.Lost(shard.Ended, lost)
	}
}

func (o *outbox) front() (first store.Stamp, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.messages.Load() == 0 {
		return first, false
	}
	return o.queue.Front(), true
}

func (o *outbox) browse(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queue == nil {
		c.Done = true
		return dst, nil
	}
	return o.queue.Browse(c, dst)
}
