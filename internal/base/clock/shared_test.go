package clock

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestAMinorityCannotMoveTheAgreedWallAhead(t *testing.T) {
	const right = 1_800_000_000_000
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		members := 1 + random.IntN(7)
		majority := members/2 + 1
		walls := slices.Repeat([]int64{right}, members)
		for i := range members - majority {
			scale := []time.Duration{time.Second, 2 * Agreement, 10_000 * time.Hour}[random.IntN(3)].Milliseconds()
			walls[i] += random.Int64N(2*scale) - scale
		}
		if got := AgreedWall(slices.Clone(walls), majority); got > right || got < right-Agreement.Milliseconds() {
			t.Fatalf("%v agree on %d", walls, got)
		}
		heard := walls[:majority+random.IntN(members-majority+1)]
		if got := AgreedWall(slices.Clone(heard), majority); got > right || got != 0 && got < right-Agreement.Milliseconds() {
			t.Fatalf("%v, of %d members, agree on %d", heard, members, got)
		}
	}
}

func TestAnOutageIsMeasuredOnlyOnce(t *testing.T) {
	const wall, minute = 1_800_000_000_000, 60_000
	s := Shared{Reading: Reading{Now: wall, Wall: wall}}.Restarted(1, 0)
	before, during := Time(wall-1), s.Now
	s, _ = s.Advanced(Reading{Now: wall + minute})
	if s.Downtime.Since(before) != 0 {
		t.Fatalf("with no majority, the downtime is %+v", s.Downtime)
	}
	s, news := s.Advanced(Reading{Now: wall + 2*minute, Wall: wall + 12*minute})
	if !news || s.Downtime.Since(before) != 10*minute || s.Downtime.Since(during) != 0 {
		t.Fatalf("once a majority agrees, the downtime is %+v, and news is %t", s.Downtime, news)
	}
	s, _ = s.Advanced(Reading{Now: wall + 3*minute, Wall: wall + 40*minute})
	if s.Downtime.Since(before) != 10*minute {
		t.Errorf("after the running clocks are set, the downtime is %+v", s.Downtime)
	}
}

func TestAnOutageStaysInDoubtWhileNoMajorityAgrees(t *testing.T) {
	const wall, day = 1_800_000_000_000, 24 * 3_600_000
	s := Shared{Reading: Reading{Now: wall, Wall: wall}}.Restarted(1, wall+day)
	later := s.Now.Add(2 * Grace)
	if s, _ := s.Advanced(Reading{Now: later}); s.Downtime.Since(0) != 0 {
		t.Errorf("with no majority, the downtime is %+v", s.Downtime)
	}
	if s, news := s.Advanced(Reading{Now: later, Wall: s.Wall + 2*Grace.Milliseconds()}); !news || s.Downtime.Since(0) == 0 {
		t.Errorf("with one, the downtime is %+v, and news is %t", s.Downtime, news)
	}
}

func TestTheWheelFollowsATimeThatIsSetBack(t *testing.T) {
	var wheel Wheel[int]
	wheel.Advance(1_000_000, nil)
	wheel.Advance(1000, nil)
	wheel.Set(&Timer[int]{Value: 7}, 2000)
	if fired := wheel.Advance(2100, nil); !slices.Equal(fired, []int{7}) {
		t.Errorf("the timers that fire are %v", fired)
	}
}
