package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const memoryLimit = 256 << 10

// tight has queues that fill soon: by memory, or where stored ones are on disk,
// by a limit of about the same size.
var tight = func() suite {
	s := both.with("queues.memory_limit=256Ki").timed()
	for i, setup := range s.setups {
		if !slices.Equal(setup.settings, inMemory) {
			s.setups[i].settings = slices.Concat(setup.settings, []string{"queues.max_bytes=200Ki"})
		}
	}
	return s
}()

// flood is a publisher that has sent more than a queue can hold.
type flood struct {
	*client
	all     []msg
	ids     []uint16
	written <-chan struct{}
}

// modest is a flood that the broker reads to its end, and vast one that it cannot.
func modest(topic string) []msg { return series(topic, 1, 100, 4<<10) }
func vast(topic string) []msg   { return series(topic, 1, 100, 20<<10) }

// flood publishes one at a time until a message has to wait, and then the rest at once.
func (c *client) flood(all []msg) *flood {
	c.w.Helper()
	for i, m := range all {
		id := c.post(m)
		for len(c.replies) == 0 && c.read(100*time.Millisecond) == nil {
			continue
		}
		if len(c.replies) > 0 {
			c.acked(packet.PUBACK, id)
			continue
		}
		if s := c.w.status(); s.PublisherWaits == 0 || s.QueueBytes > memoryLimit || i*len(m.payload) < memoryLimit/2 {
			c.fatalf("message %d waits, and the broker has %+v", i, s)
		}
		encoded, ids := c.burst(all[i+1:])
		return &flood{client: c, all: all, ids: append([]uint16{id}, ids...), written: c.pour(encoded)}
	}
	c.fatalf("no message had to wait")
	return nil
}

func (f *flood) finishes() {
	f.w.Helper()
	for _, id := range f.ids {
		f.acked(packet.PUBACK, id)
	}
}

func TestFullQueueHoldsBackOnlyItsPublishers(t *testing.T) {
	for name, join := range map[string]func(*world) *client{
		"clean":      func(w *world) *client { return w.subscriber("slow", "full", 1) },
		"persistent": func(w *world) *client { return w.subscriber("slow", "full", 1, persistent) },
		"shared":     func(w *world) *client { return w.subscriber("slow", "$share/g/full", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			tight.with("limits.max_inflight=4").run(t, func(w *world) {
				slow, pub := join(w), w.subscriber("pub", "back", 2, persistent)
				begun := pub.post(message("elsewhere", "x", 2))
				pub.acked(packet.PUBREC, begun)
				f := pub.flood(modest("full"))
				<-f.written

				other := w.subscriber("other", "free", 1, persistent)
				for _, m := range series("free", 1, 20, 4<<10) {
					other.publish(m)
					other.take(m)
				}

				pub.ping()
				pub.send(ack(packet.PUBREL, begun))
				pub.acked(packet.PUBCOMP, begun)
				back := series("back", 2, 10, 0) // more than fit without its acknowledgements
				other.publish(back...)
				pub.take(back...)
				pub.quiet()

				slow.take(f.all...)
				f.finishes()
				slow.quiet()
				w.emptied()
				for reason, n := range w.status().Dropped {
					equal(w, "the count of drops for "+reason, n, 0)
				}
			})
		})
	}
}

func TestOfflineQueueHoldsBackItsPublishers(t *testing.T) {
	tight.with("queues.stall_timeout=1s").run(t, func(w *world) {
		w.subscriber("away", "full", 1, persistent).leave()
		f := w.connect("pub").flood(vast("full"))
		w.sleep(2 * time.Second)
		f.quiet()
		w.resume("away").take(f.all...)
		f.finishes()
	})
}

// Messages on their way to the log must count too, however many publishers there are.
func TestBurstsStayNearTheMemoryLimit(t *testing.T) {
	mqtt311.with("queues.memory_limit=2Mi").only("memory").runPrepared(t, withGate, func(w *world) {
		w.subscriber("slow", "full", 1, persistent)
		w.gate.shut()
		for i := range 40 {
			pub := w.connect(fmt.Sprint(i))
			pub.post(message("full", "x", 1)) // the rest gather behind its commit
			pub.ping()
			encoded, _ := pub.burst(series("full", 1, 100, 1<<10))
			pub.pour(encoded)
			w.sleep(time.Millisecond)
		}
		w.gate.open()
		w.sleep(time.Second)
		if used := w.status().QueueBytes; used < 1<<20 || used > 2<<20+256<<10 {
			w.Fatalf("queues hold %d bytes", used)
		}
	})
}

func TestWaitingDoesNotCountAgainstKeepAlive(t *testing.T) {
	tight.run(t, func(w *world) {
		slow := w.subscriber("slow", "full", 1, persistent)
		f := w.connect("pub", keepAlive(1)).flood(vast("full"))
		w.sleep(4 * time.Second)
		select {
		case <-f.written:
			w.Fatal("the broker read all of the flood")
		default:
		}
		f.quiet()
		slow.take(f.all...)
		f.finishes()
		f.disconnected(packet.KeepAliveTimeout) // the silence is now its own
	})
}

func TestPublisherLeavesWhileWaiting(t *testing.T) {
	tight.run(t, func(w *world) {
		w.subscriber("away", "full", 1, persistent).leave()
		f := w.connect("pub").flood(modest("full"))
		<-f.written
		f.drop()
		w.dropped("publisher_left", len(f.ids))
		lasting := w.connect("lasting", persistent) // will send its own again
		lasting.post(f.all[0])
		lasting.quiet()
		lasting.drop()
		w.dropped("publisher_left", len(f.ids))

		away := w.resume("away")
		away.take(f.all[:len(f.all)-len(f.ids)]...)
		away.quiet()
		w.emptied()
	})
}

func TestStalledSubscriberIsDisconnected(t *testing.T) {
	tight.with("queues.stall_timeout=2s", "limits.max_inflight=4").run(t, func(w *world) {
		idle, stalled := w.subscriber("idle", "quiet", 1), w.subscriber("stalled", "full", 1)
		pub := w.connect("pub")
		pub.publish(series("quiet", 1, 10, 0)...)
		began := time.Now()
		f := pub.flood(modest("full"))
		stalled.ping() // which is not taking anything

		stalled.disconnected(packet.QuotaExceeded)
		equal(w, "the stall allowed", time.Since(began).Truncate(time.Second), 2*time.Second)
		f.finishes()
		idle.ping() // it takes nothing either, but holds nobody back
		equal(w, "the count of stalls", w.status().StallDisconnects, 1)
	})
}

func TestStalledSessionKeepsItsMessages(t *testing.T) {
	tight.with("queues.stall_timeout=1s").run(t, func(w *world) {
		w.subscriber("deaf", "full", 1, persistent) // it does not even read
		f := w.connect("pub").flood(vast("full"))
		w.await("a stall", func(s admin.Status) bool { return s.StallDisconnects == 1 && s.Connected == 1 })

		deaf := w.resume("deaf")
		for _, want := range f.all {
			got := deaf.delivery()
			equal(w, "the next message", got.payload == want.payload, true)
			deaf.complete(got)
		}
		f.finishes()
	})
}

func TestSlowSubscriberIsNotStalled(t *testing.T) {
	tight.with("queues.stall_timeout=1s", "limits.max_inflight=4").run(t, func(w *world) {
		slow := w.subscriber("slow", "full", 1)
		f := w.connect("pub").flood(modest("full"))
		for _, m := range f.all[:6] {
			slow.take(m)
			w.sleep(700 * time.Millisecond)
		}
		slow.take(f.all[6:]...)
		f.finishes()
	})
}

// Both subscribers take from a backlog of about a thousand, at the default time-out.
func TestProgressIsAShareOfTheBacklog(t *testing.T) {
	for _, kind := range sessionKinds {
		for _, row := range []struct {
			every  time.Duration
			stalls uint64
		}{{15 * time.Second, 1}, {time.Second, 0}} {
			t.Run(fmt.Sprint(kind.name, "/", row.every), func(t *testing.T) {
				mqtt5.with("queues.max_messages=1000", "limits.max_inflight=4").only("memory").timed().run(t, func(w *world) {
					slow, pub := w.subscriber("slow", "#", 1, kind.option), w.connect("pub")
					all := series("a", 1, 1200, 0)
					pub.publish(all[:1000]...)
					encoded, ids := pub.burst(all[1000:])
					<-pub.pour(encoded)
					began, taken := time.Now(), 0
					for w.status().StallDisconnects == 0 && time.Since(began) < 130*time.Second {
						slow.take(all[taken])
						taken++
						w.sleep(row.every)
					}
					equal(w, "the count of stalls", w.status().StallDisconnects, row.stalls)
					switch {
					case row.stalls == 0:
						slow.take(all[taken:]...)
					case time.Since(began) > 76*time.Second:
						w.Fatalf("it was judged after %v", time.Since(began))
					case kind.name != "clean":
						return // its queue outlasts it
					}
					for _, id := range ids {
						equal(w, "the next acknowledgement", reply[*packet.Ack](pub).ID, id)
					}
				})
			})
		}
	}
}

func TestClientBlockingItselfIsDisconnected(t *testing.T) {
	for name, row := range map[string]struct {
		filter  string
		session option
		stall   string
	}{
		"clean":      {"loop", clean, "1h"},
		"persistent": {"loop", persistent, "1h"},
		"shared":     {"$share/g/loop", clean, "2s"}, // another member might yet drain it
	} {
		t.Run(name, func(t *testing.T) {
			tight.with("limits.max_inflight=4", "queues.stall_timeout="+row.stall).run(t, func(w *world) {
				c := w.subscriber("c", row.filter, 1, row.session)
				c.flood(vast("loop"))
				w.await("its end", func(s admin.Status) bool { return s.Connected == 0 })

				// Messages for a queue that ends with it need wait no longer.
				c.gather()
				c.replies = slices.DeleteFunc(c.replies, func(p packet.Packet) bool { _, ok := p.(*packet.Ack); return ok })
				c.disconnected(packet.QuotaExceeded)
			})
		})
	}
}

func TestClientMayFeedItself(t *testing.T) {
	tight.with("limits.max_inflight=4").run(t, func(w *world) {
		c := w.subscriber("c", "loop", 1, persistent)
		f := c.flood(modest("loop"))
		w.sleep(2 * time.Second)
		c.take(f.all...)
		f.finishes()
	})
}

func TestQoS0IsDroppedForASlowSubscriber(t *testing.T) {
	tight.run(t, func(w *world) {
		deaf, keen, pub := w.subscriber("deaf", "a", 0), w.subscriber("keen", "a", 0), w.connect("pub")
		all := series("a", 0, 200, 4<<10)
		for _, m := range all {
			pub.publish(m)
			keen.take(m)
		}
		s := w.status()
		if s.Dropped["slow_subscriber"] == 0 || s.PublisherWaits > 0 || s.QueueBytes > memoryLimit/8 {
			w.Fatalf("want drops, no waits and little memory: %+v", s)
		}
		// Room can come back, as when its writer gets to run, so the drops need not be the last.
		rest := all
		for range len(all) - int(s.Dropped["slow_subscriber"]) {
			got := deaf.delivery()
			at := slices.IndexFunc(rest, func(m msg) bool { return m.payload == got.payload })
			if at < 0 {
				w.Fatalf("%v is repeated, or out of order", got)
			}
			rest = rest[at+1:]
		}
		deaf.quiet()
	})
}

func TestWillsCannotOverflowMemory(t *testing.T) {
	tight.only("memory", "cluster-memory").run(t, func(w *world) {
		w.subscriber("away", "wills", 1, persistent).leave()
		all := series("wills", 1, 12, 32<<10)
		for _, m := range all {
			w.connect("c", will(m)).drop()
		}
		w.connect("c") // it is let in after the last will
		s := w.status()
		if s.Dropped["will_queue_full"] == 0 || s.QueueBytes > memoryLimit+33<<10 {
			w.Fatalf("want drops, and at most one will past the limit: %+v", s)
		}
		away := w.resume("away")
		away.take(all[:len(all)-int(s.Dropped["will_queue_full"])]...)
		away.quiet()
	})
}
