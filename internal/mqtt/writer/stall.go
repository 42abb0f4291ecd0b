package writer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Progress is measured in bytes, and every message is worth messageWorth beside those of a
// large payload. So it takes neither many messages over a slow link, nor many bytes of
// small ones.
const (
	messageWorth = 64 << 10

	// stallShare is the part of its backlog that a subscriber must take in each time-out.
	stallShare = 50

	// A backlog can be so deep that no consumer could take a share of it. One is steady
	// all the same at steadyRate messages a second, if that is at least minSteady.
	steadyRate = 2
	minSteady  = 16
)

// progressDue returns what a subscriber that others wait for must take within a time-out.
func progressDue(backlog store.Depth, timeout time.Duration) int64 {
	share := (backlog.Messages + backlog.Bytes/messageWorth) / stallShare
	steady := max(steadyRate*int64(timeout/time.Second), minSteady)
	return max(min(share, steady), 1) * messageWorth
}

// stallWatch times a subscriber that others wait for. It is safe for concurrent use.
type stallWatch struct {
	progress atomic.Int64 // since it connected

	mu    sync.Mutex // a leaf
	since clock.Time // zero unless it is being timed
	goal  int64      // the progress at which its time starts again
}

// stalled reports whether the subscriber has let a time-out pass without taking what was due.
func (s *stallWatch) stalled(now clock.Time, timeout time.Duration, backlog store.Depth) bool {
	progress := s.progress.Load()
	goal := progress + progressDue(backlog, timeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since == 0 || progress >= s.goal {
		s.since = now
		s.goal = goal
	}
	s.goal = min(s.goal, goal) // a purge or an expiry may have left less to take
	return now > s.since.Add(timeout)
}

// Took counts messages that the subscriber is done with. It takes no lock.
func (w *Writer) Took(n int) { w.stall.progress.Add(int64(n) * messageWorth) }

// Excuse says that it is the broker that keeps the subscriber from taking more. That stops its
// clock, unless it has stored deliveries to answer.
func (l *Locked) Excuse() {
	if l.flights.own.Len() > 0 {
		return
	}
	for i := range l.flights.others.Len() {
		if l.flights.others.At(i).Source != Unstored {
			return
		}
	}
	l.stall.mu.Lock()
	defer l.stall.mu.Unlock()
	l.stall.since = 0
}

// ErrStalled ends a connection that others have waited for too long.
var ErrStalled = packet.Errorf(packet.QuotaExceeded, "its queue held others back, and it took too little of it in queues.stall_timeout")

// HoldsBack notes that others wait for the subscriber, which has some stored messages beside
// its backlog, and ends its connection if it has taken too little for too long. It reports false
// if there is nothing to take.
func (w *Writer) HoldsBack(t *turn.Turn, stored store.Depth) bool {
	backlog := w.FullDepth().Plus(stored)
	if backlog == (store.Depth{}) {
		return false
	}
	if w.stall.stalled(t.Now, w.shared.StallTimeout, backlog) && w.conn.Kick(t, ErrStalled) {
		t.Counts.Add(tally.StallDisconnects, 1)
	}
	return true
}
