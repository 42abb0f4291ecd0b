package promise

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var backlog = flag.Int("backlog", 1_000_000, "how many messages to set aside and retry")

// Each phase has a process of its own, so that its peak of memory is its own too.
func TestSettingAsideABacklogCopiesNoBody(t *testing.T) {
	const size, mostLogged = 200, 32 // bytes for each message
	acl := filepath.Join(t.TempDir(), "acl")
	allow := func(filter string) { rig.Must(t, os.WriteFile(acl, []byte("topic "+filter), 0o600)) }
	allow("plant/#")
	b, n, message := rig.Serve(t, "auth.acl_file="+acl), *backlog, rig.Numbered("plant/a", 1, size)
	b.Connect(rig.Persistent("reader")).Subscribe("plant/#", 1).Leave()

	measure := func(phase string) (peak, logged int) {
		peak, logged = b.PeakResident(), b.Metric("holdfast_log_written_bytes_total")/n
		t.Logf("%s: %d MiB at the most, and %d bytes of log for each message", phase, peak>>20, logged)
		return peak, logged
	}
	rig.Must(t, b.Connect(rig.Clean("source")).Publish(n, message))
	queueing, _ := measure("queueing")
	check := func(phase string) {
		if peak, logged := measure(phase); peak > queueing || logged > mostLogged {
			t.Errorf("%s takes more memory than queueing, or logs over %d bytes for each message", phase, mostLogged)
		}
	}

	allow("plnat/#")
	b.Stop()
	b.Start()
	c := b.Connect(rig.Persistent("reader"))
	for done := 0; done < n; { // a slow machine gets its patience for each advance
		before := done
		rig.Await(t, "more dead letters", func() bool { done = b.Metric("holdfast_dead_letters"); return done > before })
	}
	c.Leave()
	check("setting aside")

	b.Crash()
	b.Command("queues", "retry", "reader")
	if dead, queued := b.Metric("holdfast_dead_letters"), b.Metric("holdfast_queued_messages"); dead != 0 || queued != n {
		t.Fatalf("the retry leaves %d dead letters, and %d queued", dead, queued)
	}
	check("retrying")

	allow("plant/#")
	b.Crash()
	rig.Must(t, b.Connect(rig.Persistent("reader")).Receive(n, message))
}
