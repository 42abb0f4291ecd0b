//go:build linux

package failover

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// report is a line from testdata/fleet.js.
type report struct {
	Event, ID, Will, Topic, Text string
	Port, Number                 int
	QoS                          byte
}

// startMQTTJS runs devices in one Node.js process, which ends with its input.
func startMQTTJS(t *testing.T, l *ledger, address string, devices []*device) {
	module, err := filepath.Abs("../../.tools/npm/node_modules/mqtt")
	rig.Must(t, err)
	if _, err := os.Stat(module); err != nil {
		t.Fatal("MQTT.js is not installed; run scripts/install-tool mqttjs")
	}
	cmd := exec.CommandContext(t.Context(), "node", "--no-warnings", "testdata/fleet.js", module)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	rig.Must(t, err)
	output, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := readReports(output, l)
		if t.Context().Err() == nil {
			t.Errorf("MQTT.js has stopped: %v", err)
		}
	}()
	t.Cleanup(func() {
		<-done
		_ = cmd.Wait() // the context has killed it
	})

	orders := json.NewEncoder(input)
	rig.Must(t, orders.Encode(map[string]any{
		"address": address, "devices": devices, "willTopic": willTopic,
		"keepAlive": keepAlive, "sessionExpiry": sessionExpiry, "reconnectAfter": reconnectAfter.Milliseconds(),
	}))
	for _, d := range devices {
		d.publish = func(m message) { _ = orders.Encode(m) } // the reader reports its end
	}
}

func readReports(output io.Reader, l *ledger) error {
	for lines := json.NewDecoder(output); ; {
		var r report
		if err := lines.Decode(&r); err != nil {
			return err
		}
		switch r.Event {
		case "dialled":
			l.dialled(r.Will, r.Port)
		case "accepted":
			l.accepted(r.Will)
		case "ended":
			l.ended(r.Will)
		case "refused":
			l.refused(r.ID, r.Text)
		case "subscribed":
			l.subscribed(r.ID, nil)
		case "acknowledged":
			l.acknowledged(r.Number)
		case "received":
			l.received(r.ID, r.Topic, r.QoS, r.Text)
		default:
			return errors.New(r.ID + ": " + r.Text)
		}
	}
}
