package capacity

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const (
	diskFull   = "its disk is full"
	roomRemedy = "free disk space, raise persistence.max_size, lower persistence.min_free, or drain or purge queues; it then catches up by itself"
)

// space is what a node keeps about its own want of room. It is short once it has used half of
// its reserve, and until it has all of that again.
//
// A replica that rests does not hear of what is consumed, so it would never get its room back.
// Once the others hold much less it is therefore dropped, and then copied afresh.
type space struct {
	Options
	storage Storage
	meter   *meter

	short      bool
	since      time.Duration
	relapses   int           // since it was last current in every shard
	stuckSince time.Duration // zero unless not even a vote can be written

	resting view.Shards
	mark    int64 // the bytes that it had written when it last lagged nowhere, or was not short

	sizes   []int64 // of the shards, while any member is short
	sizedAt time.Duration
}

func (s *space) ranOut() bool {
	if s.short {
		return false
	}
	free, reserve := s.storage.Room()
	return free < reserve/2 || s.View.Groups.Stuck()
}

// catchUpWait is how long a node that is short of room waits before it tries again to catch up.
// The first time it does not wait, and the longest wait is 31 leases.
func (s *space) catchUpWait() time.Duration {
	lease := s.View.Lease
	return backoff.Doubling{First: lease, Longest: 32 * lease}.Wait(s.relapses) - lease
}

func (s *space) judge() {
	now, stuck := s.View.Now, s.View.Groups.Stuck()
	free, reserve := s.storage.Room()
	switch {
	case s.ranOut():
		s.short = true
		s.since = now
		s.Logger.Warn("the node has no room for more messages; shards that can do without it will", "remedy", roomRemedy)
	case s.short && free > reserve && !stuck && now-s.since >= s.catchUpWait():
		s.short = false
		s.relapses++
		s.Logger.Info("the node has room again, and catches up")
	}
	switch {
	case !stuck:
		s.stuckSince = 0
	case s.stuckSince == 0:
		s.stuckSince = now
	}
}

// isStuck reports whether the node cannot follow the control group, so that every change of a
// shard's server would wait for it.
func (s *space) isStuck() bool {
	return s.stuckSince != 0 && s.View.Now-s.stuckSince > s.View.Lease/2 && guard.Rest.On()
}

// rest says which replicas take no entries.
func (s *space) rest(slow bool) {
	v := s.View
	self := v.Member()
	own := v.HeartbeatOf(self)
	if own == nil {
		return
	}
	_, reserve := s.storage.Room()
	// A replica that is needed may catch up, but only as far as the rest of the reserve goes.
	overdrawn := s.short && s.meter.written-s.mark > reserve/2
	choked := slow && s.storage.Behind()
	hasRoom := func(_ *layout.Member, h *view.Heartbeat) bool { return !h.Health.Overwhelmed() }
	lagsAnywhere := false
	for group := range shard.Count {
		status := v.Groups.Status(group)
		lags := status.Hosted && v.Layout.Places(group, self) && !v.IsCurrent(group, self, own)
		lagsAnywhere = lagsAnywhere || lags
		// A copy that is cut short starts again, so it does not stop for a checkpoint.
		wants := status.Hosted && !status.Leading && (s.short || choked && !status.Stateless) && guard.Rest.On()
		rests := wants && (lags && overdrawn || v.CountOthers(group, hasRoom) >= v.Quorum(group))
		if rests != s.resting.Has(group) {
			s.resting.Set(group, rests)
			v.Due.Heartbeat = true
		}
		s.Raft.Rest(group, rests)
	}
	if !lagsAnywhere || !s.short {
		s.mark = s.meter.written
	}
	if !lagsAnywhere && !s.short {
		s.relapses = 0
	}
}

// dropOutdated gives up the replicas that rest, if the shards have since shrunk by enough to matter.
func (s *space) dropOutdated() error {
	v := s.View
	if v.Now-s.sizedAt < v.Lease/2 {
		return nil
	}
	s.sizedAt = v.Now
	s.measureShards()
	if !s.short || v.Groups.Stuck() {
		return nil
	}
	var held, gain int64
	var shrunk []int
	for group, size := range s.sizes {
		if !s.resting.Has(group) || v.Groups.Status(group).Stateless {
			continue
		}
		theirs, enough := s.sizeElsewhere(group)
		held += size
		gain += size - theirs
		if theirs < size && enough {
			shrunk = append(shrunk, group)
		}
	}
	if _, reserve := s.storage.Room(); gain < max(reserve/2, held/8) {
		return nil
	}
	for _, group := range shrunk {
		if err := s.Raft.Drop(group); err != nil {
			return err
		}
		s.Logger.Info("outdated replica dropped to make room; it will be copied again", "group", group)
	}
	return nil
}

// sizeElsewhere returns that of a shard on the members that have all which this replica has ever
// answered for, and whether they are enough.
func (s *space) sizeElsewhere(group int) (size int64, enough bool) {
	size = s.sizes[group]
	last := s.View.Groups.Status(group).Last
	ahead := s.View.CountOthers(group, func(_ *layout.Member, h *view.Heartbeat) bool {
		passed := h.Replicas[group].Applied > last && h.Health.Sizes != nil
		if passed {
			size = h.Health.Sizes[group]
		}
		return passed
	})
	return size, ahead >= s.View.Quorum(group)
}

func (s *space) measureShards() {
	s.sizes = nil
	for _, h := range s.View.Running {
		if h.Health.Short {
			sizes := s.Sizes()
			s.sizes = sizes[:]
			return
		}
	}
}

func (s *space) faults() []inspect.Fault {
	if !s.short {
		return nil
	}
	cause := "it has no room left for messages"
	if s.View.Groups.Stuck() {
		cause = diskFull
	} else if s.resting != 0 {
		cause += fmt.Sprintf(", so %d of %d shards go on without its copy", s.resting.Count(), shard.Count)
	}
	return []inspect.Fault{{Kind: inspect.FaultNoRoom, Cause: cause, Remedy: roomRemedy}}
}
