package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// history returns "kind reason count" for each of a client's events.
func (w *world) history(id string) (lines []string) {
	w.Helper()
	for _, e := range w.show(id).Events {
		lines = append(lines, strings.TrimSpace(strings.TrimSuffix(fmt.Sprint(e.Kind, " ", e.Reason, " ", e.Count), " 0")))
	}
	return lines
}

// hasHistory checks that of the client "c".
func (w *world) hasHistory(want ...string) {
	w.Helper()
	if got := w.history("c"); !slices.Equal(got, want) {
		w.Fatalf("the history is\n%q, want\n%q", got, want)
	}
}

func TestHistoryGivesEachReason(t *testing.T) {
	guarded5.run(t, func(w *world) {
		began := time.Now().Truncate(time.Millisecond)
		var dialled string
		if w.cluster != nil {
			n := w.cluster.besides(w.cluster.server("c"))
			dialled = n.name
			w.at(n)
		}
		w.connect("c", persistent).leave()
		w.resume("c").drop()
		w.resume("c", keepAlive(1)).disconnected(packet.KeepAliveTimeout)
		old := w.resume("c")
		c := w.connect("c", expiry(60)) // a new session, with the old one's history
		old.disconnected(packet.SessionTakenOver)
		w.must(w.broker.Disconnect(context.Background(), "c"))
		c.disconnected(packet.AdministrativeAction)
		c = w.resume("c")
		c.post(message("a/#", "x", 0))
		c.disconnected(packet.TopicNameInvalid)
		w.hasHistory("connected", "disconnected normal", "connected", "disconnected connection_lost",
			"connected", "disconnected keep_alive_timeout", "connected", "disconnected taken_over",
			"connected", "disconnected operator", "connected", "disconnected protocol_error")
		events := w.show("c").Events
		if first, last := events[0], events[11]; first.Remote == "" || last.Detail == "" || first.Time.Before(began) || last.Time.After(time.Now()) {
			w.Fatalf("the first event is %+v, and the last %+v", first, last)
		}
		equal(w, "the node", events[0].Node, dialled)

		for range 10 {
			w.resume("c").leave()
		}
		w.hasHistory(slices.Repeat([]string{"connected", "disconnected normal"}, 8)...)
		w.connect("c")
		w.hasHistory("connected")
	})
}

func TestHistorySurvivesARestart(t *testing.T) {
	guardedRestart.with("queues.max_messages=2", "queues.when_full=drop-oldest").run(t, func(w *world) {
		w.subscriber("c", "a", 1, persistent).leave()
		pub := w.connect("pub")
		for _, m := range series("a", 1, 7, 1) {
			pub.publish(m)
		}
		w.dropped("drop_oldest", 5)
		w.hasHistory("connected", "disconnected normal", "dropped drop_oldest 5")
		w.sleep(6 * time.Second)
		pub.publish(message("a", "x", 1))
		w.dropped("drop_oldest", 6)
		w.resume("c")
		w.restart()
		w.resume("c")
		end := "disconnected broker_crashed"
		if w.cluster != nil {
			end = "disconnected failover"
		} else if w.setup.stop == sigterm {
			end = "disconnected shutdown"
		}
		w.hasHistory("connected", "disconnected normal", "dropped drop_oldest 6", "connected", end, "connected")
	})
}

func TestCleanSessionHasAHistoryWhileItLasts(t *testing.T) {
	guarded5.run(t, func(w *world) {
		c, pub := w.subscriber("c", "a", 1, maximumPacketSize(100)), w.connect("pub")
		for n := range 2 {
			pub.publish(series("a", 1, 3, 200)...)
			w.dropped("too_large", 3*(n+1))
			w.hasHistory("connected", fmt.Sprint("dropped too_large ", 3*(n+1)))
			w.sleep(time.Duration(1-n) * 6 * time.Second)
		}
		c.leave()
		w.connect("c")
		w.hasHistory("connected")
	})
}
