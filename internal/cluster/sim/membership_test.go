package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// loseOneMidMove is the scenario of guard.LearnFirst.
func loseOneMidMove(w *world) {
	w.found(setup{nodes: 4, replicas: 2})
	leaver := w.machines[0]
	id := w.nameIn("subscriber", func(replicas []*machine) bool { return slices.Contains(replicas[1:], leaver) })
	replicas := w.replicasOf(shard.Of(id))
	w.join(id, persistent, replicas[0]).subscribed("news/0").goOffline()
	w.censor(nil, w.except(replicas...)[0], id) // so its image never comes
	w.remove(leaver)
	w.run(2 * w.lease)
	replicas[0].wipe()
}

// stopTwoAtOnce is the scenario of guard.Turns.
func stopTwoAtOnce(w *world) {
	w.found(three)
	publisher := w.join("publisher", clean, w.machines[2])
	w.join(w.nameAt("subscriber", w.machines[0]), persistent, w.machines[2]).subscribed("news/0")
	var told []*machine
	for _, m := range w.machines[:2] {
		m.node.Assign(m.name, inspect.DutyDrained, func(error) {})
	}
	w.run(2 * w.lease)
	for _, m := range w.machines[:2] {
		if m.node.SafeToStop().Safe {
			told = append(told, m)
		}
	}
	if len(told) == 0 {
		panic(violated(broken, "neither may stop"))
	}
	for _, m := range told {
		m.crash()
	}
	publisher.publish("news/0", 1, false, 0)
	publisher.awaitIdle()
}

// restartAfterADismissal has the last member start again before it has dropped the vote of the
// one that it has dismissed. To stop that one would leave it with no majority.
func restartAfterADismissal(w *world) {
	w.found(setup{nodes: 2, replicas: 2})
	last := w.controlLeader()
	dismissed := w.except(last)[0]
	w.remove(dismissed)
	for end := w.now + w.patience(); w.seen["member removed"] == 0; w.run(w.latency / 2) {
		expect(w.now < end, "%s is not dismissed", dismissed)
	}
	w.isolate(dismissed)
	last.keepUp()
	last.crash()
	last.start()
	w.run(2 * w.lease)
	expect(!last.lists(dismissed) && !last.node.Ready(), "%s lists %s, or does without its vote", last, dismissed)
	status, _ := last.node.Status()
	expect(status.Replication.InProgress, "%s says that replication has finished", last)
}

// busy gives a cluster clients that publish all the time, at QoS 1 and 2.
func (w *world) busy() {
	for i := range 4 {
		c := w.newClient(fmt.Sprint("c", i), persistent)
		c.qos = 2
		a := &actor{client: c, steady: true, filters: filters, topics: topics, retains: true}
		c.connect()
		w.repeat(4*w.tick(), a.act)
	}
	w.run(w.lease)
}

// holders returns how many replicas each machine has.
func (w *world) holders() map[*machine]int {
	held := map[*machine]int{}
	for part := range shard.Count {
		for _, m := range w.replicasOf(part) {
			held[m]++
		}
	}
	return held
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		panic(violated(broken, format, args...))
	}
}

// restart is what a rollout does once it is told that it may.
func (m *machine) restart() {
	p := m.process
	p.node.HandOver()
	m.w.await(m.name+" has handed over", p.node.HandedOver)
	m.stop()
	m.w.await(m.name+" has stopped", func() bool { return m.process == nil })
	m.start()
}

// rollOut has every node wait for its turn at once, and restarts each when it is told yes.
func (w *world) rollOut(change func(*machine)) {
	for waiting := w.except(); len(waiting) > 0; {
		var next *machine
		w.await("one is safe to stop", func() bool {
			for _, m := range waiting {
				m.node.TakeTurn(func(err error) {
					if err == nil && next == nil && m.node.SafeToStop().Safe {
						next = m
					}
				})
			}
			w.run(2 * w.tick())
			return next != nil
		})
		change(next)
		next.restart()
		waiting = slices.DeleteFunc(waiting, func(m *machine) bool { return m == next })
	}
	w.awaitCalm()
}

// watchPauses fails the run if any shard goes without a server, or its copies, for too long.
func (w *world) watchPauses(limit time.Duration) {
	var served [shard.Count]time.Duration
	for part := range served {
		served[part] = w.now
	}
	w.repeat(w.tick(), func() {
		for part := range served {
			if m := w.server(part); m != nil {
				if status, _ := m.node.Status(); !status.Shards[part].Stalled {
					served[part] = w.now
				}
			}
			expect(w.now-served[part] <= limit, "shard %d has paused for %v", part, w.now-served[part])
		}
	})
}

var maintenance = map[string]func(*world){
	"1, 3, 5 and 3 nodes, and a rolling restart": func(w *world) {
		w.found(setup{nodes: 1, replicas: 2})
		w.busy()
		w.watchPauses(w.lease / 2)
		for range 2 {
			w.add()
			w.add()
			w.awaitCalm()
		}
		for m, held := range w.holders() {
			expect(held == 9 || held == 10, "%s has %d of 48 replicas", m, held)
		}
		w.remove(w.controlLeader())
		w.remove(w.staying()[0])
		w.awaitCalm()
		w.rollOut(func(*machine) {})
	},

	"a join degrades nothing": func(w *world) {
		w.found(setup{nodes: pick(w, 1, 2, 3), replicas: 2})
		w.add()
		for end := w.now + 3*w.lease; w.now < end; w.run(w.tick() / 10) {
			for _, m := range w.machines {
				status, _ := m.node.Status()
				expect(status.Brief().State != "degraded", "%s says %+v, with the problems %q", m, status.Brief(), status.Problems)
			}
		}
	},

	"replica_count goes up and down": func(w *world) {
		w.found(setup{nodes: 5, replicas: 2})
		w.busy()
		for _, replicas := range []int{3, 2} {
			w.rollOut(func(m *machine) { m.replicas = replicas })
			expect(len(w.replicasOf(0)) == 2*replicas-1, "a shard is on %v", w.replicasOf(0))
		}
	},

	"a cluster too small to stay available says so": func(w *world) {
		w.found(pick(w, setup{nodes: 1, replicas: 2}, setup{nodes: 2, replicas: 2}, setup{nodes: 3, replicas: 3}, setup{nodes: 3, replicas: 1}))
		w.busy()
		w.rollOut(func(m *machine) { expect(m.node.SafeToStop().Downtime, "%s says %v", m, m.node.SafeToStop()) })
	},

	"a dead node is rebuilt elsewhere, and gets a share back": func(w *world) {
		w.found(setup{nodes: 4, replicas: 2, rebuildAfter: 5 * time.Second})
		w.busy()
		dead, other := w.machines[1], w.machines[2]
		dead.crash()
		w.run(w.rebuildAfter - time.Second)
		expect(w.holders()[dead] == 12 && !other.node.SafeToStop().Safe, "%v, and %v", w.holders(), other.node.SafeToStop())
		w.await("it is rebuilt", func() bool {
			_, stats := other.node.Status()
			return w.holders()[dead] == 0 && stats.ShardsUnderReplicated == 0
		})
		dead.start()
		w.awaitCalm()
		expect(w.holders()[dead] == 12, "%v", w.holders())
	},

	"a drained node holds nothing, through a restart": func(w *world) {
		w.found(setup{nodes: 4, replicas: 2})
		w.busy()
		m := w.controlLeader()
		w.assign(m, inspect.DutyDrained)
		w.awaitCalm()
		m.restart()
		w.awaitCalm()
		expect(w.holders()[m] == 0 && w.controlLeader() != m && m.node.State().Empty(), "%v, led by %v", w.holders(), w.controlLeader())
	},

	"copies are kept in different zones": func(w *world) {
		w.found(setup{nodes: 6, replicas: 2})
		w.rollOut(func(m *machine) { m.zone = fmt.Sprint("zone", m.number/2) })
		for part := range shard.Count {
			r := w.replicasOf(part)
			expect(r[0].zone != r[1].zone && r[1].zone != r[2].zone && r[0].zone != r[2].zone, "shard %d is on %v", part, r)
		}
	},

	"a wiped founder that lists only itself joins": func(w *world) {
		w.found(setup{nodes: 1, replicas: 2})
		w.busy()
		w.add()
		w.add()
		w.awaitCalm()
		founder := w.machines[0]
		founder.wipe()
		founder.peers = []string{founder.name}
		founder.start()
	},

	"a drain is undone at any moment": func(w *world) {
		w.found(setup{nodes: 4, replicas: 2})
		w.busy()
		for range 8 {
			m := pick(w, w.machines...)
			m.node.Assign(m.name, inspect.DutyDrained, func(error) {})
			w.run(w.upTo(8 * w.tick()))
			w.assign(m, inspect.DutyActive)
			w.run(w.upTo(8 * w.tick()))
		}
	},

	"the power fails as a node is dismissed": func(w *world) {
		w.found(three)
		leaver, other := w.machines[0], w.machines[1]
		w.remove(leaver)
		dismissed := w.seen["member removed"]
		w.await("it is dismissed", func() bool { return w.seen["member removed"] > dismissed })
		w.run(2 * time.Millisecond)
		for _, m := range w.machines {
			m.cutPower()
		}
		leaver.start() // so that it stands first
		w.run(w.upTo(w.lease / 2))
		other.start()
		w.run(w.lease)
	},

	"every member comes back at another address": func(w *world) {
		w.found(setup{nodes: pick(w, 2, 3), replicas: 2})
		w.busy()
		for _, m := range w.machines {
			m.crash()
			m.address += "-moved"
		}
	},

	"a node is wiped again while it is being rebuilt": func(w *world) {
		w.found(setup{nodes: 3, replicas: 2, memoryOnly: true})
		for range 4 {
			w.machines[2].crash()
			w.machines[2].start()
			w.run(w.lease + w.upTo(w.lease/3))
		}
	},

	"a leaver that has the second copy stalls": func(w *world) {
		w.found(three)
		down, leaver := w.machines[1], w.machines[2]
		down.crash()
		w.run(2 * w.lease)
		w.remove(leaver)
		w.run(2*w.lease + w.upTo(w.lease))
		leaver.pause()
		w.run(3 * w.lease / 4)
		leaver.resume()
		w.run(3 * w.lease)
		_, stats := w.machines[0].node.Status()
		expect(w.seen["replica moved away"] == 0 && stats.ShardsUnserved == 0, "it has given up %d replicas, and %d shards are unserved", w.seen["replica moved away"], stats.ShardsUnserved)
	},

	"a shard acknowledges while others are recovered": func(w *world) {
		w.found(setup{nodes: 5, replicas: 2})
		id := w.nameIn("client", func(replicas []*machine) bool {
			lost := w.except(replicas...)
			for part := range shard.Count {
				if slices.Contains(w.replicasOf(part), lost[0]) && slices.Contains(w.replicasOf(part), lost[1]) {
					return true
				}
			}
			return false
		})
		left := w.replicasOf(shard.Of(id))
		c := w.join(id, persistent, left[0]).subscribed("news/0")
		for _, m := range w.except(left...) {
			w.retire(m)
		}
		w.run(2 * w.lease)
		w.drop = func(from, to *machine, frame []byte) bool { // The follower that recovers has a slow link.
			slow := from == left[2] || to == left[2]
			if slow {
				w.after(5*time.Millisecond, func() { w.carry(from, to, frame) })
			}
			return slow
		}
		recovered := false
		w.repeat(2*time.Millisecond, func() {
			if !recovered && c.idle() {
				c.publish("news/0", 1, false, 0)
			}
		})
		w.run(3*w.tick() + w.upTo(2*w.tick()))
		w.recoverAt(left[2], func(inspect.Recovery) { recovered = true })
		w.await("it is recovered", func() bool { return recovered })
	},

	"two of three are dismissed in one moment": func(w *world) {
		w.found(three)
		for _, m := range w.except(w.controlLeader()) {
			w.remove(m)
		}
	},

	"a disk is lost while a leaver is away": func(w *world) {
		w.found(setup{nodes: 4, replicas: 2})
		leaver := w.machines[3]
		leaver.crash()
		w.run(w.lease)
		w.remove(leaver)
		w.await("a replica is copied", func() bool { return w.seen["replica copied"] > 0 })
		w.run(w.upTo(6 * w.tick()))
		w.machines[0].wipe()
		w.run(w.lease)
	},

	"a leader is lost as it drops a voter": func(w *world) {
		w.found(setup{nodes: 4, replicas: 2})
		leader, leaver := w.machines[0], w.machines[1]
		w.remove(leaver)
		w.await("a replica is copied", func() bool { return w.seen["replica copied"] > 0 })
		w.run(w.upTo(6 * w.tick()))
		w.cut([]*machine{leader}, w.machines[2:3]) // which so does not learn what is committed
		w.run(w.upTo(5 * w.tick()))
		leader.wipe()
	},

	"a removed node that comes back is fenced": func(w *world) {
		w.found(setup{nodes: 4, replicas: 2})
		w.busy()
		m := w.machines[1]
		w.retire(m)
		w.remove(m)
		w.awaitCalm()
		m.revive()
	},

	"two old members come back after a recovery": func(w *world) {
		w.found(setup{nodes: 3, replicas: 3})
		w.busy()
		survivor, old := w.machines[0], w.except(w.machines[0])
		w.recoverWith(survivor, inspect.ShardWhole)
		w.add()
		w.awaitCalm()
		for _, m := range old {
			m.revive()
		}
		w.await("they are fenced", func() bool { return w.unfenced() == nil })
		w.partition(old, w.machines)
		for _, m := range old {
			m.crash()
			m.revive()
		}
		w.run(2 * w.lease)
		expect(w.unfenced() == nil, "after a restart, %v", w.unfenced())
	},

	// The survivor's copy of the publisher's shard misses some posts, whose numbers the
	// subscriber's shard has seen.
	"a recovered shard has lost the end of its log": func(w *world) {
		w.found(three)
		survivor, other := w.machines[0], w.machines[1]
		w.join(w.nameAt("subscriber", w.machines[2]), persistent, survivor).subscribed("news/0")
		publisher := w.join(w.nameAt("publisher", other), persistent, other)
		w.censor(other, survivor, "news/0")
		for range 3 {
			publisher.publish("news/0", 2, false, 0)
			publisher.awaitIdle()
		}
		w.run(w.tick())
		publisher.goOffline()
		w.recoverWith(survivor, inspect.ShardBehind)
		w.drop, publisher.home, publisher.asleep, publisher.fresh = nil, survivor, false, true
		publisher.connect()
		publisher.awaitIdle().publish("news/0", 2, false, 0)
	},

	"five nodes lose the majority of some shards": func(w *world) {
		w.found(setup{nodes: 5, replicas: 2})
		w.busy()
		for _, c := range w.clients {
			c.goOffline()
		}
		w.run(w.lease) // so that every copy is whole, whatever the plan fears
		w.retire(w.machines[0])
		w.retire(w.machines[0])
		recovered := false
		w.recoverAt(w.machines[0], func(inspect.Recovery) { recovered = true })
		w.await("it is recovered", func() bool { return recovered })
	},
}

// recoverWith loses all but one machine, and recovers from that.
func (w *world) recoverWith(survivor *machine, outcome string) {
	for _, m := range w.except(survivor) {
		w.retire(m)
	}
	var plan inspect.Recovery
	w.recoverAt(survivor, func(p inspect.Recovery) { plan = p })
	w.await("it is recovered", func() bool { return plan.ID != "" })
	expect(!slices.ContainsFunc(plan.Shards, func(s inspect.RecoveredShard) bool { return s.Outcome != outcome }), "the plan was %+v", plan)
	w.awaitCalm()
}

func TestMaintenance(t *testing.T) {
	for name, script := range maintenance {
		t.Run(name, func(t *testing.T) {
			for seed := range seedsUpTo(max(scenarioSeeds, *seeds/200)) {
				if _, v := simulate(t, seed, traceOut(), func(w *world) { script(w); w.finish() }); v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}
