package admin

import "github.com/holdfast-mqtt/holdfast/internal/base/inspect"

func (c *call) listClients() error {
	p := c.newPager()
	clients, err := c.broker.Clients(c.r.Context(), inspect.ClientQuery{
		Search: inspect.Search(c.text(search)), State: c.text(state), After: c.text(after), Limit: p.limit + 1,
	})
	if err != nil {
		return err
	}
	var last string
	for _, client := range clients {
		if p.add(client) {
			last = client.ClientID
		}
	}
	return p.reply(after, last)
}

func (c *call) showClient() error {
	client, err := c.broker.Client(c.r.Context(), c.text(clientID))
	if err != nil {
		return err
	}
	client.Filters, client.Events = notNull(client.Filters), notNull(client.Events)
	return c.reply(ClientDetail{client, c.trends.note(client.Queue, c.now())})
}

func (c *call) disconnectClient() error {
	return c.changed("disconnect client", clientID, 1, c.broker.Disconnect(c.r.Context(), c.text(clientID)))
}

func (c *call) deleteClient() error {
	defer c.trends.forget(c.text(clientID))
	return c.changed("delete client", clientID, 1, c.broker.Delete(c.r.Context(), c.text(clientID)))
}
