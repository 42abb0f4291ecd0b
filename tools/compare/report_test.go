package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// ran returns an entrant with a run for each number, which stands for all its figures.
func ran(name string, figures ...float64) *entrant {
	e := &entrant{peer: peer{name: name}}
	for _, n := range figures {
		m := &bench.Measure{Messages: 10, PerCPUSecond: n, PerSecond: n / 2, Seconds: 2, BrokerCPU: 1, LoadCPU: 1.9, Written: new(int64)}
		if name == holdfast {
			*m.Written = 1300
		}
		e.runs = append(e.runs, run{Result: &bench.Result{
			Delivery: m, Latency: &bench.Latency{P50: n, P99: n * n}, Memory: &bench.Memory{Growth: n}, Faults: bench.Faults{Lost: 1},
		}})
	}
	return e
}

func failed(e *entrant) *entrant {
	e.failure = errors.New("it hung up\nand left a log")
	return e
}

func matchOf(t *testing.T, name string, entrants ...*entrant) []match {
	t.Helper()
	rows, err := tool.Pick("row", name, standardRows())
	if err != nil {
		t.Fatal(err)
	}
	return []match{{rows[0], entrants}}
}

func TestSummary(t *testing.T) {
	for _, c := range []struct {
		name, row string
		entrants  []*entrant
		want      string
	}{
		{"ratios are taken within rounds", "pairs0", []*entrant{ran(holdfast, 5000, 6000, 12000), ran(flashMQ, 1000, 3000, 2000)},
			"|pairs0|6,000 ±58% (130 B)|2,000 ±50%|5.00× ±40%|**5.00×** FlashMQ (2.00× to 6.00×)|"},
		{"a ratio is not rounded up", "fanin", []*entrant{ran(holdfast, 1999), ran(flashMQ, 1000)}, "|**1.99×** FlashMQ|"},
		{"the best peer is the fastest", "fleet", []*entrant{ran(holdfast, 100), ran(flashMQ, 50), ran(mosquitto, 95), ran(nats, 10)},
			"|2.00×|**1.05×** Mosquitto|"},
		{"or the soonest", "latency", []*entrant{ran(holdfast, 30, 32), ran(flashMQ, 20, 20), ran(mosquitto, 40, 40)},
			"|**1.55×** FlashMQ (1.50× to 1.60×)|"},
		{"a peer fails", "durable", []*entrant{ran(holdfast, 9), failed(ran(flashMQ))}, "|failed|||"},
		{"Holdfast fails", "durable", []*entrant{failed(ran(holdfast, 9)), ran(flashMQ, 1)}, ", then failed|1|9.00×|**9.00×** FlashMQ|"},
		{"an older binary and the floor are no peers", "fleet", []*entrant{ran(holdfast, 300), ran(before, 200), ran(floor, 400)},
			"|200|400|1.50×|0.75×||"},
		{"three nodes as a share of one", "cluster-single", []*entrant{ran(holdfast, 60), ran(oneNode, 200)},
			"by the clock|30/s|100/s|**0.30×** One node|"},
	} {
		if got := summary(matchOf(t, c.row, c.entrants...)); !strings.Contains(got, c.want) {
			t.Errorf("%s: %s is missing from:\n%s", c.name, c.want, got)
		}
	}
}

func TestRatesNameTheLimit(t *testing.T) {
	for handicap, limit := range map[bool]string{false: "**load**", true: "broker"} {
		got := rates(options{handicap: handicap}, matchOf(t, "durable", ran(holdfast, 40, 50, 60)))
		if want := "|durable|Holdfast|25|50 µs|2.5 ms|130 B|50%|95%|" + limit + "|3, 0|"; !strings.Contains(got, want) {
			t.Errorf("%s is missing from:\n%s", want, got)
		}
	}
}
