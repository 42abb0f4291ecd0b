package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/move"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
)

// configurer is the API's way to see and change the settings.
type configurer struct {
	node    string // its name in a cluster
	fs      vfs.FS
	reloads *reloads
	storage *storage
	consent consent
}

func newConfigurer(base *base, backend backend, storage *storage) *configurer {
	return &configurer{
		node: backend.nodeName(), fs: base.opts.FS, reloads: base.reloads, storage: storage,
		consent: consent{persistent: base.cfg.Persistence.Enabled, backend: backend, storage: storage, hub: storage.core.Hub},
	}
}

// Settings implements [inspect.Configurer].
func (c *configurer) Settings() inspect.Settings {
	layers := c.reloads.layers.Load()
	s := inspect.Settings{
		Node:      c.node,
		CrashLoss: c.lossWith(layers.Config),
		Items:     layers.Describe(c.reloads.first, func(key string) bool { return c.reloads.covers(key, layers.Config) }),
	}
	s.RestartNeeded = slices.ContainsFunc(s.Items, func(item inspect.Setting) bool { return item.Pending })
	return s
}

// lossWith knows of a Redis only if it is the one in use.
func (c *configurer) lossWith(cfg config.Config) inspect.Loss {
	if move.PlaceOf(cfg.Persistence) == move.PlaceOf(c.reloads.first.Persistence) {
		return crashLoss(cfg, c.storage.redisStatus())
	}
	return crashLoss(cfg, nil)
}

// plan works out the settings that an amendment leads to.
func (c *configurer) plan(from *config.Layers, a inspect.Amendment) (config.Layers, inspect.Preview, error) {
	to, err := from.With(a.Changes)
	if err != nil {
		return to, inspect.Preview{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	stranding, err := c.consent.stranding(from.Config, to.Config)
	if err != nil {
		return to, inspect.Preview{}, err
	}
	p := inspect.Preview{
		CrashLoss: c.lossWith(to.Config), Stranding: stranding, Moving: c.consent.moving(from.Config, to.Config),
		AtOnce: []string{}, AfterRestart: []string{},
	}
	for _, key := range config.Changed(from.Config, to.Config) {
		if c.reloads.covers(key, to.Config) {
			p.AtOnce = append(p.AtOnce, key)
		} else {
			p.AfterRestart = append(p.AfterRestart, key)
		}
	}
	return to, p, nil
}

// Preview implements [inspect.Configurer].
func (c *configurer) Preview(a inspect.Amendment) (inspect.Preview, error) {
	_, p, err := c.plan(c.reloads.layers.Load(), a)
	return p, err
}

// Change implements [inspect.Configurer].
func (c *configurer) Change(ctx context.Context, a inspect.Amendment) (inspect.Settings, error) {
	c.reloads.mu.Lock()
	defer c.reloads.mu.Unlock()
	from := c.reloads.layers.Load()
	to, p, err := c.plan(from, a)
	switch {
	case err != nil:
		return inspect.Settings{}, err
	case len(a.Changes) == 0:
		return c.Settings(), nil
	}
	displaced, err := c.checkRedis(ctx, from.Config, to.Config)
	if err != nil {
		return inspect.Settings{}, err
	}
	if stranding := strings.TrimSpace(p.Stranding + " " + displaced); stranding != "" && !a.AcceptStranding {
		return inspect.Settings{}, inspect.Errorf(inspect.ErrStrands, "%s", stranding)
	}
	// Only these are touched: the files that the others name may be half edited.
	apply, err := prepareAll(slices.DeleteFunc(slices.Clone(c.reloads.parts), func(r reloader) bool {
		return !slices.ContainsFunc(p.AtOnce, func(key string) bool { return r.covers(key, to.Config) })
	}), to.Config)
	if err != nil {
		return inspect.Settings{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	// The note comes first: without the settings it does nothing, and they need it.
	err = c.storage.keeper.Expect(to.Config.Persistence, displaced != "" || c.consent.storeLeft(from.Config, to.Config) != "")
	if err == nil {
		err = datadir.WritePrivate(c.fs, to.Config.DataDir, config.SavedFile, to.SavedText())
	}
	if err != nil {
		return inspect.Settings{}, fmt.Errorf("cannot save %s: %w; make the data directory writable, or edit the settings file",
			strings.Join(slices.Sorted(maps.Keys(a.Changes)), ", "), err)
	}
	apply()
	c.reloads.layers.Store(&to)
	return c.Settings(), nil
}

// checkRedis refuses a change after which a start would fail or wait for Redis, since the
// API could not then take it back. If that Redis holds another store, it says what is displaced.
func (c *configurer) checkRedis(ctx context.Context, from, to config.Config) (displaced string, err error) {
	old, p := from.Persistence, to.Persistence
	if !p.Enabled || p.RedisURI == "" || old.Enabled && old.RedisURI == p.RedisURI && old.Mode == p.Mode {
		return "", nil
	}
	test, head, err := testRedis(ctx, p.RedisURI, p.Mode)
	if err != nil {
		return "", err
	}
	if !test.OK {
		return "", inspect.Errorf(inspect.ErrInvalid, "the broker could not start with these settings: %s", test.Message)
	}
	was, next, ok := c.consent.relocation(from, to)
	if !ok || !head.Whole() || head.ID != "" && head.ID == was.ID {
		return "", nil
	}
	return fmt.Sprintf("%s holds a store already, and the broker would take that over. %s Nothing is deleted. To take it along, name an unused prefix.",
		next, c.consent.outOfReach(was.Place)), nil
}

// TestRedis implements [inspect.Configurer].
func (c *configurer) TestRedis(ctx context.Context, uri string, mode *string) (inspect.RedisTest, error) {
	settings := c.reloads.layers.Load().Config.Persistence
	if uri = cmp.Or(strings.TrimSpace(uri), settings.RedisURI); uri == "" {
		return inspect.RedisTest{}, inspect.Errorf(inspect.ErrInvalid, "persistence.redis_uri is not set; give a uri to test")
	}
	mode = cmp.Or(mode, &settings.Mode)
	if !slices.Contains([]string{"", config.ModeSuperDurable, config.ModeDurable, config.ModeBestEffort}, *mode) {
		return inspect.RedisTest{}, inspect.Errorf(inspect.ErrInvalid, "unknown mode %.40q; use super-durable, durable or best-effort, or an empty one for unset", *mode)
	}
	test, _, err := testRedis(ctx, uri, *mode)
	return test, err
}

const redisPatience = 5 * time.Second

func testRedis(ctx context.Context, uri, mode string) (inspect.RedisTest, redisstore.Head, error) {
	at, err := config.ParseRedisURI(uri)
	if err != nil {
		return inspect.RedisTest{}, redisstore.Head{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, redisPatience, fmt.Errorf("no answer from Redis at %s in %v; check its address", at, redisPatience))
	defer cancel()
	d, head, err := redisstore.Probe(ctx, at, mode)
	test := inspect.RedisTest{OK: err == nil, Server: at.String(), Durability: d.Level, CanLose: d.AtRisk, HasStore: head.Whole()}
	if err != nil {
		test.Message = cmp.Or(context.Cause(ctx), err).Error()
		return test, head, nil
	}
	test.Message = cmp.Or(d.Warning, "Redis answers. The mode would be "+d.Mode+", and Redis can lose "+d.AtRisk) + "."
	if test.HasStore {
		test.Message += " It holds a broker's store; a broker that starts on it takes that over."
	}
	return test, head, nil
}
