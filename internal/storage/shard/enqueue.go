package shard

import (
	"bytes"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// With a disk, a body is kept in memory too only for a queue that is this close
// to sending it. Any other reads it back from the log.
const (
	cachedMessages = 4096
	cachedBytes    = 2 * windowBytes
)

// applyPublishes applies a Publish whose type has been read, and those right behind it.
func (s *State) applyPublishes(d *store.Decoder, end store.Position) {
	var run arrivals
	for more := true; more; more = d.Take(typePublish) {
		s.applyPublish(d, end, &run)
	}
	s.settle(&run)
}

// arrivals is a run of entries for one queue. A publisher's burst often makes one, and
// the queue's counts and its watcher then hear of it once.
type arrivals struct {
	queue   *Queue
	session *Session // nil for a group
	saver   saver
	added   store.Depth
	ready   bool // some can be delivered
}

// aim makes sure that a run is for a queue, and reports whether that exists.
func (s *State) aim(run *arrivals, id ID) bool {
	if run.queue != nil && run.queue.id == id {
		return true
	}
	s.settle(run)
	if run.saver = s.queue(id); run.saver != nil {
		run.queue = run.saver.base()
		run.session, _ = run.saver.(*Session)
	}
	return run.queue != nil
}

// settle ends a run.
func (s *State) settle(run *arrivals) {
	if q := run.queue; q != nil {
		s.touch(run.saver)
		if q.watcher.Arrived(run.added); run.ready {
			q.watcher.Wake()
		}
	}
	*run = arrivals{}
}

// applyPublish applies one Publish, in a batch that ends at a position of the log.
func (s *State) applyPublish(d *store.Decoder, end store.Position, run *arrivals) {
	r, pos, rest := &s.publish, end-store.Position(d.Len()), d.Peek()
	if blobLen := r.decode(d); d.Err() == nil {
		entry := store.EntryOf(&r.Body)
		if s.disk != nil {
			s.disk.Locate(&entry, pos, rest[:blobLen])
		}
		s.enqueue(r, &entry, run)
	}
	r.Body = store.Body{}
}

// enqueue gives each target of a Publish a copy of its entry.
func (s *State) enqueue(r *Publish, e *store.Entry, run *arrivals) {
	var msg *store.Message // ours: a queue that spills releases its own
	for i := range r.Targets {
		t := &r.Targets[i]
		if !s.aim(run, t.Queue) {
			s.feed.Discarded(t.Queue)
			continue
		}
		q, session := run.queue, run.session
		if t.Limit.Messages > 0 && AtLimit(q.held(), store.Depth{Messages: 1, Bytes: int64(e.Len)}, t.Limit) {
			q.watcher.Lost(Overflowed, 1)
			continue
		}
		if t.Serial.IsEarly() {
			s.needFormat(2)
		}
		e.QoS, e.Retain, e.Msg, e.SubIDs = t.QoS, t.Retain, nil, nil
		e.SetAdopted(t.Adopted)
		if t.Adopted {
			s.needFormat(2)
		}
		if s.disk == nil || (session == nil || session.attached) && !q.home.standby.Load() && s.mayCache(q, e.Len) {
			if msg == nil {
				msg = s.mem.New(&r.Body, 1)
			}
			if e.Msg = msg; i < len(r.Targets)-1 {
				s.mem.Hold(msg)
			} else {
				msg = nil
			}
		}
		run.added.Add(e)
		q.mu.Lock()
		if session == nil {
			q.waiting.Push(*e)
		}
		run.ready = session == nil || session.push(e, t) || run.ready
		q.mu.Unlock()
	}
	s.mem.Release(msg)
}

func (s *State) mayCache(q *Queue, size uint32) bool {
	depth := q.waiting.Depth()
	return depth.Messages < cachedMessages && depth.Bytes < cachedBytes && s.mem.Free()-int64(size) > s.mem.Limit/2
}

// push adds an entry, and reports whether it went straight into the window.
func (s *Session) push(e *store.Entry, t *Target) (admitted bool) {
	if len(t.SubIDs) > 0 {
		if !bytes.Equal(t.SubIDs, s.lastSubIDs) {
			s.lastSubIDs = bytes.Clone(t.SubIDs)
		}
		e.SubIDs = s.lastSubIDs
	}
	d := Delivery{Entry: *e}
	if !t.Serial.IsEarly() {
		s.next = max(s.next, t.Serial)
	} else if _, inUse := s.find(t.Serial); !inUse { // it can be, where a repair has left out acknowledgements
		d.early = t.Serial.PacketID()
	}
	if admitted = t.Sent && s.window.Len() < Lap || s.admits() && s.count() == 0 && !s.barrier.Raised; admitted {
		s.admit(d)
	} else {
		s.pushBack(*e)
	}
	return admitted
}
