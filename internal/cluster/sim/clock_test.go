package sim

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// The faults of clocks.

const (
	day  = 24 * time.Hour
	year = 365 * day

	// wallSpread is the most by which wall clocks that are right differ.
	wallSpread = 200 * time.Millisecond
)

// trueNow is the time by which expiry is judged.
func (w *world) trueNow() time.Duration { return w.now + w.skipped }

// rightWall is the wall of a machine whose clock is right.
func (w *world) rightWall() time.Duration { return 500_000*time.Hour + w.skipped }

// setClock sets the machine's wall clock to be off by so much.
func (m *machine) setClock(off time.Duration) {
	if m.clockIsWrong() || off.Abs() > wallSpread {
		m.w.trace(m.name, "HAS ITS CLOCK SET, to be off by %v", off)
	}
	m.wall = m.w.rightWall() + off
}

func (m *machine) clockIsWrong() bool { return (m.wall - m.w.rightWall()).Abs() > wallSpread }

// skip lets time pass for every clock but that of leases, with nothing happening in it.
func (w *world) skip(d time.Duration) {
	w.skipped += d
	for _, m := range w.all {
		m.wall += d
		if m.process != nil {
			m.clock.Shift(clock.Time(d.Milliseconds()))
		}
	}
}

// suspension is a pause that the monotonic clock leaves out. A hypervisor's stops the wall
// clock too.
type suspension struct {
	since     time.Duration
	stopsWall bool
}

func (m *machine) suspend(stopsWall bool) {
	if m.process != nil && !m.paused {
		m.w.trace(m.name, "IS SUSPENDED, with its wall clock: %t", stopsWall)
		m.suspension = &suspension{since: m.w.now, stopsWall: stopsWall}
		m.pause()
	}
}

func (m *machine) endSuspension() {
	s := m.suspension
	if s == nil {
		return
	}
	slept := m.w.now - s.since
	m.suspension = nil
	m.clock.started += slept
	if s.stopsWall && m.mayHaveWrongClock() {
		m.wall -= slept
		m.w.keepWrongClocksFew(m)
	}
}

// mayHaveWrongClock reports whether the right clocks would still be a majority.
func (m *machine) mayHaveWrongClock() bool {
	members := slices.DeleteFunc(m.w.staying(), func(other *machine) bool { return other.clusterID == "" })
	wrong := slices.DeleteFunc(m.w.except(m), func(other *machine) bool { return !other.clockIsWrong() })
	return 2*(len(wrong)+1) < len(members)
}

// keepWrongClocksFew sets a clock right before the cluster shrinks to where it would decide.
func (w *world) keepWrongClocksFew(m *machine) {
	w.after(w.tick(), func() {
		switch {
		case !m.clockIsWrong():
		case m.mayHaveWrongClock():
			w.keepWrongClocksFew(m)
		default:
			m.setClock(0)
		}
	})
}

func (n *nemesis) suspendOne() {
	m := pick(n.world, n.machines...)
	m.suspend(n.oneIn(2))
	n.lasting("suspension", func() {
		if n.oneIn(2) { // It has only its own clocks to go by.
			n.after(n.upTo(n.lease), n.isolate(m))
		}
		m.resume()
	})
}

// wrongClock sets that of a machine that runs, is down or is yet to join. It may stay wrong
// to the end.
func (n *nemesis) wrongClock() {
	m := pick(n.world, n.machines...)
	if !m.mayHaveWrongClock() {
		return
	}
	n.seen["wrong clock"]++
	m.setClock(pick[time.Duration](n.world, -1, 1, 1) * pick(n.world, 3*time.Minute, 50*time.Minute, 3*time.Hour, year, 20*year))
	n.keepWrongClocksFew(m)
	if n.oneIn(2) {
		n.lasting("clock set right", func() { m.setClock(0) })
	}
}

func (n *nemesis) wrongClockAtBlackout() {
	n.blackout()
	n.wrongClock()
}
