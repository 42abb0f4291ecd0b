package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

const benchHelp = `Put load on an MQTT broker, check every message, and report rate and latency.

Scenarios (the default is durable):
%s
A message is in flight until every subscriber has it and, above QoS 0, the broker
has acknowledged it, so the load never overruns a broker. A backlog is filled and
then drained. Rates count deliveries: one message to 200 subscribers is 200.
Given several addresses, it deals the clients to them in turn, with a publisher
and its subscriber on different ones.

With --open-loop, messages fall due at the --rate whatever the broker does, and
latency counts from then, so a pause shows in every message that it delays. The
run ends once all that were due have arrived.

The exit status is 1 if the broker stalls, drops a connection, or loses, repeats,
reorders or corrupts a message where the QoS forbids it. Each run has topics and
client ids of its own, and removes the sessions that it made.`

type benchFlags struct {
	cfg                bench.Config // its Shape holds only the overrides
	host               string
	port               int
	addresses          []string
	version            string
	username, password string
	json, noProgress   bool
	transport          transportFlags
}

func newBenchCommand() *cobra.Command {
	var f benchFlags
	var table strings.Builder
	var scenarios []cobra.Completion
	for _, s := range bench.Scenarios() {
		fmt.Fprintf(&table, "  %-8s %v\n", s.Scenario, s)
		scenarios = append(scenarios, cobra.CompletionWithDesc(s.Scenario, s.String()))
	}
	cmd := &cobra.Command{
		Use:   "bench [SCENARIO]",
		Short: "Measure any MQTT broker, checking every message",
		Long:  fmt.Sprintf(benchHelp, &table),
		Example: `  holdfast bench
  holdfast bench fanout --clients 1000 --duration 30s
  holdfast bench --open-loop --rate 50000
  holdfast bench backlog --port 1884 --pid "$(pidof mosquitto)" --json
  holdfast bench --address node1:1883,node2:1883,node3:1883
  holdfast bench --address mqtts://broker.example.com --cafile ca.pem`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: scenarios,
		RunE:      f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.host, "host", "h", "127.0.0.1", "the broker's `HOST`")
	flags.IntVarP(&f.port, "port", "p", 1883, "the broker's `PORT`; with TLS the default is 8883, and with WebSocket 80 or 443")
	flags.StringSliceVar(&f.addresses, "address", nil, "the broker's `HOST:PORT` or URL, in place of those two; for a cluster, each node's, with commas")
	f.transport.register(cmd)
	flags.StringVarP(&f.version, "protocol-version", "V", "3.1.1", "MQTT `VERSION`: 3.1, 3.1.1 or 5")
	flags.StringVarP(&f.username, "username", "u", "", "user `NAME`")
	flags.StringVarP(&f.password, "pw", "P", "", "the user's `PASSWORD`")
	flags.IntSliceVar(&f.cfg.PIDs, "pid", nil, "report the CPU time and memory of the broker with this process `ID`, or the sum of several (Linux)")
	flags.IntVar(&f.cfg.Clients, "clients", 0, "`N` pairs, sessions, connections or members of the fan (default: the scenario's)")
	flags.IntVar(&f.cfg.InFlight, "in-flight", 0, "`N` messages in flight for each publisher (default: the scenario's)")
	flags.IntVar(&f.cfg.Payload, "payload", 0, "`BYTES` in a payload, 24 or more (default: the scenario's)")
	flags.IntVarP(&f.cfg.QoS, "qos", "q", 0, "quality of service: 0, 1 or 2 (default: the scenario's)")
	flags.BoolVar(&f.cfg.Persistent, "persistent", false, "use persistent sessions (default: the scenario's)")
	flags.DurationVar(&f.cfg.AckDelay, "ack-delay", 0, "time that subscribers take to acknowledge, while they go on reading")
	flags.IntVar(&f.cfg.Depth, "depth", 0, "`N` messages for each session of a backlog (default: the scenario's)")
	flags.IntVar(&f.cfg.Rate, "rate", 0, "publish at most `N` messages a second in all")
	flags.BoolVar(&f.cfg.OpenLoop, "open-loop", false, fmt.Sprintf("keep to --rate, and count latency from when each message was due; --in-flight defaults to %d", bench.OpenWindow))
	flags.DurationVar(&f.cfg.Warmup, "warmup", time.Second, "time under load before measuring")
	flags.DurationVar(&f.cfg.Duration, "duration", 5*time.Second, "time to measure; a backlog runs once, unless this asks for more")
	flags.DurationVar(&f.cfg.Timeout, "timeout", 10*time.Second, "give up when the broker keeps a client waiting this long")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	flags.BoolVar(&f.noProgress, "no-progress", false, "do not report progress on standard error")
	flags.Bool("help", false, "help for bench") // or cobra would claim -h
	completeFlag(cmd, "protocol-version", "3.1", "3.1.1", "5")
	completeFlag(cmd, "qos", "0", "1", "2")
	return cmd
}

func (f *benchFlags) run(cmd *cobra.Command, args []string) error {
	cfg, err := f.config(cmd, args)
	if err != nil {
		return usageError{err}
	}
	if !f.noProgress {
		cfg.Progress = cmd.ErrOrStderr()
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()

	result, err := bench.Run(ctx, cfg)
	if result == nil {
		return err
	}
	if !f.json {
		return errors.Join(err, result.WriteText(cmd.OutOrStdout()))
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return errors.Join(err, encoder.Encode(result))
}

// config lays the flags over the scenario. Its errors are all errors of usage.
func (f *benchFlags) config(cmd *cobra.Command, args []string) (cfg bench.Config, err error) {
	given := cmd.Flags().Changed
	name := "durable"
	if len(args) > 0 {
		name = args[0]
	}
	cfg = f.cfg
	if cfg.Shape, err = bench.Scenario(name); err != nil {
		return cfg, err
	}

	backlog, traffic := cfg.Layout == bench.Backlog, cfg.Layout != bench.Idle
	for _, o := range []struct {
		flag    string
		applies bool
		set     func()
	}{
		{"clients", true, func() { cfg.Clients = f.cfg.Clients }},
		{"qos", true, func() { cfg.QoS = f.cfg.QoS }},
		{"persistent", true, func() { cfg.Persistent = f.cfg.Persistent }},
		{"in-flight", traffic, func() { cfg.InFlight = f.cfg.InFlight }},
		{"payload", traffic, func() { cfg.Payload = f.cfg.Payload }},
		{"rate", traffic, func() { cfg.Rate = f.cfg.Rate }},
		{"ack-delay", traffic, func() { cfg.AckDelay = f.cfg.AckDelay }},
		{"depth", backlog, func() { cfg.Depth = f.cfg.Depth }},
	} {
		if given(o.flag) && !o.applies {
			return cfg, fmt.Errorf("--%s does not apply to %s; leave it out", o.flag, name)
		} else if given(o.flag) {
			o.set()
		}
	}
	if cfg.OpenLoop = f.cfg.OpenLoop; cfg.OpenLoop && !given("in-flight") {
		cfg.InFlight = bench.OpenWindow
	}
	if backlog && !given("duration") {
		cfg.Duration = 0
	}

	endpoints, err := f.endpoints(given)
	if err != nil {
		return cfg, err
	}
	for _, e := range endpoints {
		if e.TLS || e.WebSocket {
			e.Address = e.Scheme() + "://" + e.Address + e.Path
		}
		cfg.Addresses = append(cfg.Addresses, e.Address)
	}
	if cfg.TLS, err = f.transport.config(endpoints...); err != nil {
		return cfg, err
	}
	switch strings.TrimPrefix(f.version, "mqttv") {
	case "3.1", "31":
		cfg.Version = packet.V31
	case "3.1.1", "311":
		cfg.Version = packet.V311
	case "5", "5.0":
		cfg.Version = packet.V5
	default:
		return cfg, fmt.Errorf("unknown MQTT version %q; use 3.1, 3.1.1 or 5", f.version)
	}
	if given("username") {
		cfg.Username = append([]byte{}, f.username...)
	}
	if given("pw") {
		cfg.Password = append([]byte{}, f.password...)
	}
	return cfg, cfg.Validate()
}

func (f *benchFlags) endpoints(given func(string) bool) (all []client.Endpoint, err error) {
	if !given("port") {
		f.port = f.transport.endpoint(0).DefaultPort()
	}
	addresses := []string{net.JoinHostPort(f.host, strconv.Itoa(f.port))}
	if given("address") {
		if given("host") || given("port") {
			return nil, errors.New("--address repeats --host and --port; use one or the other")
		}
		addresses = f.addresses
	}
	all = make([]client.Endpoint, len(addresses))
	for i, address := range addresses {
		if strings.Contains(address, "://") {
			if all[i], err = client.ParseEndpoint(address); err != nil {
				return nil, fmt.Errorf("--address: %w", err)
			}
			all[i].Path = cmp.Or(all[i].Path, f.transport.endpoint(0).Path)
			continue
		}
		_, digits, _ := net.SplitHostPort(address)
		port, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || port == 0 {
			return nil, fmt.Errorf("%q is not a host and a port from 1 to 65535; write one like 127.0.0.1:1883", address)
		}
		all[i] = f.transport.endpoint(int(port))
		all[i].Address = address
	}
	return all, nil
}
