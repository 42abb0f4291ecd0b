package broker

import (
	"cmp"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// A reloader is a part whose settings can change while the broker runs.
type reloader struct {
	// covers reports whether a change of the setting, to its value in cfg, takes effect.
	covers func(key string, cfg config.Config) bool
	// prepare reads all that cfg names, and changes nothing. Then apply cannot fail.
	prepare func(cfg config.Config) (apply func(), err error)
}

// reloads is the settings in force, and the parts that follow them.
type reloads struct {
	first  config.Config                 // what the broker was started with
	layers atomic.Pointer[config.Layers] // the latest that were accepted
	parts  []reloader                    // fixed once the broker has started
	log    *slog.Logger

	mu sync.Mutex // held across a change
}

func newReloads(cfg config.Config, opts Options) *reloads {
	r := &reloads{first: cfg, log: opts.Logger}
	r.layers.Store(cmp.Or(opts.Layers, new(config.Fixed(cfg))))
	if opts.Level != nil {
		r.keepLogLevel(opts.Level)
	}
	r.noteSaved()
	return r
}

// add puts a part last among those that a reload visits.
func (r *reloads) add(part reloader) { r.parts = append(r.parts, part) }

// covers reports whether a change of a setting, to its value in cfg, needs no restart.
func (r *reloads) covers(key string, cfg config.Config) bool {
	return slices.ContainsFunc(r.parts, func(part reloader) bool { return part.covers(key, cfg) })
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

func (r *reloads) reload(cfg config.Config) (pending []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.adopt(config.Fixed(cfg))
}

func (r *reloads) reread() (cfg config.Config, pending []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	layers, err := r.layers.Load().Reread()
	if err == nil {
		pending, err = r.adopt(layers)
	}
	return layers.Config, pending, err
}

func (r *reloads) adopt(layers config.Layers) (pending []string, err error) {
	apply, err := prepareAll(r.parts, layers.Config)
	if err != nil {
		return nil, err
	}
	apply()
	r.layers.Store(&layers)
	r.noteSaved()
	return slices.DeleteFunc(config.Changed(r.first, layers.Config), func(key string) bool { return r.covers(key, layers.Config) }), nil
}

// noteSaved tells whoever has just edited the settings file why that may have had no effect.
func (r *reloads) noteSaved() {
	layers := r.layers.Load()
	if keys := layers.Saved(); len(keys) > 0 {
		r.log.Info("settings that were changed through the API override the settings file",
			"keys", strings.Join(keys, ","), "saved_in", filepath.Join(layers.Config.DataDir, config.SavedFile))
	}
}

// keepLogLevel has the logger follow log.level, all of whose values slog knows by name.
func (r *reloads) keepLogLevel(current *slog.LevelVar) {
	r.add(reloader{
		covers: func(key string, _ config.Config) bool { return key == "log.level" },
		prepare: func(cfg config.Config) (func(), error) {
			var level slog.Level
			err := level.UnmarshalText([]byte(cfg.Log.Level))
			return func() { current.Set(level) }, err
		},
	})
}

// running returns the settings of persistence that are in effect.
func (r *reloads) running() config.Config {
	cfg := r.first
	cfg.Persistence.MaxQueuedWrites = r.layers.Load().Config.Persistence.MaxQueuedWrites
	return cfg
}
