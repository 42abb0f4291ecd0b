package refill

import (
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// Progress follows a node that has started empty, while its old store is still there.
type Progress struct {
	view   *view.View
	refill *Refill // nil if there is no such store
	log    *slog.Logger
	done   atomic.Bool
}

// NewProgress returns that of a refill, which may be nil.
func NewProgress(v *view.View, r *Refill, log *slog.Logger) *Progress {
	return &Progress{view: v, refill: r, log: log}
}

// Done reports whether the old store is needed no more. Any goroutine may call it.
func (p *Progress) Done() bool { return p.done.Load() }

// Tick notes when the node votes in every group that it should. It is given the faults of all members.
func (p *Progress) Tick(faults []inspect.Fault) {
	v := p.view
	self := v.Member()
	if p.refill == nil || p.Done() || self == nil || !v.Self.Serving || !p.inItsCluster() || lacksMessages(faults) {
		return
	}
	for group := range layout.Groups {
		if voters, _ := v.Groups.Members(group); v.Layout.Places(group, self) && !slices.Contains(voters, self.ID) {
			return
		}
	}
	p.done.Store(true)
	p.log.Info("the node is whole again")
}

// Faults returns one until then. It is given the same.
func (p *Progress) Faults(faults []inspect.Fault) []inspect.Fault {
	if p.refill == nil || p.Done() {
		return nil
	}
	remedy := "it is being refilled from the other members, and then deletes that store"
	const discard = "; when you need it no more, delete set-aside in its data directory, and restart it"
	switch {
	case p.view.InCluster() && !p.inItsCluster():
		remedy = "it has since entered another cluster, so it keeps that store" + discard
	case lacksMessages(faults):
		remedy = "it keeps that store while any member has messages that it cannot read" + discard
	}
	return []inspect.Fault{{Kind: inspect.FaultRefilling, Cause: "its store was set aside, because " + p.refill.Cause, Remedy: remedy}}
}

func (p *Progress) inItsCluster() bool {
	return p.refill.Cluster == 0 || p.refill.Cluster == p.view.Genesis.Cluster
}

// lacksMessages reports whether some member cannot read one, which may be whole in what was set aside.
func lacksMessages(faults []inspect.Fault) bool {
	return slices.ContainsFunc(faults, func(f inspect.Fault) bool {
		return f.Kind == inspect.FaultDamaged || f.Kind == inspect.FaultLost
	})
}
