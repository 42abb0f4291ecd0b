package survey

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// largestQueues is how many an overview names.
const largestQueues = 5

// Overview sums the connections, sessions, queued and dropped messages of all
// nodes, and gathers their largest queues and their warnings. The rest is the local
// node's. If a part of the cluster is left out, a warning says so.
func (b *Broker) Overview() inspect.Overview {
	peers, gaps := b.others()
	parts, errs := make([]part, len(peers)), make([]error, len(peers))
	var asking sync.WaitGroup
	for i, p := range peers {
		asking.Go(func() { parts[i], errs[i] = b.ask(context.Background(), p, request{Op: opOverview}, nil) })
	}
	own := b.Local.Overview()
	asking.Wait()

	sum := own
	sum.Connections, sum.Sessions, sum.Queued, sum.DeadLetters = 0, 0, 0, 0
	sum.Dropped, sum.Largest, sum.Warnings = map[string]uint64{}, []inspect.Queue{}, []string{}
	sum.Bridges = nil
	leftOut := func(err error) { sum.Warnings = append(sum.Warnings, "the totals are incomplete: "+err.Error()) }
	if gaps != nil {
		leftOut(incomplete(gaps))
	} else if err := b.covered(peers); err != nil {
		leftOut(err)
	}
	add(&sum, summarise(own), b.name, "")
	for i, p := range peers {
		if errs[i] != nil {
			leftOut(errs[i])
		} else {
			add(&sum, parts[i].Summary, p.Name, p.Name+": ")
		}
	}
	slices.SortFunc(sum.Nodes, func(x, y inspect.Node) int { return cmp.Compare(x.Name, y.Name) })
	slices.SortFunc(sum.Largest, func(x, y inspect.Queue) int {
		return cmp.Or(cmp.Compare(y.Bytes+y.DeadLetterBytes, x.Bytes+x.DeadLetterBytes), cmp.Compare(x.ClientID, y.ClientID))
	})
	sum.Largest = sum.Largest[:min(len(sum.Largest), largestQueues)]
	return sum
}

// summary is what one node adds to the overview of its cluster.
type summary struct {
	inspect.Node
	DeadLetters int64
	Dropped     map[string]uint64
	Bridges     []inspect.Bridge
	Largest     []inspect.Queue
	Warnings    []string
}

func summarise(o inspect.Overview) summary {
	return summary{
		Node: inspect.Node{
			Version: o.Version, UptimeSeconds: o.UptimeSeconds, AcceptingWrites: o.AcceptingWrites,
			Connections: o.Connections, Sessions: o.Sessions, Queued: o.Queued, Memory: o.Memory, Store: o.Store, Scrub: o.Scrub,
		},
		DeadLetters: o.DeadLetters, Dropped: o.Dropped, Bridges: o.Bridges, Largest: o.Largest, Warnings: o.Warnings,
	}
}

func add(sum *inspect.Overview, o summary, node, prefix string) {
	o.Name = node
	sum.Nodes = append(sum.Nodes, o.Node)
	sum.Connections += o.Connections
	sum.Sessions += o.Sessions
	sum.Queued += o.Queued
	sum.DeadLetters += o.DeadLetters
	sum.Bridges = inspect.MergeBridges(sum.Bridges, o.Bridges, node)
	for reason, n := range o.Dropped {
		sum.Dropped[reason] += n
	}
	for _, q := range o.Largest {
		q.Node = node
		sum.Largest = append(sum.Largest, q)
	}
	for _, warning := range o.Warnings {
		sum.Warnings = append(sum.Warnings, prefix+warning)
	}
}
