package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// An order is something that an operator has asked of this node. It is tried at each tick,
// until it is done, fails, or has taken orderLeases. What needs no agreement, and cannot
// wait for a tick, goes through [Node.do] instead.
type order struct {
	try   func() (done bool, err error)
	done  func(error)
	since time.Duration
}

const (
	orderLeases = 4
	maxOrders   = 64

	// turnLasts is how long a turn to stop is kept for a node that has stopped asking.
	turnLasts = 30 * time.Second
)

var errUndecided = fmt.Errorf("the control group is %w, so this may or may not take effect; see holdfast cluster status", inspect.ErrUnavailable)

func (n *Node) order(try func() (bool, error), done func(error)) {
	n.mu.Lock()
	full := len(n.newOrders) >= maxOrders
	if !full {
		n.newOrders = append(n.newOrders, &order{try: try, done: done})
	}
	n.mu.Unlock()
	if full {
		done(fmt.Errorf("the node is %w: %d requests are waiting", inspect.ErrUnavailable, maxOrders))
	}
}

func (n *Node) tickOrders() {
	n.mu.Lock()
	for len(n.newOrders) > 0 && len(n.orders) < maxOrders {
		n.newOrders[0].since = n.now
		n.orders, n.newOrders = append(n.orders, n.newOrders[0]), n.newOrders[1:]
	}
	n.mu.Unlock()
	n.orders = slices.DeleteFunc(n.orders, func(o *order) bool {
		done, err := o.try()
		if !done && err == nil && n.now-o.since > orderLeases*n.opts.Lease {
			err = errUndecided
		}
		if done || err != nil {
			n.publishStatus()
			o.done(err)
		}
		return done || err != nil
	})
}

// Assign gives the named member one of the duties of package inspect. A drained member hands
// over the shards that it leads, and those that another can hold. A leaving one has all its
// replicas rebuilt elsewhere, and is then removed. Until then, making it active undoes either.
//
// Like the other orders, it calls done from a later step, once the control group has agreed.
// The work follows.
func (n *Node) Assign(name, dutyName string, done func(error)) {
	d := dutyNamed(dutyName)
	sent := false
	n.order(func() (bool, error) {
		m := n.control.named(name)
		switch {
		case n.self() == nil || n.fenced != "":
			return false, fmt.Errorf("%s is %w: %s; ask a member", n.name, inspect.ErrUnavailable, n.whyNotServing())
		case m == nil && sent && d == dutyLeaving, m != nil && (m.duty == d || m.duty == dutyLeaving && d == dutyDrained):
			return true, nil
		case m == nil:
			return false, fmt.Errorf("the member %q is %w; see holdfast cluster status", name, inspect.ErrNotFound)
		}
		if why := n.control.whyNeeded(m, d); why != "" {
			return false, fmt.Errorf("%w: %s", inspect.ErrInvalid, why)
		}
		if leader := n.byID[n.raft.Status(controlGroup).Leader]; leader != nil {
			n.sendNumbers(leader, itemDuty, m.id, n.control.layout, uint64(d))
			sent = true
		}
		return false, nil
	}, done)
}

// whyNeeded says why a member cannot be given a duty, if it cannot. An order holds only in the
// layout that it was judged in, so of two that race, the second is judged again.
func (c *control) whyNeeded(m *member, d duty) string {
	another := func(fits func(*member) bool) bool {
		return c.find(func(other *member) bool { return other != m && fits(other) }) != nil
	}
	switch {
	case d == dutyLeaving && !another(func(o *member) bool { return o.duty != dutyLeaving }):
		return m.name + " is the last member, and its data would have nowhere to go"
	case d == dutyActive || m.duty != dutyActive || !guard.LastActive.On():
	case !another(func(o *member) bool { return o.duty == dutyActive }):
		return m.name + " is the last member that is neither drained nor leaving, so no node would be ready for clients; " +
			"first add a node, or run holdfast cluster drain --cancel on one that is drained"
	case m.incarnation != 0 && !another(func(o *member) bool { return o.duty == dutyActive && o.incarnation != 0 }):
		return m.name + " is the only active member that is up, so no node would be ready for clients; first start another"
	}
	return ""
}

// onDuty takes an order that a member has passed on.
//
//	| Raft id | layout | duty |
func (n *Node) onDuty(d *store.Decoder) {
	id, layout, duty := d.Uint(), d.Uint(), decodeDuty(d)
	if m := n.control.withID(id); d.Err() == nil && layout == n.control.layout && m != nil && n.control.whyNeeded(m, duty) == "" {
		n.decide(store.AppendUint(n.control.record(recordDuty, id), uint64(duty)))
	}
}

// TakeTurn says that this node means to stop, so that from now on the others count it as
// gone when they judge whether they can. It lapses unless it is repeated.
func (n *Node) TakeTurn(done func(error)) {
	n.order(func() (bool, error) {
		n.turnUntil = n.now + turnLasts
		m := n.self()
		return m == nil || m.turn != 0 || !n.serving, nil
	}, done)
}

// HandOver has the node pass on all that it leads, since it is about to stop.
func (n *Node) HandOver() {
	n.stopping.Store(true)
	n.opts.Wake()
}

// HandedOver reports whether it has, as far as any other member can take over.
func (n *Node) HandedOver() bool { return n.status.Load().handedOver }
