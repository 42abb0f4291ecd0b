// Package lineage tells whether a node's stored state descends from the one that its peers last knew.
//
// Raft counts on a voter to forget nothing that it has answered for. One that is put back to an old
// copy of its directory has, and cannot tell by itself. So a node counts the writes that it has
// synced. A count alone would not do: an old copy that writes again would come to pass for its
// former self. The writes are counted in runs, each with a random id, and a node starts a new run
// when it starts, and when a peer seems to have restarted or jumped in time, which is how a machine
// restored with its memory would see it. Two histories then show whether one continues the other.
//
// Every node's [Witness] keeps the [History] of every member, and ends each frame with them, so
// what one member knows reaches all. Nothing else in a frame is read before that has been compared:
//
//   - A node that is told of writes of its own that it lacks is an old copy. It stops, and is refilled.
//   - If it has gone on meanwhile, with members that knew no better, its history has forked. Terms
//     may then have had two leaders, so Raft cannot tell which entries differ, and either side may
//     hold acknowledged messages that the other lacks. Nodes that know different branches drop each
//     other's frames, and the side with a majority carries on. That follows from the stored
//     histories alone, so no verdict is stored, and none need be undone.
//
// A node tells only of writes that are synced, so a power cut never makes it look put back.
package lineage

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// MaxRuns is how far back a [History] goes. A fork before that passes for a continuation.
const MaxRuns = 128

// Run is a stretch of a node's life in which it cannot have been put back.
type Run struct {
	ID     uint64
	Writes uint64
}

// History is the latest runs of a node. Runs are numbered from zero.
//
//	| number of the first | n | (id, writes) … |
type History struct {
	First uint64
	Runs  []Run
}

// Len returns how many runs the node has had.
func (h History) Len() uint64 { return h.First + uint64(len(h.Runs)) }

// For returns what someone who knows of so many runs needs, to compare those with h. It
// shares h's memory.
func (h History) For(known uint64) History {
	shared := min(known, h.Len())
	if shared <= h.First {
		return h
	}
	return History{First: shared - 1, Runs: h.Runs[shared-1-h.First:]}
}

// Step returns the end of h after one more write, in the run with an id.
func (h History) Step(run uint64) History {
	next := h.For(h.Len())
	next.Runs = slices.Clone(next.Runs)
	if len(next.Runs) == 0 || next.Runs[0].ID != run {
		next.Runs = append(next.Runs, Run{ID: run})
	}
	next.Runs[len(next.Runs)-1].Writes++
	return next
}

// Relation is what one history is to another.
type Relation int

// The relations.
const (
	Covered  Relation = iota // it is the same, or earlier
	Later                    // it continues the other
	Forked                   // neither continues the other
	Detached                 // it starts too late to tell, and more of it can be had
)

// Compare returns what told, which may be only the end of a history, is to h.
func (h History) Compare(told History) Relation {
	switch {
	case len(told.Runs) == 0, told.Len() <= h.First:
		return Covered
	case told.First >= h.Len() && (told.First == 0 || len(told.Runs) == MaxRuns):
		return Later
	case told.First >= h.Len():
		return Detached
	}
	last := min(h.Len(), told.Len()) - 1
	ours, theirs := h.Runs[last-h.First], told.Runs[last-told.First]
	switch {
	case ours.ID != theirs.ID:
		return Forked
	case told.Len() <= h.Len() && theirs.Writes <= ours.Writes:
		return Covered
	case told.Len() >= h.Len() && theirs.Writes >= ours.Writes:
		return Later
	}
	return Forked
}

// extend continues h with a history that is [Later].
func (h *History) extend(later History) {
	if later.First < h.First || later.First >= h.Len() {
		h.First, h.Runs = later.First, h.Runs[:0]
	}
	h.Runs = append(h.Runs[:later.First-h.First], later.Runs...)
	if excess := len(h.Runs) - MaxRuns; excess > 0 {
		h.First += uint64(excess)
		h.Runs = slices.Delete(h.Runs, 0, excess)
	}
}

func (h History) append(dst []byte) []byte {
	dst = store.AppendUint(dst, h.First, uint64(len(h.Runs)))
	for _, r := range h.Runs {
		dst = store.AppendUint(dst, r.ID, r.Writes)
	}
	return dst
}

// decode reuses h's memory.
func (h *History) decode(d *store.Decoder) {
	h.First, h.Runs = d.Uint(), h.Runs[:0]
	for range d.Count() {
		h.Runs = append(h.Runs, Run{ID: d.Uint(), Writes: d.Uint()})
	}
	if len(h.Runs) > MaxRuns || h.Len() < h.First {
		d.Fail()
	}
}
