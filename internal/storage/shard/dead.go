package shard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A dead letter is a message that could not be delivered, and has been set aside. It
// belongs to the queue that it came from, and is an entry like any other, so setting it
// aside or retrying it moves no body.
//
// Each reason has a sequence of its own. When one cause goes away, its messages can then
// be retried in order, and the others left unread.

// Reason is why a message was set aside. Its values are stored.
type Reason byte

// The reasons.
const (
	ReadDenied Reason = iota + 1 // its reader has lost the right to the topic
	TooLarge                     // for every member of a group, or for a remote
	Refused                      // its consumer answered with an error
	Unmapped                     // no topic of its bridge covers it
	Poison                       // its consumer fails on it, and not on others
	Damaged                      // its body cannot be read
	ByOperator
	Abandoned // a member's session ended with it in flight at QoS 2

	reasonLimit
)

var reasonNames = [reasonLimit]string{
	ReadDenied: "read_denied",
	TooLarge:   "too_large",
	Refused:    "refused",
	Unmapped:   "unmapped",
	Poison:     "poison",
	Damaged:    "damaged",
	ByOperator: "operator",
	Abandoned:  "abandoned",
}

// String returns the name by which an operator knows it.
func (r Reason) String() string { return reasonNames[r] }

// Reasons yields each, in order.
func Reasons(yield func(Reason) bool) {
	for r := ReadDenied; r < reasonLimit; r++ {
		if !yield(r) {
			return
		}
	}
}

// PerReason has a count for each [Reason].
type PerReason [reasonLimit]int64

// Sum adds them up.
func (p *PerReason) Sum() (sum int64) {
	for _, n := range p {
		sum += n
	}
	return sum
}

// reasonShift places a reason in the id of its sequence, above any queue's.
const reasonShift = 56

func (id ID) with(reason Reason) ID { return id | ID(reason)<<reasonShift }

func (id ID) split() (ID, Reason) { return id & (1<<reasonShift - 1), Reason(id >> reasonShift) }

// deadLetters has a sequence for each reason that a queue has met.
type deadLetters [reasonLimit]*fifo

// deadFIFOs yields those, in order of reason.
func (q *Queue) deadFIFOs(yield func(Reason, *fifo) bool) {
	if q.dead == nil {
		return
	}
	for reason, f := range q.dead {
		if f != nil && !yield(Reason(reason), f) {
			return
		}
	}
}

// fifos yields every sequence of the queue. What waits comes first, with no reason.
func (q *Queue) fifos(yield func(Reason, *fifo) bool) {
	if yield(0, &q.waiting) {
		q.deadFIFOs(yield)
	}
}

// fifoFor returns the sequence of a reason, making it if need be. The shard is locked.
func (s *State) fifoFor(q *Queue, reason Reason) *fifo {
	if reason == 0 {
		return &q.waiting
	}
	if q.dead == nil {
		q.dead = new(deadLetters)
	}
	if q.dead[reason] == nil {
		q.dead[reason] = new(s.newFIFO(q, q.id.with(reason)))
	}
	return q.dead[reason]
}

func (q *Queue) deadDepth() (depth store.Depth) {
	for _, f := range q.deadFIFOs {
		depth = depth.Plus(f.Depth())
	}
	return depth
}

// countDead follows a change to a queue that has had dead letters.
func (q *Queue) countDead() {
	dead := q.deadDepth()
	before := q.deadMessages.Swap(dead.Messages)
	q.deadBytes.Store(dead.Bytes)
	q.home.deadLetters.Add(dead.Messages - before)
	if (before > 0) == (dead.Messages > 0) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if dead.Messages > 0 {
		q.home.withDead[q.id] = q
	} else {
		delete(q.home.withDead, q.id)
	}
}

// WithDeadLetters returns the queues of a shard that have some, in order of id.
func (s *State) WithDeadLetters(shard int) []*Queue {
	sh := &s.shards[shard]
	sh.mu.Lock()
	queues := slices.Collect(maps.Values(sh.withDead))
	sh.mu.Unlock()
	slices.SortFunc(queues, func(a, b *Queue) int { return cmp.Compare(a.id, b.id) })
	return queues
}

// DeadLetters returns how much the queue has set aside. It is no part of [Queue.Depth].
func (q *Queue) DeadLetters() store.Depth {
	return store.Depth{Messages: q.deadMessages.Load(), Bytes: q.deadBytes.Load()}
}

// DeadByReason counts the queue's dead letters.
func (q *Queue) DeadByReason() (counts PerReason) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for reason, f := range q.deadFIFOs {
		counts[reason] = f.Depth().Messages
	}
	return counts
}

// BrowseDead is [Queue.Browse] for the dead letters of one reason.
func (q *Queue) BrowseDead(reason Reason, c *store.Cursor, dst []store.Entry) ([]store.Entry, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dead == nil || q.dead[reason] == nil {
		c.Done = true
		return dst, nil
	}
	return q.dead[reason].Browse(c, dst)
}

// Gaps counts the entries that have been taken from the middle of the queue, or of its dead
// letters, and that the front has yet to pass. See [MaxGaps].
func (q *Queue) Gaps() (waiting, dead int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, f := range q.deadFIFOs {
		dead += len(f.gapPositions())
	}
	return len(q.waiting.gapPositions()), dead
}

// DeadLetters returns how many there are in the shards that this node serves.
func (s *State) DeadLetters() (n int64) {
	for i := range s.shards {
		if sh := &s.shards[i]; !sh.standby.Load() {
			n += sh.deadLetters.Load()
		}
	}
	return n
}

// share returns a pointer to some attempts. A run of entries that fare alike gets one.
func (sh *shard) share(a store.Attempts) *store.Attempts {
	if a == (store.Attempts{}) {
		return nil
	}
	if sh.lastAttempts == nil || *sh.lastAttempts != a {
		sh.lastAttempts = new(a)
	}
	return sh.lastAttempts
}

// requeue returns an entry that can join the back of a sequence, in place of one that was
// popped.
func (s *State) requeue(e store.Entry) store.Entry {
	if s.disk == nil {
		return e
	}
	return s.disk.Requeue(e)
}

// bury makes a dead letter of an entry that has left its queue.
func (s *State) bury(owner saver, e store.Entry, reason Reason, at clock.Time, detail string) {
	q, before := owner.base(), e.Tried()
	e = s.requeue(e)
	e.Attempts = q.home.share(store.Attempts{Tries: before.Tries, SetAside: at, Detail: detail})
	q.mu.Lock()
	if f := s.fifoFor(q, reason); Reason(before.Offered) == reason {
		f.PushFront(e)
	} else {
		f.Push(e)
	}
	q.mu.Unlock()
	s.touch(owner)
	q.watcher.SetAside(reason, Reason(before.Offered))
}

func (s *State) setAside(r SetAside) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	i, ok := session.find(r.Serial)
	if !ok {
		return
	}
	if session.window.At(i).Released {
		if r.Answered { // it was set aside as its refusal came, and no PUBREL follows one
			s.complete(Complete{Session: r.Session, First: r.Serial, Count: 1})
		}
		return
	}
	session.mu.Lock()
	d := *session.window.At(i)
	if r.Begun && d.QoS == 2 {
		// The client may hold its packet id, and would take the next with that for a repeat.
		session.window.At(i).Released = true
		d.Entry = d.Copy()
		s.mem.Hold(d.Msg)
	} else {
		session.remove(i)
	}
	session.mu.Unlock()
	if tried := d.Tried(); r.Answered {
		tried.Tries++
		d.Attempts = &tried
	}
	var owner saver = session
	if g := s.group(d.group); g != nil {
		owner, d.Entry = g, d.asLent()
	} else if g := session.seatedIn(); g != nil { // no operator sees a seat
		owner, d.SubIDs = g, nil
	}
	s.bury(owner, d.Entry, r.Reason, r.At, r.Detail)
	s.freed(session)
	if r.Begun {
		session.watcher.Wake()
	}
}

// seatedIn returns the group of a seat, or nil if that has ended or the session is no seat.
func (s *Session) seatedIn() *Group {
	filter, _, isSeat := strings.Cut(s.name, "\x00")
	if !isSeat {
		return nil
	}
	return s.home.named[filter]
}

// abandon leaves to their groups the QoS 2 deliveries that a session takes to its end. It may
// have had them, so they go to no other member [MQTT-4.8.2-5] unless an operator says so.
func (s *State) abandon(session *Session) {
	for i := 0; i < session.window.Len(); {
		d := session.window.At(i)
		if d.Released || s.group(d.group) == nil {
			i++
			continue
		}
		s.needFormat(2)
		s.setAside(SetAside{Session: session.id, Serial: d.Serial, Reason: Abandoned, At: max(session.detachedAt, d.At)})
	}
}

func (s *State) setAsideAt(r SetAsideAt) {
	owner := s.queue(r.Queue)
	if owner == nil {
		return
	}
	if session := s.session(r.Queue); session != nil {
		if r.Position < int64(session.window.Len()) {
			serial := session.window.At(int(r.Position)).Serial
			s.setAside(SetAside{Session: r.Queue, Serial: serial, Reason: ByOperator, Begun: true, At: r.At})
			return
		}
		r.Position -= int64(session.window.Len())
	}
	q := owner.base()
	if r.Position >= int64(q.count()) {
		return
	}
	q.mu.Lock()
	e, ok := s.takeAt(q, &q.waiting, r.Position)
	q.mu.Unlock()
	if ok {
		s.bury(owner, e, ByOperator, r.At, "")
	}
}

func (s *State) retry(r Retry) {
	owner := s.queue(r.Queue)
	if owner == nil {
		return
	}
	q := owner.base()
	var entries []store.Entry
	q.mu.Lock()
	for reason, f := range q.deadFIFOs {
		for n := r.Counts[reason]; n > 0 && f.count() > 0 && len(entries) < MaxRetry; n-- {
			e, offered := q.pop(f), Reason(0)
			if r.Offer {
				offered = reason
			}
			entries = append(entries, s.exhume(q, e, offered))
		}
	}
	q.mu.Unlock()
	// Members of a group set messages aside in no order, and so may an operator. Within a
	// millisecond a body's place in the log tells, but replicas do not agree on those.
	slices.SortStableFunc(entries, func(a, b store.Entry) int {
		if a.At != b.At || s.replicated() {
			return cmp.Compare(a.At, b.At)
		}
		return cmp.Compare(a.ID, b.ID)
	})
	s.revive(owner, entries)
}

func (s *State) retryAt(r RetryAt) {
	owner := s.queue(r.Queue)
	if owner == nil {
		return
	}
	q := owner.base()
	for _, f := range q.deadFIFOs {
		if n := int64(f.count()); r.Position >= n {
			r.Position -= n
			continue
		}
		q.mu.Lock()
		e, ok := s.takeAt(q, f, r.Position)
		q.mu.Unlock()
		if ok {
			s.revive(owner, []store.Entry{s.exhume(q, e, 0)})
		}
		return
	}
}

// exhume is the reverse of bury. The message keeps its count of tries, and nothing is
// held against it.
func (s *State) exhume(q *Queue, e store.Entry, offered Reason) store.Entry {
	e = s.requeue(e)
	e.Attempts = q.home.share(store.Attempts{Tries: e.Tried().Tries, Offered: byte(offered)})
	return e
}

// revive puts entries at the back of a queue.
func (s *State) revive(owner saver, entries []store.Entry) {
	q := owner.base()
	q.mu.Lock()
	for _, e := range entries {
		q.pushBack(e)
	}
	if session, ok := owner.(*Session); ok {
		session.refill()
	}
	q.mu.Unlock()
	s.touch(owner)
	q.watcher.Retried(len(entries))
	q.watcher.Wake()
}

// clearDead drops all the dead letters of a queue.
func (s *State) clearDead(owner saver, why Loss) {
	for _, f := range owner.base().deadFIFOs {
		s.clear(owner, f, why)
	}
}

// oldestDead returns the sequence whose first dead letter was published first, or nil.
func (q *Queue) oldestDead() (oldest *fifo) {
	for _, f := range q.deadFIFOs {
		if f.count() > 0 && (oldest == nil || f.Front().At < oldest.Front().At) {
			oldest = f
		}
	}
	return oldest
}
