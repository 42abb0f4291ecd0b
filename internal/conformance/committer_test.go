package conformance

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var errNoQuorum = errors.New("the outcome is unknown")

// unreliable behaves like consensus on a bad network. Every commit takes a
// while, and half of them fail: unstored, stored, or to be stored later,
// perhaps after the retry and the batches that follow it.
type unreliable struct {
	rng      *rand.Rand
	failures int // in a row, which is bounded so that scripts can keep time
	late     sync.WaitGroup

	mu      sync.Mutex // next has one caller at a time
	next    shard.Committer
	settled bool
}

func newUnreliable(next shard.Committer, seed uint64) *unreliable {
	return &unreliable{next: next, rng: rand.New(rand.NewPCG(seed, 0))}
}

func (u *unreliable) delay(most time.Duration) time.Duration {
	return time.Duration(u.rng.Int64N(int64(most)))
}

func (u *unreliable) Commit(batch []byte) (store.Position, error) {
	time.Sleep(u.delay(4 * time.Millisecond))
	u.mu.Lock()
	defer u.mu.Unlock()
	fate := u.rng.IntN(6)
	if fate > 2 || u.failures == 3 {
		u.failures = 0
		return u.next.Commit(batch)
	}
	u.failures++
	switch {
	case fate == 1:
		_, err := u.next.Commit(batch)
		return 0, errors.Join(errNoQuorum, err)
	case fate == 2 && !u.settled:
		batch, delay := bytes.Clone(batch), u.delay(10*time.Millisecond)
		u.late.Go(func() {
			time.Sleep(delay)
			u.mu.Lock()
			defer u.mu.Unlock()
			_, _ = u.next.Commit(batch) // nobody is waiting to hear
		})
	}
	return 0, errNoQuorum
}

// settle sees the late commits through and starts no more, so that the log can
// be closed.
func (u *unreliable) settle() {
	u.mu.Lock()
	u.settled = true
	u.mu.Unlock()
	u.late.Wait()
}

// gate is a committer that a script can hold up, or stop for good.
type gate struct {
	next shard.Committer

	mu      sync.Mutex
	opened  chan struct{} // nil while it is open
	stopped bool
}

func withGate(w *world) { w.gate = new(gate) }

func (g *gate) wrap(next shard.Committer) shard.Committer {
	g.next = next
	return g
}

func (g *gate) Commit(batch []byte) (store.Position, error) {
	g.mu.Lock()
	opened, stopped := g.opened, g.stopped
	g.mu.Unlock()
	if stopped {
		return 0, shard.ErrStopped
	}
	if opened != nil {
		<-opened
	}
	return g.next.Commit(batch)
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

func (g *gate) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopped = true
}
