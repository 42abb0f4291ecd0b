package edge

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

// largeRoom is a node's room for the large messages that are on their way to its clients. It is safe
// for concurrent use.
//
// One link may have room whatever memory is free, since the node's replicas may be filled with the
// very messages that wait. So may one seat beside it, since a seat's message may wait for the
// member's own queue.
type largeRoom struct {
	reserved   atomic.Int64 // the bytes of those that have yet to arrive
	own, seats atomic.Int64 // the links that have room
}

func (r *largeRoom) linksOf(source writer.Source) *atomic.Int64 {
	if source == writer.Own {
		return &r.own
	}
	return &r.seats
}

// take reports whether a link may have room for a message. If so, its size is reserved until
// unreserve, and the link counts until leave.
func (r *largeRoom) take(source writer.Source, size int64, memory *delivery.Room) bool {
	first := r.linksOf(source).Add(1) == 1
	if first {
		r.reserved.Add(size)
		return true
	}
	fits := memory.Reserve(&r.reserved, size)
	if !fits {
		r.leave(source)
	}
	return fits
}

func (r *largeRoom) unreserve(size int64) { r.reserved.Add(-size) }

func (r *largeRoom) leave(source writer.Source) { r.linksOf(source).Add(-1) }

// makeRoom lets the feeder send a large message, once the last has been written and the node has room.
func (l *link) makeRoom(t *turn.Turn) {
	ls, w := l.owner.links, l.owner.conn.Writer()
	if l.hasRoom && w.WritesLarge() { // now, since a write that ends with the turn wakes nobody
		out := w.Lock()
		out.MakeRoom(t)
		out.Unlock()
	}
	if l.hasRoom && l.large == 0 && !w.WritesLarge() && !l.awaitsLarge() {
		l.giveUpRoom()
	}
	if l.wantRoom == 0 || l.hasRoom {
		return
	}
	size := int64(l.wantRoom)
	if !ls.largeRoom.take(l.source, size, &ls.router.Room) {
		excuse(w)
		l.owner.retryBy(t.Now.Add(clock.Tick))
		return
	}
	l.mail.mu.Lock()
	l.mail.reserved += size
	l.mail.mu.Unlock()
	l.tell(&edgepb.Message{Body: &edgepb.Message_HasRoom{HasRoom: l.roomAsk}})
	l.hasRoom, l.wantRoom = true, 0
}

func (l *link) awaitsLarge() bool {
	l.mail.mu.Lock()
	defer l.mail.mu.Unlock()
	return l.mail.reserved > 0 || len(l.mail.arrivals) > 0
}

func (l *link) unreserve() {
	l.mail.mu.Lock()
	defer l.mail.mu.Unlock()
	l.owner.links.largeRoom.unreserve(l.mail.reserved)
	l.mail.reserved = 0
}

func (l *link) giveUpRoom() {
	if l.hasRoom {
		l.hasRoom = false
		l.owner.links.largeRoom.leave(l.source)
	}
}
