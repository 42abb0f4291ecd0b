package conformance

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// values reads one round of the figures.
func (c *client) values(retained bool) map[string]string {
	c.w.Helper()
	values := map[string]string{}
	for range 18 {
		m := c.delivery()
		if m.retain != retained || m.qos != 0 {
			c.fatalf("got %v", m)
		}
		values[strings.TrimPrefix(m.topic, "$SYS/broker/")] = m.payload
	}
	return values
}

func TestSysValues(t *testing.T) {
	both.only("durable", "memory").run(t, func(w *world) {
		pub := w.connect("pub")
		w.subscriber("away", "a", 1, persistent).leave()
		pub.publish(message("a", "123", 1), message("a", "456", 1).retained())
		w.connect("gone").leave()
		pub.leave()
		w.sleep(time.Second)
		c := w.subscriber("c", "$SYS/broker/#", 1)
		values := c.values(true)
		for name, want := range map[string]string{
			"uptime": "1 seconds", "clients/connected": "1", "clients/disconnected": "1", "clients/total": "2", "clients/maximum": "2",
			"publish/messages/received": "2", "publish/messages/sent": "0", "publish/messages/dropped": "0",
			"subscriptions/count": "2", "retained messages/count": "1", "store/messages/count": "3", "messages/stored": "3",
		} {
			equal(w, name, values[name], want)
		}
		values = c.values(false)
		for name, want := range map[string]string{"uptime": "10 seconds", "messages/received": "11", "publish/messages/sent": "18", "messages/sent": "26"} {
			equal(w, name, values[name], want)
		}
		for name := range values {
			if !strings.Contains(readFile(w.T, "../../docs/sys.md"), "`"+name+"`") {
				w.Errorf("docs/sys.md lacks %s", name)
			}
		}
	})
}

func TestSysValuesAreNeverKept(t *testing.T) {
	guarded5.with("queues.keep_qos0=true").run(t, func(w *world) {
		everything := w.subscriber("everything", "#", 1)
		c := w.subscriber("c", "$SYS/broker/#", 1, persistent)
		c.values(true)
		c.values(false)
		c.leave()
		w.sleep(21 * time.Second)
		if s := w.status(); s.Queued != 0 || s.Retained != 0 || s.Dropped["offline"] != 0 {
			w.Fatalf("something was kept or counted: %+v", s)
		}
		everything.quiet()
	})
}

func TestSysValuesAreEachNodesOwn(t *testing.T) {
	mqtt5.only("cluster").run(t, func(w *world) {
		var watchers []*client
		for i, n := range w.cluster.nodes {
			for j := range i {
				w.at(n).connect(fmt.Sprint(n.name, j))
			}
			watchers = append(watchers, w.at(n).subscriber(n.name, "$SYS/broker/clients/connected", packet.RetainedNever))
		}
		for i, c := range watchers {
			m := message("$SYS/broker/clients/connected", fmt.Sprint(i+1), 0)
			c.take(m, m)
		}
	})
}

// event checks the next delivery, which must have at least some fields.
func (c *client) event(kind string, want map[string]any) {
	c.w.Helper()
	m, got := c.delivery(), map[string]any{}
	c.w.must(json.Unmarshal([]byte(m.payload), &got))
	if m.topic != "$SYS/events/"+kind || got["event"] != kind || got["time"] == nil {
		c.fatalf("got %s on %s, want %s", m.payload, m.topic, kind)
	}
	for field, value := range want {
		if got[field] != value {
			c.fatalf("got %s, want %v", m.payload, want)
		}
	}
}

func TestConnectsAndDisconnectsArePublished(t *testing.T) {
	guarded.runPrepared(t, withRules(), func(w *world) {
		var watchers []*client
		for _, kind := range sessionKinds {
			watchers = append(watchers, w.connect(kind.name, as("root"), kind.option))
		}
		barred := w.connect("barred", as("bob"))
		w.converge()
		for _, c := range append(watchers, barred) {
			c.subscribe("$SYS/events/#", 1)
		}
		each := func(kind string, want map[string]any) {
			w.Helper()
			for _, c := range watchers {
				c.event(kind, want)
			}
		}
		for _, kind := range sessionKinds {
			id := `"/#` + kind.name
			c := w.subscriber(id, "$share/g/a", 1, as("ann"), kind.option)
			each("connected", map[string]any{"client_id": id, "user": "ann", "protocol": w.version.String(), "persistent": kind.name == "persistent"})
			c.leave()
			each("disconnected", map[string]any{"client_id": id, "reason": "normal"})
			w.hail("c", login("ann", "wrong")).refused(packet.BadUsernameOrPassword)
			c = w.connect(id+"2", kind.option)
			each("connected", map[string]any{"user": nil})
			c.drop()
			each("disconnected", map[string]any{"reason": "connection_lost"})
		}
		for _, c := range append(watchers, barred) {
			c.quiet()
		}
		watchers[1].leave()
		watchers[0].event("disconnected", map[string]any{"client_id": "persistent"})
		w.dropped("offline", 0)
	})
}

func TestDeadNodesClientsAreAnnounced(t *testing.T) {
	mqtt5.only("cluster").runPrepared(t, withUsers, func(w *world) {
		other := w.cluster.nodes[1]
		watcher := w.at(other).subscriber("watcher", "$SYS/events/disconnected", 0)
		for _, kind := range sessionKinds {
			dying := w.cluster.besides(other)
			id := w.cluster.servedBy(dying, kind.name)
			w.at(dying).connect(id, as("ann"), kind.option)
			w.failOver(dying)
			watcher.event("disconnected", map[string]any{"client_id": id, "user": "ann", "reason": "failover"})
			w.revive()
			watcher.quiet()
		}
	})
}
