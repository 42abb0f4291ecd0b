package monitoring

import (
	"regexp"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Nobody reads the message, so only the scrub can find it.
func TestSingleBrokerShowsWhatItsScrubFinds(t *testing.T) {
	t.Parallel()
	b, jobs := rig.Serve(t), rig.Numbered("jobs", 1, 256)
	expectStatus := func(patterns ...string) {
		t.Helper()
		status := b.Command("status")
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + pattern).MatchString(status) {
				t.Errorf("want %s in:\n%s", pattern, status)
			}
		}
	}
	b.Connect(rig.Persistent("worker")).Subscribe("jobs", 1).Leave()
	rig.Must(t, b.Connect(rig.Clean("boss")).Publish(10, jobs))
	rig.Await(t, "a pass", func() bool { return b.Metric("holdfast_scrub_last_pass_timestamp_seconds") > 0 })
	expectStatus(`^Scrub +last pass \d+s ago; no damage found$`)

	b.Stop()
	b.Flip(jobs(5).Payload)
	b.Start()
	b.AwaitMetric("holdfast_lost_messages", 1)
	if lost := b.Metric("holdfast_faults", "lost"); lost != 1 {
		t.Errorf("holdfast_faults has %d of the kind lost", lost)
	}
	expectStatus(`^Scrub .*; 1 lost$`, `^LOST FROM .*\nworker +1 +\d{4}-`, `^Fault on the broker \(lost\): .*"worker"\nRemedy: .`)
}
