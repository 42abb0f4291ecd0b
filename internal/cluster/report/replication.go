package report

import (
	"log/slog"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// progressPace is how often a node logs that replication goes on.
var progressPace = throttle.Pace{Period: 5 * time.Second}

// Progress says how far a group is from its placement.
type Progress int

// The degrees of progress.
const (
	InPlace    Progress = iota
	Unknown             // as it has no leader
	CatchingUp          // a voter that is running is behind
	Moving              // its members are changing, or one needs a snapshot
)

// ProgressOf returns that of a group.
func ProgressOf(v *view.View, group int) Progress {
	led, wanted := v.AsLed(group), v.Layout.Wanted(group)
	switch {
	case led == nil:
		return Unknown
	case !led.ConsistsOf(wanted):
		return Moving
	case group != layout.ControlGroup:
	// Only the control leader's plan counts, as another build may plan otherwise.
	case v.LeaderOf(group).Heartbeat.LastEpoch < v.Layout.LastEpoch:
		return Unknown
	case v.LeaderOf(group).Heartbeat.Replanning:
		return Moving
	}
	progress := InPlace
	for m, h := range v.Running {
		switch {
		case !wanted.Has(m) || h.Health.Resting.Has(group):
		case !h.Replicas[group].ConsistsOf(wanted): // so one that has gone still counts against a majority
			return Moving
		case !led.Following.Has(m):
			progress = CatchingUp
		}
	}
	return progress
}

// awaitedChecks returns the running members that must check their stores before a surplus
// replica of a group is given up.
func awaitedChecks(v *view.View, group int) layout.Set {
	var running layout.Set
	surplus := false
	for m, h := range v.Running {
		running.Add(m)
		surplus = surplus || h.Surplus.Has(group)
	}
	if !surplus {
		return 0
	}
	return v.Unchecked(group) & running
}

// Replication follows the copying that the whole cluster has yet to do, and logs when that starts,
// goes on and ends.
type Replication struct {
	view *view.View
	log  *slog.Logger
	lag  func() uint64 // of the node's metadata

	remaining     inspect.Replication
	began         time.Duration
	line          throttle.Line
	returnedUntil time.Duration // a lease after a member last came back
	newcomer      bool          // the node has waited to be admitted, and has measured nothing since
}

// NewReplication returns one that has seen no copying.
func NewReplication(v *view.View, lag func() uint64, log *slog.Logger) *Replication {
	return &Replication{view: v, lag: lag, log: log}
}

// Remaining returns what was left at the last tick. For a node that has been admitted since, that
// is everything.
func (r *Replication) Remaining() inspect.Replication {
	if r.newcomer && r.view.Member() != nil {
		return inspect.Replication{InProgress: true, Shards: shard.Count}
	}
	return r.remaining
}

// MemberReturned says that one has just come back.
func (r *Replication) MemberReturned() { r.returnedUntil = r.view.Now + r.view.Lease }

// Tick looks at every group.
func (r *Replication) Tick() {
	v := r.view
	if v.Member() == nil {
		r.newcomer = v.Control().Stateless
		return
	}
	was, is := r.remaining, r.measure()
	r.remaining = is
	r.newcomer = false
	switch {
	case is.InProgress && !was.InProgress:
		r.began = v.Now
		r.line.Postpone(v.Now)
		r.log.Info("replication started", "members", len(v.Layout.Members), "replica_count", v.Layout.ReplicaCount)
	case is.InProgress && r.line.Due(progressPace, v.Now, ""):
		r.log.Info("replication in progress; do not stop any node until it has finished",
			"shards_remaining", is.Shards, "bytes_remaining", is.Bytes, "metadata_lag", r.lag())
	case !is.InProgress && was.InProgress:
		r.log.Info("replication finished", "duration_ms", (v.Now - r.began).Milliseconds())
	}
}

func (r *Replication) measure() inspect.Replication {
	v := r.view
	left := inspect.Replication{InProgress: true}
	var groups [Moving + 1]int
	for group := range layout.Groups {
		progress := ProgressOf(v, group)
		if awaitedChecks(v, group) != 0 {
			progress = Moving
		}
		groups[progress]++
		if group != layout.ControlGroup && progress != InPlace {
			left.Shards++
		}
	}
	unfinished := groups[InPlace] < layout.Groups
	for m := range v.Layout.All {
		h := v.HeartbeatOf(m)
		if h != nil {
			left.Bytes += h.OwedBytes
		}
		awaitsShare := m.Joins == 0 && h != nil
		awaitsDismissal := m.Desired == layout.Leaving && v.Member().Desired != layout.Leaving
		unfinished = unfinished || awaitsShare || awaitsDismissal
	}
	// Under load a voter is now and then a tick behind. That is news only if it has just come back.
	starts := r.newcomer || groups[Moving] > 0 || groups[CatchingUp] > 0 && v.Now < r.returnedUntil
	if starts || r.remaining.InProgress && unfinished {
		return left
	}
	return inspect.Replication{}
}
