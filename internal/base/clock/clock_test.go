package clock

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

func TestClockCountsOnlyTimeThatPassed(t *testing.T) {
	last := Reading{Now: 1000, Wall: 50_000}
	for wall, want := range map[int64]Time{53_000: 4000, 50_000: 1000, 7: 1000} {
		synctest.Test(t, func(t *testing.T) {
			c := Resume(last, func() time.Time { return time.UnixMilli(wall) })
			if got := c.Now(); got != want {
				t.Errorf("booting at %d gives %d, want %d", wall, got, want)
			}
			wall += 1e9
			time.Sleep(time.Second)
			if got := c.Read(); got != (Reading{want + 1000, wall}) {
				t.Errorf("a second and a jump later: %+v", got)
			}
		})
	}
}

func TestWheelFiresOnceAndNeverEarly(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var w Wheel[int]
	timers := make([]Timer[int], 50)
	due := map[int]Time{}
	now := Time(1 << 40)
	fired := 0
	for range 20_000 {
		i := rng.IntN(len(timers))
		timers[i].Value = i
		switch rng.IntN(10) {
		case 0:
			w.Set(&timers[i], Never)
			delete(due, i)
		case 1:
			due[i] = now + Time(rng.IntN(1<<rng.IntN(20))) - 30
			w.Set(&timers[i], due[i])
		}
		step := Time(20 + rng.IntN(1<<rng.IntN(18)))
		now += step
		for _, i := range w.Advance(now, nil) {
			if at, set := due[i]; !set || now <= at {
				t.Fatalf("timer %d fired at %d; set is %v, for %d", i, now, set, at)
			}
			delete(due, i)
			fired++
		}
		for i, at := range due {
			if now >= at.Add(Tick) {
				t.Fatalf("timer %d was due at %d, and it is %d", i, at, now)
			}
		}
	}
	if fired < 1000 {
		t.Errorf("only %d timers fired", fired)
	}
}

func TestATimerSetJustAfterTheTimeWentBackFiresOnTime(t *testing.T) {
	const now Time = 1 << 40
	var w Wheel[int]
	var timers [3]Timer[int]
	w.Advance(now.Add(slots/2*Tick), nil)
	for i := range timers {
		w.Set(&timers[i], now.Add(Tick))
	}
	if fired := w.Advance(now, nil); len(fired) > 0 {
		t.Errorf("%d fire early", len(fired))
	}
	if fired := w.Advance(now.Add(3*Tick), nil); len(fired) != len(timers) {
		t.Errorf("%d of %d fire", len(fired), len(timers))
	}
}
