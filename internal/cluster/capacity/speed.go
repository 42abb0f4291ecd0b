package capacity

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// A sync is slow if it takes longer than slowSync, and the time of its bytes at slowRate.
	slowSync = 250 * time.Millisecond
	slowRate = 8 << 20

	// A disk is slow once the delays that it has caused come to tolerance. The time between two
	// looks counts for no more than longestSync, since the whole process may have stood still.
	tolerance   = 2500 * time.Millisecond
	longestSync = time.Second
	// Slow syncs are forgotten in this many times as long as they took.
	syncMemory = 8

	// It is quick again after calm without any, in which it is tried every probeEvery.
	calm       = 5 * time.Second
	probeEvery = time.Second

	slowRemedy = "check the disk, and what else uses it; the node takes its share again by itself once it keeps up"
)

// meter is a journal that times its writes.
type meter struct {
	raftgroup.Journal
	uptime func() time.Duration

	written  int64         // in all
	unsynced int64         // bytes, and
	writing  time.Duration // the time that they have taken
	syncedAt time.Duration

	// Of the sync that is under way, with the writes before it:
	syncing         bool
	began, slowFrom time.Duration
	countedTo       time.Duration

	lost, last time.Duration // to slow syncs since that was asked, and the last of them
}

func (m *meter) Append(batch []byte) (store.Position, error) {
	began := m.uptime()
	end, err := m.Journal.Append(batch)
	m.writing += m.uptime() - began
	if err == nil {
		m.written += int64(len(batch))
		m.unsynced += int64(len(batch))
	}
	return end, err
}

func (m *meter) beginSync() {
	m.syncing = true
	m.began = m.uptime() - m.writing
	m.slowFrom = m.began + slowSync + time.Duration(m.unsynced/(slowRate/1000))*time.Millisecond
	m.countedTo = m.began
	m.writing = 0
	m.unsynced = 0
}

// count adds the time that a slow sync has taken since it was last looked at. One that never ends
// is counted too.
func (m *meter) count(now time.Duration) {
	if m.syncing && now > max(m.slowFrom, m.countedTo) {
		m.lost += min(now-m.countedTo, longestSync)
		m.countedTo = now
		m.last = now - m.began
	}
}

func (m *meter) endSync(at time.Duration) {
	m.count(at)
	m.syncing = false
	m.syncedAt = at
}

// speed is what a node keeps about that of its disk.
//
// Every member that serves is waited for: by SUBACKs, retained messages and changes of server. So
// a node whose disk is slow hands over what it leads, and stands aside, which is to give up its
// epoch. Its replicas follow at their own pace, and it joins again once the disk is quick.
type speed struct {
	Options
	storage Storage
	meter   *meter

	syncs, checkpoints time.Duration // the delays that each has lately caused
	judgedAt           time.Duration

	slow, aside   bool
	since, lastAt time.Duration // it has been slow, and was last seen to be
	cause         string
}

// judge is told whether the node is short of room, which explains slow checkpoints by itself.
func (s *speed) judge(short bool) {
	now := s.View.Now
	s.countDelays(!short && s.holdsOthersBack())
	switch {
	case !s.slow && max(s.syncs, s.checkpoints) > tolerance:
		s.cause = "its checkpoints do not keep up with those of the others"
		if s.syncs > tolerance {
			s.cause = fmt.Sprintf("its disk takes %v to sync", s.meter.last.Round(10*time.Millisecond))
		}
		s.slow = true
		s.since = now
		s.Logger.Warn("the node is slow, so it hands over what it leads, and its clients, to any that are not", "cause", s.cause, "remedy", slowRemedy)
	case s.slow && now-s.lastAt > calm:
		s.slow = false
		s.syncs = 0
		s.checkpoints = 0
		s.Logger.Info("the node keeps up again")
	}
	// It waits to hear whether the others are slow too, as when they share a disk.
	s.aside = s.slow && now-s.since > s.View.Lease && s.othersCanServe() && guard.StandAside.On()
}

func (s *speed) countDelays(holdsBack bool) {
	now := s.View.Now
	elapsed := min(now-s.judgedAt, longestSync)
	s.judgedAt = now
	s.meter.count(now)
	s.syncs = max(s.syncs-elapsed/syncMemory, 0) + s.meter.lost
	if holdsBack {
		s.checkpoints += elapsed
	} else {
		s.checkpoints = max(s.checkpoints-elapsed, 0)
	}
	if s.meter.lost > 0 || holdsBack {
		s.lastAt = now
	}
	s.meter.lost = 0
}

// holdsOthersBack reports whether publishers wait for this node's checkpoints alone. A copy of a
// shard explains that by itself.
func (s *speed) holdsOthersBack() bool {
	if !s.storage.Behind() {
		return false
	}
	for group := range shard.Count {
		if s.Raft.Pulling(group) {
			return false
		}
	}
	others := false
	for m, h := range s.View.Running {
		if m.ID == s.View.Self.ID {
			continue
		}
		if h.Health.Behind && !h.Health.Unfit() {
			return false
		}
		others = true
	}
	return others
}

// othersCanServe reports whether clients, and every shard, would have a node without this one.
func (s *speed) othersCanServe() bool {
	v := s.View
	isQuick := func(_ *layout.Member, h *view.Heartbeat) bool { return h.Serving && !h.Stopping && !h.Health.Slow }
	for group := range shard.Count {
		if v.Layout.Places(group, v.Member()) && v.CountOthers(group, isQuick) == 0 {
			return false
		}
	}
	for m, h := range v.Running {
		if m.ID != v.Self.ID && m.Desired == layout.Active && isQuick(m, h) {
			return true
		}
	}
	return false
}

// probe gives a slow node that is idle something to time.
func (s *speed) probe() error {
	if !s.slow || s.meter.syncing || s.View.Now-s.meter.syncedAt < probeEvery {
		return nil
	}
	return s.Raft.WriteNothing()
}

func (s *speed) faults() []inspect.Fault {
	if !s.slow {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultSlow, Cause: s.cause, Remedy: slowRemedy}}
}
