// Package backoff says how long to wait before trying again. It keeps no state and reads
// no clock, so the simulator and the real network share it; the caller counts its tries.
package backoff

import (
	"math/rand/v2"
	"time"
)

// Doubling is a series of waits, each twice the one before, from First up to Longest.
type Doubling struct {
	First, Longest time.Duration
}

// Wait returns the wait that follows so many earlier ones.
func (d Doubling) Wait(earlier int) time.Duration {
	earlier = max(earlier, 0)
	if d.First > d.Longest>>earlier {
		return d.Longest
	}
	return d.First << earlier
}

// Jittered returns a random wait, so that those who failed together do not return together.
// It is drawn from the upper half of the next Wait, and is never outside First and Longest.
func (d Doubling) Jittered(earlier int) time.Duration {
	high := d.Wait(earlier + 1)
	low := max(high/2, d.Wait(0))
	return low + rand.N(high-low+1)
}
