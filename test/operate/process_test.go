// Package operate tests what an operator sees of the real process: its HTTP
// endpoint, its answer to SIGTERM, and what it makes of a failing disk.
package operate

import (
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var reading = rig.Numbered("meter", 1, 200)

// backlog leaves n readings in the queue of an offline session.
func backlog(t *testing.T, b *rig.Broker, n int) {
	t.Helper()
	b.Connect(rig.Persistent("reader")).Subscribe("meter", 1).Leave()
	pub := b.Connect(rig.Clean("writer"))
	for i := range n { // one at a time, so that each is a batch in the log
		rig.Must(t, pub.Publish(1, func(int) *packet.Publish { return reading(i) }))
	}
}

// expectBacklog checks that the queue holds the first n readings, and no more.
func expectBacklog(t *testing.T, b *rig.Broker, n int) {
	t.Helper()
	expectMetric(t, b, n, "holdfast_queued_messages")
	rig.Must(t, b.Connect(rig.Persistent("reader")).Receive(n, reading))
}

func expectMetric(t *testing.T, b *rig.Broker, want int, name string, labels ...string) {
	t.Helper()
	if got := b.Metric(name, labels...); got != want {
		t.Errorf("%s%q is %d, want %d", name, labels, got, want)
	}
}

func expectHealthy(t *testing.T, b *rig.Broker) {
	t.Helper()
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, body := b.Get(path); status != http.StatusOK {
			t.Errorf("%s answers %d %q", path, status, body)
		}
	}
}

func TestHealthAndMetrics(t *testing.T) {
	b := rig.Serve(t)
	expectHealthy(t, b)
	expectMetric(t, b, 1, "holdfast_accepting_writes")
	expectMetric(t, b, 0, "holdfast_messages_dropped_total", "offline")

	backlog(t, b, 5)
	rig.Must(t, b.Connect(rig.Clean("casual")).Publish(3, rig.Numbered("meter", 0, 0)))
	b.AwaitMetric("holdfast_messages_received_total", 8)
	rig.Await(t, "3 drops", func() bool { return b.Metric("holdfast_messages_dropped_total", "offline") == 3 })
	expectMetric(t, b, 5, "holdfast_queued_messages")
	expectMetric(t, b, 2, "holdfast_connections")
	expectMetric(t, b, 1, "holdfast_sessions_stored")

	_, text := b.Get("/metrics")
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("Prometheus's linter says: %v, %v", problems, err)
	}
	for _, private := range []string{"reader", "writer", "meter"} {
		if strings.Contains(text, `="`+private) {
			t.Errorf("a label holds the client id or topic %q", private)
		}
	}
}

func TestSIGTERM(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver)
		backlog(t, b, 10)
		v5 := b.Connect(rig.Clean("new"))
		v3 := b.Connect(&packet.Connect{Version: packet.V311, ClientID: "old"})
		silent := b.Dial(packet.V5)

		b.Stop()
		v5.ExpectDisconnect(packet.ServerShuttingDown)
		v3.ExpectEnd()
		silent.ExpectEnd()
		if log := b.Output(); !strings.HasSuffix(log, "msg=stopped\n") || strings.Contains(log, "level=ERROR") {
			t.Error("the log does not show a clean stop")
		}
		b.Start()
		expectBacklog(t, b, 10)
	})
}
