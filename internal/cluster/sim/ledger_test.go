package sim

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// ledger is all that the clients have done and seen. The promise is checked against
// that alone. No two filters of a client may match one topic.
type ledger struct {
	messages []*message
	sessions []*session
	// retains has what was retained on each topic. One is sent only when the last has
	// been acknowledged or given up.
	retains       map[string][]*message
	willsDropped  uint64 // as a queue had no room, by the count of processes that have ended
	lastExpulsion stamp  // when a node last heard that an epoch had ended
}

type message struct {
	number int
	from   *session    // nil for a will
	of     *connection // whose will it is
	topic  string
	qos    byte
	retain bool
	size   int // of its padding, or cleared

	// A will counts as sent with its CONNECT, and acknowledged once it is certain to be due.
	sent, acked stamp
	refused     stamp // in place of acked
	resent      int
	shared      int // deliveries to the members of a group
	sharedOnce  bool
}

// cleared is the size of a message that has no payload.
const cleared = -1

func (m *message) String() string {
	if m == nil {
		return "none"
	}
	return fmt.Sprintf("#%d#", m.number)
}

func (m *message) payload() []byte {
	if m.size == cleared {
		return nil
	}
	return append([]byte(m.String()+" "), bytes.Repeat([]byte{byte('a' + m.number%26)}, m.size)...)
}

// session is what a client knows of one.
type session struct {
	*client
	ended      bool
	flights    []*flight
	change     *change
	unreleased map[uint16]bool // the packet ids of the QoS 2 messages that it has taken
	unanswered []uint16        // and of those at QoS 1 that it is late with

	asked         map[string]stamp // when it first sent a SUBSCRIBE, by filter
	subscriptions []*subscription
	got           map[*message]copies
	latest        map[stream]*message
}

type copies struct{ live, exact, retained bool }

// subscription lasts from a SUBACK until an UNSUBSCRIBE is sent.
type subscription struct {
	filter      string
	from, until stamp
}

// stream is the messages that keep their order.
type stream struct {
	from  *session
	topic string
	qos   byte
}

func (w *world) newMessage(from *session, topic string, qos byte, size int) *message {
	m := &message{number: len(w.messages), from: from, topic: topic, qos: qos, size: size, sent: w.stamp()}
	w.messages = append(w.messages, m)
	return m
}

func (w *world) newSession(c *client) *session {
	s := &session{client: c, unreleased: map[uint16]bool{}, asked: map[string]stamp{}, got: map[*message]copies{}, latest: map[stream]*message{}}
	w.sessions = append(w.sessions, s)
	return s
}

func (c *client) endSession() {
	if c.session != nil {
		c.session.ended, c.session = true, nil
	}
}

func (s *session) asking(filter string, now stamp) {
	if s.asked[filter] == 0 {
		s.asked[filter] = now
	}
}

// subscription returns the one that the session has to a filter now, or nil.
func (s *session) subscription(filter string) *subscription {
	for _, sub := range s.subscriptions {
		if sub.filter == filter && sub.until == 0 {
			return sub
		}
	}
	return nil
}

func matches(filter, name string) (match, shared bool) {
	if _, rest, shared := topic.SplitShared(filter); shared {
		return topic.Match(rest, name), true
	}
	return topic.Match(filter, name), false
}

func (w *world) messageOf(payload []byte) *message {
	name, _, _ := bytes.Cut(payload, []byte(" "))
	n, err := strconv.Atoi(string(bytes.Trim(name, "#")))
	if err != nil || n >= len(w.messages) || !bytes.Equal(payload, w.messages[n].payload()) {
		panic(violated(broken, "a payload that nobody sent: %.40q", payload))
	}
	return w.messages[n]
}

// delivered checks a message that a client hands to its application.
func (w *world) delivered(s *session, p *packet.Publish) {
	if len(p.Payload) == 0 {
		return
	}
	m, filter, shared := w.messageOf(p.Payload), "", false
	for f := range s.asked {
		if match, isShared := matches(f, m.topic); match {
			filter, shared = f, isShared
		}
	}
	if filter == "" || m.topic != string(p.Topic) || p.QoS > m.qos {
		panic(violated(broken, "%s is sent %v on %s at QoS %d", s.id, m, p.Topic, p.QoS))
	}
	w.seen["delivered"]++
	got := s.got[m]
	switch {
	case p.Retain:
		if later := w.replacement(m, s.asked[filter]); later != nil {
			panic(violated(resurrected, "%s is sent %v as retained on %s, though %v had replaced it", s.id, m, m.topic, later))
		}
		got.retained = true
	case p.QoS == 2 && (got.exact || shared && m.sharedOnce):
		panic(violated(duplicated, "%v on %s reaches %s, and was delivered at QoS 2 before", m, m.topic, s.id))
	case shared:
		m.shared, m.sharedOnce = m.shared+1, m.sharedOnce || p.QoS == 2
	default:
		if !got.live && m.from != nil && p.QoS > 0 && !s.unordered {
			s.checkOrder(m, s.subscription(filter))
		}
		got.live, got.exact = true, got.exact || p.QoS == 2
	}
	if s.got[m] = got; m.of != nil {
		m.of.probe()
	}
}

func (s *session) checkOrder(m *message, sub *subscription) {
	if m.qos == 1 && m.resent > 0 && s.excused != nil && s.excused(m) {
		return // its first try may have been dropped
	}
	key := stream{m.from, m.topic, m.qos}
	if latest := s.latest[key]; latest == nil || latest.number < m.number {
		s.latest[key] = m
	} else if sub != nil && sub.from < m.sent {
		panic(violated(reordered, "%v on %s reaches %s after %v", m, m.topic, s.id, latest))
	}
}

// replacement returns a retained message that had certainly taken the place of another by
// some time, or nil. One that was never acknowledged may take effect at any time.
func (w *world) replacement(m *message, by stamp) *message {
	for _, later := range w.retains[m.topic] {
		if m.acked != 0 && later.sent > m.acked && later.acked != 0 && later.acked < by {
			return later
		}
	}
	return nil
}

// missing returns a delivery that is owed and has not been made, or nil.
func (w *world) missing() *violation {
	for _, s := range w.sessions {
		for _, sub := range s.subscriptions {
			if s.ended || s.qos == 0 {
				break
			}
			for _, m := range w.messages {
				if w.owes(s, sub, m) {
					return violated(lost, "%v on %s at QoS %d has not reached %s, by %s", m, m.topic, m.qos, s.id, sub.filter)
				}
			}
		}
	}
	return nil
}

func (w *world) owes(s *session, sub *subscription, m *message) bool {
	if m.acked == 0 || m.size == cleared || m.sent < sub.from || s.got[m].live || m.shared > 0 {
		return false
	}
	switch match, shared := matches(sub.filter, m.topic); {
	case !match, s.excused != nil && s.excused(m):
		return false
	case m.of != nil:
		return sub.until == 0 && !w.droppedAWill()
	case shared: // A QoS 2 delivery that has begun ends with its member's session [MQTT-4.8.2-5].
		return sub.until == 0 && (m.qos == 1 || !slices.ContainsFunc(w.sessions, func(member *session) bool {
			return member.ended && member.qos == 2 && member.asked[sub.filter] != 0
		}))
	}
	return sub.until == 0 || m.acked < sub.until
}

// unwanted returns a message that was delivered though its publisher was told that it would not
// be, or nil. An earlier try at QoS 1 may have been let in.
func (w *world) unwanted() *violation {
	for _, m := range w.messages {
		if m.refused == 0 || m.qos == 1 && m.resent > 0 {
			continue
		}
		if m.shared > 0 || slices.ContainsFunc(w.sessions, func(s *session) bool { return s.got[m].live }) {
			return violated(duplicated, "%v on %s was refused, and is delivered", m, m.topic)
		}
	}
	return nil
}

func (w *world) droppedAWill() bool {
	return w.willsDropped > 0 || slices.ContainsFunc(w.machines, func(m *machine) bool { return m.process != nil && m.willsDropped() > 0 })
}

// checkRetained judges the retained messages that a cluster ends with, by topic.
func (w *world) checkRetained(stored map[string]string) *violation {
	for _, name := range slices.Sorted(maps.Keys(w.retains)) {
		all := w.retains[name]
		if stored[name] == "" {
			if slices.ContainsFunc(all, func(m *message) bool { return m.acked != 0 }) &&
				!slices.ContainsFunc(all, func(m *message) bool { return m.size == cleared && w.replacement(m, w.stamp()) == nil }) {
				return violated(lost, "nothing is retained on %s", name)
			}
			continue
		}
		m := w.messageOf([]byte(stored[name]))
		if later := w.replacement(m, w.stamp()); later != nil {
			return violated(resurrected, "%v is retained on %s, though %v had replaced it", m, name, later)
		}
		for _, s := range w.sessions {
			for _, sub := range s.subscriptions {
				if match, _ := matches(sub.filter, name); match && m.acked != 0 && !s.ended && s.qos > 0 && sub.until == 0 && s.got[m] == (copies{}) {
					return violated(lost, "%s has neither the live nor the retained copy of %v on %s", s.id, m, name)
				}
			}
		}
	}
	return nil
}
