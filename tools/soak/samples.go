package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
)

// A peak is level with an earlier one if it exceeds it by no more than the
// tolerance and the slack. Both sizes rise and fall, with garbage collection and
// with checkpoints, and samples catch them at different heights.
const (
	tolerance = 0.2
	slack     = 16 << 20
)

type sample struct {
	at time.Duration
	process.Usage
	data int64 // bytes in the data directory
}

func resident(s sample) int64 { return s.Resident }
func data(s sample) int64     { return s.data }

// record samples the broker for the length of the run, and prints a row of a
// Markdown table as each slice ends.
func record(ctx context.Context, o options, broker *launch.Broker, out io.Writer) ([]sample, error) {
	fmt.Fprintln(out, "| Until | Resident, least | Resident, peak | Data, least | Data, peak | Broker's CPU |\n| - | - | - | - | - | - |")
	ticker := time.NewTicker(o.every)
	defer ticker.Stop()
	var samples []sample
	var before sample // the last of the previous slice
	for began, first := time.Now(), 0; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		s, err := take(broker, time.Since(began))
		if err != nil {
			return nil, err
		}
		samples = append(samples, s)
		if s.at/o.slice > before.at/o.slice || s.at >= o.duration {
			fmt.Fprintf(out, "| %v | %s | %s | %.0f%% |\n", s.at.Round(time.Second), span(samples[first:], resident),
				span(samples[first:], data), 100*float64(s.CPU-before.CPU)/float64(s.at-before.at))
			before, first = s, len(samples)
		}
		if s.at >= o.duration {
			return samples, nil
		}
	}
}

func take(broker *launch.Broker, at time.Duration) (s sample, err error) {
	s.at = at
	if s.Usage, err = process.Read(broker.PID); err != nil {
		return s, err
	}
	s.data, err = treeSize(filepath.Join(broker.Dir, launch.DataDir))
	return s, err
}

// treeSize adds up the files under root, which may come and go meanwhile.
func treeSize(root string) (total int64, err error) {
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				total += info.Size()
			}
		}
		if errors.Is(err, fs.ErrNotExist) && path != root {
			return nil
		}
		return err
	})
	return total, err
}

func extremes(samples []sample, size func(sample) int64) (least, peak int64) {
	least = size(samples[0])
	for _, s := range samples {
		least, peak = min(least, size(s)), max(peak, size(s))
	}
	return least, peak
}

func span(samples []sample, size func(sample) int64) string {
	least, peak := extremes(samples, size)
	return bench.Bytes(float64(least)) + " | " + bench.Bytes(float64(peak))
}

// judge compares the peaks of the last quarter of a run with those of the second.
func judge(samples []sample, duration time.Duration, out io.Writer) error {
	var quarters [4][]sample
	for _, s := range samples {
		q := min(4*s.at/duration, 3)
		quarters[q] = append(quarters[q], s)
	}
	if len(quarters[1]) == 0 || len(quarters[3]) == 0 {
		return errors.New("a quarter of the run has no sample; run for longer, or on a machine that does not sleep")
	}
	var grew []string
	for _, m := range []struct {
		name string
		size func(sample) int64
	}{{"resident memory", resident}, {"the data directory", data}} {
		_, early := extremes(quarters[1], m.size)
		_, late := extremes(quarters[3], m.size)
		limit, verdict := float64(early)*(1+tolerance)+slack, "level"
		if float64(late) > limit {
			grew, verdict = append(grew, m.name), "not level"
		}
		fmt.Fprintf(out, "- Peak of %s: %s in the second quarter, %s in the last, against a limit of %s: %s.\n",
			m.name, bench.Bytes(float64(early)), bench.Bytes(float64(late)), bench.Bytes(limit), verdict)
	}
	if grew != nil {
		return fmt.Errorf("%s kept growing", strings.Join(grew, " and "))
	}
	return nil
}
