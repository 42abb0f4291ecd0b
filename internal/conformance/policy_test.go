package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// limits are two ways to say that a queue holds ten of the messages of hundred.
var limits = []string{"queues.max_messages=10", "queues.max_bytes=1000"}

func hundred(qos byte) []msg { return series("a", qos, 100, 99) }

func eachLimit(t *testing.T, s suite, script func(*world)) {
	for _, limit := range limits {
		t.Run(limit, func(t *testing.T) { s.with(limit).run(t, script) })
	}
}

func TestFullQueueDrops(t *testing.T) {
	all := hundred(1)
	for policy, row := range map[string]struct {
		reason string
		kept   []msg
	}{"drop-newest": {"drop_newest", all[:10]}, "drop-oldest": {"drop_oldest", all[90:]}} {
		for _, filter := range []string{"a", "$share/g/a"} {
			t.Run(policy+" "+filter, func(t *testing.T) {
				eachLimit(t, mqtt5.with("queues.when_full="+policy).timed(), func(w *world) {
					w.subscriber("away", filter, 1, persistent).leave()
					// In a cluster the limit is exact only if no commit lies between them. A stream's
					// first read is short, so it is given something else.
					w.connect("pub").publish(append(series("other", 1, 1, 1<<10), all...)...)
					w.dropped(row.reason, 90)
					equal(w, "the count of waits", w.status().PublisherWaits, 0)
					away := w.resume("away")
					away.take(row.kept...)
					away.quiet()
				})
			})
		}
	}
}

func TestDropOldestSparesWhatIsInFlight(t *testing.T) {
	for name, session := range map[string]option{"clean": clean, "persistent": persistent} {
		t.Run(name, func(t *testing.T) {
			both.with("queues.when_full=drop-oldest", "queues.max_messages=10").run(t, func(w *world) {
				slow, all := w.subscriber("slow", "a", 1, session), hundred(1)
				w.connect("pub").publish(all...)
				w.dropped("drop_oldest", 90)
				slow.take(slices.Concat(all[:5], all[95:])...)
				slow.quiet()
			})
		})
	}
}

func TestDropsSurviveARestart(t *testing.T) {
	mqtt311.restarting().with("queues.when_full=drop-oldest", "queues.max_messages=10").run(t, func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		all := hundred(1)
		w.connect("pub").publish(all[:50]...)
		w.restart()
		w.connect("pub").publish(all[50:55]...)
		away := w.resume("away")
		away.take(all[45:55]...)
		away.quiet()
	})
}

func TestFullQueueRejects(t *testing.T) {
	eachLimit(t, both.with("queues.when_full=reject"), func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		other, pub, all := w.subscriber("other", "a", 0), w.connect("pub"), hundred(1)
		pub.publish(all[:10]...)
		id := pub.post(all[10])
		if w.v5() {
			equal(w, "the reason code", pub.answer(packet.PUBACK, id).Code, packet.QuotaExceeded)
		} else {
			pub.closed()
		}
		w.dropped("rejected", 1)

		w.resume("away").take(all[:10]...)
		w.emptied()
		w.converge()
		w.connect("pub").publish(all[11])
		for _, m := range append(all[:10:10], all[11]) { // what was rejected reached nobody
			other.take(m.at(0))
		}
	})
}

func TestLimitHoldsBackExactly(t *testing.T) {
	eachLimit(t, both.timed(), func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		pub, all := w.connect("pub"), hundred(1)
		encoded, ids := pub.burst(all)
		pub.write(encoded)
		for _, id := range ids[:10] {
			pub.acked(packet.PUBACK, id)
		}
		pub.quiet()
		equal(w, "the depth", w.status().Queued, 10)
		w.resume("away").take(all...)
		for _, id := range ids[10:] {
			pub.acked(packet.PUBACK, id)
		}
	})
}

// withQueues sets the queues from YAML, since policies have no flag.
func withQueues(yaml string) func(*world) {
	return func(w *world) {
		file := filepath.Join(w.TempDir(), "holdfast.yaml")
		w.must(os.WriteFile(file, []byte("queues: "+yaml), 0o600))
		loaded, err := config.Load(config.Sources{File: file})
		w.must(err)
		w.config.Queues = loaded.Queues
	}
}

func TestPolicyGoesByClientID(t *testing.T) {
	mqtt311.runPrepared(t, withQueues(`{max_messages: 3, when_full: drop-newest, policies: [
		{client_id: 'gauge-*', when_full: drop-oldest}, {client_id: '*log', max_messages: none}]}`), func(w *world) {
		all := hundred(1)
		kept := map[string][]msg{"other": all[:3], "gauge-log": all[97:], "site/log": all}
		for id := range kept {
			w.subscriber(id, "a", 1, persistent).leave()
		}
		w.connect("pub").publish(all...)
		for id, want := range kept {
			c := w.resume(id)
			c.take(want...)
			c.quiet()
		}
	})
}

func TestQoS0IsKeptOnRequest(t *testing.T) {
	both.restarting().with("queues.keep_qos0=true", "queues.max_messages=10").run(t, func(w *world) {
		w.subscriber("away", "a", 0, persistent).leave()
		pub, all := w.connect("pub"), hundred(0)
		pub.publish(all...)
		pub.sync()
		w.dropped("slow_subscriber", 90) // it never holds a publisher back
		w.restart()
		away := w.resume("away")
		away.take(all[:10]...)
		away.quiet()
		w.emptied()
	})
}

func TestOldMessagesGoWithNobodyConnected(t *testing.T) {
	for name, row := range map[string]struct {
		setting string
		props   packet.Props
	}{"max_age": {"queues.max_age=4s", nil}, "expiry": {"queues.max_age=none", number(packet.MessageExpiry, 4)}} {
		t.Run(name, func(t *testing.T) {
			mqtt5.with(row.setting).timed().run(t, func(w *world) {
				w.subscriber("away", "a", 1, persistent).leave()
				w.subscriber("member", "$share/g/a", 1, persistent).leave()
				pub := w.connect("pub")
				for range 50 {
					var burst []msg
					for _, m := range hundred(1) {
						burst = append(burst, m.with(row.props))
					}
					pub.publish(burst...)
				}
				w.sleep(3 * time.Second)
				fresh := message("a", "fresh", 1)
				pub.publish(fresh)
				w.sleep(10 * time.Millisecond) // a write window acknowledges first
				equal(w, "the depth before they are due", w.status().Queued, 10_002)
				w.dropped("expired", 10_000)
				w.resume("away").take(fresh)
			})
		})
	}
}

func TestExpiredRetainedMessagesAreRemoved(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		pub := w.connect("pub")
		for i := range 600 {
			pub.publish(message(fmt.Sprint(i), "x", 1).retained().with(number(packet.MessageExpiry, uint32(30+i%2*1000))))
		}
		w.sleep(31 * time.Second)
		w.await("half to go", func(s admin.Status) bool { return s.Retained == 300 })
	})
}

func TestSessionExpiryIsCapped(t *testing.T) {
	both.with("sessions.max_expiry=5s").timed().run(t, func(w *world) {
		c := w.hail("c", persistent)
		if ack := reply[*packet.Connack](c); w.v5() {
			equal(w, "the expiry granted", ack.Props.Int(packet.SessionExpiry, 0), 5)
		}
		c.leave()
		w.sleep(4 * time.Second)
		w.resume("c").leave()
		w.sleep(6 * time.Second)
		equal(w, "the count of sessions", w.status().Sessions, 0)
	})
}

func TestCapOnExpiryCoversOlderSessions(t *testing.T) {
	mqtt311.restarting().timed().run(t, func(w *world) {
		w.connect("c", persistent).leave()
		w.config.Sessions.MaxExpiry = 5 * time.Second
		w.restartAfter(6 * time.Second)
		w.hail("c", persistent).accepted(false)
	})
}

func TestBacklogComesBackFromDisk(t *testing.T) {
	for _, index := range []string{"disk", "memory"} {
		t.Run(index, func(t *testing.T) {
			mqtt5.restarting().except("cluster-memory-kill-one").with("queues.memory_limit=64Ki", "persistence.index="+index).run(t, func(w *world) {
				away := w.connect("away", persistent)
				away.subscribe("a", 2, 7)
				away.leave()
				all := slices.Concat(series("a", 1, 700, 300), series("a", 2, 3, 100<<10))
				w.connect("pub").publish(all...)
				w.config.Persistence.Index = map[string]string{"disk": "memory", "memory": "disk"}[index]
				w.restart()
				away = w.resume("away")
				for _, m := range all {
					away.take(m.with(identifiers(7)))
				}
				w.await("free memory", func(s admin.Status) bool { return s.Queued == 0 && s.QueueBytes == 0 })
			})
		})
	}
}

func TestDiskBufferTakesWhatMemoryCannot(t *testing.T) {
	for name, row := range map[string]struct {
		setups  []string
		session option
		qos     byte
	}{
		"persistent": {[]string{"memory", "cluster-memory"}, persistent, 1},
		"clean":      {[]string{"durable", "cluster"}, clean, 1},
		"QoS 0":      {[]string{"durable", "cluster"}, clean, 0},
	} {
		t.Run(name, func(t *testing.T) {
			both.with("queues.memory_limit=256Ki", "disk_buffer.max_size=8Mi", "limits.max_inflight=4").only(row.setups...).run(t, func(w *world) {
				slow, pub, all := w.subscriber("slow", "a", 1, row.session), w.connect("pub"), series("a", row.qos, 1000, 4<<10)
				pub.publish(all...)
				pub.sync()
				if s := w.status(); s.QueueBytes > memoryLimit || s.BufferBytes < 3<<20 {
					w.Fatalf("want it in the buffer: %+v", s)
				}
				slow.take(all...)
				w.await("an empty buffer", func(s admin.Status) bool { return s.BufferBytes == 0 && s.QueueBytes == 0 })
			})
		})
	}
}
