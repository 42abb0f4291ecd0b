//go:build linux

package disk

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestFlippedByteInQueuedBody(t *testing.T) {
	t.Parallel()
	for _, index := range []string{"disk", "memory"} {
		t.Run(index, func(t *testing.T) {
			t.Parallel()
			const n, victim = 1000, 500
			b, messages := rig.Serve(t, "persistence.index="+index), numbered("away")
			abandon(b)
			rig.Must(t, b.Connect(rig.Clean("feed")).Publish(n, messages))
			b.Stop() // with a checkpoint, so that the body is next read to be delivered
			segment, flipped := b.Flip(messages(victim).Payload)
			b.Start()

			sub := b.Connect(rig.Persistent("away"))
			rig.Must(t, sub.Receive(victim, messages))
			rig.Must(t, sub.Receive(n-victim-1, from(victim+1, messages)))
			expectNoMore(sub)
			b.AwaitMetric(queued, 0)
			if counted := b.Metric("holdfast_messages_set_aside_total", "damaged"); counted != 1 {
				t.Errorf("%d messages are counted as damaged, want 1", counted)
			}

			line := regexp.MustCompile(`level=ERROR .*client_id=away .*log file \\"(.+?)\\", offset (\d+)`)
			rig.Await(t, "an error with a file and an offset", func() bool { return line.MatchString(b.Output()) })
			said := line.FindStringSubmatch(b.Output())
			if offset, err := strconv.Atoi(said[2]); err != nil || said[1] != segment || offset > flipped || offset < flipped-payloadSize {
				t.Errorf("byte %d of %s was flipped, and the log says %s", flipped, segment, said[0])
			}
		})
	}
}
