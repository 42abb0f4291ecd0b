package survey

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// History has one connection in each of the last ten steps.
func (n *node) History(_ context.Context, after int64) (samples []inspect.Sample) {
	for i := range time.Duration(10) {
		at := time.Now().Truncate(inspect.SampleEvery).Add((i - 9) * inspect.SampleEvery)
		samples = append(samples, inspect.Sample{Time: at.UnixMilli(), Connections: 1, Retained: 7, Dropped: map[string]float64{"full": 2}})
	}
	return inspect.Since(samples, after)
}

func TestHistorySumsTheStepsThatAllHaveHadTimeFor(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		now := time.Now().UnixMilli()
		samples := c.History(t.Context(), now-8000)
		if len(samples) != 2 || slices.ContainsFunc(samples, func(s inspect.Sample) bool {
			return s.Connections != 3 || s.Retained != 7 || s.Dropped["full"] != 6 || s.Time > now-4000
		}) {
			t.Errorf("at %d: %+v", now, samples)
		}

		const behind = 3_600_000 // the caller's clock
		if got := historyFor(t.Context(), c.nodes["b"], now-behind-2000, now-behind+300); len(got) != 1 || got[0].Time != now-behind {
			t.Errorf("for a node that is an hour behind: %+v", got)
		}
	})
}
