package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// browse returns "position state payload" for each message from a position on.
func (w *world) browse(id string, from int64) (lines []string) {
	w.Helper()
	w.must(w.broker.Browse(context.Background(), id, from, func(m *inspect.Message) bool {
		lines = append(lines, fmt.Sprint(m.Position, " ", m.State, " ", strings.TrimSpace(string(m.Payload)), m.Problem))
		return true
	}))
	return lines
}

func TestBrowsingConsumesNothing(t *testing.T) {
	mqtt5.restarting().run(t, func(w *world) {
		c, all := w.subscriber("c", "a", 2, persistent, receiveMaximum(2)), series("a", 2, 600, 1<<10)
		w.connect("pub").publish(all...)
		c.release(c.receive(all[0]))
		c.receive(all[1])
		c.drop()
		w.restart()

		want := []string{"0 released 0", "1 in-flight 1"}
		for i := 2; i < len(all); i++ {
			want = append(want, fmt.Sprint(i, " waiting ", i))
		}
		for _, from := range []int64{0, 1, 2, 300, 600, 700} {
			if got := w.browse("c", from); !slices.Equal(got, want[min(from, 600):]) {
				w.Fatalf("from %d: %d messages, starting %.3q", from, len(got), got[:min(len(got), 3)])
			}
		}
		equal(w, "the depth", w.status().Queued, 600)
	})
}

func TestBrowsingTheDiskBuffer(t *testing.T) {
	mqtt5.with("queues.memory_limit=64Ki", "disk_buffer.max_size=8Mi").only("memory", "cluster-memory").run(t, func(w *world) {
		c, all := w.subscriber("c", "a", 1, receiveMaximum(1)), series("a", 1, 900, 1<<10)
		w.connect("pub").publish(all...)
		if got := w.browse("c", 500); len(got) != 399 || got[0] != "500 waiting 501" || got[398] != "898 waiting 899" {
			w.Fatalf("%d messages, starting %q", len(got), got[:min(len(got), 1)])
		}
		c.take(all...)
	})
}

func TestQueuesAreListedDeepestFirst(t *testing.T) {
	mqtt5.timed().run(t, func(w *world) {
		w.subscriber("away", "#", 1, persistent).leave()
		w.subscriber("member", "$share/g/b", 1, persistent).leave()
		w.subscriber("slow", "a", 1, receiveMaximum(1))
		pub := w.connect("pub")
		pub.publish(series("a", 1, 3, 9)...)
		w.sleep(2 * time.Second)
		pub.publish(series("b", 1, 2, 9)...)
		w.sleep(10 * time.Millisecond) // a write window acknowledges first

		page, total, err := w.broker.Queues(context.Background(), inspect.QueueQuery{Limit: 3})
		w.must(err)
		var shown []string
		for _, q := range page {
			shown = append(shown, fmt.Sprint(q.ClientID, " ", q.Messages, q.Bytes, int(q.OldestAgeSeconds), q.Connected, q.InFlight))
		}
		equal(w, "the queues", fmt.Sprintf("%q of %d", shown, total), `["away 5 50 2 false 0" "slow 3 20 2 true 1" "$share/g/b 2 20 0 false 0"] of 5`)
		clients, err := w.broker.Clients(context.Background(), inspect.ClientQuery{After: "away", Limit: 2})
		w.must(err)
		var ids []string
		for _, c := range clients {
			ids = append(ids, c.ClientID)
		}
		equal(w, "a page of clients", fmt.Sprint(ids), "[member pub]")
	})
}

func TestOperatorsChangesLast(t *testing.T) {
	mqtt5.restarting().run(t, func(w *world) {
		ctx := context.Background()
		purged, deleted := w.subscriber("purged", "a", 1, persistent, receiveMaximum(1)), w.subscriber("deleted", "a", 1, persistent, receiveMaximum(1))
		pub, all := w.connect("pub"), series("a", 1, 600, 0)
		pub.publish(all...)
		pub.publish(message("r/1", "x", 1).retained(), message("r/2", "x", 1).retained(), message("s", "x", 1).retained())
		purged.receive(all[0])
		deleted.receive(all[0])

		n, err := w.broker.Purge(ctx, "purged")
		w.must(err)
		equal(w, "the count purged", n, 599)
		w.must(w.broker.Disconnect(ctx, "purged"))
		purged.disconnected(packet.AdministrativeAction)
		w.must(w.broker.Delete(ctx, "deleted"))
		deleted.disconnected(packet.AdministrativeAction)
		n, err = w.broker.DeleteRetained(ctx, "r/+")
		w.must(err)
		equal(w, "the count of retained messages deleted", n, 2)
		w.restart()

		_, err = w.broker.Client(ctx, "deleted")
		equal(w, "whether the deleted client is gone", errors.Is(err, inspect.ErrNotFound), true)
		equal(w, "the count of retained messages", w.status().Retained, 1)
		purged = w.resume("purged")
		purged.take(all[0].again())
		purged.quiet()
	})
}
