package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/backup"
	. "github.com/holdfast-mqtt/holdfast/internal/app/backup/backuptest" //nolint:revive // the tests read as scripts
	"github.com/holdfast-mqtt/holdfast/internal/app/broker"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

var smallUnits = broker.Options{SegmentSize: 8 << 10, CheckpointBytes: 16 << 10}

func tryRedis(t *testing.T, uri string, opts broker.Options) (*Broker, error) {
	cfg := config.Default()
	cfg.DataDir, cfg.Admin, cfg.Persistence.RedisURI = "", config.Admin{Address: "127.0.0.1:0", Token: "token"}, uri
	return StartWith(t, cfg, opts)
}

func onRedis(t *testing.T, uri string, opts broker.Options) *Broker {
	t.Helper()
	b, err := tryRedis(t, uri, opts)
	Must(t, err)
	return b
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

func get(t *testing.T, b *Broker, path string) string {
	t.Helper()
	reply, err := http.Get(fmt.Sprint("http://", b.AdminAddr(), path))
	Must(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if Must(t, err); reply.StatusCode != http.StatusOK {
		t.Fatalf("%s answers %s", path, reply.Status)
	}
	return string(body)
}

func awaitMetrics(t *testing.T, b *Broker, lines ...string) {
	t.Helper()
	for _, line := range lines {
		await(t, line, func() bool { return strings.Contains(get(t, b, "/metrics"), "\nholdfast_"+line+"\n") })
	}
}

func wantPayloads(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("the %d payloads are not the %d wanted", len(got), len(want))
	}
}

func warnings(b *Broker) string { return strings.Join(b.Overview().Warnings, "\n") }

func TestRedisTakeover(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	first, neighbour := onRedis(t, server.URI(), smallUnits), onRedis(t, server.URI()+"?prefix=other", smallUnits)
	first.Connect("worker", nil).Subscribe("jobs").Leave()
	publisher := first.Connect("boss", nil)
	publisher.Publish("jobs", Payloads(0, 500)...)

	second := onRedis(t, server.URI(), smallUnits)
	publisher.Send(&packet.Publish{QoS: 1, ID: 1, Topic: []byte("jobs")})
	if n, _ := io.Copy(io.Discard, publisher); n > 0 {
		t.Error("a displaced broker acknowledged a message")
	}
	if awaitMetrics(t, first, "accepting_writes 0"); !strings.Contains(warnings(first), "another broker") {
		t.Errorf("its warnings are %q", warnings(first))
	}
	if err := first.Close(); !errors.Is(err, redisstore.ErrDisplaced) {
		t.Errorf("it closed with %v", err)
	}
	wantPayloads(t, second.Queue("worker"), Payloads(0, 500))
	wantPayloads(t, second.Connect("worker", nil).Drain(500), Payloads(0, 500))
	Must(t, errors.Join(second.Close(), neighbour.Close()))
}

func TestRedisCompaction(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	b := onRedis(t, server.URI()+"?prefix=p", smallUnits)
	b.Connect("rare", nil).Subscribe("rare").Leave()
	b.Connect("bulk", nil).Subscribe("bulk").Leave()
	publisher := b.Connect("boss", nil)
	for _, payload := range Payloads(0, 100) {
		publisher.Publish("rare", payload)
		publisher.Publish("bulk", strings.Repeat("x", 4000))
	}
	segments := func() int { return len(server.Do("KEYS", "p:log:*").([]any)) }
	before := segments()
	_, err := b.Purge(t.Context(), "bulk")
	Must(t, errors.Join(err, b.Close()))

	// So little room makes the dead space worth taking back.
	cfg := config.Default()
	cfg.DataDir, cfg.Admin.Address, cfg.Persistence.RedisURI, cfg.Persistence.MaxSize = "", "", server.URI()+"?prefix=p", 4<<20
	b, err = StartWith(t, cfg, broker.Options{CheckpointBytes: 1})
	Must(t, err)
	b.Connect("boss", nil)
	await(t, "compaction", func() bool { return segments() < before*3/4 })
	wantPayloads(t, b.Queue("rare"), Payloads(0, 100))
}

func TestRedisOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	b := onRedis(t, server.URI(), smallUnits)
	b.Connect("worker", nil).Subscribe("jobs").Leave()
	publisher := b.Connect("boss", nil)
	rewind := server.Mark()
	publisher.Publish("jobs", Payloads(0, 300)...)
	awaitMetrics(t, b, "accepting_writes 1", `redis_durability{level="everysec"} 1`, "redis_rewritten_total 0")

	server.Freeze()
	publisher.Send(&packet.Publish{QoS: 1, ID: 1, Topic: []byte("jobs"), Payload: []byte(Payload(300))})
	awaitMetrics(t, b, "accepting_writes 0", "redis_available 0")
	if get(t, b, "/readyz"); !strings.Contains(warnings(b), "waiting for Redis") {
		t.Errorf("the warnings are %q", warnings(b))
	}
	browseErr := b.Browse(t.Context(), "worker", 0, func(*inspect.Message) bool { return true })
	if err := b.Backup(t.Context(), io.Discard, func(int64) {}); !errors.Is(err, inspect.ErrUnavailable) || !errors.Is(browseErr, inspect.ErrUnavailable) {
		t.Errorf("a backup gave %v, and browsing %v", err, browseErr)
	}
	clean := func(id string) *Client {
		return b.ConnectWith(&packet.Connect{Version: packet.V311, ClientID: id, CleanStart: true})
	}
	listener := clean("listener").Subscribe("chat")
	clean("talker").Publish("chat", Payloads(0, 10)...)
	wantPayloads(t, listener.Drain(10), Payloads(0, 10))

	rewind()
	Read[*packet.Ack](publisher)
	if awaitMetrics(t, b, "accepting_writes 1"); b.Overview().Redis.Rewritten < 300 {
		t.Errorf("the status is %+v", b.Overview().Redis)
	}
	wantPayloads(t, onRedis(t, server.URI(), smallUnits).Queue("worker"), Payloads(0, 301))
}

func TestRedisOutageDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	b := onRedis(t, server.URI(), smallUnits)
	b.Connect("worker", nil).Subscribe("jobs").Publish("jobs", "kept")
	server.Freeze()
	if err := b.Close(); err == nil || !strings.Contains(err.Error(), "gave up waiting") {
		t.Errorf("it closed with %v", err)
	}
	server.Thaw()
	wantPayloads(t, onRedis(t, server.URI(), smallUnits).Queue("worker"), []string{"kept"})
}

func TestRedisOutOfMemory(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{Config: []string{"maxmemory 16mb"}})
	b := onRedis(t, server.URI(), broker.Options{})
	b.Connect("worker", nil).Subscribe("jobs").Leave()
	used := func() int { n, _ := strconv.Atoi(server.Info("used_memory")); return n }

	var payloads []string
	for i := range 400 {
		payloads = append(payloads, strings.Repeat(Payload(i), 600))
	}
	var acknowledged atomic.Int64
	publisher := b.Connect("boss", nil)
	go func() {
		for _, payload := range payloads {
			_, _ = publisher.Write((&packet.Publish{QoS: 1, ID: 1, Topic: []byte("jobs"), Payload: []byte(payload)}).Append(nil, packet.V311))
			if _, err := io.ReadFull(publisher, make([]byte, 4)); err != nil {
				return
			}
			acknowledged.Add(1)
		}
	}()
	await(t, "the publisher to wait", func() bool { return b.Status().PublisherWaits > 0 && acknowledged.Load() > 50 })
	if used() > 16<<20 {
		t.Errorf("Redis has %d bytes after %d messages", used(), acknowledged.Load())
	}

	// Now it is over its limit, as if others had filled it.
	server.Do("CONFIG", "SET", "maxmemory", used()-1<<20)
	awaitMetrics(t, b, "accepting_writes 0")
	server.Do("CONFIG", "SET", "maxmemory", used()-1<<20)
	wantPayloads(t, b.Connect("worker", nil).Drain(len(payloads)), payloads)
	awaitMetrics(t, b, "accepting_writes 1")
	Must(t, b.Close())
}

func TestRestoreIntoRedis(t *testing.T) {
	t.Parallel()
	source := Start(t, vfs.NewMem())
	source.Connect("worker", nil).Subscribe("jobs").Leave()
	payloads := slices.Repeat([]string{strings.Repeat("x", 100_000)}, 50)
	source.Connect("boss", nil).Publish("jobs", payloads...)
	var file bytes.Buffer
	Must(t, source.Backup(t.Context(), &file, func(int64) {}))
	server := redistest.Start(t, redistest.Options{})
	at, err := config.ParseRedisURI(server.URI())
	Must(t, err)
	restore := func(ctx context.Context, from io.Reader) error {
		_, err := backup.RestoreRedis(ctx, at, nil, from)
		return err
	}
	half := func() io.Reader { return bytes.NewReader(file.Bytes()[:file.Len()/2]) }

	if err := restore(t.Context(), half()); !errors.Is(err, backup.ErrInvalid) || server.Do("DBSIZE") != int64(0) {
		t.Fatalf("half a backup gave %v, and left %d keys", err, server.Do("DBSIZE"))
	}
	server.Do("CONFIG", "SET", "maxmemory", "4mb")
	if err := restore(t.Context(), bytes.NewReader(file.Bytes())); err == nil || !strings.Contains(err.Error(), "too little memory") || server.Do("DBSIZE") != int64(0) {
		t.Fatalf("a small Redis gave %v, and has %d keys left", err, server.Do("DBSIZE"))
	}
	server.Do("CONFIG", "SET", "maxmemory", 0)

	// One that is half way through stands for one that was killed there.
	rest, stall := io.Pipe()
	stalled := make(chan error)
	go func() {
		stalled <- restore(t.Context(), io.MultiReader(half(), rest, iotest.ErrReader(io.ErrClosedPipe)))
	}()
	_, _ = stall.Write(nil)
	if _, err := tryRedis(t, server.URI(), smallUnits); err == nil || !strings.Contains(err.Error(), "has not finished") {
		t.Fatalf("a broker started on half a restore, with error %v", err)
	}
	Must(t, restore(t.Context(), &file))
	if stall.Close(); <-stalled == nil {
		t.Error("the first restore succeeded")
	}
	wantPayloads(t, onRedis(t, server.URI(), smallUnits).Queue("worker"), payloads)
}
