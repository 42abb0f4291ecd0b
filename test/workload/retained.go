package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Probe checks that no retained message is older than one that has been acknowledged.
func (w *Workload) Probe(dial Dialer) {
	w.t.Helper()
	floor := w.retainedFloor()
	w.browse(dial, "state/#", func() bool { return len(floor) == 0 }, func(p *packet.Publish) {
		if number, ok := w.identify(p); ok && number < floor[string(p.Topic)] {
			w.fault("retained message stale", "%s holds message %d, though %d was acknowledged", p.Topic, number, floor[string(p.Topic)])
		}
		delete(floor, string(p.Topic))
		w.count(func(t *Totals) { t.Probed++ })
	})
	if len(floor) > 0 {
		w.fault("retained message lost", "nothing came for %v", floor)
		w.t.FailNow()
	}
}

// browse subscribes with a clean session, and passes on what comes until it has had
// enough or lost patience. If it is sent away, it begins again.
func (w *Workload) browse(dial Dialer, filter string, enough func() bool, each func(*packet.Publish)) {
	w.t.Helper()
	for deadline := time.Now().Add(rig.Patience); !enough() && time.Now().Before(deadline); {
		conn, err := dial()
		rig.Must(w.t, err)
		rig.Must(w.t, conn.SetDeadline(deadline))
		k := newLink(conn, packet.V5, w)
		k.send(rig.Clean("probe"))
		k.send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter}}})
		for open := true; open && !enough(); {
			var p packet.Packet
			p, open = <-k.incoming()
			if publish, ok := p.(*packet.Publish); ok {
				each(publish)
			}
		}
		if k.drop(); !enough() {
			time.Sleep(retryPause)
		}
	}
}

// CompareRetained checks, once the workload has finished, that each node retains the
// same messages, and that those are the ones it should. count says how many a node has.
func (w *Workload) CompareRetained(nodes []Dialer, count func(node int) int) {
	w.t.Helper()
	var first map[string]string
	for i, dial := range nodes {
		held, n, floor := map[string]string{}, count(i), w.retainedFloor()
		keep := func(p *packet.Publish) { held[string(p.Topic)] = string(p.Payload) }
		w.browse(dial, "state/#", func() bool { return len(held) >= len(floor) }, keep)
		w.browse(dial, keepsakeTopic+"#", func() bool { return len(held) >= n }, keep)
		for topic, number := range floor {
			if !strings.HasPrefix(held[topic], string(payload(number, 8))) {
				w.fault("retained message stale", "node %d holds %.8x on %s, and not message %d", i+1, held[topic], topic, number)
			}
		}
		w.keepsakes.check(held, func(kind, topic string) { w.fault(kind, "%s on node %d", topic, i+1) })
		if i == 0 {
			first = held
		} else if !maps.Equal(first, held) {
			w.fault("retained messages differ", "node 1 and node %d, at %s", i+1, firstDifference(first, held))
		}
	}
	w.t.Logf("%d nodes each retain %d messages, and none of %d that were deleted", len(nodes), len(first), len(w.keepsakes.deleted))
}

func firstDifference(a, b map[string]string) string {
	topics := slices.Concat(slices.Sorted(maps.Keys(a)), slices.Sorted(maps.Keys(b)))
	topic := topics[slices.IndexFunc(topics, func(t string) bool { return a[t] != b[t] })]
	return fmt.Sprintf("%s: %.8x and %.8x", topic, a[topic], b[topic])
}
