// Latency measures latency under an open loop, and prints Markdown tables.
//
//	go run ./tools/latency [flags] HOLDFAST
//
// The sweep runs the durable scenario at each of several rates, in each persistence
// mode and on the bare relay, and can draw the result. The tail is one long run at
// default settings and half of the peak rate, through checkpoints and compaction, and
// then the same on the bare relay. Every run starts a fresh broker on one core, with
// "HOLDFAST bench --open-loop" on another. To have every message written, add
// -bench-args '--ack-delay 20ms'.
//
// The exit status is 1 if a run fails. Latency needs Linux, two cores and taskset.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/relay"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

type options struct {
	tool.Rig
	rounds int
	modes  []mode
	rates  []int
	chart  string
	tail   time.Duration
}

func main() {
	relay.Become()
	tool.Main("latency", parseOptions, measure)
}

func parseOptions(f *tool.Flags) (o options, err error) {
	o.Warmup, o.Duration = 250*time.Millisecond, time.Second
	o.Register(f)
	f.IntVar(&o.rounds, "rounds", 3, "runs of each mode at each rate, and of the peak")
	f.StringVar(&o.chart, "chart", "", "draw the sweep in this SVG `file`")
	f.DurationVar(&o.tail, "tail", 30*time.Second, "measured time at half of the peak rate; 0 leaves that out")
	modeNames := f.String("modes", tool.Names(modes), "the `names` of the modes to sweep, or none")
	rates := f.String("rates", "5000,20000,50000,100000,200000,400000,800000", "the sweep's `rates`, in messages a second")
	if o.Holdfast, err = f.Parse(); err != nil {
		return o, err
	}
	for text := range strings.SplitSeq(*rates, ",") {
		rate, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || rate < 1 {
			return o, fmt.Errorf("-rates has %q; use whole numbers from 1, with commas between them", text)
		}
		o.rates = append(o.rates, rate)
	}
	o.rates = slices.Compact(slices.Sorted(slices.Values(o.rates)))
	switch {
	case o.rounds < 1:
		err = errors.New("-rounds is less than 1; use 3 or more for a median")
	case *modeNames != "none":
		o.modes, err = tool.Pick("mode", *modeNames, modes)
	case o.chart != "":
		err = errors.New("there is nothing to draw without a mode; leave out -chart or -modes")
	}
	return o, err
}

func measure(ctx context.Context, o options, out io.Writer) error {
	fmt.Fprintf(out, "- %s.\n- Broker on core %d, load on core %d, over loopback.\n", launch.Hardware(), o.BrokerCPU, o.LoadCPU)
	if len(o.modes) > 0 {
		curves, err := sweep(ctx, o, os.Stderr)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "\n### Latency against rate\n\nRounds: %d, each of %v after %v of warm-up.\n\n%s", o.rounds, o.Duration, o.Warmup, sweepTable(curves))
		if o.chart != "" {
			if err := drawTo(o.chart, curves); err != nil {
				return err
			}
		}
	}
	if o.tail <= 0 {
		return nil
	}
	t, err := measureTail(ctx, o, os.Stderr)
	if err == nil {
		fmt.Fprintf(out, "\n### The tail, through checkpoints and compaction\n\n%s", t.table())
	}
	return err
}

// openLoop is the durable scenario on a timetable.
func openLoop(rate int) bench.Shape {
	shape := tool.Scenario("durable")
	shape.OpenLoop, shape.Rate, shape.InFlight = true, rate, bench.OpenWindow
	return shape
}
