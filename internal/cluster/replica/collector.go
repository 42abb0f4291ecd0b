package replica

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Routes is those of the nodes that have left. See [gossip.Store].
type Routes interface {
	Unswept() int
	Sweep() bool
}

// Collector gives up the replicas that have moved away, and removes their state a slice at a time.
type Collector struct {
	view     *view.View
	applier  *Applier
	raft     *raftgroup.Driver
	routes   Routes
	sweeping bool
}

// NewCollector returns one for an applier's shards, which sweeps some routes too.
func NewCollector(a *Applier, routes Routes) *Collector {
	return &Collector{view: a.view, applier: a, raft: a.opts.Raft, routes: routes}
}

// Surplus returns the replicas that the node has, and that are placed elsewhere.
func (c *Collector) Surplus() (surplus view.Shards) {
	for group := range shard.Count {
		surplus.Set(group, c.isSurplus(group))
	}
	return surplus
}

func (c *Collector) isSurplus(group int) bool {
	v := c.view
	own, self := v.Groups.Status(group), v.Member()
	return own.Hosted && !own.Stateless && self != nil && !v.Layout.Places(group, self)
}

// DropMoved gives up each replica that its group has dropped, once those that stay are whole.
// Until then it lends them its bodies.
func (c *Collector) DropMoved() error {
	for group := range shard.Count {
		if !c.hasMoved(group) || c.view.Unchecked(group) != 0 {
			continue
		}
		if err := c.raft.Drop(group); err != nil {
			return err
		}
		c.applier.opts.Logger.Info("replica moved away", "group", group)
	}
	return nil
}

// hasMoved takes the leader's word only if that is later than all that the replica has answered for.
func (c *Collector) hasMoved(group int) bool {
	v := c.view
	own, self := v.Groups.Status(group), v.Member()
	if !c.isSurplus(group) || v.Groups.Stuck() {
		return false
	}
	led := v.AsLed(group)
	if led == nil || led.Role < view.LeaderReady || (led.Voters | led.Learners).Has(self) {
		return false
	}
	later := led.Term > own.LastTerm || led.Term == own.LastTerm && led.Applied >= own.Last
	return later && c.allKnowTheirPlace(group)
}

// allKnowTheirPlace reports whether each voter of a shard knows that the group is where it
// should be. One that did not could be elected, and wait for a replica that is no more.
func (c *Collector) allKnowTheirPlace(group int) bool {
	wanted := c.view.Layout.Wanted(group)
	for m := range c.view.Layout.All {
		if h := c.view.HeartbeatOf(m); wanted.Has(m) && (h == nil || !h.Replicas[group].ConsistsOf(wanted)) {
			return false
		}
	}
	return true
}

func (c *Collector) hasGarbage(group int) bool {
	return !c.applier.shards[group].emptied && c.view.Groups.Status(group).Stateless && !c.raft.Pulling(group)
}

// Start begins a sweep if there is anything to remove. It comes after the status is published,
// which therefore counts all that is swept.
func (c *Collector) Start() {
	c.sweeping = c.routes.Unswept() > 0
	for group := range shard.Count {
		c.sweeping = c.sweeping || c.hasGarbage(group)
	}
}

// Sweep removes a little, and reports whether there may be more. It is due once a step, so that
// clients are served in between.
func (c *Collector) Sweep() (more bool) {
	if !c.sweeping {
		return false
	}
	if c.routes.Sweep() {
		return true
	}
	for group := range shard.Count {
		if c.hasGarbage(group) {
			c.applier.shards[group].emptied = c.applier.state.Shed(group)
			return true
		}
	}
	c.sweeping = false
	return false
}

// Left counts what there is to sweep.
func (c *Collector) Left() inspect.Cleanup {
	left := inspect.Cleanup{TopicTree: c.routes.Unswept()}
	for group := range shard.Count {
		if c.hasGarbage(group) {
			held := c.applier.state.Holdings(group)
			left.Sessions += held.Sessions
			left.Subscriptions += held.Subscriptions
			left.Queues += held.Queues
			left.Events += held.Events
		}
	}
	if disk := c.applier.opts.Disk; disk != nil && disk.Vacating() {
		left.Queues++ // their files have yet to shrink
	}
	return left
}

// HoldsNothing reports whether the node has no part of any shard, and is meant to have none.
func (c *Collector) HoldsNothing() bool {
	v := c.view
	for group := range shard.Count {
		own := v.Groups.Status(group)
		if v.Layout.Places(group, v.Member()) || own.Hosted && (!own.Stateless || c.hasGarbage(group)) {
			return false
		}
	}
	return true
}

// Reset looks at every shard again, after a recovery.
func (c *Collector) Reset() {
	c.sweeping = false
	for group := range shard.Count {
		c.applier.shards[group].emptied = false
	}
}
