package commit

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// item is an entry of the model. Each message is published at a time of its own,
// which therefore names it.
type item struct {
	store.Stamp
	length uint32
	subID  byte
	serial shard.Serial // in a window
}

// bodyOf returns the message that was published at a time.
func bodyOf(at, expires clock.Time, length uint32) store.Body {
	payload := bytes.Repeat(fmt.Append(nil, at, " "), int(length)/2)[:length-1]
	return store.Body{Topic: []byte("t"), Payload: payload, At: at, Expires: expires, QoS: 2}
}

// view is what a queue holds, in the model or in an engine.
type view struct{ window, waiting []item }

type modelQueue struct {
	view
	id   shard.ID
	name string
	head int // the position of the first that waits

	// Of a session.
	limit        int // zero when detached
	next, resend shard.Serial
	member       bool
	lent         map[shard.Serial]shard.ID // by which group
}

func (q *modelQueue) pop() item {
	first := q.waiting[0]
	q.waiting, q.head = q.waiting[1:], q.head+1
	return first
}

func (q *modelQueue) pushFront(it item) {
	it.serial = 0
	q.waiting, q.head = append([]item{it}, q.waiting...), q.head-1
}

func (q *modelQueue) admit(it item) {
	it.serial = q.next
	q.window, q.next = append(q.window, it), q.next+1
}

func (q *modelQueue) refill() {
	for len(q.waiting) > 0 && len(q.window)-len(q.lent) < q.limit {
		q.admit(q.pop())
	}
}

const groupName = "$share/g/t"

// model keeps a few sessions and one group in slices. It makes up records, and
// works out for itself what they do.
type model struct {
	*rand.Rand
	burst     int // the most messages that one step publishes
	now       clock.Time
	ids       int
	sessions  [4]*modelQueue
	group     *modelQueue
	mayBeGone map[clock.Time]bool
}

func newModel(seed uint64, burst int) *model {
	return &model{Rand: rand.New(rand.NewPCG(seed, 0)), burst: burst, mayBeGone: map[clock.Time]bool{}}
}

func idOf(n int, name string) shard.ID { return shard.ID(n*shard.Count + shard.Of(name)) }

func (m *model) newQueue(name string) *modelQueue {
	m.ids++
	return &modelQueue{id: idOf(m.ids, name), name: name, lent: map[shard.Serial]shard.ID{}}
}

func (m *model) queues() []*modelQueue {
	return slices.DeleteFunc(append(m.sessions[:], m.group), func(q *modelQueue) bool { return q == nil })
}

func (m *model) views() map[shard.ID]view {
	views := map[shard.ID]view{}
	for _, q := range m.queues() {
		views[q.id] = view{slices.Clone(q.window), slices.Clone(q.waiting)}
	}
	return views
}

// compacting notes the bodies that may be dropped: those that have expired, and
// that no client may have been sent.
func (m *model) compacting() {
	inFlight := map[clock.Time]bool{}
	for _, q := range m.queues() {
		for _, it := range q.window {
			inFlight[it.At] = true
		}
	}
	for _, q := range m.queues() {
		for _, it := range q.waiting {
			if it.Stale(m.now, 0) && !inFlight[it.At] {
				m.mayBeGone[it.At] = true
			}
		}
	}
}

// step returns the records of one batch.
func (m *model) step() []byte {
	i := m.IntN(len(m.sessions))
	s := m.sessions[i]
	if s == nil {
		m.sessions[i] = m.newQueue(fmt.Sprint("c", i))
		return m.open(m.sessions[i])
	}
	queues := m.queues()
	q := queues[m.IntN(len(queues))]
	switch n := m.IntN(100); {
	case n < 30:
		return m.publish(queues)
	case n < 50 && len(s.window) > 0:
		return m.complete(s)
	case n < 58:
		return m.open(s)
	case n < 66:
		unsent := s.next - min(s.next, shard.Serial(m.IntN(8)))
		m.detach(s, unsent)
		return shard.Detach{Session: s.id, Unsent: unsent}.Append(nil)
	case n < 88 && s.member:
		return m.take(s)
	case n < 88:
		if s.member = true; m.group == nil {
			m.group = m.newQueue(groupName)
		}
		return shard.Subscribe{Session: s.id, Options: 2, Group: m.group.id, Filter: groupName}.Append(nil)
	case n < 91:
		m.leave(s)
		return shard.Unsubscribe{Session: s.id, Filter: groupName}.Append(nil)
	case n < 94:
		keep := m.IntN(1 + len(q.waiting))
		for len(q.waiting) > 1 && len(q.waiting)+len(q.window) > keep {
			q.pop()
		}
		return shard.Evict{Queue: q.id, Keep: store.Depth{Messages: int64(keep), Bytes: 1 << 40}}.Append(nil)
	case n < 97:
		before := clock.Time(m.Int64N(int64(1 + m.now)))
		for len(q.waiting) > 0 && q.waiting[0].Stale(m.now, before) {
			q.pop()
		}
		return shard.Expire{Queue: q.id, Now: m.now, Before: before}.Append(nil)
	case n < 98:
		q.waiting, q.head = nil, q.head+len(q.waiting)
		return shard.Purge{Queue: q.id}.Append(nil)
	}
	m.detach(s, shard.AllSent)
	m.leave(s)
	m.sessions[i] = nil
	return shard.End{Session: s.id}.Append(nil)
}

func (m *model) open(s *modelQueue) []byte {
	s.limit, s.resend = 1+m.IntN(4+m.burst), s.next
	s.refill()
	return shard.Open{Session: s.id, Durable: true, Window: s.limit, ClientID: s.name}.Append(nil)
}

// publish sends each message of a burst to some queues, so that bodies which are
// logged together have different fates.
func (m *model) publish(queues []*modelQueue) (records []byte) {
	lifetime := clock.Time(m.IntN(2) * m.IntN(10*m.burst))
	for range 1 + m.IntN(m.burst) {
		m.now++
		it := item{Stamp: store.Stamp{At: m.now}, length: 2 + m.Uint32N(300)}
		if lifetime > 0 && m.IntN(10) > 0 {
			it.Expires = m.now + lifetime
		}
		r := shard.Publish{Body: bodyOf(it.At, it.Expires, it.length)}
		for _, q := range queues {
			if m.IntN(3) > 0 {
				continue
			}
			it.QoS, it.subID = byte(1+m.IntN(2)), 0
			target := shard.Target{Queue: q.id, QoS: it.QoS}
			if q != m.group && m.IntN(2) == 0 {
				it.subID = byte(1 + m.IntN(2))
				target.SubIDs = packet.Props{0x0B, it.subID}
			}
			r.Targets, q.waiting = append(r.Targets, target), append(q.waiting, it)
			if q.refill(); len(q.waiting) == 0 {
				q.head-- // it never waited
			}
		}
		records = r.Append(records)
	}
	return records
}

func (m *model) complete(s *modelQueue) []byte {
	first, count := s.window[m.IntN(2)%len(s.window)].serial, 1+m.IntN(2*m.burst)
	s.window = slices.DeleteFunc(s.window, func(it item) bool {
		done := first <= it.serial && it.serial < first+shard.Serial(count)
		if done {
			delete(s.lent, it.serial)
		}
		return done
	})
	s.refill()
	return shard.Complete{Session: s.id, First: first, Count: uint16(count)}.Append(nil)
}

func (m *model) take(s *modelQueue) []byte {
	count := 1 + m.IntN(m.burst)
	for range count {
		if len(m.group.waiting) > 0 && s.limit > 0 && (len(s.window) < s.limit || len(s.lent) == 0) {
			s.lent[s.next] = m.group.id
			s.admit(m.group.pop())
		}
	}
	return shard.Take{Group: m.group.id, Session: s.id, Count: count}.Append(nil)
}

func (m *model) detach(s *modelQueue, unsent shard.Serial) {
	if s.limit == 0 {
		return
	}
	window := s.window
	s.limit, s.window = 0, nil
	for _, it := range slices.Backward(window) {
		switch sent := it.serial < max(unsent, s.resend); {
		case m.group != nil && s.lent[it.serial] == m.group.id && (!sent || it.QoS < 2):
			m.group.pushFront(it)
		case !sent:
			s.pushFront(it)
		default:
			s.window = append([]item{it}, s.window...)
			continue
		}
		delete(s.lent, it.serial)
	}
}

func (m *model) leave(s *modelQueue) {
	if s.member = false; !slices.ContainsFunc(m.queues(), func(q *modelQueue) bool { return q.member }) {
		m.group = nil
	}
}
