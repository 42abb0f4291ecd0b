package shard

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// NarrowWindow is the window that a session may always have.
const NarrowWindow = 16

// Limit changes the window that an [Open] gave an attached session. What is in it stays.
type Limit struct {
	Session ID
	Window  int
}

// Append encodes the record.
func (r Limit) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeLimit, uint64(r.Session), uint64(r.Window))
}

// Bar keeps what is queued for a session from now on out of its window, until a Bar that
// is not Raised. What waits already is let through, and so is a target that is Sent, which
// is how the retained messages of a new subscription get ahead of anything newer.
type Bar struct {
	Session ID
	Raised  bool
}

// Append encodes the record.
func (r Bar) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeBar, uint64(r.Session), store.Bit(r.Raised))
}

// Barrier divides a queue into the entries that may leave and those that came after it was
// raised. It counts from the back, so it need not hear of what leaves or returns at the front.
type Barrier struct {
	Raised bool
	behind int64
}

// Pushing must come before an entry is put at the back of a queue that holds so many.
func (b *Barrier) Pushing(queued int64) {
	if b.Raised {
		b.behind = min(b.behind, queued) + 1
	}
}

// Ahead returns how many of a queue's entries may leave.
func (b *Barrier) Ahead(queued int64) int64 { return max(queued-b.behind, 0) }

// Barred reports whether a [Bar] is raised, and how many entries wait ahead of it.
func (s *Session) Barred() (raised bool, ahead int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.barrier.Raised, s.ahead()
}

// Limit returns the size of the session's window.
func (s *Session) Limit() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit
}

// NextSerial returns a serial that is after those of all the deliveries so far.
func (s *Session) NextSerial() Serial {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.next
}

func (q *Queue) ahead() int64 { return q.barrier.Ahead(int64(q.count())) }

// pushBack adds an entry to those that wait.
func (q *Queue) pushBack(e store.Entry) {
	if q.barrier.Raised {
		q.barrier.Pushing(int64(q.count()))
	}
	q.waiting.Push(e)
}

// gateShift leaves room in a session's stored gate for the largest window.
const gateShift = 16

// gate encodes the session's window and barrier. Without a barrier, it is the window alone.
func (s *Session) gate() uint64 {
	if !s.barrier.Raised {
		return uint64(s.limit)
	}
	return uint64(s.barrier.behind+1)<<gateShift | uint64(s.limit)
}

func (s *Session) loadGate(gate uint64) {
	s.limit = int(gate % (1 << gateShift))
	if barred := gate >> gateShift; barred > 0 {
		s.barrier = Barrier{Raised: true, behind: int64(barred - 1)}
	}
}

func (s *State) applyGate(kind uint64, d *store.Decoder) {
	s.needFormat(2)
	session, value := s.session(ID(d.Uint())), d.Uint()
	if kind == typeLimit && value > MaxWindow {
		d.Fail()
	}
	if session == nil || d.Err() != nil {
		return
	}
	session.mu.Lock()
	switch {
	case kind == typeBar && value == 0:
		session.barrier = Barrier{}
	case kind == typeBar:
		session.barrier.Raised = true
	case session.attached:
		session.limit = int(value)
	}
	admitted := session.refill()
	session.mu.Unlock()
	s.touch(session)
	if admitted {
		session.watcher.Wake()
	}
	session.WakeGroups()
}

// RoomForRetained returns how many retained messages may be put straight into the window
// now. That is none while those which it has come to so many bytes. A narrow window takes
// more than its size, or they would come one to a commit.
func (s *Session) RoomForRetained(bytes int64) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := max(s.limit, NarrowWindow)
	own, _, _ := s.occupied()
	if own >= size || s.window.Len()+size >= Lap {
		return 0
	}
	for i := range s.window.Len() {
		if d := s.window.At(i); d.Retain && !d.Borrowed() && !d.bypassed {
			bytes -= int64(d.Len)
		}
		if bytes <= 0 {
			return 0
		}
	}
	return size - own
}
