package cluster

import (
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A node says what is wrong with it in an item that follows each of its pulses, so that
// any member can tell the operator. A pulse that comes alone means that nothing is.
//
//	| n | (kind, cause, remedy) … |
const (
	maxFaults    = 32
	maxFaultText = 512
)

// findFaults returns what is wrong with this node. They need not name it.
func (n *Node) findFaults() []inspect.Fault {
	return slices.Concat(n.shortageFaults(), n.slowFaults(), n.haltFaults(), n.roomFaults(), n.distrustFaults(), n.forkFaults(), n.refillFaults(), n.mending.faults(), n.clockFaults())
}

func appendFaults(dst []byte, faults []inspect.Fault) []byte {
	faults = faults[:min(len(faults), maxFaults)]
	dst = store.AppendUint(dst, uint64(len(faults)))
	for _, f := range faults {
		for _, text := range []string{f.Kind, f.Cause, f.Remedy} {
			dst = store.AppendBytes(dst, strings.ToValidUTF8(text[:min(len(text), maxFaultText)], ""))
		}
	}
	return dst
}

func decodeFaults(d *store.Decoder) (faults []inspect.Fault) {
	for range min(d.Count(), maxFaults) {
		faults = append(faults, inspect.Fault{Kind: d.Text(), Cause: d.Text(), Remedy: d.Text()})
	}
	return faults
}

func (n *Node) onFaults(c *contact, d *store.Decoder) {
	faults := decodeFaults(d)
	if d.Err() == nil {
		c.faults, c.faultsAt = faults, n.now
	}
}

// faultsOf returns what another member has lately said is wrong with it.
func (n *Node) faultsOf(m *member) []inspect.Fault {
	c := n.byID[m.id]
	if !n.hears(m) && !n.isSlowNotDown(c) {
		return n.outsidersFaults(m)
	}
	if c.faultsAt < c.pulseAt {
		return nil
	}
	return c.faults
}

// describeFaults lists this node's faults, and then those of the other members.
func (n *Node) describeFaults(r *report) {
	add := func(node string, faults []inspect.Fault) {
		for _, f := range faults {
			f.Node = node
			r.Faults = append(r.Faults, f)
			r.Problems = append(r.Problems, f.String())
		}
	}
	add(n.name, n.faults)
	for i := range n.control.members {
		if m := &n.control.members[i]; m.name != n.name {
			add(m.name, n.faultsOf(m))
		}
	}
}
