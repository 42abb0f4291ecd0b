package workload

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// A stream is a publisher, topic and QoS: the unit in which order holds.
type stream struct {
	topic  string // it names the publisher too
	qos    byte
	retain bool
	will   bool // its one message is owed only if its client was let in
}

// A message is known by its index in the ledger, which rises within a stream.
type message struct {
	*stream
	size    int
	acked   time.Time // zero until PUBACK or PUBREC
	life    int       // of the broker that sent that
	excused bool      // a power cut was allowed to take it
}

func (m *message) owed() bool { return !m.acked.IsZero() && !m.excused }

// An audience is owed one copy of each message that it matches. It is a session,
// or a shared group.
type audience struct {
	name string
	// wants returns the QoS granted for a topic, or 0 if it does not match. It is
	// written out by hand so that the checker shares no matching with the broker.
	wants  func(topic string) byte
	shared bool // members race each other, so there is no order
	asleep bool // it comes for its messages only at the end

	got    map[int]bool
	newest map[*stream]int
}

// ledger is the checker. It hears all that clients are told, and notes each way
// in which the broker breaks its promise. It is safe for concurrent use.
type ledger struct {
	window int // see Shape

	mu        sync.Mutex
	messages  []message
	audiences []*audience
	faults    map[string][]string // examples, by kind
	totals    Totals
	complete  int // no message before this one is awaited
}

// Totals count what has happened so far.
type Totals struct {
	Acked, Bytes, Resent, Delivered, Repeats, Reconnects, Probed, Faults int
	// Early counts the deliveries that came before their message was stored.
	Early int
	// Messages that a power cut was allowed to take, and the deliveries that it took.
	Excused, Lost int
	// Messages that died in a write window: in all, and the most in one life.
	Unwritten, MostUnwritten int
}

func (l *ledger) audience(name string, shared bool, wants func(string) byte) *audience {
	a := &audience{name: name, wants: wants, shared: shared, got: map[int]bool{}, newest: map[*stream]int{}}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.audiences = append(l.audiences, a)
	return a
}

// count changes the totals, and returns them.
func (l *ledger) count(change func(*Totals)) Totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.totals)
	return l.totals
}

// Sums returns the totals.
func (l *ledger) Sums() Totals { return l.count(func(*Totals) {}) }

func (l *ledger) fault(kind, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faultLocked(kind, format, args...)
}

func (l *ledger) faultLocked(kind, format string, args ...any) {
	l.totals.Faults++
	l.faults[kind] = append(l.faults[kind], fmt.Sprintf(format, args...))
}

// report returns a line for each kind of fault.
func (l *ledger) report() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for kind, examples := range l.faults {
		lines = append(lines, fmt.Sprintf("%s (%d), first: %s", kind, len(examples), examples[0]))
	}
	return lines
}

// payload is the message's number, over and over. size is a multiple of 8.
func payload(number, size int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(number)), size/8)
}

// create numbers a message that is about to be published.
func (l *ledger) create(s *stream, size int) (number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.messages = append(l.messages, message{stream: s, size: size})
	return len(l.messages) - 1
}

func (l *ledger) acknowledged(number, life int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := &l.messages[number]
	m.acked, m.life = time.Now(), life
	l.totals.Acked++
	l.totals.Bytes += m.size
}

// Excuse forgives the loss of the QoS 1 messages that were acknowledged from a time on.
func (l *ledger) Excuse(from time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.messages {
		if m := &l.messages[i]; m.qos == 1 && m.owed() && !m.acked.Before(from) {
			m.excused = true
			l.totals.Excused++
		}
	}
}

// identify returns the number of a message that arrived whole, on its own topic.
func (l *ledger) identify(p *packet.Publish) (number int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(p.Payload) >= 8 {
		if n := binary.BigEndian.Uint64(p.Payload); n < uint64(len(l.messages)) {
			if m := &l.messages[n]; m.topic == string(p.Topic) && bytes.Equal(p.Payload, payload(int(n), m.size)) {
				return int(n), true
			}
		}
	}
	l.faultLocked("corrupt", "nobody published %d bytes %.16x on %q", len(p.Payload), p.Payload, p.Topic)
	return 0, false
}

// delivered notes that a client has passed a message to its application.
func (l *ledger) delivered(a *audience, number int, qos byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := &l.messages[number]
	if want := min(m.qos, a.wants(m.topic)); qos != want {
		l.faultLocked("misrouted", "%s got message %d on %s at QoS %d, want %d", a.name, number, m.topic, qos, want)
	}
	switch {
	case !a.got[number]:
		if newest := a.newest[m.stream]; newest > number && !a.shared {
			l.faultLocked("out of order", "%s got message %d on %s at QoS %d after %d", a.name, number, m.topic, m.qos, newest)
		}
		a.got[number], a.newest[m.stream] = true, max(a.newest[m.stream], number)
		l.totals.Delivered++
	case qos < 2:
		l.totals.Repeats++
	default:
		l.faultLocked("QoS 2 duplicated", "%s got message %d on %s again", a.name, number, m.topic)
	}
}

// retainedFloor returns, for each topic, the oldest message that may be retained.
func (l *ledger) retainedFloor() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	floor := map[string]int{}
	for number := range l.messages {
		if m := &l.messages[number]; m.retain && m.owed() {
			floor[m.topic] = number
		}
	}
	return floor
}

// created returns how many messages there have been.
func (l *ledger) created() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.messages)
}

// awaited describes the first of the first n messages that has yet to be acknowledged,
// or to reach an audience that is awake. It returns nothing if there is none.
func (l *ledger) awaited(n int) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.complete < n; l.complete++ {
		m := &l.messages[l.complete]
		for _, a := range l.audiences {
			if m.owed() && !a.asleep && !a.got[l.complete] && a.wants(m.topic) > 0 {
				return fmt.Sprintf("%s has not got message %d on %s at QoS %d", a.name, l.complete, m.topic, m.qos)
			}
		}
		if !m.owed() && !m.will {
			return fmt.Sprintf("message %d on %s at QoS %d is not acknowledged", l.complete, m.topic, m.qos)
		}
	}
	return ""
}

// wake has every audience awaited, for all messages.
func (l *ledger) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.audiences {
		a.asleep = false
	}
	l.complete = 0
}

// settle looks for losses, once the broker has nothing left to deliver.
func (l *ledger) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	unwritten := map[int]int{} // by life
	for number, m := range l.messages {
		died := false
		for _, a := range l.audiences {
			switch {
			case a.got[number] || a.wants(m.topic) == 0 || m.will && !m.owed():
			case m.excused:
				l.totals.Lost++
			case l.window > 0 && m.qos == 1 && !m.retain:
				died = true
			default:
				l.faultLocked("lost", "%s never got message %d on %s at QoS %d", a.name, number, m.topic, m.qos)
			}
		}
		if died {
			unwritten[m.life]++
		}
	}
	for life, n := range unwritten {
		l.totals.Unwritten, l.totals.MostUnwritten = l.totals.Unwritten+n, max(l.totals.MostUnwritten, n)
		if n > l.window {
			l.faultLocked("lost beyond the window", "life %d took %d messages with it", life, n)
		}
	}
}
