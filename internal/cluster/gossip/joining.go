package gossip

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A node comes into service in four steps:
//
//  1. It warms up: it pulls the facts that a member has, while nobody waits for it.
//  2. It joins, and has an epoch. From now on no SUBACK is sent without it.
//  3. Every member confirms that it knows so, and says what it had by then.
//  4. It catches up with that too.

// Warm reports whether step 1 is done. That takes a peer to compare with, if there is any.
func (s *Spreader) Warm() bool {
	if s.warmUp != nil {
		return s.reached(s.warmUp)
	}
	heard := len(s.view.Layout.Members) == 1
	for p := range s.view.Others {
		heard = heard || !p.Silent()
	}
	return heard && s.reached(s.known())
}

// CaughtUp reports whether step 4 is done, for a node that has joined.
func (s *Spreader) CaughtUp() bool {
	if s.catchUp == nil {
		s.catchUp = s.confirmations()
	}
	return s.catchUp != nil && s.reached(s.catchUp) || !guard.CatchUp.On()
}

// Copying reports whether the node waits for facts, at either step.
func (s *Spreader) Copying() bool {
	return s.view.Self.Epoch == 0 && !s.reached(s.warmUp) || !s.reached(s.catchUp)
}

// PullToJoin pulls for those steps. It is due in each step of a node that does not serve.
func (s *Spreader) PullToJoin() {
	s.pullTowards(s.warmUp)
	s.pullTowards(s.catchUp)
}

// EndEpoch goes back to step 1.
func (s *Spreader) EndEpoch() {
	s.warmUp = nil
	s.catchUp = nil
}

// aimWarmUp fixes the target of step 1, less anything that has gone with the peer that had it.
func (s *Spreader) aimWarmUp() {
	known := s.known()
	if s.warmUp == nil && !s.reached(known) {
		s.warmUp = known
	}
	for w := range s.warmUp {
		s.warmUp[w] = min(s.warmUp[w], known[w])
	}
}

// confirmations returns all that may have been acknowledged without this node, or nil
// if that is not known yet. A member that serves has all of that, and so has a shard's
// leader once it is ready, or if it can have none, its furthest replica.
func (s *Spreader) confirmations() view.Vector {
	target := s.store.Vector()
	var covered [shard.Count]bool
	for group := range covered {
		covered[group] = s.view.Groups.Status(group).LeaderReady || s.haltedEverywhere(group)
	}
	for m := range s.view.OthersJoined {
		p := s.view.InEpoch(m)
		if p == nil || p.Heartbeat.LastEpoch < s.view.Self.Epoch {
			return nil
		}
		target.Raise(p.Heartbeat.Facts)
		for group := range covered {
			covered[group] = covered[group] || p.Heartbeat.Serving || p.Heartbeat.Replicas[group].Role >= view.LeaderReady
		}
	}
	if slices.Contains(covered[:], false) {
		return nil
	}
	return target
}

// haltedEverywhere reports whether each voter of a shard has joined, and has halted or is empty.
// The furthest of them then has all the facts that the shard has ever told.
func (s *Spreader) haltedEverywhere(group int) bool {
	var voters, stopped layout.Set
	for m, h := range s.view.Running {
		r := &h.Replicas[group]
		switch {
		case s.view.InEpoch(m) == nil:
		case h.Health.Halted.Has(group) && r.Strangers == 0:
			voters |= r.Voters
			stopped.Add(m)
		case r.Voters == 0:
			stopped.Add(m)
		}
	}
	return voters != 0 && voters&^stopped == 0
}
