package registry

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// client is one client id, and the line for it.
type client struct {
	registry *Registry
	id       string
	term     uint64
	task     turn.Task

	busy    atomic.Bool // its records are being committed
	failure atomic.Pointer[error]

	mu           sync.Mutex
	holder       *claim
	waiting      []*claim
	orders       []order
	contested    clock.Time // when the first of those began to wait
	leftAt       clock.Time // when the last holder's connection ended
	storing      bool       // this run has proposed something
	willRetained bool
	gone         bool // no longer in the registry
}

// claim is a connection's place in the line, or at its head.
type claim struct {
	Claimant
	request *Request // nil once it is answered
	owner   string   // that of its user
	opening *opening // nil unless its records are being committed
	evicted bool
}

// order is an operator's wish to end a client's connection, and perhaps its session.
type order struct {
	endSession bool
	done       delivery.Outcome
}

// Committed implements [commit.Proposer].
func (cl *client) Committed(err error) {
	if err != nil {
		cl.failure.Store(&err)
	}
	cl.busy.Store(false)
	cl.registry.router.Scheduler.Wake(&cl.task)
}

// Run implements [turn.Runner].
func (cl *client) Run(t *turn.Turn) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.gone {
		return
	}
	cl.forgetTheGone(t)
	if cl.busy.Load() {
		return
	}
	failure := cl.failure.Load()
	if failure != nil && errors.Is(*failure, delivery.ErrDeposed) { // it is about to be abandoned
		return
	}
	failed := failure != nil
	if cl.holder != nil && cl.holder.opening != nil {
		cl.answer(t, failed)
	}
	due := clock.Never
	cl.storing = false
	if cl.holder == nil && !failed {
		due = cl.chore(t)
		if cl.storing {
			return
		}
	}
	if cl.turnAway(t) {
		t.Schedule(&cl.task) // the next in line may make a chore due
		return
	}
	cl.obey(t, failed)
	if cl.holder == nil && len(cl.waiting) > 0 {
		due = clock.Never
		cl.admitFirst(t, failed)
	}
	if cl.holder != nil && len(cl.waiting) > 0 && !cl.storing {
		due = cl.contest(t)
	}
	cl.registry.router.Scheduler.WakeAt(&cl.task, due)
	if len(cl.waiting) == 0 && len(cl.orders) == 0 && due == clock.Never && !failed && !cl.storing {
		cl.registry.forget(cl)
	}
}

// forgetTheGone keeps the line from growing while the id is busy, as it is through an outage.
func (cl *client) forgetTheGone(t *turn.Turn) {
	cl.waiting = slices.DeleteFunc(cl.waiting, func(c *claim) bool {
		gone := c.Gone()
		if gone {
			c.Refused(t, ErrLeft)
		}
		return gone
	})
}

// store commits a proposal for the client.
func (cl *client) store(t *turn.Turn, p *delivery.Proposal) {
	cl.busy.Store(true)
	cl.storing = true
	p.Shard, p.Term = shard.Of(cl.id), cl.term
	cl.registry.Backend.Store(t, p, cl.id, cl)
}

// storeRecord is store for one record.
func storeRecord[R interface{ Append([]byte) []byte }](t *turn.Turn, cl *client, r R) {
	var p delivery.Proposal
	shard.Add(&p.Records, r)
	cl.store(t, &p)
}

// obey ends the holder's connection if an operator has asked, and answers once it
// and the chores that follow are done.
func (cl *client) obey(t *turn.Turn, failed bool) {
	if len(cl.orders) > 0 && cl.holder != nil {
		cl.evict(t, ErrOperator)
		return
	}
	var err error
	if failed {
		err = shard.ErrStopped
	}
	for _, o := range cl.orders {
		o.done <- err
	}
	cl.orders = nil
}

// contest ends the holder's connection [MQTT-3.1.4-3], or says when it will.
func (cl *client) contest(t *turn.Turn) (due clock.Time) {
	if cl.turnAway(t) && len(cl.waiting) == 0 {
		return clock.Never
	}
	if due = cl.contested.Add(clock.Tick); t.Now <= due {
		return due
	}
	cl.evict(t, ErrTakenOver)
	return clock.Never
}

func (cl *client) evict(t *turn.Turn, why *packet.Error) {
	if !cl.holder.evicted {
		cl.holder.evicted = true
		cl.holder.Evict(t, why)
	}
}

func (cl *client) dismissHolder() {
	if cl.holder == nil {
		return
	}
	if o := cl.holder.opening; o != nil {
		o.release(cl.registry.router)
	}
	cl.holder.Dismissed()
	cl.holder = nil
}

func (cl *client) abandon() {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.gone = true
	cl.dismissHolder()
	for _, c := range cl.waiting {
		c.Dismissed()
	}
	for _, o := range cl.orders {
		o.done <- delivery.ErrDeposed
	}
	cl.waiting, cl.orders = nil, nil
	cl.registry.router.Scheduler.WakeAt(&cl.task, clock.Never)
}
