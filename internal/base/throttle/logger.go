package throttle

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

var loggerPace = Pace{Period: 10 * time.Second, Burst: 10}

// Logger returns a logger that passes on at most ten lines with the same message
// in ten seconds. The next line that passes counts the others as "suppressed".
// Debug lines all pass. Messages must be constants.
func Logger(log *slog.Logger) *slog.Logger {
	return slog.New(&handler{Handler: log.Handler(), tally: &tally{origin: time.Now(), lines: map[string]*Line{}}})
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
	origin time.Time

	mu    sync.Mutex
	lines map[string]*Line // by message
}

func (t *tally) admit(message string, now time.Time) (suppressed int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	line := t.lines[message]
	if line == nil {
		line = &Line{}
		t.lines[message] = line
	}
	if !line.Due(loggerPace, now.Sub(t.origin), "") {
		return 0, false
	}
	return line.TakeSuppressed(), true
}
