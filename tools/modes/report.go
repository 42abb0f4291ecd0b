package main

import (
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

func report(o options, r results) string {
	return costs(o.modes, r) + "\n" + targets(r) + "\n" + conditions(o, r)
}

func rate(r run) float64   { return r.rate }
func elided(r run) float64 { return r.elided }

// each returns a figure of a mode for each round, and none if it was not run.
func (r results) each(m mode, figure func(run) float64) tool.Rounds {
	return tool.Each(r.runs[m], figure)
}

// These round down, which keeps a near miss from reading as the target.
func percent(share float64) string { return fmt.Sprintf("%.0f%%", math.Floor(share*100+1e-9)) }
func times(ratio float64) string   { return fmt.Sprintf("%.0f×", math.Floor(ratio)) }

func costs(modes []mode, r results) string {
	var b strings.Builder
	b.WriteString("|Storage|Window|Messages a second|p50|p99|Never written|\n|-|-:|-:|-:|-:|-:|\n")
	for _, m := range modes {
		of := func(figure func(run) float64) float64 { return r.each(m, figure).Median() }
		unwritten := ""
		if m.window > 0 {
			unwritten = percent(of(elided))
		}
		fmt.Fprintf(&b, "|%s|%d|%s|%s|%s|%s|\n", m.label(), m.window, bench.Count(of(rate)),
			bench.Micros(of(func(r run) float64 { return r.p50 })), bench.Micros(of(func(r run) float64 { return r.p99 })), unwritten)
	}
	fmt.Fprintf(&b, "|One write and sync for each message||%s||||\n", bench.Count(r.syncs.Median()))
	return b.String()
}

// targets has a row for each target whose modes were run.
func targets(r results) string {
	var b strings.Builder
	b.WriteString("|Ratio|Measured|Range|Target|\n|-|-:|-|-|\n")
	row := func(label string, rounds tool.Rounds, least float64, show func(float64) string) {
		if len(rounds) == 0 {
			return
		}
		spread := ""
		if len(rounds) > 1 {
			spread = show(slices.Min(rounds)) + " to " + show(slices.Max(rounds))
		}
		median := rounds.Median()
		fmt.Fprintf(&b, "|%s|**%s**|%s|%s|\n", label, show(median), spread, tool.Verdict(show(least), median >= least))
	}
	rates := func(s storage, window int) tool.Rounds { return r.each(mode{storage: s, window: window}, rate) }

	row("Redis `everysec` against disk `durable`, window 0", rates(everysec, 0).Over(rates(durable, 0)), 0.5, percent)
	row("Redis `everysec` against disk `durable`, window 1000", rates(everysec, wide).Over(rates(durable, wide)), 0.8, percent)
	row("Redis `always`, window 0, against one sync for each message", rates(always, 0).Over(r.syncs), 10, times)
	row("Never written, on disk, window 1000", r.each(mode{storage: durable, window: wide}, elided), 0.9, percent)
	row("Never written, on Redis, window 1000", r.each(mode{storage: everysec, window: wide}, elided), 0.9, percent)
	if r.thawed > 0 {
		row("Clean sessions with Redis frozen, against before", tool.Rounds{r.frozen / r.thawed}, 0.8, percent)
	}
	return b.String()
}

func conditions(o options, r results) string {
	text := fmt.Sprintf("%s. Rounds: %d, each of %v after %v of warm-up.", launch.Hardware(), o.rounds, o.duration, o.warmup)
	if out, err := exec.Command("redis-server", "--version").Output(); err == nil {
		version, _, _ := strings.Cut(strings.TrimSpace(string(out)), " sha=")
		text += " " + version + "."
	}
	if r.thawed > 0 {
		text += fmt.Sprintf(" Clean sessions ran at %s messages a second before Redis was frozen for %v, and at %s while it was.",
			bench.Count(r.thawed), o.freeze, bench.Count(r.frozen))
	}
	return text + "\n"
}
