package relay

import (
	"os"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestMain(m *testing.M) {
	Become()
	os.Exit(m.Run())
}

// A floor that skipped a delivery or an acknowledgement would be too low.
func TestEveryScenarioIsServedInFull(t *testing.T) {
	relay, err := launch.Start(t.Context(), Recipe)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := relay.Discard(); err != nil {
			t.Error(err)
		}
	})
	large := bench.Shape{Scenario: "more than a socket holds", Layout: bench.Backlog, Clients: 1, QoS: 1, InFlight: 4, Payload: 1 << 20, Persistent: true, Depth: 16}
	for i, shape := range append(bench.Scenarios(), large) {
		version := []packet.Version{packet.V311, packet.V5}[i%2]
		t.Run(shape.Scenario, func(t *testing.T) {
			shape.Clients = min(shape.Clients, 3)
			r, err := bench.Run(t.Context(), bench.Config{
				Shape: shape, Addresses: []string{relay.Address}, Version: version, Duration: 20 * time.Millisecond, Timeout: 20 * time.Second,
			})
			if err != nil {
				t.Fatal(relay.Explain(err))
			}
			if r.Faults != (bench.Faults{}) || r.Checked == 0 && shape.Layout != bench.Idle {
				t.Errorf("checked %d messages, with faults %+v", r.Checked, r.Faults)
			}
		})
	}
}
