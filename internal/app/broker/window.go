package broker

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// unstoredEvery is how often the write window is looked at during an outage.
const unstoredEvery = 250 * time.Millisecond

// keepWriteWindow has the hub follow persistence.max_queued_writes, while the store is available.
func keepWriteWindow(base *base, storage *storage, hub *hub.Hub) {
	set := func(cfg config.Config) {
		if storage.core.Local != nil {
			hub.Router.WriteBehind.SetLimit(cfg.Persistence.MaxQueuedWrites)
		}
	}
	set(base.cfg)
	base.reloads.add(reloader{
		covers:  func(key string, _ config.Config) bool { return key == "persistence.max_queued_writes" },
		prepare: func(cfg config.Config) (func(), error) { return func() { set(cfg) }, nil },
	})
	hub.Router.WriteBehind.Available = storage.available
	if storage.redis != nil {
		logUnstored(base, storage, hub)
	}
}

// logUnstored says, once for each outage, what the write window holds.
func logUnstored(base *base, storage *storage, hub *hub.Hub) {
	told := false
	base.life.repeat(unstoredEvery, func() {
		n := hub.Router.WriteBehind.Unstored()
		stuck := n > 0 && !storage.available()
		if stuck && !told {
			base.log.Warn("acknowledged messages are only in memory until the store is back", "messages", n, "remedy", "do not stop the broker before then")
		}
		told = stuck
	})
}

// noteUnstored adds what was left in the write window to the error of a stop. The batch
// that was being written may have been stored, with no reply.
func noteUnstored(stopErr error, hub *hub.Hub, log *slog.Logger) error {
	n := hub.Router.WriteBehind.Unstored()
	if n == 0 {
		return stopErr
	}
	log.Error("acknowledged messages of the write window may be lost", "messages", n)
	return fmt.Errorf("%w; %d acknowledged messages of the write window were not stored, or not confirmed, and may be lost", stopErr, n)
}
