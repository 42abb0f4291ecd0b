// Modes measures what each way of persisting costs, and prints a Markdown table.
//
//	go run ./tools/modes [flags] HOLDFAST
//
// Every run starts a fresh broker, and a fresh redis-server from PATH if it needs
// one, with their files under TMPDIR. They share the machine's cores with the load.
// Each round runs every mode once, and the table gives medians over the rounds.
//
// The exit status is 1 if a run fails.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

type options struct {
	holdfast                 string
	modes                    []mode
	rounds                   int
	warmup, duration, freeze time.Duration
}

func main() { tool.Main("modes", parseOptions, measureAndReport) }

func measureAndReport(ctx context.Context, o options, out io.Writer) error {
	r, err := measureAll(ctx, o, os.Stderr)
	if err == nil {
		_, err = io.WriteString(out, report(o, r))
	}
	return err
}

func parseOptions(f *tool.Flags) (o options, err error) {
	f.IntVar(&o.rounds, "rounds", 3, "runs of each mode")
	f.DurationVar(&o.duration, "duration", 2500*time.Millisecond, "measured time of a run")
	f.DurationVar(&o.warmup, "warmup", 500*time.Millisecond, "time under load before that")
	f.DurationVar(&o.freeze, "freeze", 10*time.Second, "how long Redis is frozen; 0 leaves that out")
	only := f.String("only", "", "run the modes whose names match this `regexp`, like 'everysec.*1000'")
	if o.holdfast, err = f.Parse(); err != nil {
		return o, err
	}
	wanted, err := regexp.Compile(*only)
	switch {
	case err != nil:
		return o, fmt.Errorf("-only: %w", err)
	case o.rounds < 1:
		return o, errors.New("-rounds is less than 1; use 3 or more for a median")
	}
	o.modes = slices.DeleteFunc(allModes(), func(m mode) bool { return !wanted.MatchString(m.String()) })
	return o, nil
}

// results holds what was measured. Each slice has an element for each round.
type results struct {
	runs  map[mode][]run
	syncs tool.Rounds // a second
	// The rates of clean sessions before Redis was frozen, and while it was.
	thawed, frozen float64
}

func measureAll(ctx context.Context, o options, progress io.Writer) (r results, err error) {
	r.runs = map[mode][]run{}
	for round := range o.rounds {
		for turn := range o.modes {
			if round%2 == 1 { // so that a machine whose speed drifts favours none
				turn = len(o.modes) - 1 - turn
			}
			m := o.modes[turn]
			result, err := measure(ctx, o, m)
			if err != nil {
				return r, fmt.Errorf("%v: %w", m, err)
			}
			r.runs[m] = append(r.runs[m], result)
			fmt.Fprintf(progress, "round %d of %d  %-45v %9s a second\n", round+1, o.rounds, m, bench.Count(result.rate))
		}
		rate, err := syncRate(o.duration / 2)
		if err != nil {
			return r, fmt.Errorf("syncing a file: %w", err)
		}
		r.syncs = append(r.syncs, rate)
	}
	if o.freeze > 0 {
		if r.thawed, r.frozen, err = measureFreeze(ctx, o); err != nil {
			return r, fmt.Errorf("with Redis frozen: %w", err)
		}
	}
	return r, nil
}
