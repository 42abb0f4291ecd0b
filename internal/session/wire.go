package session

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// highWater is how much a connection buffers before deliveries wait in its
	// queue instead, and clogWater before it is no longer read.
	highWater = 64 << 10
	clogWater = 256 << 10

	// largePayload is the size from which a payload is not buffered, but written
	// from the message that all its subscribers share.
	largePayload = 32 << 10
)

type buffer struct{ bytes []byte }

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

// wire is the bytes on their way to a transport. When there are none it holds
// no buffer. Its outbox's lock guards it.
type wire struct {
	transport Transport
	buf       *buffer
	large     *largeWrite // goes out before buf
	blocked   bool        // until the transport is writable again
	clogged   atomic.Bool
	pinned    atomic.Int64 // bytes of the large message
	taken     atomic.Int64 // the subscriber's progress, for its [stallWatch]
}

type largeWrite struct {
	parts [2][]byte // all before the payload, and the payload
	msg   *store.Message
}

func (w *wire) buffer() *buffer {
	if w.buf == nil {
		w.buf = bufferPool.Get().(*buffer)
	}
	return w.buf
}

// follow puts the payload of a message, whose reference it takes, after what is
// buffered.
func (w *wire) follow(t *Turn, msg *store.Message) {
	var body store.Body
	msg.View(&body)
	w.large = &largeWrite{parts: [2][]byte{w.buf.bytes, body.Payload}, msg: msg}
	w.buf = nil
	w.pinned.Store(msg.Size())
	if msg.Pin() { // a retained message, which nothing else would count once it was replaced
		t.hub.connMemory.buffers.Add(msg.Size())
	}
}

func (w *wire) dropLarge(t *Turn) {
	w.pinned.Store(0)
	if w.large.msg.Unpin() {
		t.hub.connMemory.buffers.Add(-w.large.msg.Size())
	}
	t.hub.Memory.Release(w.large.msg)
	w.large = nil
}

// hasRoom reports whether a delivery may be buffered.
func (w *wire) hasRoom() bool {
	return w.large == nil && (w.buf == nil || len(w.buf.bytes) < highWater)
}

// makeRoom is hasRoom after a write. If it reports false, the transport will
// call Writable.
func (w *wire) makeRoom(t *Turn) bool {
	if w.blocked && t.hub.connMemory.tight() {
		return false
	}
	if !w.hasRoom() {
		w.flush(t)
	}
	return w.hasRoom()
}

func (w *wire) flush(t *Turn) {
	if large := w.large; large != nil {
		for i, part := range large.parts {
			n := w.send(t, part)
			large.parts[i] = part[n:]
			w.taken.Add(int64(n))
		}
		if !w.blocked {
			w.dropLarge(t)
		}
	}
	left := 0
	if b := w.buf; b != nil {
		if n := w.send(t, b.bytes); n > 0 {
			b.bytes = b.bytes[:copy(b.bytes, b.bytes[n:])]
		}
		if left = len(b.bytes); left == 0 {
			if w.buf = nil; cap(b.bytes) <= 2*highWater {
				bufferPool.Put(b)
			}
		}
	}
	if clogged := left > clogWater; clogged != w.clogged.Load() {
		w.clogged.Store(clogged)
	}
}

func (w *wire) send(t *Turn, p []byte) int {
	if w.blocked || len(p) == 0 {
		return 0
	}
	n := w.transport.Send(p)
	w.blocked = n < len(p)
	t.counts[bytesSent] += uint64(n)
	return n
}

// shut writes what it can, drops the rest and closes the transport.
func (w *wire) shut(t *Turn) {
	w.flush(t)
	if w.large != nil {
		w.dropLarge(t)
	}
	w.buf, w.blocked = nil, true
	w.transport.Close()
}
