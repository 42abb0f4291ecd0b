package broker

import (
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/config"
)

// A reloader is a part whose settings can change while the broker runs.
type reloader struct {
	// covers reports whether a change of the setting, to its value in cfg, takes effect.
	covers func(key string, cfg config.Config) bool
	// prepare reads all that cfg names, and changes nothing. Then apply cannot fail.
	prepare func(cfg config.Config) (apply func(), err error)
}

// onReload adds a part to those that Reload visits, in order.
func (b *Broker) onReload(r reloader) { b.reloaders = append(b.reloaders, r) }

// covers reports whether a change of a setting, to its value in cfg, needs no restart.
func (b *Broker) covers(key string, cfg config.Config) bool {
	return slices.ContainsFunc(b.reloaders, func(r reloader) bool { return r.covers(key, cfg) })
}

func prepareAll(reloaders []reloader, cfg config.Config) (apply func(), err error) {
	changes := make([]func(), len(reloaders))
	for i, r := range reloaders {
		if changes[i], err = r.prepare(cfg); err != nil {
			return nil, err
		}
	}
	return func() {
		for _, change := range changes {
			change()
		}
	}, nil
}

// Reload applies all the settings that can change while the broker runs, or on an
// error none. It returns the keys of the changed ones that need a restart.
func (b *Broker) Reload(cfg config.Config) (pending []string, err error) {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	return b.adopt(config.Fixed(cfg))
}

// Reread is Reload with what the sources of [Options.Layers] say now, which it returns.
func (b *Broker) Reread() (cfg config.Config, pending []string, err error) {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	layers, err := b.layers.Load().Reread()
	if err == nil {
		pending, err = b.adopt(layers)
	}
	return layers.Config, pending, err
}

func (b *Broker) adopt(layers config.Layers) (pending []string, err error) {
	apply, err := prepareAll(b.reloaders, layers.Config)
	if err != nil {
		return nil, err
	}
	apply()
	b.layers.Store(&layers)
	b.noteSaved()
	return slices.DeleteFunc(config.Changed(b.cfg, layers.Config), func(key string) bool { return b.covers(key, layers.Config) }), nil
}

// noteSaved tells whoever has just edited the settings file why that may have had no effect.
func (b *Broker) noteSaved() {
	layers := b.layers.Load()
	if keys := layers.Saved(); len(keys) > 0 {
		b.opts.Logger.Info("settings that were changed through the API override the settings file",
			"keys", strings.Join(keys, ","), "saved_in", filepath.Join(layers.Config.DataDir, config.SavedFile))
	}
}

// keepLogLevel has the logger follow log.level, all of whose values slog knows by name.
func (b *Broker) keepLogLevel() {
	if b.opts.Level == nil {
		return
	}
	b.onReload(reloader{
		covers: func(key string, _ config.Config) bool { return key == "log.level" },
		prepare: func(cfg config.Config) (func(), error) {
			var level slog.Level
			err := level.UnmarshalText([]byte(cfg.Log.Level))
			return func() { b.opts.Level.Set(level) }, err
		},
	})
}

// running returns the settings of persistence that are in effect.
func (b *Broker) running() config.Config {
	cfg := b.cfg
	cfg.Persistence.MaxQueuedWrites = b.layers.Load().Config.Persistence.MaxQueuedWrites
	return cfg
}
