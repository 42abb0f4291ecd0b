package admin

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func TestTrend(t *testing.T) {
	var all trends
	for _, step := range []struct {
		second, messages int64
		growth, drain    string
	}{
		{0, 100, "null", "null"},
		{0, 100, "null", "null"},
		{2, 120, "10", "null"},
		{15, 400, "20", "null"},
		{30, 250, "-10", "25"}, // the growth before is forgotten
		{40, 0, "-16", "null"},
		{1000, 5, "null", "null"},
	} {
		got, _ := json.Marshal(all.note(inspect.Queue{ClientID: "q", Messages: step.messages}, time.Unix(step.second, 0)))
		if want := fmt.Sprintf(`{"growth_per_second":%s,"seconds_to_drain":%s}`, step.growth, step.drain); string(got) != want {
			t.Errorf("at %d s: %s, want %s", step.second, got, want)
		}
	}
	for i := range 2 * maxTrendBytes / trendBytes {
		all.note(inspect.Queue{ClientID: fmt.Sprint(i)}, time.Unix(1000, 0))
	}
	if n := len(all.byID); n > maxTrendBytes/trendBytes {
		t.Errorf("it keeps %d queues", n)
	}
}
