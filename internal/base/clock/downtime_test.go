package clock

import (
	"math/rand/v2"
	"testing"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// site is a broker's time, beside the true time and a wall clock that is off by some.
type site struct {
	truth    time.Time
	off      time.Duration
	last     Reading
	downtime Downtime
}

func newSite(off time.Duration) *site {
	s := &site{truth: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.restart(0, off)
	return s
}

func (s *site) wall() time.Time { return s.truth.Add(s.off) }

func (s *site) restart(down, off time.Duration) {
	s.truth, s.off = s.truth.Add(down), off
	_, start := Restart(s.last, s.downtime, s.wall)
	s.last, s.downtime = start.Reading, start.Downtime
}

func (s *site) run(d time.Duration) {
	s.truth = s.truth.Add(d)
	s.last = Reading{Now: s.last.Now.Add(d), Wall: s.wall().UnixMilli()}
	if s.downtime.Due(s.last.Now) {
		s.downtime = s.downtime.Confirmed(s.last.Now)
	}
}

func (s *site) set(off time.Duration) {
	by := Time(0).Add(off - s.off)
	s.off = off
	s.last.Wall = s.wall().UnixMilli()
	s.downtime = s.downtime.Stepped(by, s.last)
}

// stamp returns a function that gives the age of something from now: as the broker has
// it, and in truth.
func (s *site) stamp() func() (age, truth time.Duration) {
	at, began := s.last.Now, s.truth
	return func() (time.Duration, time.Duration) {
		return time.Duration(s.last.Now+s.downtime.Since(at)-at) * time.Millisecond, s.truth.Sub(began)
	}
}

func TestWhatCountsTowardsAnAge(t *testing.T) {
	const minute, dead = time.Minute, -60 * year
	for name, c := range map[string]struct {
		first time.Duration // how far off the clock is at the first start
		story func(*site)
		want  time.Duration
	}{
		"a short outage":                  {0, func(s *site) { s.restart(20*minute, 0) }, 20 * minute},
		"a long one, in doubt":            {0, func(s *site) { s.restart(3*day, 0); s.run(14 * minute) }, 14 * minute},
		"a long one that has stood":       {0, func(s *site) { s.restart(3*day, 0); s.run(Grace) }, 3*day + 14*minute},
		"restarts do not end the doubt":   {0, func(s *site) { s.restart(0, year); s.restart(minute, year); s.run(minute) }, 2 * minute},
		"nor prolong it":                  {0, func(s *site) { s.restart(day, 0); s.run(9 * minute); s.restart(0, 0); s.run(9 * minute) }, day + 17*minute},
		"ahead, and set while running":    {0, func(s *site) { s.restart(5*minute, year); s.set(0); s.run(day) }, day + 5*minute},
		"ahead, and set while down":       {0, func(s *site) { s.restart(5*minute, year); s.restart(minute, 0); s.run(day) }, day + 6*minute},
		"ahead after a long outage":       {0, func(s *site) { s.restart(day, year); s.set(0); s.run(day) }, 2*day - minute},
		"ahead, then dead, then right":    {0, func(s *site) { s.restart(5*minute, year); s.restart(0, dead); s.set(0); s.run(day) }, day + 5*minute},
		"decades ahead, and never set":    {0, func(s *site) { s.restart(0, 70*year); s.run(day) }, day},
		"a run behind":                    {0, func(s *site) { s.restart(minute, -5*year); s.run(9 * day); s.restart(minute, 0); s.run(day) }, 10*day + 2*minute},
		"a run behind, and partly mended": {0, func(s *site) { s.restart(0, -5*year); s.restart(0, -day); s.run(day) }, day},
		"an outage within a run behind":   {0, func(s *site) { s.restart(0, -5*year); s.restart(5*minute, -5*year) }, 5 * minute},
		"dead at each boot, and then set": {0, func(s *site) { s.restart(2*day, dead); s.set(0); s.run(day) }, 3*day - minute},
		"dead from the first":             {dead, func(s *site) { s.run(day); s.restart(0, 0); s.run(day) }, 2 * day},
		"dead from the first, then set":   {dead, func(s *site) { s.set(0); s.restart(5*minute, 0) }, 5 * minute},
		"a firmware's date at first":      {-6 * year, func(s *site) { s.restart(0, 0); s.run(day) }, day},
		"ahead from the first":            {year, func(s *site) { s.set(0); s.restart(5*minute, 0); s.restart(day, 0); s.run(day) }, 2*day + 4*minute},
		"stepped ahead":                   {0, func(s *site) { s.set(year); s.run(day); s.restart(5*minute, year) }, day + 5*minute},
		"stepped ahead and back":          {0, func(s *site) { s.set(70 * year); s.set(0); s.restart(0, -5*year); s.restart(0, 0); s.run(day) }, day},
		"stepped back":                    {0, func(s *site) { s.set(-30 * minute); s.restart(5*minute, 0) }, 5 * minute},
	} {
		s := newSite(c.first)
		age := s.stamp()
		c.story(s)
		if got, _ := age(); (got - c.want).Abs() > 3*time.Second {
			t.Errorf("%s: the age is %v, want %v", name, got, c.want)
		}
	}
}

func TestAnOutageAgesNothingFromAfterIt(t *testing.T) {
	s := newSite(0)
	s.restart(30*day, 0)
	age := s.stamp()
	s.run(Grace)
	if got, want := age(); got != want {
		t.Errorf("the age is %v, want %v", got, want)
	}
}

// The last release stored no highest wall clock.
func TestBrokerTimeShowsThatTheLastRunWasBehind(t *testing.T) {
	s := newSite(0)
	s.last.Wall -= (5 * year).Milliseconds()
	age := s.stamp()
	s.restart(time.Minute, 0)
	s.run(day)
	if got, want := age(); got != want {
		t.Errorf("the age is %v, want %v", got, want)
	}
}

// A clock may be behind for any time, by more than an outage lasts, or far ahead for less than the grace period.
func TestAWrongClockAgesNothingEarly(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...time.Duration) time.Duration { return from[rng.IntN(len(from))] }
		downtime := func() time.Duration { return pick(2*time.Second, 10*time.Minute, 2*time.Hour, 20*day) }
		s := newSite(0)
		change := func(off, down time.Duration) {
			if rng.IntN(2) == 0 {
				s.set(off)
			} else {
				s.restart(down, off)
			}
		}
		var ages []func() (age, truth time.Duration)
		live := func(d time.Duration) {
			ages = append(ages, s.stamp())
			s.run(d)
			for i, of := range ages {
				if age, truth := of(); age > truth {
					t.Fatalf("seed %d: stamp %d of %d is %v old, and taken for %v", seed, i, len(ages), truth, age)
				}
			}
		}
		for range 100 {
			live(pick(time.Minute, day))
			switch rng.IntN(3) {
			case 0:
				s.restart(downtime(), 0)
			case 1:
				change(pick(-100*day, -5*year, -60*year), downtime())
				live(pick(time.Minute, 40*day))
				change(0, downtime())
			case 2:
				live(Grace)
				change(pick(2*time.Hour, year, 70*year), downtime())
				live(Grace - time.Minute)
				change(0, downtime())
			}
			if len(s.downtime.Outages) > MaxOutages {
				t.Fatalf("seed %d: %d outages are listed", seed, len(s.downtime.Outages))
			}
		}
	}
}
