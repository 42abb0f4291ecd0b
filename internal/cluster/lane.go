package cluster

import (
	"encoding/binary"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A node has two ways to each other one. What keeps leases and leaders is urgent, and small.
// Messages, and the answers to them, take a lane of their own: another link, and another queue
// in the inbox.
//
// Each frame of a lane starts with a mark, which the other node echoes in its own. That tells
// a sender how many of its bytes are unread, so it can wait for room. It also gives the lane a
// clock, which stands still while something large is on its way, in either direction. Whatever
// is sent again after a time goes by that clock, so a slow link is not taken for a loss.
//
//	mark  = | the sender's point | the last point that it has read of the receiver's |
//	point = | run:8 | time:8 | bytes:8 |, little-endian
type lane struct {
	out     []byte // the frame that is being gathered
	markAt  int    // where its mark will be
	waiting deque.Deque[parked]
	latest  []byte // see [Node.sendLatest]

	sent, taken uint64        // bytes; the second have been read, or lost
	through     time.Duration // all that was sent before then has been read and answered, or lost

	read     point         // of the other node
	answered time.Duration // read.time as of the last step that has ended
	told     uint64        // read.bytes as of the last mark
}

// point is a place in one direction of a lane: all that a process had to send by some time
// of its own clock lies before it.
type point struct {
	run   uint64
	time  time.Duration
	bytes uint64
}

// parked is an item that waits for room in a lane. Until it has left, marks keep the times
// that they had.
type parked struct {
	kind            byte
	build           func([]byte) []byte
	since, answered time.Duration
}

const (
	markLen = 48

	// maxParked bounds the items that wait for a lane. Their senders have windows of their
	// own, so that is reached only if the other node answers pulses and reads nothing else.
	maxParked = 64 << 10
)

// Bounds are the amounts of data, in bytes, that a node lets be under way. One message may
// take each past its bound.
type Bounds struct {
	Lane      int // sent to one node, and not yet read
	Step      int // read, sent and proposed in one step
	Unapplied int // sent to the leaders of all shards, and not yet applied
	// Small is the size up to which a thing is not worth waiting for room with, or asking after.
	Small int
}

var defaultBounds = Bounds{Lane: 8 << 20, Step: 4 << 20, Unapplied: 8 << 20, Small: 64 << 10}

func (n *Node) hasLanes() bool { return guard.Lanes.On() }

// takesLane reports whether a kind of item is data, or an answer that comes as often.
func takesLane(kind byte) bool {
	switch kind {
	case itemRaft, itemMeta, itemHave, itemBatch, itemApplied, itemAsk, itemMissing, itemSegment, itemAck:
		return true
	}
	return false
}

// congested reports whether [Node.sendBulk] would keep an item waiting.
func (n *Node) congested(c *contact) bool {
	return n.hasLanes() && (c.lane.waiting.Len() > 0 || n.laneFull(c) || n.pace.spent())
}

func (n *Node) laneFull(c *contact) bool {
	return c.lane.sent-c.lane.taken >= uint64(n.opts.Bounds.Lane) && guard.Room.On()
}

// sendBulk is send for an item that may be large. Such items keep their order, and wait for
// room, so build may be called in a later step, or never. It returns nil if there is nothing
// to send any more.
func (n *Node) sendBulk(to *contact, kind byte, build func([]byte) []byte) {
	switch l := &to.lane; {
	case !n.hasLanes():
		n.sendUrgent(to, kind, build)
	case !n.congested(to):
		n.sendInLane(to, kind, build)
	case l.waiting.Len() < maxParked:
		l.waiting.PushBack(parked{kind: kind, build: build, since: n.now, answered: l.answered})
	}
}

// sendLatest is sendBulk for an answer that is asked for again and again. It takes the place
// of any that still waits.
func (n *Node) sendLatest(to *contact, kind byte, item []byte) {
	to.lane.latest = item
	n.sendBulk(to, kind, func(dst []byte) []byte {
		latest := to.lane.latest
		to.lane.latest = nil
		if latest == nil {
			return nil
		}
		return append(dst, latest...)
	})
}

func (n *Node) sendInLane(to *contact, kind byte, build func([]byte) []byte) {
	l := &to.lane
	n.startLaneFrame(l)
	before := len(l.out)
	l.out = appendItem(l.out, kind, build)
	l.sent += uint64(len(l.out) - before)
	n.pace.spend(len(l.out) - before)
	if len(l.out) >= maxFrame {
		n.flushLane(to)
	}
}

func (n *Node) startLaneFrame(l *lane) {
	if len(l.out) == 0 {
		l.out = appendItem(n.appendFrameHeader(l.out), itemMark, func(dst []byte) []byte { return append(dst, make([]byte, markLen)...) })
		l.markAt = len(l.out) - markLen
	}
}

func (n *Node) flushLane(c *contact) {
	l := &c.lane
	n.appendMark(l.out[:l.markAt], l)
	n.post(c, &l.out, n.opts.SendBulk)
}

// appendMark leaves out the present moment, in which more may be sent.
func (n *Node) appendMark(dst []byte, l *lane) []byte {
	own := point{run: n.run, time: n.stepped, bytes: l.sent}
	echo := point{run: l.read.run, time: l.answered, bytes: l.read.bytes}
	if l.waiting.Len() > 0 {
		first := l.waiting.At(0)
		own.time, echo.time = min(own.time, first.since), min(echo.time, first.answered)
	}
	l.told = echo.bytes
	return echo.append(own.append(dst))
}

func (p point) append(dst []byte) []byte {
	le := binary.LittleEndian
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(dst, p.run), uint64(p.time)), p.bytes)
}

func decodePoint(b []byte) point {
	le := binary.LittleEndian
	return point{run: le.Uint64(b), time: time.Duration(le.Uint64(b[8:])), bytes: le.Uint64(b[16:])}
}

func (n *Node) onMark(l *lane, item []byte) error {
	if len(item) < markLen {
		return store.ErrMalformed
	}
	theirs, echo := decodePoint(item), decodePoint(item[markLen/2:])
	if theirs.run != l.read.run {
		l.read, l.answered, l.told = theirs, 0, 0
	}
	l.read.time, l.read.bytes = max(l.read.time, theirs.time), max(l.read.bytes, theirs.bytes)
	if echo.run == n.run {
		l.through, l.taken = max(l.through, min(echo.time, n.now)), max(l.taken, min(echo.bytes, l.sent))
	}
	return nil
}

// elapsed returns how long a contact has had to answer what was sent to it at some time. One
// that is silent has no excuse.
func (n *Node) elapsed(c *contact, since time.Duration) time.Duration {
	if !n.hasLanes() || n.silent(c) || !guard.LaneClock.On() {
		return n.now - since
	}
	return c.lane.through - since
}

// unpark sends what there is room for now.
func (n *Node) unpark() {
	for i := range n.all {
		c := n.all[(i+int(n.ticks))%len(n.all)] // so that none always comes last
		l := &c.lane
		if l.waiting.Len() > 0 && n.silent(c) { // its senders go by the node's clock now, and would add to it
			l.waiting, l.latest = deque.Deque[parked]{}, nil
		}
		for l.waiting.Len() > 0 && !n.laneFull(c) && !n.pace.spent() {
			item := l.waiting.PopFront()
			n.sendInLane(c, item.kind, item.build)
		}
	}
}

// sendMarks ends a step. It sends a mark at each tick, and sooner to a node that may be waiting
// for room.
func (n *Node) sendMarks() {
	n.stepped = n.now
	if !n.hasLanes() {
		return
	}
	due := n.marked != n.ticks
	n.marked = n.ticks
	for _, c := range n.all {
		l := &c.lane
		l.answered = l.read.time
		switch {
		case !n.isMember(c.id) && n.silent(c):
		case !due && l.read.bytes-l.told < uint64(n.opts.Bounds.Lane/4):
		case l.sent == l.taken && len(l.out) == 0: // it has nothing to overtake, and saves a frame
			n.sendUrgent(c, itemMark, func(dst []byte) []byte { return n.appendMark(dst, l) })
		default:
			n.startLaneFrame(l)
		}
	}
}
