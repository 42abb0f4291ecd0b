package shard

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Queue is what sessions and groups have in common.
type Queue struct {
	id      ID
	name    string
	watcher Watcher

	// Its depth, waiting and in flight, for those who take no lock.
	messages, bytes         atomic.Int64
	deadMessages, deadBytes atomic.Int64

	home    *shard
	mu      *sync.Mutex // its shard's
	waiting fifo
	barrier Barrier      // among those
	dead    *deadLetters // nil until it has had one
	flight  store.Depth  // of a session's window

	listed atomic.Bool // among its shard's occupied queues

	// For checkpoints, and so the applying goroutine's alone.
	dirty, saved, ended bool
	savedAside          bool // it has a key of that kind
}

func (s *State) initQueue(q *Queue, id ID, name string) {
	q.id, q.name, q.home, q.mu = id, name, s.byID(id), &s.byID(id).mu
	q.waiting = s.newFIFO(q, id)
	s.sawID(id)
}

// ID returns the number by which records name the queue.
func (q *Queue) ID() ID { return q.id }

// Name returns a session's client id, or a group's whole filter.
func (q *Queue) Name() string { return q.name }

// Watcher returns what the [Feed] gave for the queue.
func (q *Queue) Watcher() Watcher { return q.watcher }

// Depth returns what the queue holds, waiting or in flight.
func (q *Queue) Depth() store.Depth {
	return store.Depth{Messages: q.messages.Load(), Bytes: q.bytes.Load()}
}

// Front describes the first entry that waits, if one does.
func (q *Queue) Front() (front store.Stamp, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.count() == 0 {
		return store.Stamp{}, false
	}
	return q.waiting.Front(), true
}

// Stale reports whether an [Expire] would drop anything.
func (q *Queue) Stale(now clock.Moment, before clock.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.firstStale(now, before) != nil
}

// Waiting returns the number of entries that are not yet in flight.
func (q *Queue) Waiting() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count()
}

// Browse is [store.Queue.Browse] for the entries that wait.
func (q *Queue) Browse(c *store.Cursor, dst []store.Entry) ([]store.Entry, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting.Browse(c, dst)
}

func (q *Queue) count() int { return q.waiting.count() }

func (q *Queue) base() *Queue { return q }

// Queues appends the sessions and groups of one shard to dst.
func (s *State) Queues(shard int, dst []*Queue) []*Queue {
	sh := &s.shards[shard]
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for _, session := range sh.sessions {
		dst = append(dst, &session.Queue)
	}
	for _, g := range sh.groups {
		dst = append(dst, &g.Queue)
	}
	return dst
}

// queue returns the session or group of an id, or nil.
func (s *State) queue(id ID) saver {
	sh := s.byID(id)
	if session := sh.sessions[id]; session != nil {
		return session
	}
	if g := sh.groups[id]; g != nil {
		return g
	}
	return nil
}

// touch must follow every change to a session or group.
func (s *State) touch(changed saver) {
	q := changed.base()
	if depth := q.waiting.Depth().Plus(q.flight); depth != q.Depth() {
		q.home.queued.Add(depth.Messages - q.messages.Swap(depth.Messages))
		q.home.queuedBytes.Add(depth.Bytes - q.bytes.Swap(depth.Bytes))
	}
	if session, ok := changed.(*Session); ok {
		s.reckon(session)
	}
	if q.dead != nil {
		q.countDead()
	}
	q.listIfOccupied()
	if !q.dirty && s.disk != nil {
		q.home.changed.addQueue(changed)
		s.disk.QueueChanged()
	}
}

// drop forgets an entry that has left its queue for good.
func (s *State) drop(e *store.Entry) {
	if s.disk != nil {
		s.disk.Drop(e)
	} else {
		s.mem.Release(e.Msg)
	}
}

// Loss is why messages left a queue undelivered.
type Loss int

// The kinds of loss.
const (
	Ended Loss = iota
	Expired
	Evicted
	Purged
	Overflowed // they came when it was at their [Target.Limit]
)

// clear drops one sequence of a queue.
func (s *State) clear(cleared saver, f *fifo, why Loss) {
	q := cleared.base()
	q.mu.Lock()
	n := f.count()
	q.clearing(f)
	f.Clear()
	q.mu.Unlock()
	s.touch(cleared)
	q.watcher.Lost(why, n)
}

// clearEnded drops all that waits, or is set aside, in a queue that has ended.
func (s *State) clearEnded(ended saver) {
	s.clear(ended, &ended.base().waiting, Ended)
	s.clearDead(ended, Ended)
}

// maxTrim is the most entries that one record drops one by one.
const maxTrim = 4096

// trim drops the first entry of whichever sequence of a queue next names, until that is nil.
func (s *State) trim(id ID, why Loss, next func(*Queue) *fifo) {
	trimmed := s.queue(id)
	if trimmed == nil {
		return
	}
	q, n := trimmed.base(), 0
	q.mu.Lock()
	for ; n < maxTrim; n++ {
		f := next(q)
		if f == nil {
			break
		}
		e := q.pop(f)
		s.drop(&e)
	}
	q.mu.Unlock()
	if n > 0 {
		s.touch(trimmed)
		q.watcher.Lost(why, n)
	}
}

// held returns all that counts against the queue's limits. It is for the applying goroutine.
func (q *Queue) held() store.Depth { return q.waiting.Depth().Plus(q.flight).Plus(q.deadDepth()) }

// AtLimit reports whether a queue of some depth may not have more. It may always have one message.
func AtLimit(depth, more, limit store.Depth) bool {
	return depth.Messages+more.Messages > 1 && depth.Plus(more).Exceeds(limit)
}

func (s *State) evict(r Evict) {
	s.trim(r.Queue, Evicted, func(q *Queue) *fifo {
		if !q.held().Exceeds(r.Keep) {
			return nil
		}
		if dead := q.oldestDead(); dead != nil || q.count() <= 1 {
			return dead
		}
		return &q.waiting
	})
}

func (s *State) expire(r Expire) {
	now := clock.Moment{Now: r.Now, Downtime: &s.downtimeInForce().Downtime}
	s.trim(r.Queue, Expired, func(q *Queue) *fifo { return q.firstStale(now, r.Before) })
}

func (q *Queue) firstStale(now clock.Moment, before clock.Time) *fifo {
	for _, f := range q.fifos {
		if f.count() > 0 && f.Front().StaleAt(now, before) {
			return f
		}
	}
	return nil
}

func (s *State) purge(id ID) {
	if q := s.queue(id); q != nil {
		s.clear(q, &q.base().waiting, Purged)
	}
}
