package replica

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// Steering has each Raft group moved to its place, and led by the right member.
type Steering struct {
	view *view.View
	raft *raftgroup.Driver
	// unfit reports whether the node should lead nothing that another can.
	unfit func() bool

	ticks     int
	offeredAt [layout.Groups]time.Duration // when it last tried to hand the lead over
	ledAt     [layout.Groups]time.Duration // when it last knew of any leader
}

// NewSteering returns that of a driver.
func NewSteering(v *view.View, driver *raftgroup.Driver, unfit func() bool) *Steering {
	return &Steering{view: v, raft: driver, unfit: unfit}
}

// Place tells the groups where they belong. It follows each change of the layout.
func (s *Steering) Place() {
	v := s.view
	for group := range layout.Groups {
		voters := v.Layout.Voters(group)
		if group == layout.ControlGroup || slices.Contains(voters, v.Self.ID) {
			s.raft.Join(group)
		}
		s.raft.Place(group, voters, v.Layout.Copies(group))
		if group != layout.ControlGroup {
			s.raft.Insist(group, v.FewestCopies())
		}
	}
}

// LedAt returns when each group last had a leader that this node knew of.
func (s *Steering) LedAt() *[layout.Groups]time.Duration { return &s.ledAt }

// Tick hands over what another should lead, and lets each log forget what no replica lacks.
func (s *Steering) Tick() {
	v := s.view
	s.ticks++
	// While a cluster starts, each group's first choice stands without waiting for a timeout.
	self := v.Member()
	eager := v.Now-v.EnteredAt < v.Lease && self != nil && s.ticks%2 == 0
	for group := range layout.Groups {
		if eager && s.preference(group)[0] == self.Slot {
			s.raft.Campaign(group)
		}
		s.raft.Needed(group, s.needed(group))
		if v.AsLed(group) != nil {
			s.ledAt[group] = v.Now
		}
		s.offerLead(group)
	}
}

func (s *Steering) offerLead(group int) {
	v := s.view
	again := v.Lease
	if v.Self.Stopping() {
		again = (raftgroup.ElectionTicks + 1) * v.Tick() // when Raft has given up on the last offer
	}
	if !v.Groups.Status(group).LeaderReady || v.Groups.Stuck() || v.Now-s.offeredAt[group] <= again {
		return
	}
	if id := s.betterLeader(group); id != 0 {
		s.offeredAt[group] = v.Now
		s.raft.Transfer(group, id)
	}
}

// preference returns the slots that should lead a group, the best first.
func (s *Steering) preference(group int) (slots []int) {
	if group != layout.ControlGroup {
		return s.view.Layout.Placement[group]
	}
	for m := range s.view.Layout.All {
		slots = append(slots, m.Slot)
	}
	return slots
}

// canLead reports whether this node is of any use as the leader of a group.
func (s *Steering) canLead(group int) bool {
	v := s.view
	// It first listens for others that were told to stop with it, which could do nothing with a shard.
	if v.Self.Stopping() && v.Now-v.Self.StoppingSince > v.Tick()/2 {
		return false
	}
	return group == layout.ControlGroup || v.Self.Serving || v.Now-v.Leaders[group].Since < v.Lease
}

// betterLeader returns the Raft id of a voter that should lead a group in this node's
// place, or zero. For a shard, that is the first of its placement that is active, fit, serves and
// keeps up. The control group stays with any member that is active and fit.
func (s *Steering) betterLeader(group int) uint64 {
	v := s.view
	self, able, fit := v.Member(), s.canLead(group), !s.unfit()
	inPlace := able && v.Layout.Places(group, self)
	willing := inPlace && self.Desired == layout.Active && fit
	if willing && group == layout.ControlGroup || able && fit && s.awaitsVoter(group) {
		return 0 // each change of a shard's leader holds up its clients
	}
	following := v.Groups.Following(group)
	var fallback, lastResort uint64
	for _, slot := range s.preference(group) {
		m := v.Layout.InSlot(slot)
		p := v.InEpoch(m)
		switch {
		case m == self && willing:
			return 0
		case m == self || !slices.Contains(following, m.ID):
		case self == nil: // it has been dismissed, so it is sent no heartbeats
			return m.ID
		case !canTakeOver(p, group) || v.Now-p.HeardAt >= 4*v.Tick():
		case p.Heartbeat.Health.Unfit():
			if !inPlace {
				lastResort = m.ID
			}
		case m.Desired == layout.Active:
			return m.ID
		case fallback == 0 && (!inPlace || m.Desired < self.Desired || !fit):
			fallback = m.ID
		}
	}
	return cmp.Or(fallback, lastResort)
}

func canTakeOver(p *view.Peer, group int) bool {
	return !p.Silent() && p.Heartbeat.Serving && !p.Heartbeat.Stopping && p.Heartbeat.Health.Applies(group)
}

// awaitsVoter reports whether a member that is running is yet to become one of a group's.
func (s *Steering) awaitsVoter(group int) bool {
	voters, _ := s.view.Groups.Members(group)
	for m := range s.view.Running {
		if s.view.Layout.Places(group, m) && !slices.Contains(voters, m.ID) {
			return true
		}
	}
	return false
}

// CanHandOver reports whether this node leads a group that another could.
func (s *Steering) CanHandOver() bool {
	v := s.view
	for group := range layout.Groups {
		voters, _ := v.Groups.Members(group)
		for m := range v.OthersJoined {
			if v.Groups.Status(group).Leading && slices.Contains(voters, m.ID) && canTakeOver(v.InEpoch(m), group) {
				return true
			}
		}
	}
	return false
}

// needed returns the last entry of a group that each of its replicas, present or to come,
// has said it has.
func (s *Steering) needed(group int) uint64 {
	v := s.view
	index := v.Groups.Status(group).Applied
	voters, _ := v.Groups.Members(group)
	for m := range v.Layout.All {
		replicates := v.Layout.Places(group, m) || slices.Contains(voters, m.ID) && v.Hears(m)
		if m.ID == v.Self.ID || !replicates {
			continue
		}
		p := v.Peers.ByID(m.ID)
		if p == nil || p.ID != m.ID {
			return 0
		}
		index = min(index, p.Heartbeat.Replicas[group].Applied)
	}
	return index
}
