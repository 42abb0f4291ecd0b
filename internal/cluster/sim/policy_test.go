package sim

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// limited is a queue that fills while its client is away. One message is published at a time,
// so what the policy must keep is known exactly.
type limited struct {
	*world
	whenFull              string
	limit                 int
	subscriber, publisher *client

	// cramped says that a node has been short of room, which makes any queue full.
	cramped bool
}

const (
	limitedTopic = "limited"
	// limitedLen is what each message counts towards max_bytes.
	limitedLen = 64
)

// fillingQueue fills one once under faults, and again after them.
func fillingQueue(w *world) func() {
	q := &limited{world: w, whenFull: pick(w, config.DropOldest, config.DropNewest, config.Reject, config.Backpressure), limit: 2 + w.rand.IntN(8)}
	policy := config.Policy{WhenFull: q.whenFull, MaxMessages: q.limit}
	if w.oneIn(3) {
		policy = config.Policy{WhenFull: q.whenFull, MaxBytes: config.Size(q.limit * limitedLen)}
	}
	w.setPolicy("limited-*", policy)
	return func() {
		q.subscriber = w.consumer("limited", limitedTopic, 2)
		q.subscriber.window = 1
		q.subscriber.excused = func(*message) bool { return q.drops() } // until judge has counted
		q.subscriber.goOffline()
		q.publisher = w.join(w.anyShard("to-limited"), persistent, nil)
		q.publisher.mayBeRefused = q.whenFull == config.Reject
		q.cramped = w.spill
		qos := pick[byte](w, 1, 2)
		w.repeat(2*w.tick(), func() {
			if q.publisher.idle() && len(w.on(limitedTopic)) < 3*q.limit {
				q.publish(qos)
			}
		})
		w.repeat(w.tick()/2, q.watchRoom)
		w.endings = append(w.endings, q.end)
	}
}

func (q *limited) drops() bool {
	return q.whenFull == config.DropOldest || q.whenFull == config.DropNewest
}

func (q *limited) publish(qos byte) {
	q.publisher.publish(limitedTopic, qos, false, limitedLen-len(limitedTopic)-len(q.next()+" "))
}

func (q *limited) watchRoom() {
	full := q.seen["full disk"] > 0 || slices.ContainsFunc(q.machines, func(m *machine) bool { return m.disk.Check(0) < 1<<30 })
	// A small volume excuses nothing while the shards can do without it.
	small := q.seen["lasting want of room"] > 0 && slices.ContainsFunc(q.machines, (*machine).seesNoRoom)
	q.cramped = q.cramped || full || small
}

// seesNoRoom reports whether a machine takes the cluster's queues to have none.
func (m *machine) seesNoRoom() bool {
	if m.process == nil || m.local == nil {
		return false
	}
	free, reserve := m.node.Room()
	return free <= reserve
}

func (q *limited) end() {
	q.watchRoom()
	q.settle(q.unhealthy, q.unanswered, q.drained(q.subscriber.id))
	first := q.on(limitedTopic)
	if !q.cramped {
		q.judge(first)
	}
	if q.spill || q.whenFull == config.Backpressure {
		return
	}

	// Other nodes hear late that a queue has room again, or has none.
	q.awaitCalm()
	q.subscriber.awaitIdle().goOffline()
	q.run(4 * q.tick())
	before, n := q.countDrops(), 1+q.rand.IntN(3*q.limit)
	for range n {
		q.publisher.awaitIdle()
		q.publish(2)
		q.publisher.awaitIdle()
		q.run(2 * q.tick())
	}
	counted := q.countDrops() - before
	q.subscriber.asleep = false
	q.subscriber.connect()
	q.settle(q.unhealthy, q.unanswered, q.drained(q.subscriber.id))
	kept := q.judge(q.on(limitedTopic)[len(first):])
	if kept != min(n, q.limit) || counted != uint64(n-kept) {
		panic(violated(lost, "of %d messages for a queue of %d under %s, %d arrive and %d are counted as dropped", n, q.limit, q.whenFull, kept, counted))
	}
	q.seen[q.whenFull] += n - kept
}

func (q *limited) countDrops() uint64 {
	reason := map[string]string{config.DropOldest: "drop_oldest", config.DropNewest: "drop_newest", config.Reject: "rejected"}[q.whenFull]
	return q.dropped(reason)
}

// judge checks which of some messages, published to an empty queue, have arrived, and returns
// how many have.
func (q *limited) judge(sent []*message) (kept int) {
	// A QoS 1 message that is sent again may take a second place.
	places := q.limit
	for _, m := range sent {
		if m.qos == 1 {
			places -= m.resent
		}
	}
	for i, m := range sent {
		arrived := q.subscriber.session.got[m].live
		if arrived {
			kept++
		}
		must := i < places
		if q.whenFull == config.DropOldest {
			must = len(sent)-i < places // one place may be that of a message in flight
		}
		if must && !arrived {
			panic(violated(lost, "%v, number %d of %d for a queue of %d under %s, has not reached %s", m, i+1, len(sent), q.limit, q.whenFull, q.subscriber.id))
		}
	}
	// One more may have been published as the client came back.
	if kept < min(len(sent), places) || q.whenFull == config.DropOldest && kept > q.limit+1 {
		panic(violated(lost, "a queue of %d under %s has kept %d of %d messages", q.limit, q.whenFull, kept, len(sent)))
	}
	return kept
}

// lossyQueue has one drop while its client reads it. Any message may be missing, so what is
// checked is order, repeats, and that nothing sticks or leaks.
func lossyQueue(w *world) func() {
	policy := config.Policy{WhenFull: pick(w, config.DropOldest, config.DropNewest), MaxMessages: 1 + w.rand.IntN(4), KeepQoS0: w.oneIn(2)}
	w.setPolicy("*lossy*", policy)
	return func() {
		c := w.newClient(w.anyShard("lossy"), !w.oneIn(3))
		c.version, c.window = pick(w, packet.V5, packet.V311), pick[uint32](w, 1, 16)
		c.excused = func(*message) bool { return true }
		c.connect()
		c.awaitIdle().subscribed(pick(w, "lossy", "$share/any/lossy"))
		if c.persistent {
			w.unsettle(c)
		}
		publisher := w.feed("lossy")
		w.repeat(w.lease, func() {
			for i := 0; i < 6 && publisher.online() && len(publisher.session.flights) < 8; i++ {
				publisher.publish("lossy", pick[byte](w, 0, 1, 2), false, 0)
			}
		})
	}
}

// outliveAReport has a queue drain on a new server, just after the old one said that it was full.
func outliveAReport(w *world) {
	w.setPolicy("subscriber*", config.Policy{WhenFull: config.Backpressure, MaxMessages: 1})
	w.found(setup{nodes: 5, replicas: 2})
	old := w.except(w.controlLeader())[0]
	subscriber := w.join(w.nameAt("subscriber", old), persistent, nil).subscribed("news/0")
	subscriber.goOffline()
	publisher := w.join(w.nameNotOn("publisher", old), clean, w.except(old)[0])
	publisher.publish("news/0", 1, false, 0)
	publisher.awaitIdle()
	w.run(w.tick())
	w.assign(old, inspect.DutyDrained)
	w.await("the shard has moved", func() bool {
		server := w.server(shard.Of(subscriber.id))
		return server != nil && server != old
	})
	subscriber.asleep = false
	subscriber.connect()
	w.settle(w.drained(subscriber.id))
	publisher.awaitIdle().publish("news/0", 1, false, 0)
	expect(w.within(w.tick(), publisher.idle), "a publisher waits for an empty queue")
	w.assign(old, inspect.DutyActive)
}
