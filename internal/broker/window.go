package broker

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/config"
)

// unstoredEvery is how often the write window is looked at during an outage.
const unstoredEvery = 250 * time.Millisecond

// keepWriteWindow has the hub follow persistence.max_queued_writes, while the store is available.
func (b *Broker) keepWriteWindow() {
	set := func(cfg config.Config) {
		if b.local != nil {
			b.hub.SetWriteWindow(cfg.Persistence.MaxQueuedWrites)
		}
	}
	set(b.cfg)
	b.onReload(reloader{
		covers:  func(key string, _ config.Config) bool { return key == "persistence.max_queued_writes" },
		prepare: func(cfg config.Config) (func(), error) { return func() { set(cfg) }, nil },
	})
	b.hub.GuardWriteWindow(b.storeAvailable)
	if b.redis != nil {
		b.logUnstored()
	}
}

func (b *Broker) storeAvailable() bool {
	return b.storageFailure() == nil && (b.redis == nil || b.redis.Trouble() == "")
}

// logUnstored says, once for each outage, what the write window holds.
func (b *Broker) logUnstored() {
	told := false
	b.repeat(unstoredEvery, func() {
		n := b.hub.Unstored()
		stuck := n > 0 && !b.storeAvailable()
		if stuck && !told {
			b.log.Warn("acknowledged messages are only in memory until the store is back", "messages", n, "remedy", "do not stop the broker before then")
		}
		told = stuck
	})
}

// noteUnstored adds what was left in the write window to the error of a stop. The batch
// that was being written may have been stored, with no reply.
func (b *Broker) noteUnstored(stopErr error) error {
	if stopErr == nil || b.hub == nil || b.hub.Unstored() == 0 {
		return stopErr
	}
	n := b.hub.Unstored()
	b.opts.Logger.Error("acknowledged messages of the write window may be lost", "messages", n)
	return fmt.Errorf("%w; %d acknowledged messages of the write window were not stored, or not confirmed, and may be lost", stopErr, n)
}
