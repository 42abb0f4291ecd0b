package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

var (
	// Only sessions that never end join the first group.
	groups  = []string{"$share/lasting/job/0", "$share/mixed/job/1"}
	filters = append([]string{"news/0", "news/1", "state/+", "will/+"}, groups...)
	topics  = []string{"news/0", "news/1", "job/0", "job/1"}
)

// randomRun is the script of a seed: any cluster, any clients, and any faults.
func randomRun(w *world) {
	s := setup{
		nodes: pick(w, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5, 5), replicas: pick(w, 2, 2, 3), memoryOnly: w.oneIn(4),
		lease: pick(w, 500*time.Millisecond, time.Second, 2*time.Second, 2*time.Second), tombstones: pick(w, 0, 1, 4),
		maxMessages: pick(w, 0, 0, 0, 0, 0, 6), indexInMemory: w.oneIn(2),
	}
	s.rebuildAfter, s.copyRate = pick(w, 0, 0, s.lease/2, 2*s.lease), pick[int64](w, 0, 0, 1<<20)
	s.spill = s.memoryOnly && w.oneIn(2)
	s.tight = w.oneIn(2)
	w.build(s)
	for _, m := range w.machines {
		m.rate, m.version = pick(w, 950, 1050, 950+w.upTo(100)), pick[uint64](w, shard.Version, shard.Version, nextVersion)
		m.zone = pick(w, "", "", "a", "b")
		m.setClock(w.upTo(wallSpread))
	}
	beginPlots := choosePlots(w)
	if !w.oneIn(10) {
		w.await("the cluster is founded", w.healthy)
	}
	beginPlots()
	large := pick(w, 0, 0, 0, 0, 0, 1, 6)
	for i := range 4 + w.rand.IntN(4) {
		c := w.newClient(fmt.Sprintf("c%d-%d", i, w.rand.IntN(100)), i < 2 || w.oneIn(2))
		c.version, c.qos, c.window = pick(w, packet.V5, packet.V5, packet.V311), pick[byte](w, 0, 1, 2, 2, 2), pick[uint32](w, 1, 3, 16)
		c.hasWill = w.oneIn(2)
		a := &actor{client: c, steady: i < 2 || c.persistent && w.oneIn(2), large: large}
		a.filters, a.topics, a.retains, a.restless = some(w, filters), some(w, topics), w.oneIn(2), !w.oneIn(3)
		w.after(w.upTo(w.tick()), c.connect)
		w.repeat(pick(w, 2*w.tick(), 6*w.tick()), a.act)
	}
	if s.maxMessages == 0 && w.oneIn(5) {
		hoard(w)
	}
	if w.oneIn(3) {
		feed(w)
	}
	w.latency = pick(w, w.latency, w.latency, 2*time.Millisecond, w.tick()/4)
	w.repeat(w.lease/2, func() { pick(w, w.machines...).keepUp() })
	w.run(w.upTo(w.lease / 2))
	newNemesis(w)
	w.run(2*w.lease + w.upTo(4*w.lease))
	w.finish()
}

// some returns one, a few or all. A client with few waits on few shards, so it carries on
// through faults that stop the others.
func some(w *world, all []string) []string {
	all = slices.Clone(all)
	w.rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:pick(w, 1, 2, len(all))]
}

// hoard makes a queue whose image takes several chunks, and has it drain or end at any time.
func hoard(w *world) {
	c := w.join("hoarder", persistent, nil).subscribed("bulk")
	c.goOffline()
	publisher := w.join("bulk", clean, nil)
	for range 24 {
		publisher.publish("bulk", pick[byte](w, 1, 2), false, 40<<10)
	}
	publisher.awaitIdle()
	w.after(w.upTo(6*w.lease), func() {
		if !w.healed {
			c.asleep, c.fresh, c.window = false, w.oneIn(3), 1
			c.connect()
		}
	})
}

// repeat does something at random intervals, until the world heals.
func (w *world) repeat(longest time.Duration, do func()) {
	w.after(w.upTo(longest), func() {
		if !w.healed {
			w.repeat(longest, do)
			do()
		}
	})
}

// actor is the application behind a client.
type actor struct {
	*client
	filters, topics   []string
	retains, restless bool
	steady            bool // it keeps its session
	large             int  // tenths of its messages are
}

func (a *actor) act() {
	if !a.online() {
		return
	}
	w, s := a.w, a.session
	switch n := w.rand.IntN(40); {
	case s.change == nil && (n < 7 || len(s.subscriptions) < len(a.filters)/2):
		a.changeSubscription()
	case n < 28:
		for range 1 + w.rand.IntN(3) {
			if len(s.flights) < 8 {
				a.publish(pick(w, a.topics...), pick[byte](w, 0, 1, 1, 2, 2), false, a.size())
			}
		}
	case n < 35 && a.retains:
		name := fmt.Sprintf("state/%s-%d", a.id, w.rand.IntN(3))
		if !slices.ContainsFunc(s.flights, func(f *flight) bool { return f.topic == name }) {
			a.publish(name, pick[byte](w, 1, 2), true, pick(w, cleared, a.size(), onDiskSize+a.size()))
		}
	case n >= 35 && a.restless:
		a.reconnect()
	}
	// What has just been sent is the most at risk.
	if k := a.conn; a.restless && w.oneIn(25) {
		w.after(w.upTo(3*time.Millisecond), func() {
			if a.conn == k && a.online() && !w.healed {
				a.reconnect()
			}
		})
	}
}

// onDiskSize is enough for the body of a retained message to leave memory.
const onDiskSize = 100

func (a *actor) size() int {
	if a.w.rand.IntN(10) < a.large {
		return a.w.rand.IntN(100 << 10)
	}
	return a.w.rand.IntN(40)
}

func (a *actor) changeSubscription() {
	switch filter := pick(a.w, a.filters...); {
	case filter == groups[0] && !a.steady, slices.Contains(groups, filter) && a.qos == 0:
	case a.session.subscription(filter) == nil:
		a.subscribe(filter)
	case a.w.oneIn(2):
		a.unsubscribe(filter)
	}
}

func (a *actor) reconnect() {
	w := a.w
	pick(w, a.hangUp, a.disconnect, a.walkAway)()
	if w.oneIn(6) {
		a.asleep = true
		w.after(w.upTo(6*w.lease), func() {
			if !w.healed {
				a.asleep = false
				a.connect()
			}
		})
	}
	if !a.steady && !a.staysClean && w.oneIn(3) {
		a.persistent = w.oneIn(2)
		a.fresh = a.persistent && a.version == packet.V5 && w.oneIn(2)
	}
}
