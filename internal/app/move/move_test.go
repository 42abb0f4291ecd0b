package move_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

const (
	queued   = 30
	password = "hunter2"
	record   = Dir + "/store.json"
)

// site is a data directory and a Redis.
type site struct {
	*testing.T
	fs    vfs.FS
	redis *redistest.Server
}

func newSite(t *testing.T, config ...string) site {
	t.Parallel()
	config = append([]string{"appendfsync always"}, config...)
	return site{T: t, fs: vfs.NewCrashableMem(), redis: redistest.Start(t, redistest.Options{Password: password, Config: config})}
}

type settings = config.Persistence

var (
	disk = settings{Enabled: true}
	off  = settings{}
)

func (s site) at(prefix string) settings {
	return settings{Enabled: true, RedisURI: s.redis.URI() + "?prefix=" + prefix}
}

func moving(from, to settings) settings {
	to.MoveFrom = from.RedisURI
	return to
}

func (s site) try(p settings) (*Broker, error) {
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address = Dir, ""
	cfg.Persistence = p
	cfg.Persistence.Index = config.IndexDisk
	cfg.Persistence.ScrubRate = config.Default().Persistence.ScrubRate
	return StartWith(s.T, cfg, broker.Options{FS: s.fs, SegmentSize: 2 << 10})
}

func (s site) start(p settings) *Broker {
	s.Helper()
	b, err := s.try(p)
	Must(s.T, err)
	return b
}

func (s site) refused(p settings, parts ...string) {
	s.Helper()
	_, err := s.try(p)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), password) {
			s.Fatalf("got error %v, want one with %q and no password", err, part)
		}
	}
}

// fill leaves a session with messages.
func (s site) fill(p settings) {
	b := s.start(p)
	b.Connect("worker", nil).Subscribe("jobs").Leave()
	b.Connect("boss", nil).Publish("jobs", Payloads(0, queued)...)
	Must(s.T, b.Close())
}

func (s site) check(b *Broker, n int) {
	s.Helper()
	if got := b.Queue("worker"); fmt.Sprint(got) != fmt.Sprint(Payloads(0, n)) {
		s.Fatalf("the queue has %d messages, which are not the %d wanted", len(got), n)
	}
	Must(s.T, b.Close())
}

func (s site) expect(p settings, n int) { s.Helper(); s.check(s.start(p), n) }

func (s site) keys(prefix string) int { return len(s.redis.Do("KEYS", prefix+":*").([]any)) }

func TestTheStoreFollowsTheSettings(t *testing.T) {
	s := newSite(t)
	s.fill(disk)
	n := queued
	for _, p := range []settings{s.at("a"), moving(s.at("a"), s.at("b")), moving(s.at("b"), disk), s.at("b"), moving(s.at("b"), disk)} {
		b := s.start(p)
		b.Connect("boss", nil).Publish("jobs", Payload(n))
		n++
		s.check(b, n)
		s.expect(p, n) // a setting that has done its work does no harm
	}
	if s.keys("a")+s.keys("b") > 0 {
		t.Errorf("keys remain: %v", s.redis.Do("KEYS", "*"))
	}
	s.redis.Kill()
	b := s.start(moving(s.at("b"), disk))
	if got := b.Connect("worker", nil).Drain(n); fmt.Sprint(got) != fmt.Sprint(Payloads(0, n)) {
		t.Error("the messages are not delivered as they were published")
	}
	for name, text := range Files(t, s.fs, Dir) {
		if strings.Contains(text, password) {
			t.Errorf("%s holds the password", name)
		}
	}
}

// The copy must outlast a power cut of Redis before the original is given up.
func TestAMoveWaitsForRedisToSync(t *testing.T) {
	s := newSite(t, "appendfsync everysec")
	s.fill(disk)
	began := time.Now()
	s.expect(s.at("a"), queued)
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("the move took effect after %v", took)
	}
}

func TestAStoreInRedisIsNotLeftBehind(t *testing.T) {
	s := newSite(t)
	s.fill(s.at("a"))
	s.refused(disk, "prefix a", "persistence.move_from", record)
	s.refused(s.at("b"), "prefix a", "persistence.move_from", record)
	s.refused(off, "prefix a", "turn persistence on")
	s.refused(moving(s.at("typo"), disk), "prefix a", "prefix typo")
	renamed := s.at("a")
	renamed.RedisURI = strings.Replace(renamed.RedisURI, "127.0.0.1", "localhost", 1)
	s.expect(renamed, queued)

	Must(t, s.fs.Remove(record))
	s.refused(moving(s.at("typo"), disk), "holds no store")
	s.expect(moving(s.at("a"), disk), queued)
}

func TestPersistenceIsNotTurnedOffOverAStore(t *testing.T) {
	s := newSite(t)
	Must(t, s.start(disk).Close())
	Must(t, s.start(off).Close()) // it holds nothing
	s.fill(disk)
	s.refused(off, "queued messages 30", "turn persistence on")
	s.expect(disk, queued)
}

// This is what a move by backup and restore leaves, when messages came after the backup.
func TestTwoStoresAreRefused(t *testing.T) {
	s := newSite(t)
	s.fill(disk)
	b, file := s.start(disk), new(bytes.Buffer)
	Must(t, b.Backup(t.Context(), file, func(int64) {}))
	b.Connect("boss", nil).Publish("jobs", Payload(queued))
	Must(t, b.Close())
	at, err := config.ParseRedisURI(s.at("a").RedisURI)
	Must(t, err)
	_, err = backup.RestoreRedis(t.Context(), at, nil, file)
	Must(t, err)

	before := s.redis.Dump()
	s.refused(s.at("a"), "queued messages 31", "move log and kv out", "unused prefix")
	s.refused(moving(s.at("a"), disk), "queued messages 31", "take persistence.move_from out")
	if s.redis.Dump() != before {
		t.Error("a start that was refused changed the keys")
	}
	s.expect(s.at("b"), queued+1)
	s.refused(s.at("a"), "prefix b", record)
	s.refused(moving(s.at("b"), s.at("a")), "both", record)
	Must(t, s.fs.Remove(record))
	s.expect(s.at("a"), queued)
}

func TestAnEmptyStoreIsInNobodysWay(t *testing.T) {
	s := newSite(t)
	s.fill(s.at("a"))
	for _, p := range []settings{s.at("a"), moving(s.at("a"), disk)} {
		s.fs = vfs.NewMem()
		Must(t, s.start(disk).Close())
		s.expect(p, queued)
	}
}

func TestAMoveThatFailsLeavesTheStore(t *testing.T) {
	s := newSite(t, "maxmemory 1")
	s.fill(disk)
	s.refused(s.at("a"), "where it still is", "maxmemory")
	s.redis.Do("CONFIG", "SET", "maxmemory", 0, "appendonly", "no")
	s.refused(s.at("a"), "where it still is", `"appendonly yes"`)
	if s.expect(disk, queued); s.keys("a") > 0 {
		t.Error("keys remain")
	}
}

func TestAStartDoesNotGoOnFromLess(t *testing.T) {
	s := newSite(t)
	s.fill(s.at("a"))
	older := s.redis.Dump()
	b := s.start(s.at("a"))
	b.Connect("boss", nil).Publish("jobs", Payload(queued))
	Must(t, b.Close())

	b = s.start(s.at("a")) // which cannot write again what came before it
	s.redis.Load(older)
	if err := b.Close(); !errors.Is(err, redisstore.ErrLost) {
		t.Fatalf("it closed with %v", err)
	}
	s.refused(s.at("a"), "acknowledged data is lost", "has gone back", record)
	s.refused(moving(s.at("a"), disk), "has gone back")
	s.redis.Do("FLUSHALL")
	s.refused(s.at("a"), "no longer has the store", record)
	lax := s.at("a")
	lax.Mode = config.ModeBestEffort
	Must(t, s.start(lax).Close())

	s.redis.Load(older)
	s.expect(s.at("a"), queued)
}

// The power is cut before each step on the directory. A start with the new settings then
// has everything; one with the old has everything, or is refused.
func TestAPowerCutAtAnyStep(t *testing.T) {
	for name, route := range map[string]func(site) (from, to settings){
		"disk to Redis":  func(s site) (settings, settings) { return disk, s.at("a") },
		"Redis to disk":  func(s site) (settings, settings) { return s.at("a"), moving(s.at("a"), disk) },
		"Redis to Redis": func(s site) (settings, settings) { return s.at("a"), moving(s.at("a"), s.at("b")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			from, to := route(s)
			s.fill(from)
			cuts := s.cutsOf(to)
			if len(cuts) < 6 {
				t.Fatalf("there are only %d steps", len(cuts))
			}
			for _, c := range cuts {
				s.fs = disktest.PowerCut(c.fs, 100, 0)
				s.redis.Load(c.keys)
				s.expect(to, queued)
				if datadir.HasStore(s.fs, Dir) != (to.RedisURI == "") || from.RedisURI != "" && s.keys("a") > 0 {
					t.Fatal("the old store remains")
				}

				s.fs = c.fs
				s.redis.Load(c.keys)
				if b, err := s.try(from); err == nil {
					s.check(b, queued)
				}
			}
		})
	}
}

type cut struct {
	fs   *vfs.MemFS
	keys string
}

// cutsOf starts a broker, and returns what a power cut would have left at each step.
func (s site) cutsOf(p settings) (cuts []cut) {
	mem, mu := s.fs.(*vfs.MemFS), new(sync.Mutex)
	s.fs = errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (op.Kind == errorfs.OpRename || op.Kind == errorfs.OpRemoveAll || op.Kind == errorfs.OpRemove) && !strings.Contains(op.Path, "/kv/") {
			mu.Lock()
			defer mu.Unlock()
			keys := s.redis.Dump()
			for _, percent := range []int{0, 100} {
				cuts = append(cuts, cut{fs: disktest.PowerCut(mem, percent, 0), keys: keys})
			}
		}
		return nil
	}))
	s.expect(p, queued)
	return cuts
}
