package broker

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/front/bridge"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// reporter gathers a broker's figures and warnings from its parts.
type reporter struct {
	version  string
	began    time.Time
	reloads  *reloads
	backend  backend
	storage  *storage
	hub      *hub.Hub
	bridges  *bridge.Set
	forecast *forecast
}

func startReporter(base *base, backend backend, storage *storage, bridges *bridge.Set, began time.Time) *reporter {
	return &reporter{
		version: base.opts.Version, began: began, reloads: base.reloads, backend: backend,
		storage: storage, hub: storage.core.Hub, bridges: bridges, forecast: startForecast(base, storage),
	}
}

func (r *reporter) persistence() string {
	if !r.reloads.first.Persistence.Enabled {
		return "off"
	}
	return r.backend.persistence()
}

func (r *reporter) status() admin.Status {
	core := r.storage.core
	s := admin.Status{Stats: r.hub.Ops.Stats(), MemoryLimit: core.Memory.Limit, Bridges: r.bridges.Status(), Redis: r.storage.redisStatus()}
	r.backend.addStatus(&s)
	if local := core.Local; local != nil {
		free, _ := local.Room()
		s.AcceptingWrites = s.AcceptingWrites && r.storage.available() && free > 0
		s.LoggedBytes, s.Checkpoints = local.Logged(), local.Checkpoints()
		s.StoreBytes, s.StoreCapacity = local.Usage()
	}
	if core.Mender != nil {
		s.Scrub = new(core.Mender.Report().Scrub)
	}
	if buffer := core.Memory.Buffer; buffer != nil {
		s.BufferBytes, s.BufferCapacity = buffer.Used(), buffer.Capacity()
	}
	return s
}

func (r *reporter) overview() inspect.Overview {
	s := r.status()
	o := inspect.Overview{
		Version: r.version, UptimeSeconds: int64(time.Since(r.began).Seconds()),
		Persistence: r.persistence(), AcceptingWrites: s.AcceptingWrites,
		Connections: s.Connected, Sessions: s.Sessions, Queued: s.Queued, DeadLetters: s.DeadLetters, Retained: int64(s.Retained), Dropped: s.Dropped,
		Largest: r.hub.Ops.LargestQueues(namedQueues), Redis: s.Redis, Warnings: append([]string{}, r.storage.redisWarnings()...),
		Scrub: s.Scrub, Faults: s.Faults, Bridges: s.Bridges, CrashLoss: crashLoss(r.reloads.running(), s.Redis),
	}
	if err := r.storage.failure(); err != nil {
		o.Warnings = append(o.Warnings, err.Error())
	}
	if s.DeadLetters > 0 {
		o.Warnings = append(o.Warnings, deadLetterWarning(r.hub, s.DeadLetters))
	}
	o.Warnings = append(o.Warnings, r.hub.Time.Warnings()...)
	r.forecast.addTo(&o)
	return o
}
