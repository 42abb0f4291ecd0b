package main

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

const legend = `Figures are messages per broker CPU-second, unless they have a unit. Each is a median, with half
the range of its rounds, and in brackets any bytes written to disk for each message. A dash is a
broker that does not take part. A ratio is Holdfast's figure over the peer's, round by round.
`

// summary has a line for each figure, and a column for each broker.
func summary(matches []match) string {
	columns := brokers(matches)
	t := tool.Table{Head: []string{"Scenario"}}
	for _, p := range columns {
		t.Head = append(t.Head, p.name+":")
	}
	// Holdfast is also set against FlashMQ, and against those that are no rivals.
	marks := slices.DeleteFunc(slices.Clone(columns[1:]), func(p peer) bool { return p.rival() && p.name != flashMQ })
	for _, p := range marks {
		t.Head = append(t.Head, "Over "+p.String()+":")
	}
	t.Head = append(t.Head, "Over the best peer")

	for _, m := range matches {
		for _, f := range m.figures {
			cells := []string{f.label}
			for _, p := range columns {
				cells = append(cells, f.cell(m.entrant(p.name)))
			}
			for _, p := range marks {
				cells = append(cells, f.markCell(m.entrants[0], m.entrant(p.name)))
			}
			t.Add(append(cells, f.ratioCell(m.entrants[0], f.best(m)))...)
		}
	}
	return t.String()
}

// entrant returns nil for a broker that does not take part.
func (m match) entrant(name string) *entrant {
	if i := slices.IndexFunc(m.entrants, func(e *entrant) bool { return e.name == name }); i >= 0 {
		return m.entrants[i]
	}
	return nil
}

func (f figure) rounds(e *entrant) tool.Rounds {
	if e == nil {
		return nil
	}
	return tool.Each(e.runs, f.read)
}

func (f figure) cell(e *entrant) string {
	rounds := f.rounds(e)
	switch {
	case e == nil:
		return "–"
	case len(rounds) == 0:
		return "failed"
	}
	text := rounds.Show(f.show)
	if f.phase != nil {
		if written := tool.Each(e.runs, func(r run) float64 { return f.phase(r).WrittenEach() }).Median(); written >= 1 {
			text += " (" + bench.Bytes(written) + ")"
		}
	}
	if e.failure != nil {
		text += ", then failed"
	}
	return text
}

// times writes a ratio so that it never flatters Holdfast.
func (g gauge) times(ratio float64) string {
	if g.cost {
		return tool.AtMost(ratio)
	}
	return tool.AtLeast(ratio)
}

func (f figure) markCell(own, mark *entrant) string {
	if ratios := f.rounds(own).Over(f.rounds(mark)); len(ratios) > 0 {
		return ratios.Show(f.times)
	}
	return ""
}

func (f figure) ratioCell(own, rival *entrant) string {
	ratios := f.rounds(own).Over(f.rounds(rival))
	if len(ratios) == 0 {
		return ""
	}
	text := fmt.Sprintf("**%s** %s", f.times(ratios.Median()), rival.name)
	if len(ratios) > 1 {
		text += fmt.Sprintf(" (%s to %s)", f.times(slices.Min(ratios)), f.times(slices.Max(ratios)))
	}
	return text
}

// asGood reports whether a is at least as good as b.
func (g gauge) asGood(a, b float64) bool { return a == b || (a < b) == g.cost }

// best returns the rival with the best figure, or nil.
func (f figure) best(m match) (best *entrant) {
	for _, e := range m.entrants {
		if e.rival() && len(e.runs) > 0 && (best == nil || f.asGood(f.rounds(e).Median(), f.rounds(best).Median())) {
			best = e
		}
	}
	return best
}

func finePercent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }
