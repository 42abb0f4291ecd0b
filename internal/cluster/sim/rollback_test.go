package sim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster"
)

// Faults that leave a node's store as a whole in doubt, and the refill that mends them.

// doubt is what a machine has of that.
type doubt struct {
	// suspect says that its store has been tampered with. No other may be given up.
	suspect bool
	mayFork bool
	refill  *cluster.Refill // while it keeps a store that it has set aside
}

// excuses reports whether an error in a machine's log is what the faults call for.
func (m *machine) excuses(message string) bool {
	return m.suspect || m.mayFork && strings.Contains(message, "diverged")
}

func (w *world) allowForks() {
	invariant.Witness = nil // the two branches will disagree
	for _, m := range w.machines {
		m.mayFork = true
	}
}

// tendRefill does with the node's store what package broker does.
func (m *machine) tendRefill() {
	if m.node.Refilled() {
		m.refill = nil
	}
	spared := m.node.Spared()
	if spared == nil {
		return
	}
	if !m.suspect {
		panic(violated(broken, "%s gives up a sound store: %s", m, spared.Cause))
	}
	m.w.seen["refill"]++
	m.wipe()
	m.refill = spared
	m.start()
}

// rollBack crashes a machine, and gives it an old copy of its disk.
func (m *machine) rollBack(to *disk) {
	m.crash()
	m.w.trace(m.name, "IS ROLLED BACK")
	m.disk, m.suspect = to.clone(), true
}

// cutLog crashes a machine, and takes from its log all that an old copy lacks.
func (m *machine) cutLog(to *disk) {
	m.crash()
	m.w.trace(m.name, "LOSES THE END OF ITS LOG")
	m.suspect = true
	last := slices.Max(to.logFiles())
	for _, name := range m.disk.logFiles() {
		if name > last {
			m.disk.deleteFile(name)
		} else if name == last {
			m.disk.truncate(name, min(len(to.read(name)), len(m.disk.read(name))))
		}
	}
}

// damageTail crashes a machine, and flips a bit of what it will replay.
func (m *machine) damageTail() {
	saved := int(m.core.Disk.Saved())
	m.crash()
	m.suspect = true
	name := slices.Max(m.disk.logFiles())
	base, _ := strconv.ParseInt(strings.TrimSuffix(name, ".log"), 16, 64)
	if from, size := max(saved-int(base), 0), len(m.disk.read(name)); from < size {
		m.w.trace(m.name, "HAS A BIT FLIPPED IN ITS TAIL")
		m.disk.flip(name, from+m.w.rand.IntN(size-from), m.w.rand.IntN(8))
	}
}

// damageKV has the scrub of a running machine find that its KV cannot be read.
func (m *machine) damageKV() {
	m.w.trace(m.name, "HAS A DAMAGED KV")
	m.suspect = true
	m.disk.damageKV()
	m.core.Disk.Fail(errKVDamaged)
	m.do(m.process, m.node.Step) // or it would pass for healthy a moment longer
}

func (m *machine) loseKV() {
	m.crash()
	m.w.trace(m.name, "LOSES ITS KV")
	m.suspect = true
	m.disk.loseKV()
}

// expendable returns a machine whose disk the cluster can lose now, or nil.
func (n *nemesis) expendable() *machine {
	m := n.settledMember()
	if m == nil || n.memoryOnly || n.spare() < 1 || m.process == nil || m.paused || m.disk.full {
		return nil
	}
	return m
}

func (n *nemesis) damageStore() {
	if m := n.expendable(); m != nil {
		n.whole = 0
		pick(n.world, m.damageTail, m.damageTail, m.damageKV, m.loseKV)()
		n.lasting("damaged store", m.start)
	}
}

// rollBackOne copies a disk, and puts that back once every member must know better. Otherwise
// the cluster could fork, and rightly wait for an operator. They do once the node has joined again.
func (n *nemesis) rollBackOne() {
	m := n.expendable()
	if m == nil || !n.healthy() {
		return
	}
	old, clusterID, calm := m.disk.clone(), m.clusterID, 0
	m.crash()
	m.start()
	var wait func()
	wait = func() {
		if n.healed || !slices.Contains(n.machines, m) || m.duty == inspect.DutyLeaving || m.clusterID != clusterID {
			return
		}
		calm++
		if !n.healthy() || slices.ContainsFunc(n.machines, func(m *machine) bool { return m.paused || m.disk.full }) {
			calm = 0
		}
		if calm < 4 || n.spare() < 1 {
			n.after(n.tick(), wait)
			return
		}
		n.whole = 0
		pick(n.world, m.rollBack, m.rollBack, m.cutLog)(old)
		n.lasting("rollback", m.start)
	}
	wait()
}

// forgetAMessage leaves one message on the witness alone: another node was down when it was
// acknowledged, and the third has been put back since. Those two are down.
func forgetAMessage(w *world, forget func(m *machine, old *disk)) (restored, ignorant, witness *machine) {
	w.found(three)
	restored, ignorant, witness = w.machines[0], w.machines[1], w.machines[2]
	w.join(w.nameAt("subscriber", ignorant), persistent, witness).subscribed("news/0").goOffline()
	publisher := w.join(w.nameAt("publisher", witness), clean, witness)
	w.run(w.tick())
	old := restored.disk.clone()
	ignorant.crash()
	publisher.publish("news/0", 1, false, 0)
	publisher.awaitIdle()
	forget(restored, old)
	return restored, ignorant, witness
}

// startOnAnOldCopy has the witness heard only by the node that knows nothing.
func startOnAnOldCopy(w *world) {
	restored, ignorant, witness := forgetAMessage(w, (*machine).rollBack)
	witness.cutPower()
	w.partition([]*machine{witness}, []*machine{restored})
	for _, m := range []*machine{restored, ignorant, witness} {
		m.start()
	}
	w.run(3 * w.lease)
}

func outrunTheWitness(w *world) {
	restored, ignorant, witness := forgetAMessage(w, (*machine).rollBack)
	w.allowForks()
	w.run(w.lease)
	mend := w.isolate(witness)
	restored.start()
	ignorant.start()
	w.run(w.lease * 3 / 4)
	mend()
}

// damageTwoAtOnce ends with the disks readable again, as when a cable is put back.
func damageTwoAtOnce(w *world) {
	w.found(three)
	w.join("subscriber", persistent, w.machines[0]).subscribed("news/0").goOffline()
	publisher := w.join("publisher", clean, w.machines[0])
	publisher.publish("news/0", 1, false, 0)
	publisher.awaitIdle()
	for _, m := range w.machines[1:] {
		m.damageKV()
	}
	w.run(3 * w.lease)
	for _, m := range w.machines[1:] {
		m.crash()
		m.disk.kvErr = nil
	}
}
