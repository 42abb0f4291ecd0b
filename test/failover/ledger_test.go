//go:build linux

package failover

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// ledger hears all that the clients do and see. It is safe for concurrent use.
type ledger struct {
	t      *testing.T
	nodeOf func(port int) string

	mu          sync.Mutex
	steps       []*step
	clients     map[string]*client
	connections map[string]*connection // by will
	messages    []*record              // by number
	faults      map[string][]string    // examples, by kind
}

// step is one change to the cluster, and the time until all is well again.
type step struct {
	name     string
	stopping string // the node that it stops, if any
	began    time.Time
	took     time.Duration
	refusals int
	// Messages that were acknowledged in it, and their longest wait on one connection.
	acked       int
	longestWait time.Duration
}

type client struct {
	*device
	subscribed bool
	latest     *connection
	// The highest numbers that it has had acknowledged, and been sent on its own topic.
	lastAcked, lastReceived int
}

// connection is one attempt of a client's. Its will names it.
type connection struct {
	will     string
	port     int
	node     string // known by the time that it is judged
	accepted bool
	endedIn  *step // nil while it lasts
	wills    int   // how often its will has come
	willIn   *step
}

func willOf(id string, attempt int) string { return fmt.Sprint(id, " ", attempt) }

func (c *connection) online() bool { return c != nil && c.accepted && c.endedIn == nil }

// excused reports whether it ended in a step that stopped its node.
func (c *connection) excused() bool {
	return c.endedIn != nil && c.endedIn.stopping != "" && c.node == c.endedIn.stopping
}

// message is an order to publish. Its number is its payload.
type message struct {
	From   string `json:"from"`
	Topic  string `json:"topic"`
	QoS    byte   `json:"qos"`
	Number int    `json:"number"`
}

func (m message) payload() []byte { return []byte(strconv.Itoa(m.Number)) }

// record is what has become of a message. Each is for one client, or for one group.
type record struct {
	message
	sentOn      *connection
	sentAt      time.Time
	step        *step
	acked       bool
	published   int // how often, as MQTT counts
	copies      int
	firstCopyTo string
}

func newLedger(t *testing.T, nodeOf func(port int) string) *ledger {
	return &ledger{
		t: t, nodeOf: nodeOf, steps: []*step{{name: "connect", began: time.Now()}},
		clients: map[string]*client{}, connections: map[string]*connection{}, faults: map[string][]string{},
	}
}

func (l *ledger) lock() (unlock func()) {
	l.mu.Lock()
	return l.mu.Unlock
}

func (l *ledger) step() *step { return l.steps[len(l.steps)-1] }

func (l *ledger) fault(kind, format string, args ...any) {
	l.faults[kind] = append(l.faults[kind], fmt.Sprintf(format, args...))
}

func (l *ledger) enrol(d *device) {
	defer l.lock()()
	l.clients[d.ID] = &client{device: d, lastAcked: -1, lastReceived: -1}
}

func (l *ledger) subscribed(id string, err error) {
	defer l.lock()()
	l.clients[id].subscribed = true
	if err != nil {
		l.fault("could not subscribe", "%s: %v", id, err)
	}
}

func (l *ledger) allSubscribed() bool {
	defer l.lock()()
	return !slices.ContainsFunc(slices.Collect(maps.Values(l.clients)), func(c *client) bool { return !c.subscribed })
}

func (l *ledger) dialled(will string, port int) {
	defer l.lock()()
	id, _, _ := strings.Cut(will, " ")
	l.connections[will] = &connection{will: will, port: port}
	l.clients[id].latest = l.connections[will]
}

func (l *ledger) accepted(will string) {
	defer l.lock()()
	l.connections[will].accepted = true
}

// ended may be called again.
func (l *ledger) ended(will string) {
	defer l.lock()()
	if c := l.connections[will]; c.endedIn == nil {
		c.endedIn = l.step()
		c.node = l.nodeOf(c.port) // before another has the port
	}
}

func (l *ledger) refused(id, what string) {
	defer l.lock()()
	l.step().refusals++
	l.fault("refused", "%s, in %q: %s", id, l.step().name, what)
}

// create numbers a message, unless its publisher is offline.
func (l *ledger) create(from *device, topic string, qos byte) (_ message, online bool) {
	defer l.lock()()
	conn := l.clients[from.ID].latest
	if !conn.online() {
		return message{}, false
	}
	m := message{From: from.ID, Topic: topic, QoS: qos, Number: len(l.messages)}
	l.messages = append(l.messages, &record{message: m, sentOn: conn, sentAt: time.Now(), step: l.step(), published: 1})
	return m, true
}

func (l *ledger) acknowledged(number int) {
	defer l.lock()()
	m := l.messages[number]
	m.acked = true
	s := l.step()
	s.acked++
	if m.sentOn.online() {
		s.longestWait = max(s.longestWait, time.Since(m.sentAt))
	}
	from := l.clients[m.From]
	from.lastAcked = max(from.lastAcked, number)
}

// wasCutOff reports whether the connection on which a message was first sent has ended.
func (l *ledger) wasCutOff(number int) bool {
	defer l.lock()()
	return !l.messages[number].sentOn.online()
}

// publishedAnew notes that a library has sent a message in a way that makes it a new one.
func (l *ledger) publishedAnew(payload string) {
	defer l.lock()()
	l.find(payload).published++
}

func (l *ledger) find(payload string) *record {
	number, err := strconv.Atoi(payload)
	if err != nil || number < 0 || number >= len(l.messages) {
		return nil
	}
	return l.messages[number]
}

func (l *ledger) received(id, topic string, qos byte, payload string) {
	defer l.lock()()
	if c := l.connections[payload]; c != nil && topic == willTopic {
		c.wills++
		c.willIn = l.step()
		return
	}
	to, m := l.clients[id], l.find(payload)
	wanted := slices.Contains(to.Filters, topic) || slices.Contains(to.Filters, "$share/workers/"+topic)
	if m == nil || !wanted || m.Topic != topic || m.QoS != qos {
		l.fault("misrouted", "%s got %q on %s at QoS %d", id, payload, topic, qos)
		return
	}
	if topic == to.inbox() {
		to.lastReceived = max(to.lastReceived, m.Number)
	}
	m.copies++
	if m.copies == 1 {
		m.firstCopyTo = id
	}
	if qos == 2 && m.copies > m.published {
		l.fault("repeated at QoS 2", "message %d of %s on %s went to %s, and in %q to %s", m.Number, m.From, topic, m.firstCopyTo, l.step().name, id)
	}
}
