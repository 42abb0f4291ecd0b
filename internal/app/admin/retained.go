package admin

import (
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

func (c *call) checkFilter() error {
	if err := topic.CheckFilter(c.text(filter), math.MaxInt); err != nil {
		return invalid("filter %.80q: %v; write one like sensors/+/heat or sensors/#", c.text(filter), err)
	}
	return nil
}

func (c *call) listRetained() error {
	if err := c.checkFilter(); err != nil {
		return err
	}
	p, preview := c.newPager(), c.preview()
	var last string
	err := c.broker.Retained(c.r.Context(), c.text(filter), c.text(after), func(m *inspect.Message) bool {
		item := newMessage(m, preview)
		if !p.add(item) {
			return false
		}
		last = item.Topic
		return true
	})
	if err != nil {
		return err
	}
	return p.reply(after, last)
}

func (c *call) deleteRetained() error {
	if err := c.checkFilter(); err != nil {
		return err
	}
	n, err := c.broker.DeleteRetained(c.r.Context(), c.text(filter))
	return c.changed("delete retained", filter, n, err)
}
