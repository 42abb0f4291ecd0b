// Compare measures Holdfast against other brokers and prints Markdown tables.
//
//	go run ./tools/compare [flags] HOLDFAST
//
// Every run starts a fresh broker on one core, with "HOLDFAST bench" on another.
// The brokers take turns, and the one to go first changes with each round, so
// that a machine whose speed drifts favours none. A ratio is taken within a
// round; the tables give medians over the rounds.
//
// The exit status is 1 if a run fails. A missed target shows in the table only,
// since it depends on the machine. Compare needs Linux, two cores and taskset.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/bench"
	"github.com/holdfast-mqtt/holdfast/internal/bench/launch"
)

type options struct {
	holdfast           string
	serveArgs          []string
	benchArgs          []string
	scenarios          []bench.Shape
	rounds             int
	warmup, duration   time.Duration
	brokerCPU, loadCPU int
}

func main() {
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = compare(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("compare", flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "Usage: compare [flags] HOLDFAST")
		flags.PrintDefaults()
	}
	flags.IntVar(&o.rounds, "rounds", 3, "runs of each scenario on each broker")
	flags.DurationVar(&o.duration, "duration", 3*time.Second, "measured time of a run")
	flags.DurationVar(&o.warmup, "warmup", 500*time.Millisecond, "time under load before that")
	flags.IntVar(&o.brokerCPU, "broker-cpu", 0, "the broker's core")
	flags.IntVar(&o.loadCPU, "load-cpu", 1, "the load generator's core")
	names := flags.String("scenarios", "", "comma-separated `names` (default all)")
	serveArgs := flags.String("holdfast-args", "", "more `arguments` for holdfast serve, separated by spaces")
	benchArgs := flags.String("bench-args", "", "more `arguments` for holdfast bench, separated by spaces")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() != 1:
		return o, errors.New("give the path of the holdfast binary, after any flags")
	case o.rounds < 1:
		return o, errors.New("-rounds is less than 1; use 3 or more for a median")
	}
	o.holdfast, o.serveArgs, o.benchArgs = flags.Arg(0), strings.Fields(*serveArgs), strings.Fields(*benchArgs)
	if *names == "" {
		o.scenarios = bench.Scenarios()
		return o, nil
	}
	for name := range strings.SplitSeq(*names, ",") {
		shape, err := bench.Scenario(strings.TrimSpace(name))
		if err != nil {
			return o, err
		}
		o.scenarios = append(o.scenarios, shape)
	}
	return o, nil
}

// runs holds one scenario's results, by broker and then by round.
type runs [][]*bench.Result

func compare(ctx context.Context, o options, stdout, stderr io.Writer) error {
	brokers, err := contenders(o)
	if err != nil {
		return err
	}
	results := make([]runs, len(o.scenarios))
	for i := range results {
		results[i] = make(runs, len(brokers))
	}
	for round := range o.rounds {
		for i, shape := range o.scenarios {
			for turn := range brokers {
				b := (turn + round) % len(brokers)
				result, err := measure(ctx, o, brokers[b], shape)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", shape.Scenario, brokers[b].name, err)
				}
				results[i][b] = append(results[i][b], result)
				fmt.Fprintf(stderr, "round %d of %d  %-8s %-10s %s\n", round+1, o.rounds, shape.Scenario, brokers[b].name, headline(result))
			}
		}
	}
	_, err = io.WriteString(stdout, report(o, brokers, results))
	return err
}

// measure runs one scenario on a fresh broker.
func measure(ctx context.Context, o options, c contender, shape bench.Shape) (_ *bench.Result, err error) {
	broker, err := launch.Start(ctx, launch.Pinned(o.brokerCPU, c.recipe))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, broker.Stop()) }()

	argv := launch.OnCPU(o.loadCPU, o.holdfast, "bench", shape.Scenario, "--json", "--no-progress",
		"--address", broker.Address, "--pid", strconv.Itoa(broker.PID))
	if shape.Layout != bench.Backlog { // which is filled and drained once
		argv = append(argv, "--warmup", o.warmup.String(), "--duration", o.duration.String())
	}
	load := exec.CommandContext(ctx, argv[0], append(argv[1:], o.benchArgs...)...)
	var complaint bytes.Buffer
	load.Stderr = &complaint
	out, err := load.Output()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, broker.Explain(fmt.Errorf("%s (%w)", bytes.TrimSpace(complaint.Bytes()), err))
	}
	result := new(bench.Result)
	return result, json.Unmarshal(out, result)
}

func headline(r *bench.Result) string {
	if r.Delivery == nil {
		return bench.Bytes(r.Memory.Growth) + " per " + r.Memory.Per
	}
	return fmt.Sprintf("%s per CPU-second, %s per second", bench.Count(r.Delivery.PerCPUSecond), bench.Count(r.Delivery.PerSecond))
}
