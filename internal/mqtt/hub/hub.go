// Package hub puts together the parts of one node that speak MQTT, and keeps their time.
//
// Call [New], and then give the hub to one back end: package standalone, or cluster/edge.
//
// Locks are taken in this order: a connection; a client id, a group or the retrier; the holder of
// a claim; the retained index; a writer; the write-behind; a shard. The rest are leaves.
package hub

import (
	"log/slog"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/ops"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/resident"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Options is what a [Hub] is built from.
type Options struct {
	Gate     *auth.Gate // nil lets everybody do everything
	Queues   config.Queues
	Sessions config.Sessions
	Limits   config.Limits // what is left at auto is as for ample memory

	State   *shard.State // recovered, and not yet followed
	Memory  *store.Memory
	Disk    *store.Disk // nil without persistence, as is Storage
	Storage delivery.Storage
	// Syncer is nil unless a commit can be lost to a power cut that a sync would survive.
	Syncer *commit.Syncer

	Node    string // its name in a cluster
	Version string // of the build

	Clock  timekeeper.Clock
	Logger *slog.Logger
	// Go, unless nil, runs a job that may wait for the disk, in place of a goroutine.
	Go func(job func())
}

// Backend is all that the parts need of where sessions are kept.
type Backend interface {
	turn.Log
	delivery.Backend
	registry.Backend
	session.Backend
	ops.Backend

	// Tick does what is due.
	Tick(t *turn.Turn)
	// RulesChanged has the feeders that run apart from their connections look at their deliveries again.
	RulesChanged()
	// Stopping comes before the connections are ended.
	Stopping(t *turn.Turn)
}

// Hub is those parts. Its own methods are the scheduler's, and what concerns them all.
type Hub struct {
	*turn.Scheduler
	Router    *delivery.Router
	Registry  *registry.Registry
	Server    *session.Server
	Ops       *ops.Ops
	Sys       *ops.Sys
	Residents *resident.Sessions

	backend Backend
}

// New returns a hub that has no back end yet.
func New(opts Options) *Hub {
	opts.Limits = opts.Limits.Within(config.AmpleMemory, opts.Node != "")
	h := &Hub{Scheduler: turn.NewScheduler(timekeeper.New(opts.Clock, opts.Logger), opts.Go)}
	h.Router = delivery.NewRouter(delivery.Options{
		Scheduler: h.Scheduler, Gate: opts.Gate, Queues: opts.Queues, Limits: &opts.Limits, Logger: opts.Logger,
		State: opts.State, Memory: opts.Memory, Disk: opts.Disk, Storage: opts.Storage, Syncer: opts.Syncer,
	})
	h.Registry = registry.New(h.Router, opts.Sessions)
	h.Server = session.NewServer(h.Router, h.Registry, opts.Node)
	h.Ops = ops.New(h.Router, h.Registry, h.Server)
	h.Sys = ops.NewSys(h.Ops, opts.Version)
	h.Server.Values = h.Sys
	h.Residents = resident.New(h.Router)
	return h
}

// Use is for the back end to call, once.
func (h *Hub) Use(b Backend) {
	h.backend = b
	h.Log = b
	h.Router.Backend = b
	h.Registry.Backend = b
	h.Server.Backend = b
	h.Ops.Backend = b
}

// Tick does all that is due. One goroutine calls it, every [clock.Tick].
func (h *Hub) Tick(t *turn.Turn) {
	h.RunTimers(t)
	h.backend.Tick(t)
	if h.Time.TakeAged() {
		h.Registry.ReviewDeadlines()
	}
	h.Router.Tick(t)
	h.Server.Tick(t)
	h.Tally.Log(h.Router.Logger, t.Now)
	h.Sys.Tick(t)
}

// RunTimers is the part of Tick that needs only a clock that runs, and not the right time.
func (h *Hub) RunTimers(t *turn.Turn) {
	h.Server.Excuse(t)
	h.FireTimers(t)
}

// Review puts every client under the rules that are now in force, and disconnects those
// who have lost their access. Calls must not overlap.
func (h *Hub) Review() {
	h.Router.Rules.Changed()
	h.backend.RulesChanged()
	h.Server.Review()
}

// Shutdown ends every connection, and those accepted later. It returns a function
// that waits until their last records are committed.
func (h *Hub) Shutdown(t *turn.Turn) (wait func()) {
	h.Router.Stop()
	h.backend.Stopping(t)
	return h.Server.Shutdown(t)
}

// Feed is the part of a [shard.Feed] that every back end has. It hears the rest and does nothing.
type Feed struct{ Router *delivery.Router }

// Opened implements [shard.Feed].
func (f Feed) Opened(s *shard.Session) shard.Watcher { return f.Router.WatchSession(s) }

// Grouped implements [shard.Feed].
func (f Feed) Grouped(g *shard.Group) shard.Watcher { return f.Router.WatchGroup(g) }

// Discarded implements [shard.Feed].
func (f Feed) Discarded(id shard.ID) {
	if f.Router.Serves(id.Shard()) {
		f.Router.Scheduler.Tally.Add(tally.DroppedSessionEnded, 1)
	}
}

// Ungrouped implements [shard.Feed].
func (Feed) Ungrouped(*shard.Group) {}

// Subscribed implements [shard.Feed].
func (Feed) Subscribed(*shard.Session, string, shard.Subscription) {}

// Unsubscribed implements [shard.Feed].
func (Feed) Unsubscribed(*shard.Session, string) {}

// Retained implements [shard.Feed].
func (Feed) Retained(string, *store.Retained) {}

// Posted implements [shard.Feed].
func (Feed) Posted(int) {}

// Unclaimed implements [shard.Feed].
func (Feed) Unclaimed(string) {}
