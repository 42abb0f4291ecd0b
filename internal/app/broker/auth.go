package broker

import (
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/assembly"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// openAccess reads the files that the auth settings name.
func openAccess(base *base) (*auth.Gate, error) {
	gate, err := auth.Open(base.cfg, base.log)
	if err != nil {
		return nil, err
	}
	base.life.onStop(gate.Close)
	return gate, nil
}

// reloadAccess has the hub follow those settings. Its reloader follows the listeners',
// so that the review sees their new revocation lists.
func reloadAccess(reloads *reloads, core *assembly.Core) {
	reloads.add(reloader{
		covers:  func(key string, _ config.Config) bool { return strings.HasPrefix(key, "auth.") },
		prepare: core.PrepareAccess,
	})
}
