package clock

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Agreement is the most by which two wall clocks differ and still agree.
	Agreement = time.Minute

	// majoritySlack is how far the majority's wall clock may seem to move without having
	// been set, since each reading of it has crossed the network.
	majoritySlack = 1000
)

// Reached returns the latest time that at least so many of some clocks have reached. It
// sorts them, and there must be that many.
func Reached[T cmp.Ordered](clocks []T, majority int) T {
	slices.Sort(clocks)
	return clocks[len(clocks)-majority]
}

// AgreedWall returns what a majority of some wall clocks show, or zero if no majority
// agrees. It is never ahead of all the clocks that are right. It sorts them.
func AgreedWall(walls []int64, majority int) int64 {
	slices.Sort(walls)
	for low := len(walls) - majority; low >= 0; low-- {
		if walls[low+majority-1]-walls[low] <= Agreement.Milliseconds() {
			return walls[low]
		}
	}
	return 0
}

// Shared is the time of a cluster, which keeps it as a single broker would whose wall clock
// were that of [AgreedWall]. The reading's Wall is zero until a majority has first agreed.
type Shared struct {
	// Epoch names the run of broker time. It changes when the cluster has been down, since
	// a clock that ran on meanwhile has counted an outage that the cluster may leave out.
	Epoch uint64
	Reading
	Downtime Downtime
}

// Restarted returns the time from which a cluster goes on after an outage. wall is zero if
// no majority agrees, and the outage is then measured once one does.
func (s Shared) Restarted(epoch uint64, wall int64) Shared {
	next := Shared{Epoch: epoch, Reading: Reading{Now: s.Now + afterReading, Wall: wall}, Downtime: s.Downtime}
	switch {
	case s.Wall == 0:
	case wall == 0:
		next.Wall = s.Wall + afterReading
		next.Downtime.Unmeasured = cmp.Or(s.Downtime.Unmeasured, next.Now)
	default:
		start := StartAfter(s.Reading, s.Downtime, wall)
		next.Reading, next.Downtime = start.Reading, start.Downtime
		next.measured()
	}
	return next
}

// Advanced returns the time of a running cluster at a reading, whose Wall is zero if no
// majority agrees. news says that more has changed than a restart could work out.
func (s Shared) Advanced(r Reading) (next Shared, news bool) {
	next = s
	next.Now = max(s.Now, r.Now)
	if s.Wall == 0 {
		next.Wall = r.Wall
		return next, r.Wall != 0 || s.Now == 0
	}
	next.Wall += int64(next.Now - s.Now)
	if r.Wall == 0 { // an outage in doubt stays so, for its clock is not known to stand
		return next, false
	}
	by := Time(r.Wall - next.Wall)
	if by > 0 || by < -majoritySlack {
		next.Wall = r.Wall
		next.Downtime = s.Downtime.Stepped(by, next.Reading)
	}
	next.Downtime = next.Downtime.Confirmed(next.Now)
	next.measured()
	stepped := max(by, -by) > majoritySlack
	return next, stepped || s.Downtime.Due(next.Now) || s.Downtime.Unmeasured != next.Downtime.Unmeasured
}

// measured follows a reading of the wall clock, which has told what it can of any outage
// unless it is far behind. A later step is then no outage.
func (s *Shared) measured() {
	if !s.Downtime.FarBehind() {
		s.Downtime.Unmeasured = 0
	}
}
