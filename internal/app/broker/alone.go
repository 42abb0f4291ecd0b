package broker

import (
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/standalone"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// single is the backend of a broker that is in no cluster.
type single struct {
	*base
	storage  *storage
	hub      *hub.Hub
	pipeline *commit.Pipeline
}

func (*single) links() cluster.Options { return cluster.Options{} }

func (s *single) recover(storage *storage) error {
	s.storage = storage
	dir, err := storage.prepare()
	if err != nil {
		return err
	}
	switch settings := &s.cfg.Persistence; {
	case !settings.Enabled:
		s.opts.Logger.Warn("persistence is off, so a restart forgets every session and message")
		err = storage.core.StartEmpty()
	case settings.RedisURI != "":
		err = storage.recoverRedis()
	default:
		err = storage.recoverDisk(dir)
	}
	if err != nil {
		return err
	}
	storage.restartOnFailure(needsOperator)
	return nil
}

func (s *single) limits(memoryCap config.Size) config.Limits {
	return s.cfg.Limits.Within(memoryCap, false)
}

func (s *single) start(limits config.Limits) error {
	core := s.storage.core
	local := core.Local
	hubOpts := core.HubOptions(limits)
	var committer shard.Committer = commit.Memory{}
	if local != nil {
		committer, hubOpts.Storage = local, local
	}
	syncsLater := local != nil && s.storage.redis == nil && s.cfg.Persistence.DiskMode() == config.ModeDurable
	if syncsLater {
		hubOpts.Syncer = commit.NewSyncer(local.Sync)
	}
	inline := local == nil // applying may read from the disk, which no turn may wait for
	if s.opts.WrapCommitter != nil {
		committer, inline = s.opts.WrapCommitter(committer), false
	}
	last, _ := hubOpts.State.LastClock()
	now, start := clock.Restart(last, hubOpts.State.LastDowntime(), s.opts.Wall)
	s.pipeline = commit.NewPipeline(committer, commit.NewAppliers(hubOpts.State, local), inline, s.log)
	hubOpts.Clock = now
	core.Hub = hub.New(hubOpts)
	s.hub = core.Hub
	standalone.Start(s.hub, s.pipeline, start)
	keepWriteWindow(s.base, s.storage, s.hub)
	if local != nil {
		local.Start(now.Now)
		startMender(&s.life, core, now)
	}
	takeTurn := func() { s.hub.Do(nil) }
	s.life.onStop(s.hub.Wait)
	if syncsLater {
		hubOpts.Syncer.Start(takeTurn)
		s.life.onStop(hubOpts.Syncer.Close)
	}
	s.pipeline.Start(takeTurn)
	s.life.onStop(s.pipeline.Close)
	s.life.repeat(clock.Tick, func() { s.hub.Do(s.hub.Tick) })
	return nil
}

func (*single) widen(own *ownView) inspect.Broker { return own }

// Its clients have nowhere else to go, so it neither sheds them nor hands anything over.
func (*single) attend(*listen.Server) {}
func (*single) prepareStop()          {}
func (*single) portsClosed() string   { return "" }

func (s *single) announce(log *slog.Logger, took time.Duration) {
	stats := s.hub.Ops.Stats()
	log.Info("ready", "sessions", stats.Sessions, "queued", stats.Queued, "retained", stats.Retained, "duration_ms", took.Milliseconds())
}

func (s *single) abandon() { s.pipeline.Abandon() }

func (*single) nodeName() string          { return "" }
func (*single) cluster() *inspect.Cluster { return nil }
func (*single) givesUpStore() bool        { return false }

func (s *single) unready() string {
	if err := s.storage.failure(); err != nil {
		return err.Error()
	}
	return ""
}

func (s *single) addStatus(status *admin.Status) {
	status.AcceptingWrites = !s.pipeline.Stopped()
	if mender := s.storage.core.Mender; mender != nil {
		for _, f := range mender.Report().Faults {
			f.Node = "the broker"
			status.Faults = append(status.Faults, f)
		}
	}
}

func (s *single) persistence() string {
	if s.storage.redis != nil {
		return s.storage.redis.Durability().Mode
	}
	return s.cfg.Persistence.DiskMode()
}

func (s *single) outlivesRestart(next config.Config) bool {
	return s.cfg.Persistence.Enabled && next.Persistence.Enabled
}
