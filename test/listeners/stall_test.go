package listeners

import (
	"context"
	"crypto/tls"
	"flag"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	stallers = flag.Int("stallers", 1400, "clients that stall in handshakes")
	stallFor = flag.Duration("stall-for", 300*time.Millisecond, "how long each rate is measured")
)

// recorder keeps the first thing that is written to it.
type recorder struct {
	net.Conn
	first []byte
}

func (r *recorder) Write(p []byte) (int, error) {
	r.first = append([]byte(nil), p...)
	return 0, io.ErrClosedPipe
}

// Each staller sends a part of a handshake, and starts again whenever it is dropped.
// None runs out of time, so an honest client gets in only by taking a place.
func TestStalledHandshakesStarveNobody(t *testing.T) {
	p := newPKI(t)
	s := rig.ServeSite(t, []string{p.listener("tls"), "protocol: ws", "proxy_protocol: true"}, "limits.connect_timeout=1h", "auth.allow_anonymous=true")
	hello := new(recorder)
	_ = tls.Client(hello, p.trusting()).Handshake() // it gets no further
	stalls := []struct {
		listener int
		sent     []byte
	}{
		{0, hello.first}, {0, hello.first}, {0, hello.first[:100]}, {0, nil},
		{1, []byte("GET /mqtt HTTP/1.1\r\nHost: localhost\r\n")}, {2, []byte("PROXY TCP4 192.0.2.1")},
	}

	// The pair has a process of its own, so that it does not wait for the stallers' goroutines.
	pair := rig.Run(t, rig.Binary(t), "bench", "--address", s.Endpoints[0].String(), "--cafile", p.File,
		"--clients", "1", "--duration", "1h", "--timeout", "30s", "--no-progress")
	delivered := func() int { return s.Metric("holdfast_messages_sent_total") }
	rig.Await(t, "the pair to begin", func() bool { return delivered() > 0 })
	peak, peakGoroutines := 0, 0
	rate := func() float64 {
		before, began := delivered(), time.Now()
		for ; time.Since(began) < *stallFor; time.Sleep(100 * time.Millisecond) {
			peak, peakGoroutines = max(peak, s.Metric("process_resident_memory_bytes")), max(peakGoroutines, s.Metric("go_goroutines"))
		}
		rig.Await(t, "the pair to go on", func() bool { return delivered() > before })
		return float64(delivered()-before) / time.Since(began).Seconds()
	}
	calm := rate()
	calmPeak, calmGoroutines := peak, peakGoroutines

	ctx, stop := context.WithCancel(t.Context())
	var crowd sync.WaitGroup
	defer crowd.Wait()
	defer stop()
	var dials atomic.Int64
	for i := range *stallers {
		stall := stalls[i%len(stalls)]
		crowd.Go(func() {
			for {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Endpoints[stall.listener].Address)
				if err != nil {
					if ctx.Err() == nil {
						t.Error(err)
					}
					return
				}
				dials.Add(1)
				unwatch := context.AfterFunc(ctx, func() { conn.Close() })
				_, _ = conn.Write(stall.sent)
				_, _ = io.Copy(io.Discard, conn)
				unwatch()
				conn.Close()
			}
		})
	}
	rig.Await(t, "the crowd to connect", func() bool { return dials.Load() >= int64(*stallers) })
	s.AwaitLog("stalled while other clients were waiting")
	stormy := rate()

	began := time.Now()
	for n := range 2 {
		echo(t, s.Join(n, p.trusting(), rig.Clean("")), "honest")
	}
	t.Logf("%.0f messages a second alone, and %.0f (%.0f%%) beside %d stallers, who connected %d times", calm, stormy, 100*stormy/calm, *stallers, dials.Load())
	t.Logf("peak memory %d MiB alone, and %d MiB beside them; a new client took %v", calmPeak>>20, peak>>20, time.Since(began)/2)
	if pair.Exited() {
		t.Errorf("the pair gave up: %s", pair.Output())
	}
	if peak-calmPeak > 192<<20 || peakGoroutines-calmGoroutines > 1024+200 {
		t.Errorf("memory grew by %d MiB, with %d goroutines", (peak-calmPeak)>>20, peakGoroutines)
	}
}
