package redisstore

import (
	"cmp"
	"context"
	"maps"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// The levels of [Durability].
const (
	Unknown  = "unknown"  // Redis will not say
	None     = "none"     // no append-only file and no snapshots
	Snapshot = "snapshot" // snapshots only
	Unsynced = "unsynced" // an append-only file that is not always being synced
	EverySec = "everysec" // as good as durable
	Always   = "always"   // as good as super-durable
)

// Durability is Redis's half of the promise, by its settings.
type Durability struct {
	Level string
	// Mode is the one in force: that which is set, or else that which Redis is set up for.
	Mode string
	// AtRisk says what can be lost.
	AtRisk string
	// Warning, unless empty, says that Redis may keep less than the mode promises.
	Warning string
	// Refusal, unless empty, says why nothing is written to this Redis.
	Refusal string

	checked bool // CONFIG is allowed
}

// Durability returns what was last read of Redis's settings.
func (s *Store) Durability() Durability {
	if d := s.promise.Load(); d != nil {
		return *d
	}
	return Durability{}
}

var atRisk = map[string]string{
	Unknown:  "whatever Redis's settings allow, which could not be checked",
	None:     "everything, when Redis stops",
	Snapshot: "everything since the last snapshot, when Redis dies",
	Unsynced: "what the system has yet to write, often 30 seconds, when Redis's machine dies",
	EverySec: "up to 2 seconds, when Redis's machine dies or Redis and the broker die together",
	Always:   "nothing",
}

func levelOf(settings map[string]string) string {
	appendOnly, sync := settings["appendonly"], settings["appendfsync"]
	save, saveKnown := settings["save"]
	switch {
	case appendOnly == "no" && saveKnown && save == "":
		return None
	case appendOnly == "no":
		return Snapshot
	case appendOnly != "yes":
		return Unknown
	case sync == "no", settings["no-appendfsync-on-rewrite"] == "yes":
		return Unsynced
	case sync == EverySec, sync == Always:
		return sync
	}
	return Unknown
}

// judge says what Redis's settings, of which any may be missing, are good for.
func judge(settings map[string]string, mode string) Durability {
	level := levelOf(settings)
	d := Durability{Level: level, Mode: cmp.Or(mode, config.ModeDurable), AtRisk: atRisk[level]}
	lines := `"appendonly yes", "appendfsync everysec"`
	if mode == config.ModeSuperDurable {
		lines = `"appendonly yes", "appendfsync always"`
	}
	if settings["no-appendfsync-on-rewrite"] == "yes" {
		lines += `, "no-appendfsync-on-rewrite no"`
	}
	switch {
	case mode == config.ModeBestEffort:
	case level == Always:
		d.Mode = cmp.Or(mode, config.ModeSuperDurable)
	case level == Unknown && mode == "" && settings["appendonly"] != "yes":
		// For all that can be seen, it keeps nothing. A mode that is set is the operator's word for it.
		d.Refusal = "it forbids CONFIG GET and INFO does not say whether it has an append-only file, so what it keeps cannot be checked: " +
			"allow those, or make sure that it has " + lines + " and set persistence.mode to durable, or set it to best-effort"
	case level == Unknown:
		d.Warning = "Redis's durability could not be checked, as it forbids CONFIG GET; make sure that it has " + lines + `, "maxmemory-policy noeviction"`
	case level == EverySec && mode == config.ModeSuperDurable:
		d.Refusal = "persistence.mode is super-durable, but Redis can lose " + d.AtRisk + ": put " + lines + " in redis.conf, or use the mode durable"
	case level != EverySec:
		d.Refusal = "it can lose " + d.AtRisk + ": put " + lines + " in redis.conf, or accept that loss with persistence.mode: best-effort"
	}
	// The volatile policies take only keys that expire, which ours never do.
	if policy := settings["maxmemory-policy"]; strings.HasPrefix(policy, "allkeys") {
		d.Refusal = "its maxmemory-policy, " + policy + `, could delete the broker's keys: put "maxmemory-policy noeviction" in redis.conf`
	}
	return d
}

// checkDurability reads Redis's settings, and logs what they mean if that is news.
func (s *Store) checkDurability() error {
	var reply map[string]string
	err := s.retry(0, func(ctx context.Context) (err error) {
		cmd := redis.NewMapStringStringCmd(ctx, "CONFIG", "GET", "appendonly", "appendfsync", "no-appendfsync-on-rewrite", "save", "maxmemory-policy")
		if err = s.client().Process(ctx, cmd); forbidden(err) {
			return nil
		}
		reply = cmd.Val()
		return err
	})
	if err != nil {
		return err
	}
	// INFO tells part of it, and is allowed more often.
	info := s.server.Load().fields
	settings := map[string]string{
		"appendonly":       map[string]string{"0": "no", "1": "yes"}[info["aof_enabled"]],
		"maxmemory-policy": info["maxmemory_policy"],
	}
	maps.Copy(settings, reply)
	d := judge(settings, s.opts.Mode)
	d.checked = reply != nil
	if old := s.promise.Swap(&d); old != nil && *old == d {
		return nil
	}
	switch {
	case d.Refusal != "" && s.opened.Load():
		s.logger.Error("Redis's settings have changed, so what must be stored waits until they are mended", "error", d.Refusal)
	case d.Refusal != "":
	case d.Warning != "":
		s.logger.Warn(d.Warning, "durability", d.Level)
	case d.Level != Always && d.Level != EverySec:
		s.logger.Warn("Redis gives less than durable, or may", "durability", d.Level, "can_lose", d.AtRisk,
			"remedy", `put "appendonly yes", "appendfsync everysec" in redis.conf`)
	default:
		s.logger.Info("Redis's durability is checked", "durability", d.Level, "can_lose", d.AtRisk,
			"maxmemory_policy", cmp.Or(settings["maxmemory-policy"], Unknown))
	}
	return nil
}
