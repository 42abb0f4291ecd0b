package admin

import (
	"net/http"
)

func (c *call) safeToStop() error {
	name := c.text(anyNode)
	if !c.query.Has(anyNode.name) {
		return c.reply(c.broker.SafeToStop())
	}
	if cluster := c.broker.Cluster(); cluster == nil || cluster.Member(name) == nil {
		return refuse(http.StatusNotFound, "not_found", "no member is named %.80q; see holdfast cluster status", name)
	}
	v, err := c.broker.Verdict(c.r.Context(), name)
	if err != nil {
		return err
	}
	return c.reply(v)
}

func (c *call) takeTurn() error {
	v, err := c.broker.TakeTurn(c.r.Context())
	if err != nil {
		return err
	}
	return c.reply(v)
}

func assign(action, duty string) func(*call) error {
	return func(c *call) error {
		return c.changed(action, node, 1, c.broker.Assign(c.r.Context(), c.text(node), duty))
	}
}

func (c *call) planRecovery() error {
	r, err := c.broker.PlanRecovery(c.r.Context())
	if err != nil {
		return err
	}
	return c.reply(r)
}

func (c *call) recoverCluster() error {
	return c.changed("recover cluster", plan, 1, c.broker.Recover(c.r.Context(), c.text(plan)))
}
