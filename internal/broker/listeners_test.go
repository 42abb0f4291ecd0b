package broker

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/listen"
)

func TestReloadCannotOpenAPortThatStays(t *testing.T) {
	running := config.Default()
	running.Listeners[0].Address, running.Auth.PasswordFile = "0.0.0.0:1883", "passwords"
	b := &Broker{cfg: running}
	unbound := new(listen.Port)
	unbound.SetRules(&listen.Rules{Listener: running.Listeners[0]})
	b.listeners = append(b.listeners, unbound)
	b.onReload(reloader{covers: b.coversListeners, prepare: b.prepareListeners})

	moved := config.Default() // valid, but only once the public port has closed
	if _, err := b.Reload(moved); err == nil || !strings.Contains(err.Error(), "until a restart") {
		t.Errorf("without its passwords: %v", err)
	}
	moved.Auth = running.Auth
	if pending, err := b.Reload(moved); err != nil || !slices.Equal(pending, []string{"listeners"}) {
		t.Errorf("with them: %v, %v", pending, err)
	}
}
