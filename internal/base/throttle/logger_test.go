package throttle

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoggerCountsWhatItSuppresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := Logger(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})))
		for range 25 {
			log.With("k", "v").Warn("flood")
			log.Debug("detail")
		}
		log.Warn("other")
		time.Sleep(loggerPace.Period)
		log.Warn("flood")
		for text, want := range map[string]int{"msg=flood": 11, "msg=detail": 25, "msg=other": 1, "suppressed=15": 1} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%d lines with %q, want %d", got, text, want)
			}
		}
	})
}
