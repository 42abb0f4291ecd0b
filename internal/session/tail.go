package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// tail is the end of a connected session's queue that the [writeWindow] has yet
// to write. It is sent once all that is stored has been, with the serials that
// the state would have given it. A message that has to be written after all takes
// its serial along, and those that never are leave a gap, of which a Skip record
// tells the state before that numbers another.
type tail struct {
	owner *subscriber
	conn  *Conn
	list  deque.Deque[*keptTarget]
	sent  int          // how many of those have been
	next  shard.Serial // after the last that was sent; zero if the state knows
	quick bool         // its last acknowledgement came within quickAnswer
}

// prompt reports whether the subscriber could be sent a message from a tail soon.
// What it is sent that way stays in memory until it answers, hence the limit in
// bytes. The window is locked.
func (s *subscriber) prompt() bool {
	return s.tailConn != nil && !s.queue.Depth().Exceeds(store.Depth{Messages: int64(s.tailConn.out.window), Bytes: s.hub.slice() / 4})
}

func (s *subscriber) openTail() *tail {
	l := s.tail.Load()
	if l == nil {
		l = &tail{owner: s, conn: s.tailConn}
		s.tail.Store(l)
	}
	return l
}

func (l *tail) first() *keptTarget { return *l.list.At(0) }

func (l *tail) add(t *Turn, k *keptTarget) {
	l.list.PushBack(k)
	t.schedule(&l.conn.task)
}

// hand gives the first message over to the log, appending any record that must
// go before it.
func (l *tail) hand(records []byte) []byte {
	l.owner.unapplied.Add(1)
	if l.list.PopFront().Sent {
		l.sent--
		return records
	}
	return l.appendSkip(records)
}

func (l *tail) appendSkip(records []byte) []byte {
	if l.next != 0 {
		records, l.next = shard.Skip{Session: l.owner.id, Next: l.next}.Append(records), 0
	}
	return records
}

func (l *tail) writeAll(t *Turn) {
	for l.list.Len() > 0 {
		t.hub.window.write(t, l.first().record)
	}
}

// writeTail proposes all that the subscriber's tail holds, if it has one. That must
// come before anything else which could put a message in its window.
func (s *subscriber) writeTail(t *Turn) {
	if s.tail.Load() == nil {
		return
	}
	w := &s.hub.window
	w.mu.Lock()
	defer w.mu.Unlock()
	if l := s.tail.Load(); l != nil {
		l.writeAll(t)
		if skip := l.appendSkip(nil); skip != nil {
			t.propose(skip, nil)
		}
		s.tail.Store(nil)
	}
}

// allowTail says whether the connection's session may have a tail. A member of a
// group may not, as the group puts messages in its window unannounced.
func (c *Conn) allowTail(t *Turn, allow bool) {
	if c.self == nil || !c.durable() || c.hub.member != nil {
		return
	}
	c.hub.window.mu.Lock()
	if c.self.tailConn = nil; allow {
		c.self.tailConn = c
	}
	c.hub.window.mu.Unlock()
	if !allow {
		c.self.writeTail(t)
	}
}

// sendTail sends from the session's tail, and reports whether only the lack of
// room in the buffer stopped it. The outbox is locked.
func (c *Conn) sendTail(t *Turn) (more bool) {
	o, w := &c.out, &c.hub.window
	w.mu.Lock()
	defer w.mu.Unlock()
	l := c.self.tail.Load()
	if l == nil || l.sent == l.list.Len() || c.self.unapplied.Load() > 0 {
		return false
	}
	next, limit := c.stored.Ahead(c.unsent)
	if l.sent > 0 {
		limit = min(limit, l.first().Serial+shard.Lap)
	}
	for ; l.sent < l.list.Len() && next < limit && o.hasRoom(); next++ {
		k := *l.list.At(l.sent)
		if k.QoS > 0 && !o.hasQuota() {
			return false
		}
		var m outgoing
		if m.set(k.record.msg); m.body.Expired(t.moment()) || m.body.At < c.self.tooOld(t.now) {
			t.drop(droppedExpired, c.self.name)
		} else if !o.mayRead(m.body.Topic) {
			l.writeAll(t) // only what is stored can be set aside
			return false
		} else if id := next.PacketID(); o.send(t, &m, terms{k.QoS, k.Retain, k.SubIDs}, id, false) && k.QoS > 0 {
			o.unacked[1].PushBack(unacked{serial: next, id: id, expects: packet.PUBACK, early: true})
			k.Sent, k.Serial = true, next
			l.sent, l.next, c.unsent = l.sent+1, next+1, next+1
			continue
		}
		w.settle(t, l.list.Remove(l.sent))
	}
	if l.sent < l.list.Len() && limit > 0 && next >= limit {
		l.writeAll(t) // a delivery is a lap behind, and only the state can step round its packet id
	}
	return !o.hasRoom()
}

// settleEarly ends a delivery that was sent from the tail, and reports false if it
// has been written since.
func (c *Conn) settleEarly(t *Turn, serial shard.Serial) bool {
	w := &c.hub.window
	w.mu.Lock()
	defer w.mu.Unlock()
	l := c.self.tail.Load()
	for i := 0; l != nil && i < l.sent; i++ {
		if k := *l.list.At(i); k.Serial == serial {
			l.sent, l.quick = l.sent-1, t.now <= k.record.at.Add(quickAnswer)
			w.settle(t, l.list.Remove(i))
			return true
		}
	}
	return false
}
