package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/store/redisstore"
)

// Settings implements [inspect.Configurer].
func (b *Broker) Settings() inspect.Settings {
	layers := b.layers.Load()
	s := inspect.Settings{
		CrashLoss: b.lossWith(layers.Config),
		Items:     layers.Describe(b.cfg, func(key string) bool { return b.covers(key, layers.Config) }),
	}
	s.RestartNeeded = slices.ContainsFunc(s.Items, func(item inspect.Setting) bool { return item.Pending })
	if b.member != nil {
		s.Node = b.member.name
	}
	return s
}

// lossWith knows of a Redis only if it is the one in use.
func (b *Broker) lossWith(cfg config.Config) inspect.Loss {
	if storeOf(cfg) == storeOf(b.cfg) {
		return crashLoss(cfg, b.redisStatus())
	}
	return crashLoss(cfg, nil)
}

// storeOf says where some valid settings keep the store, or nothing if they have none.
func storeOf(cfg config.Config) string {
	switch p := cfg.Persistence; {
	case !p.Enabled:
		return ""
	case p.RedisURI == "":
		return fmt.Sprintf("the data directory %q", cfg.DataDir)
	default:
		at, _ := config.ParseRedisURI(p.RedisURI)
		return "Redis at " + at.String()
	}
}

// stranding says what a step from some settings to others would leave behind. A store that
// is empty now counts too, as it may not be at the restart.
func (b *Broker) stranding(from, to config.Config) string {
	here, there := storeOf(b.cfg), storeOf(to)
	if here == "" || there == here || there == storeOf(from) {
		return ""
	}
	stats := b.hub.Stats()
	then := "Persistence would be off, and the broker would start empty."
	if there != "" {
		then = "The broker would start with what is in " + there + ". To take them along, run holdfast backup, stop the broker, and run holdfast restore. " +
			"A restore into a directory needs it empty, so move saved-settings.json aside and put it back."
	}
	return fmt.Sprintf("After a restart, all that is in %s would be out of reach (now: sessions %d, queued messages %d, retained messages %d). %s "+
		"Nothing is deleted, and changing the setting back finds it again.", here, stats.Sessions, stats.Queued, stats.Retained, then)
}

// plan works out the settings that an amendment leads to.
func (b *Broker) plan(from *config.Layers, a inspect.Amendment) (config.Layers, inspect.Preview, error) {
	to, err := from.With(a.Changes)
	if err != nil {
		return to, inspect.Preview{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	p := inspect.Preview{CrashLoss: b.lossWith(to.Config), Stranding: b.stranding(from.Config, to.Config), AtOnce: []string{}, AfterRestart: []string{}}
	for _, key := range config.Changed(from.Config, to.Config) {
		if b.covers(key, to.Config) {
			p.AtOnce = append(p.AtOnce, key)
		} else {
			p.AfterRestart = append(p.AfterRestart, key)
		}
	}
	return to, p, nil
}

// Preview implements [inspect.Configurer].
func (b *Broker) Preview(a inspect.Amendment) (inspect.Preview, error) {
	_, p, err := b.plan(b.layers.Load(), a)
	return p, err
}

// Change implements [inspect.Configurer].
func (b *Broker) Change(ctx context.Context, a inspect.Amendment) (inspect.Settings, error) {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	from := b.layers.Load()
	to, p, err := b.plan(from, a)
	switch {
	case err != nil:
		return inspect.Settings{}, err
	case len(a.Changes) == 0:
		return b.Settings(), nil
	case p.Stranding != "" && !a.AcceptStranding:
		return inspect.Settings{}, inspect.Errorf(inspect.ErrStrands, "%s", p.Stranding)
	}
	if err := checkRedis(ctx, from.Config.Persistence, to.Config.Persistence); err != nil {
		return inspect.Settings{}, err
	}
	// Only these are touched: the files that the others name may be half edited.
	apply, err := prepareAll(slices.DeleteFunc(slices.Clone(b.reloaders), func(r reloader) bool {
		return !slices.ContainsFunc(p.AtOnce, func(key string) bool { return r.covers(key, to.Config) })
	}), to.Config)
	if err != nil {
		return inspect.Settings{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	if err := datadir.WritePrivate(b.opts.FS, to.Config.DataDir, config.SavedFile, to.SavedText()); err != nil {
		return inspect.Settings{}, fmt.Errorf("cannot save %s: %w; make the data directory writable, or edit the settings file",
			strings.Join(slices.Sorted(maps.Keys(a.Changes)), ", "), err)
	}
	apply()
	b.layers.Store(&to)
	return b.Settings(), nil
}

// checkRedis refuses a change after which a start would fail or wait for Redis, since the
// API could not then take it back.
func checkRedis(ctx context.Context, from, to config.Persistence) error {
	if !to.Enabled || to.RedisURI == "" || from.Enabled && from.RedisURI == to.RedisURI && from.Mode == to.Mode {
		return nil
	}
	test, err := testRedis(ctx, to.RedisURI, to.Mode)
	if err == nil && !test.OK {
		return inspect.Errorf(inspect.ErrInvalid, "the broker could not start with these settings: %s", test.Message)
	}
	return err
}

// TestRedis implements [inspect.Configurer].
func (b *Broker) TestRedis(ctx context.Context, uri string) (inspect.RedisTest, error) {
	if uri = cmp.Or(strings.TrimSpace(uri), b.layers.Load().Config.Persistence.RedisURI); uri == "" {
		return inspect.RedisTest{}, inspect.Errorf(inspect.ErrInvalid, "persistence.redis_uri is not set; give a uri to test")
	}
	return testRedis(ctx, uri, b.layers.Load().Config.Persistence.Mode)
}

const redisPatience = 5 * time.Second

func testRedis(ctx context.Context, uri, mode string) (inspect.RedisTest, error) {
	at, err := config.ParseRedisURI(uri)
	if err != nil {
		return inspect.RedisTest{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, redisPatience, fmt.Errorf("no answer from Redis at %s in %v; check its address", at, redisPatience))
	defer cancel()
	d, hasStore, err := redisstore.Probe(ctx, at, mode)
	test := inspect.RedisTest{OK: err == nil, Server: at.String(), Durability: d.Level, CanLose: d.AtRisk, HasStore: hasStore}
	if err != nil {
		test.Message = cmp.Or(context.Cause(ctx), err).Error()
		return test, nil
	}
	if test.Message = cmp.Or(d.Warning, "Redis answers. The mode would be "+d.Mode+", and Redis can lose "+d.AtRisk) + "."; hasStore {
		test.Message += " It holds a broker's store; a broker that starts on it takes that over."
	}
	return test, nil
}
