package main

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// setup is how the brokers of a row are run.
type setup int

const (
	plain setup = iota
	overTLS
	slowSyncs
	threeNodes
	withACL
)

// row is a load that the brokers take turns under.
type row struct {
	name     string
	shape    bench.Shape
	mqtt5    bool
	setup    setup
	settings []string // Holdfast's, as KEY=VALUE
	// only, unless empty, names the one broker that takes part beside the builds under test.
	only string
	// idle first measures the brokers with no clients.
	idle bool
	// once is for a long run whose figure does not depend on the machine's speed.
	once    bool
	figures []figure
}

func (r row) String() string { return r.name }

// written returns the row with subscribers that take [tool.AckDelay] to acknowledge.
func (r row) written() row {
	r.name += "-written"
	r.shape.AckDelay = tool.AckDelay
	r.figures = slices.Clone(r.figures)
	for i := range r.figures {
		r.figures[i].label += ", all written"
	}
	return r
}

// figure is a line of the summary.
type figure struct {
	label string
	gauge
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

func efficiency(phase func(run) *bench.Measure) gauge {
	return gauge{read: func(r run) float64 { return phase(r).PerCPUSecond }, show: bench.Count, phase: phase}
}

func cost(show func(float64) string, read func(run) float64) gauge {
	return gauge{read: read, show: show, cost: true}
}

var (
	delivered = efficiency(func(r run) *bench.Measure { return r.Delivery })
	filled    = efficiency(func(r run) *bench.Measure { return r.Fill })
	perSecond = gauge{read: func(r run) float64 { return r.Delivery.PerSecond }, show: func(n float64) string { return bench.Count(n) + "/s" }}
	p50       = cost(bench.Micros, func(r run) float64 { return r.Latency.P50 })
	p99       = cost(bench.Micros, func(r run) float64 { return r.Latency.P99 })
	growth    = cost(bench.Bytes, func(r run) float64 { return r.Memory.Growth })
	resident  = cost(bench.Bytes, func(r run) float64 { return float64(r.Memory.Resident) })
	idleCPU   = cost(finePercent, func(r run) float64 { return r.idleShare })
)

// scenario is a row with the standard shape of that name.
func scenario(name string) row { return variant(name, name, name) }

// variant is a row that starts from a standard shape, and counts deliveries.
func variant(name, scenario, label string) row {
	return row{name: name, shape: tool.Scenario(scenario), figures: []figure{{label, delivered}}}
}

func standardRows() []row {
	return slices.Concat(persistentRows(), clusterRows(), cleanRows(), memoryRows())
}

func persistentRows() []row {
	durable := scenario("durable")

	medium := variant("1k", "durable", "durable, 1 KiB over MQTT 5")
	medium.shape.Payload, medium.mqtt5 = 1<<10, true

	large := variant("16k", "durable", "durable, 16 KiB")
	large.shape.Payload = 16 << 10

	secure := variant("tls", "durable", "durable, over TLS")
	secure.setup = overTLS

	backlog := scenario("backlog")
	backlog.figures = []figure{{"backlog, filling", filled}, {"backlog, draining", delivered}}

	fleet := variant("fleet-persistent", "fleet", "fleet, with persistent sessions")
	fleet.shape.Persistent = true

	pair := variant("pair", "latency", "one persistent pair")
	pair.shape.Persistent = true
	pair.figures = append(pair.figures, figure{"one persistent pair, at p50", p50})

	slow := row{name: "slow-sync", shape: pair.shape, setup: slowSyncs, only: holdfast}
	slow.figures = []figure{{"one persistent pair, with " + syncDelay.String() + " added to each sync", perSecond}}

	return []row{
		durable, durable.written(), medium, medium.written(), large, large.written(), secure, secure.written(),
		backlog, fleet, fleet.written(), pair, pair.written(), slow,
	}
}

func clusterRows() []row {
	cluster := variant("cluster", "durable", "durable, on three nodes")
	cluster.setup = threeNodes
	written := cluster.written()
	cluster.idle = true
	cluster.figures = append(cluster.figures, figure{"three nodes with no clients, share of a core for the busiest", idleCPU})

	single := variant("cluster-single", "durable", "three nodes, one in flight for each pair")
	single.shape.InFlight, single.setup, single.only = 1, threeNodes, oneNode
	single.figures = append(single.figures, figure{"three nodes, one in flight for each pair, by the clock", perSecond})

	return []row{cluster, written, single}
}

func cleanRows() []row {
	latency := scenario("latency")
	latency.figures = append(latency.figures, figure{"latency, at p50", p50}, figure{"latency, at p99", p99})
	return []row{scenario("pairs1"), scenario("pairs0"), scenario("fanout"), scenario("fanin"), scenario("fleet"), latency}
}

func memoryRows() []row {
	idle := scenario("idle")
	idle.figures = []figure{{"idle, memory for each connection", growth}}

	queued := row{name: "queued", shape: tool.Scenario("backlog"), settings: []string{"queues.memory_limit=8Mi"}, only: nats, once: true}
	queued.shape.Clients, queued.shape.Depth, queued.shape.InFlight = 1, 1_000_000, 512
	queued.figures = []figure{{"1 million queued with `queues.memory_limit: 8Mi`, memory", resident}}

	return []row{idle, queued}
}

func aclRow() row {
	r := variant("acl", "durable", "durable, with an ACL file")
	r.setup = withACL
	return r
}
