package clock

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Long is the outage beyond which a wrong clock is as likely as a real one. A clock
	// that is kept in local time is wrong by at least this.
	Long = time.Hour

	// Grace is how long the clock must stand uncorrected before a long outage counts.
	Grace = 15 * time.Minute

	// SlowestReading is the longest that a running broker goes without storing a [Reading].
	SlowestReading = time.Minute

	long = Time(Long / time.Millisecond)

	// incredible is the outage that never counts.
	incredible = 10 * 365 * 24 * long

	// earliest is the start of 2026. A wall clock that shows less has not been set.
	earliest = 1_767_225_600_000

	// afterReading is how much later than the last reading anything can have been stored.
	afterReading = 1250

	// MaxOutages is the most that a [Downtime] lists.
	MaxOutages = 64
)

// Outage is time that the broker was down, and that broker time leaves out.
//
// Adding it to broker time could not wait until it is certain: by then there are new
// messages and sessions, which it would age too.
type Outage struct {
	// At is when it was, in broker time. It is zero for a step of a running clock, which
	// ages nothing, and is listed only so that a step back can undo it.
	At     Time
	Length Time
	// Doubted is the time until which it does not count, and zero once it does.
	Doubted Time
}

// Downtime is what a broker or a cluster knows of the difference between its time and the
// world's. A value is never changed: its methods return a new one.
type Downtime struct {
	Outages []Outage // in the order that they were noticed
	// Behind is how far the wall clock is behind the highest that it has shown, as that
	// would read by now. Doubted outages are no part of the highest.
	Behind Time
	// Unmeasured, unless zero, is when the broker started with the clock far behind. How
	// long it had been down will show once the clock is set.
	Unmeasured Time
}

// Since returns the downtime that counts towards the age of something from a given time.
func (d *Downtime) Since(at Time) (missed Time) {
	for _, o := range d.Outages {
		if at < o.At && o.Doubted == 0 {
			missed += o.Length
		}
	}
	return missed
}

// Shown is [Downtime.Since], with the outages in doubt. It leads back to what the wall
// clock showed at that time.
func (d *Downtime) Shown(at Time) (missed Time) {
	for _, o := range d.Outages {
		if at < o.At {
			missed += o.Length
		}
	}
	return missed
}

// Equal reports whether two values say the same.
func (d *Downtime) Equal(other *Downtime) bool {
	return slices.Equal(d.Outages, other.Outages) && d.Behind == other.Behind && d.Unmeasured == other.Unmeasured
}

// Moment is the present, as expiry needs it.
type Moment struct {
	Now      Time
	Downtime *Downtime // nil if there is none
}

// For returns the time by which to judge the age and the deadline of something that
// dates from a given time.
func (m Moment) For(at Time) Time {
	if m.Downtime == nil {
		return m.Now
	}
	return m.Now + m.Downtime.Since(at)
}

// InDoubt returns the length of the outages that do not count yet, and when the first will.
func (d *Downtime) InDoubt() (length, until Time) {
	until = Never
	for _, o := range d.Outages {
		if o.At != 0 && o.Doubted != 0 {
			length += o.Length
			until = min(until, o.Doubted)
		}
	}
	return length, until
}

// FarBehind reports whether the wall clock is behind by more than any drift.
func (d *Downtime) FarBehind() bool { return d.Behind > long }

// Start is how a single broker's time stood as it started.
type Start struct {
	Reading
	Downtime Downtime
	// Ended is the latest that the last run can have ended. It is before any outage
	// that this start has listed.
	Ended Time
}

// Restart returns the clock of a single broker, given what it last stored, which is zero
// on a first start.
func Restart(last Reading, d Downtime, wall func() time.Time) (*Clock, Start) {
	start := StartAfter(last, d, wall().UnixMilli())
	return startAt(start.Now, wall), start
}

// StartAfter is [Restart] for one reading of the wall clock.
func StartAfter(last Reading, d Downtime, wall int64) Start {
	r := Reading{Now: last.Now, Wall: wall}
	if last == (Reading{}) {
		r.Now = max(Time(r.Wall), 1)
		return Start{Reading: r, Ended: r.Now}
	}
	d.Outages = slices.Clone(d.Outages)
	// Broker time is never past the highest wall clock, so it stands in where that was not stored.
	d.Behind = max(d.Behind, last.Now-Time(last.Wall))

	down := Time(r.Wall - last.Wall)
	doubtful := down > long || down < -long
	if doubtful {
		r.Now += afterReading
		down -= afterReading
	}
	var at Time
	// A clock that stays far behind, as after one that was ahead has been mended, still
	// measures an outage. One that makes up much of its lag has been set.
	if down < 0 || down >= d.Behind/10 {
		wentBack := down < -long
		down, at = d.move(down, r.Now)
		if wentBack && d.FarBehind() {
			d.Unmeasured = cmp.Or(d.Unmeasured, r.Now)
		}
	}
	if at == 0 && down <= long {
		r.Now += down
	} else {
		d.add(cmp.Or(at, r.Now), down, r)
	}
	d.count(r.Now)
	start := Start{Reading: r, Downtime: d, Ended: r.Now}
	if doubtful {
		start.Ended--
	}
	return start
}

// Stepped returns the downtime after the wall clock of a running broker was set by so
// much, and so came to show r.
func (d *Downtime) Stepped(by Time, r Reading) Downtime {
	next := d.clone()
	beyond, at := next.move(by, r.Now)
	next.add(at, beyond, r)
	next.count(r.Now)
	return next
}

// Due reports whether an outage has been doubted for long enough.
func (d *Downtime) Due(now Time) bool {
	return slices.ContainsFunc(d.Outages, func(o Outage) bool { return o.Doubted != 0 && o.Doubted <= now })
}

// Confirmed returns the downtime in which those outages count.
func (d *Downtime) Confirmed(now Time) Downtime {
	next := d.clone()
	next.count(now)
	return next
}

func (d *Downtime) clone() Downtime {
	return Downtime{Outages: slices.Clone(d.Outages), Behind: d.Behind, Unmeasured: d.Unmeasured}
}

// move follows the wall clock. It returns how far that has gone beyond the highest, and
// the unmeasured start, if any, which that measures.
func (d *Downtime) move(by, now Time) (beyond, at Time) {
	if by < 0 {
		d.retract(-by, now)
		return 0, 0
	}
	if by < d.Behind {
		d.Behind -= by
		return 0, 0
	}
	beyond, at = by-d.Behind, d.Unmeasured
	d.Behind, d.Unmeasured = 0, 0
	return beyond, at
}

// retract takes a step back off the doubted outages. The newest goes first, since an
// older one ages less.
func (d *Downtime) retract(by, now Time) {
	var undone Time
	for i := range slices.Backward(d.Outages) {
		o := &d.Outages[i]
		if o.Doubted == 0 {
			continue
		}
		if o.At == 0 && by > o.Length+long { // the step may have been right, and this is no undoing of it
			o.Doubted = 0
			continue
		}
		taken := min(by, o.Length)
		o.Length -= taken
		by -= taken
		if taken > long {
			o.Doubted = doubt(o.Length, now)
		}
		if o.Length == 0 {
			undone = cmp.Or(o.At, undone)
		}
	}
	d.Behind += by
	if d.FarBehind() {
		d.Unmeasured = cmp.Or(d.Unmeasured, undone)
	}
}

// doubt returns the time until which an outage that is noticed now does not count.
func doubt(length, now Time) Time {
	if length > incredible {
		return Never
	}
	return now.Add(Grace)
}

// add lists an outage that the wall clock shows at r.
func (d *Downtime) add(at, length Time, r Reading) {
	if length > long && r.Wall-int64(length) < earliest && r.Wall >= earliest {
		return // the clock has been set for the first time
	}
	d.Outages = append(d.Outages, Outage{At: at, Length: length, Doubted: doubt(length, r.Now)})
}

// count ends the doubt of the outages that are short or have stood, and drops those that
// age nothing.
func (d *Downtime) count(now Time) {
	for i := range d.Outages {
		switch o := &d.Outages[i]; {
		case o.Doubted == 0:
		case o.Length <= long:
			o.Doubted = 0
		case o.Doubted <= now:
			// Connections may have lasted that long after the reading that it is measured from.
			o.Length = o.Length.Add(-SlowestReading)
			o.Doubted = 0
		}
	}
	d.Outages = slices.DeleteFunc(d.Outages, func(o Outage) bool { return o.Length == 0 || o.At == 0 && o.Doubted == 0 })
	if len(d.Outages) > MaxOutages { // what is from between the two then expires late
		a, b := d.Outages[0], d.Outages[1]
		d.Outages = d.Outages[1:]
		d.Outages[0] = Outage{At: min(a.At, b.At), Length: a.Length + b.Length, Doubted: max(a.Doubted, b.Doubted)}
	}
}
