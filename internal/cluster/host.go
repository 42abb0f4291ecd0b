package cluster

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/control"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/pull"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/replica"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// host is the [raftgroup.Host] of a node. It hands what happens in the control group to the layout
// and the timekeeper, and what happens in a shard to the applier and those that wait for it.
type host struct{ node *Node }

func (h host) Apply(group int, term uint64, data []byte, end store.Position) error {
	n := h.node
	if invariant.Enabled {
		replica.ClaimEntry(n.view, group, term, data)
	}
	if group == layout.ControlGroup {
		return h.applyControl(data)
	}
	origin, err := shard.OriginOf(data)
	if err == nil && origin.Version > n.opts.Version {
		return fmt.Errorf("the cluster is at version %d, and this build knows version %d; upgrade it", origin.Version, n.opts.Version)
	}
	n.sender.Applying(group, origin)
	last, err := n.applier.ApplyEntry(group, term, data, end)
	if err == nil {
		n.intake.Applied(group, origin, last)
	}
	return err
}

// longStep is the part of a lease after which a step applies no more to shards. A renewal waits for
// five steps, and bytes say too little of how long a fleet's small records take.
const longStep = 16

func (h host) Overdue(group int) bool {
	v := h.node.view
	return group != layout.ControlGroup && h.node.clock.Uptime()-v.Now > v.Lease/longStep
}

func (h host) applyControl(record []byte) error {
	if fields, isTime := control.TimeOf(record); isTime {
		d := store.NewDecoder(fields)
		return h.applyTime(&d)
	}
	if err := h.node.view.Layout.Apply(record); err != nil {
		return err
	}
	h.node.followLayout()
	return nil
}

func (h host) applyTime(d *store.Decoder) error {
	n, agreed := h.node, control.DecodeTime(d)
	if d.Err() != nil || agreed.Now == 0 {
		return d.Err()
	}
	if n.hub.started() {
		n.hub.setDowntime(agreed)
	}
	n.time.Apply(agreed, &n.effects)
	n.carryOut()
	return nil
}

func (h host) Changed(group int) {
	n := h.node
	if invariant.Enabled {
		replica.ClaimLeader(n.view, group)
	}
	n.view.Due = view.Due{Heartbeat: true, Review: true}
	if group == layout.ControlGroup {
		n.leases.NewTerm()
		n.time.NewTerm()
		return
	}
	status := n.raft.Status(group)
	n.intake.NewTerm(group)
	n.terms.SawTerm(group, status.Term, n.view.Peers.ByID(status.Leader))
}

func (h host) Confirmed(_ int, _ uint64, token []byte) {
	h.node.leases.Confirmed(token, &h.node.effects)
	h.node.carryOut()
}

func (h host) Witnessed() raftgroup.Ticket { return h.node.witness.Witnessed() }

// Snapshot of the control group is one chunk:
//
//	| layout | time, if one has been committed |
func (h host) Snapshot(group int) pull.Source {
	n := h.node
	if group == layout.ControlGroup {
		return oneChunk(control.AppendTime(n.view.Layout.Append(nil), n.time.Agreed()))
	}
	return n.State().Export(group).At(n.view.Layout.Version)
}

type oneChunk []byte

func (c oneChunk) Next() (chunk []byte, last bool, err error) { return c, true, nil }
func (oneChunk) Close()                                       {}

func (h host) SnapshotSize(group int) int64 {
	if group == layout.ControlGroup {
		return 0
	}
	return h.node.State().ImageSizes()[group]
}

func (h host) Fits(group int, size int64) bool {
	return group == layout.ControlGroup || h.node.capacity.Fit.Fits(group, size)
}

func (h host) Wipe(group int) {
	n := h.node
	if group == layout.ControlGroup {
		return
	}
	if n.State().Holdings(group).Queues > 0 {
		n.mending.keepFormer()
	}
	n.applier.Wipe(group)
}

func (h host) ApplyChunk(group int, chunk []byte, end store.Position) error {
	if group != layout.ControlGroup {
		return h.node.applier.ApplyChunk(group, chunk, end)
	}
	d := store.NewDecoder(chunk)
	h.node.view.Layout = layout.Decode(&d)
	return h.applyTime(&d)
}

func (h host) Installed(group int) {
	n := h.node
	h.Changed(group)
	if group == layout.ControlGroup {
		n.followLayout()
		return
	}
	n.applier.Installed(group)
	n.takeFacts(group)
}
