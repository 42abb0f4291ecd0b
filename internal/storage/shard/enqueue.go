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
func (a *Applier) applyPublishes(d *store.Decoder, end store.Position) {
	for more := true; more; more = d.Take(typePublish) {
		a.applyPublish(d, end)
	}
	a.settle()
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

// aim makes sure that the run is for a queue, and reports whether that exists.
func (a *Applier) aim(id ID) bool {
	run := &a.run
	if run.queue != nil && run.queue.id == id {
		return true
	}
	a.settle()
	run.saver = a.state.queue(id)
	if run.saver != nil {
		run.queue = run.saver.base()
		run.session, _ = run.saver.(*Session)
	}
	return run.queue != nil
}

// settle ends the run.
func (a *Applier) settle() {
	run := &a.run
	a.memory.Settle()
	if q := run.queue; q != nil {
		a.state.touch(run.saver)
		q.watcher.Arrived(run.added)
		if run.ready {
			q.watcher.Wake()
		}
	}
	*run = arrivals{}
}

// applyPublish applies one Publish, in a batch that ends at a position of the log.
func (a *Applier) applyPublish(d *store.Decoder, end store.Position) {
	r, pos, rest := &a.publish, end-store.Position(d.Len()), d.Peek()
	if blobLen := r.decode(d); d.Err() == nil {
		entry := store.EntryOf(&r.Body)
		if disk := a.state.disk; disk != nil {
			disk.Locate(&entry, pos, rest[:blobLen])
		}
		a.enqueue(r, &entry)
	}
	r.Body = store.Body{}
}

// enqueue gives each target of a Publish a copy of its entry.
func (a *Applier) enqueue(r *Publish, e *store.Entry) {
	s, run := a.state, &a.run
	var msg *store.Message // ours: a queue that spills releases its own
	for i := range r.Targets {
		t := &r.Targets[i]
		if !a.aim(t.Queue) {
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
		if s.disk == nil || (session == nil || session.attached) && !q.home.standby.Load() && a.mayCache(q, e.Len) {
			if msg == nil {
				msg = a.newMessage(&r.Body)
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

func (a *Applier) newMessage(body *store.Body) *store.Message {
	msg := a.memory.New(body, 1)
	if a.state.disk == nil { // the queue looks at what is free, to see whether it must spill
		a.memory.Settle()
	}
	return msg
}

func (a *Applier) mayCache(q *Queue, size uint32) bool {
	depth := q.waiting.Depth()
	return depth.Messages < cachedMessages && depth.Bytes < cachedBytes && a.memory.Free()-int64(size) > a.state.mem.Limit/2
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
