package transport

import (
	"encoding/binary"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// lane is the state of the way for data between two nodes.
//
// Each frame of a lane starts with a mark, which the other node echoes in its own. That tells
// a sender how many of its bytes are unread, so it can wait for room. It also gives the lane a
// clock, which stands still while something large is on its way, in either direction.
//
//	mark  = | the sender's point | the last point that it has read of the receiver's |
//	point = | process:8 | time:8 | bytes:8 |, little-endian
type lane struct {
	out     []byte // the frame that is being gathered
	markAt  int    // where its mark will be
	waiting deque.Deque[parked]
	latest  []byte // see [Link.SendLatest]

	sent, taken uint64        // bytes; the second have been read, or lost
	through     time.Duration // all that was sent before then has been read and answered, or lost

	read     point         // of the other node
	answered time.Duration // read.time as of the last step that has ended
	told     uint64        // read.bytes as of the last mark
}

// point is a place in one direction of a lane: all that a process had to send by some time
// of its own clock lies before it.
type point struct {
	process uint64
	time    time.Duration
	bytes   uint64
}

// parked is an item that waits for room in a lane. Until it has left, marks keep the times
// that they had.
type parked struct {
	kind            Kind
	build           Build
	since, answered time.Duration
}

const (
	markLen = 48

	// maxParked bounds the items that wait for a lane. Their senders have windows of their
	// own, so that is reached only if the other node sends heartbeats and reads nothing else.
	maxParked = 64 << 10
)

// begin starts a frame, unless one is being gathered.
func (l *lane) begin(h Header) {
	if len(l.out) > 0 {
		return
	}
	l.out = appendItem(h.append(l.out), KindMark, func(dst []byte) []byte { return append(dst, make([]byte, markLen)...) })
	l.markAt = len(l.out) - markLen
}

// appendMark is given when the last step that has ended began, since more may be sent in this one.
func (l *lane) appendMark(dst []byte, process uint64, stepped time.Duration) []byte {
	own := point{process: process, time: stepped, bytes: l.sent}
	echo := point{process: l.read.process, time: l.answered, bytes: l.read.bytes}
	if l.waiting.Len() > 0 {
		first := l.waiting.At(0)
		own.time = min(own.time, first.since)
		echo.time = min(echo.time, first.answered)
	}
	l.told = echo.bytes
	return echo.append(own.append(dst))
}

func (l *lane) readMark(mark []byte, process uint64, now time.Duration) error {
	if len(mark) < markLen {
		return store.ErrMalformed
	}
	theirs := decodePoint(mark)
	if theirs.process != l.read.process {
		l.read = theirs
		l.answered = 0
		l.told = 0
	}
	l.read.time = max(l.read.time, theirs.time)
	l.read.bytes = max(l.read.bytes, theirs.bytes)

	if echo := decodePoint(mark[markLen/2:]); echo.process == process {
		l.through = max(l.through, min(echo.time, now))
		l.taken = max(l.taken, min(echo.bytes, l.sent))
	}
	return nil
}

func (p point) append(dst []byte) []byte {
	dst = binary.LittleEndian.AppendUint64(dst, p.process)
	dst = binary.LittleEndian.AppendUint64(dst, uint64(p.time))
	return binary.LittleEndian.AppendUint64(dst, p.bytes)
}

func decodePoint(b []byte) point {
	le := binary.LittleEndian
	return point{process: le.Uint64(b), time: time.Duration(le.Uint64(b[8:])), bytes: le.Uint64(b[16:])}
}
