package backoff

import (
	"math"
	"testing"
	"time"
)

func TestWaitDoublesUpToTheLongest(t *testing.T) {
	d := Doubling{First: time.Second, Longest: 10 * time.Second}
	for earlier, want := range map[int]time.Duration{-1: 1, 0: 1, 1: 2, 2: 4, 3: 8, 4: 10, 34: 10, 64: 10, math.MaxInt: 10} {
		if got := d.Wait(earlier); got != want*time.Second {
			t.Errorf("after %d waits: %v, want %v", earlier, got, want*time.Second)
		}
	}
}

func TestJitterFillsTheUpperHalf(t *testing.T) {
	d := Doubling{First: time.Second, Longest: 10 * time.Second}
	for earlier, high := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second, 10 * time.Second, 10 * time.Second} {
		least, most := high, time.Duration(0)
		for range 1000 {
			wait := d.Jittered(earlier)
			least, most = min(least, wait), max(most, wait)
		}
		if least < high/2 || least > high*6/10 || most < high*9/10 || most > high {
			t.Errorf("after %d waits: from %v to %v, want from %v to %v", earlier, least, most, high/2, high)
		}
	}
}

func TestEqualLimitsLeaveNoJitter(t *testing.T) {
	for _, limit := range []time.Duration{time.Millisecond, math.MaxInt64} {
		if got := (Doubling{First: limit, Longest: limit}).Jittered(3); got != limit {
			t.Errorf("%v, want %v", got, limit)
		}
	}
}
