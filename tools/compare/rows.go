package main

import (
	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// setup is how the brokers of a row are run.
type setup int

const (
	plain setup = iota
	overTLS
	threeNodes
	withACL
)

// row is a load that the brokers take turns under.
type row struct {
	name     string
	shape    bench.Shape
	setup    setup
	settings []string // Holdfast's, as KEY=VALUE
	// only, unless empty, names the one peer that takes part.
	only string
	// synced runs Holdfast in its default mode. The other rows ask for durable, since no
	// peer syncs before it acknowledges.
	synced bool
	// once is for a long run whose figure does not depend on the machine's speed.
	once    bool
	figures []figure
}

func (r row) String() string { return r.name }

// mode returns the setting of Holdfast's persistence mode.
func (r row) mode() string {
	if r.synced {
		return "persistence.mode=super-durable"
	}
	return "persistence.mode=durable"
}

// figure is a line of the summary.
type figure struct {
	label string
	gauge
	target
}

// gauge reads a figure from a run.
type gauge struct {
	read func(run) float64
	show func(float64) string
	// cost says that less is better.
	cost bool
	// phase, unless nil, is the part of the run whose messages are counted.
	phase func(run) *bench.Measure
}

// target is what Holdfast's figure should be: a ratio to a peer's, or a limit of its
// own. With neither, the figure is set against the best peer's and not judged.
type target struct {
	ratio float64
	peer  string // empty for the best
	// withinSpread also accepts a miss if the rounds of the two overlap.
	withinSpread bool
	limit        float64
}

func efficiency(phase func(run) *bench.Measure) gauge {
	return gauge{read: func(r run) float64 { return phase(r).PerCPUSecond }, show: bench.Count, phase: phase}
}

func cost(show func(float64) string, read func(run) float64) gauge {
	return gauge{read: read, show: show, cost: true}
}

var (
	delivered = efficiency(func(r run) *bench.Measure { return r.Delivery })
	filled    = efficiency(func(r run) *bench.Measure { return r.Fill })
	p50       = cost(bench.Micros, func(r run) float64 { return r.Latency.P50 })
	p99       = cost(bench.Micros, func(r run) float64 { return r.Latency.P99 })
	growth    = cost(bench.Bytes, func(r run) float64 { return r.Memory.Growth })
	resident  = cost(bench.Bytes, func(r run) float64 { return float64(r.Memory.Resident) })
	idleCPU   = cost(finePercent, func(r run) float64 { return r.idleShare })
)

func standardRows() []row {
	durable, fleet, queued := tool.Scenario("durable"), tool.Scenario("fleet"), tool.Scenario("backlog")
	fleet.Persistent = true
	queued.Clients, queued.Depth, queued.InFlight = 1, 1_000_000, 512

	rate := func(label string, ratio float64, peer string) []figure {
		return []figure{{label, delivered, target{ratio: ratio, peer: peer}}}
	}
	scenario := func(name string, ratio float64, peer string) row {
		return row{name: name, shape: tool.Scenario(name), figures: rate(name, ratio, peer)}
	}
	return []row{
		scenario("durable", 1.5, flashMQ),
		{name: "super-durable", shape: durable, synced: true, figures: rate("durable, in `super-durable` mode", 1, flashMQ)},
		{name: "backlog", shape: tool.Scenario("backlog"), figures: []figure{
			{"backlog, filling", filled, target{ratio: 1, peer: flashMQ}},
			{"backlog, draining", delivered, target{}},
		}},
		scenario("pairs1", 1.5, flashMQ),
		scenario("pairs0", 2, flashMQ),
		scenario("fanout", 2, flashMQ),
		scenario("fanin", 2, flashMQ),
		scenario("fleet", 1.1, ""),
		{name: "fleet-persistent", shape: fleet, figures: rate("fleet, with persistent sessions", 1, "")},
		{name: "latency", shape: tool.Scenario("latency"), figures: []figure{
			{"latency", delivered, target{}},
			{"latency, at p50", p50, target{ratio: 1, withinSpread: true}},
			{"latency, at p99", p99, target{ratio: 1, withinSpread: true}},
		}},
		{name: "tls", shape: durable, setup: overTLS, figures: rate("durable, over TLS", 1, flashMQ)},
		{name: "cluster", shape: durable, setup: threeNodes, figures: append(rate("durable, on three nodes", 20, nats),
			figure{"three nodes with no clients, share of a core for the busiest", idleCPU, target{limit: 0.02}},
		)},
		{name: "idle", shape: tool.Scenario("idle"), figures: []figure{{"idle, memory for each connection", growth, target{limit: 1536}}}},
		{name: "queued", shape: queued, settings: []string{"queues.memory_limit=8Mi"}, only: nats, once: true, figures: []figure{
			{"1 million queued with `queues.memory_limit: 8Mi`, memory", resident, target{ratio: 1, peer: nats}},
		}},
	}
}

func aclRow() row {
	return row{name: "acl", shape: tool.Scenario("durable"), setup: withACL, figures: []figure{
		{"durable, with an ACL file", delivered, target{ratio: 0.9, peer: noACL}},
	}}
}
