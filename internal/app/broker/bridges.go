package broker

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/front/bridge"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// startBridges comes before the first client, whose messages must find their queues.
// Unless it fails, the caller must have the set closed.
func startBridges(base *base, hub *hub.Hub) (*bridge.Set, error) {
	plans, err := bridge.Prepare(base.cfg.Bridges)
	if err != nil {
		return nil, err
	}
	set := bridge.NewSet(bridge.Options{Hub: hub, Logger: base.log})
	set.Apply(plans)
	base.reloads.add(reloader{
		covers: func(key string, _ config.Config) bool { return key == "bridges" },
		prepare: func(cfg config.Config) (func(), error) {
			plans, err := bridge.Prepare(cfg.Bridges)
			return func() { set.Apply(plans) }, err
		},
	})
	return set, nil
}
