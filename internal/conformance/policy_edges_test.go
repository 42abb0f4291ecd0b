package conformance

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func TestGroupKeepsItsOwnMaxAge(t *testing.T) {
	mqtt5.timed().runPrepared(t, withQueues("{max_age: 1s, policies: [{client_id: '$share/*', max_age: none}]}"), func(w *world) {
		w.subscriber("member", "$share/g/a", 1, persistent).leave()
		all := series("a", 1, 10, 0)
		w.connect("pub").publish(all...)
		w.sleep(4 * time.Second)
		w.resume("member").take(all...)
	})
}

func TestLimitsCountWhatIsInFlight(t *testing.T) {
	for name, session := range map[string]option{"clean": clean, "persistent": persistent} {
		t.Run(name, func(t *testing.T) {
			mqtt5.with("queues.max_messages=10", "queues.when_full=drop-newest").run(t, func(w *world) {
				c, all := w.subscriber("c", "a", 1, session), hundred(1)
				w.connect("pub").publish(all...)
				w.dropped("drop_newest", 90)
				c.take(all[:10]...)
			})
		})
	}
}

func TestAllWhoStallAtALimitAreEndedTogether(t *testing.T) {
	mqtt5.with("queues.max_messages=2", "queues.stall_timeout=1s").timed().run(t, func(w *world) {
		for i := range 4 {
			w.subscriber(fmt.Sprint(i), "a", 1)
		}
		began := time.Now()
		w.connect("pub").publish(series("a", 1, 3, 0)...)
		equal(w, "the wait", time.Since(began).Truncate(time.Second), time.Second)
		equal(w, "the count of stalls", w.status().StallDisconnects, 4)
	})
}

func TestRetainedPublishesKeepToALimit(t *testing.T) {
	mqtt5.with("queues.max_messages=10").only("durable").runPrepared(t, withGate, func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		var publishers []*client
		for i := range 10 {
			publishers = append(publishers, w.connect(fmt.Sprint(i)))
		}
		w.gate.shut()
		for _, pub := range publishers {
			for _, m := range series("a", 1, 10, 0) {
				pub.post(m.retained())
			}
			w.sleep(time.Millisecond)
		}
		w.gate.open()
		w.sleep(time.Second)
		equal(w, "the depth", w.status().Queued, 10)
	})
}

func TestQoS0OfAStoredSessionKeepsToItsLimit(t *testing.T) {
	mqtt5.with("queues.max_messages=10", "queues.when_full=drop-oldest").only("durable", "cluster").run(t, func(w *world) {
		w.subscriber("deaf", "a", 0, persistent)
		pub := w.connect("pub")
		pub.publish(series("a", 0, 3000, 1000)...)
		pub.sync()
		page, _, err := w.broker.Queues(context.Background(), inspect.QueueQuery{Limit: 1})
		w.must(err)
		equal(w, "the depth", page[0].Messages, 10)
		n, err := w.broker.Purge(context.Background(), "deaf")
		w.must(err)
		equal(w, "the count purged", n, 10)
	})
}

func TestDropOldestDoesNotGrowAsMessagesShrink(t *testing.T) {
	mqtt5.only("memory", "cluster-memory").runPrepared(t, withQueues("{memory_limit: 1Mi, when_full: drop-oldest}"), func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		pub := w.connect("pub")
		for _, m := range series("a", 1, 120, 10_000) {
			pub.publish(m)
		}
		pub.publish(series("a", 1, 10_000, 8)...)
		if s := w.status(); s.QueueBytes >= 1<<20 || s.Dropped["drop_newest"] > 0 {
			w.Fatalf("want room, and only the oldest dropped: %+v", s)
		}
	})
}

func TestStalledReadersOfABacklogLeaveRoom(t *testing.T) {
	mqtt5.with("queues.memory_limit=4Mi", "queues.stall_timeout=1h").only("durable", "cluster").run(t, func(w *world) {
		for i := range 20 {
			w.subscriber(fmt.Sprint(i), "large", 1, persistent).leave()
		}
		w.subscriber("keen", "a", 1, persistent).leave()
		m := sized("a", 40<<10)
		w.connect("pub").publish(sized("large", 1<<20), m)
		for i := range 20 {
			w.resume(fmt.Sprint(i))
		}
		w.await("a large read", func(s admin.Status) bool { return s.QueueBytes > 1<<20 })
		w.sleep(time.Second)
		if used := w.status().QueueBytes; used > 4<<20 {
			w.Fatalf("queues hold %d bytes", used)
		}
		w.resume("keen").take(m)
	})
}

func TestStopsWhileABackupWaitsForRoom(t *testing.T) {
	var full atomic.Bool
	refused := make(chan struct{}, 1)
	mqtt5.with("admin.address=127.0.0.1:0", "admin.token=0123456789abcdef").only("goroutine").runPrepared(t, func(w *world) {
		w.diskFaults = errorfs.InjectorFunc(func(op errorfs.Op) error {
			if !full.Load() || op.Kind != errorfs.OpFileWrite || !strings.Contains(op.Path, "/kv/") {
				return nil
			}
			select {
			case refused <- struct{}{}:
			default:
			}
			return syscall.ENOSPC
		})
	}, func(w *world) {
		w.connect("c", persistent).leave()
		full.Store(true)
		conn, err := net.Dial("tcp", w.broker.AdminAddr().String())
		w.must(err)
		defer conn.Close()
		_, err = conn.Write([]byte("GET /api/v1/backup HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer 0123456789abcdef\r\n\r\n"))
		w.must(err)
		<-refused
		release := time.AfterFunc(patience, func() { full.Store(false) })
		if err := w.close(); !release.Stop() || err == nil {
			w.Fatalf("want a stop that reports the full disk and does not wait for room: %v", err)
		}
		full.Store(false)
		w.start()
		w.hail("c", persistent).accepted(true)
	})
}
