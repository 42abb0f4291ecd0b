package session

import (
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/store"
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
	mu    sync.Mutex // a leaf
	since clock.Time // zero unless it is being timed
	goal  int64      // the progress at which its time starts again
}

// stalled reports whether a subscriber, which has made some progress since it connected,
// has let a time-out pass without taking what was due.
func (w *stallWatch) stalled(now clock.Time, timeout time.Duration, progress int64, backlog store.Depth) bool {
	goal := progress + progressDue(backlog, timeout)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since == 0 || progress >= w.goal {
		w.since = now
		w.goal = goal
	}
	w.goal = min(w.goal, goal) // a purge or an expiry may have left less to take
	return now > w.since.Add(timeout)
}

// excuse stops the clock, when it is the broker that keeps the subscriber from taking more.
func (w *stallWatch) excuse() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.since = 0
}
