package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// ward is a cluster of which one node ails. Its subscriber is in a shard that that node leads.
type ward struct {
	*world
	patient, well         *machine
	publisher, subscriber *client
	visits                int
}

func newWard(w *world, s setup) *ward {
	w.found(s)
	d := &ward{world: w, patient: pick(w, w.controlLeader(), pick(w, w.machines...))}
	d.well = d.except(d.patient)[0]
	d.publisher = w.join("publisher", clean, d.well)
	d.subscriber = w.join(w.nameAt("subscriber", d.patient), persistent, d.well).subscribed("news/0")
	return d
}

// awaitFault waits until the others name the patient's fault, and have taken over what it led.
func (d *ward) awaitFault(kind string) {
	d.await(fmt.Sprint(d.patient, " leads nothing, and is shown as ", kind), func() bool {
		for _, m := range d.except(d.patient) {
			status, stats := m.node.Status()
			leads := status.Member(d.patient.name).Shards > 0 || status.ControlLeader == d.patient.name
			if leads || stats.ShardsUnserved > 0 || !slices.Contains(d.patient.faultsSeenBy(m), kind) || status.Brief().State != "degraded" {
				return false
			}
		}
		return true
	})
}

// expectPace has clients do all that waits for other nodes, and each step take no longer
// than if a frame had to be sent again.
func (d *ward) expectPace(rounds int) {
	quickly := func(what string, done func() bool) {
		if !d.within(6*d.tick(), done) {
			status, _ := d.well.node.Status()
			panic(violated(stuck, "waiting six ticks until %s: %q", what, status.Problems))
		}
	}
	for range rounds {
		d.visits++
		c := d.newClient(fmt.Sprint("visitor", d.visits), d.oneIn(2))
		c.home = d.well
		c.connect()
		quickly("a client is let in", c.idle)
		c.subscribe("state/+")
		quickly("it is subscribed", c.idle)
		c.publish("state/"+c.id, 1, true, 0)
		c.publish("news/0", 1, false, 0)
		quickly("its messages are acknowledged", c.idle)
		d.run(d.lease / 2)
	}
}

// pour publishes some bytes for the subscriber, with checkpoints as they would come, and reports
// whether each message was acknowledged in good time.
func (d *ward) pour(bytes int, checkpointing ...*machine) bool {
	const size = 32 << 10
	for i := range bytes / size {
		d.publisher.publish("news/0", 1, false, size)
		if !d.within(2*d.lease, d.publisher.idle) {
			return false
		}
		if i%8 == 7 {
			for _, m := range checkpointing {
				m.keepUp()
			}
		}
	}
	return true
}

func (d *ward) mustPour(bytes int, checkpointing ...*machine) {
	if !d.pour(bytes, checkpointing...) {
		panic(violated(stuck, "the publisher waits for %s", d.patient))
	}
}

func (d *ward) drainAndRecover() {
	d.subscriber.asleep = false
	d.subscriber.connect()
	d.settle(d.unanswered, d.missing, d.unhealthy)
}

const smallDisk = 2 << 20

// fillOneNode is the scenario of guard.Rest.
func fillOneNode(w *world) {
	d := newWard(w, three)
	d.subscriber.goOffline()
	d.patient.resize(smallDisk)
	d.mustPour(smallDisk, w.machines...)
	d.awaitFault(inspect.FaultNoRoom)
	d.expectPace(2)
	expect(d.patient.disk.size() < smallDisk, "it takes %d bytes", d.patient.disk.size())
	expect(!d.well.node.SafeToStop().Safe, "%s may stop", d.well)

	// Its disk stays as small, and it hears of nothing that is consumed.
	d.drainAndRecover()
	expect(w.seen["outdated replica dropped to make room; it will be copied again"] > 0, "it had room without dropping anything")
}

// slowOneNode is the scenario of guard.StandAside.
func slowOneNode(w *world) { slowNode(w, three, 700*time.Millisecond, true) }

func slowNode(w *world, s setup, syncTakes time.Duration, writesWait bool) {
	d := newWard(w, s)
	d.patient.writesWait = writesWait
	d.patient.slowDown(syncTakes)
	w.repeat(w.lease/4, func() {
		if d.publisher.idle() {
			d.publisher.publish("news/0", 1, false, 0)
		}
	})
	d.awaitFault(inspect.FaultSlow)
	w.run(2*w.lease + 2*syncTakes)
	d.expectPace(8)
	d.awaitFault(inspect.FaultSlow)
}

// poisoned is a cluster in which some builds panic at a retained message, whose shard has a
// subscriber with messages from before and after the last checkpoint.
type poisoned struct {
	*ward
	topic   string
	message *message
}

func newPoisoned(w *world, s setup) *poisoned {
	d := &poisoned{ward: newWard(w, s)}
	d.topic = nameBeside("state/poison", d.subscriber.id)
	d.subscriber.window = 1
	for range 2 {
		for _, m := range w.machines {
			m.keepUp()
		}
		for range 3 {
			d.publisher.publish("news/0", 1, false, 0)
		}
		d.publisher.publish(nameBeside(fmt.Sprint("state/", len(w.messages), "-"), d.topic), 1, true, 0)
		d.publisher.awaitIdle()
	}
	d.subscriber.goOffline()
	d.publisher.publish("news/0", 1, false, 0)
	d.publisher.awaitIdle()
	return d
}

func (d *poisoned) strike(buggy ...*machine) {
	for _, m := range buggy {
		m.bug = func(topic string) bool { return topic == d.topic }
	}
	d.message = d.publisher.publish(d.topic, 1, true, 0)
}

// expectOnlyItsShardStopped waits until the halt is shown, and then uses another shard.
func (d *poisoned) expectOnlyItsShardStopped() {
	d.await("fifteen shards are served, and each node shows every halt", func() bool {
		for _, m := range d.machines {
			status, stats := m.node.Status()
			if !status.Ready || stats.ShardsUnserved != 1 || len(status.Faults) != len(d.machines) || !slices.Equal(m.faultsSeenBy(d.well), []string{inspect.FaultHalted}) {
				return false
			}
		}
		return true
	})
	if d.publisher.online() {
		d.publisher.goOffline() // so that it is the entry in the log which must get through
	}
	d.visits++
	id := fmt.Sprint("bystander", d.visits)
	for shard.Of(id) == shard.Of(d.topic) {
		id += "x"
	}
	c := d.join(id, persistent, nil).subscribed("news/1")
	c.publish("news/1", 2, false, 0)
	c.awaitIdle()
	expect(d.message.acked == 0, "%v is acknowledged", d.message)
}

func (w *world) restartAll() {
	for _, m := range w.machines {
		m.keepUp()
	}
	for _, m := range w.machines {
		m.cutPower()
	}
	for _, m := range w.machines {
		m.start()
	}
}

// poisonAll is the scenario of guard.Halt.
func poisonAll(w *world) {
	d := newPoisoned(w, three)
	d.strike(w.machines...)
	d.expectOnlyItsShardStopped()
	w.restartAll()
	d.expectOnlyItsShardStopped()
	d.upgrade()
}

// saveHalfOfIt is the scenario of guard.Revert.
func saveHalfOfIt(w *world) {
	d := newPoisoned(w, three)
	d.strike(w.machines...)
	d.expectOnlyItsShardStopped()
	d.upgrade()
}

// upgrade restarts all on a build without the bug.
func (d *poisoned) upgrade() {
	w := d.world
	for _, m := range w.machines {
		m.bug = nil
	}
	w.restartAll()
	w.awaitCalm()
	if d.well.retained(d.topic)[d.topic] == "" {
		panic(violated(lost, "the entry that was tried again has had no effect"))
	}
}

// recoverOnTwo is the scenario of guard.Survivors.
func recoverOnTwo(w *world) {
	w.found(setup{nodes: 4, replicas: 2})
	a, b := w.machines[0], w.machines[1]
	id := w.nameIn("subscriber", func(r []*machine) bool { return slices.Contains(r, a) && slices.Contains(r, b) })
	w.join(id, persistent, a).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, a)
	w.run(w.lease)
	for _, m := range w.except(a, b) {
		w.retire(m)
	}
	w.run(2 * w.lease)
	w.censor(nil, nil, id+"\x01") // so its image never comes
	recovered := false
	w.recoverAt(a, func(inspect.Recovery) { recovered = true })
	w.await("it is recovered", func() bool { return recovered })
	if w.within(4*w.lease, publisher.idle) {
		m := publisher.publish("news/0", 1, false, 0)
		w.within(w.lease, publisher.idle)
		if m.acked != 0 && (!a.disk.holds(m.payload()) || !b.disk.holds(m.payload())) {
			panic(violated(lost, "%v is acknowledged with one copy", m))
		}
	}
	w.drop = nil
	w.awaitCalm()
	w.expectCopies(2)
}

func (w *world) expectCopies(copies int) {
	_, status := w.ask()
	expect(status.Copies == copies, "the status gives %d copies, not %d", status.Copies, copies)
}

func TestNoRoom(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"it catches up once it is given room": func(w *world) {
			d := newWard(w, pick(w, three, setup{nodes: 5, replicas: 2}))
			d.subscriber.goOffline()
			d.patient.resize(1)
			d.awaitFault(inspect.FaultNoRoom)
			d.mustPour(256 << 10)
			d.patient.resize(0)
			w.awaitCalm()
			expect(d.patient.disk.holds(w.messages[len(w.messages)-1].payload()), "it lacks the last message")
		},

		"its disk takes nothing at all, while another node restarts": func(w *world) {
			d := newWard(w, setup{nodes: 5, replicas: 3})
			d.patient.disk.full = true
			d.mustPour(256 << 10)
			d.awaitFault(inspect.FaultNoRoom)
			d.except(d.patient, d.well)[0].restart()
			w.run(3 * w.lease)
			d.awaitFault(inspect.FaultNoRoom)
			d.expectPace(2)
		},

		"too few have room, so publishers wait and consumers drain": func(w *world) {
			d := newWard(w, pick(w, three, three, setup{nodes: 3, replicas: 3}))
			d.subscriber.goOffline()
			small := w.except(d.well)
			if w.replicas == 3 {
				small = small[:1]
			}
			for i, m := range small {
				m.resize(smallDisk + int64(i)*smallDisk/2)
			}
			expect(!d.pour(2*smallDisk, w.machines...), "the publisher never waited")
			for _, m := range small {
				expect(m.disk.size() < m.capacity, "%s takes %d bytes of %d", m, m.disk.size(), m.capacity)
			}
			d.drainAndRecover()
		},

		"all run out at once, and consumers drain": func(w *world) {
			d := newWard(w, three)
			d.subscriber.goOffline()
			d.mustPour(256 << 10)
			for _, m := range w.machines {
				m.resize(1)
			}
			w.run(w.lease)
			d.subscriber.asleep = false
			d.subscriber.connect()
			w.settle(w.missing, w.undrained)
		},
	})
}

func TestSlowNode(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"its syncs outlast its lease": func(w *world) {
			slowNode(w, pick(w, three, setup{nodes: 5, replicas: 2}), 3*time.Second, w.oneIn(2))
		},

		"it writes no checkpoints": func(w *world) {
			w.tuning = append(w.tuning, func(m *machine, cfg *config.Config) {
				m.memoryCap, cfg.Queues.MemoryLimit = 32<<20, 16<<20
			})
			d := newWard(w, three)
			d.subscriber.lag = func() time.Duration { return 10 * time.Millisecond } // so that all is stored
			others := d.except(d.patient)
			d.mustPour(1<<20, others...)
			d.awaitFault(inspect.FaultSlow)
			w.run(w.tick()) // a replica rests from the tick after it has handed over
			size := d.patient.disk.size()
			d.mustPour(1<<20, others...)
			expect(d.patient.disk.size() < size+64<<10, "it has logged %d bytes more", d.patient.disk.size()-size)
			w.run(w.lease)
			d.expectPace(2)
			d.patient.keepUp()
		},

		"a sync that stalls holds nobody up": func(w *world) {
			d := newWard(w, three)
			sender := w.join("sender", clean, d.patient)
			w.join("listener", clean, d.well).subscribed("news/0")
			d.patient.slowDown(4 * w.lease)
			for end := w.now + w.lease*5/4; w.now < end; w.run(w.tick()) {
				sender.publish("news/0", 1, false, 0)
				expect(w.within(50*time.Millisecond, sender.idle), "a client of %s waits for its disk", d.patient)
			}
			expect(sender.dialled == 1, "it has dialled %d times", sender.dialled)
		},

		"all are slow, so all serve": func(w *world) {
			d := newWard(w, three)
			d.subscriber.goOffline() // so that every message is written
			for _, m := range w.machines {
				m.slowDown(300 * time.Millisecond)
			}
			for end := w.now + 8*w.lease; w.now < end; {
				d.publisher.awaitIdle().publish("news/0", 1, false, 0)
			}
			_, status := w.ask()
			expect(len(status.Faults) == 3 && d.publisher.dialled == 1, "the publisher has dialled %d times, and the faults are %v", d.publisher.dialled, status.Faults)
		},
	})
}

func TestHaltedReplica(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"one fails at an entry, and then at its image": func(w *world) {
			d := newPoisoned(w, pick(w, three, setup{nodes: 3, replicas: 2, memoryOnly: true}, setup{nodes: 5, replicas: 2}))
			buggy := pick(w, w.replicasOf(shard.Of(d.topic))...)
			if buggy == d.well {
				buggy = d.patient
			}
			d.strike(buggy)
			d.publisher.awaitIdle()
			w.await("its image fails", func() bool { return w.seen["panic in apply"] > 1 })
			w.run(w.lease)
			expect(slices.Contains(buggy.faultsSeenBy(d.well), inspect.FaultHalted), "no halt is shown")
			d.expectPace(2)
			if !w.memoryOnly {
				buggy.crash() // with the chunk in its log
				buggy.start()
				w.run(2 * w.lease)
			}
			buggy.bug = nil
			w.awaitCalm()
		},

		"all fail while a checkpoint is being written": func(w *world) {
			d := newPoisoned(w, three)
			d.strike(w.machines...)
			for w.seen["panic in apply"] < 3 {
				pick(w, d.patient, pick(w, w.machines...)).keepUp()
				w.run(time.Millisecond)
			}
			d.expectOnlyItsShardStopped()
			d.upgrade()
		},
	})
}

func TestCopies(t *testing.T) {
	runScripts(t, map[string]func(*world){
		"a cluster grows, and then is recovered on one node": func(w *world) {
			w.found(setup{nodes: 1, replicas: 2})
			w.expectCopies(1)
			id := w.join("subscriber", persistent, nil).subscribed("news/0").id
			w.censor(nil, nil, id+"\x01")
			w.add()
			w.run(2 * w.lease)
			w.expectCopies(1)
			w.drop = nil
			w.awaitCalm()
			w.expectCopies(2)
			w.recoverWith(w.machines[0], inspect.ShardWhole)
			w.expectCopies(1)
		},
	})
}
