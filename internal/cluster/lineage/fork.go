package lineage

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/view"
)

// ForkRemedy is what an operator can do about nodes whose histories have forked.
const ForkRemedy = "a node that is left without a majority stays out and keeps its data, which may hold acknowledged messages " +
	"that the others lack; to save those and bring it back, follow \"Diverged nodes\" in the runbook"

func (w *Witness) noteFork(p *view.Peer, of uint64) {
	t := w.testimonyAt(p.Address)
	news := t.forkOf == 0 || w.view.Now-t.forkedAt > time.Minute
	if !w.disputes(t) || of == w.view.Self.ID {
		t.forkOf = of
	}
	t.forkedAt = w.view.Now
	if news {
		w.opts.Logger.Error("the data of this node and of a peer have diverged, so each ignores the other",
			"address", p.Address, "cause", w.forkCause(t), "remedy", ForkRemedy)
	}
}

// disputes reports whether a peer has lately told of another history than this node knows.
func (w *Witness) disputes(t *testimony) bool {
	return t != nil && t.forkOf != 0 && w.view.Now-t.forkedAt < w.view.Lease
}

func (w *Witness) forkCause(t *testimony) string {
	who := "a former member"
	if m := w.view.Layout.WithID(t.forkOf); m != nil {
		who = m.Name
	}
	return who + " went on from an old copy of its data directory while no running member could tell"
}

// HasForked reports whether a peer knows another history of this very node.
func (w *Witness) HasForked() bool {
	for _, t := range w.heard {
		if w.disputes(t) && t.forkOf == w.view.Self.ID {
			return true
		}
	}
	return false
}

// WhyDiverged returns which peers the node cannot work with, and why, if there are any.
func (w *Witness) WhyDiverged() string {
	var names []string
	var cause string
	for _, p := range w.view.Peers.All() {
		t := w.heard[p.Address]
		if !w.disputes(t) {
			continue
		}
		name := p.Address
		if m := w.view.Layout.WithID(p.ID); m != nil {
			name = m.Name
		}
		names = append(names, name)
		cause = w.forkCause(t)
	}
	if names == nil {
		return ""
	}
	return diverged(strings.Join(names, ", "), cause)
}

// Faults blames this node, if it is on the side of a fork that does not serve.
func (w *Witness) Faults() []inspect.Fault {
	why := w.WhyDiverged()
	if why == "" || w.view.Self.Serving {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultDiverged, Cause: why, Remedy: ForkRemedy}}
}

// FaultsAt blames the node at an address, if this one is on the side that does.
func (w *Witness) FaultsAt(address string) []inspect.Fault {
	t := w.heard[address]
	if !w.disputes(t) || !w.view.Self.Serving {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultDiverged, Cause: diverged(w.view.Self.Name, w.forkCause(t)), Remedy: ForkRemedy}}
}

func diverged(from, cause string) string {
	return fmt.Sprintf("its data has diverged from that of %s, because %s", from, cause)
}
