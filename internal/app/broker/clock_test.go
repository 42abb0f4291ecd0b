package broker_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

const day = 24 * time.Hour

// wrongClock is a wall clock that is off by some.
type wrongClock struct{ off atomic.Int64 }

func (c *wrongClock) set(off time.Duration) { c.off.Store(int64(off)) }
func (c *wrongClock) now() time.Time        { return time.Now().Add(time.Duration(c.off.Load())) }

// startMonthly starts a broker whose sessions last 30 days. With no URI it stores in opts.FS.
func startMonthly(t *testing.T, uri string, opts broker.Options) *Broker {
	t.Helper()
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address, cfg.Persistence.RedisURI, cfg.Sessions.MaxExpiry = Dir, "", uri, 30*day
	b, err := StartWith(t, cfg, opts)
	Must(t, err)
	return b
}

func leaveBacklog(b *Broker) {
	b.Connect("worker", nil).Subscribe("jobs").Leave()
	b.Connect("boss", nil).Publish("jobs", Payloads(0, 1000)...)
}

func awaitWarning(t *testing.T, b *Broker, of string) {
	t.Helper()
	await(t, "a warning of "+of, func() bool { return strings.Contains(warnings(b), of) })
}

func awaitTimeLeft(t *testing.T, b *Broker, want time.Duration) {
	t.Helper()
	await(t, "the session to show its time", func() bool {
		c, err := b.Client(t.Context(), "worker")
		Must(t, err)
		return c.ExpiresInSeconds != nil && (time.Duration(*c.ExpiresInSeconds)*time.Second-want).Abs() < 5*time.Minute
	})
}

func TestWrongClocksOnRedis(t *testing.T) {
	t.Parallel()
	server, wall := redistest.Start(t, redistest.Options{}), new(wrongClock)
	opts := broker.Options{FS: vfs.NewMem(), Wall: wall.now}
	b := startMonthly(t, server.URI(), opts)
	leaveBacklog(b)
	restart := func(off time.Duration) {
		Must(t, b.Close())
		wall.set(off)
		b = startMonthly(t, server.URI(), opts)
	}
	restart(-5 * 365 * day)
	awaitWarning(t, b, "1825 days behind")
	restart(0)
	restart(365 * day)
	awaitWarning(t, b, "an outage of 365 days")
	wall.set(30 * time.Minute) // which is how long it was really down
	awaitTimeLeft(t, b, 30*day-30*time.Minute)
	wantPayloads(t, b.Queue("worker"), Payloads(0, 1000))
	Must(t, b.Close())
}

func TestAnOldBackupOpensWithAllThatItHolds(t *testing.T) {
	t.Parallel()
	old := Start(t, vfs.NewMem())
	leaveBacklog(old)
	var file bytes.Buffer
	Must(t, old.Backup(t.Context(), &file, func(int64) {}))
	fs, wall := vfs.NewMem(), new(wrongClock)
	_, err := backup.Restore(fs, Dir, &file)
	Must(t, err)

	wall.set(90 * day)
	b := startMonthly(t, "", broker.Options{FS: fs, Wall: wall.now})
	awaitWarning(t, b, "an outage of 90 days")
	wantPayloads(t, b.Connect("worker", nil).Drain(1000), Payloads(0, 1000))
	Must(t, b.Close())
}
