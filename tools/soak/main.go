// Soak checks that steady durable traffic leaves a broker's memory and data
// directory level.
//
//	go run ./tools/soak [flags] HOLDFAST
//
// Nine tenths of the traffic is the durable scenario of holdfast bench. The rest
// goes to persistent subscribers that keep leaving and returning to a backlog,
// so that some messages live long enough to be checkpointed. Every message is
// checked.
//
// The exit status is 1 if a check fails, or if the peaks of the last quarter of
// the run are not level with those of the second. The first quarter is left for
// the broker to reach its working size. Soak needs Linux.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

const (
	churnShare    = 10 // one message in so many goes to a backlog
	churnSessions = 10
	minRate       = churnShare * churnSessions
	// A subscriber stays away for maxAway, or less in a short run, so that each
	// quarter sees several returns.
	maxAway    = 30 * time.Second
	minReturns = 16
)

type options struct {
	recipe          launch.Recipe
	duration, slice time.Duration
	every           time.Duration
	rate            int
}

func main() { tool.Main("soak", parseOptions, soak) }

func parseOptions(f *tool.Flags) (o options, err error) {
	f.DurationVar(&o.duration, "duration", time.Hour, "length of the run")
	f.IntVar(&o.rate, "rate", 100_000, "most messages published per second")
	f.DurationVar(&o.slice, "slice", 5*time.Minute, "time that a row of the table covers")
	f.DurationVar(&o.every, "every", 2*time.Second, "time between samples")
	var serveArgs []string
	f.Arguments(&serveArgs, "holdfast-args", "holdfast serve")
	binary, err := f.Parse()
	switch {
	case err != nil:
		return o, err
	case o.rate < minRate:
		return o, fmt.Errorf("-rate is too low to share among the clients; use %d or more", minRate)
	case o.every <= 0 || o.slice < o.every:
		return o, errors.New("a slice would hold no sample; make -every positive and no longer than -slice")
	case o.duration < 8*o.every:
		return o, errors.New("a quarter would hold too few samples; make -duration at least 8 times -every")
	}
	o.recipe = launch.Holdfast(binary, append(launch.Set("persistence.mode=durable"), serveArgs...)...)
	return o, nil
}

func soak(ctx context.Context, o options, out io.Writer) (err error) {
	configs, err := loads(o)
	if err != nil {
		return err
	}
	broker, err := launch.Start(ctx, o.recipe)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, broker.Stop()) }()

	group, ctx := errgroup.WithContext(ctx)
	results := make([]*bench.Result, len(configs))
	for i, cfg := range configs {
		cfg.Addresses = []string{broker.Address}
		group.Go(func() (err error) {
			results[i], err = bench.Run(ctx, cfg)
			return err
		})
	}
	var samples []sample
	group.Go(func() (err error) {
		samples, err = record(ctx, o, broker, out)
		return err
	})
	if err := group.Wait(); err != nil {
		return broker.Explain(err)
	}

	fmt.Fprintln(out)
	for _, r := range results {
		fmt.Fprintf(out, "- %s (%v): %s messages checked, %d lost, %d repeated.\n",
			r.Scenario, r.Shape, bench.Count(float64(r.Checked)), r.Faults.Lost, r.Faults.Duplicated)
	}
	return judge(samples, o.duration, out)
}

// loads returns the steady traffic and the churn.
func loads(o options) ([]bench.Config, error) {
	steady, err := bench.Scenario("durable")
	if err != nil {
		return nil, err
	}
	churn, err := bench.Scenario("backlog")
	if err != nil {
		return nil, err
	}
	churn.Clients, churn.Rate = churnSessions, o.rate/churnShare
	away := min(maxAway, o.duration/minReturns)
	churn.Depth = max(1, int(away.Seconds()*float64(churn.Rate))/churn.Clients)
	steady.Rate = o.rate - churn.Rate

	var configs []bench.Config
	for _, shape := range []bench.Shape{steady, churn} {
		configs = append(configs, bench.Config{Shape: shape, Version: packet.V311, Duration: o.duration, Timeout: 30 * time.Second})
	}
	return configs, nil
}
