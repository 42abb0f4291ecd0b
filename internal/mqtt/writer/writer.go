// Package writer is the sending half of a connection: it encodes deliveries for one client,
// remembers which are unanswered, and queues those that are not stored and cannot go yet.
//
// A [Writer] has a lock of its own, because publishers write into it while they hold their own
// connection's. Its methods take that lock. Those of [Locked] are for a caller that has it.
package writer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Transport is the stream under a connection. Its methods may be called from any
// goroutine. They must not block, or call the connection before they return.
type Transport interface {
	// Send copies as much of p as it can. If that is not all, the transport tells the
	// connection once it can take more. A broken stream takes everything.
	Send(p []byte) (n int)
	// Pause stops or resumes reading. One more read may follow a stop.
	Pause(paused bool)
	// Close ends the stream after what Send took. It is the last call.
	Close()
}

// Buffering is a [Transport] that takes memory worth counting.
type Buffering interface {
	// Footprint returns the bytes that it takes when idle, and how many more it holds now.
	Footprint() (idle, held int64)
}

// Footprint is [Buffering.Footprint] for any transport.
func Footprint(transport Transport) (idle, held int64) {
	if b, ok := transport.(Buffering); ok {
		return b.Footprint()
	}
	return 0, 0
}

// Shared is what the writers of one node have in common.
type Shared struct {
	Memory       *store.Memory
	Connections  *quota.Connections
	StallTimeout time.Duration
	// TooFarBehind reports whether QoS 0 is dropped rather than kept for one who holds so much.
	TooFarBehind func(held, size int64) bool
}

// Conn is the connection that a writer belongs to.
type Conn interface {
	// Kick ends it from any goroutine, and reports whether nothing had before.
	Kick(t *turn.Turn, why *packet.Error) bool
}

// Limits are what a client can be sent.
type Limits struct {
	Version   packet.Version
	MaxPacket int
	Window    int // deliveries that may be unanswered
}

// Client is whom a writer writes to. It is fixed before any publisher can find the writer.
type Client struct {
	Limits
	MaxAliases int
	ID         string
	MaxAge     time.Duration // of a message that waits; zero if there is none
	// LowersQoS says that it passes messages on, and may answer one of QoS 2 with PUBACK.
	LowersQoS bool
}

// Writer is safe for concurrent use.
type Writer struct {
	Client
	shared *Shared
	conn   Conn
	rights atomic.Pointer[auth.Grant] // nil if the client may use every topic
	stall  stallWatch

	mu sync.Mutex
	wire
	listed  bool // among some turn's outputs
	stopped bool // it takes no more deliveries
	closed  bool
	aliases aliases
	backlog backlog
	flights flights
	charge  quota.Charge
}

// Locked is a writer whose lock the caller holds.
type Locked Writer

// Init must come before any other use.
func (w *Writer) Init(shared *Shared, conn Conn, transport Transport) {
	w.shared, w.conn, w.transport = shared, conn, transport
	w.MaxPacket = packet.MaxSize
}

// Lock takes the writer's lock.
func (w *Writer) Lock() *Locked {
	w.mu.Lock()
	return (*Locked)(w)
}

// Unlock gives it up.
func (l *Locked) Unlock() { l.mu.Unlock() }

// Transport returns the stream.
func (w *Writer) Transport() Transport { return w.transport }

// Kick ends the writer's connection.
func (w *Writer) Kick(t *turn.Turn, why *packet.Error) { w.conn.Kick(t, why) }

// SetRights says what the client may do, or with nil, that it may use every topic.
func (w *Writer) SetRights(rights *auth.Grant) { w.rights.Store(rights) }

// Rights returns those.
func (w *Writer) Rights() *auth.Grant { return w.rights.Load() }

// MayRead reports whether the client may be sent a topic. It takes no lock.
func (w *Writer) MayRead(name []byte) bool {
	rights := w.rights.Load()
	return rights == nil || rights.CanReceive(name)
}

// touch has the writer flushed when the turn ends.
func (l *Locked) touch(t *turn.Turn) {
	if !l.listed {
		l.listed = true
		t.Wrote((*Writer)(l))
	}
}

// EndTurn implements [turn.Output].
func (w *Writer) EndTurn(t *turn.Turn) {
	l := w.Lock()
	defer l.Unlock()
	l.listed = false
	l.flush(t)
	l.recount()
}

// Writable says that the transport can take more.
func (w *Writer) Writable(t *turn.Turn) {
	l := w.Lock()
	defer l.Unlock()
	if !l.closed {
		l.blocked = false
		l.flush(t)
		l.recount()
	}
}

// Reply sends n packets other than PUBLISH, copying them.
func (w *Writer) Reply(t *turn.Turn, packets []byte, n int) {
	if len(packets) == 0 {
		return
	}
	t.Counts.Add(tally.RepliesSent, n)
	l := w.Lock()
	defer l.Unlock()
	b := l.buffer()
	b.bytes = append(b.bytes, packets...)
	l.touch(t)
}

// Stop takes no more deliveries, and drops those that are not stored. It returns how many.
func (w *Writer) Stop() (lost int) {
	l := w.Lock()
	l.stopped = true
	for f := range l.Flights(Unstored) {
		if f.Expects != packet.PUBCOMP {
			lost++
		}
	}
	l.Unlock()
	return lost + w.Clear()
}

// Close sends a last packet, which may be nil, and closes the transport.
func (w *Writer) Close(t *turn.Turn, last []byte) {
	w.Reply(t, last, 1)
	l := w.Lock()
	defer l.Unlock()
	l.closed = true
	l.shut(t)
	l.recount()
}

// What the entries of a writer's tables take, in bytes.
const (
	flightBytes  = 16
	backlogBytes = 72
)

// Recount brings the writer's charge up to date, and returns it, and the size of a large
// message that it is writing.
func (w *Writer) Recount() (charge, large int64) {
	l := w.Lock()
	defer l.Unlock()
	l.recount()
	return l.charge.Bytes(), l.pinned.Load()
}

// recount charges for what the writer holds, but for queued messages.
func (l *Locked) recount() {
	m, b := l.shared.Connections, &l.backlog
	if l.closed {
		l.charge.Set(m, 0)
		return
	}
	quota.Trim(&l.flights.others, m)
	quota.Trim(&l.flights.own, m)
	if b.deepest() > quota.SmallRing && b.messages.Load() == 0 && m.WorthTrimming() {
		b.queue.Clear()
		b.queue = nil
	}
	_, size := Footprint(l.transport)
	size += l.aliases.bytes + int64(l.flights.others.Cap()+l.flights.own.Cap())*flightBytes
	if b.messages.Load() == 0 {
		size += min(b.deepest(), deque.Keep) * backlogBytes
	}
	if l.buf != nil {
		size += int64(cap(l.buf.bytes))
	}
	if l.large != nil && l.large.head != nil {
		size += int64(cap(l.large.head.bytes))
	}
	l.charge.Set(m, size)
}

// Relieve flushes without waiting for the turn to end, if one turn is filling so many writers
// that their buffers would not fit.
func (l *Locked) Relieve(t *turn.Turn) {
	if l.buf != nil && int64(len(l.buf.bytes))*int64(t.Outputs()) > l.shared.Connections.Limit()/32 {
		l.flush(t)
		l.recount()
	}
}
