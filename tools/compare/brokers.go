package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/relay"
)

// These name the columns of the summary.
const (
	holdfast  = "Holdfast"
	before    = "Before"
	flashMQ   = "FlashMQ"
	mosquitto = "Mosquitto"
	nats      = "NATS"
	floor     = "Floor"
	noACL     = "No ACL"
	oneNode   = "One node"
)

// peer is a broker and the ways in which it can be run.
type peer struct {
	name string
	// command prints the version on its first line.
	command []string
	// settings says how it is set up, for the report.
	settings string

	plain launch.Recipe
	// These are nil if it cannot.
	tls     func(certFile, keyFile string) launch.Recipe
	cluster func() launch.ClusterRecipe
	// replicated, unless nil, checks that a cluster keeps its three copies.
	replicated func(context.Context, *launch.Cluster) error
}

var peers = []peer{{
	name: flashMQ, command: []string{"flashmq", "--version"},
	settings: "no persistence, `thread_count 1`, `tcp_nodelay true`, the highest limits on queued messages, a write buffer of up to 1 GiB",
	plain:    launch.FlashMQ(), tls: launch.FlashMQTLS,
}, {
	name: mosquitto, command: []string{"mosquitto", "-h"},
	settings: "no persistence, `set_tcp_nodelay true`, no limit on queued or in-flight messages",
	// Started by root, it would become a user whose writes cannot be counted.
	plain: launch.Mosquitto("user root"), tls: func(cert, key string) launch.Recipe { return launch.MosquittoTLS(cert, key) },
}, {
	name: nats, command: []string{"nats-server", "--version"},
	settings: "JetStream in files, no sync before an acknowledgement, no limit on consumers, `js_api_timeout: 60s`; on three nodes, plain links, and three replicas of the MQTT streams and consumers as its `/jsz` confirmed",
	plain:    launch.NATS(), tls: launch.NATSTLS, cluster: launch.NATSCluster, replicated: verifyNATS,
}}

var bareRelay = peer{
	name:     floor,
	settings: "a bare relay that makes only the reads and writes that a scenario needs, with epoll, no storage, and routes resolved once",
	plain:    relay.Recipe,
}

func holdfastAs(name, binary string, args []string) peer {
	return peer{
		name: name, command: []string{binary, "version"},
		settings: "its defaults, with a sync before it acknowledges what it stores; on three nodes, encrypted links, and three replicas of which two sync before an acknowledgement",
		plain:    launch.Holdfast(binary, args...),
		tls:      func(cert, key string) launch.Recipe { return launch.HoldfastTLS(binary, cert, key, args...) },
		cluster:  func() launch.ClusterRecipe { return launch.HoldfastCluster(binary, args...) },
	}
}

func (p peer) String() string { return strings.ToLower(p.name) }

func (p peer) missing() bool {
	_, err := exec.LookPath(p.command[0])
	return err != nil
}

// title is its name and version.
func (p peer) title() string {
	if p.command == nil {
		return p.name
	}
	out, err := exec.Command(p.command[0], p.command[1:]...).Output()
	// mosquitto -h prints its version and then fails.
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		return fmt.Sprintf("%s (%v)", p.name, err)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return fmt.Sprintf("%s (`%s`)", p.name, line)
}

// entrant is a broker as one row runs it, and what came of that.
type entrant struct {
	peer
	start func(context.Context) (*launch.Cluster, error)
	// verify, unless nil, checks after a run that it was set up as the row says.
	verify    func(context.Context, *launch.Cluster) error
	benchArgs []string

	runs    []run
	failure error // why it has no more runs
	slow    bool  // it took too long to be run again
}

// ours reports whether it is a build under test.
func (p peer) ours() bool { return p.name == holdfast || p.name == before }

// rival reports whether it can be the best peer.
func (p peer) rival() bool { return !p.ours() && p.name != floor }

// field is the brokers to be measured, and the files that they share.
type field struct {
	options
	guards
}

func newField(o options, dir string) (field, error) {
	g, err := newGuards(dir)
	return field{o, g}, err
}

// entrants returns Holdfast, and then the others that can take part in a row.
func (f field) entrants(r row) (list []*entrant) {
	args, others := slices.Concat(launch.Set(r.settings...), f.ServeArgs), f.peers
	if r.setup == withACL {
		others = []peer{holdfastAs(noACL, f.Holdfast, args)}
		args = slices.Concat(launch.Set("auth.acl_file="+f.aclFile), args)
	}
	if r.only == oneNode {
		others = []peer{holdfastAs(oneNode, f.Holdfast, args)}
	}
	brokers := []peer{holdfastAs(holdfast, f.Holdfast, args)}
	if f.before != "" {
		brokers = append(brokers, holdfastAs(before, f.before, args))
	}
	brokers = append(brokers, others...)
	if f.floor && r.setup == plain && r.shape.Layout != bench.Idle {
		brokers = append(brokers, bareRelay)
	}
	for _, p := range brokers {
		if e := f.enter(p, r.setup); e != nil && (r.only == "" || r.only == p.name || p.ours()) {
			list = append(list, e)
		}
	}
	return list
}

// enter returns nil for a broker that cannot be set up that way.
func (f field) enter(p peer, s setup) *entrant {
	e := &entrant{peer: p}
	e.start = func(ctx context.Context) (*launch.Cluster, error) {
		return alone(launch.Start(ctx, launch.Pinned(f.BrokerCPU, p.plain)))
	}
	switch s {
	case overTLS:
		if p.tls == nil {
			return nil
		}
		e.start = func(ctx context.Context) (*launch.Cluster, error) {
			return alone(launch.StartTLS(ctx, launch.Pinned(f.BrokerCPU, p.tls(f.cert.CertFile, f.cert.KeyFile)), f.trust))
		}
		e.verify, e.benchArgs = f.verifyCipher, []string{"--cafile", f.caFile}
	case slowSyncs:
		e.start = func(ctx context.Context) (*launch.Cluster, error) {
			return alone(launch.Start(ctx, launch.Pinned(f.BrokerCPU, withSlowSyncs(p.plain))))
		}
		e.verify = verifySlowSyncs
	case threeNodes:
		if p.name == oneNode {
			break
		}
		if p.cluster == nil {
			return nil
		}
		e.start = func(ctx context.Context) (*launch.Cluster, error) {
			return launch.StartCluster(ctx, clusterSize, p.cluster().Pinned(f.BrokerCPU))
		}
		e.verify = p.replicated
	case withACL:
		e.benchArgs = []string{"--username", aclUser}
		if p.ours() {
			e.verify = func(ctx context.Context, c *launch.Cluster) error { return verifyACL(ctx, f.Holdfast, c) }
		}
	}
	return e
}

func alone(b *launch.Broker, err error) (*launch.Cluster, error) {
	return &launch.Cluster{Nodes: []*launch.Broker{b}}, err
}
