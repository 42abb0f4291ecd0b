package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

const (
	orderLeases = 4
	maxOrders   = 64
)

var errUndecided = fmt.Errorf("the control group is %w, so this may or may not take effect; see holdfast cluster status", inspect.ErrUnavailable)

// requests is what other goroutines have asked of a node's steps.
type requests struct {
	wake              func()
	leaving, stopping atomic.Bool

	mu      sync.Mutex
	jobs    []func() // for the next step
	waiting []*order

	orders []*order // which only a step touches
}

// An order is something that an operator has asked of this node. It is tried at each tick,
// until it is done, fails, or has taken orderLeases. What needs no agreement, and cannot
// wait for a tick, is a job instead.
type order struct {
	try   func() (done bool, err error)
	done  func(error)
	since time.Duration
}

// note tells a step whether the node has been asked to stop or to leave.
func (r *requests) note(v *view.View) {
	v.Self.Leaving = r.leaving.Load()
	if r.stopping.Load() && !v.Self.Stopping() {
		v.Self.StoppingSince = max(v.Now, 1)
		v.Due.Heartbeat = true
	}
}

// Do has the next step run a job, and waits for that.
func (r *requests) Do(job func()) {
	done := make(chan struct{})
	r.mu.Lock()
	r.jobs = append(r.jobs, func() {
		job()
		close(done)
	})
	r.mu.Unlock()
	r.wake()
	<-done
}

// Sleep makes that a [Waiter], for a caller that has a goroutine of its own.
func (*requests) Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (r *requests) runJobs() {
	r.mu.Lock()
	jobs := r.jobs
	r.jobs = nil
	r.mu.Unlock()
	for _, job := range jobs {
		job()
	}
}

func (r *requests) order(try func() (bool, error), done func(error)) {
	r.mu.Lock()
	full := len(r.waiting) >= maxOrders
	if !full {
		r.waiting = append(r.waiting, &order{try: try, done: done})
	}
	r.mu.Unlock()
	if full {
		done(fmt.Errorf("the node is %w: %d requests are waiting", inspect.ErrUnavailable, maxOrders))
	}
}

// tryOrders calls ending before it says that one has ended.
func (r *requests) tryOrders(v *view.View, ending func()) {
	r.mu.Lock()
	for len(r.waiting) > 0 && len(r.orders) < maxOrders {
		r.waiting[0].since = v.Now
		r.orders = append(r.orders, r.waiting[0])
		r.waiting = r.waiting[1:]
	}
	r.mu.Unlock()
	r.orders = slices.DeleteFunc(r.orders, func(o *order) bool {
		done, err := o.try()
		if !done && err == nil {
			if v.Now-o.since <= orderLeases*v.Lease {
				return false
			}
			err = errUndecided
		}
		ending()
		o.done(err)
		return true
	})
}
