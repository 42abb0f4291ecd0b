package writer

import (
	"iter"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// OldQoS2Window is the most QoS 2 exchanges to leave open with a peer of MQTT 3, which cannot
// state a limit. While Mosquitto has so many that await their PUBREL, it acknowledges and
// discards each further message, whether of QoS 1 or 2. It does so as a bridge too, and with
// try_private off nothing tells one from another client. QoS 1 takes none of that room.
const OldQoS2Window = 20

// tightWindow is the most that any client is sent unanswered while buffers are short of room.
const tightWindow = 64

// Source says where a delivery is stored. The caller numbers any others from Own up.
type Source uint32

const (
	// Unstored is for a delivery that ends with the connection.
	Unstored Source = iota
	// Own is the client's own session. The packet ids of its deliveries follow from their serials.
	// All others are given one here, of the kind that [shard.Serial] leaves free.
	Own
)

// Marks say how a stored delivery is to be treated.
type Marks byte

// The marks.
const (
	Dup     Marks = 1 << iota // it is sent with DUP
	Again                     // an earlier connection may have sent it
	Alone                     // no other stored delivery is in flight beside it
	LastTry                   // it is a dead letter if the client goes away without an answer
	Watched                   // its queue wants to hear of the answer
)

// Delivery is how a stored message is to be sent.
type Delivery struct {
	Terms
	Serial shard.Serial
	Marks  Marks
}

// Flight is a delivery that awaits a reply.
type Flight struct {
	Serial  shard.Serial // at its source
	Source  Source
	ID      uint16
	Expects packet.Type
	Marks   Marks
}

// flights are a writer's deliveries that await a reply.
type flights struct {
	own      deque.Deque[Flight]
	others   deque.Deque[Flight]
	openQoS2 int
	lastID   uint16 // of the others, or zero
	wrapped  bool   // the next of those may be in use
	alone    bool   // one has that mark, and no answer yet
}

func (f *flights) count() int { return f.own.Len() + f.others.Len() }

// ring returns those among which a packet id would be.
func (f *flights) ring(id uint16) *deque.Deque[Flight] {
	if id%4 == 2 {
		return &f.others
	}
	return &f.own
}

func (f *flights) add(flight Flight) {
	f.ring(flight.ID).PushBack(flight)
	if flight.Expects != packet.PUBACK {
		f.openQoS2++
	}
	f.alone = f.alone || flight.Marks&Alone != 0
}

// freeID returns the next packet id for the others that is not in use. They are given in turn, so the
// only one that can be in the way is the oldest, unless that has been stepped round.
func (f *flights) freeID() uint16 {
	f.wrapped = f.wrapped && f.others.Len() > 0
	for id := (f.lastID+2)&^3 + 2; ; id += 4 {
		if f.others.Len() > 0 && f.others.At(0).ID == id {
			f.wrapped = true
		}
		if !f.wrapped || f.find(id) < 0 {
			return id
		}
	}
}

// Scatter returns a number that tells one connection of a client from the next, by when it began.
func Scatter(now clock.Time) uint64 {
	const prime = 7919
	return uint64(now) * prime
}

// ScatterIDs comes before the first delivery. It has the packet ids that the writer gives start
// far from those of the client's last connection, for which an answer may yet come.
func (w *Writer) ScatterIDs(now clock.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flights.lastID = uint16(Scatter(now))<<2 + 2
}

// find returns the index of a packet id, or -1. Replies come in order as a rule, so the search is short.
func (f *flights) find(id uint16) int {
	ring := f.ring(id)
	for i := range ring.Len() {
		if ring.At(i).ID == id {
			return i
		}
	}
	return -1
}

// Receipt returns the packet that answers a PUBLISH of QoS 1 or 2.
func Receipt(qos byte) packet.Type { return packet.PUBACK + packet.Type(qos-1) }

// Idle reports whether every delivery has had its last reply.
func (l *Locked) Idle() bool { return l.flights.count() == 0 }

// hasQuota reports whether the client can be sent another message of a QoS [MQTT-3.3.4-9].
func (l *Locked) hasQuota(qos byte) bool {
	if qos == 0 {
		return true
	}
	n := l.flights.count()
	if n >= tightWindow && l.shared.Connections.Tight() {
		return false
	}
	return n < l.Window && (l.flights.openQoS2 < OldQoS2Window || l.Version == packet.V5)
}

// Admits reports whether the client can be sent a stored delivery of a QoS.
func (l *Locked) Admits(qos byte) bool { return !l.flights.alone && l.hasQuota(qos) }

// Send encodes a delivery, and reports false if it is too large for the client.
func (l *Locked) Send(t *turn.Turn, m *Outgoing, from Source, d *Delivery) bool {
	if d.QoS == 0 {
		return l.encode(t, m, d.Terms, 0, false)
	}
	id := d.Serial.PacketID()
	if from != Own {
		id = l.flights.freeID()
	}
	if !l.encode(t, m, d.Terms, id, d.Marks&Dup != 0) {
		return false
	}
	if from != Own {
		l.flights.lastID = id
	}
	l.flights.add(Flight{Serial: d.Serial, Source: from, ID: id, Expects: Receipt(d.QoS), Marks: d.Marks})
	return true
}

// Release sends the PUBREL of a delivery of the client's own session.
func (l *Locked) Release(t *turn.Turn, serial shard.Serial) {
	pubrel := packet.Ack{Type: packet.PUBREL, ID: serial.PacketID()}
	b := l.buffer()
	b.bytes = pubrel.Append(b.bytes, l.Version)
	l.touch(t)
	l.flights.add(Flight{Serial: serial, Source: Own, ID: pubrel.ID, Expects: packet.PUBCOMP})
}

// Flights yields the unanswered deliveries of a source, in the order that they were sent.
func (l *Locked) Flights(from Source) iter.Seq[Flight] {
	return func(yield func(Flight) bool) {
		ring := &l.flights.others
		if from == Own {
			ring = &l.flights.own
		}
		for i := range ring.Len() {
			if f := ring.At(i); f.Source == from && !yield(*f) {
				return
			}
		}
	}
}

// Acknowledge returns the delivery that a reply names, and moves it on if that
// is the reply it awaits. last says that the reply ends its exchange.
func (w *Writer) Acknowledge(kind packet.Type, id uint16, last bool) (was Flight, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := &w.flights
	i := all.find(id)
	if i < 0 {
		return was, false
	}
	f := all.ring(id).At(i)
	if f.Expects == packet.PUBREC && kind == packet.PUBACK && w.LowersQoS { // it has nobody to send a PUBREL to
		f.Expects = packet.PUBACK
		all.openQoS2--
	}
	was = *f
	if f.Expects != kind {
		return was, true
	}
	if kind != packet.PUBCOMP && f.Marks&Alone != 0 {
		all.alone = false
	}
	if last && kind != packet.PUBACK {
		all.openQoS2--
	}
	if last {
		all.ring(id).Remove(i)
	} else {
		f.Expects = packet.PUBCOMP
	}
	return was, true
}

// InFlight returns the number of unanswered deliveries that are not of the client's own session.
func (w *Writer) InFlight() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.flights.others.Len()
}

// CheckInvariants is for a build with assertions.
func (w *Writer) CheckInvariants() {
	w.mu.Lock()
	defer w.mu.Unlock()
	open, ids := 0, map[uint16]bool{}
	for _, ring := range []*deque.Deque[Flight]{&w.flights.own, &w.flights.others} {
		for i := range ring.Len() {
			f := ring.At(i)
			invariant.Equal("whether a packet id is of the session's own kinds", ring == &w.flights.own, f.Source == Own)
			if ids[f.ID] {
				invariant.Fail("packet id %d is in flight twice", f.ID)
			}
			ids[f.ID] = true
			if f.Expects != packet.PUBACK {
				open++
			}
		}
	}
	invariant.Equal("a connection's count of open QoS 2 exchanges", w.flights.openQoS2, open)
	if b := &w.backlog; b.queue != nil {
		invariant.Equal("the length of a backlog", b.messages.Load(), b.queue.Depth().Messages)
		invariant.Equal("the bytes of a backlog", b.size.Load(), b.queue.Depth().Bytes)
	}
}
