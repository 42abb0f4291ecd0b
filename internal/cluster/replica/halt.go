package replica

import (
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// halt is why a replica has stopped. It lasts until a snapshot has been installed.
type halt struct {
	cause string
	index uint64 // of the entry, or zero if it was a snapshot that failed
	since time.Duration
}

// change is an entry or a chunk of a snapshot, by its place in the journal, or else a wipe.
type change struct {
	kind      changeKind
	size, crc uint32
	term      uint64
	end       store.Position
}

type changeKind byte

const (
	changeWipe changeKind = iota
	changeEntry
	changeChunk
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Halted returns the shards that have stopped at an entry.
func (a *Applier) Halted() view.Shards { return a.halted }

// Repairs counts those that have been copied afresh.
func (a *Applier) Repairs() uint64 { return a.repairs }

func (a *Applier) note(group int, c change, data []byte) {
	r := &a.shards[group]
	if c.kind == changeWipe {
		r.changes = nil
	}
	if a.opts.Disk != nil {
		c.size = uint32(len(data))
		c.crc = crc32.Checksum(data, castagnoli)
		r.changes = append(r.changes, c)
	}
}

// halt returns [raftgroup.ErrHalted], or any other error if the whole node must stop.
func (a *Applier) halt(group int, index uint64, cause error) error {
	disk := a.opts.Disk
	if disk != nil && disk.Err() != nil || !guard.Halt.On() {
		return cause
	}
	r := &a.shards[group]
	if r.halt == nil || r.halt.index != index {
		attrs := []any{"group", group, "entry", index, "error", cause}
		if p, ok := errors.AsType[*panicked](cause); ok {
			attrs = append(attrs, "stack", string(p.stack))
		}
		a.opts.Logger.Error("a replica has halted, since it cannot apply a change; the node's other shards go on", attrs...)
	}
	r.halt = &halt{cause: cause.Error(), index: index, since: a.view.Now}
	r.tainted = disk != nil && guard.Revert.On()
	a.halted.Set(group, index != 0)
	a.view.Due.Heartbeat = true
	a.opts.Halting(group)
	if err := a.revertTainted(); err != nil {
		return err
	}
	return raftgroup.ErrHalted
}

// revertTainted must have succeeded before another checkpoint is gathered.
func (a *Applier) revertTainted() error {
	for group := range a.shards {
		r := &a.shards[group]
		if !r.tainted || a.writing {
			continue
		}
		facts := len(r.facts)
		err := a.attempt(group, func() error { return a.revert(group) })
		r.facts = r.facts[:facts] // they were told the first time
		if err != nil {
			return fmt.Errorf("shard %d has halted, and cannot be put back as it was: %w", group, err)
		}
		r.tainted = false
		r.emptied = false
	}
	return nil
}

func (a *Applier) revert(group int) error {
	if err := a.state.Revert(group, a.kv); err != nil {
		return err
	}
	for _, c := range a.shards[group].changes {
		if err := a.redo(group, c); err != nil {
			return err
		}
	}
	return nil
}

func (a *Applier) redo(group int, c change) error {
	if c.kind == changeWipe {
		a.state.Wipe(group)
		return nil
	}
	data := make([]byte, c.size)
	if err := a.journal.ReadAt(data, c.end-store.Position(c.size)); err != nil {
		return err
	}
	if crc32.Checksum(data, castagnoli) != c.crc {
		return store.ErrDamaged
	}
	if c.kind == changeChunk {
		return a.state.ApplyImage(group, data, c.end)
	}
	_, err := a.state.ApplyEntry(group, c.term, data, c.end)
	return err
}

// ReplaceHalted gives up each replica that has halted at an entry which others have applied.
func (a *Applier) ReplaceHalted() error {
	v := a.view
	for group := range a.shards {
		r := &a.shards[group]
		switch {
		case r.halt == nil || r.tainted || v.Groups.Stuck():
		case v.Groups.Status(group).Stateless:
			a.halted.Set(group, false)
			if !v.Layout.Places(group, v.Member()) {
				r.halt = nil
			}
		case a.isPassed(group, r.halt):
			if err := a.opts.Raft.Drop(group); err != nil {
				return err
			}
			a.opts.Logger.Warn("another replica has applied what this one could not, so it is copied afresh", "group", group)
		}
	}
	return nil
}

// isPassed waits a lease for enough others to get past a halt, and then makes do with one.
func (a *Applier) isPassed(group int, at *halt) bool {
	v := a.view
	passed := v.CountOthers(group, func(_ *layout.Member, h *view.Heartbeat) bool { return h.Replicas[group].Applied >= at.index })
	return passed >= v.Quorum(group) || passed > 0 && v.Now-at.since > v.Lease
}

// Faults names the replicas that have halted.
func (a *Applier) Faults() (faults []inspect.Fault) {
	for group := range a.shards {
		switch h := a.shards[group].halt; {
		case h == nil:
		case h.index == 0:
			faults = append(faults, inspect.Fault{
				Kind:   inspect.FaultHalted,
				Cause:  fmt.Sprintf("a copy of shard %d does not apply (%s)", group, h.cause),
				Remedy: "the other replicas carry the shard, and the copy is tried again; if this lasts, report the error in the log, and upgrade or replace the node",
			})
		default:
			faults = append(faults, inspect.Fault{
				Kind:  inspect.FaultHalted,
				Cause: fmt.Sprintf("its replica of shard %d has halted at entry %d (%s)", group, h.index, h.cause),
				Remedy: "if another node gets past that entry, the replica is copied afresh by itself; if none does, the shard waits with all its data: " +
					"report the error in the log, and restart the nodes on a release that mends it, or restore a backup",
			})
		}
	}
	return faults
}
