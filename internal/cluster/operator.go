package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/recovery"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/replica"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// What an operator, or the node's owner, can have it do. A method that takes done calls that from
// a later step.

// Assign gives the named member one of the duties of package inspect. A drained member hands
// over the shards that it leads, and those that another can hold. A leaving one has all its
// replicas rebuilt elsewhere, and is then removed. Until then, making it active undoes either.
//
// It is done once the control group has agreed. The work follows.
func (n *Node) Assign(name, duty string, done func(error)) {
	v, desired := n.view, layout.DesiredNamed(duty)
	sent := false
	n.requests.order(func() (bool, error) {
		m := v.Layout.Named(name)
		switch {
		case v.Member() == nil || n.fenced != "":
			return false, fmt.Errorf("%s is %w: %s; ask a member", v.Self.Name, inspect.ErrUnavailable, n.whyNotServing())
		case m == nil && sent && desired == layout.Leaving:
			return true, nil
		case m == nil:
			return false, fmt.Errorf("the member %q is %w; see holdfast cluster status", name, inspect.ErrNotFound)
		case m.Desired == desired, m.Desired == layout.Leaving && desired == layout.Drained:
			return true, nil
		}
		if why := v.Layout.WhyNeeded(m, desired); why != "" {
			return false, fmt.Errorf("%w: %s", inspect.ErrInvalid, why)
		}
		if leader := v.LeaderOf(layout.ControlGroup); leader != nil {
			leader.Send(&clusterpb.Control{Assignment: &clusterpb.Assignment{Id: m.ID, Generation: v.Layout.Generation, Desired: uint32(desired)}})
			sent = true
		}
		return false, nil
	}, done)
}

// TakeTurn gets this node a stop ticket, so that from now on the others count it as gone when
// they judge whether they can stop. It lapses unless it is repeated.
func (n *Node) TakeTurn(done func(error)) {
	n.requests.order(func() (bool, error) {
		n.membership.WantTicket()
		m := n.view.Member()
		return m == nil || m.StopTicket != 0 || !n.view.Self.Serving, nil
	}, done)
}

// HandOver has the node pass on all that it leads, since it is about to stop.
func (n *Node) HandOver() {
	n.requests.stopping.Store(true)
	n.opts.Wake()
}

// HandedOver reports whether it has, as far as any other member can take over.
func (n *Node) HandedOver() bool { return n.status.handedOver.Load() }

// Leave makes the next step give up the node's lease, so that the others need not wait
// it out, and fail whatever is still proposed. The node then joins no more.
func (n *Node) Leave() {
	n.requests.leaving.Store(true)
	n.opts.Wake()
}

// PlanRecovery says what Recover would do now.
func (n *Node) PlanRecovery(done func(inspect.Recovery, error)) {
	var plan inspect.Recovery
	n.requests.order(func() (bool, error) {
		err := n.checkRecoverable()
		if err == nil {
			plan, _ = recovery.Plan(n.view)
		}
		return true, err
	}, func(err error) { done(plan, err) })
}

// Recover carries out a plan, unless it is no longer what would be done.
func (n *Node) Recover(planID string, done func(error)) {
	n.requests.order(func() (bool, error) {
		if err := n.checkRecoverable(); err != nil {
			return false, err
		}
		plan, genesis := recovery.Plan(n.view)
		if plan.ID != planID {
			return false, fmt.Errorf("%w: the cluster has changed since that plan was made; look at it again", inspect.ErrInvalid)
		}
		genesis.Cluster = newID(n.opts.Random)
		return true, n.establish(genesis)
	}, done)
}

func (n *Node) checkRecoverable() error {
	var why string
	switch v := n.view; {
	case !n.takesPart() || !v.InCluster() || n.raft.Stuck():
		why = v.Self.Name + " cannot recover a cluster: " + n.whyNotServing()
	case n.witness.WhyDiverged() != "":
		why = v.Self.Name + " cannot recover a cluster while it hears members whose data has diverged from its own; first stop those"
	default:
		why = recovery.WhyNot(v, n.steering.LedAt())
	}
	if why == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", inspect.ErrInvalid, why)
}

// Waiter is how an export waits for its node.
type Waiter = replica.Waiter

// Export copies the shards that the node leads, for a backup. They apply nothing for at least
// hold. It waits on the caller's goroutine, and needs steps until it returns.
func (n *Node) Export(ctx context.Context, hold time.Duration, to shard.Copier) error {
	return n.ExportWith(ctx, &n.requests, hold, to)
}

// ExportWith is [Node.Export] for a caller that keeps the time, as a simulation does.
func (n *Node) ExportWith(ctx context.Context, wait Waiter, hold time.Duration, to shard.Copier) error {
	exporter := replica.Exporter{
		Applier: n.applier, Wait: wait, Uptime: n.clock.Uptime,
		Time: func() (clock.Reading, clock.Downtime, bool) {
			now, downtime := n.time.Read()
			return now, downtime, n.failure == nil && n.time.Known()
		},
	}
	return exporter.Run(ctx, hold, to)
}

// Spared returns nil until the node's store should be set aside. The node must then be
// stopped, and started empty with the result as its [Options.Refill].
func (n *Node) Spared() *Refill { return n.requester.Spared() }

// Refilling reports whether the node has entered the cluster that spared that store.
func (n *Node) Refilling() bool {
	return n.opts.Refill != nil && n.status.last().Cluster.ID == fmt.Sprintf("%x", n.opts.Refill.Cluster)
}

// Refilled reports whether that store is needed no more.
func (n *Node) Refilled() bool { return n.refilling.Done() }
