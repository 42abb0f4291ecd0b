package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A plot is some settings, with clients and an operator that they matter to. It has topics of
// its own, so it can share a run with any other clients.
//
// It is called before the machines start, and tunes them. It returns what starts its clients.
type plot func(*world) (begin func())

var plots = []struct {
	name string
	plot plot
}{
	{"a queue at its limit", fillingQueue},
	{"a lossy queue that is being read", lossyQueue},
	{"a consumer that refuses", refusingConsumer},
	{"poison", poisonedConsumer},
	{"an operator that sets aside", meddlingOperator},
	{"rights that change", changingRights},
	{"things that expire", expiringThings},
	{"backups", backups},
}

// choosePlots gives half of the random runs a few.
func choosePlots(w *world) (begin func()) {
	var beginnings []func()
	for _, i := range w.rand.Perm(len(plots))[:pick(w, 0, 0, 0, 1, 1, 2)] {
		w.trace("world", "has %s", plots[i].name)
		beginnings = append(beginnings, plots[i].plot(w))
	}
	return func() {
		for _, begin := range beginnings {
			begin()
		}
		if w.maxMessages > 0 {
			w.purgeAbandoned()
		}
	}
}

// TestPlots runs each by itself, under faults.
func TestPlots(t *testing.T) {
	for _, p := range plots {
		t.Run(p.name, func(t *testing.T) {
			for seed := range seedsUpTo(*seeds/100 + 1) {
				_, v := simulate(t, seed, traceOut(), func(w *world) {
					w.build(setup{nodes: pick(w, 3, 3, 5), replicas: 2, lease: time.Second})
					begin := p.plot(w)
					w.await("the cluster is founded", w.healthy)
					begin()
					w.repeat(w.lease/2, func() { pick(w, w.machines...).keepUp() })
					newNemesis(w)
					w.run(4 * w.lease)
					w.finish()
				})
				if v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}

// setPolicy gives one to the queues whose names match a pattern.
func (w *world) setPolicy(pattern string, policy config.Policy) {
	w.trace("world", "gives %s the policy %+v", pattern, policy)
	w.tuning = append(w.tuning, func(_ *machine, cfg *config.Config) {
		cfg.Queues.Policies = append(cfg.Queues.Policies, config.Rule{ClientID: pattern, Policy: policy})
	})
}

// keepDeadLetters readies the queues whose names hold a word to have any number. Under a limit
// they would hold their publishers back until an operator came.
func (w *world) keepDeadLetters(word string, maxDeliveries int) {
	w.setPolicy("*"+word+"*", config.Policy{WhenFull: config.Backpressure, MaxDeliveries: maxDeliveries})
}

// anyShard returns a client id that begins with a prefix.
func (w *world) anyShard(prefix string) string { return fmt.Sprintf("%s-%d", prefix, w.rand.IntN(100)) }

// consumer returns a persistent client that has subscribed.
func (w *world) consumer(prefix, filter string, qos byte) *client {
	c := w.newClient(w.anyShard(prefix), persistent)
	c.qos, c.window = qos, pick[uint32](w, 1, 3, 16)
	c.connect()
	return c.awaitIdle().subscribed(filter)
}

// feed has a new client publish to a topic until the world heals.
func (w *world) feed(topic string) *client {
	c := w.join(w.anyShard("to-"+topic), persistent, nil)
	w.repeat(4*w.tick(), func() {
		if c.online() && len(c.session.flights) < 4 {
			c.publish(topic, pick[byte](w, 1, 2), false, w.rand.IntN(40))
		}
	})
	return c
}

// unsettle has a client hang up now and then, until the world heals.
func (w *world) unsettle(c *client) {
	w.repeat(2*w.lease, func() {
		if c.online() {
			pick(w, c.hangUp, c.disconnect)()
		}
	})
}

// nap has a client go away now and then, until the world heals.
func (w *world) nap(c *client) {
	w.repeat(2*w.lease, func() {
		if !c.online() {
			return
		}
		c.goOffline()
		w.after(w.upTo(2*w.lease), func() {
			if !w.healed {
				c.asleep = false
				c.connect()
			}
		})
	})
}

// on returns the messages that have been sent to a topic.
func (w *world) on(topic string) (all []*message) {
	for _, m := range w.messages {
		if m.topic == topic {
			all = append(all, m)
		}
	}
	return all
}

// atServer has the node that serves a queue do something, if one does.
func (w *world) atServer(queue string, do func(*machine)) {
	if m := w.server(shard.Of(queue)); m != nil {
		m.do(m.process, func() { do(m) })
	}
}

// drained objects while any replica of some queues holds a message that is no dead letter.
func (w *world) drained(queues ...string) func() *violation {
	return func() *violation {
		for _, m := range w.machines {
			for _, name := range queues {
				if q := m.queue(name); q != nil && q.Depth().Messages > 0 {
					return violated(stuck, "%d messages stay queued for %q on %s", q.Depth().Messages, name, m)
				}
			}
		}
		return nil
	}
}

// queue returns the machine's replica of that of a client id or a shared filter, or nil.
func (m *machine) queue(name string) *shard.Queue {
	if m.process == nil {
		return nil
	}
	if g := m.node.State().Group(name); g != nil {
		return &g.Queue
	}
	if s, _ := m.node.State().Client(name); s != nil {
		return &s.Queue
	}
	return nil
}
