// Package clock keeps the broker's time and its timers.
//
// Broker time starts from the wall clock, but then advances only as real time
// passes: on the monotonic clock while the broker runs, and by the wall-clock
// time that it was down, if that is short. A wall clock that is set, in either
// direction, therefore expires nothing early. A longer outage may be the work of a
// wrong clock, so it is kept apart, in a [Downtime]. A cluster does the same with the
// wall clock that a majority of its members agree on: see [Shared].
package clock

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// Time is an instant of broker time, in milliseconds.
type Time int64

// Never is later than every deadline.
const Never Time = math.MaxInt64

// Add returns the instant d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Milliseconds()) }

// AddSeconds returns the instant that an MQTT interval ends.
func (t Time) AddSeconds(s uint32) Time { return t + Time(s)*1000 }

// Roughly returns a length of time in words.
func Roughly(t Time) string {
	const minute, hour, day = 60_000, 60 * 60_000, 24 * 60 * 60_000
	switch {
	case t >= 2*day:
		return fmt.Sprintf("%d days", (t+day/2)/day)
	case t >= 2*hour:
		return fmt.Sprintf("%d hours", (t+hour/2)/hour)
	case t > minute:
		return fmt.Sprintf("%d minutes", (t+minute-1)/minute)
	}
	return "a minute"
}

// Reading is what both clocks showed at one moment.
type Reading struct {
	Now  Time
	Wall int64 // Unix milliseconds
}

// Clock tells broker time. It is safe for concurrent use.
type Clock struct {
	wall    func() time.Time
	started time.Time
	base    atomic.Int64
}

// Resume returns the clock of a node of a cluster, which is a guess until the node has
// its cluster's time. It continues from the last reading that was stored, which is zero
// on a first start.
func Resume(last Reading, wall func() time.Time) *Clock {
	c, _ := Restart(last, Downtime{}, wall)
	return c
}

func startAt(now Time, wall func() time.Time) *Clock {
	c := &Clock{wall: wall, started: time.Now()}
	c.base.Store(int64(now))
	return c
}

// Now returns the current broker time.
func (c *Clock) Now() Time { return Time(c.base.Load()).Add(c.Uptime()) }

// Uptime returns the real time that has passed since the clock was made.
func (c *Clock) Uptime() time.Duration { return time.Since(c.started) }

// Shift moves broker time, to bring it in line with a cluster's.
func (c *Clock) Shift(by Time) { c.base.Add(int64(by)) }

// Read returns both clocks.
func (c *Clock) Read() Reading { return Reading{Now: c.Now(), Wall: c.wall().UnixMilli()} }
