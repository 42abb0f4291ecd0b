// Package broker puts the parts of a node together, starts them, and stops them
// in order.
package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/listen"
	"github.com/holdfast-mqtt/holdfast/internal/move"
	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/store/hostfs"
	"github.com/holdfast-mqtt/holdfast/internal/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/internal/store/space"
	"github.com/holdfast-mqtt/holdfast/internal/throttle"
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
	view
	network
	access
	bridges

	cfg   config.Config
	opts  Options
	log   *slog.Logger // throttled
	began time.Time
	ready atomic.Bool

	memoryCap config.Size // the most that the process may use

	core *assembly.Core // whose parts mem, hub, disk and local are

	token   string
	keeper  *move.Keeper
	mem     *store.Memory
	hub     *session.Hub
	outlook *outlook
	history history
	member  *member // nil but in a cluster

	// These are nil without persistence.
	disk   *store.Disk
	local  *commit.Local
	volume *space.Guard
	redis  *redisstore.Store // in place of volume

	needsRestart  chan struct{}
	askForRestart func()
	refiller      refiller

	reloaders []reloader
	reloading sync.Mutex
	layers    atomic.Pointer[config.Layers] // the latest that were accepted; cfg is the first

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
	opts.FS = cmp.Or(opts.FS, hostfs.FS)
	opts.Context = cmp.Or(opts.Context, context.Background())
	if opts.Wall == nil {
		opts.Wall = time.Now
	}
	b := &Broker{cfg: cfg, opts: opts, log: throttle.Logger(opts.Logger), began: time.Now()}
	b.layers.Store(cmp.Or(opts.Layers, new(config.Fixed(cfg))))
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
	b.keepLogLevel()
	b.noteSaved()
	b.memoryCap = memoryCap()
	// Files and ports first: a mistake there should not cost a recovery to learn of.
	if err := b.openAccess(); err != nil {
		return err
	}
	if err := b.bind(); err != nil {
		return err
	}
	if err := b.assemble(); err != nil {
		return err
	}
	if err := b.openStorage(); err != nil {
		return err
	}
	b.watchStorage()
	b.watchRefill()
	limits, maxSockets := b.fitLimits(listen.MaxFiles())
	b.reloadAccess()
	if b.member == nil {
		b.startAlone(limits)
	} else if err := b.startNode(limits); err != nil {
		return err
	}
	if err := b.startBridges(); err != nil {
		return err
	}
	b.outlook = b.newOutlook()
	b.repeat(outlookEvery, b.lookAhead)
	b.repeat(inspect.SampleEvery/2, b.takeSample)
	if b.view = (ownView{b}); b.member != nil {
		b.startSurvey()
	}
	err := b.serve(maxSockets)
	b.onStop(b.bridgeSet.Close) // before the hub stops, so that replies on their way are taken
	if err != nil {
		return err
	}

	log := b.opts.Logger.With("version", b.opts.Version, "persistence", b.persistence())
	if took := time.Since(b.began).Milliseconds(); b.member != nil {
		log.Info("started", "duration_ms", took) // it is ready once it has joined
	} else {
		stats := b.hub.Stats()
		log.Info("ready", "sessions", stats.Sessions, "queued", stats.Queued, "retained", stats.Retained, "duration_ms", took)
	}
	return nil
}

// assemble gives the core its view of the real world.
func (b *Broker) assemble() (err error) {
	world := assembly.World{Version: b.opts.Version, MemoryCap: b.memoryCap, Gate: b.gate, Logger: b.opts.Logger, Throttled: b.log}
	if b.cfg.Cluster.Address != "" {
		if b.member, err = newMember(b.cfg.Cluster); err != nil {
			return err
		}
		world.Node = b.member.links()
	}
	b.core = assembly.New(b.cfg, world)
	b.mem = b.core.Memory
	return nil
}

func (b *Broker) persistence() string {
	if !b.cfg.Persistence.Enabled {
		return "off"
	}
	if b.member != nil {
		return config.ModeSuperDurable // a voter that forgets loses commits
	}
	if b.redis != nil {
		return b.redis.Durability().Mode
	}
	return b.cfg.Persistence.DiskMode()
}

// repeat runs a job now, and then at intervals until the broker stops.
func (b *Broker) repeat(every time.Duration, job func()) {
	job()
	stop := make(chan struct{})
	var done sync.WaitGroup
	done.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				job()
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
func (b *Broker) Ready() bool { return b.Running() && b.Unready() == "" && b.PortsClosed() == "" }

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
	if b.Running() && b.member != nil {
		s := b.member.shedder.Load()
		s.beginStop()
		b.member.handOver(b.cfg.Cluster.FailureTimeout)
		s.await()
	}
	b.ready.Store(false)
	if b.redis != nil {
		b.redis.LimitPatience(stopPatience)
	}
	var first error
	for _, stop := range slices.Backward(b.stops) {
		if err := stop(); first == nil && !errors.Is(err, net.ErrClosed) {
			first = err
		}
	}
	return b.noteUnstored(first)
}
