package peer

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestNoFrameWaitsBehindBulk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, release, arrived := newNetwork(t), make(chan struct{}), make(chan string, 3)
		a := n.start("a", secret)
		start(t, n.listen("b"), Options{Address: "b", Secret: secret, Dial: n.dial, Receive: func(_ string, frame []byte) {
			if string(frame) == "first" {
				<-release
			}
			arrived <- string(frame)
		}})
		a.SendBulk("b", []byte("first"))
		a.SendBulk("b", []byte("second"))
		synctest.Wait()
		a.Send("b", []byte("urgent"))
		if got := <-arrived; got != "urgent" {
			t.Errorf("%q came first", got)
		}
		close(release)
		if first, second := <-arrived, <-arrived; first != "first" || second != "second" {
			t.Errorf("the bulk came as %q, %q", first, second)
		}
	})
}

func TestBulkTakesTheFirstLinkIfItHasNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		var dialled atomic.Bool
		a := start(t, n.listen("a"), Options{Address: "a", Secret: secret, Dial: func(ctx context.Context, address string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errRefused
			}
			return n.dial(ctx, address)
		}})
		b := n.start("b", secret)
		a.Send("b", []byte("urgent"))
		b.next(t)
		a.SendBulk("b", []byte("bulk"))
		if got := b.next(t); string(got.frame) != "bulk" {
			t.Errorf("got %q", got.frame)
		}
	})
}
