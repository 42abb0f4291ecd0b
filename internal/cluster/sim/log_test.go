package sim

import (
	"context"
	"fmt"
	"log/slog"
)

// logHandler puts a node's log in the trace. No fault of the simulation's is cause for
// an error there.
type logHandler struct{ *machine }

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.w.out != nil
}

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	if r.Level >= slog.LevelInfo { // A trace must change nothing.
		h.w.seen[r.Message]++
		h.w.spring()
	}
	if r.Message == "member left" || r.Message == "serving as a member of the cluster" { // which ends its last epoch
		h.w.lastExpulsion = h.w.stamp()
	}
	line := r.Message
	for a := range r.Attrs {
		if a.Equal(slog.Bool("whole", true)) {
			h.w.seen["whole partition"]++
		}
		if h.w.out != nil || r.Level >= slog.LevelError {
			line += fmt.Sprintf(" %s=%q", a.Key, a.Value)
		}
	}
	// A late hello from before an upgrade is refused, rightly. One that lasts leaves the run stuck.
	if h.w.trace(h.name, "%s", line); r.Level >= slog.LevelError && r.Message != "cannot be in a cluster with a peer" && !h.excuses(r.Message) &&
		(r.Message != haltMessage || !h.hasHalted) && !h.excusesRot(r.Message) {
		panic(violated(broken, "%s logs: %s", h.name, line))
	}
	return nil
}

func (h logHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h logHandler) WithGroup(string) slog.Handler      { return h }
