package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// scenarios are the interleavings in which the promise would break, each with the guard
// that stops it. A script goes on whether or not the guard has held something back.
var scenarios = []struct {
	name    string
	guard   guard.Guard
	without string // the kind of violation
	script  func(*world)
}{
	{"a node that is given up acknowledges", guard.Lease | guard.RoundTrip, lost, subscribeBehindItsBack},
	{"SUBACK overtakes its route", guard.ConfirmRoute, lost, subscribeBehindItsBack},
	{"a new control leader cuts a lease short", guard.WaitOutLeases | guard.RoundTrip, lost, deposeTheGrantor},
	{"a node restarts with stale routes", guard.CatchUp, lost, restartStale},
	{"a QoS 2 source fails over after its target commits", guard.Outbox, duplicated, failOverTheSource},
	{"a batch overtakes one that was lost", guard.Contiguous, lost, loseTheFirstBatch},
	{"a client id is live on two nodes", guard.Claim, twoLive, connectTwice},
	{"a deposed server's retained will lands late", guard.Handover, resurrected, retainAWillLate},
	{"a deposed server's record lands late", guard.Fence, stuck, openLate},
	{"a new subscriber misses both copies", guard.ConfirmRetained, lost, subscribeBetweenCopies},
	{"a majority is short of the replica count", guard.Copies, lost, publishWithOneAway},
	{"the power fails everywhere", guard.Sync, lost, cutAllPower},
	{"a disk is lost in the middle of a move", guard.LearnFirst, stuck, loseOneMidMove},
	{"two nodes drain at once", guard.Turns, stuck, stopTwoAtOnce},
	{"a node starts on an old copy", guard.Lineage, lost, startOnAnOldCopy},
	{"an old copy votes before its witness is heard", guard.RollCall, stuck, outrunTheWitness},
	{"two stores are damaged at once", guard.Spare, stuck, damageTwoAtOnce},
	{"a bit flips on the leader", guard.Mend, lost, flipABitOnTheLeader},
	{"nodes are refilled from one with damage", guard.CopyWhole, lost, refillFromDamage},
	{"the last good copy is on a node that is down", guard.AskAll, lost, damageTwoWithTheThirdAway},
	{"the last good copy is on a replica that needs an image", guard.KeepFormer, lost, damageTwoWithTheThirdBehind},
	{"the last good copy is on a node that is removed", guard.CheckFirst, lost, removeTheLastGoodCopy},
	{"the last good copy is on a leaver that is down for a moment", guard.CheckFirst, lost, removeTheLastGoodCopyAsItRestarts},
	{"the last good copy is on a replica that a lower count drops", guard.CheckFirst, lost, lowerTheCountOverDamage},
	{"a heartbeat waits behind a large message", guard.Lanes, stuck, publishOverSlowLinks},
	{"data piles up for a slow follower", guard.Room, leaked, outrunAFollower},
	{"a chunk takes longer than a pull waits", guard.LaneClock, stuck, refillOverASlowLink},
	{"a large message goes to every shard at once", guard.Unapplied, leaked, fanOutAtOnce},
	{"an image is larger than the room for it", guard.Fit, leaked, refillWithoutRoom},
	{"a QoS 2 message waits for a dead shard", guard.OwnPostings, stuck, publishToADeadShard},
	{"a QoS 2 message is resent before it has arrived", guard.AwaitOutbox, lost, resendBeforeItArrives},
	{"a message is both queued and on its way", guard.ExactLimit, lost, countTwice},
	{"all nodes are drained at once", guard.LastActive, stuck, drainAll},
	{"one node has no room", guard.Rest, stuck, fillOneNode},
	{"one node syncs slowly", guard.StandAside, stuck, slowOneNode},
	{"every replica panics at a record", guard.Halt, broken, poisonAll},
	{"a half-applied record meets a checkpoint", guard.Revert, lost, saveHalfOfIt},
	{"a recovered shard has one voter", guard.Survivors, lost, recoverOnTwo},
	{"a suspended node wakes with its lease", guard.RoundTrip, lost, wakeBehindItsLease},
	{"the control leader's clock is ahead at a restart", guard.MajorityTime, lost, leadWithAClockAhead},
	{"a node compacts by its own clock", guard.CommittedTime, lost, compactByAWrongClock},
	{"an offer overtakes a stored message", guard.SentAll, reordered, offerBehindALargeMessage},
	{"an offer is written while its subscriber has it", guard.Recall, duplicated, loseTheTake},
}

// unguardedSeeds is how many tries a scenario has to fail, since some need an election to
// go one way.
const unguardedSeeds = 40

func TestScenarios(t *testing.T) {
	for _, s := range scenarios {
		run := func(t *testing.T, seed uint64) *violation {
			_, v := simulate(t, seed, traceOut(), func(w *world) { s.script(w); w.finish() })
			return v
		}
		t.Run(s.name+"/guarded", func(t *testing.T) {
			for seed := range seedsUpTo(scenarioSeeds) {
				if v := run(t, seed); v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
		t.Run(s.name+"/unguarded", func(t *testing.T) {
			without(t, s.guard)
			for seed := range seedsUpTo(unguardedSeeds) {
				if v := run(t, seed); v != nil {
					if t.Logf("with -seed %d: %.200v", seed, v); v.kind == s.without {
						return
					}
				}
			}
			t.Errorf("without its guard, nothing was %s", s.without)
		})
	}
}

func TestEveryGuardHasAScenario(t *testing.T) {
	var covered guard.Guard
	for _, s := range scenarios {
		covered |= s.guard
	}
	if covered != guard.All {
		t.Errorf("the guards %b have none", guard.All&^covered)
	}
}

var three = setup{nodes: 3, replicas: 2}

// followerAndOthers returns a machine that does not lead the control group, and two more.
func (w *world) followerAndOthers() (follower, leader, other *machine) {
	leader = w.controlLeader()
	return w.except(leader)[0], leader, w.except(leader)[1]
}

// publishIfOnline publishes unless the client has been sent away, and leaves time for an answer.
func (c *client) publishIfOnline(topic string) {
	if c.online() {
		c.publish(topic, 1, false, 0)
		c.w.run(c.w.tick())
	}
}

func subscribeBehindItsBack(w *world) {
	w.found(three)
	a, b, _ := w.followerAndOthers()
	publisher, subscriber := w.join("publisher", clean, a), w.join(w.nameAt("subscriber", b), persistent, b)
	w.isolate(a)
	subscriber.subscribed("news/0")
	publisher.publishIfOnline("news/0")
}

func deposeTheGrantor(w *world) {
	w.found(three)
	b, a, _ := w.followerAndOthers()
	publisher, subscriber := w.join("publisher", clean, a), w.join(w.nameAt("subscriber", b), persistent, b)
	w.run(w.lease + w.upTo(w.lease))
	w.isolate(a)
	subscriber.subscribed("news/0")
	publisher.publishIfOnline("news/0")
}

func restartStale(w *world) {
	w.found(three)
	a, b, _ := w.followerAndOthers()
	publisher, subscriber := w.join("publisher", clean, a), w.join(w.nameAt("subscriber", b), clean, b)
	a.keepUp()
	a.crash()
	w.run(2 * w.lease)

	// It has all that there is when it asks to join, and the route is made while that is on its way.
	release := w.holdBack(a)
	a.start()
	w.run(w.lease / 4)
	w.censor(nil, a, "news/0")
	subscriber.subscribed("news/0")
	release()
	w.censor(nil, a, "news/0")
	w.within(2*w.lease, publisher.online)
	publisher.publishIfOnline("news/0")
}

func failOverTheSource(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	source, target := w.machines[1], w.machines[0]
	id := w.nameIn("publisher", func(r []*machine) bool { return r[0] == source && !slices.Contains(r, target) })
	publisher, subscriber := w.join(id, persistent, source), w.join(w.nameAt("subscriber", target), persistent, target).subscribed("news/0")
	w.cut([]*machine{source}, w.except(target))
	m := publisher.publish("news/0", 2, false, 0)
	w.within(w.tick(), func() bool { return subscriber.session.got[m].live })
	publisher.home = target
	source.cutPower()
	w.await("the message is acknowledged", func() bool { return m.acked != 0 })

	// Again, with a source that has committed, and does not hear that the target has.
	source.start()
	w.heal()
	w.awaitCalm()
	w.cut([]*machine{target}, []*machine{source})
	publisher.awaitIdle().publish("news/0", 2, false, 0)
	w.run(w.tick())
	source.crash()
}

func loseTheFirstBatch(w *world) {
	w.found(three)
	a, b := w.machines[0], w.machines[1]
	first, second := w.join("first", clean, a), w.join("second", clean, a)
	w.join(w.nameAt("subscriber", b), persistent, b).subscribed("news/0")
	w.censor(a, b, w.next())
	first.publish("news/0", 1, false, 0)
	w.run(10 * time.Millisecond)
	second.publish("news/0", 1, false, 100<<10) // which is too large to wait its turn
	w.run(w.tick())
}

func connectTwice(w *world) {
	w.found(three)
	a, b, other := w.followerAndOthers()
	c := w.join(w.nameAt("twin", b), clean, a)
	w.isolate(a)
	c.home = other
	c.walkAway()
	c.awaitIdle()
	w.run(w.tick())
}

// retainAWillLate has the next server publish the will again, and its client replace it.
func retainAWillLate(w *world) {
	w.found(three)
	a, b, _ := w.followerAndOthers()
	var id string
	for i := 0; id == "" || w.server(shard.Of("will/"+id)) == a; i++ {
		id = w.nameAt(fmt.Sprint("device", i, "-"), a)
	}
	c := w.newClient(id, persistent)
	c.home, c.hasWill, c.retainsWill = b, true, true
	c.connect()
	will := c.awaitIdle().conn.will
	w.run(w.tick())
	w.censor(a, nil, will.String())
	c.hasWill, c.asleep = false, true
	c.hangUp()
	w.run(w.tick())
	a.node.HandOver()
	c.asleep = false
	w.run(w.tick())
	c.connect()
	if !w.within(w.lease, c.idle) {
		w.drop = nil
	}
	c.awaitIdle().publish(will.topic, 1, true, 0)
	c.awaitIdle()
	w.drop = nil
	w.run(w.lease)
	a.crash()
}

func openLate(w *world) {
	w.found(three)
	a, b, _ := w.followerAndOthers()
	neighbour := w.join(w.nameAt("neighbour", a), persistent, b).subscribed("news/1")
	publisher := w.join(w.nameAt("publisher", b), clean, b)

	// The server loses its lead, with a new session in hand, and keeps its lease. A
	// message that it is never sent keeps it from taking the lead back.
	// Another comes first and gives up, so the next server numbers the session differently.
	quitter := w.newClient(nameBeside("quitter", neighbour.id), persistent)
	subscriber := w.newClient(nameBeside("subscriber", neighbour.id), persistent)
	w.censor(a, nil, quitter.id)
	w.censor(a, nil, subscriber.id)
	w.censor(nil, a, w.next())
	for _, c := range []*client{quitter, subscriber} {
		c.home = b
		c.connect()
		w.run(2 * time.Millisecond)
	}
	mend := w.isolate(a)
	quitter.asleep = true
	quitter.hangUp()
	publisher.publish("news/1", 1, false, 0)
	publisher.awaitIdle()
	mend()
	subscriber.awaitIdle().subscribe("news/0")
	w.within(w.lease, subscriber.idle)
	w.heal()
	w.awaitCalm()
	subscriber.awaitIdle()
	publisher.awaitIdle().publish("news/0", 1, false, 0)
}

func killAGuestsNode(w *world) {
	w.found(three)
	a, b := w.machines[0], w.machines[1]
	w.join("watcher", persistent, b).subscribed("will/+")
	for _, m := range w.machines { // The server of one dies with it.
		c := w.newClient(w.nameAt("guest", m), clean)
		c.home, c.hasWill = a, true
		c.connect()
		c.awaitIdle()
	}
	a.crash()
	w.await("the wills are due", func() bool { return !w.clients[1].online() })
	if !w.within(3*w.lease, func() bool { return w.missing() == nil }) {
		panic(w.missing())
	}
}

func subscribeBetweenCopies(w *world) {
	w.found(three)
	a, b := w.machines[0], w.machines[1]
	publisher, subscriber := w.join(w.nameAt("publisher", a), clean, a), w.join(w.nameAt("subscriber", a), clean, b)
	w.censor(nil, b, w.next())
	publisher.publish(w.nameAt("state/", a), 1, true, 0)
	w.run(w.tick())
	subscriber.subscribed("state/+")
}

func upgradeOne(w *world) {
	w.found(three)
	subscriber := w.join("subscriber", persistent, nil).subscribed("news/0")
	for _, m := range w.machines {
		m.crash()
		m.version = shard.Version + 1
		m.start()
		w.awaitCalm()
		w.join("publisher-"+m.name, clean, m).publish("news/0", 1, false, 0)
		subscriber.awaitIdle()
		w.run(w.tick())
	}
	w.await("the cluster is at the new version", func() bool {
		status, _ := w.machines[0].node.Status()
		return status.Version == shard.Version+1
	})
}

func publishWithOneAway(w *world) {
	w.found(setup{nodes: 3, replicas: 3})
	away, a, _ := w.followerAndOthers()
	publisher := w.join(w.nameAt("publisher", a), clean, a)
	w.join(w.nameAt("subscriber", a), persistent, a).subscribed("news/0").goOffline()
	w.isolate(away)
	m := publisher.publish("news/0", 1, false, 0)
	w.within(2*w.lease, publisher.idle)
	for _, holder := range w.machines {
		if m.acked != 0 && !holder.disk.holds(m.payload()) {
			panic(violated(lost, "%v is acknowledged, and would not survive on %s alone", m, holder))
		}
	}
}

func cutAllPower(w *world) {
	w.found(three)
	publisher := w.join("publisher", clean, nil)
	w.join("subscriber", persistent, nil).subscribed("news/0").goOffline()
	w.run(w.tick())
	for _, m := range w.machines {
		m.keepUp()
		m.slowDown(pick(w, 0, 50*time.Millisecond, 200*time.Millisecond))
	}
	publisher.publish("news/0", 1, false, 0)
	publisher.publish("state/0", 1, true, 0)
	publisher.awaitIdle()
	for _, m := range w.machines {
		m.crash()
		m.disk.cutPower(w.rand, 0)
	}
}
