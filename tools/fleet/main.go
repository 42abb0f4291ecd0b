// Fleet measures a very large number of persistent clients, on one broker or on a cluster.
//
//	go run ./tools/fleet [flags]
//
// The brokers and the clients share this process, and a client's connection is a function
// call, so no limit on descriptors or ports applies. All else is real: the stores sync to
// disk, and the nodes talk over TCP on loopback. So the figures leave out what sockets and
// TLS cost, and include the clients' own work.
//
// Each client has a session and one subscription, and publishes at QoS 1 to that of another.
// A run has these stages:
//
//   - connect: all connect at once, for the first time.
//   - subscribe: all subscribe at once.
//   - steady: each publishes a message a minute.
//   - reconnect: every connection is cut, and all connect again at once, each to another node,
//     and publish a message. It ends when each has its CONNACK, its PUBACK and its message.
//   - leave: every connection is cut.
//
// A client waits 30 seconds for its CONNACK. After that, a refusal or a disconnection, it tries
// again in a second. The exit status is 1 if a message is wrong, out of order or missing, or a
// session is lost. Fleet needs Linux.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

type options struct {
	clients, nodes int
	steady         time.Duration
	patience       time.Duration
	failureTimeout time.Duration
	resubscribe    bool
	weigh          bool
	profiles       string
}

func main() {
	broker.LimitHeap()
	tool.Main("fleet", parseOptions, measure)
}

func parseOptions(f *tool.Flags) (o options, err error) {
	f.IntVar(&o.clients, "clients", 1_000_000, "number of clients")
	f.IntVar(&o.nodes, "nodes", 3, "number of nodes; 1 is a single broker")
	f.DurationVar(&o.steady, "steady", period, "length of the steady stage, up to a minute")
	f.DurationVar(&o.patience, "patience", time.Minute, "how long a stage may make no progress before the run fails")
	f.DurationVar(&o.failureTimeout, "failure-timeout", 0, "cluster.failure_timeout, if not the default")
	f.BoolVar(&o.resubscribe, "resubscribe", false, "subscribe again after each CONNACK, as many libraries do")
	f.BoolVar(&o.weigh, "weigh", true, "collect garbage after each stage, to report the live heap")
	f.StringVar(&o.profiles, "profiles", "", "`directory` for a CPU profile and a heap profile of each stage")
	f.Usage = func() {
		fmt.Fprintln(f.Output(), "Usage: fleet [flags]")
		f.PrintDefaults()
	}
	err = f.FlagSet.Parse(os.Args[1:])
	switch {
	case err != nil:
		return o, err
	case f.NArg() > 0:
		return o, errors.New("give only flags; the brokers are built in")
	case o.clients < 2 || o.clients > maxClients:
		return o, fmt.Errorf("-clients must be from 2 to %d", maxClients)
	case o.nodes < 1 || o.nodes > config.MaxNodes:
		return o, fmt.Errorf("-nodes must be from 1 to %d", config.MaxNodes)
	case o.steady < 0 || o.steady > period:
		return o, errors.New("-steady must be from 0 to a minute")
	}
	return o, nil
}

func measure(ctx context.Context, o options, out io.Writer) (err error) {
	site, err := startSite(ctx, o.nodes, settingsFor(o))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, site.stop()) }()

	f := newFleet(site.hubs(), o)
	fmt.Fprintf(out, "%s clients, %d node(s), %s\n\n", bench.Count(float64(o.clients)), o.nodes, launch.Hardware())
	r := newReport(out, o)
	for _, s := range stages(f, o) {
		if err := r.measure(ctx, f, s); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return r.finish(f)
}
