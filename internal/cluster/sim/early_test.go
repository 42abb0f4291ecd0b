package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// feed adds a steady stream at QoS 1, most of which is delivered first and never stored. Its
// readers are now and then slow, and then answer on whichever connection they have.
func feed(w *world) {
	for i := range 1 + w.rand.IntN(2) {
		c := w.newClient(fmt.Sprintf("quick%d-%d", i, w.rand.IntN(100)), persistent)
		c.qos, c.window = 1, pick[uint32](w, 3, 16, 16)
		rarity := pick(w, 10, 40, 1000)
		c.lag = func() time.Duration {
			if w.healed || !w.oneIn(rarity) {
				return 0
			}
			return w.upTo(pick(w, 10*time.Millisecond, w.tick(), w.lease))
		}
		a, restless := &actor{client: c, steady: true}, w.oneIn(2)
		w.after(w.upTo(w.tick()), c.connect)
		w.repeat(4*w.tick(), func() {
			switch {
			case !c.online() || c.session.change != nil:
			case c.session.subscription("feed") == nil:
				c.subscribe("feed")
			case restless && w.oneIn(8):
				a.reconnect()
			}
		})
	}
	for i := range 1 + w.rand.IntN(2) {
		c := w.newClient(fmt.Sprintf("feeder%d-%d", i, w.rand.IntN(100)), w.oneIn(2))
		a, mixed := &actor{client: c, steady: true}, w.oneIn(3)
		w.after(w.upTo(w.tick()), c.connect)
		w.repeat(w.tick(), func() {
			for n := w.rand.IntN(3); n >= 0 && c.online() && len(c.session.flights) < 8; n-- {
				if mixed && w.oneIn(10) {
					c.publish("feed", pick[byte](w, 1, 2), false, pick(w, 0, 70<<10))
				} else {
					c.publish("feed", 1, false, w.rand.IntN(40))
				}
			}
			if mixed && c.online() && w.oneIn(30) {
				a.reconnect()
			}
		})
	}
}

// answerLate sends a PUBACK after the client's lag, and after those before it [MQTT-4.6.0-2].
func (c *client) answerLate(id uint16) {
	s := c.session
	s.unanswered = append(s.unanswered, id)
	if len(s.unanswered) > 1 {
		return
	}
	var answer func()
	answer = func() {
		if !c.online() && !s.ended {
			c.w.after(c.w.tick()/4, answer)
			return
		}
		for _, id := range s.unanswered {
			if !s.ended {
				c.conn.send(&packet.Ack{Type: packet.PUBACK, ID: id})
			}
		}
		s.unanswered = nil
	}
	if lag := c.lag(); lag > 0 {
		c.w.after(lag, answer)
	} else {
		answer()
	}
}

func (m *machine) elided() uint64 { return m.hub.Router.Elided() }

// quickPair has a publisher, the server of a session and its subscriber on three machines, and
// publishes until messages are no longer stored.
func (w *world) quickPair() (publisher, subscriber *client, server *machine) {
	w.found(three)
	here, server, there := w.machines[0], w.machines[1], w.machines[2]
	subscriber = w.join(w.nameAt("subscriber", server), persistent, there).subscribed("feed")
	publisher = w.join("publisher", clean, here)
	for tries := 0; here.elided() == 0; tries++ {
		if tries == 20 {
			panic(violated(stuck, "every message for a quick subscriber is stored"))
		}
		publisher.publish("feed", 1, false, 0)
		publisher.awaitIdle()
		w.run(5 * time.Millisecond)
	}
	return publisher, subscriber, server
}

func offerBehindALargeMessage(w *world) {
	publisher, subscriber, server := w.quickPair()
	w.cut([]*machine{subscriber.home}, []*machine{server}) // so the server does not hear that there is room
	publisher.publish("feed", 1, false, 100<<10)
	publisher.awaitIdle()
	publisher.publish("feed", 1, false, 0)
	w.run(w.tick())
}

func loseTheTake(w *world) {
	publisher, subscriber, _ := w.quickPair()
	w.cut([]*machine{subscriber.home}, []*machine{publisher.home})
	publisher.publish("feed", 1, false, 0)
	w.run(w.lease / 3)
}

// Each of the nodes that an offer passes dies with it, at each moment of its way. The subscriber
// is slow to answer in half of the runs, so that its node has to store the message.
func TestOffersSurviveTheirNodes(t *testing.T) {
	victims := map[string]func(subscriber *client, server *machine) *machine{
		"the session's server":  func(_ *client, server *machine) *machine { return server },
		"the subscriber's node": func(subscriber *client, _ *machine) *machine { return subscriber.home },
	}
	for name, victim := range victims {
		t.Run(name, func(t *testing.T) {
			for seed := range seedsUpTo(8) {
				_, v := simulate(t, seed, traceOut(), func(w *world) {
					publisher, subscriber, server := w.quickPair()
					doomed, moment := victim(subscriber, server), w.upTo(time.Millisecond)
					if seed%2 == 0 {
						subscriber.lag, moment = func() time.Duration { return w.tick() }, w.upTo(30*time.Millisecond)
					}
					subscriber.home = nil
					m := publisher.publish("feed", 1, false, 0)
					w.run(moment)
					doomed.cutPower()
					w.await("the message is acknowledged", func() bool { return m.acked != 0 })
					w.finish()
				})
				if v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}
