package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
)

// Rig is how brokers are measured: on one core, with "holdfast bench" on another.
type Rig struct {
	Holdfast             string
	ServeArgs, BenchArgs []string
	BrokerCPU, LoadCPU   int
	Warmup, Duration     time.Duration
}

// Register defines the flags of a rig. Its times are the defaults.
func (r *Rig) Register(f *Flags) {
	f.DurationVar(&r.Duration, "duration", r.Duration, "measured time of a run")
	f.DurationVar(&r.Warmup, "warmup", r.Warmup, "time under load before that")
	f.IntVar(&r.BrokerCPU, "broker-cpu", 0, "the broker's core")
	f.IntVar(&r.LoadCPU, "load-cpu", 1, "the load generator's core")
	f.Arguments(&r.ServeArgs, "holdfast-args", "holdfast serve")
	f.Arguments(&r.BenchArgs, "bench-args", "holdfast bench")
}

// Load runs a shape against the nodes of a broker, with any further arguments.
func (r Rig) Load(ctx context.Context, nodes []*launch.Broker, shape bench.Shape, args ...string) (*bench.Result, error) {
	argv := launch.OnCPU(r.LoadCPU, r.Holdfast, "bench", shape.Scenario, "--json", "--no-progress")
	for _, node := range nodes {
		argv = append(argv, "--address", node.Address, "--pid", strconv.Itoa(node.PID))
	}
	if shape.Layout != bench.Backlog { // which is filled and drained once
		argv = append(argv, "--warmup", r.Warmup.String(), "--duration", r.Duration.String())
	}
	load := exec.CommandContext(ctx, argv[0], slices.Concat(argv[1:], shapeArgs(shape), args, r.BenchArgs)...)
	var complaint bytes.Buffer
	load.Stderr = &complaint
	out, err := load.Output()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("%s (%w)", bytes.TrimPrefix(bytes.TrimSpace(complaint.Bytes()), []byte("holdfast: ")), err)
	}
	result := new(bench.Result)
	return result, json.Unmarshal(out, result)
}

func shapeArgs(s bench.Shape) []string {
	args := []string{fmt.Sprint("--qos=", s.QoS), fmt.Sprint("--persistent=", s.Persistent)}
	if s.OpenLoop {
		args = append(args, "--open-loop")
	}
	if s.AckDelay > 0 {
		args = append(args, "--ack-delay="+s.AckDelay.String())
	}
	for flag, n := range map[string]int{"clients": s.Clients, "in-flight": s.InFlight, "payload": s.Payload, "depth": s.Depth, "rate": s.Rate} {
		if n != 0 {
			args = append(args, fmt.Sprintf("--%s=%d", flag, n))
		}
	}
	return args
}

// Scenario returns the standard shape of a name that is known to have one.
func Scenario(name string) bench.Shape {
	shape, err := bench.Scenario(name)
	if err != nil {
		panic(err)
	}
	return shape
}

// Sleep waits for that long, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// AckDelay is longer than a sync, so a broker that acknowledges a message only when it is safe has to
// write every one whose subscriber takes that long.
const AckDelay = 20 * time.Millisecond
