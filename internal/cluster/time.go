package cluster

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Every member takes its time from the control leader, with its lease. The leader takes
// its own from a majority before it grants any: from their running clocks, or if most have
// restarted, from the last time that was committed and what their wall clocks show since.
//
//	record = | recordTime | time |
//	'T'      | time |          which also ends an image of the control group
//	time   = | epoch | broker time | wall time | downtime, as in package shard |
const (
	timeVersion = 2 // the cluster version from which the time is committed
	timeKey     = 'T'

	// busyBeat is how often the time is committed while anything else is, so that an
	// outage is placed after nearly all that was stored before it.
	busyBeat = time.Second

	// leaderSlack is how far the leader's time may lag the majority's.
	leaderSlack clock.Time = 50
)

// timekeeping is what a node knows of its cluster's time.
type timekeeping struct {
	agreed clock.Shared // the last that was committed
	// own is what the node stored by itself. It counts only in a cluster of one.
	own   clock.Shared
	epoch uint64 // that its clock follows, once its time is known
	// passed is a time that the whole cluster has put behind it. Any goroutine reads it.
	passed atomic.Int64

	oddSince time.Duration // when its wall clock was last in line with the others

	// As the control leader.
	settled    bool   // its clock has been checked against a majority
	awaited    uint64 // the epoch that it has proposed
	proposedAt time.Duration
	entries    uint64 // a sum over the members' logs, when it last proposed
}

// timePulse is a member's clocks.
//
//	| wall time | follows the cluster | epoch | wants a beat |
type timePulse struct {
	wall      int64
	follows   bool // the pulse's time is the cluster's, and no guess
	epoch     uint64
	wantsBeat bool
}

func (n *Node) ownTimePulse() timePulse {
	return timePulse{
		wall: max(n.clock.Read().Wall, 1), follows: n.timeKnown, epoch: n.time.epoch,
		wantsBeat: n.stopping.Load() || n.opts.Disk != nil && n.opts.Disk.Vacating(), // which waits for time to pass
	}
}

func (p timePulse) append(dst []byte) []byte {
	return store.AppendUint(dst, uint64(p.wall), store.Bit(p.follows), p.epoch, store.Bit(p.wantsBeat))
}

func decodeTimePulse(d *store.Decoder) timePulse {
	return timePulse{wall: int64(d.Uint()), follows: d.Bool(), epoch: d.Uint(), wantsBeat: d.Bool()}
}

// appendTime appends nothing until a time has been committed.
func appendTime(dst []byte, s clock.Shared) []byte {
	if s.Now == 0 {
		return dst
	}
	return shard.Downtime{Downtime: s.Downtime}.AppendFields(store.AppendUint(dst, s.Epoch, uint64(s.Now), uint64(s.Wall)))
}

func decodeTime(d *store.Decoder) clock.Shared {
	if !d.More() {
		return clock.Shared{}
	}
	return clock.Shared{Epoch: d.Uint(), Reading: decodeReading(d), Downtime: shard.DecodeDowntime(d).Downtime}
}

func (t *timekeeping) load(kv store.Reader) error {
	return store.Scan(kv, timeKey, func(_ []byte, d *store.Decoder) { t.agreed = decodeTime(d) })
}

func (t *timekeeping) save(c *store.Checkpoint) {
	if t.agreed.Now != 0 {
		c.Set([]byte{timeKey}, appendTime(nil, t.agreed), nil)
	}
}

// startTime comes before the node takes on a single broker's data, which forgets its downtime.
func (n *Node) startTime() {
	n.time.own = clock.Shared{Reading: n.LastClock(), Downtime: n.state.LastDowntime()}
	n.time.passed.Store(int64(n.time.agreed.Now))
	n.hub.RecallDowntime(n.time.agreed.Downtime)
}

// applyTime takes a time that has been committed.
func (n *Node) applyTime(d *store.Decoder) error {
	agreed := decodeTime(d)
	if d.Err() != nil || agreed.Now == 0 {
		return d.Err()
	}
	n.time.agreed, n.time.proposedAt = agreed, 0
	n.time.passed.Store(int64(agreed.Now))
	if n.hub == nil { // the log is being replayed
		return nil
	}
	n.hub.SetDowntime(agreed.Downtime, agreed.Now)
	if n.time.awaited != 0 && n.time.awaited == agreed.Epoch {
		n.settleTime(agreed.Now, agreed.Epoch)
		n.opts.Wake()
	}
	return nil
}

// Passed returns the time up to which the node may reclaim the bodies that have expired.
// That is one that has been committed, so a node's own clock never costs it a copy.
func (n *Node) Passed() clock.Time {
	if !guard.CommittedTime.On() {
		return n.clock.Now()
	}
	return min(clock.Time(n.time.passed.Load()), n.clock.Now())
}

// readTime returns the present by the majority's wall clock, if that is known, and the downtime.
func (n *Node) readTime() (clock.Reading, clock.Downtime) {
	r, agreed := n.clock.Read(), n.time.agreed
	if agreed.Wall != 0 {
		r.Wall = agreed.Wall + int64(r.Now-agreed.Now)
	}
	return r, agreed.Downtime
}

// hasTime reports whether the node's clock has ever followed its cluster's.
func (n *Node) hasTime() bool { return n.timeKnown || n.saved.Now != 0 || n.time.own.Now != 0 }

// farOff is the error of a node's time past which it must not serve: what it stamps would
// expire early, or it would expire early what others stamp.
func (n *Node) farOff() clock.Time { return clock.Time(n.opts.Lease.Milliseconds()) }

// setClock makes the node's time its cluster's at once.
func (n *Node) setClock(to clock.Time, epoch uint64) {
	off := to - n.clock.Now()
	if n.serving && max(off, -off) > n.farOff() {
		by := time.Duration(max(off, -off)) * time.Millisecond
		n.leave("its time is " + by.String() + " from the cluster's, as after a machine was suspended")
	}
	n.clock.Shift(off)
	n.timeKnown, n.time.epoch, n.pulseDue = true, epoch, true
	n.turn.Begin()
}

// followTime takes the time of a grant: at once before the node serves, and afterwards too
// gently to disturb a timer. It reports false if the node is too far out to go on serving.
func (n *Node) followTime(leaders clock.Time, epoch uint64, roundTrip time.Duration) bool {
	if n.time.agreed.Now == 0 { // nothing commits the time, and a grant has a majority behind it too
		n.time.passed.Store(int64(leaders))
	}
	behind := leaders - n.clock.Now()
	ahead := -behind - clock.Time(roundTrip.Milliseconds())
	switch {
	case n.time.settled: // it is the leader
		return true
	case !n.timeKnown, !n.serving && max(behind, ahead) > 1, behind > n.farOff():
		n.setClock(leaders, epoch)
	case ahead > n.farOff(): // either the leader catches up, or the lease runs out
		return false
	case behind > 1:
		n.clock.Shift(slew(behind))
	case ahead > 1:
		n.clock.Shift(-slew(ahead))
	}
	n.time.epoch = epoch
	return n.incarnation != 0
}

// slew returns the part of an error that one grant corrects.
func slew(off clock.Time) clock.Time { return max(min(off, 4), off/8) }

// newTerm makes a leader check its clock before it grants anything.
func (t *timekeeping) newTerm() { t.settled, t.awaited, t.proposedAt = false, 0, 0 }

// leadsTime reports whether this node leads the control group with the majority's time,
// and if not, sees to that.
func (n *Node) leadsTime() bool {
	if n.time.settled || !n.raft.Status(controlGroup).Settled {
		return n.time.settled
	}
	agreed := n.time.agreed
	switch poll := n.pollClocks(); {
	case poll.heard < poll.majority:
	case len(poll.running) >= poll.majority:
		n.settleTime(max(clock.Reached(poll.running, poll.majority), agreed.Now), agreed.Epoch)
	case agreed.Now != 0:
		n.restartTime(agreed, poll)
	case len(n.control.members) == 1 && n.time.own.Now != 0 && n.control.version >= timeVersion:
		n.restartTime(n.time.own, poll)
	default:
		n.settleTime(poll.firstTime(), 0)
	}
	return n.time.settled
}

// settleTime keeps a clock that is only a little ahead, since what it is compared with
// took time to come.
func (n *Node) settleTime(majoritys clock.Time, epoch uint64) {
	ahead := n.clock.Now() - majoritys
	if !n.timeKnown || n.time.epoch != epoch || ahead < 0 || ahead > n.farOff() {
		n.setClock(majoritys, epoch)
	}
	n.time.settled, n.time.awaited = true, 0
}

// restartTime proposes the time from which the cluster goes on after an outage.
func (n *Node) restartTime(last clock.Shared, poll clockPoll) {
	if n.time.awaited == 0 {
		n.time.awaited, n.time.proposedAt = n.opts.Random()>>16+1, 0
		if poll.wall() == 0 {
			n.log.Warn("no majority agrees on the time, so the outage is measured once one does", "remedy", remedyClock)
		}
	}
	n.proposeTime(last.Restarted(n.time.awaited, poll.wall()))
}

// proposeTime does nothing while the last proposal may still take effect.
func (n *Node) proposeTime(s clock.Shared) {
	if n.time.proposedAt != 0 && n.now-n.time.proposedAt <= n.opts.Lease/2 || n.raft.Stuck() {
		return
	}
	n.time.proposedAt = n.now
	n.raft.Propose(controlGroup, appendTime([]byte{recordTime}, s))
	n.opts.Wake()
}

// tickTime keeps the leader's clock up with the majority's, and commits the time.
func (n *Node) tickTime() {
	if !n.time.settled {
		return
	}
	poll, agreed := n.pollClocks(), n.time.agreed
	if len(poll.running) >= poll.majority {
		if reached := clock.Reached(poll.running, poll.majority); reached > n.clock.Now()+leaderSlack {
			n.setClock(reached, agreed.Epoch) // it stood still
		}
	}
	if n.control.version < timeVersion {
		return
	}
	next, news := agreed.Advanced(clock.Reading{Now: n.clock.Now(), Wall: poll.wall()})
	busy := poll.wantsBeat || poll.entries != n.time.entries
	if news || next.Now >= agreed.Now.Add(clock.SlowestReading) || busy && next.Now >= agreed.Now.Add(busyBeat) {
		n.time.entries = poll.entries
		n.proposeTime(next)
	}
}

// firstTime returns where the time stands if none has been committed: at the founding, and
// until a cluster is at timeVersion. A node's guess leaves out any long outage.
func (p clockPoll) firstTime() clock.Time {
	switch {
	case len(p.running) > 0:
		return slices.Max(p.running) // a clock that stood still is behind
	case len(p.guesses) > 0:
		return clock.Reached(p.guesses, min(p.majority, len(p.guesses)))
	}
	return max(clock.Time(clock.Reached(p.walls, min(p.majority, len(p.walls)))), 1)
}
