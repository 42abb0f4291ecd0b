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
	"github.com/holdfast-mqtt/holdfast/internal/move"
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
	if move.PlaceOf(cfg.Persistence) == move.PlaceOf(b.cfg.Persistence) {
		return crashLoss(cfg, b.redisStatus())
	}
	return crashLoss(cfg, nil)
}

// plan works out the settings that an amendment leads to.
func (b *Broker) plan(from *config.Layers, a inspect.Amendment) (config.Layers, inspect.Preview, error) {
	to, err := from.With(a.Changes)
	if err != nil {
		return to, inspect.Preview{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	stranding, err := b.stranding(from.Config, to.Config)
	if err != nil {
		return to, inspect.Preview{}, err
	}
	p := inspect.Preview{
		CrashLoss: b.lossWith(to.Config), Stranding: stranding, Moving: b.moving(from.Config, to.Config),
		AtOnce: []string{}, AfterRestart: []string{},
	}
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
	}
	displaced, err := b.checkRedis(ctx, from.Config, to.Config)
	if err != nil {
		return inspect.Settings{}, err
	}
	if stranding := strings.TrimSpace(p.Stranding + " " + displaced); stranding != "" && !a.AcceptStranding {
		return inspect.Settings{}, inspect.Errorf(inspect.ErrStrands, "%s", stranding)
	}
	// Only these are touched: the files that the others name may be half edited.
	apply, err := prepareAll(slices.DeleteFunc(slices.Clone(b.reloaders), func(r reloader) bool {
		return !slices.ContainsFunc(p.AtOnce, func(key string) bool { return r.covers(key, to.Config) })
	}), to.Config)
	if err != nil {
		return inspect.Settings{}, inspect.Errorf(inspect.ErrInvalid, "%v", err)
	}
	// The note comes first: without the settings it does nothing, and they need it.
	err = b.keeper.Expect(to.Config.Persistence, displaced != "" || b.storeLeft(from.Config, to.Config) != "")
	if err == nil {
		err = datadir.WritePrivate(b.opts.FS, to.Config.DataDir, config.SavedFile, to.SavedText())
	}
	if err != nil {
		return inspect.Settings{}, fmt.Errorf("cannot save %s: %w; make the data directory writable, or edit the settings file",
			strings.Join(slices.Sorted(maps.Keys(a.Changes)), ", "), err)
	}
	apply()
	b.layers.Store(&to)
	return b.Settings(), nil
}

// checkRedis refuses a change after which a start would fail or wait for Redis, since the
// API could not then take it back. If that Redis holds another store, it says what is displaced.
func (b *Broker) checkRedis(ctx context.Context, from, to config.Config) (displaced string, err error) {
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
	was, next, ok := b.relocation(from, to)
	if !ok || !head.Whole() || head.ID != "" && head.ID == was.ID {
		return "", nil
	}
	return fmt.Sprintf("%s holds a store already, and the broker would take that over. %s Nothing is deleted. To take it along, name an unused prefix.",
		next, b.outOfReach(was.Place)), nil
}

// TestRedis implements [inspect.Configurer].
func (b *Broker) TestRedis(ctx context.Context, uri string, mode *string) (inspect.RedisTest, error) {
	settings := b.layers.Load().Config.Persistence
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
