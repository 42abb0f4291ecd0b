package broker

import (
	"fmt"
	"log/slog"
	"net"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

// ports is where a broker's clients connect.
type ports struct {
	all     []*listen.Port
	started config.Config // what the broker was started with
	log     *slog.Logger
}

// openPorts listens, once the files of all the listeners have been read.
func openPorts(base *base) (*ports, error) {
	p := &ports{started: base.cfg, log: base.opts.Logger}
	base.life.onStop(p.close)
	if len(base.opts.Listeners) > 0 {
		for _, l := range base.opts.Listeners {
			p.all = append(p.all, listen.NewPort(l, new(listen.Rules)))
		}
		return p, nil
	}
	all, err := loadRules(base.cfg.Listeners)
	if err != nil {
		return nil, err
	}
	for _, rules := range all {
		l, err := listen.Listen(rules.Address, "--listen")
		if err != nil {
			return nil, err
		}
		rules.Warn(p.log)
		p.all = append(p.all, listen.NewPort(l, rules))
	}
	base.reloads.add(reloader{covers: p.covers, prepare: p.prepare})
	return p, nil
}

func (p *ports) close() {
	for _, port := range p.all {
		port.Close()
	}
}

func (p *ports) addrs() []net.Addr {
	var addrs []net.Addr
	for _, port := range p.all {
		addrs = append(addrs, port.Addr())
	}
	return addrs
}

func (p *ports) announce() {
	for _, port := range p.all {
		p.log.Info("listening", "protocol", port.Rules().Scheme(), "address", port.Addr().String())
	}
}

// CheckListeners reads the files of the listeners and the HTTP endpoint, as a start would.
func CheckListeners(cfg config.Config) error {
	_, err := loadRules(cfg.Listeners)
	if err == nil {
		_, err = loadAdminCertificate(cfg.Admin)
	}
	return err
}

func loadRules(listeners []config.Listener) (all []*listen.Rules, err error) {
	all = make([]*listen.Rules, len(listeners))
	for i, settings := range listeners {
		if all[i], err = listen.Load(settings); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// successors returns the settings that each open port would have under cfg. One
// whose address and protocol are not there keeps what it has, and exact is false, as
// it is if cfg adds a listener.
func (p *ports) successors(cfg config.Config) (next []config.Listener, exact bool) {
	unclaimed := slices.Clone(cfg.Listeners)
	for _, port := range p.all {
		l := port.Rules().Listener
		i := slices.IndexFunc(unclaimed, func(other config.Listener) bool {
			return other.Address == l.Address && other.TLS() == l.TLS() && other.WebSocket() == l.WebSocket()
		})
		if i >= 0 {
			l = unclaimed[i]
			unclaimed = slices.Delete(unclaimed, i, i+1)
		}
		next = append(next, l)
	}
	return next, len(unclaimed) == 0 && len(next) == len(cfg.Listeners)
}

func (p *ports) covers(key string, cfg config.Config) bool {
	_, exact := p.successors(cfg)
	return key == "listeners" && exact
}

func (p *ports) prepare(cfg config.Config) (func(), error) {
	// A port that stays open until a restart must not lose its authentication.
	running := p.started
	running.Auth = cfg.Auth
	running.Listeners, _ = p.successors(cfg)
	if err := running.Validate(); err != nil {
		return nil, fmt.Errorf("until a restart, %w", err)
	}
	all, err := loadRules(running.Listeners)
	if err != nil {
		return nil, err
	}
	return func() {
		for i, rules := range all {
			rules.Warn(p.log)
			p.all[i].SetRules(rules)
		}
	}, nil
}
