package auth

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const patience = 8 * time.Second

// hashFor is a check that succeeds after holding a core for a while, in fake time.
func hashFor(l *loginLimiter, host string, cost time.Duration) func(context.Context) (*Grant, error) {
	return func(ctx context.Context) (*Grant, error) {
		return nil, l.compute(ctx, host, 1, func() { time.Sleep(cost) })
	}
}

func TestHashingKeepsToItsShare(t *testing.T) {
	const cost, logins = 50 * time.Millisecond, 1000
	for _, procs := range []int{1, 2, 16} {
		synctest.Test(t, func(t *testing.T) {
			l, began := newLoginLimiter(patience, procs), time.Now()
			var hashed, busy atomic.Int64
			for range logins {
				l.start("storm", 0, hashFor(l, "storm", cost), func(_ *Grant, err error) {
					if err == nil {
						hashed.Add(1)
					} else if errors.Is(err, ErrUnavailable) {
						busy.Add(1)
					}
				})
			}
			l.checks.Wait()
			share := (time.Duration(hashed.Load()) * cost).Seconds() / patience.Seconds() / float64(procs)
			if share < 0.24 || share > 0.3 || hashed.Load()+busy.Load() != logins || time.Since(began) > patience+cost {
				t.Errorf("%d cores: a share of %.2f, %d hashed and %d busy after %v", procs, share, hashed.Load(), busy.Load(), time.Since(began))
			}
			l.close()
		})
	}
}

func TestStormDelaysOtherHostsLittle(t *testing.T) {
	const cost = 50 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		l := newLoginLimiter(patience, 1)
		defer l.close()
		fill := func(host string) (n int) {
			for l.start(host, 60<<10, hashFor(l, host, cost), func(*Grant, error) {}) {
				n++
			}
			return n
		}
		if n := fill("storm"); n != maxFromHost>>16 {
			t.Errorf("one host got %d places", n)
		}
		time.Sleep(time.Second)
		began, answer := time.Now(), make(chan error)
		l.start("other", 0, hashFor(l, "other", cost), func(_ *Grant, err error) { answer <- err })
		if err := <-answer; err != nil || time.Since(began) > 10*cost {
			t.Errorf("another host got %v after %v", err, time.Since(began))
		}
		synctest.Wait()
		if n := fill("storm") + fill("second") + fill("third"); n > (maxWaiting-maxFromHost)>>16+20 {
			t.Errorf("%d more got places", n)
		}
		l.close()
		if l.weight != 0 || len(l.byHost) != 0 || len(l.hashers.queues) != 0 || fill("late") != 0 {
			t.Errorf("after closing: weight %d, hosts %v, queues %v", l.weight, l.byHost, l.hashers.queues)
		}
	})
}

func TestManyRefusalsAreHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newLoginLimiter(patience, 1), time.Now()
		var mu sync.Mutex
		bySecond := map[int]int{}
		for range 3000 {
			l.start("storm", 0, func(context.Context) (*Grant, error) { return nil, ErrBadCredentials }, func(*Grant, error) {
				mu.Lock()
				defer mu.Unlock()
				bySecond[int(time.Since(began).Seconds())]++
			})
		}
		l.checks.Wait()
		if want := "map[0:399 1:200 2:200 3:200 4:200 5:200 6:200 7:200 8:1201]"; fmt.Sprint(bySecond) != want {
			t.Errorf("refusals in each second: %v, want %s", bySecond, want)
		}
		l.close()
	})
}

func TestHostOf(t *testing.T) {
	for remote, want := range map[string]string{
		"192.0.2.1:5": "192.0.2.1", "[::ffff:192.0.2.1]:6": "192.0.2.1", "[2001:db8::7%eth0]:5": "2001:db8::/64", "pipe": "pipe",
	} {
		if got := hostOf(remote); got != want {
			t.Errorf("%s: got %s, want %s", remote, got, want)
		}
	}
}
