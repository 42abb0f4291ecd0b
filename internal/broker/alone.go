package broker

import (
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/session"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// startAlone makes the hub of a single broker, and runs what drives it.
func (b *Broker) startAlone(limits config.Limits) {
	hubOpts := b.core.HubOptions(limits)
	var committer shard.Committer = commit.Memory{State: hubOpts.State}
	if b.local != nil {
		committer, hubOpts.Storage = b.local, b.local
	}
	syncsLater := b.local != nil && b.redis == nil && b.cfg.Persistence.DiskMode() == config.ModeDurable
	if syncsLater {
		hubOpts.Syncer = commit.NewSyncer(b.local.Sync)
	}
	inline := b.local == nil || syncsLater
	if b.opts.WrapCommitter != nil {
		committer, inline = b.opts.WrapCommitter(committer), false
	}
	last, _ := hubOpts.State.LastClock()
	now, start := clock.Restart(last, hubOpts.State.LastDowntime(), b.opts.Wall)
	pipeline := commit.NewPipeline(committer, hubOpts.State.LastBatch(), inline, b.log)
	hubOpts.Pipeline, hubOpts.Clock, hubOpts.Start = pipeline, now, start
	b.core.Hub = session.NewHub(hubOpts)
	b.hub = b.core.Hub
	b.keepWriteWindow()
	if b.local != nil {
		b.local.Start(now.Now)
		b.startMender(now)
	}
	takeTurn := func() { b.hub.Do(nil) }
	b.onStop(b.hub.Wait)
	if syncsLater {
		hubOpts.Syncer.Start(takeTurn)
		b.onStop(hubOpts.Syncer.Close)
	}
	pipeline.Start(takeTurn)
	b.onStop(pipeline.Close)
	b.repeat(clock.Tick, func() { b.hub.Do(b.hub.Tick) })
}
