package sim

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestStoresInDoubt(t *testing.T) {
	refilled := func(forget func(*machine, *disk)) func(*world) {
		return func(w *world) {
			restored, ignorant, witness := forgetAMessage(w, forget)
			witness.crash()
			for _, m := range []*machine{restored, ignorant, witness} {
				m.start()
			}
			w.finishRefilled()
		}
	}
	for name, script := range map[string]func(*world){
		"an old copy is refilled":                       refilled((*machine).rollBack),
		"a log that is cut between batches is refilled": refilled((*machine).cutLog),
		"a copy from before a refill is refilled":       rollBackPastARefill,
		"a copy from before a recovery is refilled":     rollBackPastARecovery,

		"a page of the index is missing on a read":                func(w *world) { spoilKeys(w, 'i', nil, false) },
		"a page of the index is malformed on a read":              func(w *world) { spoilKeys(w, 'i', []byte{0x80}, false) },
		"a chunk is missing on a read":                            func(w *world) { spoilKeys(w, 'q', nil, false) },
		"a page of the index is missing in a copy":                func(w *world) { spoilKeys(w, 'i', nil, true) },
		"a page of the index is malformed in a copy":              func(w *world) { spoilKeys(w, 'i', []byte{0x80}, true) },
		"a chunk is missing in a copy":                            func(w *world) { spoilKeys(w, 'q', nil, true) },
		"a node is refilled though none can serve without it":     damageWithACopyOnEach,
		"a removed node is not spared by a member that is behind": removeBehindAMembersBack,
		"a node that is being removed keeps its store":            damageALeaver,
		"a member that was removed spares no store":               pleadWithAFormerMember,
		"a fork is reported, and the witness kept":                forkWhileTheWitnessIsDown,
		"the only copy of a shard is kept":                        func(w *world) { damageTheOnlyCopy(w, setup{nodes: 3, replicas: 1}) },
		"the store of a cluster of one is kept":                   func(w *world) { damageTheOnlyCopy(w, setup{nodes: 1, replicas: 1}) },
		"the store of one of two is kept":                         func(w *world) { damageTheOnlyCopy(w, setup{nodes: 2, replicas: 2}) },
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range seedsUpTo(2) {
				if _, v := simulate(t, seed, traceOut(), script); v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}

func (w *world) finishRefilled() {
	w.finish()
	var repairs uint64
	for _, m := range w.machines {
		_, stats := m.node.Status()
		repairs += stats.ReplicaRepairs
	}
	if repairs != 1 || slices.ContainsFunc(w.machines, func(m *machine) bool { return m.suspect || m.refill != nil }) {
		panic(violated(stuck, "%d repairs are counted, or a store is still in doubt or set aside", repairs))
	}
}

// awaitFault waits until one machine says that another has a fault of some kind.
func (m *machine) awaitFault(of *machine, kind string) (fault inspect.Fault) {
	m.w.await(m.name+" reports that "+of.name+" is "+kind, func() bool {
		status, _ := m.node.Status()
		at := slices.IndexFunc(status.Faults, func(f inspect.Fault) bool { return f.Node == of.name && f.Kind == kind })
		if at >= 0 {
			fault = status.Faults[at]
		}
		return at >= 0 && !status.Healthy
	})
	return fault
}

func rollBackPastARefill(w *world) {
	w.found(three)
	m := w.machines[0]
	old := m.disk.clone()
	m.wipe()
	m.start()
	w.awaitCalm()
	w.run(w.lease)
	m.rollBack(old)
	w.finishRefilled()
}

func rollBackPastARecovery(w *world) {
	w.found(three)
	m := w.machines[0]
	old, recovered := m.disk.clone(), false
	for _, other := range w.except(m) {
		w.retire(other)
	}
	w.recoverAt(m, func(inspect.Recovery) { recovered = true })
	w.await("the cluster is recovered", func() bool { return recovered })
	for _, other := range w.all[1:] {
		other.wipe()
		other.gone = false
		w.machines = append(w.machines, other)
		other.start()
	}
	w.awaitCalm()
	m.rollBack(old)
	w.finishRefilled()
}

func forkWhileTheWitnessIsDown(w *world) {
	forgotten := []byte(w.next())
	restored, ignorant, witness := forgetAMessage(w, (*machine).rollBack)
	w.allowForks()
	witness.crash()
	w.run(w.tick()) // its last frames would tell
	restored.start()
	ignorant.start()
	outwrite(w, ignorant)
	for _, m := range []*machine{restored, ignorant} { // the fork must outlast the processes that made it
		m.cutPower()
		m.start()
	}
	w.await("the two serve again", func() bool { return restored.node.Ready() && ignorant.node.Ready() })

	restored.crash() // so the other two could elect each other
	witness.start()
	kept := witness.disk.size()
	witness.awaitFault(witness, inspect.FaultDiverged)
	w.run(3 * w.lease)
	restored.start()
	for _, m := range w.machines {
		if f := m.awaitFault(witness, inspect.FaultDiverged); !strings.Contains(f.Cause, restored.name+" went on from an old copy") {
			panic(violated(broken, "%s reports %v", m, f))
		}
	}
	outwrite(w, restored)
	if witness.node.Ready() || witness.disk.size() > kept+1<<10 || !witness.disk.holds(forgotten) {
		panic(violated(lost, "%s serves, or has taken entries: its disk had %d bytes, and has %d", witness, kept, witness.disk.size()))
	}
	witness.wipe()
	witness.start()
	w.awaitCalm()
}

// outwrite has a branch take more writes than the one that it has left.
func outwrite(w *world, at *machine) {
	w.await(at.name+" serves", at.node.Ready)
	publisher := w.join("publisher"+w.next(), clean, at)
	for range 30 {
		publisher.publish("news/0", 1, false, 0)
		publisher.awaitIdle()
	}
	publisher.goOffline()
}

func damageTheOnlyCopy(w *world, s setup) {
	w.found(s)
	m := w.machines[0]
	w.join(w.nameAt("subscriber", m), persistent, m).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, m)
	publisher.publish("news/0", 1, false, 0)
	publisher.awaitIdle()
	m.damageKV()
	for range 2 { // while it runs, and as it starts
		w.run(3 * w.lease)
		for _, observer := range w.machines {
			if f := observer.awaitFault(m, inspect.FaultUntrusted); !strings.Contains(f.Remedy, "runbook") {
				panic(violated(broken, "%s reports %v", observer, f))
			}
		}
		if why := m.node.Problem(); !strings.Contains(why, "keeps its files") {
			panic(violated(broken, "its probe says %q", why))
		}
		m.crash()
		m.start()
	}
	m.crash()
	m.disk.kvErr = nil
	w.finish()
}

func damageWithACopyOnEach(w *world) {
	w.found(setup{nodes: 3, replicas: 3})
	w.join("subscriber", persistent, nil).subscribed("news/0").goOffline()
	w.machines[1].keepUp()
	w.machines[1].damageKV()
	for _, m := range w.except(w.machines[1]) {
		m.crash()
		m.start()
	}
	w.finishRefilled()
}

// removeBehindAMembersBack has a node learn that it was removed, and plead with a member that
// still holds a lease and lists it. If it started empty, it would be added again.
func removeBehindAMembersBack(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	leader := w.controlLeader()
	removed, behind := w.except(leader)[0], w.except(leader)[1]
	w.assign(removed, inspect.DutyDrained)
	w.assign(behind, inspect.DutyDrained) // so the leader needs no word from it
	w.run(2 * w.lease)
	w.awaitCalm()
	removed.crash()
	w.run(2 * w.lease)

	w.cut(w.except(removed, behind), []*machine{behind})
	w.removeAt(leader, removed)
	w.retire(removed)
	removed.revive()
	w.await("it is told so", func() bool { return strings.Contains(removed.node.Problem(), "no longer a member") })
	w.run(3 * w.tick())
	expect(behind.lists(removed) && behind.node.Ready(), "%s is not behind, or has lost its lease", behind)
	w.finish()
}

// removeAt gives the order to one node at once, and waits until that lists the machine no more.
func (w *world) removeAt(at, m *machine) {
	w.remove(m)
	at.node.Assign(m.name, inspect.DutyLeaving, func(error) {})
	w.await(m.name+" is removed", func() bool { return !at.lists(m) })
}

func (m *machine) lists(other *machine) bool {
	status, _ := m.node.Status()
	return status.Member(other.name) != nil
}

// pleadWithAFormerMember has a node heard only by one that has been removed, and so has not seen
// the rest go down.
func pleadWithAFormerMember(w *world) {
	w.found(setup{nodes: 5, replicas: 2})
	leader := w.controlLeader()
	damaged, former := w.except(leader)[0], w.except(leader)[1]
	rest := w.except(damaged, former)
	w.assign(former, inspect.DutyDrained)
	w.run(2 * w.lease)
	mend := w.isolate(damaged)
	damaged.damageKV()
	w.run(2 * w.lease)
	w.cut([]*machine{former}, rest)
	w.run(2 * w.lease)

	w.cut(rest, []*machine{former})
	w.removeAt(leader, former)
	for _, m := range rest {
		m.crash()
	}
	mend()
	w.run(w.lease)
	expect(w.seen["refill"] == 0, "%s gave up its store while no member was running", damaged)
	w.finishRefilled()
}

// damageALeaver slows the copies, so that the removal outlasts the pleas.
func damageALeaver(w *world) {
	w.found(setup{nodes: 4, replicas: 2, copyRate: 64 << 10})
	leaver := w.except(w.controlLeader())[0]
	w.join(w.nameAt("subscriber", leaver), persistent, nil).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, w.controlLeader())
	for range 16 {
		publisher.publish("news/0", 1, false, largeSize)
		publisher.awaitIdle()
	}
	w.remove(leaver)
	leaver.damageKV()
	w.finish()
	expect(w.seen["refill"] == 0, "%s gave up its store", leaver)
}

// spoilKeys overwrites or deletes the keys of one kind, on the node that serves a queue. That is
// then delivered, or else copied to a fourth node, which gets it from another in the end.
func spoilKeys(w *world, kind byte, value []byte, copied bool) {
	w.found(setup{nodes: 4, replicas: 2})
	id := w.nameAt("subscriber", w.machines[0])
	replicas := w.replicasOf(shard.Of(id))
	m := replicas[0]
	w.join(id, persistent, m).subscribed("news/0").goOffline()
	outwrite(w, m)
	m.keepUp()
	var keys [][]byte
	err := errors.Join(
		m.disk.kv.Scan([]byte{kind}, []byte{kind + 1}, func(key, _ []byte) bool {
			keys = append(keys, bytes.Clone(key))
			return true
		}),
		m.disk.kv.Update(func(kv store.Writer) {
			for _, key := range keys {
				if value == nil {
					kv.Delete(key)
				} else {
					kv.Set(key, value)
				}
			}
		}))
	if err != nil || len(keys) == 0 {
		panic(violated(broken, "%d keys are spoiled: %v", len(keys), err))
	}
	m.suspect, m.disk.harmed = true, true
	if copied {
		w.assign(replicas[1], inspect.DutyDrained)
		w.await("the copy finds the damage", func() bool { return w.seen["refill"] > 0 })
	}
	w.finishRefilled()
}

// A process cannot be copied, but a seed repeats. So the snapshot is a second world that stands
// at that moment, and whose machine is then wired into the first in place of its later self.
func TestAMachineRestoredWithItsMemory(t *testing.T) {
	for name, witnessIsDown := range map[string]bool{"is refilled": false, "forks, which is reported": true} {
		t.Run(name, func(t *testing.T) {
			for seed := range seedsUpTo(2) {
				past, _ := simulate(t, seed, nil, foundWithASubscriber)
				_, v := simulate(t, seed, traceOut(), func(w *world) { restoreWithMemory(w, past, witnessIsDown) })
				if v != nil {
					t.Errorf("with -seed %d: %v", seed, v)
				}
			}
		})
	}
}

func foundWithASubscriber(w *world) {
	w.found(three)
	w.join(w.nameAt("subscriber", w.machines[0]), persistent, w.machines[2]).subscribed("news/0").goOffline()
	w.run(w.tick())
}

func restoreWithMemory(w, past *world, witnessIsDown bool) {
	foundWithASubscriber(w)
	later, ignorant, witness, restored := w.machines[0], w.machines[1], w.machines[2], past.machines[0]
	w.isolate(ignorant) // which keeps its process, so only its clock can give the restore away
	outwrite(w, witness)
	w.run(2 * w.lease)
	later.crash()
	if witnessIsDown {
		witness.crash()
	}
	w.network = calm()
	w.allowForks()
	restored.suspect, restored.mayFork = true, true
	past.machines[1].crash()
	past.machines[2].crash()
	w.drop = func(from, to *machine, frame []byte) bool {
		if to == later {
			restored.node.Receive(from.address, bytes.Clone(frame))
		}
		return to == later
	}
	past.drop = func(_, to *machine, frame []byte) bool {
		w.carry(later, w.all[to.number], frame)
		return true
	}
	var keepPace func()
	keepPace = func() {
		past.run(time.Millisecond)
		w.after(time.Millisecond, keepPace)
	}
	keepPace()

	if witnessIsDown {
		outwrite(w, ignorant)
		witness.start()
		ignorant.awaitFault(witness, inspect.FaultDiverged)
		return
	}
	w.await("the restored machine is refilled", func() bool {
		status, _ := witness.node.Status()
		return past.seen["refill"] == 1 && status.Healthy
	})
}
