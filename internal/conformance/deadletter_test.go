package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// deadLetters waits until the broker has so many.
func (w *world) deadLetters(n int64) {
	w.Helper()
	w.await(fmt.Sprint(n, " dead letters"), func(s admin.Status) bool { return s.DeadLetters == n })
}

// browseDead returns "position reason payload" for each dead letter from a position on.
func (w *world) browseDead(id string, from int64) (lines []string) {
	w.Helper()
	w.must(w.broker.BrowseDead(w.Context(), id, from, func(m *inspect.Message) bool {
		lines = append(lines, fmt.Sprint(m.Position, " ", m.DeadLetter.Reason, " ", strings.TrimSpace(string(m.Payload)), m.Problem))
		return true
	}))
	return lines
}

// changed checks how many messages an operator's command says that it changed.
func (w *world) changed(want int64) func(int64, error) {
	return func(got int64, err error) {
		w.Helper()
		w.must(err)
		equal(w, "the count of changes", got, want)
	}
}

func (w *world) nothingDropped() {
	w.Helper()
	for reason, n := range w.status().Dropped {
		equal(w, "the count of drops for "+reason, n, 0)
	}
}

func (c *client) refuse(m msg) {
	c.send(&packet.Ack{Type: receipt(m.qos), ID: m.id, Code: packet.UnspecifiedError, Props: text(packet.ReasonString, "no such order")})
}

func TestTypoInAnACLLosesNothing(t *testing.T) {
	for name, filter := range map[string]string{"session": "plant/#", "group": "$share/g/plant/#"} {
		t.Run(name, func(t *testing.T) {
			guardedRestart.runPrepared(t, withRules("user ann", "topic read plant/#"), func(w *world) {
				w.subscriber("c", filter, 2, as("ann"), persistent).leave()
				w.converge()
				all := slices.Concat(series("plant/a", 1, 900, 1), series("plant/b", 2, 100, 1))
				w.connect("pub", as("root")).publish(all...)
				w.setRules("user ann", "topic read plnat/#")
				w.reload()
				c := w.resume("c", as("ann"))
				w.deadLetters(1000)
				c.quiet()
				c.leave()

				w.restart()
				c = w.resume("c", as("ann"))
				c.quiet()
				w.deadLetters(1000)
				w.setRules("user ann", "topic read plant/#")
				w.reload()
				c.take(all...)
				c.quiet()
				w.deadLetters(0)
				w.emptied()
				w.nothingDropped()
			})
		})
	}
}

// The client is away when the rules are mended, and one topic stays forbidden.
func TestDeadLettersAreRetriedWhenOneCanBeDelivered(t *testing.T) {
	guarded5.timed().runPrepared(t, withRules("user ann", "topic read #"), func(w *world) {
		w.subscriber("c", "#", 1, as("ann"), persistent).leave()
		secret, open := message("secret", "secret", 1), message("open", "open", 1)
		w.connect("pub", as("root")).publish(secret, open)
		w.setRules()
		w.reload()
		c := w.resume("c", as("ann"))
		w.deadLetters(2)
		c.leave()

		w.setRules("user ann", "topic read other")
		w.reload()
		w.sleep(5 * time.Second)
		equal(w, "the count after a change that mends nothing", w.status().DeadLetters, 2)

		w.setRules("user ann", "topic read open")
		w.reload()
		w.deadLetters(0)
		c = w.resume("c", as("ann"))
		c.take(open)
		w.sleep(5 * time.Second)
		c.quiet()
		equal(w, "the dead letters", fmt.Sprint(w.browseDead("c", 0)), "[0 read_denied secret]")
	})
}

// On one node such a message is left out as it is matched. A cluster finds out later.
func TestWhatAGroupWasNeverAllowedIsNoDeadLetter(t *testing.T) {
	guarded5.timed().runPrepared(t, withRules("pattern read jobs/%u"), func(w *world) {
		ann, pub := w.subscriber("ann", "$share/g/jobs/+", 1, as("ann"), persistent), w.connect("pub", as("root"))
		w.sleep(2 * time.Second)
		hers := message("jobs/ann", "hers", 1)
		pub.publish(message("jobs/nobody", "nobody's", 1), hers)
		ann.take(hers)
		w.emptied()
		equal(w, "the count of dead letters", w.status().DeadLetters, 0)

		// But one is, whose only reader has left since.
		w.subscriber("bob", "$share/g/jobs/+", 1, as("bob"), persistent).leave()
		ann.leave()
		pub.publish(message("jobs/bob", "his", 1))
		w.connect("bob", as("bob"))
		w.sleep(time.Second)
		w.resume("ann", as("ann"))
		w.deadLetters(1)
	})
}

// To set it aside and retry it would deliver it under a second packet id.
func TestQoS2ThatHasBegunWaitsForItsRights(t *testing.T) {
	guarded5.runPrepared(t, withRules("user ann", "topic read #"), func(w *world) {
		c, pub := w.subscriber("c", "#", 2, as("ann"), persistent, receiveMaximum(1)), w.connect("pub", as("root"))
		begun, other := message("a", "begun", 2), message("b", "other", 2)
		pub.publish(begun, other)
		begun = c.receive(begun)
		c.drop()
		w.setRules("user ann", "topic read b")
		w.reload()
		c = w.resume("c", as("ann"), receiveMaximum(1))
		c.take(other)
		c.quiet()
		equal(w, "the count of dead letters", w.status().DeadLetters, 0)

		w.setRules("user ann", "topic read #")
		w.reload()
		c.take(begun.again())
		w.emptied()
	})
}

func TestGroupPassesOnWhatIsTooLargeForAMember(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		small := w.subscriber("small", "$share/g/a", 2, persistent, maximumPacketSize(200))
		large, pub := w.subscriber("large", "$share/g/a", 2), w.connect("pub")
		w.converge()
		for qos := range byte(3) {
			pub.publish(series("a", qos, 100, 1000)...)
			large.takeAll("a", 100)
		}
		small.quiet()
		w.emptied()

		large.leave()
		all := series("a", 1, 100, 1000)
		pub.publish(all...)
		w.deadLetters(100)
		equal(w, "the last dead letter", fmt.Sprint(w.browseDead("$share/g/a", 99)), "[99 too_large 99]")
		w.subscriber("large", "$share/g/a", 2).takeAll("a", 100)
		w.deadLetters(0)
		w.nothingDropped()
	})
}

func TestRefusalIsADeadLetter(t *testing.T) {
	mqtt5.run(t, func(w *world) {
		pub := w.connect("pub")
		for i, row := range []struct {
			filter, queue string
			session       option
		}{{"a", "0", persistent}, {"$share/g/a", "$share/g/a", persistent}, {"$share/g/a", "$share/g/a", clean}} {
			for _, qos := range []byte{1, 2} {
				c, m := w.subscriber(fmt.Sprint(i), row.filter, 2, row.session), message("a", "x", qos)
				pub.publish(m)
				c.refuse(c.receive(m))
				w.deadLetters(1)
				c.quiet()

				queue := row.queue
				if w.cluster != nil && i == 1 && qos == 2 { // it has moved to the member's own
					queue = c.name
				}
				w.must(w.broker.BrowseDead(w.Context(), queue, 0, func(m *inspect.Message) bool {
					equal(w, "the dead letter", fmt.Sprint(m.DeadLetter.Reason, "; ", m.DeadLetter.Detail, "; ", m.Tries), "refused; unspecified error (0x80): no such order; 1")
					equal(w, "its time is recent", time.Since(m.DeadLetter.Time).Abs() < patience, true)
					return true
				}))
				w.changed(1)(w.broker.Retry(w.Context(), queue, inspect.All))
				c.take(m.onTry(2))
				w.emptied()
				w.must(w.broker.Delete(w.Context(), c.name))
				w.await("its routes to end", func(s admin.Status) bool { return s.Routes == 0 })
			}
		}
		w.nothingDropped()

		c, m := w.subscriber("clean", "a", 1), message("a", "x", 1)
		pub.publish(m)
		c.refuse(c.receive(m))
		w.dropped("subscriber_refused", 1)
	})
}

func TestOperatorSetsAsideAndRetries(t *testing.T) {
	mqtt5.restarting().run(t, func(w *world) {
		c, all := w.subscriber("c", "a", 2, persistent, receiveMaximum(1)), series("a", 2, 600, 1)
		w.connect("pub").publish(all...)
		begun := c.receive(all[0])
		c.drop()
		w.restart()
		for _, position := range []int64{500, 300, 300, 0} {
			w.changed(1)(w.broker.SetAside(w.Context(), "c", position))
		}
		_, err := w.broker.SetAside(w.Context(), "c", 597)
		equal(w, "a position past the end is invalid", errors.Is(err, inspect.ErrInvalid), true)
		w.restart()
		equal(w, "the dead letters", fmt.Sprint(w.browseDead("c", 0)), "[0 operator 500 1 operator 300 2 operator 301 3 operator 0]")
		equal(w, "what follows the gap", w.browse("c", 300)[0], "300 waiting 302")
		w.changed(1)(w.broker.Retry(w.Context(), "c", 2))
		w.restart()

		c = w.resume("c")
		c.acked(packet.PUBREL, begun.id) // or the client would take the next with that id for a repeat
		c.send(ack(packet.PUBCOMP, begun.id))
		c.take(slices.Concat(all[1:300], all[302:500], all[501:], all[301:302])...)
		c.quiet()
		w.changed(3)(w.broker.Retry(w.Context(), "c", inspect.All))
		var retried []string
		for range 3 {
			m := c.delivery()
			c.complete(m)
			retried = append(retried, m.payload)
		}
		if w.cluster != nil { // which knows their order only to the millisecond
			slices.Sort(retried)
		}
		equal(w, "the order of a retry", fmt.Sprint(retried), "[0 300 500]")
		w.emptied()
	})
}

func TestSettingAsideWhatIsInFlightAtQoS2(t *testing.T) {
	t.Run("it has not been sent", func(t *testing.T) {
		mqtt311.only("super-durable", "cluster").run(t, func(w *world) {
			c, all := w.subscriber("c", "a", 2, persistent), series("a", 2, 22, 0)
			w.connect("pub").publish(all...)
			for _, m := range all[:20] { // which is all that MQTT 3 is sent
				c.receive(m)
			}
			w.changed(1)(w.broker.SetAside(w.Context(), "c", 21))
			c.drop()
			w.changed(1)(w.broker.Retry(w.Context(), "c", inspect.All))
			c = w.resume("c")
			c.takeAll("a", len(all))
			c.quiet()
			w.emptied()
		})
	})
	t.Run("it is being refused", func(t *testing.T) {
		mqtt5.only("super-durable", "cluster").run(t, func(w *world) {
			c, all := w.subscriber("c", "a", 2, persistent, receiveMaximum(1)), series("a", 2, 2, 0)
			w.connect("pub").publish(all...)
			m := c.receive(all[0])
			w.changed(1)(w.broker.SetAside(w.Context(), "c", 0))
			c.refuse(m)
			c.take(all[1])
			w.emptied()
			w.deadLetters(1)
		})
	})
}

// Only ann may read the jobs. Those that are dealt to bob have two things against them.
func TestDeadLettersOfAGroupsOnlyReader(t *testing.T) {
	const group = "$share/g/jobs/+"
	script := func(name string, play func(w *world, pub *client)) {
		t.Run(name, func(t *testing.T) {
			mqtt5.only("super-durable", "cluster").runPrepared(t, withRules("pattern read jobs/%u"), func(w *world) {
				w.subscriber("ann", group, 1, as("ann"), persistent).leave()
				w.subscriber("bob", group, 1, as("bob"), persistent)
				w.sleep(3 * time.Second)
				play(w, w.connect("pub", as("root")))
				w.nothingDropped()
			})
		})
	}
	tooLarge := func(w *world, ann *client) {
		w.deadLetters(10)
		ann.leave()
		w.resume("ann", as("ann")).takeAll("jobs/ann", 10)
	}
	script("she takes only small ones", func(w *world, pub *client) {
		ann := w.resume("ann", as("ann"), maximumPacketSize(200))
		w.sleep(3 * time.Second)
		pub.publish(series("jobs/ann", 1, 10, 1000)...)
		tooLarge(w, ann)
	})
	script("she returns, and takes only small ones", func(w *world, pub *client) {
		pub.publish(series("jobs/ann", 1, 10, 1000)...)
		w.sleep(time.Second)
		tooLarge(w, w.resume("ann", as("ann"), maximumPacketSize(200)))
	})
	script("she returns, and refuses one", func(w *world, pub *client) {
		m := message("jobs/ann", "hers", 1)
		pub.publish(m)
		w.sleep(time.Second)
		ann := w.resume("ann", as("ann"))
		ann.refuse(ann.receive(m))
		w.deadLetters(1)
		equal(w, "what an operator finds", fmt.Sprint(append(w.browseDead(group, 0), w.browseDead("ann", 0)...)), "[0 refused hers]")
	})
}

// setAsideAll has a new session refuse some messages.
func (w *world) setAsideAll(pub *client, all []msg) *client {
	c := w.subscriber("c", "a", 1, persistent)
	for _, m := range all {
		pub.publish(m)
		c.refuse(c.receive(m))
	}
	w.deadLetters(int64(len(all)))
	return c
}

func TestDeadLettersKeepToTheirQueuesPolicy(t *testing.T) {
	policies := mqtt5.only("super-durable", "memory", "cluster")
	t.Run("reject", func(t *testing.T) {
		policies.with("queues.max_messages=3", "queues.when_full=reject").run(t, func(w *world) {
			pub, all := w.connect("pub"), series("a", 1, 4, 1)
			c := w.setAsideAll(pub, all[:3])
			w.converge()
			equal(w, "the answer", pub.answer(packet.PUBACK, pub.post(all[3])).Code, packet.QuotaExceeded)
			w.changed(0)(w.broker.Purge(w.Context(), "c"))
			w.changed(3)(w.broker.PurgeDead(w.Context(), "c"))
			w.dropped("purged", 3)
			w.converge()
			pub.publish(all[3])
			c.take(all[3])
		})
	})
	t.Run("drop-oldest", func(t *testing.T) {
		policies.with("queues.max_messages=3", "queues.when_full=drop-oldest").run(t, func(w *world) {
			pub, all := w.connect("pub"), series("a", 1, 5, 1)
			w.setAsideAll(pub, all[:3]).leave()
			pub.publish(all[3:]...)
			w.dropped("drop_oldest", 2)
			equal(w, "the dead letters", fmt.Sprint(w.browseDead("c", 0)), "[0 refused 2]")
			w.resume("c").take(all[3:]...)
		})
	})
	t.Run("max_age", func(t *testing.T) {
		policies.with("queues.max_age=10s").run(t, func(w *world) {
			w.setAsideAll(w.connect("pub"), series("a", 1, 3, 1))
			w.sleep(9 * time.Second)
			equal(w, "the count before they are due", w.status().DeadLetters, 3)
			w.dropped("expired", 3)
			w.deadLetters(0)
		})
	})
	t.Run("end of the session", func(t *testing.T) {
		policies.run(t, func(w *world) {
			w.setAsideAll(w.connect("pub"), series("a", 1, 3, 1)).leave()
			w.connect("c")
			w.dropped("session_ended", 3)
			w.deadLetters(0)
		})
	})
}
