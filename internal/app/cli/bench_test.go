package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
)

// benchAgainst starts a Mosquitto, and returns a function that runs the command
// with the given arguments against it.
func benchAgainst(t *testing.T, settings ...string) func(args string) (stdout, stderr string, err error) {
	broker, err := launch.Start(t.Context(), launch.Mosquitto(settings...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := broker.Stop(); err != nil {
			t.Error(err)
		}
	})
	return func(args string) (string, string, error) {
		var stdout, stderr strings.Builder
		cmd := newBenchCommand()
		cmd.SilenceErrors, cmd.SilenceUsage = true, true
		cmd.SetArgs(strings.Fields("--address " + broker.Address + " " + args))
		cmd.SetOut(&stdout)
		cmd.SetErr(&stderr)
		err := cmd.ExecuteContext(t.Context())
		return stdout.String(), stderr.String(), err
	}
}

func TestBenchFlagsOverrideTheScenario(t *testing.T) {
	stdout, stderr, err := benchAgainst(t)("--json -V 5 --clients 2 --in-flight 3 --payload 100 -q 0 --persistent=false --rate 500 --warmup 0 --duration 1500ms")
	if err != nil {
		t.Fatal(err)
	}
	var r bench.Result
	if err := json.Unmarshal([]byte(stdout), &r); err != nil {
		t.Fatal(err)
	}
	want := bench.Shape{Scenario: "durable", Layout: bench.Pairs, Clients: 2, InFlight: 3, Payload: 100, Rate: 500}
	if r.Shape != want || r.Protocol != "5.0" || r.Checked == 0 {
		t.Errorf("got %s", stdout)
	}
	if !strings.Contains(stderr, " delivered (") {
		t.Errorf("no progress in %q", stderr)
	}
}

func TestBenchVerdict(t *testing.T) {
	run := benchAgainst(t, "max_queued_messages 30", "max_inflight_messages 10")
	stdout, _, err := run("backlog --clients 2 --depth 20")
	if want := "40 messages: 0 lost, 0 duplicated"; err != nil || !strings.Contains(stdout, want) {
		t.Errorf("got %v and %q, want %q", err, stdout, want)
	}
	_, _, err = run("backlog --clients 1 --depth 31 --timeout 1s")
	if err == nil || exitStatus(err) != exitFailure || !strings.Contains(err.Error(), "lost 1 message,") {
		t.Errorf("past the broker's queue limit, got %v", err)
	}
}

func TestBenchUsage(t *testing.T) {
	run := benchAgainst(t)
	for args, want := range map[string]string{
		"fanouts":           "choose one of pairs0, ",
		"--clients 0":       "use 1 to",
		"--in-flight 65536": "use 1 to 65535",
		"--payload 23":      "use 24 to",
		"-q 3":              "use 0, 1 or 2",
		"-V 4":              "use 3.1, 3.1.1 or 5",
		"--rate -1":         "0 for no cap",
		"--duration 0":      "measures nothing",
		"--pid 7,7":         "give each id once",
		"--pid 0":           "not a process id",
		"-P secret":         "give a user name",
		"--depth 5":         "--depth does not apply to durable",
		"idle --payload 99": "--payload does not apply to idle",
		"backlog -q 0":      "QoS 1 or 2",
		"-h 127.0.0.1":      "use one or the other",
		"--address 1883":    "write one like 127.0.0.1:1883",
	} {
		if _, _, err := run(args); err == nil || exitStatus(err) != exitUsage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error of usage with %q", args, err, want)
		}
	}
}
