// Package replica looks after a node's copies of the shards. [Applier] changes them, [Terms] says
// when the node serves one, [Steering] has each led by the right member, [Collector] removes those
// that have moved away, and [Exporter] copies them for a backup. Only the goroutine that steps the
// node may use them, except where a method says otherwise.
//
// # A fault stays where it is
//
// A replica halts at an entry that fails to apply, by an error or a panic. The entry may be half
// applied, and a checkpoint is of all shards, so one cannot just be left out. The node therefore
// lists, for each shard, where in the log its changes since the last checkpoint are. After a
// failure it loads that shard again from the KV, and applies them once more. That costs 32 bytes
// for each entry, and needs no record, so a start simply meets the same entry again. If another
// replica gets past it, this one is copied afresh.
package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/layout"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// ApplierOptions is what an [Applier] is built from.
type ApplierOptions struct {
	View   *view.View
	Raft   *raftgroup.Driver
	Memory *store.Memory
	Disk   *store.Disk // nil without persistence
	// Halting is told of a shard before anything is undone in it.
	Halting func(group int)
	Logger  *slog.Logger
}

// Applier makes the changes to a node's shards, and contains those that fail.
type Applier struct {
	opts    ApplierOptions
	view    *view.View
	state   *shard.State
	kv      store.Reader
	journal raftgroup.Journal
	writing bool // a checkpoint is gathered, and not yet in kv

	shards  [shard.Count]replica
	halted  view.Shards // at an entry
	repairs uint64
}

type replica struct {
	facts   []*shard.Fact // that it has made, until they are taken
	changes []change      // since the last checkpoint was gathered
	halt    *halt
	tainted bool // it is yet to be put back as it was before that
	emptied bool // it holds nothing, and no snapshot has begun since
}

// NewApplier returns one whose shards are empty, and served by nobody.
func NewApplier(opts ApplierOptions) *Applier {
	a := &Applier{opts: opts, view: opts.View}
	a.state = shard.NewReplicated(opts.Memory, opts.Disk, func(group int, f *shard.Fact) {
		a.shards[group].facts = append(a.shards[group].facts, f)
	})
	for group := range shard.Count {
		a.state.Serve(group, false)
	}
	return a
}

// State returns the shards.
func (a *Applier) State() *shard.State { return a.state }

// Load reads them from the last checkpoint, and keeps kv.
func (a *Applier) Load(kv store.Reader) error {
	a.kv = kv
	return a.state.Load(kv)
}

// Start gives it the node's log, which is nil without persistence.
func (a *Applier) Start(journal raftgroup.Journal) { a.journal = journal }

// TakeFacts returns those that a shard has made since it was last called.
func (a *Applier) TakeFacts(group int) []*shard.Fact {
	facts := a.shards[group].facts
	a.shards[group].facts = nil
	return facts
}

// ApplyEntry returns the last batch that the shard has taken from the entry's sender. Its error
// is [raftgroup.ErrHalted], or any other if the whole node must stop.
func (a *Applier) ApplyEntry(group int, term uint64, data []byte, end store.Position) (last shard.Origin, err error) {
	r := &a.shards[group]
	facts, unreadable := len(r.facts), a.opts.Memory.Unreadable()
	err = a.attempt(group, func() (err error) {
		last, err = a.state.ApplyEntry(group, term, data, end)
		return err
	})
	if err == nil && a.opts.Memory.Unreadable() != unreadable && a.canBeRelieved(group) {
		err = errBuffer
	}
	if err != nil {
		r.facts = r.facts[:facts]
		return last, a.halt(group, a.view.Groups.Status(group).Applied+1, err)
	}
	a.note(group, change{kind: changeEntry, term: term, end: end}, data)
	return last, nil
}

var errBuffer = errors.New("its disk buffer has lost messages")

// canBeRelieved reports whether this node leads a shard that the other replicas could carry on
// alone. If it has lost a message it must let them, or it would drop that for all. Only a leader
// does so, so the same loss on every node never halts them all.
func (a *Applier) canBeRelieved(group int) bool {
	following := a.view.Groups.Following(group)
	able := a.view.CountOthers(group, func(m *layout.Member, h *view.Heartbeat) bool {
		return slices.Contains(following, m.ID) && !h.Health.Halted.Has(group)
	})
	return able >= a.view.Quorum(group)
}

// Wipe empties a shard for a snapshot.
func (a *Applier) Wipe(group int) {
	a.state.Wipe(group)
	a.note(group, change{kind: changeWipe}, nil)
	a.shards[group].emptied = false
}

// ApplyChunk takes the next of those. Its errors are those of ApplyEntry.
func (a *Applier) ApplyChunk(group int, chunk []byte, end store.Position) error {
	if err := a.attempt(group, func() error { return a.state.ApplyImage(group, chunk, end) }); err != nil {
		a.note(group, change{kind: changeWipe}, nil)
		return a.halt(group, 0, err)
	}
	a.note(group, change{kind: changeChunk, end: end}, chunk)
	return nil
}

// Installed follows the last.
func (a *Applier) Installed(group int) {
	if r := &a.shards[group]; r.halt != nil {
		r.halt = nil
		a.halted.Set(group, false)
		a.repairs++
	}
}

// Checkpoint gathers one, and PageOut follows once it is written. See [commit.Machine].
func (a *Applier) Checkpoint(end store.Position) *store.Checkpoint {
	a.writing = true
	for group := range a.shards {
		a.shards[group].changes = nil
	}
	return a.state.Checkpoint(end)
}

// PageOut returns an error if the whole node must stop.
func (a *Applier) PageOut() error {
	a.state.PageOut()
	a.writing = false
	return a.revertTainted()
}

// attempt turns a panic in a change of a shard into an error.
func (a *Applier) attempt(group int, do func() error) (err error) {
	defer func() {
		r := recover()
		if violation, ok := r.(invariant.Violation); ok {
			panic(violation)
		}
		if r != nil {
			a.state.Unlock(group)
			err = &panicked{value: r, stack: debug.Stack()}
		}
	}()
	return do()
}

type panicked struct {
	value any
	stack []byte
}

func (p *panicked) Error() string { return fmt.Sprint("panic: ", p.value) }
