package sim

import (
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// runScripts runs each as a test of its own, with the usual ending.
func runScripts(t *testing.T, scripts map[string]func(*world)) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			for seed := range seedsUpTo(max(1, *seeds/200)) {
				if _, v := simulate(t, seed, traceOut(), func(w *world) { script(w); w.finish() }); v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}

// soon fails the run unless something comes to be within a lease.
func (w *world) soon(what string, done func() bool) {
	if !w.within(w.lease, done) {
		panic(violated(stuck, "waiting a lease until %s", what))
	}
}

// nameBeside returns a client id or a topic in the shard of another.
func nameBeside(prefix, other string) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(prefix, i); shard.Of(name) == shard.Of(other) {
			return name
		}
	}
}

// deadShard is five nodes, of which two are to die. Some shards die with them.
type deadShard struct {
	*world
	doomed  []*machine
	dead    string   // a name in a shard that dies
	healthy string   // and in one that keeps all its replicas
	home    *machine // which serves that
}

// newDeadShard has a subscriber to news/0 in the shard that dies.
func newDeadShard(w *world) *deadShard {
	w.found(setup{nodes: 5, replicas: 2})
	d := &deadShard{world: w}
	d.healthy = w.nameIn("healthy", func(replicas []*machine) bool {
		d.doomed, d.home = w.except(replicas...), replicas[0]
		for part := range shard.Count {
			if d.dies(w.replicasOf(part)) {
				return true
			}
		}
		return false
	})
	d.dead = w.nameIn("dead", d.dies)
	w.join(d.dead, persistent, d.home).subscribed("news/0").goOffline()
	return d
}

func (d *deadShard) dies(replicas []*machine) bool {
	return slices.Contains(replicas, d.doomed[0]) && slices.Contains(replicas, d.doomed[1])
}

func (d *deadShard) kill() {
	for _, m := range d.doomed {
		m.crash()
	}
	d.run(3 * d.lease)
}

// neighbour connects a client of the healthy shard.
func (d *deadShard) neighbour(prefix string, persistent, hasWill bool) *client {
	c := d.newClient(nameBeside(prefix, d.healthy), persistent)
	c.home, c.hasWill = d.home, hasWill
	c.connect()
	d.soon(c.id+" is let in", c.idle)
	return c
}

// expectService has new clients of the healthy shard connect, publish and leave their wills.
func (d *deadShard) expectService(round string) {
	watcher := d.neighbour("watcher"+round, persistent, false).subscribed("news/1").subscribed("will/+")
	for _, lasting := range []bool{clean, persistent} {
		c := d.neighbour(fmt.Sprint("visitor", round, lasting), lasting, true)
		for _, qos := range []byte{2, 1} {
			m := c.publish("news/1", qos, false, 0)
			d.soon("a message for the healthy shard is through", func() bool { return c.idle() && watcher.session.got[m].live })
		}
		will := c.conn.will
		c.hangUp()
		d.soon("a will is published, and its client is back", func() bool { return watcher.session.got[will].live && c.idle() })
	}
}

// publishToADeadShard is the scenario of guard.OwnPostings.
func publishToADeadShard(w *world) {
	d := newDeadShard(w)
	publisher := d.neighbour("publisher", persistent, false)
	d.kill()
	m := publisher.publish("news/0", 2, false, 0)
	w.run(w.tick())
	d.expectService("")
	expect(m.acked == 0, "%v is acknowledged while its shard is dead", m)
}

// resendBeforeItArrives is the scenario of guard.AwaitOutbox. The clean subscriber is owed
// the message once it is acknowledged, so that must wait until its node has it.
func resendBeforeItArrives(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	id := w.nameIn("publisher", func(replicas []*machine) bool { return len(replicas) == 3 })
	replicas := w.replicasOf(shard.Of(id))
	doomed, far := w.except(replicas...)[0], w.except(replicas...)[1]
	publisher := w.join(id, persistent, doomed)
	subscriber := w.join(w.nameAt("subscriber", far), clean, far).subscribed("news/0")
	w.censor(nil, far, w.next())
	m := publisher.publish("news/0", 2, false, 0)
	w.run(w.tick())
	publisher.home = replicas[1]
	doomed.crash()
	if w.within(3*w.lease, func() bool { return m.acked != 0 }) && !subscriber.session.got[m].live {
		panic(violated(lost, "%v was acknowledged before it had reached the subscriber's node", m))
	}
}

func TestDeadShard(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"what has arrived leaves the outbox, and the rest outlasts a change of server": func(w *world) {
			d := newDeadShard(w)
			publisher := d.neighbour("publisher", persistent, false)
			d.kill()
			publisher.publish("news/0", 2, false, 0)
			d.expectService("a")
			w.run(w.lease / 4)
			items, _, _ := d.home.node.State().Outbox(shard.Of(d.healthy), 0, 1<<20, nil)
			expect(len(items) == 1, "the outbox keeps %d items", len(items))

			old := d.home
			old.node.HandOver()
			w.await("another serves the shard", func() bool {
				d.home = w.server(shard.Of(d.healthy))
				return d.home != nil && d.home != old
			})
			d.expectService("b")
			old.crash()
		},

		"publishes for it do not take the room of others": func(w *world) {
			w.tuning = append(w.tuning, func(_ *machine, cfg *config.Config) { cfg.Queues.MemoryLimit = 8 << 20 })
			d := newDeadShard(w)
			var publishers []*client
			for i := range 8 {
				publishers = append(publishers, d.neighbour(fmt.Sprint("publisher", i, "-"), clean, false))
			}
			for i, c := range publishers {
				switch i {
				case 0: // The first few are proposed before anyone knows.
					for _, m := range d.doomed {
						m.crash()
					}
				case 4:
					d.kill()
				}
				c.publish("news/0", 1, false, 200<<10)
			}
			w.run(w.tick())
			d.expectService("")
			expect(d.home.node.Pending() < 1<<20, "%d bytes are proposed", d.home.node.Pending())
		},

		"a retained message for it does not keep another shard from its server": func(w *world) {
			d := newDeadShard(w)
			publisher := d.neighbour("publisher", persistent, false)
			d.kill()
			publisher.publish(nameBeside("state/", d.dead), 1, true, 0)
			w.run(w.tick())
			old := d.home
			old.node.HandOver()
			w.await("another serves the shard", func() bool {
				d.home = w.server(shard.Of(d.healthy))
				return d.home != nil && d.home != old
			})
			old.crash()
		},
	})
}
