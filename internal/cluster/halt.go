package cluster

import (
	"errors"
	"fmt"
	"hash/crc32"
	"runtime/debug"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/raftgroup"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A replica halts at an entry that fails to apply, by an error or a panic. The entry may be half
// applied, so before the next checkpoint the shard is loaded again from the last, and given again
// all that came between. What is stored is then the state just before the entry, and the entry,
// which each start tries once more. If another replica gets past it, this one is copied afresh.
type halts struct {
	kv      store.Reader
	writing bool // a checkpoint is gathered, and not yet in kv
	shards  [shard.Count]struct {
		changes []change // since the last checkpoint was gathered
		halt    *halt
		tainted bool // it is yet to be put back
	}
}

// halt is why a replica has stopped. It lasts until an image has been installed.
type halt struct {
	cause string
	index uint64 // of the entry, or zero if it was an image that failed
	since time.Duration
}

// change is an entry or a chunk of an image, by its place in the journal, or else a wipe.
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

func (n *Node) noteChange(group int, c change, data []byte) {
	s := &n.halts.shards[group]
	if c.kind == changeWipe {
		s.changes = nil
	}
	if n.opts.Disk != nil {
		c.size, c.crc = uint32(len(data)), crc32.Checksum(data, castagnoli)
		s.changes = append(s.changes, c)
	}
}

// attempt turns a panic in a change of a shard into an error.
func (n *Node) attempt(group int, do func() error) (err error) {
	defer func() {
		r := recover()
		if violation, ok := r.(invariant.Violation); ok {
			panic(violation)
		}
		if r != nil {
			n.state.Unlock(group)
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

func (n *Node) applyEntry(group int, term uint64, data []byte, end store.Position) (last shard.Origin, err error) {
	facts, unreadable := len(n.fresh[group]), n.opts.Memory.Unreadable()
	err = n.attempt(group, func() (err error) {
		last, err = n.state.ApplyEntry(group, term, data, end)
		return err
	})
	if err == nil && n.opts.Memory.Unreadable() != unreadable && n.canBeRelieved(group) {
		err = errBuffer
	}
	if err != nil {
		n.fresh[group] = n.fresh[group][:facts]
		return last, n.halt(group, n.raft.Status(group).Applied+1, err)
	}
	n.noteChange(group, change{kind: changeEntry, term: term, end: end}, data)
	return last, nil
}

var errBuffer = errors.New("its disk buffer has lost messages")

// canBeRelieved reports whether this node leads a shard that the other replicas could carry on
// alone. If it has lost a message it must let them, or it would drop that for all. Only a leader
// does so, so the same loss on every node never halts them all.
func (n *Node) canBeRelieved(group int) bool {
	following := n.raft.Following(group)
	able := n.countOthers(group, func(m *member, p *pulse) bool {
		return slices.Contains(following, m.id) && !p.fitness.halted.has(group)
	})
	return able >= n.quorum(group)
}

func (n *Node) applyChunk(group int, chunk []byte, end store.Position) error {
	if err := n.attempt(group, func() error { return n.state.ApplyImage(group, chunk, end) }); err != nil {
		n.noteChange(group, change{kind: changeWipe}, nil)
		return n.halt(group, 0, err)
	}
	n.noteChange(group, change{kind: changeChunk, end: end}, chunk)
	return nil
}

// halt returns [raftgroup.ErrHalted], or any other error if the whole node must stop.
func (n *Node) halt(group int, index uint64, cause error) error {
	if n.opts.Disk != nil && n.opts.Disk.Err() != nil || !guard.Halt.On() {
		return cause
	}
	s := &n.halts.shards[group]
	if s.halt == nil || s.halt.index != index {
		attrs := []any{"group", group, "entry", index, "error", cause}
		if p := (*panicked)(nil); errors.As(cause, &p) {
			attrs = append(attrs, "stack", string(p.stack))
		}
		n.log.Error("a replica has halted, since it cannot apply a change; the node's other shards go on", attrs...)
	}
	s.halt = &halt{cause: cause.Error(), index: index, since: n.now}
	s.tainted = n.opts.Disk != nil && guard.Revert.On()
	n.fitness.halted.set(group, index != 0)
	n.pulseDue = true
	n.depose(group)
	if err := n.revertTainted(); err != nil {
		return err
	}
	return raftgroup.ErrHalted
}

// revertTainted must have succeeded before another checkpoint is gathered.
func (n *Node) revertTainted() error {
	for group := range n.halts.shards {
		s := &n.halts.shards[group]
		if !s.tainted || n.halts.writing {
			continue
		}
		facts := len(n.fresh[group])
		err := n.attempt(group, func() error { return n.revert(group, s.changes) })
		n.fresh[group] = n.fresh[group][:facts] // they were told the first time
		if err != nil {
			return fmt.Errorf("shard %d has halted, and cannot be put back as it was: %w", group, err)
		}
		s.tainted, n.swept[group] = false, false
	}
	return nil
}

func (n *Node) revert(group int, changes []change) error {
	if err := n.state.Revert(group, n.halts.kv); err != nil {
		return err
	}
	for _, c := range changes {
		if err := n.redo(group, c); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) redo(group int, c change) error {
	if c.kind == changeWipe {
		n.state.Wipe(group)
		return nil
	}
	data := make([]byte, c.size)
	if err := n.journal.ReadAt(data, c.end-store.Position(c.size)); err != nil {
		return err
	}
	if crc32.Checksum(data, castagnoli) != c.crc {
		return store.ErrDamaged
	}
	if c.kind == changeChunk {
		return n.state.ApplyImage(group, data, c.end)
	}
	_, err := n.state.ApplyEntry(group, c.term, data, c.end)
	return err
}

// gathered and written go with each checkpoint.
func (h *halts) gathered() {
	h.writing = true
	for group := range h.shards {
		h.shards[group].changes = nil
	}
}

func (n *Node) written() {
	n.halts.writing = false
	if err := n.revertTainted(); err != nil {
		_ = n.journal.Fail(err) // which the next step finds
	}
}

// replaceHalted gives up each replica that has halted at an entry which others have applied.
func (n *Node) replaceHalted() error {
	self := n.self()
	for group := range n.halts.shards {
		s, status := &n.halts.shards[group], n.raft.Status(group)
		if s.halt == nil || s.tainted || n.raft.Stuck() {
			continue
		}
		if status.Hollow {
			n.fitness.halted.set(group, false)
			if !n.control.places(group, self) {
				s.halt = nil
			}
			continue
		}
		// Unless it is needed, it keeps its copy until they are enough.
		passed := n.countOthers(group, func(_ *member, p *pulse) bool { return p.groups[group].applied >= s.halt.index })
		if passed >= n.quorum(group) || passed > 0 && n.now-s.halt.since > n.opts.Lease {
			if err := n.raft.Vacate(group); err != nil {
				return unlessFull(err)
			}
			n.log.Warn("another replica has applied what this one could not, so it is copied afresh", "group", group)
		}
	}
	return nil
}

// mended follows the installing of an image.
func (n *Node) mended(group int) {
	if s := &n.halts.shards[group]; s.halt != nil {
		s.halt = nil
		n.fitness.halted.set(group, false)
		n.repairs++
	}
}

// haltedEverywhere reports whether each voter of a shard has joined, and has halted or is empty.
// The furthest of them then has all the facts that the shard has ever told.
func (n *Node) haltedEverywhere(group int) bool {
	var voters, stopped slots
	for m, p := range n.pulses {
		g := &p.groups[group]
		switch {
		case n.at(m) == nil:
		case p.fitness.halted.has(group) && g.strangers == 0:
			voters |= g.voters
			stopped |= 1 << m.slot
		case g.voters == 0:
			stopped |= 1 << m.slot
		}
	}
	return voters != 0 && voters&^stopped == 0
}

func (n *Node) haltFaults() (faults []inspect.Fault) {
	for group := range n.halts.shards {
		h := n.halts.shards[group].halt
		if h == nil {
			continue
		}
		f := inspect.Fault{
			Kind:  inspect.FaultHalted,
			Cause: fmt.Sprintf("its replica of shard %d has halted at entry %d (%s)", group, h.index, h.cause),
			Remedy: "if another node gets past that entry, the replica is copied afresh by itself; if none does, the shard waits with all its data: " +
				"report the error in the log, and restart the nodes on a release that mends it, or restore a backup",
		}
		if h.index == 0 {
			f.Cause = fmt.Sprintf("a copy of shard %d does not apply (%s)", group, h.cause)
			f.Remedy = "the other replicas carry the shard, and the copy is tried again; if this lasts, report the error in the log, and upgrade or replace the node"
		}
		faults = append(faults, f)
	}
	return faults
}
