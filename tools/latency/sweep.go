package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/relay"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// mode is a line of the chart.
type mode struct {
	name, label string
	setting     string // empty for the relay
	colour      string // which shows on both a light and a dark page
	dashes      string // so that colour is not all that tells lines apart
}

var (
	// synced is the default.
	synced = mode{"super-durable", "super-durable", "persistence.mode=super-durable", "#d9620f", "9 4"}
	floor  = mode{"floor", "bare relay", "", "#848d97", "2 4"}
	modes  = []mode{
		synced,
		{"durable", "durable", "persistence.mode=durable", "#2f81f7", "none"},
		{"off", "persistence off", "persistence.enabled=false", "#1a9c6e", "9 4 2 4"},
		floor,
	}
)

func (m mode) String() string { return m.name }

// with runs a fresh broker for as long as use takes.
func (m mode) with(ctx context.Context, o options, use func(*launch.Broker) error) error {
	recipe, stop := launch.Recipe(relay.Recipe), (*launch.Broker).Discard
	if m.setting != "" {
		recipe, stop = launch.Holdfast(o.Holdfast, slices.Concat(launch.Set(m.setting), o.ServeArgs)...), (*launch.Broker).Stop
	}
	broker, err := launch.Start(ctx, launch.Pinned(o.BrokerCPU, recipe))
	if err != nil {
		return err
	}
	return errors.Join(broker.Explain(use(broker)), stop(broker))
}

func (m mode) load(ctx context.Context, o options, shape bench.Shape) (result *bench.Result, err error) {
	err = m.with(ctx, o, func(broker *launch.Broker) (err error) {
		result, err = o.Load(ctx, []*launch.Broker{broker}, shape)
		return err
	})
	return result, err
}

// curve is a mode's points, by rising rate.
type curve struct {
	mode
	points []point
}

// point is the rounds at one rate.
type point struct {
	rate int
	runs []*bench.Result
}

func (p point) rounds(read func(*bench.Result) float64) tool.Rounds { return tool.Each(p.runs, read) }

func p50(r *bench.Result) float64      { return r.Latency.P50 }
func p99(r *bench.Result) float64      { return r.Latency.P99 }
func p999(r *bench.Result) float64     { return r.Latency.P999 }
func lag(r *bench.Result) float64      { return r.Lag.P99 }
func achieved(r *bench.Result) float64 { return r.Delivery.PerSecond }

func brokerShare(r *bench.Result) float64 { return r.Delivery.BrokerCPU / r.Delivery.Seconds }
func loadShare(r *bench.Result) float64   { return r.Delivery.LoadCPU / r.Delivery.Seconds }

// keptUp is false if messages piled up. Latency then depends on the length of the run.
func (p point) keptUp() bool { return p.rounds(achieved).Median() >= 0.95*float64(p.rate) }

// sweep takes the modes in turns at each rate, and each no further than the first rate
// that it cannot keep up with.
func sweep(ctx context.Context, o options, progress io.Writer) ([]curve, error) {
	curves := make([]curve, len(o.modes))
	var going []*curve
	for i, m := range o.modes {
		curves[i].mode = m
		going = append(going, &curves[i])
	}
	for i, rate := range o.rates {
		for _, c := range going {
			c.points = append(c.points, point{rate: rate})
		}
		for round := range o.rounds {
			for turn := range going {
				c := going[(turn+round)%len(going)]
				result, err := c.load(ctx, o, openLoop(rate))
				if err != nil {
					return nil, fmt.Errorf("%s at %d a second: %w", c.label, rate, err)
				}
				c.points[i].runs = append(c.points[i].runs, result)
				fmt.Fprintf(progress, "%9s a second  %-15s  %v\n", bench.Count(float64(rate)), c.label, result.Latency)
			}
		}
		going = slices.DeleteFunc(going, func(c *curve) bool { return !c.points[i].keptUp() })
	}
	return curves, nil
}

func sweepTable(curves []curve) *tool.Table {
	t := &tool.Table{Head: []string{"Mode", "Messages a second:", "p50:", "p99:", "p99.9:", "Sent late, at p99:", "Broker's core:", "Load's core:"}}
	for _, c := range curves {
		for _, p := range c.points {
			rate := bench.Count(float64(p.rate))
			if !p.keptUp() {
				rate = fmt.Sprintf("only %s of %s", bench.Count(p.rounds(achieved).Median()), rate)
			}
			t.Add(c.label, rate, p.rounds(p50).Show(bench.Micros), p.rounds(p99).Show(bench.Micros), p.rounds(p999).Show(bench.Micros),
				bench.Micros(p.rounds(lag).Median()), tool.Percent(p.rounds(brokerShare).Median()), tool.Percent(p.rounds(loadShare).Median()))
		}
	}
	return t
}
