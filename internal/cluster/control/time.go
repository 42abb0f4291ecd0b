package control

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

const (
	// busyCommit is how often the time is committed while anything else is, so that an
	// outage is placed after nearly all that was stored before it.
	busyCommit = time.Second

	// leaderSlack is how far the leader's time may lag the majority's.
	leaderSlack clock.Time = 50
)

// Clock is a node's broker time.
type Clock interface {
	Now() clock.Time
	Read() clock.Reading
	Uptime() time.Duration
	// Shift corrects it by too little to disturb a timer, and Jump by any amount. Before it
	// jumps it ends the node's epoch, if it is given a reason to.
	Shift(by clock.Time)
	Jump(by clock.Time, leave string)
}

// Timekeeper keeps a node's clock in line with its cluster's.
//
// Every member takes its time from the control leader, with its lease. The leader takes
// its own from a majority before it grants any: from their running clocks, or if most have
// restarted, from the last time that was committed and what their wall clocks show since.
type Timekeeper struct {
	view        *view.View
	clock       Clock
	wantsCommit func() bool
	random      func() uint64
	log         *slog.Logger

	agreed clock.Shared  // the last that was committed
	saved  clock.Reading // the last that was stored
	// alone is what the node stored by itself. It counts only in a cluster of one.
	alone clock.Shared
	known bool   // its clock has been set, by this process
	era   uint64 // that it follows since
	// passed is a time that the whole cluster has put behind it.
	passed atomic.Int64

	inLineAt time.Duration // when its wall clock last agreed with the others

	// As the control leader.
	leading    bool   // its clock has been checked against a majority
	awaited    uint64 // the era that it has proposed
	proposedAt time.Duration
	entries    uint64 // a sum over the members' logs, when it last proposed
}

// NewTimekeeper returns one that may be loaded and replayed, and must then be started.
// wantsCommit reports whether the node waits for the committed time to pass.
func NewTimekeeper(v *view.View, wantsCommit func() bool, random func() uint64, log *slog.Logger) *Timekeeper {
	return &Timekeeper{view: v, wantsCommit: wantsCommit, random: random, log: log}
}

// Start gives it the clock, and the time that the node stored by itself.
func (t *Timekeeper) Start(c Clock, alone clock.Shared) {
	t.clock = c
	t.alone = alone
	t.passed.Store(int64(t.agreed.Now))
}

// Known reports whether the clock has been set since the node started.
func (t *Timekeeper) Known() bool { return t.known }

// Agreed returns the last time that was committed, whose Now is zero if none has been.
func (t *Timekeeper) Agreed() clock.Shared { return t.agreed }

// Passed returns the time up to which the node may reclaim the bodies that have expired. That is
// one that has been committed, so its own clock never costs it a copy. Any goroutine may call it.
func (t *Timekeeper) Passed() clock.Time {
	if !guard.CommittedTime.On() {
		return t.clock.Now()
	}
	return min(clock.Time(t.passed.Load()), t.clock.Now())
}

// Read returns the present by the majority's wall clock, if that is known, and the downtime.
func (t *Timekeeper) Read() (clock.Reading, clock.Downtime) {
	r := t.clock.Read()
	if t.agreed.Wall != 0 {
		r.Wall = t.agreed.Wall + int64(r.Now-t.agreed.Now)
	}
	return r, t.agreed.Downtime
}

// Vote returns the clocks for a heartbeat.
func (t *Timekeeper) Vote() view.Clocks {
	return view.Clocks{Time: t.best(), Wall: max(t.clock.Read().Wall, 1), Follows: t.known, Era: t.era, WantsCommit: t.wantsCommit()}
}

// best returns the time, or zero if the node's clock has never followed its cluster's.
func (t *Timekeeper) best() clock.Time {
	if t.known || t.saved.Now != 0 || t.alone.Now != 0 {
		return t.clock.Now()
	}
	return 0
}

// farOff is the error of a node's time past which it must not serve: what it stamps would
// expire early, or it would expire early what others stamp.
func (t *Timekeeper) farOff() clock.Time { return clock.Time(t.view.Lease.Milliseconds()) }

// set makes the node's time its cluster's at once.
func (t *Timekeeper) set(to clock.Time, era uint64) {
	off := to - t.clock.Now()
	var leave string
	if distance := max(off, -off); t.view.Self.Serving && distance > t.farOff() {
		by := time.Duration(distance) * time.Millisecond
		leave = "its time is " + by.String() + " from the cluster's, as after a machine was suspended"
	}
	t.clock.Jump(off, leave)
	t.known = true
	t.era = era
	t.view.Due.Heartbeat = true
}

// follow takes the time of a grant: at once before the node serves, and afterwards too
// gently to disturb a timer. It reports false if the node is too far out to take the lease.
func (t *Timekeeper) follow(leaders clock.Time, era uint64, roundTrip time.Duration) bool {
	if t.agreed.Now == 0 { // no time is committed yet, and a grant has a majority behind it too
		t.passed.Store(int64(leaders))
	}
	behind := leaders - t.clock.Now()
	ahead := -behind - clock.Time(roundTrip.Milliseconds())
	switch {
	case t.leading:
		return true
	case !t.known, !t.view.Self.Serving && max(behind, ahead) > 1, behind > t.farOff():
		t.set(leaders, era)
	case ahead > t.farOff(): // either the leader catches up, or the lease runs out
		return false
	case behind > 1:
		t.clock.Shift(slew(behind))
	case ahead > 1:
		t.clock.Shift(-slew(ahead))
	}
	t.era = era
	return true
}

// slew returns the part of an error that one grant corrects.
func slew(off clock.Time) clock.Time { return max(min(off, 4), off/8) }

// Doubt makes a leader check its clock again before it grants anything, since that has jumped.
func (t *Timekeeper) Doubt() { t.leading = false }

// NewTerm follows a change of the control group's term or leader.
func (t *Timekeeper) NewTerm() {
	t.leading = false
	t.awaited = 0
	t.proposedAt = 0
}

// lead reports whether this node leads the control group with the majority's time, and if not,
// sees to that.
func (t *Timekeeper) lead(out *Effects) bool {
	if t.leading || !t.view.Control().LeaderReady {
		return t.leading
	}
	poll := t.poll()
	switch {
	case poll.heard < poll.majority:
	case len(poll.running) >= poll.majority:
		t.takeLead(max(clock.Reached(poll.running, poll.majority), t.agreed.Now), t.agreed.Epoch)
	case t.agreed.Now != 0:
		t.restart(t.agreed, poll, out)
	case len(t.view.Layout.Members) == 1 && t.alone.Now != 0:
		t.restart(t.alone, poll, out)
	default:
		t.takeLead(poll.firstTime(), 0)
	}
	return t.leading
}

// takeLead keeps a clock that is only a little ahead, since what it is compared with
// took time to come.
func (t *Timekeeper) takeLead(majoritys clock.Time, era uint64) {
	ahead := t.clock.Now() - majoritys
	if !t.known || t.era != era || ahead < 0 || ahead > t.farOff() {
		t.set(majoritys, era)
	}
	t.leading = true
	t.awaited = 0
}

// restart proposes the time from which the cluster goes on after an outage.
func (t *Timekeeper) restart(last clock.Shared, poll poll, out *Effects) {
	if t.awaited == 0 {
		t.awaited = t.random()>>16 + 1
		t.proposedAt = 0
		if poll.wall() == 0 {
			t.log.Warn("no majority agrees on the time, so the outage is measured once one does", "remedy", clockRemedy)
		}
	}
	t.propose(last.Restarted(t.awaited, poll.wall()), out)
}

// propose does nothing while the last proposal may still take effect.
func (t *Timekeeper) propose(s clock.Shared, out *Effects) {
	v := t.view
	if t.proposedAt != 0 && v.Now-t.proposedAt <= v.Lease/2 || v.Groups.Stuck() {
		return
	}
	t.proposedAt = v.Now
	out.propose(AppendTime([]byte{recordTime}, s))
}

// Tick keeps the leader's clock up with the majority's, and commits the time.
func (t *Timekeeper) Tick(out *Effects) {
	if !t.leading {
		return
	}
	poll := t.poll()
	if len(poll.running) >= poll.majority {
		if reached := clock.Reached(poll.running, poll.majority); reached > t.clock.Now()+leaderSlack {
			t.set(reached, t.agreed.Epoch) // it stood still
		}
	}
	next, news := t.agreed.Advanced(clock.Reading{Now: t.clock.Now(), Wall: poll.wall()})
	period := clock.SlowestReading
	if poll.wantsCommit || poll.entries != t.entries {
		period = busyCommit
	}
	if news || next.Now >= t.agreed.Now.Add(period) {
		t.entries = poll.entries
		t.propose(next, out)
	}
}

// Apply takes a time that has been committed.
func (t *Timekeeper) Apply(agreed clock.Shared, out *Effects) {
	t.agreed = agreed
	t.proposedAt = 0
	t.passed.Store(int64(agreed.Now))
	if t.awaited != 0 && t.awaited == agreed.Epoch {
		t.takeLead(agreed.Now, agreed.Epoch)
		out.Wake = true
	}
}
