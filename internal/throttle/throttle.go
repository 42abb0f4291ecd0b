// Package throttle keeps clients from flooding the log.
package throttle

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	burst  = 10
	period = 10 * time.Second
)

// Logger returns a logger that passes on at most ten lines with the same message
// in ten seconds. The next line that passes counts the others as "suppressed".
// Debug lines all pass. Messages must be constants.
func Logger(log *slog.Logger) *slog.Logger {
	return slog.New(&handler{Handler: log.Handler(), tally: &tally{windows: map[string]*window{}}})
}

type handler struct {
	slog.Handler
	tally *tally
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level > slog.LevelDebug {
		suppressed, ok := h.tally.admit(r.Message, r.Time)
		if !ok {
			return nil
		}
		if suppressed > 0 {
			r = r.Clone()
			r.AddAttrs(slog.Int("suppressed", suppressed))
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{Handler: h.Handler.WithAttrs(attrs), tally: h.tally}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{Handler: h.Handler.WithGroup(name), tally: h.tally}
}

type tally struct {
	mu      sync.Mutex
	windows map[string]*window
}

type window struct {
	start time.Time
	lines int
}

func (t *tally) admit(message string, now time.Time) (suppressed int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.windows[message]
	if w == nil {
		w = &window{start: now}
		t.windows[message] = w
	}
	if now.Sub(w.start) >= period {
		suppressed = max(w.lines-burst, 0)
		*w = window{start: now}
	}
	w.lines++
	return suppressed, w.lines <= burst
}
