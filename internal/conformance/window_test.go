package conformance

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const window10 = "persistence.max_queued_writes=10"

// due waits for the records that are kept back to be written.
func (w *world) due() {
	w.sleep(100 * time.Millisecond)
	w.await("an empty write window", func(s admin.Status) bool { return s.QueuedWrites == 0 })
}

func TestWindowAcknowledgesNoMoreThanItsSize(t *testing.T) {
	both.only("durable").with(window10).runPrepared(t, withGate, func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		bystander, pub, other := w.subscriber("bystander", "b", 1), w.connect("pub"), w.connect("other")
		all := series("a", 1, 12, 0)
		w.gate.shut()
		pub.publish(all[:10]...)
		id := pub.post(all[10])
		pub.quiet()
		other.publish(message("b", "flows", 1))
		bystander.take(message("b", "flows", 1))
		equal(w, "queued writes", w.status().QueuedWrites, 10)

		w.gate.open()
		pub.acked(packet.PUBACK, id)
		pub.publish(all[11])
		w.resume("away").take(all...)
	})
}

func TestWindowNeverTradesExactlyOnceOrRetained(t *testing.T) {
	both.only("durable").with(window10).runPrepared(t, withGate, func(w *world) {
		w.subscriber("sub", "a", 2, persistent)
		once, retainer := w.connect("once"), w.connect("retainer")
		w.gate.shut()
		once.post(message("a", "x", 2))
		retainer.post(message("a", "x", 1).retained())
		once.quiet()
		retainer.quiet()
	})
}

func TestPromptSubscribersNeedNoWrites(t *testing.T) {
	both.only("durable").with(window10).runPrepared(t, withGate, func(w *world) {
		first, second := w.subscriber("first", "a", 1, persistent), w.subscriber("second", "a", 1, persistent)
		pub := w.connect("pub")
		w.sleep(time.Millisecond) // for the last record of their subscriptions
		w.gate.shut()
		for _, m := range series("a", 1, 100, 0) {
			pub.publish(m)
			first.take(m)
			second.take(m)
			first.ping() // or the publisher could fill the window before any answer is read
			second.ping()
		}
		w.await("elision", func(s admin.Status) bool { return s.WritesElided == 100 && s.QueuedWrites == 0 && s.QueueBytes == 0 })
	})
}

func TestRecordIsDueWithin100ms(t *testing.T) {
	both.restarting().only("durable-kill", "checkpoints-kill").with(window10).run(t, func(w *world) {
		prompt, slow := w.subscriber("prompt", "a", 1, persistent), w.subscriber("slow", "a", 1, persistent)
		pub, all := w.connect("pub"), series("a", 1, 4, 0)
		pub.publish(all...)
		prompt.take(all...)
		slow.take(all[0])
		unanswered := slow.receive(all[1])
		slow.take(all[2])
		last := slow.receive(all[3])
		w.sleep(101 * time.Millisecond)

		w.restart()
		w.resume("slow").take(unanswered.again(), last.again())
		w.resume("prompt").quiet()
	})
}

func TestAnswerToAWrittenRecordIsStored(t *testing.T) {
	both.restarting().only("durable-kill").with(window10).run(t, func(w *world) {
		sub, m := w.subscriber("sub", "a", 1, persistent), message("a", "x", 1)
		w.connect("pub").publish(m)
		got := sub.receive(m)
		w.due()
		sub.complete(got)
		w.emptied()
		w.restart()
		w.resume("sub").quiet()
	})
}

func TestWindowChangesOnARunningBroker(t *testing.T) {
	both.only("durable").runPrepared(t, withGate, func(w *world) {
		sub, pub, all := w.subscriber("sub", "a", 1, persistent), w.connect("pub"), series("a", 1, 4, 0)
		resize := func(n int) {
			w.config.Persistence.MaxQueuedWrites = n
			if _, err := w.broker.Reload(w.config); err != nil {
				t.Fatal(err)
			}
		}
		w.gate.shut()
		ids := []uint16{pub.post(all[0])}
		pub.quiet()
		ids = append(ids, pub.post(all[1])) // it waits in the connection, behind that
		pub.quiet()
		resize(10)
		ids = append(ids, pub.post(all[2]))
		w.sleep(time.Second)
		w.gate.open()
		for _, id := range ids {
			pub.acked(packet.PUBACK, id)
		}
		sub.take(all[:3]...)

		resize(0)
		w.gate.shut()
		pub.post(all[3])
		pub.quiet()
	})
}

// Messages pass between early delivery and the stored queue in every way that timing,
// a small window and reconnections allow.
func TestWindowKeepsOrderAndIDs(t *testing.T) {
	mqtt5.only("durable", "unreliable").with(window10).run(t, func(w *world) {
		random := rand.New(rand.NewPCG(1, 2))
		sub, pub := w.subscriber("sub", "a", 1, persistent, receiveMaximum(4)), w.connect("pub")
		all := series("a", 1, 3000, 0)
		var flight []msg
		for published, received := 0, 0; received < len(all); {
			ahead := 1 + published/100%2*11 // so that the subscriber catches up, and falls behind, by turns
			switch n := random.IntN(100); {
			case n < 25 && published < len(all) && published < received+ahead:
				burst := all[published:min(published+1+random.IntN(4), len(all))]
				pub.publish(burst...)
				published += len(burst)
			case n < 60 && received < published && len(flight) < 4:
				flight, received = append(flight, sub.receive(all[received])), received+1
			case n < 96 && len(flight) > 0:
				i := random.IntN(len(flight))
				sub.complete(flight[i])
				flight = append(flight[:i], flight[i+1:]...)
			case n == 96:
				w.sleep(time.Duration(random.IntN(150)) * time.Millisecond)
			case n == 97:
				for ; received < published && len(flight) < 4; received++ {
					flight = append(flight, sub.receive(all[received]))
				}
				sub.leave()
				sub = w.resume("sub", receiveMaximum(4))
				for _, m := range flight {
					sub.receive(m.again())
				}
			}
		}
		for _, m := range flight {
			sub.complete(m)
		}
		w.emptied()
		if elided := w.status().WritesElided; elided == 0 || elided == uint64(len(all)) {
			w.Fatalf("%d were elided, so only one way was taken", elided)
		}
	})
}

func TestEarlyDeliveriesSpareAPacketIDInUse(t *testing.T) {
	mqtt5.only("durable").with("persistence.max_queued_writes=10000").run(t, func(w *world) {
		sub, pub, m := w.subscriber("sub", "a", 1, persistent), w.connect("pub"), message("a", "x", 1)
		pub.publish(m)
		stuck, began := sub.receive(m), time.Now()
		for range shard.Lap/500 + 2 {
			burst := series("a", 1, 500, 0)
			pub.publish(burst...)
			for _, want := range burst {
				got := sub.receive(want)
				if sub.complete(got); got.id == stuck.id {
					w.Fatalf("packet id %d is used twice", got.id)
				}
			}
		}
		equal(w, "time that messages waited", time.Since(began), 0)
	})
}

func TestPingsPassPublishesThatWaitForStorage(t *testing.T) {
	both.only("durable").runPrepared(t, withGate, func(w *world) {
		w.subscriber("away", "a", 1, persistent).leave()
		pub, all := w.connect("pub"), series("a", 1, 600, 1000)
		w.gate.shut()
		encoded, ids := pub.burst(all)
		<-pub.pour(encoded)
		pub.ping()
		w.gate.open()
		for _, id := range ids {
			pub.acked(packet.PUBACK, id)
		}
		w.resume("away").take(all...)
	})
}

// overflowed returns a subscriber that has answered at once, and has since been
// sent one message more than the window holds. The last is not acknowledged.
func (w *world) overflowed() (sub, pub *client, flight []msg, withheld uint16) {
	sub, pub = w.subscriber("sub", "a", 1, persistent), w.connect("pub")
	all := series("a", 1, 12, 0)
	w.sleep(time.Millisecond) // for the last record of its subscription
	pub.publish(all[0])
	sub.take(all[0])
	sub.ping()
	w.gate.shut()
	pub.publish(all[1:11]...)
	withheld = pub.post(all[11])
	for _, m := range all[1:] {
		flight = append(flight, sub.receive(m))
	}
	pub.ping() // an acknowledgement would come first
	equal(w, "replies to the publisher", len(pub.replies), 0)
	return sub, pub, flight, withheld
}

func TestFullWindowWaitsForQuickSubscribers(t *testing.T) {
	both.only("durable").with(window10).runPrepared(t, withGate, func(w *world) {
		sub, pub, flight, id := w.overflowed()
		for _, m := range flight {
			sub.complete(m)
		}
		pub.acked(packet.PUBACK, id)
		w.await("elision", func(s admin.Status) bool { return s.WritesElided == 12 && s.QueuedWrites == 0 })
	})
}

func TestOverflowIsAcknowledgedOnceStored(t *testing.T) {
	both.only("durable").with(window10).runPrepared(t, withGate, func(w *world) {
		_, pub, _, id := w.overflowed()
		w.sleep(time.Second)
		pub.quiet()
		w.gate.open()
		pub.acked(packet.PUBACK, id)
	})
}

func TestOverflowIsNotAcknowledgedIfStorageFails(t *testing.T) {
	both.only("durable").with(window10).runPrepared(t, withGate, func(w *world) {
		_, pub, _, _ := w.overflowed()
		w.gate.stop()
		w.gate.open()
		w.sleep(time.Second)
		pub.disconnected(packet.UnspecifiedError)
	})
}

func TestFullWindowDoesNotWaitForSlowSubscribers(t *testing.T) {
	both.only("durable").with(window10).run(t, func(w *world) {
		sub, pub, all := w.subscriber("sub", "a", 1, persistent), w.connect("pub"), series("a", 1, 30, 0)
		pub.publish(all[0])
		first := sub.receive(all[0])
		w.sleep(50 * time.Millisecond)
		sub.complete(first)
		sub.ping()
		began := time.Now()
		pub.publish(all[1:]...)
		equal(w, "time that the publisher waited", time.Since(began), 0)
	})
}

func TestSilentSubscriberCannotFillMemoryThroughTheWindow(t *testing.T) {
	mqtt5.only("durable").with(window10, "queues.memory_limit=64Mi").run(t, func(w *world) {
		sub, pub := w.subscriber("sub", "a", 1, persistent), w.connect("pub")
		for _, m := range series("a", 1, 56, 512<<10) {
			pub.publish(m)
			sub.gather()
			w.due()
		}
		if held := w.status().QueueBytes; held > 16<<20 {
			w.Fatalf("one subscriber holds %d MiB of memory", held>>20)
		}
	})
}
