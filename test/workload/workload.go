// Package workload is a crowd of MQTT clients, and a checker of all that they are
// told. A test begins one, strikes the broker as it likes, and finishes it.
//
// Its methods are for the test's own goroutine. Whatever breaks the promise fails
// the test.
package workload

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// Dialer connects to the broker.
type Dialer func() (net.Conn, error)

// door leads to one life of the broker.
type door struct {
	dial Dialer
	life int
}

// Shape fits the workload to a disaster.
type Shape struct {
	Largest int           // payload; one in ten is of any size up to it
	Pause   time.Duration // the longest between a publisher's bursts
	Absence time.Duration // the unit of a subscriber's time offline

	// Window is how many messages each life of the broker may lose, of those that
	// its write window takes.
	Window int
	// Nodes is set for a cluster, which has visitors too. There, half the clients drop
	// each connection within Stay, and dial again.
	Nodes int
	Stay  time.Duration
}

// Workload is a crowd of clients that keep their sessions' state as MQTT asks,
// through any number of the broker's lives.
type Workload struct {
	*ledger
	Shape
	t    *testing.T
	seed uint64
	ctx  context.Context

	door       atomic.Pointer[door] // nil while clients must keep away
	draining   atomic.Bool          // publish nothing new, and stay online
	surging    atomic.Bool          // publish without pause
	unfinished atomic.Int64         // exchanges that publishers have begun
	running    sync.WaitGroup
	lives      int
	ending     chan struct{} // closed as draining is set
	keepsakes  keepsakes
}

// Begin makes the sessions on a new broker, and sets the clients going. The
// random source that it returns is for planning disasters.
func Begin(t *testing.T, seed uint64, dial Dialer, s Shape) (*Workload, *rand.Rand) {
	t.Logf("-seed %d", seed)
	ctx, cancel := context.WithCancel(context.Background())
	w := &Workload{Shape: s, t: t, seed: seed, ctx: ctx, ending: make(chan struct{})}
	w.ledger = &ledger{window: s.Window, faults: map[string][]string{}}
	t.Cleanup(func() {
		cancel()
		w.running.Wait()
		for _, line := range w.report() {
			t.Error(line)
		}
	})
	w.door.Store(&door{dial: dial})
	for i, s := range w.subscribers() {
		s.id = w.placed(s.id, i)
		w.enrol(s, 100+i)
		s.restless = i%2 == 1
		w.running.Go(func() { s.persist(s.converse) })
	}
	for i, p := range w.publishers() {
		p.Workload, p.id, p.rng, p.pause = w, w.placed(p.id, i), w.random(200+i), s.Pause
		if p.streams[0].topic == earlyTopic && s.Window == 0 { // with no disk to wait for, it would drown the others
			p.pause = max(p.pause, 10*time.Millisecond)
		}
		w.running.Go(func() { p.persist(p.converse) })
	}
	if s.Nodes > 0 {
		w.inviteVisitors()
	}
	return w, w.random(0)
}

func (w *Workload) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(w.seed, uint64(stream)))
}

// enrol makes a subscriber's session.
func (w *Workload) enrol(s *subscriber, stream int) {
	w.t.Helper()
	s.Workload, s.rng, s.unreleased = w, w.random(stream), map[uint16]int{}
	rig.Await(w.t, s.id+" to subscribe", s.subscribe)
}

// Await waits for a condition for as long as the broker makes progress, and ends
// the test at the first fault.
func (w *Workload) Await(what string, condition func() bool) {
	w.t.Helper()
	if !w.watch(func() int { sums := w.Sums(); return sums.Acked + sums.Delivered }, condition) {
		w.t.Fatalf("nothing has moved for %v, waiting for %s", rig.Patience, what)
	}
}

// watch reports whether a condition comes true before progress stands still for long.
func (w *Workload) watch(progress func() int, condition func() bool) bool {
	w.t.Helper()
	for before, since := -1, time.Now(); !condition(); time.Sleep(2 * time.Millisecond) {
		switch now := progress(); {
		case w.Sums().Faults > 0:
			w.t.FailNow()
		case now > before:
			before, since = now, time.Now()
		case time.Since(since) > rig.Patience:
			return false
		}
	}
	return true
}

// CatchUp waits until all that has been published so far is acknowledged and
// delivered. So no client can be stuck while the others hide it.
func (w *Workload) CatchUp() {
	w.t.Helper()
	if n := w.created(); !w.watch(func() int { return w.complete }, func() bool { return w.awaited(n) == "" }) {
		w.fault("lost or stuck", "after %v, %s", rig.Patience, w.awaited(n))
		w.t.FailNow()
	}
}

// AwaitAcks waits until n more messages have been acknowledged.
func (w *Workload) AwaitAcks(n int) {
	w.t.Helper()
	goal := w.Sums().Acked + n
	w.Await("acknowledgements", func() bool { return w.Sums().Acked >= goal })
}

// AtFullTilt does something while every publisher has all that it may in flight.
func (w *Workload) AtFullTilt(do func()) {
	w.surging.Store(true)
	defer w.surging.Store(false)
	time.Sleep(w.Pause) // by when each has noticed
	do()
}

// Suspend keeps clients from the broker's next life, until Resume.
func (w *Workload) Suspend() { w.door.Store(nil) }

// Resume checks what a recovered broker retains, before publishers can cover a
// loss with new values, and then lets them in.
func (w *Workload) Resume(dial Dialer) {
	w.t.Helper()
	w.Probe(dial)
	w.lives++
	w.door.Store(&door{dial, w.lives})
}

// longRun is so many messages that even on a busy machine, some subscriber has been quick.
const longRun = 200_000

// Finish lets every exchange end and every queue empty, and checks the ledger.
func (w *Workload) Finish(queued func() int) {
	w.t.Helper()
	w.draining.Store(true)
	close(w.ending)
	if w.Nodes > 0 { // no one node knows what is on its way
		w.Await("the publishers to finish", func() bool { return w.unfinished.Load() == 0 })
		w.wake()
		w.CatchUp()
	}
	w.Await("the queues to drain", func() bool { return w.unfinished.Load() == 0 && queued() == 0 })
	w.settle()
	sums := w.Sums()
	w.t.Logf("%d messages acknowledged (%d MiB), %d exchanges resumed, %d first deliveries, %d early ones, %d repeats at QoS 1, %d connections, %d retained values checked",
		sums.Acked, sums.Bytes>>20, sums.Resent, sums.Delivered, sums.Early, sums.Repeats, sums.Reconnects, sums.Probed)
	if sums.Resent == 0 || sums.Probed == 0 {
		w.t.Error("no disaster struck in mid-exchange or after a retained message, so the run proves too little")
	}
	if sums.Early == 0 && sums.Acked > longRun {
		w.t.Error("no message was delivered before it was stored, so the run proves too little")
	}
}
