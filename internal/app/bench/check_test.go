package bench

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestSequenceAgreesWithASet(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var s sequence
		var want Faults
		seen, highest := map[uint64]bool{}, uint64(0)
		for i := range uint64(100) {
			n := i + random.Uint64N(seed%20+1)
			if seen[n] {
				want.Duplicated++
			} else if n < highest {
				want.Reordered++
			}
			if first := s.observe(n); first == seen[n] {
				t.Fatalf("seed %d: first arrival of %d is %v", seed, n, first)
			}
			seen[n], highest = true, max(highest, n)
		}
		const due = 130
		want.Lost = due - uint64(len(seen))
		if got := s.total(due); got != want {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}

func TestSequenceIsBounded(t *testing.T) {
	var s sequence
	for i := range uint64(3 * maxGaps) {
		s.observe(2*i + 1)
	}
	if len(s.gaps) > maxGaps || s.faults != (Faults{Lost: 3 * maxGaps}) {
		t.Errorf("kept %d gaps, with faults %+v", len(s.gaps), s.faults)
	}
}

func TestAnyChangeToAPayloadShows(t *testing.T) {
	for _, size := range []int{stampSize, 64} {
		p := newPayloads(size)
		want := stamp{seq: 1 << 40, sent: time.Hour, publisher: 7}
		b := p.append(nil, want)
		if got, ok := p.verify(b); !ok || got != want || len(b) != size {
			t.Fatalf("%d bytes read back as %+v, %v", len(b), got, ok)
		}
		bad := [][]byte{b[:size-1], append(slices.Clone(b), 0), newPayloads(size).append(nil, want)}
		for bit := range 8 * size {
			flipped := slices.Clone(b)
			flipped[bit/8] ^= 1 << (bit % 8)
			bad = append(bad, flipped)
		}
		for _, changed := range bad {
			if _, ok := p.verify(changed); ok {
				t.Errorf("%x passes for %x", changed, b)
			}
		}
	}
}

func FuzzVerify(f *testing.F) {
	p := newPayloads(32)
	f.Add(p.append(nil, stamp{seq: 1}))
	f.Fuzz(func(t *testing.T, b []byte) {
		if s, ok := p.verify(b); ok && !bytes.Equal(p.append(nil, s), b) {
			t.Errorf("accepted %x, which was never made", b)
		}
	})
}

func TestHistogramIsWithinOnePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h histogram
	var exact []time.Duration
	for range 5000 {
		d, n := time.Duration(random.Int64()>>random.IntN(63)), random.IntN(4)+1
		h.add(d, uint64(n))
		exact = append(exact, slices.Repeat([]time.Duration{d}, n)...)
	}
	slices.Sort(exact)
	for percent := 1; percent <= 100; percent++ {
		q := float64(percent) / 100
		got, want := h.quantile(q), exact[int(math.Ceil(q*float64(len(exact))))-1]
		if (got - want).Abs() > want/100 {
			t.Errorf("p%d is %d, want %d", percent, got, want)
		}
	}
}

func TestMeasureAddsOnlyItsWindows(t *testing.T) {
	at := func(seconds, cpu time.Duration) (s sample) {
		s.at, s.broker.CPU = seconds*time.Second, cpu*time.Second
		return s
	}
	got := *new(Measure).add(at(1, 1), at(3, 2), 100).add(at(10, 7), at(16, 10), 300)
	if want := (Measure{Messages: 400, Seconds: 8, PerSecond: 50, BrokerCPU: 4, PerCPUSecond: 100}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
