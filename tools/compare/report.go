package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// busy is the share of its core past which a process is taken to be the limit.
const busy = 0.9

func report(o options, matches []match) string {
	var b strings.Builder
	section := func(title, text string) {
		if text != "" {
			fmt.Fprintf(&b, "### %s\n\n%s\n", title, text)
		}
	}
	section("Conditions", conditions(o, matches))
	section("Rates", rates(o, matches))
	section("Runs that are missing", missing(o, matches))
	section("Summary", legend+"\n"+summary(matches))
	return b.String()
}

func conditions(o options, matches []match) string {
	var b strings.Builder
	fmt.Fprintf(&b, "- %s.\n", launch.Hardware())
	fmt.Fprintf(&b, "- Rounds: %d, each of %v after %v of warm-up, on a fresh broker.\n", o.rounds, o.Duration, o.Warmup)
	fmt.Fprintf(&b, "- Broker on core %d, load on core %d, over loopback.\n", o.BrokerCPU, o.LoadCPU)
	if o.handicap {
		b.WriteString("- A busy process takes half of the broker's core.\n")
	}
	if args := slices.Concat(o.ServeArgs, o.BenchArgs); len(args) > 0 {
		fmt.Fprintf(&b, "- Further arguments: `%s`.\n", strings.Join(args, " "))
	}
	for _, p := range brokers(matches) {
		fmt.Fprintf(&b, "- %s: %s.\n", p.title(), p.settings)
	}
	for _, m := range matches {
		if runs := m.entrants[0].runs; len(runs) > 0 {
			fmt.Fprintf(&b, "- %s: %v, MQTT %s.\n", m.name, runs[0].Shape, runs[0].Protocol)
		}
	}
	return b.String()
}

// brokers returns each that takes part in any match, once.
func brokers(matches []match) (list []peer) {
	for _, m := range matches {
		for _, e := range m.entrants {
			if !slices.ContainsFunc(list, func(p peer) bool { return p.name == e.name }) {
				list = append(list, e.peer)
			}
		}
	}
	return list
}

// rates shows what lies behind each count of messages per CPU-second.
func rates(o options, matches []match) string {
	t := tool.Table{Head: []string{
		"Scenario", "Broker", "Messages a second:", "p50:", "p99:", "Written for each:", "Broker's core:", "Load's core:", "Limit", "Lost, repeated:",
	}}
	for _, m := range matches {
		for _, f := range m.figures {
			for _, e := range m.entrants {
				if f.phase != nil && len(e.runs) > 0 {
					t.Add(append([]string{f.label, e.name}, rateCells(e.runs, f.phase, o.allowance())...)...)
				}
			}
		}
	}
	if t.Rows == nil {
		return ""
	}
	return t.String()
}

func rateCells(runs []run, phase func(run) *bench.Measure, allowance float64) []string {
	median := func(read func(*bench.Measure) float64) float64 {
		return tool.Each(runs, func(r run) float64 { return read(phase(r)) }).Median()
	}
	latency := func(g gauge) string {
		if runs[0].Latency == nil {
			return ""
		}
		return g.show(tool.Each(runs, g.read).Median())
	}
	written := "unknown"
	if phase(runs[0]).Written != nil {
		written = bench.Bytes(median((*bench.Measure).WrittenEach))
	}
	broker := median(func(m *bench.Measure) float64 { return m.BrokerCPU / m.Seconds })
	load := median(func(m *bench.Measure) float64 { return m.LoadCPU / m.Seconds })
	var lost, repeated uint64
	for _, r := range runs {
		lost, repeated = lost+r.Faults.Lost, repeated+r.Faults.Duplicated
	}
	return []string{
		bench.Count(median(func(m *bench.Measure) float64 { return m.PerSecond })), latency(p50), latency(p99), written,
		tool.Percent(broker), tool.Percent(load), limit(broker/allowance, load), fmt.Sprintf("%d, %d", lost, repeated),
	}
}

// limit names what held the rate down, from the share that each used of what it could have.
func limit(broker, load float64) string {
	switch {
	case max(broker, load) < busy:
		return "waiting"
	case load > broker:
		return "**load**"
	}
	return "broker"
}

func missing(o options, matches []match) string {
	var b strings.Builder
	for _, m := range matches {
		for _, e := range m.entrants {
			if e.failure != nil {
				fmt.Fprintf(&b, "- %s, %s: round %d failed: %s.\n", m.name, e.name, len(e.runs)+1, firstLine(e.failure))
			} else if e.slow && !m.once && len(e.runs) < o.rounds {
				fmt.Fprintf(&b, "- %s, %s: round %d took too long for another.\n", m.name, e.name, len(e.runs))
			}
		}
	}
	return b.String()
}
