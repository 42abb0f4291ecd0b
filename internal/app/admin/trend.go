package admin

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// A queue's growth is worked out from the answers that have shown it, so that queues which
// nobody looks at cost nothing.
const (
	// trendSpan is how long a depth is compared with, after the next has been noted.
	trendSpan = 15 * time.Second
	// trendLapses is how long the depths of a queue that is not shown are kept.
	trendLapses = 2 * time.Minute
	// maxTrendBytes bounds their ids and figures. Further queues have no trend.
	maxTrendBytes = 4 << 20
	trendBytes    = 128
)

type depthAt struct {
	messages int64
	at       time.Time
}

type trends struct {
	mu    sync.Mutex
	byID  map[string][2]depthAt // the older first
	bytes int
	swept time.Time
}

func (t *trends) note(q inspect.Queue, now time.Time) (trend Trend) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep(now)
	latest := depthAt{q.Messages, now}
	seen, known := t.byID[q.ClientID]
	switch size := len(q.ClientID) + trendBytes; {
	case !known && t.bytes+size > maxTrendBytes:
		return trend
	case !known:
		seen, t.bytes = [2]depthAt{latest, latest}, t.bytes+size
	case now.Sub(seen[1].at) >= trendSpan:
		seen = [2]depthAt{seen[1], latest}
	}
	t.byID[q.ClientID] = seen
	if elapsed := now.Sub(seen[0].at); elapsed >= time.Second {
		growth := float64(q.Messages-seen[0].messages) / elapsed.Seconds()
		if trend.Growth = new(math.Round(100*growth) / 100); growth < 0 && q.Messages > 0 {
			trend.SecondsToDrain = new(int64(math.Ceil(float64(q.Messages) / -growth)))
		}
	}
	return trend
}

func (t *trends) sweep(now time.Time) {
	if t.byID == nil {
		t.byID = map[string][2]depthAt{}
	}
	if now.Sub(t.swept) < trendSpan {
		return
	}
	t.swept = now
	maps.DeleteFunc(t.byID, func(id string, seen [2]depthAt) bool {
		lapsed := now.Sub(seen[1].at) > trendLapses
		if lapsed {
			t.bytes -= len(id) + trendBytes
		}
		return lapsed
	})
}

// forget keeps a purge from looking like a subscriber that catches up.
func (t *trends) forget(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.byID[id]; known {
		delete(t.byID, id)
		t.bytes -= len(id) + trendBytes
	}
}
