package broker

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

func TestReloadCannotOpenAPortThatStays(t *testing.T) {
	running := config.Default()
	running.Listeners[0].Address, running.Auth.PasswordFile = "0.0.0.0:1883", "passwords"
	unbound := new(listen.Port)
	unbound.SetRules(&listen.Rules{Listener: running.Listeners[0]})
	log := slog.New(slog.DiscardHandler)
	p := &ports{all: []*listen.Port{unbound}, started: running, log: log}
	r := newReloads(running, Options{Logger: log})
	r.add(reloader{covers: p.covers, prepare: p.prepare})

	moved := config.Default() // valid, but only once the public port has closed
	if _, err := r.reload(moved); err == nil || !strings.Contains(err.Error(), "until a restart") {
		t.Errorf("without its passwords: %v", err)
	}
	moved.Auth = running.Auth
	if pending, err := r.reload(moved); err != nil || !slices.Equal(pending, []string{"listeners"}) {
		t.Errorf("with them: %v, %v", pending, err)
	}
}
