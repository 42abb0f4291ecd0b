package bench

import (
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// A closed loop would send one message into this pause, and time only that one.
func TestAnOpenLoopCountsAPauseInAllThatItDelays(t *testing.T) {
	const pause = 400 * time.Millisecond
	cfg := small(t, "durable")
	cfg.OpenLoop, cfg.Rate, cfg.InFlight = true, 1000, 1
	tamper(t, &cfg, func(n int, p *packet.Publish) []packet.Packet {
		if n == 1 {
			time.Sleep(pause)
		}
		return pass(p)
	})
	r := runClean(t, cfg)
	if due := uint64(cfg.Duration.Seconds() * float64(cfg.Rate)); r.Checked < due {
		t.Errorf("%d messages arrived of the %d that were due", r.Checked, due)
	}
	if least := float64((pause - cfg.Duration).Microseconds()); r.Latency.P90 < least || r.Lag.P90 < least {
		t.Errorf("latency is %v, and lag %v; want both p90s above %s", r.Latency, r.Lag, Micros(least))
	}
}

func TestAnOpenLoopNeedsATimetable(t *testing.T) {
	for _, c := range []struct {
		scenario string
		rate     int
		want     string
	}{{"durable", 0, "without a rate"}, {"backlog", 10, "choose a scenario"}, {"idle", 10, "choose a scenario"}} {
		shape, _ := Scenario(c.scenario)
		shape.OpenLoop, shape.Rate = true, c.rate
		_, err := Run(t.Context(), Config{Shape: shape, Duration: time.Second})
		wantError(t, err, c.want)
	}
}
