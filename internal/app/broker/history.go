package broker

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/ops"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
)

// history is the last few minutes of a broker's figures, for charts.
type history struct {
	hub   *hub.Hub
	local *commit.Local // nil without persistence

	mu      sync.Mutex
	samples []inspect.Sample // oldest first; each is immutable
	last    ops.Stats
	lastAt  time.Time
}

func startHistory(life *lifecycle, core *assembly.Core) *history {
	h := &history{hub: core.Hub, local: core.Local}
	life.repeat(inspect.SampleEvery/2, h.takeSample)
	return h
}

// takeSample is called at least twice in each step of the history, and adds one for each.
func (h *history) takeSample() {
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	step := now.Truncate(inspect.SampleEvery).UnixMilli()
	if step == h.lastAt.Truncate(inspect.SampleEvery).UnixMilli() {
		return
	}
	stats, last, lastAt := h.hub.Ops.Stats(), h.last, h.lastAt
	h.last, h.lastAt = stats, now
	if lastAt.IsZero() {
		return
	}
	rate := func(is, was uint64) float64 { return math.Ceil(100*float64(is-was)/now.Sub(lastAt).Seconds()) / 100 }
	s := inspect.Sample{
		Time:     step,
		Received: rate(stats.MessagesReceived, last.MessagesReceived), Sent: rate(stats.MessagesSent, last.MessagesSent),
		ReceivedBytes: rate(stats.BytesReceived, last.BytesReceived), SentBytes: rate(stats.BytesSent, last.BytesSent),
		Dropped:     map[string]float64{},
		Connections: stats.Connected, Sessions: stats.Sessions, Queued: stats.Queued, Retained: int64(stats.Retained),
		MemoryBytes: stats.QueueBytes,
	}
	for reason, n := range stats.Dropped {
		if was := last.Dropped[reason]; n > was {
			s.Dropped[reason] = rate(n, was)
		}
	}
	if h.local != nil {
		s.StoreBytes, _ = h.local.Usage()
	}
	ahead := len(inspect.Since(h.samples, step-1)) // if the clock has been set back
	h.samples = append(h.samples[:len(h.samples)-ahead], s)
	h.samples = h.samples[max(len(h.samples)-inspect.MaxSamples, 0):]
}

func (h *history) since(after int64) []inspect.Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(inspect.Since(h.samples, after))
}
