package admin

import (
	"net/http"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func (c *call) status() error {
	o := c.broker.Overview()
	o.Nodes, o.Bridges, o.Largest, o.Warnings = notNull(o.Nodes), notNull(o.Bridges), notNull(o.Largest), notNull(o.Warnings)
	if o.Dropped == nil {
		o.Dropped = map[string]uint64{}
	}
	if cluster := c.broker.Cluster(); cluster != nil {
		o.Cluster, o.Faults = new(cluster.Brief()), cluster.Faults
	}
	o.Faults = notNull(o.Faults)
	for i, n := range o.Nodes {
		if n.Scrub != nil && n.Scrub.Losses == nil { // as an empty list is, once it has come from another node
			scrub := *n.Scrub
			scrub.Losses = notNull(scrub.Losses)
			o.Nodes[i].Scrub = &scrub
		}
	}
	return c.reply(o)
}

func (c *call) history() error {
	return c.reply(History{int(inspect.SampleEvery.Seconds()), notNull(c.broker.History(c.r.Context(), c.number(afterTime)))})
}

func (c *call) listBridges() error {
	return c.reply(Page[inspect.Bridge]{Items: notNull(c.broker.Overview().Bridges)})
}

func (c *call) cluster() error {
	cluster := c.broker.Cluster()
	if cluster == nil {
		return refuse(http.StatusNotFound, "not_found", "this broker is in no cluster, as its cluster.address is not set")
	}
	return c.reply(cluster)
}

func notNull[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
