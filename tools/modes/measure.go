package main

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// run is one measurement of a mode.
type run struct {
	rate     float64 // messages delivered a second
	p50, p99 float64 // microseconds
	elided   float64 // the share of messages that were never written
}

// load returns a standard scenario, aimed at a site.
func (s site) load(scenario string, warmup, duration time.Duration) bench.Config {
	shape, err := bench.Scenario(scenario)
	if err != nil {
		panic(err)
	}
	return bench.Config{Shape: shape, Addresses: []string{s.broker.Address}, Version: packet.V311, Warmup: warmup, Duration: duration, Timeout: 10 * time.Second}
}

func measure(ctx context.Context, o options, m mode) (_ run, err error) {
	s, err := m.start(ctx, o.holdfast)
	if err != nil {
		return run{}, err
	}
	defer func() { err = errors.Join(err, s.stop()) }()

	load := s.load("durable", o.warmup, o.duration)
	if m.late {
		load.AckDelay = tool.AckDelay
	}
	result, err := bench.Run(ctx, load)
	if err != nil {
		return run{}, s.broker.Explain(err)
	}
	elided, err := s.broker.Metric(ctx, "holdfast_writes_elided_total")
	return run{result.Delivery.PerSecond, result.Latency.P50, result.Latency.P99, elided / float64(result.Checked)}, err
}

// backgroundRate caps the persistent pairs of measureFreeze. If they took much of
// the machine, the others would gain by their waiting.
const backgroundRate = 2000

// measureFreeze returns the rate of clean sessions before Redis is frozen, and
// while it is. Persistent pairs run throughout, and must lose nothing.
func measureFreeze(ctx context.Context, o options) (before, during float64, err error) {
	s, err := mode{storage: everysec}.start(ctx, o.holdfast)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, s.stop()) }()
	redis, err := os.FindProcess(s.redis.PID)
	if err != nil {
		return 0, 0, err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		load := s.load("durable", 0, 2*(o.warmup+o.freeze))
		load.Rate, load.Timeout = backgroundRate, load.Timeout+o.warmup+o.freeze
		_, err := bench.Run(ctx, load)
		return err
	})
	clean := func(rate *float64) error {
		result, err := bench.Run(ctx, s.load("pairs1", o.warmup, o.freeze))
		if err == nil {
			*rate = result.Delivery.PerSecond
		}
		return err
	}
	group.Go(func() error {
		if err := clean(&before); err != nil {
			return err
		}
		if err := redis.Signal(syscall.SIGSTOP); err != nil {
			return err
		}
		return errors.Join(clean(&during), redis.Signal(syscall.SIGCONT))
	})
	err = s.broker.Explain(group.Wait())
	return before, during, err
}

// recordBytes is about what the log takes for a message of the durable scenario.
const recordBytes = 128

// syncRate returns how many times a second one record can be appended to a file
// and synced: the rate of a broker that did so for each message.
func syncRate(d time.Duration) (_ float64, err error) {
	f, err := os.CreateTemp("", "holdfast-bench-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, f.Close(), os.Remove(f.Name())) }()
	record, began := make([]byte, recordBytes), time.Now()
	for n := 1.0; ; n++ {
		if _, err := f.Write(record); err != nil {
			return 0, err
		}
		if err := f.Sync(); err != nil {
			return 0, err
		}
		if elapsed := time.Since(began); elapsed >= d {
			return n / elapsed.Seconds(), nil
		}
	}
}
