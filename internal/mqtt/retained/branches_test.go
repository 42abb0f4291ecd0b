package retained

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func TestBranchesAgreeWithTheTopics(t *testing.T) {
	for seed := range uint64(50) {
		random, r, names := rand.New(rand.NewPCG(seed, 0)), NewIndex(), map[string]bool{}
		for range 60 {
			name := ""
			for range 1 + random.IntN(5) {
				name += string("a-//0"[random.IntN(5)]) // which sort on both sides of the slash
			}
			names[name] = true
			r.Set(name, message(name, 1))
		}
		for _, prefix := range []string{"", "/", "a/", "a//", "-/", "none/"} {
			want, got := map[string]inspect.Branch{}, map[string]inspect.Branch{}
			for name := range names {
				if rest, under := strings.CutPrefix(name, prefix); under {
					level, _, deeper := strings.Cut(rest, "/")
					b := want[level]
					if b.Name, b.Topic, b.Retained = level, prefix+level, b.Retained || !deeper; deeper {
						b.Below++
					}
					want[level] = b
				}
			}
			count := 0
			for b, next, ok := r.Branch(prefix, "", clock.Moment{}); ok; b, next, ok = r.Branch(prefix, next, clock.Moment{}) {
				got[b.Name], count = b, count+1
			}
			if !maps.Equal(got, want) || count != len(want) {
				t.Fatalf("seed %d, under %q: %d of %v, want %v", seed, prefix, count, got, want)
			}
		}
	}
}

func TestBranchStopsCounting(t *testing.T) {
	r := NewIndex()
	for i := range inspect.MaxBelow + 2 {
		name := fmt.Sprint("a/", i)
		r.Set(name, message(name, 1))
		if b, _, _ := r.Branch("", "", clock.Moment{}); b.Below != min(i+1, inspect.MaxBelow) || b.BelowCapped != (i >= inspect.MaxBelow) {
			t.Fatalf("with %d below: %+v", i+1, b)
		}
	}
}
