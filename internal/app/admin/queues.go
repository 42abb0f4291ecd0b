package admin

import (
	"cmp"
	"context"
	"io"
	"math"
	"strconv"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func (c *call) listQueues() error {
	p, first := c.newPager(), int(c.number(offset))
	queues, total, err := c.broker.Queues(c.r.Context(), inspect.QueueQuery{
		Search: inspect.Search(c.text(search)), Order: c.text(order), Offset: first, Limit: p.limit + 1,
	})
	if err != nil {
		return err
	}
	for _, q := range queues {
		p.add(Queue{q, c.trends.note(q, c.now())})
	}
	p.page.Total = &total
	return p.reply(offset, strconv.Itoa(first+len(p.page.Items)))
}

func (c *call) showQueue() error {
	q, err := c.broker.Queue(c.r.Context(), c.text(clientID))
	if err != nil {
		return err
	}
	return c.reply(Queue{q, c.trends.note(q, c.now())})
}

// preview is the cut of a message in a list.
func (c *call) preview() cut {
	return cut{payload: int(c.number(maxPayload)), userProperties: 64 << 10}
}

// A browser walks over the messages of a queue, or over its dead letters.
type browser func(b Broker, ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error

func peek(browse browser) func(*call) error {
	return func(c *call) error {
		p, preview := c.newPager(), c.preview()
		var next int64
		err := browse(c.broker, c.r.Context(), c.text(clientID), c.number(from), func(m *inspect.Message) bool {
			next = m.Position
			return p.add(newQueuedMessage(m, preview))
		})
		if err != nil {
			return err
		}
		return p.reply(from, strconv.FormatInt(next, 10))
	}
}

func export(browse browser, filename string) func(*call) error {
	return func(c *call) error {
		c.w.Header().Set("Content-Disposition", `attachment; filename="`+filename+`"`)
		return c.stream(c.exports, "application/x-ndjson", func(w io.Writer) error {
			var writeErr error
			enc := newEncoder(w)
			err := browse(c.broker, c.r.Context(), c.text(clientID), c.number(from), func(m *inspect.Message) bool {
				writeErr = enc.Encode(newQueuedMessage(m, cut{math.MaxInt, math.MaxInt}))
				return writeErr == nil
			})
			return cmp.Or(writeErr, err)
		})
	}
}

func (c *call) purgeQueue() error {
	n, err := c.broker.Purge(c.r.Context(), c.text(clientID))
	c.trends.forget(c.text(clientID))
	return c.changed("purge queue", clientID, n, err)
}

func (c *call) purgeDeadLetters() error {
	n, err := c.broker.PurgeDead(c.r.Context(), c.text(clientID))
	return c.changed("purge dead letters", clientID, n, err)
}

func (c *call) setAside() error {
	return c.move("set aside message", c.broker.SetAside)
}

func (c *call) retryDeadLetters() error {
	return c.move("retry dead letters", c.broker.Retry)
}

// move takes the message at the position in the query, or else all, to or from the dead letters.
func (c *call) move(action string, do func(ctx context.Context, id string, position int64) (int64, error)) error {
	id, at := c.text(clientID), int64(inspect.All)
	subject := []any{clientID.name, id}
	if c.query.Has(position.name) {
		at = c.number(position)
		subject = append(subject, position.name, at)
	}
	n, err := do(c.r.Context(), id, at)
	if n > 0 {
		c.trends.forget(id) // the jump in its depth is no trend
	}
	if err := c.record(action, subject, n, err); err != nil {
		return err
	}
	return c.reply(Change{Count: n})
}
