package main

import (
	"fmt"
	"math"
	"os/exec"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

func report(o options, r results) string {
	return costs(o.modes, r) + "\n" + conditions(o, r)
}

func rate(r run) float64   { return r.rate }
func elided(r run) float64 { return r.elided }

// each returns a figure of a mode for each round, and none if it was not run.
func (r results) each(m mode, figure func(run) float64) tool.Rounds {
	return tool.Each(r.runs[m], figure)
}

// percent rounds down, so that only all reads as 100%.
func percent(share float64) string { return fmt.Sprintf("%.0f%%", math.Floor(share*100+1e-9)) }

func costs(modes []mode, r results) string {
	var b strings.Builder
	b.WriteString("|Storage|Window|Messages a second|p50|p99|Never written|\n|-|-:|-:|-:|-:|-:|\n")
	for _, m := range modes {
		of := func(figure func(run) float64) float64 { return r.each(m, figure).Median() }
		unwritten := ""
		if m.storage != off {
			unwritten = percent(of(elided))
		}
		fmt.Fprintf(&b, "|%s|%d|%s|%s|%s|%s|\n", m.label(), m.window, bench.Count(of(rate)),
			bench.Micros(of(func(r run) float64 { return r.p50 })), bench.Micros(of(func(r run) float64 { return r.p99 })), unwritten)
	}
	fmt.Fprintf(&b, "|One write and sync for each message||%s||||\n", bench.Count(r.syncs.Median()))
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
