// Package assembly puts together, from the settings, the parts of a broker that keep its
// promise: memory, the store, the node and the hub.
//
// It opens no file or socket and starts no goroutine. Package broker gives it the real world,
// and cluster/sim a simulated one, so the simulator judges what a release runs. Whatever
// follows from a setting therefore belongs here, and not with either of them.
//
// Call [New]; then [Core.Recover] or [Core.StartEmpty]; then, in a cluster, [Core.StartNode];
// and last, [Core.StartMender].
// One goroutine does all that.
package assembly

import (
	"fmt"
	"log/slog"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/mend"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// World is what a [Core] takes besides its settings.
type World struct {
	Version   string      // of the build
	MemoryCap config.Size // the most that the process may use
	Gate      *auth.Gate
	// Throttled is for the lines that clients can cause.
	Logger, Throttled *slog.Logger
	// Node has a node's links, its waking and its randomness. The settings give the rest.
	Node cluster.Options
	// Go is [hub.Options.Go].
	Go func(job func())
}

// Core is those parts.
type Core struct {
	Memory *store.Memory
	State  *shard.State
	Node   *cluster.Node // nil but in a cluster
	Hub    *hub.Hub

	// These are nil without persistence.
	Disk   *store.Disk
	Local  *commit.Local
	Mender *mend.Mender // and with Redis

	cfg   config.Config
	world World
}

// New returns a core that has only its memory, to which the caller may add a disk buffer.
func New(cfg config.Config, world World) *Core {
	limit := cfg.Queues.Within(world.MemoryCap).MemoryLimit
	return &Core{cfg: cfg, world: world, Memory: &store.Memory{Limit: int64(limit), Logger: world.Throttled}}
}

// StartEmpty makes the state of a broker without persistence.
func (c *Core) StartEmpty() error {
	_, err := c.newState()
	return err
}

// Recover makes the state from a store. opts has what depends on the back end. The caller
// starts and closes [Core.Local].
func (c *Core) Recover(log store.Log, kv store.KV, opts commit.Options) (err error) {
	settings := &c.cfg.Persistence
	if settings.RedisURI == "" { // Redis syncs by itself, and keeps its own room free
		opts.SyncEach = c.clustered() || settings.DiskMode() == config.ModeSuperDurable
		opts.MinFree = int64(settings.MinFree)
	}
	opts.MaxSize = int64(settings.MaxSize)
	opts.Memory = int64(c.world.MemoryCap)
	opts.Logger = c.world.Throttled

	c.Disk, err = store.OpenDisk(c.Memory, log, kv, settings.Index == config.IndexMemory)
	if err != nil {
		return err
	}
	m, err := c.newState()
	if err != nil {
		return err
	}
	if err := m.Load(kv); err != nil {
		return err
	}
	c.Local, err = commit.Recover(m, c.Disk, log, opts)
	if err != nil || c.Node == nil {
		return err
	}
	return c.Node.Check()
}

func (c *Core) clustered() bool { return c.cfg.Cluster.Address != "" }

// machine is a state, or the node around it, that can be recovered.
type machine interface {
	commit.Machine
	Load(store.Reader) error
}

func (c *Core) newState() (machine, error) {
	if !c.clustered() {
		c.State = shard.New(c.Memory, c.Disk)
		return c.State, nil
	}
	settings := &c.cfg.Cluster
	name, err := settings.Name()
	if err != nil {
		return nil, err
	}
	opts := c.world.Node
	opts.Name = name
	opts.Address = settings.Address
	opts.Peers = settings.Peers
	opts.Zone = settings.Zone
	opts.ReplicaCount = settings.ReplicaCount
	opts.RebuildAfter = settings.RebuildAfter
	opts.CopyRate = int64(settings.CopyRate)
	opts.Lease = settings.FailureTimeout
	opts.Memory = c.Memory
	opts.Disk = c.Disk
	opts.Logger = c.world.Logger
	c.world.Node = opts
	c.Node = cluster.New(opts)
	c.State = c.Node.State()
	return c.Node, nil
}

// HubOptions returns what every hub is built from. limits are those of the settings, once
// fitted to the process.
func (c *Core) HubOptions(limits config.Limits) hub.Options {
	return hub.Options{
		Gate: c.world.Gate, Queues: c.cfg.Queues, Sessions: c.cfg.Sessions, Limits: limits,
		State: c.State, Memory: c.Memory, Disk: c.Disk,
		Version: c.world.Version, Logger: c.world.Throttled, Go: c.world.Go,
	}
}

// StartNode makes the hub of a node, and readies the node for its first step. now goes on
// from the node's last reading.
func (c *Core) StartNode(limits config.Limits, now cluster.Clock) error {
	opts := c.HubOptions(limits)
	opts.Node = c.world.Node.Name
	opts.Clock = now
	var journal cluster.Journal
	var storage delivery.Storage
	if c.Local != nil {
		journal = c.Local.Journal()
		storage = c.Local
		opts.Storage = c.Node
	}
	c.Hub = hub.New(opts)
	if err := c.Node.Start(c.Hub, now, journal, storage); err != nil {
		return fmt.Errorf("cannot start the node: %w", err)
	}
	return nil
}

// StartMender returns what scrubs and mends a store on disk, or nil if there is none. The caller
// steps it, regularly and after a wake. It comes before a node's first step.
func (c *Core) StartMender(now mend.Clock, wake func()) *mend.Mender {
	settings := &c.cfg.Persistence
	opts := mend.Options{Disk: c.Disk, Local: c.Local, State: c.State, Clock: now, Rate: int64(settings.ScrubRate), Logger: c.world.Logger}
	switch {
	case c.Local == nil || settings.RedisURI != "":
	case c.Node != nil:
		c.Mender = c.Node.Mend(opts, wake)
	default:
		c.Mender = mend.New(opts)
	}
	return c.Mender
}

// PrepareAccess reads new rules of access. apply puts them in force, for the clients that are
// connected and for what waits in queues too.
func (c *Core) PrepareAccess(cfg config.Config) (apply func(), err error) {
	admit, err := c.world.Gate.Prepare(cfg)
	if err != nil {
		return nil, err
	}
	return func() {
		admit()
		c.Hub.Review()
	}, nil
}
