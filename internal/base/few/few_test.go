package few

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestItAgreesWithAMap(t *testing.T) {
	rng, keys := rand.New(rand.NewPCG(1, 1)), []string{"", "a", "b", "c"}
	var m Map[int]
	want := map[string]int{}
	for step := range 2000 {
		if key := keys[rng.IntN(len(keys))]; rng.IntN(2) == 0 {
			m.Set(key, step)
			want[key] = step
		} else {
			m.Delete(key)
			delete(want, key)
		}
		if got := maps.Collect(m.All()); !maps.Equal(got, want) || m.Len() != len(want) || !slices.Equal(m.Keys(), slices.Sorted(maps.Keys(want))) {
			t.Fatalf("step %d: got %v, with keys %q, want %v", step, got, m.Keys(), want)
		}
		for _, key := range keys {
			value, ok := m.Get(key)
			if wanted, wantedOK := want[key]; value != wanted || ok != wantedOK {
				t.Fatalf("step %d: %q has %d, %v in %v", step, key, value, ok, want)
			}
		}
	}
}

func TestOneKeyNeedsNoAllocation(t *testing.T) {
	var m Map[int]
	if allocs := testing.AllocsPerRun(10, func() { m.Set("a", 1); m.Set("a", 2); m.Delete("a") }); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}
