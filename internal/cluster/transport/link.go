package transport

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
)

// Link is a node's two ways to one address, which may be its own. What it is given joins the
// frames that leave at the next [Network.Flush].
type Link struct {
	Address string
	// HeardAt is when a heartbeat last came from there, or zero if none has.
	HeardAt time.Duration

	net    *Network
	urgent []byte // the frame that is being gathered
	lane   lane
	along  []byte // items that go in either
}

// Silent reports whether no heartbeat has come for half a lease.
func (l *Link) Silent() bool { return l.HeardAt == 0 || l.net.now-l.HeardAt > l.net.opts.Lease/2 }

// Elapsed returns how long the other node has had to answer what was sent at some time. That
// leaves out the time for which either was on its way. One that is silent has no such excuse.
func (l *Link) Elapsed(since time.Duration) time.Duration {
	if l.Silent() || !guard.Lanes.On() || !guard.LaneClock.On() {
		return l.net.now - since
	}
	return l.lane.through - since
}

// Send sends a message that must not wait behind data.
func (l *Link) Send(m *clusterpb.Control) { l.SendUrgent(KindControl, control(m)) }

// SendInLane sends a message that answers data, or must not overtake it.
func (l *Link) SendInLane(m *clusterpb.Control) { l.SendSmall(KindControl, control(m)) }

// SendAlong is Send for a message that may wait behind a little data, if that saves a frame.
func (l *Link) SendAlong(m *clusterpb.Control) {
	l.along = appendItem(l.along, KindControl, control(m))
}

// Carries reports whether SendAlong would cost no frame, as things stand.
func (l *Link) Carries() bool { return len(l.urgent) > 0 || l.laneCarries() }

func (l *Link) laneCarries() bool {
	const little = 128 // the part of the window
	return len(l.lane.out) > 0 && l.lane.sent-l.lane.taken < uint64(l.net.opts.LaneBytes/little)
}

// SendAlone sends a message at once, in a frame of no cluster.
func (l *Link) SendAlone(m *clusterpb.Control) {
	frame := Header{Sender: l.net.header.Sender}.append(nil)
	l.net.opts.Send(l.Address, appendItem(frame, KindControl, control(m)))
}

// Touch sees to it that a frame is sent, if only an empty one.
func (l *Link) Touch() {
	if len(l.urgent) == 0 {
		l.urgent = l.net.header.append(l.urgent)
	}
}

// SendUrgent sends an item that is small, and must not wait behind data.
func (l *Link) SendUrgent(kind Kind, build Build) {
	l.Touch()
	l.urgent = appendItem(l.urgent, kind, build)
	if len(l.urgent) >= maxFrame {
		l.post(&l.urgent, l.net.opts.Send)
	}
}

// SendSmall sends an item in the lane, without waiting for room.
func (l *Link) SendSmall(kind Kind, build Build) {
	if !guard.Lanes.On() {
		l.SendUrgent(kind, build)
		return
	}
	l.lane.begin(l.net.header)
	before := len(l.lane.out)
	l.lane.out = appendItem(l.lane.out, kind, build)
	added := len(l.lane.out) - before
	l.lane.sent += uint64(added)
	l.net.pace.Spend(added)
	if len(l.lane.out) >= maxFrame {
		l.flushLane()
	}
}

// SendBulk sends an item that may be large. Such items keep their order, and wait for room, so
// build may be called in a later step, or never.
func (l *Link) SendBulk(kind Kind, build Build) {
	switch {
	case !l.Congested():
		l.SendSmall(kind, build)
	case l.lane.waiting.Len() < maxParked:
		l.lane.waiting.PushBack(parked{kind: kind, build: build, since: l.net.now, answered: l.lane.answered})
	}
}

// SendLatest is SendBulk for an answer that is asked for again and again. It takes the place
// of any that still waits.
func (l *Link) SendLatest(kind Kind, contents []byte) {
	l.lane.latest = contents
	l.SendBulk(kind, func(dst []byte) []byte {
		latest := l.lane.latest
		l.lane.latest = nil
		if latest == nil {
			return nil
		}
		return append(dst, latest...)
	})
}

// Congested reports whether SendBulk would keep an item waiting.
func (l *Link) Congested() bool { return l.lane.waiting.Len() > 0 || l.full() || l.net.pace.Spent() }

// ReadMark takes an item of [KindMark].
func (l *Link) ReadMark(mark []byte) error { return l.lane.readMark(mark, l.net.process, l.net.now) }

// Reset drops all that is gathered or waits, and all that is known of the other node.
func (l *Link) Reset() { *l = Link{Address: l.Address, net: l.net} }

func (l *Link) full() bool {
	return l.lane.sent-l.lane.taken >= uint64(l.net.opts.LaneBytes) && guard.Room.On()
}

// unpark sends what there is room for now.
func (l *Link) unpark() {
	if l.lane.waiting.Len() > 0 && l.Silent() { // its senders go by the node's clock now, and would add to it
		l.lane.waiting = deque.Deque[parked]{}
		l.lane.latest = nil
	}
	for l.lane.waiting.Len() > 0 && !l.full() && !l.net.pace.Spent() {
		item := l.lane.waiting.PopFront()
		l.SendSmall(item.kind, item.build)
	}
}

// mayWaitForMark reports whether the other node may be short of room for want of an echo.
func (l *Link) mayWaitForMark() bool {
	return l.lane.read.bytes-l.lane.told >= uint64(l.net.opts.LaneBytes/4)
}

func (l *Link) sendMark() {
	if l.lane.sent != l.lane.taken || len(l.lane.out) > 0 {
		l.lane.begin(l.net.header)
		return
	}
	// It has nothing to overtake, and so saves a frame.
	l.SendUrgent(KindMark, func(dst []byte) []byte { return l.lane.appendMark(dst, l.net.process, l.net.stepped) })
}

func (l *Link) flush() {
	switch {
	case len(l.along) == 0:
	case len(l.urgent) == 0 && l.laneCarries():
		l.lane.out = append(l.lane.out, l.along...)
	default:
		l.Touch()
		l.urgent = append(l.urgent, l.along...)
	}
	l.along = l.along[:0]
	if len(l.urgent) > 0 {
		l.post(&l.urgent, l.net.opts.Send)
	}
	if len(l.lane.out) > 0 {
		l.flushLane()
	}
}

func (l *Link) flushLane() {
	l.lane.appendMark(l.lane.out[:l.lane.markAt], l.net.process, l.net.stepped)
	l.post(&l.lane.out, l.net.opts.SendBulk)
}

// post ends the frame that a buffer holds, and sends it.
func (l *Link) post(buffer *[]byte, send func(address string, frame []byte)) {
	if l.Address == l.net.opts.Address {
		l.net.Receive(l.Address, Detach(buffer))
		return
	}
	*buffer = appendItem(*buffer, KindHistories, func(dst []byte) []byte { return l.net.opts.Trailer(dst, l.Address) })
	send(l.Address, Detach(buffer))
}
