package conformance

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestStalledQoS0LeavesRoomForOthers(t *testing.T) {
	const limit = 2 << 20
	for name, row := range map[string]struct{ messages, size int }{
		"large": {1, 512 << 10}, // a write that has begun pins its payload
		"small": {300, 2 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			mqtt5.with("queues.memory_limit=2Mi").only("durable", "memory", "cluster").perNode().run(t, func(w *world) {
				w.subscriber("away", "a", 1, persistent).leave()
				pub := w.connect("pub")
				for i := range 20 {
					deaf := fmt.Sprint("deaf", i)
					w.subscriber(deaf, deaf, 0)
					pub.publish(series(deaf, 0, row.messages, row.size)...)
				}
				// They share a quarter, beyond which each may have 16 KiB.
				if s := w.status(); s.QueueBytes > limit/2 || s.Dropped["slow_subscriber"] == 0 {
					w.Fatalf("want drops, and half of the memory free: %+v", s)
				}

				m := message("a", "x", 1)
				pub.publish(m)
				equal(w, "the count of waits", w.status().PublisherWaits, 0)
				w.resume("away").take(m)
			})
		})
	}
}

func TestWaitingPublishesLeaveRoomForHalfReadPackets(t *testing.T) {
	cloggable.with("limits.max_partial_bytes=256Ki").timed().perNode().run(t, func(w *world) {
		unclog := w.clog()
		var waiting []*client
		for i := range 16 {
			pub := w.connect(fmt.Sprint("pub", i))
			pub.post(sized("full", 20<<10).withID(7))
			pub.quiet()
			waiting = append(waiting, pub)
		}
		w.connect("other").publish(sized("elsewhere", 100<<10))
		equal(w, "waiting publishes being over the limit", w.status().PartialBytes > 256<<10, true)

		unclog()
		for _, pub := range waiting {
			pub.acked(packet.PUBACK, 7)
		}
		w.emptied()
	})
}

func TestLargeWaitingPublishesAreBounded(t *testing.T) {
	cloggable.with("limits.max_partial_bytes=256Ki").timed().perNode().run(t, func(w *world) {
		unclog, m := w.clog(), sized("full", 100<<10).withID(7)
		waiting := []*client{w.connect("first"), w.connect("second")}
		for _, pub := range waiting {
			pub.post(m)
			pub.quiet()
		}
		third := w.connect("third")
		third.post(m)
		third.disconnected(packet.QuotaExceeded)
		equal(w, "waiting publishes being within the limit", w.status().PartialBytes <= 256<<10, true)

		unclog()
		for _, pub := range waiting {
			pub.acked(packet.PUBACK, 7)
		}
		w.emptied()
	})
}

func TestMembersOwnBacklogDoesNotBlockItsGroup(t *testing.T) {
	cloggable.only("memory", "cluster-memory").run(t, func(w *world) {
		busy := w.subscriber("busy", "$share/g/jobs", 1, persistent)
		busy.subscribe("own", 1)
		pub, first := w.connect("pub"), message("jobs", "first", 1)
		pub.publish(first)
		busy.receive(first) // so that it is lent no other
		w.connect("filler").flood(modest("own"))

		idle := w.subscriber("idle", "$share/g/jobs", 1, persistent)
		for _, job := range series("jobs", 1, 4, 8<<10) {
			pub.publish(job)
			idle.take(job)
		}
	})
}

func TestLimitProperties(t *testing.T) {
	var most packet.Props
	for range 4 {
		most = most.AddUser("k", strings.Repeat("v", 64<<10-6))
	}
	mqtt5.run(t, func(w *world) {
		equal(w, "the size of the properties", len(most), 256<<10)
		sub, pub, m := w.subscriber("sub", "a", 1), w.connect("pub"), message("a", "x", 1).with(most)
		pub.publish(m)
		sub.take(m)

		over := m.with(number(packet.PayloadFormat, 1))
		pub.post(over)
		pub.disconnected(packet.QuotaExceeded)
		w.hail("testator", will(over)).refused(packet.QuotaExceeded)
		sub.quiet()
	})
}

// This takes real time, as fake time stands still while a goroutine waits for a mutex.
func TestStalledDiskDoesNotCountAgainstKeepAlive(t *testing.T) {
	const beat, beats = 250 * time.Millisecond, 8 // longer than the 1.5 s of silence allowed
	for _, driver := range []string{"epoll", "goroutine"} {
		t.Run(driver, func(t *testing.T) {
			var armed atomic.Bool
			recovered := make(chan struct{})
			prepare := func(w *world) {
				w.diskFaults = errorfs.InjectorFunc(func(op errorfs.Op) error {
					if op.Kind == errorfs.OpFileWrite && strings.HasPrefix(op.Path, "/data/log/") && armed.Swap(false) {
						<-recovered
					}
					return nil
				})
			}
			mqtt5.only(driver).runPrepared(t, prepare, func(w *world) {
				w.subscriber("away", "a", 1, persistent).leave()
				clients := []*client{w.connect("one", keepAlive(1)), w.connect("two", keepAlive(1))}
				func() {
					defer close(recovered)
					armed.Store(true)
					for id := range uint16(beats) {
						for _, c := range clients {
							c.post(message("a", "x", 1).withID(1 + id))
						}
						time.Sleep(beat)
					}
					equal(w, "a write having stalled", !armed.Load(), true)
				}()
				for _, c := range clients {
					for id := range uint16(beats) {
						c.acked(packet.PUBACK, 1+id)
					}
					c.ping()
				}
			})
		})
	}
}

func TestStalledQoS0LeavesRoomForThoseWhoKeepUp(t *testing.T) {
	mqtt5.with("queues.memory_limit=2Mi").only("durable", "cluster").perNode().run(t, func(w *world) {
		pub := w.connect("pub")
		for i := range 20 {
			deaf := fmt.Sprint("deaf", i)
			w.subscriber(deaf, deaf, 0)
			pub.publish(sized(deaf, 400<<10).at(0))
		}
		w.sleep(2 * time.Minute)
		keen, m := w.subscriber("keen", "a", 0), sized("a", 40<<10).at(0)
		pub.publish(m)
		keen.take(m)
	})
}

// stallReads has a disk hold up the reads of some files, from when stall is called.
func stallReads(pathPart string) (prepare func(*world), stall, release func()) {
	var stalled atomic.Bool
	released := make(chan struct{})
	prepare = func(w *world) {
		w.diskFaults = errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileReadAt && strings.Contains(op.Path, pathPart) && stalled.Load() {
				<-released
			}
			return nil
		})
	}
	return prepare, func() { stalled.Store(true) }, sync.OnceFunc(func() { close(released) })
}

// The few clients of a script share one event loop.
func TestStalledReadOfABacklogHoldsUpNobodyElse(t *testing.T) {
	backlog := series("backlog", 1, 4000, 1)
	for what, files := range map[string]string{"entries": ".sst", "bodies": "/data/log/"} {
		for _, setup := range []string{"epoll", "goroutine"} {
			t.Run(what, func(t *testing.T) {
				prepare, stall, release := stallReads(files)
				mqtt311.with("limits.max_inflight=4000").only(setup).runPrepared(t, prepare, func(w *world) {
					defer release()
					w.subscriber("cold", "backlog", 1, persistent).leave()
					w.connect("pub").publish(backlog...)
					w.restart()

					stall()
					cold := w.hail("cold", persistent)
					if what == "bodies" {
						cold.accepted(true)
					}
					cold.quiet()
					warm, m := w.subscriber("warm", "a", 2, persistent), message("a", "x", 2)
					w.connect("pub").publish(m)
					warm.take(m)
					cleanTrafficFlows(w)
					cold.quiet()

					if release(); what == "entries" {
						cold.accepted(true)
					}
					cold.receive(backlog[0])
				})
			})
		}
	}
}
