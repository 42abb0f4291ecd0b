package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// cloggable is for a script that calls clog.
var cloggable = both.with("queues.memory_limit=256Ki", "limits.max_inflight=1")

// sized returns a QoS 1 message with a payload of a size.
func sized(topic string, size int) msg {
	return message(topic, strings.Repeat("x", size), 1)
}

// clog makes every QoS 1 or 2 publish to "full" wait, until unclog is called.
// The queue is a clean session's, so it is in memory and ends with its connection.
func (w *world) clog() (unclog func()) {
	w.Helper()
	slow := w.subscriber("slow", "full", 1)
	w.connect("filler").publish(message("full", "in flight", 1), sized("full", memoryLimit-16<<10))
	return slow.drop
}

// The PUBREL frees the packet id, which must not make the repeat a new message.
func TestPubrelPassesAWaitingRepeat(t *testing.T) {
	for _, kind := range sessionKinds {
		t.Run(kind.name, func(t *testing.T) {
			cloggable.timed().run(t, func(w *world) {
				sub, pub := w.subscriber("sub", "a", 2, kind.option), w.connect("pub", kind.option)
				unclog := w.clog()
				one, two := message("a", "one", 2), message("a", "two", 2)
				pub.acked(packet.PUBREC, pub.post(one.withID(7)))
				sub.take(one)

				waiting := pub.post(message("full", "x", 1))
				pub.send(pub.packet(one.withID(7).again()), ack(packet.PUBREL, 7))
				pub.gather()
				equal(w, "the count of waits", w.status().PublisherWaits, 1)
				unclog()
				sub.quiet()
				pub.acked(packet.PUBREC, 7)
				pub.acked(packet.PUBCOMP, 7)
				pub.acked(packet.PUBACK, waiting)

				pub.publish(two.withID(7))
				sub.take(two)
				sub.quiet()
			})
		})
	}
}

func TestWaitingPublishIsNotYetRetained(t *testing.T) {
	cloggable.timed().run(t, func(w *world) {
		unclog, pub := w.clog(), w.connect("pub")
		first, behind := message("full", "x", 2), message("a", "x", 2)
		ids := []uint16{pub.post(first.retained()), pub.post(behind.retained())}
		pub.quiet()
		early := w.subscriber("early", "+", 2, persistent)
		early.quiet()

		unclog()
		for _, id := range ids {
			pub.acked(packet.PUBREC, id)
		}
		early.take(first, behind)
		early.quiet()
		w.subscriber("late", "+", 2).take(behind.retained(), first.retained())
	})
}

func TestAbandonedPublishIsNotRetained(t *testing.T) {
	cloggable.timed().run(t, func(w *world) {
		sub, pub, old := w.subscriber("sub", "a", 1), w.connect("pub"), message("a", "old", 1)
		pub.publish(old.retained())
		sub.take(old)
		unclog := w.clog()
		pub.post(message("full", "x", 1).retained())
		pub.post(message("a", "new", 1).retained())
		pub.quiet()
		pub.drop()
		w.dropped("publisher_left", 2)

		unclog()
		sub.quiet()
		late := w.subscriber("late", "+", 1)
		late.take(old.retained())
		late.quiet()
	})
}

func TestResumedReplaySkipsWhatWasQueued(t *testing.T) {
	script := func(interrupt func(*world)) func(*world) {
		return func(w *world) {
			var all []msg
			for i := range 50 {
				all = append(all, sized(fmt.Sprint("r/", i), 4<<10).retained())
			}
			pub := w.connect("pub")
			pub.publish(all...)
			sub := w.subscriber("sub", "r/#", 2, persistent)
			if sub.gather(); len(sub.deliveries) == len(all) {
				w.Fatal("the replay ended before it could be interrupted")
			}
			sub.drop()
			all = append(all, message("r/last", "x", 2).retained())
			pub.publish(all[len(all)-1])
			interrupt(w)

			sub = w.resume("sub")
			copies := map[string]int{}
			for range all {
				m := sub.delivery()
				copies[m.topic]++
				sub.complete(m)
			}
			if w.cluster != nil { // which cannot tell that it is newer than the subscription, and has replayed it too
				sub.take(message("r/last", "x", 2))
			}
			sub.quiet()
			for _, m := range all {
				equal(w, "the number of copies of "+m.topic, copies[m.topic], 1)
			}
		}
	}
	t.Run("reconnect", func(t *testing.T) { both.timed().run(t, script(func(*world) {})) })
	t.Run("restart", func(t *testing.T) { mqtt5.restarting().timed().run(t, script((*world).restart)) })
}

func TestFilterRepeatedInOneSubscribe(t *testing.T) {
	mqtt5.with("limits.max_subscriptions=2").run(t, func(w *world) {
		pub, kept, live := w.connect("pub"), message("a", "kept", 2).retained(), message("a", "live", 2)
		pub.publish(kept)
		mostLogged := uint64(1000)
		if w.cluster != nil {
			mostLogged = 3000 // a node's log also takes what Raft writes meanwhile
		}
		for _, kind := range sessionKinds {
			sub := w.connect(kind.name, kind.option)
			subs := slices.Repeat([]packet.Subscription{subscription("a", 2)}, 1000)
			subs = append(subs, subscription("b", 0), subscription("a", 1|packet.RetainedNever))
			logged := w.status().LoggedBytes
			sub.answered(sub.request(nil, subs...), append(slices.Repeat([]packet.Code{2}, 1000), 0, 1)...)
			if grown := w.status().LoggedBytes - logged; grown > mostLogged {
				w.Fatalf("two subscriptions took %d bytes of log", grown)
			}

			// The last options hold, but the first are owed their retained message.
			sub.take(kept.at(1))
			pub.publish(live)
			sub.take(live.at(1))
			sub.quiet()
			sub.leave()
		}
	})
}

func TestPausedPublisherThatClosesIsNoticed(t *testing.T) {
	// With so little room it is paused early, and its FIN is not stuck behind a
	// full socket buffer.
	cloggable.with("limits.max_partial_bytes=64Ki").only("epoll").run(t, func(w *world) {
		w.clog()
		last := message("wills", "x", 0)
		watcher, pub := w.subscriber("watcher", "wills", 0), w.connect("pub", will(last))
		encoded, _ := pub.burst(series("full", 1, 24, 2<<10))
		pub.write(encoded)
		w.await("the pause", func(s admin.Status) bool { return s.PartialBytes > 32<<10 })

		w.must(pub.socket.Close())
		watcher.take(last)
		w.await("the room to be freed", func(s admin.Status) bool { return s.PartialBytes == 0 })
	})
}

func TestEndOfACleanSessionCountsItsDeliveries(t *testing.T) {
	both.with("limits.max_inflight=3").run(t, func(w *world) {
		sub := w.subscriber("sub", "a", 2)
		taken, released := message("a", "taken", 1), message("a", "released", 2)
		unanswered, queued := []msg{message("a", "unanswered", 1), message("a", "unanswered", 2)}, message("a", "queued", 1)
		w.connect("pub").publish(taken, released, unanswered[0], unanswered[1], queued)
		sub.take(taken)
		sub.release(sub.receive(released)) // its PUBREC says that it arrived
		for _, m := range unanswered {
			sub.receive(m)
		}
		sub.drop()
		w.dropped("session_ended", len(unanswered)+1)
	})
}
