package sim

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// nemesis causes the faults of a random run. Each run has only some kinds, so that
// those meet often.
type nemesis struct {
	*world
	// whole is how many members there were when the cluster last called itself healthy, less
	// those told to leave, or zero if it has not since the last wipe.
	whole int
	// damaging says that a store is about to be damaged. Time passes while it is made ready for that,
	// and the cluster must not count as whole meanwhile.
	damaging bool
}

func newNemesis(w *world) {
	n := &nemesis{world: w}
	all := []func(){n.split, n.split, n.stifle, n.badWeather, n.pauseOne, n.restartOne, n.restartOne, n.wipeSome, n.blackout, n.fillDisk, n.trimLogs, n.muteBroadcast}
	changes := []func(){n.grow, n.grow, n.shrink, n.shrink, n.drain, n.wipeSome, n.replace, n.loseMajority}
	all = append(all, n.damageStore, n.rollBackOne)
	all = append(all, n.flipSome, n.flipSome, n.loseSomeSegments)
	all = append(all, n.slowLinks)
	all = append(all, n.runOutOfRoom, n.slowDisk, n.panicOnce)
	all = append(all, n.suspendOne, n.wrongClock, n.wrongClockAtBlackout)
	var faults []func()
	for range pick(w, 0, 2, 4) {
		faults = append(faults, pick(w, changes...))
	}
	for range 2 + w.rand.IntN(5) {
		faults = append(faults, pick(w, all...))
	}
	w.repeat(pick(w, w.lease/2, w.lease, 2*w.lease), func() {
		if fault := pick(w, faults...); w.oneIn(3) {
			fault()
		} else {
			w.ambush = fault
		}
	})
	look := func() {
		if !n.damaging && w.healthy() {
			n.whole = len(w.machines)
		}
	}
	look()
	w.repeat(w.tick(), look)
}

// spring starts the fault that lies in wait, if one does, in the midst of what has just begun.
func (w *world) spring() {
	if fault := w.ambush; fault != nil && w.oneIn(3) {
		w.ambush = nil
		w.after(w.upTo(3*(w.latency+w.jitter)+time.Millisecond), func() {
			if !w.healed {
				fault()
			}
		})
	}
}

// lasting ends a fault after a while, which is as likely to be short of a lease as past it.
func (n *nemesis) lasting(kind string, end func()) {
	n.seen[kind]++
	n.after(n.upTo(pick(n.world, n.lease/4, n.lease, 3*n.lease/2, 3*n.lease)), func() {
		if !n.healed {
			end()
		}
	})
}

func (n *nemesis) split() {
	if len(n.machines) == 1 {
		return
	}
	all, at := n.shuffled(), 1+n.rand.IntN(len(n.machines)-1)
	some, others := all[:at], all[at:]
	if n.oneIn(3) { // The rest hear both sides.
		some, others = some[:1], others[:1]
	}
	n.lasting("partition", pick(n.world, n.partition, n.cut)(some, others))
}

// stifle loses only the frames of one node that carry messages or filters, so that it keeps
// its lease and its leads while its work stands still.
func (n *nemesis) stifle() {
	from, to := pick(n.world, n.machines...), pick(n.world, nil, pick(n.world, n.machines...))
	if n.oneIn(2) {
		from, to = to, from
	}
	n.censor(from, to, pick(n.world, "news/", "job/", "state/", "will/"))
	n.lasting("censorship", func() {
		n.trace("network", "loses no text")
		n.drop = nil
	})
}

func (n *nemesis) badWeather() {
	w := n.world
	w.loss, w.repeats, w.late = pick(w, 0, 0.02, 0.3), pick(w, 0, 0.2), pick(w, 0, 0.01, 0.1)
	w.jitter = pick(w, time.Millisecond, w.tick()/4, 2*w.tick())
	w.trace("network", "loses %v, repeats %v, holds back %v, and has a jitter of %v", w.loss, w.repeats, w.late, w.jitter)
	n.lasting("bad weather", func() {
		w.trace("network", "is calm")
		w.loss, w.repeats, w.late, w.jitter = 0, 0, 0, calm().jitter
	})
}

func (n *nemesis) pauseOne() {
	m := pick(n.world, n.machines...)
	m.pause()
	n.lasting("pause", m.resume)
}

func (n *nemesis) restartOne() {
	m := pick(n.world, n.machines...)
	switch how := n.rand.IntN(5); {
	case n.memoryOnly:
		n.wipeSome()
		return
	case how == 0:
		m.stop()
	case how < 3:
		pick(n.world, m.crash, m.cutPower)()
	default:
		m.failing = pick(n.world, m.crash, m.cutPower)
	}
	if n.oneIn(4) {
		m.version = nextVersion
	}
	n.lasting("restart", func() { m.failing = nil; m.start() })
}

// spare returns how many disks the cluster can lose now, in the midst of any move.
func (n *nemesis) spare() int { return min(n.replicas-1, (n.whole-1)/2) }

// wipeSome empties as many machines as the cluster can lose, or fewer.
func (n *nemesis) wipeSome() {
	most := n.spare()
	if most < 1 {
		return
	}
	n.whole = 0
	if !n.healthy() {
		n.seen["wipe before health"]++
	}
	for _, m := range n.shuffled()[:1+n.rand.IntN(most)] {
		if m.duty == inspect.DutyLeaving {
			n.destroy(m)
		} else {
			m.wipe()
			n.lasting("wipe", m.start)
		}
	}
}

func (n *nemesis) grow() {
	if n.whole > 0 && len(n.machines) < 6 && len(n.all) < maxMachines {
		n.seen["join"]++
		n.add()
	}
}

// settledMember returns one that has been in a healthy cluster and is staying, or nil.
func (n *nemesis) settledMember() *machine {
	if m := pick(n.world, n.staying()...); n.whole > 0 && m.clusterID != "" {
		return m
	}
	return nil
}

func (n *nemesis) shrink() {
	if m := n.settledMember(); m != nil && slices.ContainsFunc(n.staying(), func(other *machine) bool { return other != m && other.clusterID != "" }) {
		n.seen["removal"]++
		n.remove(m)
		n.whole = max(n.whole-1, 1)
	}
}

func (n *nemesis) drain() {
	if m := n.settledMember(); m != nil {
		n.assign(m, inspect.DutyDrained)
		n.lasting("drain", func() {
			if m.duty == inspect.DutyDrained {
				n.assign(m, inspect.DutyActive)
			}
		})
	}
}

// replace loses a machine for good, and adds another.
func (n *nemesis) replace() {
	if m := n.settledMember(); m != nil && n.spare() > 0 {
		n.grow()
		n.whole = 0
		n.seen["removal of the dead"]++
		n.destroy(m)
	}
}

// loseMajority leaves one machine of a cluster in which each has all that was acknowledged.
// The others may come back afterwards.
func (n *nemesis) loseMajority() {
	if n.resized || n.whole < 2 || n.whole > n.replicas {
		return
	}
	n.whole = 0
	all := n.shuffled()
	for _, m := range all[1:] {
		n.retire(m)
	}
	n.recoverAt(all[0], func(inspect.Recovery) {
		for _, m := range all[1:] {
			if !n.memoryOnly && n.oneIn(2) {
				m.revive()
			}
		}
	})
}

func (n *nemesis) blackout() {
	if n.memoryOnly {
		return
	}
	cut := func() {
		for _, m := range n.machines {
			m.cutPower()
			n.lasting("blackout", m.start)
		}
	}
	if n.oneIn(2) {
		cut()
	} else {
		pick(n.world, n.machines...).failing = cut
	}
}

func (n *nemesis) fillDisk() {
	if m := pick(n.world, n.machines...); !n.memoryOnly {
		n.trace(m.name, "HAS A FULL DISK")
		m.disk.full = true
		n.lasting("full disk", m.freeDisk)
	}
}

func (n *nemesis) trimLogs() {
	n.trace("world", "trims logs")
	n.keepNoEntries()
	n.lasting("short log", n.keepEntries)
	n.split()
}

func (n *nemesis) muteBroadcast() {
	n.trace("world", "drops broadcasts")
	n.noBroadcast = true
	n.lasting("no broadcast", func() { n.noBroadcast = false })
}
