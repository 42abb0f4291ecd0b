// Package holdfast runs the Holdfast MQTT broker inside a Go program or a test.
//
// It is the broker of `holdfast serve`, with the same settings and the same data
// directory. It reads no environment variables for its settings, and handles no
// signals. One process may run several, each with its own directory and ports.
package holdfast

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"runtime/debug"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// Options say how to start a broker. The zero Options start that of a bare
// `holdfast serve`, without its log.
type Options struct {
	// ConfigFile is a settings file, in YAML or JSON.
	ConfigFile string
	// Settings override the file. Keys and values are those of --set, like
	// "queues.max_age": "24h".
	Settings map[string]string
	// Logger takes the place of the log.* settings. Nil discards the log.
	Logger *slog.Logger
	// Authenticate, unless nil, decides on each login that would go to
	// auth.http.url, and clients without a user name are then refused unless
	// auth.allow_anonymous is true. An error refuses the client as "server
	// unavailable", and is logged. Up to 32 calls run at once, and each must
	// return when its context ends.
	Authenticate func(context.Context, Login) (allowed bool, err error)
}

// Login is what a client that connects says of itself.
type Login struct {
	ClientID string
	Username string
	Password []byte
	// Address is the client's host:port, or the one that a trusted proxy gave.
	Address string
}

// Broker is a running broker. It is safe for concurrent use.
//
// If its storage fails, it restarts by itself on the same addresses. That ends every
// connection and subscription, and new calls wait until it is back.
type Broker struct {
	nodes     *supervisor
	maxPacket int

	// open ends with Close, and takes the program's connections with it.
	open context.Context
	shut context.CancelFunc

	publishers *publishers
}

// Start recovers what the data directory holds, and returns once the broker accepts
// clients. A node of a cluster waits for its peers, and one on Redis for Redis. The
// context bounds only that wait. The caller must close the broker.
func Start(ctx context.Context, opts Options) (*Broker, error) {
	layers, err := config.ReadLayers(opts.sources()) // those saved may say where the data is
	if err != nil {
		return nil, err
	}
	cfg := layers.Config
	nodeOpts := broker.Options{Logger: opts.Logger, Version: version(), Context: ctx}
	node, err := broker.Start(cfg, nodeOpts)
	if err != nil {
		return nil, err
	}
	if err := awaitReady(ctx, node); err != nil {
		_ = node.Close() // the first error is the one that explains
		return nil, err
	}
	b := &Broker{maxPacket: int(cfg.Limits.MaxPacketSize), publishers: newPublishers()}
	b.open, b.shut = context.WithCancel(context.Background())
	b.nodes = supervise(b.open, node, cfg, nodeOpts)
	return b, nil
}

func (o Options) sources() config.Sources {
	src := config.Sources{File: o.ConfigFile}
	for _, key := range slices.Sorted(maps.Keys(o.Settings)) {
		src.Flags = append(src.Flags, config.Flag{Name: "Options.Settings", Key: key, Value: o.Settings[key]})
	}
	if o.Authenticate != nil {
		src.Hook = func(ctx context.Context, clientID, user string, password []byte, address string) (bool, error) {
			return o.Authenticate(ctx, Login{ClientID: clientID, Username: user, Password: password, Address: address})
		}
	}
	return src
}

func awaitReady(ctx context.Context, node *broker.Broker) error {
	for !node.Ready() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the node is not ready: %s: %w", node.Unready(), ctx.Err())
		}
	}
	return nil
}

// version is that of this module in the program's go.mod.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "github.com/holdfast-mqtt/holdfast" {
				return module.Version
			}
		}
	}
	return "devel"
}

// Addrs returns where the broker accepts MQTT clients, in the order of its listeners.
func (b *Broker) Addrs() []net.Addr { return slices.Clone(b.nodes.addrs) }

// AdminAddr returns where it serves the dashboard, the HTTP API and the metrics, or
// nil if admin.address is empty.
func (b *Broker) AdminAddr() net.Addr { return b.nodes.adminAddr }

// Close disconnects the clients, stores what they leave, and frees the ports and the
// data directory. Calls that are waiting, and later ones, fail with [net.ErrClosed].
// Close fails if storage has, now or earlier. It may be called again.
func (b *Broker) Close() error {
	b.shut()
	return b.nodes.wait()
}
