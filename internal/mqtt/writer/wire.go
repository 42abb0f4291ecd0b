package writer

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// highWater is how much a connection buffers before deliveries wait in its
	// queue instead, and clogWater before it is no longer read.
	highWater = 64 << 10
	clogWater = 256 << 10

	// LargePayload is the size from which a payload is not buffered, but written from its
	// publisher's packet, or from the message that all its subscribers share.
	LargePayload = 32 << 10
)

type buffer struct{ bytes []byte }

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

// drop removes the first n bytes.
func (b *buffer) drop(n int) {
	if n > 0 {
		b.bytes = b.bytes[:copy(b.bytes, b.bytes[n:])]
	}
}

// recycle gives up a buffer that is empty.
func (b *buffer) recycle() {
	if cap(b.bytes) <= 2*highWater {
		bufferPool.Put(b)
	}
}

// Joining is a [Transport] that can make one packet on the network out of two calls.
type Joining interface {
	// SendStart is Send for bytes that may wait for the next call. That follows at once,
	// unless this one falls short.
	SendStart(p []byte) (n int)
}

// wire is the bytes on their way to a transport. When there are none it holds no buffer.
type wire struct {
	transport Transport
	buf       *buffer
	large     *largeWrite // goes out before buf
	blocked   bool        // until the transport is writable again
	clogged   atomic.Bool
	pinned    atomic.Int64 // bytes of the large message
}

type largeWrite struct {
	head    *buffer // all before the payload; nil once that is sent
	payload []byte
	msg     *store.Message
}

// Clogged reports whether the client has left so much unread that it should not be read either.
func (w *Writer) Clogged() bool { return w.clogged.Load() }

// WritesLarge reports whether a large payload has yet to be written.
func (w *Writer) WritesLarge() bool { return w.pinned.Load() > 0 }

func (l *Locked) buffer() *buffer {
	if l.buf == nil {
		l.buf = bufferPool.Get().(*buffer)
	}
	return l.buf
}

// follow puts a large payload after what is buffered. One that is only borrowed is sent from where
// it lies, and is copied only if the transport cannot take it all now.
func (l *Locked) follow(t *turn.Turn, m *Outgoing) {
	large := largeWrite{head: l.buf, payload: m.Body.Payload}
	l.buf = nil
	if m.msg == nil && l.sendLarge(t, &large) {
		return
	}
	msg := m.Hold(l.shared.Memory)
	var body store.Body
	msg.View(&body)
	large.msg, large.payload = msg, body.Payload[len(body.Payload)-len(large.payload):]
	l.large = new(large)
	l.pinned.Store(msg.Size())
	if msg.Pin() { // a retained message, which nothing else would count once it was replaced
		l.shared.Connections.AddBuffer(msg.Size())
	}
}

func (l *Locked) dropLarge() {
	l.pinned.Store(0)
	if l.large.msg.Unpin() {
		l.shared.Connections.AddBuffer(-l.large.msg.Size())
	}
	l.shared.Memory.Release(l.large.msg)
	l.large = nil
}

// HasRoom reports whether a delivery may be buffered.
func (l *Locked) HasRoom() bool {
	return l.large == nil && (l.buf == nil || len(l.buf.bytes) < highWater)
}

// MakeRoom is HasRoom after a write. If it reports false, the transport will say when it is
// writable.
func (l *Locked) MakeRoom(t *turn.Turn) bool {
	if l.blocked && l.shared.Connections.Tight() {
		return false
	}
	if !l.HasRoom() {
		l.flush(t)
	}
	return l.HasRoom()
}

func (l *Locked) flush(t *turn.Turn) {
	if l.large != nil && l.sendLarge(t, l.large) {
		l.dropLarge()
	}
	left := 0
	if b := l.buf; b != nil {
		b.drop(l.transmit(t, b.bytes, false))
		left = len(b.bytes)
		if left == 0 {
			l.buf = nil
			b.recycle()
		}
	}
	if clogged := left > clogWater; clogged != l.clogged.Load() {
		l.clogged.Store(clogged)
	}
}

// sendLarge sends what it can of a large write, and reports whether that was all.
func (l *Locked) sendLarge(t *turn.Turn, large *largeWrite) bool {
	if head := large.head; head != nil {
		n := l.transmit(t, head.bytes, true)
		l.stall.progress.Add(int64(n))
		head.drop(n)
		if len(head.bytes) > 0 {
			return false
		}
		large.head = nil
		head.recycle()
	}
	n := l.transmit(t, large.payload, false)
	l.stall.progress.Add(int64(n))
	large.payload = large.payload[n:]
	return !l.blocked
}

// transmit sends what it can of p, which may be the start of a packet whose rest follows.
func (l *Locked) transmit(t *turn.Turn, p []byte, start bool) int {
	if l.blocked || len(p) == 0 {
		return 0
	}
	var n int
	if joining, ok := l.transport.(Joining); ok && start {
		n = joining.SendStart(p)
	} else {
		n = l.transport.Send(p)
	}
	l.blocked = n < len(p)
	t.Counts.Add(tally.BytesSent, n)
	return n
}

// shut writes what it can, drops the rest and closes the transport.
func (l *Locked) shut(t *turn.Turn) {
	l.flush(t)
	if l.large != nil {
		l.dropLarge()
	}
	l.buf = nil
	l.blocked = true
	l.transport.Close()
}
