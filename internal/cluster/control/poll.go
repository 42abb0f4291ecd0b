package control

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// poll is what the clocks of the members that can be heard show now. A heartbeat takes
// time to come, so each is at least this far.
type poll struct {
	heard, majority int

	running []clock.Time // of those that follow the cluster's present era
	guesses []clock.Time // of the others that have followed any
	walls   []int64

	wantsCommit bool
	entries     uint64 // a sum that changes when any shard's log does
}

// poll asks those that vote in the control group, this node among them.
func (t *Timekeeper) poll() (p poll) {
	v := t.view
	p.add(t.Vote(), 0, t.agreed.Epoch)
	for group := range shard.Count {
		p.entries += v.Groups.Status(group).Last
	}
	voters, _ := v.Groups.Members(layout.ControlGroup)
	asked := 1
	for m := range v.Layout.All {
		if m.ID == v.Self.ID || !slices.Contains(voters, m.ID) || !guard.MajorityTime.On() {
			continue
		}
		asked++
		if !v.Hears(m) {
			continue
		}
		other := v.Peers.ByID(m.ID)
		p.add(other.Heartbeat.Clocks, (v.Now - other.HeardAt).Milliseconds(), t.agreed.Epoch)
		for group := range shard.Count {
			p.entries += other.Heartbeat.Replicas[group].Last
		}
	}
	p.majority = asked/2 + 1
	return p
}

// add takes a vote that came some milliseconds ago.
func (p *poll) add(vote view.Clocks, age int64, era uint64) {
	p.heard++
	now := vote.Time + clock.Time(age)
	switch {
	case vote.Follows && vote.Era == era:
		p.running = append(p.running, now)
	case vote.Time != 0:
		p.guesses = append(p.guesses, now)
	}
	p.walls = append(p.walls, vote.Wall+age)
	p.wantsCommit = p.wantsCommit || vote.WantsCommit
}

// wall returns the majority's wall clock, or zero if no majority agrees.
func (p *poll) wall() int64 { return clock.AgreedWall(p.walls, p.majority) }

// firstTime returns where the time stands if none has been committed: in a new cluster, or
// one that the first release stored. A node's guess leaves out any long outage.
func (p *poll) firstTime() clock.Time {
	switch {
	case len(p.running) > 0:
		return slices.Max(p.running) // a clock that stood still is behind
	case len(p.guesses) > 0:
		return clock.Reached(p.guesses, min(p.majority, len(p.guesses)))
	}
	return max(clock.Time(clock.Reached(p.walls, min(p.majority, len(p.walls)))), 1)
}

// oddity says how a wall clock is out of line with the majority's, if it is.
func (p *poll) oddity(own int64) string {
	if len(p.walls) < p.majority {
		return ""
	}
	agreed := p.wall()
	off := clock.Time(own - agreed)
	switch {
	case agreed == 0:
		spread := clock.Time(slices.Max(p.walls) - slices.Min(p.walls))
		return fmt.Sprintf("its clock is one of %d that differ by %s, so no majority knows the time", len(p.walls), clock.Roughly(spread))
	case off > clock.Time(0).Add(clock.Agreement):
		return "its clock is " + clock.Roughly(off) + " ahead of the majority's"
	case off < clock.Time(0).Add(-clock.Agreement):
		return "its clock is " + clock.Roughly(-off) + " behind the majority's"
	}
	return ""
}

const clockRemedy = "check the date, and keep the clock of every node set with NTP"

// Faults names this node's wall clock if it has been out of line for a lease. Less
// would do for heartbeats that were held up.
func (t *Timekeeper) Faults() []inspect.Fault {
	p := t.poll()
	cause := p.oddity(t.clock.Read().Wall)
	if cause == "" || t.inLineAt == 0 {
		t.inLineAt = t.view.Now
	}
	if t.view.Now-t.inLineAt <= t.view.Lease {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultClock, Cause: cause, Remedy: clockRemedy}}
}
