package cluster

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// A node is short of room once it has used half of its reserve, and until it has all of that
// again. Where the other voters of a shard have room, and are enough, its replica then rests: it
// votes, but takes no entries. Where they are not, it carries on, and publishers go by its room.
//
// A replica that rests does not hear of what is consumed, so it would never get its room back.
// Once the others hold much less it is therefore dropped, and then copied afresh.

// shortage is what a node keeps about its own want of room.
type shortage struct {
	since      time.Duration
	relapses   int   // since it was last current in every shard
	mark       int64 // the bytes that it had written when it last lagged nowhere, or was not short
	sizedAt    time.Duration
	stuckSince time.Duration // zero unless not even a vote can be written
}

// catchUpWait is how long a node that is short of room waits before it tries again to catch up.
// The first time it does not wait, and the longest wait is 31 leases.
func (s *shortage) catchUpWait(lease time.Duration) time.Duration {
	return backoff.Doubling{First: lease, Longest: 32 * lease}.Wait(s.relapses) - lease
}

// roomRanOut reports whether judgeRoom is due before the next tick, by when much more could have come.
func (n *Node) roomRanOut() bool {
	if n.storage == nil || n.fitness.short {
		return false
	}
	free, reserve := n.storage.Room()
	return free < reserve/2 || n.raft.Stuck()
}

func (n *Node) judgeRoom() {
	s := &n.shortage
	free, reserve := n.storage.Room()
	switch {
	case n.roomRanOut():
		n.fitness.short, s.since = true, n.now
		n.log.Warn("the node has no room for more messages; shards that can do without it will", "remedy", roomRemedy)
		n.announceFitness()
	case n.fitness.short && free > reserve && !n.raft.Stuck() && n.now-s.since >= s.catchUpWait(n.opts.Lease):
		n.fitness.short = false
		s.relapses++
		n.log.Info("the node has room again, and catches up")
		n.announceFitness()
	}

	// It cannot follow the control group, so every change of a shard's server would wait for it.
	switch {
	case !n.raft.Stuck():
		s.stuckSince = 0
	case s.stuckSince == 0:
		s.stuckSince = n.now
	case n.now-s.stuckSince > n.opts.Lease/2 && guard.Rest.On():
		n.leave("its disk is full")
	}
}

func (n *Node) announceFitness() {
	n.pulseDue = true
	n.publishStatus()
}

// rest says which replicas take no entries.
func (n *Node) rest() {
	self := n.self()
	if !n.hears(self) {
		return
	}
	own := &n.byID[n.id].pulse
	_, reserve := n.storage.Room()
	// A replica that is needed may catch up, but only as far as the rest of the reserve goes.
	overdrawn := n.fitness.short && n.meter.written-n.shortage.mark > reserve/2
	choked := n.fitness.slow && n.storage.Behind()
	hasRoom := func(_ *member, p *pulse) bool { return !p.overwhelmed() }
	lagsAnywhere := false
	for group := range shard.Count {
		s := n.raft.Status(group)
		lags := s.Hosted && n.control.places(group, self) && !n.isCurrent(group, self, own)
		lagsAnywhere = lagsAnywhere || lags
		// A copy that is cut short starts again, so it does not stop for a checkpoint.
		wants := s.Hosted && !s.Leading && (n.fitness.short || choked && !s.Hollow) && guard.Rest.On()
		rests := wants && (lags && overdrawn || n.countOthers(group, hasRoom) >= n.quorum(group))
		if rests != n.fitness.resting.has(group) {
			n.fitness.resting.set(group, rests)
			n.pulseDue = true
		}
		n.raft.Rest(group, rests)
	}
	if !lagsAnywhere || !n.fitness.short {
		n.shortage.mark = n.meter.written
	}
	if !lagsAnywhere && !n.fitness.short {
		n.shortage.relapses = 0
	}
}

// dropOutdated gives up the replicas that rest, if the shards have since shrunk by enough to matter.
func (n *Node) dropOutdated() error {
	if n.storage == nil || n.now-n.shortage.sizedAt < n.opts.Lease/2 {
		return nil
	}
	n.shortage.sizedAt = n.now
	n.measureShards()
	if !n.fitness.short || n.fitness.sizes == nil || n.raft.Stuck() {
		return nil
	}
	var held, gain int64
	var shrunk []int
	for group, size := range n.fitness.sizes {
		s := n.raft.Status(group)
		if !n.fitness.resting.has(group) || s.Hollow {
			continue
		}
		// Enough of the others must have all that this replica has ever answered for.
		theirs := size
		ahead := n.countOthers(group, func(_ *member, p *pulse) bool {
			passed := p.groups[group].applied > s.Last && p.fitness.sizes != nil
			if passed {
				theirs = p.fitness.sizes[group]
			}
			return passed
		})
		held, gain = held+size, gain+size-theirs
		if theirs < size && ahead >= n.quorum(group) {
			shrunk = append(shrunk, group)
		}
	}
	if _, reserve := n.storage.Room(); gain < max(reserve/2, held/8) {
		return nil
	}
	for _, group := range shrunk {
		if err := n.raft.Vacate(group); err != nil {
			return unlessFull(err)
		}
		n.log.Info("outdated replica dropped to make room; it will be copied again", "group", group)
	}
	return nil
}

func (n *Node) measureShards() {
	n.fitness.sizes = nil
	for _, p := range n.pulses {
		if p.fitness.short {
			sizes := n.state.ImageSizes()
			n.fitness.sizes = sizes[:]
			return
		}
	}
}

const roomRemedy = "free disk space, raise persistence.max_size, lower persistence.min_free, or drain or purge queues; it then catches up by itself"

func (n *Node) shortageFaults() []inspect.Fault {
	if !n.fitness.short {
		return nil
	}
	cause := "it has no room left for messages"
	if n.raft.Stuck() {
		cause = "its disk is full"
	} else if resting := slots(n.fitness.resting).count(); resting > 0 {
		cause += fmt.Sprintf(", so %d of %d shards go on without its copy", resting, shard.Count)
	}
	return []inspect.Fault{{Kind: inspect.FaultNoRoom, Cause: cause, Remedy: roomRemedy}}
}
