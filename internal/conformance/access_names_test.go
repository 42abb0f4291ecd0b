package conformance

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func TestAliasGivesNoWayPastTheRules(t *testing.T) {
	guarded5.runPrepared(t, withRules("user ann", "topic write old"), func(w *world) {
		watcher, c := w.subscriber("watcher", "#", 1, as("root")), w.connect("c", as("ann"), persistent)
		denied := func(name string, n uint32) {
			equal(w, "PUBACK", c.answer(packet.PUBACK, c.post(message(name, "x", 1).with(alias(n)))).Code, packet.NotAuthorized)
		}
		m := message("old", "x", 1)
		c.publish(m.with(alias(1)))
		watcher.take(m)
		for _, name := range []string{"secret", "$SYS/broker/uptime"} {
			denied(name, 2)
			denied("", 2)
		}
		w.setRules("user ann", "topic write later")
		w.reload()
		denied("", 1)
		watcher.quiet()
	})
}

func TestPatternsGoByTheAssignedClientID(t *testing.T) {
	guarded5.runPrepared(t, withRules("pattern write own/%c"), func(w *world) {
		watcher := w.subscriber("watcher", "#", 1, as("root"))
		for _, kind := range sessionKinds {
			c := w.connect("", as("ann"), kind.option)
			assigned, _ := c.connack.Props.Find(packet.AssignedClientID)
			id := string(assigned.Bytes)
			equal(w, "PUBACK", c.answer(packet.PUBACK, c.post(message("own/", "x", 1))).Code, packet.NotAuthorized)
			w.hail(id, as("bob")).refused(packet.NotAuthorized)
			m := message("own/"+id, "x", 1)
			c.publish(m)
			watcher.take(m)
		}
	})
}
