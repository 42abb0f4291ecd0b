package holdfast

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// reopenEvery is the pause before each try to start a node whose storage has failed.
const reopenEvery = time.Second

// supervisor does for an embedded broker what systemd does for a process: it replaces a
// node whose storage has failed with a new one, on the same data and addresses.
type supervisor struct {
	cfg       config.Config
	opts      broker.Options
	addrs     []net.Addr
	adminAddr net.Addr

	done chan struct{} // closed with the last node
	err  error         // the first failure; read after done

	mu      sync.Mutex
	node    *broker.Broker // nil while there is none
	started chan struct{}  // closed when there next is one
}

// supervise takes over a node, and closes it or its successor when ctx ends.
func supervise(ctx context.Context, node *broker.Broker, cfg config.Config, opts broker.Options) *supervisor {
	s := &supervisor{cfg: cfg, opts: opts, addrs: node.Addrs(), adminAddr: node.AdminAddr(), node: node, done: make(chan struct{})}
	s.opts.Context = ctx
	if s.opts.Logger == nil {
		s.opts.Logger = slog.New(slog.DiscardHandler)
	}
	s.cfg.Listeners = slices.Clone(cfg.Listeners)
	for i, addr := range s.addrs {
		s.cfg.Listeners[i].Address = withPortOf(cfg.Listeners[i].Address, addr)
	}
	if s.adminAddr != nil {
		s.cfg.Admin.Address = withPortOf(cfg.Admin.Address, s.adminAddr)
	}
	go s.run(ctx, node)
	return s
}

// withPortOf replaces a port of 0 with the one that it led to, which the program knows.
func withPortOf(address string, bound net.Addr) string {
	host, _, err := net.SplitHostPort(address)
	_, port, boundErr := net.SplitHostPort(bound.String())
	if err != nil || boundErr != nil {
		return address
	}
	return net.JoinHostPort(host, port)
}

func (s *supervisor) run(ctx context.Context, node *broker.Broker) {
	defer close(s.done)
	for node != nil {
		select {
		case <-node.NeedsRestart():
		case <-ctx.Done():
		}
		s.mu.Lock()
		s.node, s.started = nil, make(chan struct{})
		s.mu.Unlock()
		if err := node.Close(); s.err == nil && !node.GivesUpStore() {
			s.err = err
		}
		node = s.reopen(ctx)
	}
}

// reopen starts a node, and returns nil only if ctx ends first.
func (s *supervisor) reopen(ctx context.Context) *broker.Broker {
	for {
		select {
		case <-time.After(reopenEvery):
		case <-ctx.Done():
			return nil
		}
		node, err := broker.Start(s.cfg, s.opts)
		if err == nil {
			s.mu.Lock()
			s.node = node
			close(s.started)
			s.mu.Unlock()
			return node
		}
		if !errors.Is(err, context.Canceled) {
			s.opts.Logger.Error("cannot start again after storage failed, and will retry", "error", err)
		}
	}
}

// current returns the node, and waits while there is none.
func (s *supervisor) current(ctx context.Context) (*broker.Broker, error) {
	for {
		s.mu.Lock()
		node, started := s.node, s.started
		s.mu.Unlock()
		if node != nil {
			return node, nil
		}
		select {
		case <-started:
		case <-s.done:
			return nil, errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// wait returns once the last node is closed, with the first failure of any.
func (s *supervisor) wait() error {
	<-s.done
	return s.err
}
