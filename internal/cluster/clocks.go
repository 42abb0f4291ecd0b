package cluster

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// clockPoll is what the clocks of the members that can be heard show now. A pulse takes
// time to come, so each is at least this far.
type clockPoll struct {
	heard, majority int

	running []clock.Time // of those that follow the cluster's present epoch
	guesses []clock.Time // of the others that have followed any
	walls   []int64

	wantsBeat bool
	entries   uint64 // a sum that changes when any shard's log does
}

// pollClocks asks those that vote in the control group, this node among them.
func (n *Node) pollClocks() (poll clockPoll) {
	voters, _ := n.raft.Members(controlGroup)
	own := pulse{clocks: n.ownTimePulse()}
	if n.hasTime() {
		own.time = n.clock.Now()
	}
	for group := range shard.Count {
		own.groups[group].last = n.raft.Status(group).Last
	}
	poll.add(&own, 0, n.time.agreed.Epoch)
	asked := 1
	for i := range n.control.members {
		m := &n.control.members[i]
		if m.id == n.id || !slices.Contains(voters, m.id) || !guard.MajorityTime.On() {
			continue
		}
		asked++
		if c := n.byID[m.id]; n.hears(m) {
			poll.add(&c.pulse, (n.now - c.pulseAt).Milliseconds(), n.time.agreed.Epoch)
		}
	}
	poll.majority = asked/2 + 1
	return poll
}

// add takes a pulse that came some milliseconds ago.
func (p *clockPoll) add(from *pulse, age int64, epoch uint64) {
	p.heard++
	switch now := from.time + clock.Time(age); {
	case from.clocks.follows && from.clocks.epoch == epoch:
		p.running = append(p.running, now)
	case from.time != 0:
		p.guesses = append(p.guesses, now)
	}
	p.walls = append(p.walls, from.clocks.wall+age)
	p.wantsBeat = p.wantsBeat || from.clocks.wantsBeat
	for _, g := range from.groups[:shard.Count] {
		p.entries += g.last
	}
}

// wall returns the majority's wall clock, or zero if no majority agrees.
func (p clockPoll) wall() int64 { return clock.AgreedWall(p.walls, p.majority) }

const remedyClock = "check the date, and keep the clock of every node set with NTP"

// clockFaults names this node's wall clock if it has been out of line for a lease. Less
// would do for pulses that were held up.
func (n *Node) clockFaults() []inspect.Fault {
	cause := n.oddClock()
	if cause == "" || n.time.oddSince == 0 {
		n.time.oddSince = n.now
	}
	if cause == "" || n.now-n.time.oddSince <= n.opts.Lease {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultClock, Cause: cause, Remedy: remedyClock}}
}

func (n *Node) oddClock() string {
	own := n.clock.Read().Wall
	poll := n.pollClocks()
	if len(poll.walls) < poll.majority {
		return ""
	}
	agreed := poll.wall()
	switch off := clock.Time(own - agreed); {
	case agreed == 0:
		spread := clock.Time(slices.Max(poll.walls) - slices.Min(poll.walls))
		return fmt.Sprintf("its clock is one of %d that differ by %s, so no majority knows the time", len(poll.walls), clock.Roughly(spread))
	case off > clock.Time(0).Add(clock.Agreement):
		return "its clock is " + clock.Roughly(off) + " ahead of the majority's"
	case off < clock.Time(0).Add(-clock.Agreement):
		return "its clock is " + clock.Roughly(-off) + " behind the majority's"
	}
	return ""
}
