package cluster

import (
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Every member that serves is waited for: by SUBACKs, retained messages and changes of server. So
// a node whose disk is slow hands over what it leads, and stands aside, which is to give up its
// incarnation. Its replicas follow at their own pace, and it joins again once the disk is quick.
const (
	// A sync is slow if it takes longer than slowSync, and the time of its bytes at slowRate.
	slowSync = 250 * time.Millisecond
	slowRate = 8 << 20

	// A disk is slow once the delays that it has caused come to tolerance. One sync counts for
	// no more than longestSync, since it may be the whole process that stood still.
	tolerance   = 2500 * time.Millisecond
	longestSync = time.Second
	// Slow syncs are forgotten in this many times as long as they took.
	syncMemory = 8

	// It is quick again after calm without any, in which it is tried every probeEvery.
	calm       = 5 * time.Second
	probeEvery = time.Second
)

// meter is a journal that times its writes.
type meter struct {
	Journal
	clock Clock

	written  int64         // in all
	unsynced int64         // bytes, and
	writing  time.Duration // the time that they have taken
	syncedAt time.Duration

	lost, last time.Duration // to slow syncs since that was asked, and the last of them
}

// Append implements [raftgroup.Journal].
func (m *meter) Append(batch []byte) (store.Position, error) {
	began := m.clock.Uptime()
	end, err := m.Journal.Append(batch)
	m.writing += m.clock.Uptime() - began
	if err == nil {
		m.written += int64(len(batch))
		m.unsynced += int64(len(batch))
	}
	return end, err
}

// Sync implements [raftgroup.Journal].
func (m *meter) Sync() error {
	began := m.clock.Uptime()
	err := m.Journal.Sync()
	m.syncedAt = m.clock.Uptime()
	took := m.writing + m.syncedAt - began
	if took > slowSync+time.Duration(m.unsynced/(slowRate/1000))*time.Millisecond {
		m.lost += min(took, longestSync)
		m.last = took
	}
	m.writing, m.unsynced = 0, 0
	return err
}

// slowness is what a node keeps about the speed of its disk.
type slowness struct {
	syncs, checkpoints time.Duration // the delays that each has lately caused
	judgedAt           time.Duration
	since, lastAt      time.Duration // it has been slow, and was last seen to be
	cause              string
	aside              bool
}

func (n *Node) judgeSpeed() {
	s := &n.slowness
	elapsed := min(n.now-s.judgedAt, longestSync)
	s.judgedAt = n.now
	lost, holdsBack := n.meter.lost, n.holdsOthersBack()
	n.meter.lost = 0
	s.syncs = max(s.syncs-elapsed/syncMemory, 0) + lost
	if holdsBack {
		s.checkpoints += elapsed
	} else {
		s.checkpoints = max(s.checkpoints-elapsed, 0)
	}
	if lost > 0 || holdsBack {
		s.lastAt = n.now
	}
	switch {
	case !n.fitness.slow && max(s.syncs, s.checkpoints) > tolerance:
		s.cause = "its checkpoints do not keep up with those of the others"
		if s.syncs > tolerance {
			s.cause = fmt.Sprintf("its disk takes %v to sync", n.meter.last.Round(10*time.Millisecond))
		}
		n.fitness.slow, s.since = true, n.now
		n.log.Warn("the node is slow, so it hands over what it leads, and its clients, to any that are not", "cause", s.cause, "remedy", slowRemedy)
		n.announceFitness()
	case n.fitness.slow && n.now-s.lastAt > calm:
		n.fitness.slow, s.syncs, s.checkpoints = false, 0, 0
		n.log.Info("the node keeps up again")
		n.announceFitness()
	}
	// It waits to hear whether the others are slow too, as when they share a disk.
	s.aside = n.fitness.slow && n.now-s.since > n.opts.Lease && n.othersCanServe() && guard.StandAside.On()
	if s.aside {
		n.leave(s.cause)
	}
}

// holdsOthersBack reports whether publishers wait for this node's checkpoints alone. A copy of a
// shard and a full disk explain that by themselves.
func (n *Node) holdsOthersBack() bool {
	if !n.storage.Behind() || n.fitness.short {
		return false
	}
	for group := range shard.Count {
		if n.raft.Pulling(group) {
			return false
		}
	}
	others := false
	for m, p := range n.pulses {
		if m.id != n.id && p.room.behind && !p.fitness.unfit() {
			return false
		}
		others = others || m.id != n.id
	}
	return others
}

// othersCanServe reports whether clients, and every shard, would have a node without this one.
func (n *Node) othersCanServe() bool {
	isQuick := func(_ *member, p *pulse) bool { return p.serving && !p.stopping && !p.fitness.slow }
	for group := range shard.Count {
		if n.control.places(group, n.self()) && n.countOthers(group, isQuick) == 0 {
			return false
		}
	}
	for m, p := range n.pulses {
		if m.id != n.id && m.duty == dutyActive && isQuick(m, p) {
			return true
		}
	}
	return false
}

// probeDisk gives a slow node that is idle something to time.
func (n *Node) probeDisk() error {
	if !n.fitness.slow || n.now-n.meter.syncedAt < probeEvery {
		return nil
	}
	return unlessFull(n.raft.WriteNothing())
}

const slowRemedy = "check the disk, and what else uses it; the node takes its share again by itself once it keeps up"

func (n *Node) slowFaults() []inspect.Fault {
	if !n.fitness.slow {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultSlow, Cause: n.slowness.cause, Remedy: slowRemedy}}
}

// isSlowNotDown reports whether a contact that is silent is most likely in the middle of a sync.
func (n *Node) isSlowNotDown(c *contact) bool {
	return c != nil && c.pulse.fitness.slow && n.now-c.pulseAt < 8*n.opts.Lease
}
