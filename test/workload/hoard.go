package workload

import "github.com/holdfast-mqtt/holdfast/internal/base/packet"

// Hoard queues n messages of a size, dealt at random to some sessions that stay away until the
// workload finishes, and returns once all are acknowledged. It may be called once.
func (w *Workload) Hoard(n, size int, ids ...string) {
	w.t.Helper()
	var streams []*stream
	for i, id := range ids {
		hoardTopic := "$hoard/" + id
		streams = append(streams, &stream{topic: hoardTopic, qos: 1})
		s := &subscriber{
			client:   client{id: id, version: packet.V5},
			filters:  []packet.Subscription{{Filter: hoardTopic, Options: 1}},
			audience: w.audience(id, false, func(topic string) byte { return when(topic == hoardTopic, 1) }),
		}
		s.audience.asleep = true
		w.enrol(s, 500+i)
		w.running.Go(func() {
			select {
			case <-w.ending:
				s.persist(s.converse)
			case <-w.ctx.Done():
			}
		})
	}

	p := &publisher{
		client:  client{Workload: w, id: "supplier", version: packet.V5, rng: w.random(401)},
		streams: streams, size: size, stock: n,
	}
	w.running.Go(func() { p.persist(p.converse) })
	finished := func() int { return int(p.finished.Load()) }
	if !w.watch(finished, func() bool { return finished() == n }) {
		w.t.Fatalf("the hoard is stuck at %d of %d messages", finished(), n)
	}
}
