package cluster

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
)

// A history forks when a node goes on from an old copy of its directory while no member that
// knows better is running. Either side may then hold acknowledged messages that the other
// lacks, and no rule can merge them. The side that has a majority carries on.

const forkRemedy = "a node that is left without a majority stays out and keeps its data, which may hold acknowledged messages " +
	"that the others lack; to save those and bring it back, follow \"Diverged nodes\" in the runbook"

func (n *Node) noteFork(c *contact, of uint64) {
	t := &c.testimony
	news := t.forkOf == 0 || n.now-t.forkedAt > time.Minute
	if !n.disputes(c) || of == n.id {
		t.forkOf = of
	}
	t.forkedAt = n.now
	if news {
		n.log.Error("the data of this node and of a peer have diverged, so each ignores the other",
			"address", c.address, "cause", n.forkCause(c), "remedy", forkRemedy)
	}
}

// disputes reports whether a contact has lately told of another history than this node knows.
func (n *Node) disputes(c *contact) bool {
	return c != nil && c.testimony.forkOf != 0 && n.now-c.testimony.forkedAt < n.opts.Lease
}

func (n *Node) forkCause(c *contact) string {
	who := "a former member"
	if m := n.control.withID(c.testimony.forkOf); m != nil {
		who = m.name
	}
	return who + " went on from an old copy of its data directory while no running member could tell"
}

// whyDiverged returns which peers the node cannot work with, and why, if there are any.
func (n *Node) whyDiverged() string {
	var names []string
	var cause string
	for _, c := range n.all {
		if !n.disputes(c) {
			continue
		}
		name := c.address
		if m := n.control.withID(c.id); m != nil {
			name = m.name
		}
		names, cause = append(names, name), n.forkCause(c)
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf("its data has diverged from that of %s, because %s", strings.Join(names, ", "), cause)
}

// forkFaults blames the side that does not serve.
func (n *Node) forkFaults() []inspect.Fault {
	why := n.whyDiverged()
	if why == "" || n.serving {
		return nil
	}
	return []inspect.Fault{{Kind: inspect.FaultDiverged, Cause: why, Remedy: forkRemedy}}
}

// outsidersFaults returns what is wrong with a member that takes no part, and so cannot say it in a pulse.
func (n *Node) outsidersFaults(m *member) []inspect.Fault {
	switch c := n.byAddress[m.address]; {
	case c == nil:
	case c.plea.at != 0 && n.now-c.plea.at < n.opts.Lease && c.plea.fault.Kind != "":
		return []inspect.Fault{c.plea.fault}
	case n.serving && n.disputes(c):
		cause := fmt.Sprintf("its data has diverged from that of %s, because %s", n.name, n.forkCause(c))
		return []inspect.Fault{{Kind: inspect.FaultDiverged, Cause: cause, Remedy: forkRemedy}}
	}
	return nil
}
