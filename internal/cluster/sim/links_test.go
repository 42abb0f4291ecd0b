package sim

import (
	"fmt"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// The windows of their links would take 24 MiB.
func TestALargeMessageForManyLinksWaitsForRoom(t *testing.T) {
	const links, size, most = 192, 128 << 10, 17 << 20
	_, v := simulate(t, 1, traceOut(), func(w *world) {
		w.found(three)
		server, door := w.machines[0], w.machines[1]
		for i := range links {
			w.join(w.nameAt(fmt.Sprint("device", i, "-"), server), persistent, door).subscribed("news/0")
		}
		publisher := w.join("publisher", clean, server)
		w.narrow(32<<20, door)
		publisher.publish("news/0", 1, false, size)
		peak := 0
		w.withLeases("all have the message", func() bool {
			for epoch := range uint64(8) {
				peak = max(peak, server.node.Backlog(shard.Count+epoch))
			}
			return peak > 0 && publisher.idle() && w.missing() == nil
		})
		if peak > most || peak < most/2 {
			panic(violated(leaked, "%d bytes were on their way to %s", peak, door))
		}
	})
	if v != nil {
		t.Error(v)
	}
}
