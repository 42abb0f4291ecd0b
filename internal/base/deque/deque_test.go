package deque

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestDequeActsLikeASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var d Deque[int]
	var want []int
	for step := range 40_000 {
		growing := step/10_000%2 == 0
		switch r := rng.IntN(8); {
		case len(want) == 0 || r < 2 || growing && r < 6:
			if step%3 == 0 {
				d.PushFront(step)
				want = slices.Insert(want, 0, step)
			} else {
				d.PushBack(step)
				want = append(want, step)
			}
		default:
			i := rng.IntN(min(len(want), 4))
			if got := d.Remove(i); got != want[i] {
				t.Fatalf("step %d: removed %d, want %d", step, got, want[i])
			}
			want = slices.Delete(want, i, i+1)
		}
		if n := len(want); d.Len() != n || n > 0 && *d.At(n - 1) != want[n-1] {
			t.Fatalf("step %d: the back differs", step)
		}
		if len(d.ring) > max(Keep, 8*len(want)) {
			t.Fatalf("step %d: a ring of %d for %d elements", step, len(d.ring), len(want))
		}
	}
}

func TestDiscardKeepsOnlyARingThatIsInUse(t *testing.T) {
	var d Deque[int]
	for i := range 1000 {
		d.PushBack(i)
	}
	for _, step := range []struct{ discard, first, ring int }{{990, 990, 1024}, {7, 997, 4}, {0, 997, 4}, {3, 0, 0}} {
		if d.Discard(step.discard); len(d.ring) != step.ring || d.Len() > 0 && (*d.At(0) != step.first || *d.At(d.Len() - 1) != 999) {
			t.Fatalf("after %+v: %d elements in %v", step, d.Len(), d.ring)
		}
	}
}
