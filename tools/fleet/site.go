package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// site is a single broker, or the nodes of a cluster.
type site struct {
	dir   string
	nodes []*broker.Broker
	level slog.LevelVar // of their log
}

const anyPort = "127.0.0.1:0"

// roomForOne is more than any limit in bytes counts for a client.
const roomForOne = 16 << 10

// settingsFor returns the default settings, but with limits that admit the clients.
func settingsFor(o options) config.Config {
	cfg, clients := config.Default(), o.clients
	cfg.Cluster.FailureTimeout = cmp.Or(o.failureTimeout, cfg.Cluster.FailureTimeout)
	cfg.Listeners[0].Address = anyPort
	cfg.Admin.Address = anyPort
	room := config.Size(max(clients, 10_000)) * roomForOne
	cfg.Limits.MaxConnections = 2 * clients
	cfg.Limits.MaxSessions = 2 * clients
	cfg.Limits.MaxConnectionBytes = room
	cfg.Limits.MaxRouteBytes = room
	cfg.Limits.MaxSessionBytes = room / 4 // which also sets how many sessions get a wide window
	return cfg
}

func startSite(ctx context.Context, nodes int, cfg config.Config) (*site, error) {
	dir, err := os.MkdirTemp("", "holdfast-fleet-")
	if err != nil {
		return nil, err
	}
	s := &site{dir: dir}
	err = s.start(nodes, cfg)
	if err == nil {
		err = launch.Until(ctx, s.settled)
	}
	if err != nil {
		return nil, errors.Join(err, s.stop())
	}
	return s, nil
}

func (s *site) start(nodes int, cfg config.Config) error {
	peers := make([]net.Listener, nodes)
	for i := 0; i < nodes && nodes > 1; i++ {
		l, err := net.Listen("tcp", anyPort)
		if err != nil {
			return err
		}
		peers[i] = l
		cfg.Cluster.Peers = append(cfg.Cluster.Peers, l.Addr().String())
	}
	secret := rand.Text()
	s.level.Set(slog.LevelWarn)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: &s.level}))
	for i := range nodes {
		name := fmt.Sprintf("node%d", i+1)
		cfg.DataDir = filepath.Join(s.dir, name)
		if nodes > 1 {
			cfg.Cluster.NodeName = name
			cfg.Cluster.Address = cfg.Cluster.Peers[i]
			cfg.Cluster.Secret = secret
		}
		node, err := broker.Start(cfg, broker.Options{Logger: log.With("broker", name), PeerListener: peers[i], MaxFiles: config.Unlimited})
		if err != nil {
			return err
		}
		s.nodes = append(s.nodes, node)
	}
	return nil
}

// settled says why, if at all, a cluster is not yet fit to measure.
func (s *site) settled(context.Context) error {
	for _, node := range s.nodes {
		c := node.Cluster()
		if c == nil {
			continue
		}
		if !c.Healthy || len(c.Members) < len(s.nodes) {
			return fmt.Errorf("the cluster is not whole: %s", strings.Join(c.Problems, "; "))
		}
		for _, m := range c.Members {
			if m.Shards < len(c.Shards)/len(c.Members) {
				return fmt.Errorf("%s serves only %d shards", m.Name, m.Shards)
			}
		}
	}
	return nil
}

func (s *site) hubs() (hubs []*hub.Hub) {
	for _, node := range s.nodes {
		hubs = append(hubs, node.Hub())
	}
	return hubs
}

func (s *site) stop() error {
	s.level.Set(slog.LevelError) // each node would warn of the others
	var stopping errgroup.Group
	for _, node := range s.nodes {
		stopping.Go(node.Close)
	}
	return errors.Join(stopping.Wait(), os.RemoveAll(s.dir))
}
