// Package broker puts the parts of a node together, starts them, and stops them in order.
//
// [Broker] is that order, and little else. Whether it runs alone or in a cluster is its backend:
// a single or a member. Each other job has a type with its own state:
//
//   - lifecycle: goroutines, and what to stop
//   - ports, endpoint: the sockets for clients and for HTTP; shedder: closing a node's
//   - storage: the data directory and the store; refiller: giving a node's up
//   - reloads: the settings in force; configurer, consent: changing them through the API
//   - ownView, reporter: what an operator sees; forecast: room; history: charts
//
// The API never rewrites the settings file. Its changes are saved in the data directory, as a layer
// over the file and under the environment and the flags. The other layers must be valid without
// them, so each can be taken back. A change and a SIGHUP share one path: each part prepares, which
// may fail, and then all apply, which cannot.
//
// A node is ready once it routes correctly, and not once it has caught up, or a restart of all would
// wait on itself. The Helm chart waits on the other side, before a pod stops.
package broker

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/hostfs"
)

// Options is what a broker takes besides its settings. All of it is optional.
type Options struct {
	Logger  *slog.Logger
	Version string
	// Layers are where the settings came from. With them, the API can change some.
	Layers *config.Layers
	// Level is that of Logger, which then follows log.level.
	Level *slog.LevelVar
	// Context ends a start that is waiting for Redis. It has no effect later.
	Context context.Context

	// The rest stands in for the world, in tests.

	// Listeners replace those of the settings. The broker closes them.
	Listeners []net.Listener
	// PeerListener and DialPeer replace the sockets between nodes.
	PeerListener net.Listener
	DialPeer     func(ctx context.Context, address string) (net.Conn, error)
	// MaxFiles is the limit on open files.
	MaxFiles int
	// FS holds the data directory.
	FS vfs.FS
	// Wall is the wall clock.
	Wall func() time.Time
	// WrapCommitter puts another committer, which may wait, before the real one.
	WrapCommitter func(shard.Committer) shard.Committer
	// SegmentSize and CheckpointBytes shrink the units of storage.
	SegmentSize, CheckpointBytes int64
}

// base is what every part of a broker starts from.
type base struct {
	cfg     config.Config // as at the start
	opts    Options
	log     *slog.Logger // throttled
	life    lifecycle
	reloads *reloads
}

// Broker is a running node. It is safe for concurrent use.
type Broker struct {
	view
	inspect.Maintainer
	inspect.Configurer

	base     base
	backend  backend
	ports    *ports
	endpoint *endpoint
	storage  *storage
	hub      *hub.Hub
	reporter *reporter

	running atomic.Bool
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
	opts.FS = cmp.Or(opts.FS, hostfs.FS)
	opts.Context = cmp.Or(opts.Context, context.Background())
	if opts.Wall == nil {
		opts.Wall = time.Now
	}
	b := &Broker{base: base{cfg: cfg, opts: opts, log: throttle.Logger(opts.Logger), reloads: newReloads(cfg, opts)}}
	if err := b.start(); err != nil {
		_ = b.stop() // the first error is the one that explains
		return nil, err
	}
	return b, nil
}

func (b *Broker) start() error {
	base, began, memoryCap := &b.base, time.Now(), memoryCap()

	// Files and ports first: a mistake there should not cost a recovery to learn of.
	gate, err := openAccess(base)
	if err != nil {
		return err
	}
	if err := b.bind(); err != nil {
		return err
	}

	core := assembly.New(base.cfg, assembly.World{
		Version: base.opts.Version, MemoryCap: memoryCap, Gate: gate,
		Logger: base.opts.Logger, Throttled: base.log, Node: b.backend.links(),
	})
	b.storage = newStorage(base, core)
	if err := b.backend.recover(b.storage); err != nil {
		return err
	}
	limits, maxSockets := fitLimits(b.backend.limits(memoryCap), cmp.Or(base.opts.MaxFiles, listen.MaxFiles()), base.log)
	reloadAccess(base.reloads, core)
	if err := b.backend.start(limits); err != nil {
		return err
	}
	b.hub = core.Hub
	bridges, err := startBridges(base, b.hub)
	if err != nil {
		return err
	}

	b.reporter = startReporter(base, b.backend, b.storage, bridges, began)
	b.view = b.backend.widen(newOwnView(b.reporter, startHistory(&base.life, core)))
	b.Maintainer = b.backend
	b.Configurer = newConfigurer(base, b.backend, b.storage)

	err = b.serve(maxSockets)
	base.life.onStop(bridges.Close) // before the hub stops, so that replies on their way are taken
	if err != nil {
		return err
	}
	b.backend.announce(base.opts.Logger.With("version", base.opts.Version, "persistence", b.reporter.persistence()), time.Since(began))
	return nil
}

// bind opens the ports. The HTTP endpoint answers at once, so that a supervisor
// can tell a long recovery from a dead process.
func (b *Broker) bind() (err error) {
	b.ports, err = openPorts(&b.base)
	if err != nil {
		return err
	}
	b.backend, err = newBackend(&b.base)
	if err != nil {
		return err
	}
	b.endpoint, err = openEndpoint(&b.base, b)
	return err
}

// serve starts accepting clients.
func (b *Broker) serve(maxSockets int) error {
	cfg := &b.base.cfg
	server, err := listen.NewServer(b.hub, listen.Options{
		Epoll:      listen.HasEpoll && cfg.Network.Driver != config.DriverGoroutine,
		MaxSockets: maxSockets, HandshakeTimeout: cfg.Limits.ConnectTimeout, Logger: b.base.log,
	})
	if err != nil {
		return err
	}
	b.base.life.onStop(func() { b.stopServing(server) })
	for _, port := range b.ports.all {
		server.Serve(port)
	}
	b.backend.attend(server)
	b.running.Store(true)
	b.ports.announce()
	b.endpoint.announce(b.base.opts.Logger)
	return nil
}

// stopPatience is how long a stop goes on retrying commits, as on a full disk.
const stopPatience = 5 * time.Second

func (b *Broker) stopServing(server *listen.Server) {
	server.StopAccepting()
	var wait func()
	b.hub.Do(func(t *turn.Turn) { wait = b.hub.Shutdown(t) })
	patience := time.AfterFunc(stopPatience, func() {
		b.backend.abandon()
		b.storage.stopWaitingForRoom()
	})
	defer patience.Stop()
	wait()
	server.Close()
	b.endpoint.close() // its requests use the hub and the store
}

// Close says goodbye to the clients, stores what they leave, and writes a last
// checkpoint. It fails if storage has, now or earlier.
func (b *Broker) Close() error {
	b.closing.Do(func() {
		b.err = b.stop()
		if b.err == nil {
			b.base.opts.Logger.Info("stopped")
		}
	})
	return b.err
}

// stop undoes as much of a start as there has been.
func (b *Broker) stop() error {
	if b.Running() {
		b.backend.prepareStop()
	}
	b.running.Store(false)
	if b.storage != nil {
		b.storage.limitPatience(stopPatience)
	}
	err := b.base.life.stopBackTo(0)
	if err != nil && b.hub != nil {
		return noteUnstored(err, b.hub, b.base.opts.Logger)
	}
	return err
}
