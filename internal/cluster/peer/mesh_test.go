package peer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestFramesArriveInOrderOverTCP(t *testing.T) {
	a, b := startTCP(t, nil), startTCP(t, nil)
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	var frames [][]byte
	var total uint64
	for range 2000 {
		frame := make([]byte, random.IntN(1<<random.IntN(18)))
		_, _ = source.Read(frame)
		frames, total = append(frames, frame), total+uint64(len(frame))
		a.Send(b.opts.Address, bytes.Clone(frame))
	}
	for i, want := range frames {
		if got := b.next(t); got.from != a.opts.Address || !bytes.Equal(got.frame, want) {
			t.Fatalf("frame %d has %d bytes from %q, want %d from %q", i, len(got.frame), got.from, len(want), a.opts.Address)
		}
	}
	a.Close()
	if got, want := a.Stats(), (Stats{FramesSent: 2000, BytesSent: total}); got != want {
		t.Errorf("the sender counts %+v, want %+v", got, want)
	}
	if got, want := b.Stats(), (Stats{FramesReceived: 2000, BytesReceived: total}); got != want {
		t.Errorf("the receiver counts %+v, want %+v", got, want)
	}
}

func TestWhatIsQueuedIsOneWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", secret)
		// The first frame blocks the receiver, and the second the writer.
		for range 2 {
			a.Send("b", nil)
			synctest.Wait()
		}
		before := n.writes.Load()
		for range 100 {
			a.Send("b", make([]byte, 4000))
		}
		for range 102 {
			b.next(t)
		}
		if writes := n.writes.Load() - before; writes != 1 {
			t.Errorf("100 frames took %d writes", writes)
		}
	})
}

func TestABlockedReceiverKeepsItsLinkAndBoundsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", secret)
		frame := make([]byte, 1<<20)
		for range 100 {
			a.Send("b", frame)
			time.Sleep(250 * time.Millisecond)
		}
		dropped := int(a.Stats().FramesDropped)
		if dropped < 34 || dropped > 36 {
			t.Errorf("%d frames of 1 MiB in 100 were dropped, want all but about 64", dropped)
		}
		if got := b.drain(time.Second); got != 100-dropped || n.dials.Load() != 1 {
			t.Errorf("%d frames arrived after %d dials, want %d after one", got, n.dials.Load(), 100-dropped)
		}
	})
}

func TestTheLargestFramePassesAmongOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", secret)
		huge := make([]byte, MaxFrame+1)
		for _, size := range []int{1, MaxFrame + 1, MaxFrame, 2} {
			a.Send("b", huge[:size])
		}
		for _, want := range []int{1, MaxFrame, 2} {
			if got := len(b.next(t).frame); got != want {
				t.Fatalf("got a frame of %d bytes, want %d", got, want)
			}
		}
	})
}

func TestARestartedPeerIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a := n.start("a", secret)
		a.beat(t, "b")
		for round := 1; round <= 3; round++ {
			time.Sleep(time.Minute)
			if err := a.Problem("b"); !errors.Is(err, errRefused) || a.logged("cannot link") != round {
				t.Fatalf("the problem is %v, after %d log lines", err, a.logged("cannot link"))
			}
			b, began := n.start("b", secret), time.Now()
			b.next(t)
			if took := time.Since(began); took > redial.Longest || a.Problem("b") != nil {
				t.Fatalf("linking took %v, and the problem is %v", took, a.Problem("b"))
			}
			if stale := b.drain(time.Millisecond); stale > 2 {
				t.Fatalf("%d frames were kept while there was no link", stale)
			}
			b.Close()
		}
	})
}

func TestABlackHoleIsNoticed(t *testing.T) {
	for _, cut := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		for _, length := range []time.Duration{time.Second, 4 * time.Second, 20 * time.Second} {
			t.Run(fmt.Sprint(cut, length), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					n := newNetwork(t)
					a, b := n.start("a", secret), n.start("b", secret)
					a.beat(t, "b")
					b.drain(time.Second)
					n.sever(cut[0], cut[1])
					if b.drain(length); length > 10*time.Second && a.Problem("b") == nil {
						t.Error("there is no problem")
					}
					n.sever(false, false)
					b.drain(patience + time.Second)
					dials := n.dials.Load()
					if got := b.drain(10 * time.Second); got < 39 || dials == 1 || n.dials.Load() != dials {
						t.Errorf("%d beats in 40 arrived, while dials went from %d to %d", got, dials, n.dials.Load())
					}
				})
			})
		}
	}
}

func TestANewLinkWaitsForTheOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", secret)
		a.Send("b", []byte{1})
		a.Send("b", []byte{2})
		a.Send("b", []byte{3})
		synctest.Wait()
		a.Close()
		n.start("a", secret).Send("b", []byte{4})
		synctest.Wait()
		for last := byte(0); last != 4; {
			got := b.next(t).frame[0]
			if got <= last {
				t.Fatalf("frame %d came after %d", got, last)
			}
			last = got
		}
		if late := b.drain(time.Second); late > 0 {
			t.Errorf("%d frames of the old link came after one of the new", late)
		}
	})
}

func TestAnIdlePeerIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a := n.start("a", secret)
		a.Send("b", nil)
		time.Sleep(2 * forgetAfter)
		if a.Problem("b") != nil || n.dials.Load() != 1 || a.Stats().FramesDropped != 1 {
			t.Errorf("problem %v, %d dials, %+v", a.Problem("b"), n.dials.Load(), a.Stats())
		}
		b := n.start("b", secret)
		a.Send("b", nil)
		b.next(t)
	})
}

func TestStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		a, b := n.start("a", secret), n.start("b", secret)
		go func() {
			if c, err := b.Streams().Accept(); err == nil {
				_, _ = io.Copy(c, c)
			}
		}()
		c, err := a.DialStream(t.Context(), "b")
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		want := bytes.Repeat([]byte("stream"), 100_000)
		go func() { _, _ = c.Write(want) }()
		got := make([]byte, len(want))
		if _, err := io.ReadFull(c, got); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the echo differs, with error %v", err)
		}
		b.Close()
		if _, err := c.Read(got); err == nil {
			t.Error("the stream outlived the mesh")
		}
		if _, err := b.Streams().Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept after Close: %v", err)
		}
	})
}

// BenchmarkFrames sends bursts over loopback, and waits for each to arrive.
func BenchmarkFrames(b *testing.B) {
	for _, size := range []int{1 << 10, 10 << 10, 50 << 10} {
		for _, burst := range []int{1, 16} {
			b.Run(fmt.Sprintf("%dKiB/%d", size>>10, burst), func(b *testing.B) {
				arrived := make(chan struct{}, burst)
				from, to := startTCP(b, nil), startTCP(b, func(string, []byte) { arrived <- struct{}{} })
				frame := make([]byte, size)
				b.SetBytes(int64(size * burst))
				b.ReportAllocs()
				for b.Loop() {
					for range burst {
						from.Send(to.opts.Address, frame)
					}
					for range burst {
						<-arrived
					}
				}
			})
		}
	}
}
