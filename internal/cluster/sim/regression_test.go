package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// regressions are faults that the cluster has had, each as a script that showed it.
var regressions = []struct {
	name   string
	script func(*world)
}{
	{"a will dies with its node", killAGuestsNode},
	{"a group's message moves to a member whose server has older rules", adoptUnderOldRules},
	{"a member leaves its group before it is sent such a message", leaveAfterAdopting},
	{"two versions meet", upgradeOne},
	{"a former server's word that a queue is full outlives it", outliveAReport},
	{"a wiped node hears what is meant for its old id", wipeAndReturnAtOnce},
	{"a leader needs a new replica to settle", wipeWithACopyOnEach},
	{"one node is wiped as soon as the last is healthy", wipeInTurn},
	{"a connection tries its will on a second server", loseTheConnack},
	{"a deposed server's retained message lands late", retainLate},
	{"a seat is made anew behind its member's UNSUBSCRIBE", resendAnUnsubscribe},
	{"a leader serves twice in one term", rejoinAsLeader},
	{"an expelled node's retained message lands late", retainAfterExpulsion},
	{"a QoS 1 message overtakes another through the outbox", overtakeByOutbox},
	{"the founder's disk is full", foundWithNoRoom},
	{"a new node with a wrong clock leads the control group", leadWithAWrongClock},
	{"a deposed server makes a seat for a session that has ended", seatLate},
	{"a CONNECT that its client gave up lands late", connectLate},
	{"a dismissed member still votes after a restart", restartAfterADismissal},
	{"an outbox is sent again after a QoS 0 subscriber's shard has moved", forwardToANewServer},
}

func TestRegressions(t *testing.T) {
	for _, r := range regressions {
		t.Run(r.name, func(t *testing.T) {
			for seed := range seedsUpTo(scenarioSeeds) {
				if _, v := simulate(t, seed, traceOut(), func(w *world) { r.script(w); w.finish() }); v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}

func wipeAndReturnAtOnce(w *world) {
	w.found(three)
	w.join("subscriber", persistent, nil).subscribed("news/0")
	a, _, _ := w.followerAndOthers()
	a.wipe()
	a.start()
}

func wipeWithACopyOnEach(w *world) {
	w.found(setup{nodes: 3, replicas: 3})
	w.machines[0].wipe()
	w.run(2 * w.lease)
}

func wipeInTurn(w *world) {
	w.found(setup{nodes: 3, replicas: 2, memoryOnly: true})
	w.jitter, w.loss = w.tick()/2, 0.1
	for _, m := range w.machines {
		m.wipe()
		m.start()
		w.await("it is rebuilt", w.healthy)
	}
}

func loseTheConnack(w *world) {
	w.found(three)
	a, b, _ := w.followerAndOthers()
	w.join(w.nameAt("watcher", b), persistent, b).subscribed("will/+")
	c := w.newClient(w.nameAt("device", a), persistent)
	c.home, c.hasWill = b, true
	w.cut([]*machine{a}, []*machine{b})
	c.connect()
	w.await("its will is stored", func() bool {
		_, will := a.node.State().Client(c.id)
		return will != nil
	})
	w.isolate(a)
	c.awaitIdle()
}

func retainLate(w *world) {
	w.found(three)
	a, leader, b := w.followerAndOthers()

	// The publisher's shard is served by a stand-in, until its first choice is back.
	id := w.nameIn("publisher", func(r []*machine) bool { return r[0] == b && r[1] == a })
	name := w.nameAt("state/", leader)
	b.crash()
	w.await("the stand-in serves", func() bool { return w.server(shard.Of(id)) == a })
	publisher := w.join(id, persistent, leader)
	w.censor(a, leader, w.next())
	publisher.publish(name, 1, true, 0)
	w.run(10 * time.Millisecond)
	b.start()

	if w.within(3*w.lease, publisher.idle) {
		publisher.publish(name, 1, true, cleared)
		w.within(w.lease, publisher.idle)
	}
}

func resendAnUnsubscribe(w *world) {
	w.found(three)
	a, b := w.machines[0], w.machines[1]
	filter := w.nameAt("$share/workers/job/", a)
	_, name, _ := topic.SplitShared(filter)
	w.join("sleeper", persistent, a).subscribed(filter).goOffline()
	member := w.join(w.nameAt("member", b), persistent, b).subscribed(filter)

	// The seat leaves and ends, and the member's session does not hear of it.
	w.latency = 5 * time.Millisecond
	member.unsubscribe(filter)
	member.asleep = true
	w.await("the seat has left", func() bool {
		members, _ := a.node.State().Group(filter).Status()
		return len(members) == 1
	})
	b.crash()
	b.start()
	w.awaitCalm()

	// A slow link lets the UNSUBSCRIBE overtake the seat's CONNACK.
	publisher := w.join("publisher", clean, a)
	publisher.publish(name, 2, false, 0)
	publisher.awaitIdle()
	member.asleep = false
	member.connect()
	member.awaitIdle()
}

func rejoinAsLeader(w *world) {
	w.found(three)
	a, leader, b := w.followerAndOthers()
	w.join(w.nameAt("watcher", b), persistent, b).subscribed("will/+")
	c := w.newClient(w.nameAt("device", a), persistent)
	c.home, c.hasWill = b, true
	c.connect()

	// The entry that publishes the will stays in its leader's log, until that has joined again.
	w.censor(a, nil, c.awaitIdle().conn.will.String())
	c.asleep = true
	c.hangUp()
	w.run(w.tick())
	mend := w.partition([]*machine{a}, []*machine{leader})
	w.run(3 * w.lease / 2)
	mend()
	w.run(w.lease / 2)
}

func retainAfterExpulsion(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	leader := w.controlLeader()
	a, holder := w.except(leader)[0], w.except(leader)[1]
	id := w.nameIn("publisher", func(r []*machine) bool { return r[0] == a })
	name := w.nameIn("state/", func(r []*machine) bool { return r[0] == holder && !slices.Contains(r, a) })
	publisher := w.join(id, persistent, w.except(leader, a, holder)[0])
	w.censor(a, nil, w.next())
	publisher.publish(name, 1, true, 0)
	w.run(w.tick())

	// The leader of the topic's shard is the last to learn that the server is expelled.
	w.isolate(a)
	w.run(3 * w.lease / 4)
	w.cut([]*machine{leader}, []*machine{holder})
	if w.within(w.lease, publisher.idle) {
		publisher.publish(name, 1, true, cleared)
		w.run(w.tick())
	}
	w.drop, w.cuts[a.number][holder.number] = nil, 0
	w.run(w.lease)
}

func foundWithNoRoom(w *world) {
	w.build(setup{nodes: 3, replicas: 2, lease: time.Second})
	founder := w.machines[0]
	founder.start()
	founder.disk.full = true
	w.run(w.lease)
}

func leadWithAWrongClock(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	leader := w.controlLeader()
	fresh := w.except(leader)[0]
	w.join(w.nameIn("subscriber", func(r []*machine) bool { return r[0] == leader }), persistent, nil).subscribed("news/0").goOffline()
	w.join("publisher", clean, leader).publish(w.nameNotOn("state/", fresh), 1, true, 0)
	w.run(w.tick())

	// It votes, and cannot join for want of a retained message.
	fresh.wipe()
	fresh.wall += 1000 * time.Hour
	w.run(2 * w.lease)
	w.censor(nil, fresh, "state/")
	fresh.start()
	w.run(w.lease)

	// Only it can win an election.
	others := w.except(fresh)
	w.cut(others, others)
	w.run(3 * w.lease)
}

func overtakeByOutbox(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	source, target := w.machines[1], w.machines[0]
	id := w.nameIn("publisher", func(r []*machine) bool { return r[0] == source && !slices.Contains(r, target) })
	publisher := w.join(id, persistent, source).subscribed("news/1")
	w.join(w.nameAt("subscriber", target), persistent, target).subscribed("news/0")
	w.cut([]*machine{source}, []*machine{target})
	publisher.publish("news/1", 1, false, 0) // while this commits, the rest gather
	for _, qos := range []byte{1, 2, 1} {
		publisher.publish("news/0", qos, false, 0)
	}
	w.run(w.tick())
	publisher.home = target
	source.crash()
	w.run(2 * w.lease)
}

func seatLate(w *world) {
	w.found(three)
	a, leader, b := w.followerAndOthers()
	id, filter := w.nameIn("member", func(r []*machine) bool { return r[0] == b && r[1] == a }), w.nameAt("$share/workers/job/", leader)
	b.crash()
	w.await("the stand-in serves", func() bool { return w.server(shard.Of(id)) == a })
	member := w.join(id, persistent, a)

	// The seat's CONNECT is held up, while the shard moves and the session ends.
	w.censor(a, leader, "seat")
	member.subscribe(filter)
	w.run(w.tick())
	b.start()
	w.awaitCalm()
	member.walkAway()
	member.home, member.persistent = b, false
	member.awaitIdle()
	w.run(w.tick())
}

func connectLate(w *world) {
	w.found(three)
	edge, _, server := w.followerAndOthers()
	c := w.newClient(w.nameAt("impatient", server), true)
	w.cut([]*machine{edge}, []*machine{server})
	c.home = edge
	c.connect()
	w.run(w.tick())
	c.home = server
	c.hangUp()
	c.awaitIdle()
	second := c.conn
	w.run(w.lease / 2)
	w.heal()
	if w.run(w.lease); c.conn != second {
		panic(violated(broken, "a CONNECT that %s had given up ended its next connection", c.id))
	}
}

func forwardToANewServer(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	id := w.nameAt("publisher", w.machines[0])
	source := w.replicasOf(shard.Of(id))
	name := w.nameIn("subscriber", func(r []*machine) bool { return !slices.Contains(source, r[0]) && r[1] != source[0] })
	target := w.replicasOf(shard.Of(name))[0]
	door := w.except(source[0], source[1], target)[0]
	subscriber := w.newClient(name, persistent)
	subscriber.home, subscriber.qos = door, 0
	subscriber.connect()
	subscriber.awaitIdle().subscribed("news/0")
	w.join("guest", clean, door).subscribed("news/0")
	publisher := w.join(id, persistent, source[1])

	// The item stays in the outbox, since it does not reach the guest.
	w.censor(source[0], door, w.next())
	publisher.publish("news/0", 2, false, 0)
	w.await("the subscriber has it", func() bool { return len(subscriber.conn.sent) > 0 })
	for _, m := range []*machine{target, source[0]} {
		m.node.HandOver()
		w.run(w.lease / 4)
	}
	publisher.awaitIdle()
	for _, m := range []*machine{target, source[0]} {
		m.crash()
		m.start()
	}
}
