package broker

import (
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/config"
)

// access is who may use a broker.
type access struct {
	gate *auth.Gate
}

// openAccess reads the files that the auth settings name.
func (b *Broker) openAccess() (err error) {
	if b.gate, err = auth.Open(b.cfg, b.log); err != nil {
		return err
	}
	b.onStop(b.gate.Close)
	return nil
}

// reloadAccess has the hub follow those settings. Its reloader follows the listeners',
// so that the review sees their new revocation lists.
func (b *Broker) reloadAccess() {
	b.onReload(reloader{
		covers:  func(key string, _ config.Config) bool { return strings.HasPrefix(key, "auth.") },
		prepare: b.core.PrepareAccess,
	})
}
