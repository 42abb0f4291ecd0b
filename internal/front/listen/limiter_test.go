package listen

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func visitor() *handshake {
	conn, _ := net.Pipe()
	return &handshake{Conn: conn}
}

func TestLimiterEvictsOnlyNewcomersThatStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := newHandshakeLimiter(4), time.Now()
		all := []*handshake{visitor(), visitor(), visitor(), visitor(), visitor()}
		for _, h := range all[:4] {
			l.enter(h)
		}
		if err := l.compute(all[2], true, began.Add(time.Hour)); err != nil { // it waits for the broker
			t.Fatal(err)
		}
		if l.enter(all[4]); time.Since(began) != grace {
			t.Errorf("a place was free after %v", time.Since(began))
		}
		if l.rest(all[2]); l.tryEnter(visitor()) {
			t.Error("the broker's time was held against a client")
		}
		for i, want := range []error{nil, nil, nil, errEvicted} {
			if err := l.leave(all[i]); !errors.Is(err, want) {
				t.Errorf("handshake %d: got %v, want %v", i, err, want)
			}
		}
		if l.close(); l.enter(visitor()) || !errors.Is(l.leave(all[4]), errStopping) {
			t.Error("it is in use after closing")
		}
	})
}

func TestHandshakesKeepToTheirShareOfTheCPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const work = 10 * time.Millisecond
		cores := runtime.GOMAXPROCS(0)
		l, began, n := newHandshakeLimiter(maxHandshakes), time.Now(), 300*cores
		var crowd sync.WaitGroup
		step := func(first bool, patience time.Duration) error {
			h := visitor()
			defer l.rest(h)
			err := l.compute(h, first, time.Now().Add(patience))
			if err == nil {
				time.Sleep(work)
			}
			return err
		}
		for range n {
			crowd.Go(func() { _ = step(true, time.Hour) })
		}
		time.Sleep(time.Second)
		if err := step(false, time.Second); err != nil {
			t.Errorf("one in progress waited behind the crowd: %v", err)
		}
		if err := step(true, time.Second); !errors.Is(err, errBusy) {
			t.Errorf("a new one got %v", err)
		}
		crowd.Wait()
		if share := float64(n) * work.Seconds() / time.Since(began).Seconds() / float64(cores); share < 0.3 || share > 0.36 {
			t.Errorf("they used %.2f of the cores", share)
		}
	})
}
