package api

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func changes(pairs ...any) object {
	all := object{}
	for pair := range slices.Chunk(pairs, 2) {
		all[pair[0].(string)] = pair[1]
	}
	return object{"changes": all}
}

func accepting(body object) object {
	body["accept_stranding"] = true
	return body
}

// expect checks a setting's value, the value in effect, its source, and whether it is pending.
func (b broker) expect(key string, want ...any) {
	b.t.Helper()
	items := get[inspect.Settings](b, "/settings").Items
	s := items[slices.IndexFunc(items, func(s inspect.Setting) bool { return s.Key == key })]
	same(b.t, key, []any{s.Value, s.Running, s.Source, s.Pending}, want)
}

func (b broker) expectLoss(level, words string) {
	b.t.Helper()
	if loss := get[inspect.Overview](b, "/status").CrashLoss; loss.Level != level || !strings.Contains(loss.Sentence, words) {
		b.t.Errorf("the loss is %+v, want %s and %q", loss, level, words)
	}
}

func TestSettingsApplyAndSurvive(t *testing.T) {
	const window, mode = "persistence.max_queued_writes", "persistence.mode"
	b := serve(t, "queues.max_age=1h")
	b.expectLoss(inspect.LosesNothing, "A crash or a power cut would lose no")
	change := changes(window, 1000, mode, "durable")
	preview := call[inspect.Preview](b, "POST /settings/preview", change)
	same(t, "the preview", []any{preview.AtOnce, preview.AfterRestart, preview.Stranding}, []any{[]string{window}, []string{mode}, ""})
	b.expect(window, "0", "0", "default", false)

	same(t, "a restart is needed", call[inspect.Settings](b, "PATCH /settings", change).RestartNeeded, true)
	b.expect(window, "1000", "1000", "api", false)
	b.expect(mode, "durable", "", "api", true)
	b.expectLoss(inspect.LosesSome, "up to 1000 acknowledged QoS 1 messages")
	subscriber := b.Connect(rig.Persistent("prompt")).Subscribe("t", 1)
	rig.Await(t, "the window to spare a write", func() bool {
		wait := rig.Background(t, func() error { return subscriber.Receive(10, rig.Numbered("t", 1, 0)) })
		b.publish(10, rig.Numbered("t", 1, 0))
		wait()
		return b.Metric("holdfast_writes_elided_total") > 0
	})

	for want, body := range map[string]object{
		"did you mean persistence.mode": changes(window, 1, "persistence.mod", "durable"),
		"^400 invalid: persistence.":    changes("log.level", "warn", window, -1),
		"fixed by the flag --set":       changes(window, 1, "queues.max_age", "2h"),
		"only the settings file":        changes("auth.allow_anonymous", true),
		"must have a single value":      changes("persistence", object{"mode": "durable"}),
		"changes is missing":            {},
	} {
		b.refuses("PATCH /settings", body, want)
	}
	b.Signal(syscall.SIGHUP)
	b.awaitLog(`msg="settings reloaded" log_level=info max_queued_writes=1000`)

	b.Crash()
	b.awaitLog("override the settings file")
	b.expect(window, "1000", "1000", "api", false)
	b.expect(mode, "durable", "durable", "api", false)
	b.do("PATCH /settings", changes(window, nil))
	b.expectLoss(inspect.LosesSome, "the last second")
	b.Set(mode + "=super-durable")
	b.Crash()
	b.expect(window, "0", "0", "default", false)
	b.expect(mode, "super-durable", "super-durable", "flag", false)
}

func TestUnsavedChangeIsNotApplied(t *testing.T) {
	b := serve(t)
	rig.Must(t, os.WriteFile(filepath.Join(b.DataDir, config.SavedFile+".tmp"), nil, 0o600)) // where a directory must go
	b.refuses("PATCH /settings", changes("persistence.max_queued_writes", 7), "^500.*cannot save")
	b.expect("persistence.max_queued_writes", "0", "0", "default", false)
}

func TestNoStoreIsStrandedSilently(t *testing.T) {
	const enabled, uri, password = "persistence.enabled", "persistence.redis_uri", "hunter2"
	redis := redistest.Start(t, redistest.Options{Password: password})
	b := serve(t, "admin.read_token="+password)
	b.away("away", "t")
	b.publish(3, rig.Numbered("t", 1, 0))
	queued := func() int64 { return get[inspect.Overview](b, "/status").Queued }
	test := func(uri string) inspect.RedisTest {
		return call[inspect.RedisTest](b, "POST /settings/redis-test", object{"uri": uri})
	}

	b.refuses("PATCH /settings", changes(enabled, false), "^409 would_strand.*queued messages 3")
	b.do("PATCH /settings", accepting(changes(enabled, false)))
	b.Crash()
	b.awaitLog("in the data directory are ignored")
	b.expectLoss(inspect.LosesAll, "Persistence is off")
	b.do("PATCH /settings", changes(enabled, nil))
	b.Crash()
	same(t, "what is found again", queued(), 3)

	good := test(redis.URI())
	same(t, "the test", []any{good.OK, good.Durability, good.HasStore, redis.Do("DBSIZE")}, []any{true, "everysec", false, 0})
	wrong := strings.Replace(redis.URI(), password, password+"x", 1)
	if bad := test(wrong); bad.OK || !strings.Contains(bad.Message, "check the user and password") || strings.Contains(bad.Message, password) {
		t.Errorf("with a wrong password: %+v", bad)
	}
	b.refuses("POST /settings/redis-test", object{"uri": "nonsense"}, "^400")
	b.refuses("POST /settings/redis-test", object{"uri": redis.URI(), "mode": "safe"}, "^400.*unknown mode")
	strict := call[inspect.RedisTest](b, "POST /settings/redis-test", object{"uri": redis.URI(), "mode": "super-durable"})
	same(t, "the test for super-durable", strict.OK, false)
	b.refuses("PATCH /settings", changes(uri, wrong), "^400.*could not start")
	b.refuses("PATCH /settings", changes(uri, redis.URI(), "persistence.mode", "super-durable"), "^400.*appendfsync always")
	shown := b.do("PATCH /settings", changes(uri, redis.URI()))
	b.publish(2, rig.Numbered("t", 1, 0))
	b.awaitLog(uri + " set")
	if shown += b.Output(); strings.Contains(shown, password) || strings.Contains(shown, token) {
		t.Errorf("a secret is shown in %s", shown)
	}
	file, err := os.Stat(filepath.Join(b.DataDir, config.SavedFile))
	rig.Must(t, err)
	same(t, "the file's mode", file.Mode().Perm(), 0o600)

	b.Crash()
	b.expectLoss(inspect.LosesSome, "Redis could lose up to 2 seconds")
	same(t, "its own store is seen", test("").HasStore, true)
	b.away("on-redis", "t") // so the test has not displaced it
	same(t, "what was moved", queued(), 5)

	other := rig.Serve(t, rig.OnRedis(redis)+"?prefix=other")
	other.Stop()
	b.refuses("PATCH /settings", changes(uri, redis.URI()+"?prefix=other"), "^409 would_strand.*holds a store already.*queued messages 5")
	b.do("PATCH /settings", changes(uri, nil))
	b.publish(2, rig.Numbered("t", 1, 0))
	b.Crash()
	b.expectLoss(inspect.LosesNothing, "a power cut would lose no")
	same(t, "what was moved back", []any{queued(), test(redis.URI()).HasStore}, []any{5 + 2*2, false})

	b.do("PATCH /settings", accepting(changes(uri, redis.URI()+"?prefix=other")))
	b.Crash()
	b.awaitLog("left behind, as was agreed")
	same(t, "the other store", queued(), 0)
	redis.Kill()
	same(t, "the test of a dead Redis", test("").OK, false)
}

func TestTurningPersistenceOnAsksForConsent(t *testing.T) {
	t.Parallel()
	const enabled = "persistence.enabled"
	b := serve(t)
	b.do("PATCH /settings", accepting(changes(enabled, false)))
	b.Crash()
	same(t, "the warning with nothing queued", b.stranding(enabled, true), "")
	b.away("away", "t")
	b.publish(800, rig.Numbered("t", 1, 0))
	if warning := b.stranding(enabled, true); !strings.Contains(warning, "queued messages 800") {
		t.Errorf("the warning is %q", warning)
	}
	b.refuses("PATCH /settings", changes(enabled, true), "^409 would_strand.*restart deletes.*queued messages 800")
	b.do("PATCH /settings", accepting(changes(enabled, true)))
}

func (b broker) stranding(pairs ...any) string {
	return call[inspect.Preview](b, "POST /settings/preview", changes(pairs...)).Stranding
}

func TestStricterLimitsAskForConsent(t *testing.T) {
	t.Parallel()
	b := serve(t)
	b.away("away", "t")
	b.publish(800, rig.Numbered("t", 1, 100))
	b.do("POST /queue/set-aside?client_id=away&position=0", nil) // a dead letter counts too
	b.Stop()                                                     // so that the queue is read from the store
	b.Start()
	rig.Await(t, "the messages to age", func() bool { return strings.Contains(b.stranding("queues.max_age", "1s"), "(800)") })
	for want, change := range map[string][]any{
		`queues.max_age \(800\)`:                      {"queues.max_age", "1s"},
		`sessions.max_expiry \(1\).*messages \(800\)`: {"sessions.max_expiry", "1s"},
		`over their limit.*\(700\)`:                   {"queues.max_messages", 100, "queues.when_full", "drop-oldest"},
		`over their limit.*\(790\)`:                   {"queues.max_bytes", 1050, "queues.when_full", "drop-oldest"},
	} {
		b.refuses("PATCH /settings", changes(change...), "^409 would_strand.*"+want)
	}
	b.do("PATCH /settings", changes("queues.max_age", "1h", "sessions.max_expiry", "1h", "queues.max_messages", 100))
	b.refuses("PATCH /settings", changes("queues.when_full", "drop-oldest"), `^409 would_strand.*\(700\)`)

	b.do("PATCH /settings", accepting(changes("queues.max_age", "1s")))
	b.Crash()
	rig.Await(t, "what was counted to be deleted", func() bool { return get[inspect.Overview](b, "/status").Queued == 0 })
}
