// Scale measures whether cost grows faster than the job, and prints Markdown tables.
//
//	go run ./tools/scale [flags] HOLDFAST
//
// Each row runs a job at one size and at ten times that, in turns, and compares what a
// unit of it costs the broker. The last row times a crowd of persistent clients that
// return at once. Every run starts a fresh broker in durable mode on one
// core, with the load on another.
//
// The exit status is 1 if a run fails. A missed target shows in the table only, since
// it depends on the machine. Scale needs Linux, two cores, taskset, and a limit of
// 16,000 open files.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

const (
	growth       = 10
	growthTarget = 1.5
	crowdTarget  = 3 * time.Second
)

type options struct {
	tool.Rig
	rounds int
	rows   []row
}

// row is a job that comes in sizes.
type row struct {
	name  string
	unit  string // of its size
	sizes []int
	run   func(context.Context, site, int) ([]cost, error)
}

func (r row) String() string { return r.name }

func tenfold(size int) []int { return []int{size, growth * size} }

var rows = []row{
	{"connections", "connections", tenfold(1500), connections},
	{"fleet", "busy connections", tenfold(1500), fleet},
	{"subscriptions", "subscriptions", tenfold(100_000), subscriptions},
	{"retained", "retained topics", tenfold(100_000), retained},
	{"payload", "bytes of payload", tenfold(1000), payload},
	{"large-payload", "bytes of payload", tenfold(10_000), payload},
	{"crowd", "persistent clients", []int{10_000}, crowd},
}

// cost is a figure of one run.
type cost struct {
	label string
	value float64
	show  func(float64) string
}

// outcome holds the costs of each round, for each of a row's sizes.
type outcome struct {
	row
	runs [][][]cost
}

func main() { tool.Main("scale", parseOptions, measure) }

func parseOptions(f *tool.Flags) (o options, err error) {
	o.Warmup, o.Duration = 500*time.Millisecond, 2*time.Second
	o.Register(f)
	f.IntVar(&o.rounds, "rounds", 3, "runs of each row at each size")
	names := f.String("rows", tool.Names(rows), "the `names` of the rows to run")
	if o.Holdfast, err = f.Parse(); err != nil {
		return o, err
	}
	if o.rounds < 1 {
		return o, errors.New("-rounds is less than 1; use 3 or more for a median")
	}
	o.rows, err = tool.Pick("row", *names, rows)
	return o, err
}

func measure(ctx context.Context, o options, out io.Writer) error {
	// Most of the load is this process.
	if text, err := exec.CommandContext(ctx, "taskset", "-a", "-p", "-c", strconv.Itoa(o.LoadCPU), strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return fmt.Errorf("moving to core %d: %w: %s", o.LoadCPU, err, text)
	}
	runtime.GOMAXPROCS(1)

	var outcomes []outcome
	for _, r := range o.rows {
		runs := make([][][]cost, len(r.sizes))
		for round := range o.rounds {
			for turn := range r.sizes {
				i, began := (turn+round)%len(r.sizes), time.Now()
				costs, err := runOnce(ctx, o, r, r.sizes[i])
				if err != nil {
					return fmt.Errorf("%d %s: %w", r.sizes[i], r.unit, err)
				}
				runs[i] = append(runs[i], costs)
				fmt.Fprintf(os.Stderr, "round %d of %d  %9s %-18s %3.0f s\n", round+1, o.rounds, bench.Count(float64(r.sizes[i])), r.unit, time.Since(began).Seconds())
			}
		}
		outcomes = append(outcomes, outcome{r, runs})
	}
	_, err := fmt.Fprintf(out, "- %s.\n- Rounds: %d. Broker on core %d, load on core %d, over loopback.\n%s", launch.Hardware(), o.rounds, o.BrokerCPU, o.LoadCPU, report(outcomes))
	return err
}

func runOnce(ctx context.Context, o options, r row, size int) ([]cost, error) {
	args := append(launch.Set("persistence.mode=durable"), o.ServeArgs...)
	broker, err := launch.Start(ctx, launch.Pinned(o.BrokerCPU, launch.Holdfast(o.Holdfast, args...)))
	if err != nil {
		return nil, err
	}
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	costs, err := r.run(ctx, site{o.Rig, broker}, size)
	return costs, errors.Join(broker.Explain(err), broker.Discard())
}

func report(outcomes []outcome) (text string) {
	grown := tool.Table{Head: []string{"Job", "Cost", "At first:", "At ten times:", "Ratio:", "Target"}}
	timed := tool.Table{Head: []string{"Job", "Cost", "Measured:", "Target"}}
	for _, o := range outcomes {
		for i, c := range o.runs[0][0] {
			at := func(size int) tool.Rounds {
				return tool.Each(o.runs[size], func(costs []cost) float64 { return costs[i].value })
			}
			job := bench.Count(float64(o.sizes[0]))
			if len(o.sizes) == 1 {
				timed.Add(job+" "+o.unit, c.label, at(0).Show(c.show),
					tool.Verdict(fmt.Sprintf("within %g s in every round", crowdTarget.Seconds()), slices.Max(at(0)) <= float64(crowdTarget)))
				continue
			}
			ratio := at(1).Over(at(0))
			grown.Add(fmt.Sprintf("%s to %s %s", job, bench.Count(float64(o.sizes[1])), o.unit), c.label, at(0).Show(c.show), at(1).Show(c.show), ratio.Show(tool.AtMost),
				tool.Verdict(fmt.Sprintf("at most %g×", growthTarget), ratio.Median() <= growthTarget))
		}
	}
	for _, t := range []tool.Table{grown, timed} {
		if t.Rows != nil {
			text += "\n" + t.String()
		}
	}
	return text
}

// nanos writes a time to three digits.
func nanos(ns float64) string {
	for _, unit := range []string{"ns", "µs", "ms"} {
		if ns < 999.5 {
			return fmt.Sprintf("%.3g %s", ns, unit)
		}
		ns /= 1000
	}
	return fmt.Sprintf("%.3g s", ns)
}
