package ops

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
)

func TestLeadersAreTheStartOfASort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for size := range 200 {
		for _, n := range []int{0, 1, 2, 7, 50, math.MaxInt} {
			first := leaders[int]{n: n, compare: cmp.Compare[int]}
			all := make([]int, size)
			for i := range all {
				all[i] = random.IntN(100)
				first.offer(all[i])
			}
			slices.Sort(all)
			if got, want := first.sorted(), all[:min(n, size)]; !slices.Equal(got, want) {
				t.Fatalf("the first %d of %d are %v, want %v", n, size, got, want)
			}
		}
	}
}

func TestPagesAreKeptByWhatTheyCost(t *testing.T) {
	for passed, want := range map[int]time.Duration{9_999: 0, 10_000: time.Second, 100_000: 10 * time.Second, 5_000_000: time.Minute} {
		var r recentPages
		start := clock.Time(1000)
		r.put("q", nil, 0, passed, start)
		_, _, before := r.get("q", start.Add(want)-1)
		_, _, after := r.get("q", start.Add(want))
		_, _, other := r.get("other", start)
		if before != (want > 0) || after || other {
			t.Errorf("after a pass over %d, a page is not kept for just %v", passed, want)
		}
	}
}
