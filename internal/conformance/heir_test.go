package conformance

import (
	"context"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// turnLoginsOn admits ann, who may use plant, bob, who may read one topic there, and root.
func (w *world) turnLoginsOn() {
	withUsers(w)
	w.config.Auth.AllowAnonymous = nil
	w.setRules("user ann", "topic plant/#", "user bob", "topic read plant/public")
	w.reload()
}

func (w *world) keptFrom(id string, options ...option) {
	w.Helper()
	w.hail(id, options...).refused(packet.NotAuthorized)
}

func resuming(p *packet.Connect) { p.CleanStart = false }

func TestSessionWithNoOwnerIsKeptForItsDevice(t *testing.T) {
	guarded.runPrepared(t, func(*world) {}, func(w *world) {
		sent, queued := message("plant/a", "in flight", 1), message("plant/b", "queued", 1)
		device, pub := w.subscriber("c", "plant/#", 1, persistent), w.connect("pub")
		pub.publish(sent)
		unanswered := device.receive(sent)
		device.drop()
		pub.publish(queued)
		pub.leave()
		w.turnLoginsOn()

		w.keptFrom("c", as("bob"), persistent)
		for _, user := range []string{"bob", "root"} {
			w.keptFrom("c", as(user))
			if w.v5() {
				w.keptFrom("c", as(user), expiry(3600))
				w.keptFrom("c", as(user), resuming)
				w.keptFrom("c", as(user), resuming, expiry(1))
			}
		}

		device = w.resume("c", as("ann"))
		again := device.delivery()
		equal(w, "what was in flight", again.payload, unanswered.payload)
		device.complete(again)
		device.take(queued)
		device.leave()
		w.keptFrom("c", as("root"), persistent)
		w.connect("c", as("ann")) // it is hers to end
	})
}

func TestSessionWithNoOwnerOutlastsARestart(t *testing.T) {
	guardedRestart.run(t, func(w *world) {
		m := message("plant/a", "x", 1)
		w.subscriber("c", "plant/#", 1, persistent).leave()
		w.connect("pub").publish(m)
		w.restart()
		w.turnLoginsOn()
		w.keptFrom("c", as("bob"))
		w.keptFrom("c", as("bob"), persistent)
		w.resume("c", as("ann")).take(m)
	})
}

func TestSessionWithNoOwnerGoesToItsName(t *testing.T) {
	guarded5.run(t, func(w *world) {
		w.subscriber("c", "#", 1, login("bob", "unchecked"), persistent).leave()
		w.turnLoginsOn()
		w.config.Auth.AllowAnonymous = new(true)
		w.reload()
		w.keptFrom("c")
		w.keptFrom("c", persistent)
		w.keptFrom("c", as("ann"), persistent)
		w.connect("c", as("bob"))
	})
}

func TestAnonymousSessionIsKeptWhileItIsConnected(t *testing.T) {
	guarded5.runPrepared(t, withRules("topic read plant/#"), func(w *world) {
		c := w.subscriber("c", "plant/#", 1, persistent)
		w.keptFrom("c", as("bob"))
		w.keptFrom("c", as("bob"), persistent)
		c.quiet()
		c.leave()
		w.connect("c") // anonymous clients are all one user
	})
}

func TestWillWithNoOwnerIsNeitherHastenedNorWithdrawn(t *testing.T) {
	guarded5.run(t, func(w *world) {
		m := message("gone", "x", 1)
		w.connect("c", expiry(10), will(m.with(number(packet.WillDelay, 10)))).drop()
		withRules("topic write gone")(w)
		w.reload()
		watcher := w.subscriber("watcher", "gone", 1, as("root"))
		w.keptFrom("c", as("bob"))
		w.keptFrom("c", as("bob"), persistent)
		watcher.quiet()
		watcher.take(m)
	})
}

func TestQueueWithNoOwnerIsKeptWithoutItsSubscription(t *testing.T) {
	guarded5.run(t, func(w *world) {
		m := message("plant/a", "x", 1)
		c := w.subscriber("c", "plant/#", 1, persistent)
		w.connect("pub").publish(m)
		c.receive(m)
		c.unsubscribe("plant/#")
		c.leave()
		w.turnLoginsOn()
		w.keptFrom("c", as("bob"), persistent)
	})
}

func TestOperatorFreesASessionWithNoOwner(t *testing.T) {
	guarded5.run(t, func(w *world) {
		secret, public := message("plant/a", "x", 1), message("plant/public", "x", 1)
		for _, id := range []string{"handed-1", "handed-2", "deleted"} {
			w.subscriber(id, "plant/#", 1, persistent).leave()
		}
		w.connect("empty", persistent).leave()
		w.connect("pub").publish(secret, public)
		w.turnLoginsOn()
		w.config.Auth.HandOver = []string{"handed-*"}
		w.reload()

		c := w.resume("handed-1", as("bob"))
		c.take(public)
		c.quiet()
		w.keptFrom("handed-1", as("ann"), persistent)
		w.connect("handed-2", as("bob"))
		w.connect("empty", as("bob"))
		w.keptFrom("deleted", as("bob"))
		w.must(w.broker.Delete(context.Background(), "deleted"))
		w.connect("deleted", as("bob"))
	})
}

func TestSessionWithNoOwnerQueuesUntilItsDeviceLogsIn(t *testing.T) {
	guarded5.run(t, func(w *world) {
		m := message("plant/a", "x", 1)
		w.subscriber("c", "plant/#", 1, persistent).leave()
		w.turnLoginsOn()
		w.connect("pub", as("root")).publish(m)
		w.resume("c", as("ann")).take(m)
	})
}
