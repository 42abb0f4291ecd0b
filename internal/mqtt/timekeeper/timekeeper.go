// Package timekeeper tells a broker's time, and how much of its outages counts towards expiry.
//
// Deadlines are in broker time, which advances only as real time passes. A long outage may be
// a wrong clock, so it is kept out of broker time, in a [clock.Downtime]. Once the clock has
// stood for a grace period, the outage is added to the age of whatever is older than it.
// Shifting broker time then would age what was stored meanwhile. Code that compares with plain
// broker time, as compaction does, can only keep a thing too long.
package timekeeper

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

// Clock tells the time.
type Clock interface {
	Now() clock.Time
	Read() clock.Reading
}

// Slack is how far the wall clock may drift from broker time before it counts as set.
const Slack = 250 * time.Millisecond

const (
	lagNewsLasts = 24 * time.Hour
	remedy       = "check the date, and set the clock if it is wrong"
)

// Keeper holds the downtime. It has one writer: a single broker reviews its own wall clock,
// and a node is given its cluster's downtime. Anyone may read.
type Keeper struct {
	Clock
	log      *slog.Logger
	downtime atomic.Pointer[clock.Downtime]
	// lagNews is the time until which a clock that is far behind is worth a warning. It
	// may be right, and the highest wrong.
	lagNews atomic.Int64
	aged    atomic.Bool

	last    clock.Reading // from which steps are measured
	unsaved bool
}

// New returns a keeper that knows of no downtime.
func New(c Clock, log *slog.Logger) *Keeper {
	k := &Keeper{Clock: c, log: log, last: c.Read()}
	k.downtime.Store(new(clock.Downtime))
	return k
}

// Resume takes the downtime that a single broker had stored, and how time stood at its start.
func (k *Keeper) Resume(stored clock.Downtime, start clock.Start) {
	k.last = start.Reading
	k.downtime.Store(&stored)
	k.Set(start.Downtime, start.Now)
	doubted, _ := stored.InDoubt()
	if doubts, _ := start.Downtime.InDoubt(); doubts > 0 && doubts <= doubted { // no news, but still so
		k.logDoubt(start.Now)
	}
}

// Recall takes the downtime that a cluster's node had stored.
func (k *Keeper) Recall(d clock.Downtime) {
	k.downtime.Store(&d)
	if doubts, _ := d.InDoubt(); doubts > 0 {
		k.logDoubt(k.Now())
	}
}

// Review looks at a new reading, and reports whether it must be stored: the wall clock was
// set, or the downtime has changed.
func (k *Keeper) Review(r clock.Reading) (news bool) {
	by := clock.Time(r.Wall-k.last.Wall) - (r.Now - k.last.Now)
	stepped := span(by).Abs() > Slack
	if stepped {
		k.last = r
		k.Set(k.downtime.Load().Stepped(by, r), r.Now)
	}
	if d := k.downtime.Load(); d.Due(r.Now) {
		k.Set(d.Confirmed(r.Now), r.Now)
	}
	return stepped || k.unsaved
}

// Set changes the downtime, as of some time.
func (k *Keeper) Set(to clock.Downtime, now clock.Time) {
	from := k.downtime.Swap(&to)
	k.unsaved = k.unsaved || !to.Equal(from)
	if to.Since(0) != from.Since(0) {
		k.aged.Store(true)
	}
	doubted, _ := from.InDoubt()
	doubts, _ := to.InDoubt()
	switch {
	case doubts > doubted:
		k.logDoubt(now)
	case doubts == 0 && doubted > 0:
		k.log.Info("the outage is no longer in doubt", "counted", span(to.Since(0)-from.Since(0)).Round(time.Second).String())
	}
	if span(to.Behind-from.Behind) > clock.Long {
		k.lagNews.Store(int64(now.Add(lagNewsLasts)))
		k.log.Warn("the clock is far behind a time that it has shown", "behind", clock.Roughly(to.Behind), "remedy", remedy)
	}
}

func (k *Keeper) logDoubt(now clock.Time) {
	length, until := k.downtime.Load().InDoubt()
	k.log.Warn("the clock shows a long outage, for which nothing has expired yet", "outage", clock.Roughly(length), "counts", when(until, now), "remedy", remedy)
}

// Downtime returns the one in force, which the caller must not change.
func (k *Keeper) Downtime() *clock.Downtime { return k.downtime.Load() }

// TakeUnsaved reports whether the downtime has changed since the last call.
func (k *Keeper) TakeUnsaved() bool {
	unsaved := k.unsaved
	k.unsaved = false
	return unsaved
}

// TakeAged reports whether deadlines have come closer since the last call.
func (k *Keeper) TakeAged() bool { return k.aged.Swap(false) }

// Warnings says what is doubtful about the wall clock.
func (k *Keeper) Warnings() (warnings []string) {
	d, now := k.downtime.Load(), k.Now()
	if length, until := d.InDoubt(); length > 0 {
		warnings = append(warnings, fmt.Sprintf("the clock shows an outage of %s, which counts towards expiry %s; %s", clock.Roughly(length), when(until, now), remedy))
	}
	if d.FarBehind() && now < clock.Time(k.lagNews.Load()) {
		warnings = append(warnings, fmt.Sprintf("the clock is %s behind a time that it has shown; %s", clock.Roughly(d.Behind), remedy))
	}
	return warnings
}

func span(t clock.Time) time.Duration { return time.Duration(t) * time.Millisecond }

func when(until, now clock.Time) string {
	if until == clock.Never {
		return "only once the clock is set"
	}
	return "in " + clock.Roughly(until-now)
}

// Moment returns a time with the downtime that it leaves out.
func (k *Keeper) Moment(now clock.Time) clock.Moment {
	return clock.Moment{Now: now, Downtime: k.downtime.Load()}
}

// Deadline returns when an interval that began at some time is due, in broker time.
func (k *Keeper) Deadline(began, due clock.Time) clock.Time {
	if due == clock.Never {
		return due
	}
	return due - k.downtime.Load().Since(began)
}

// Age returns the seconds from a time until now.
func (k *Keeper) Age(now, at clock.Time) float64 {
	return float64(max(k.Moment(now).For(at)-at, 0)) / 1000
}

// Wall returns the Unix milliseconds of a broker time.
func (k *Keeper) Wall(at clock.Time) int64 {
	now := k.Read()
	return now.Wall - int64(now.Now-at+k.downtime.Load().Shown(at))
}
