package main

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

func ran(delivered, us float64) *bench.Result {
	return &bench.Result{
		Delivery: &bench.Measure{PerSecond: delivered, Seconds: 1},
		Latency:  &bench.Latency{P50: us, P99: 10 * us, P999: 100 * us}, Lag: new(bench.Latency),
	}
}

func TestTheChartHasTheMediansOfRatesThatWereKeptUp(t *testing.T) {
	curves := []curve{{synced, []point{
		{1000, []*bench.Result{ran(1000, 20), ran(1000, 100), ran(1000, 9000)}},
		{2000, []*bench.Result{ran(2000, 1000)}},
		{4000, []*bench.Result{ran(3000, 1e6)}},
	}}}
	svg, err := draw(curves)
	if err != nil {
		t.Fatal(err)
	}
	var drawn struct {
		Dots []struct {
			Y float64 `xml:"cy,attr"`
		} `xml:"circle"`
	}
	if err := xml.Unmarshal([]byte(svg), &drawn); err != nil {
		t.Fatal(err)
	}
	// The scale has three decades, from 100 µs.
	decades := []float64{0, 1, 1, 2}
	if len(drawn.Dots) != len(decades) {
		t.Fatalf("got dots %v, want two in each plot", drawn.Dots)
	}
	for i, dot := range drawn.Dots {
		if want := plotTop + plotHeight*(1-decades[i]/3); math.Abs(dot.Y-want) > 0.1 {
			t.Errorf("dot %d is at %v, want %v", i, dot.Y, want)
		}
	}
	if table := sweepTable(curves).String(); !strings.Contains(table, "|only 3,000 of 4,000|") {
		t.Errorf("the table hides the rate that was missed:\n%s", table)
	}
}

func TestTheTailIsSetAgainstTheRelayAndSaysIfItSawNoUpkeep(t *testing.T) {
	const figure = "|**30.0 ms**, 1.50× the bare relay's"
	for _, c := range []struct {
		checkpoints float64
		compacted   int
		want        string
	}{{1, 1, figure + "|"}, {1, 0, figure + ", without"}, {0, 1, figure + ", without"}} {
		got := tail{
			peak: tool.Rounds{2}, load: ran(1, 300), trickle: ran(1, 1), floor: ran(1, 200),
			checkpoints: c.checkpoints, compactedFiles: c.compacted,
		}.table().String()
		if !strings.Contains(got, c.want) {
			t.Errorf("%q is missing from:\n%s", c.want, got)
		}
	}
}
