// Package broker puts the parts of a node together, starts them, and stops them
// in order.
package broker

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/admin"
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/listen"
	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
)

// Options is what a broker takes besides its settings. All of it is optional.
type Options struct {
	Logger  *slog.Logger
	Version string

	// The rest stands in for the world, in tests.

	// Listeners replace those of the settings. The broker closes them.
	Listeners []net.Listener
	// FS holds the data directory.
	FS vfs.FS
	// Wall is the wall clock.
	Wall func() time.Time
	// WrapCommitter puts another committer, which may wait, before the real one.
	WrapCommitter func(shard.Committer) shard.Committer
	// SegmentSize and CheckpointBytes shrink the units of storage.
	SegmentSize, CheckpointBytes int64
}

// Broker is a running node. It is safe for concurrent use.
type Broker struct {
	cfg   config.Config
	opts  Options
	ready atomic.Bool

	listeners []net.Listener
	adminAddr net.Addr
	local     *commit.Local // nil without persistence
	hub       *session.Hub

	// stops undo the steps of starting, and run in reverse.
	stops   []func() error
	closing sync.Once
	err     error
}

// Start opens the data directory, recovers what it holds, and serves clients.
// Each error is one line that names a cause and a remedy.
func Start(cfg config.Config, opts Options) (*Broker, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.FS = cmp.Or(opts.FS, vfs.Default)
	if opts.Wall == nil {
		opts.Wall = time.Now
	}
	b := &Broker{cfg: cfg, opts: opts}
	if err := b.start(); err != nil {
		_ = b.stop() // the first error is the one that explains
		return nil, err
	}
	return b, nil
}

func (b *Broker) onStop(stop func()) {
	b.stops = append(b.stops, func() error { stop(); return nil })
}

func (b *Broker) start() error {
	began := time.Now()
	// Ports first: a mistake there should not cost a recovery to learn of.
	if err := b.bind(); err != nil {
		return err
	}
	mem := new(store.Memory)
	state := shard.New(mem)
	committer, err := b.openStorage(state)
	if err != nil {
		return err
	}
	if b.opts.WrapCommitter != nil {
		committer = b.opts.WrapCommitter(committer)
	}

	log := throttle.Logger(b.opts.Logger)
	limits, maxSockets := fitToFiles(b.cfg.Limits, listen.MaxFiles(), log)
	last, _ := state.LastClock()
	pipeline := commit.NewPipeline(committer, state.LastBatch(), log)
	b.hub = session.NewHub(session.Options{
		Auth: b.cfg.Auth, Queues: b.cfg.Queues, Limits: limits,
		State: state, Memory: mem, Pipeline: pipeline, Clock: clock.Resume(last, b.opts.Wall), Logger: log,
	})
	if b.opts.WrapCommitter != nil || b.local != nil && b.cfg.Persistence.Mode == config.ModeSuperDurable {
		pipeline.Background(func() { b.hub.Do(nil) })
	}
	if b.local != nil {
		b.local.Start()
	}
	b.onStop(b.hub.Wait)
	b.onStop(pipeline.Close)
	b.keepTime()
	if err := b.serve(maxSockets, log); err != nil {
		return err
	}

	stats := b.hub.Stats()
	b.opts.Logger.Info("ready", "version", b.opts.Version, "persistence", b.persistence(), "sessions", stats.Sessions,
		"queued", stats.Queued, "retained", stats.Retained, "duration_ms", time.Since(began).Milliseconds())
	return nil
}

func (b *Broker) persistence() string {
	if b.local == nil {
		return "off"
	}
	return b.cfg.Persistence.Mode
}

// keepTime drives the hub's timers.
func (b *Broker) keepTime() {
	b.hub.Do(b.hub.Tick)
	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() {
		ticker := time.NewTicker(clock.Tick)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				b.hub.Do(b.hub.Tick)
			case <-stop:
				return
			}
		}
	})
	b.onStop(func() { close(stop); done.Wait() })
}

// Addrs returns the addresses on which the broker accepts MQTT clients.
func (b *Broker) Addrs() []net.Addr {
	var addrs []net.Addr
	for _, l := range b.listeners {
		addrs = append(addrs, l.Addr())
	}
	return addrs
}

// AdminAddr returns the address of the HTTP endpoint, or nil if it is off.
func (b *Broker) AdminAddr() net.Addr { return b.adminAddr }

// Ready reports whether the broker accepts clients.
func (b *Broker) Ready() bool { return b.ready.Load() }

// Status returns the broker's figures.
func (b *Broker) Status() admin.Status {
	s := admin.Status{Stats: b.hub.Stats(), AcceptingWrites: !b.hub.Pipeline.Stopped(), MemoryLimit: int64(b.cfg.Queues.MemoryLimit)}
	if b.local != nil {
		s.AcceptingWrites = s.AcceptingWrites && b.local.Err() == nil
		s.LoggedBytes, s.Checkpoints = b.local.Logged(), b.local.Checkpoints()
	}
	return s
}

// Close says goodbye to the clients, stores what they leave, and writes a last
// checkpoint. It fails if storage has, now or earlier.
func (b *Broker) Close() error {
	b.closing.Do(func() {
		if b.err = b.stop(); b.err == nil {
			b.opts.Logger.Info("stopped")
		}
	})
	return b.err
}

func (b *Broker) stop() error {
	b.ready.Store(false)
	var first error
	for _, stop := range slices.Backward(b.stops) {
		if err := stop(); first == nil && !errors.Is(err, net.ErrClosed) {
			first = err
		}
	}
	return first
}
