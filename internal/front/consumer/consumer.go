// Package consumer is how a part of the broker, or a program that embeds it, publishes and
// receives. Each is a client of the hub within the process, so it has a client's guarantees
// on one node or many, and the message path has no second way in. No login, ACL or rate
// limit binds it.
//
// A [Consumer] publishes, subscribes, receives and acknowledges, with calls that wait for
// their outcome. It is built on a [Conn], which never waits, and leaves packet ids and the
// steps of QoS 2 to its owner. A bridge uses that, to pass both on to another broker.
//
// Every error is an [*Error], or else that of the context which the call was given.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const (
	// maxEarlyQoS0 is how many bytes of QoS 0 may arrive while a call awaits its answer.
	// Past it the connection is ended. The window bounds the other messages.
	maxEarlyQoS0 = 64 << 20

	// requestID is the packet id of every request, since only one is under way at a time.
	requestID = 1
)

// Consumer is a connected session. Calls that take a context must not overlap. The others
// may come from any goroutine.
//
// If a context ends while the broker's answer is awaited, so does the connection, or the
// answer would be taken for that of the next call. [Consumer.Receive] awaits no answer.
type Consumer struct {
	conn      *Conn
	skipEarly bool
	arrived   []*packet.Publish // and not yet handed over
}

// Connect returns once the broker has accepted the session. The context bounds only that.
// The caller must close the consumer.
func Connect(ctx context.Context, hub Hub, opts Options) (*Consumer, error) {
	conn, err := Open(ctx, hub, opts)
	if err != nil {
		return nil, err
	}
	return &Consumer{conn: conn, skipEarly: opts.SkipEarly}, nil
}

// Publish sends a copy of a message, whose packet id it ignores. At QoS 1 and 2 it returns
// nil once the broker has acknowledged it. At QoS 0 it does once the broker has read it,
// and a [Consumer.Close] straight afterwards may still lose it; [Consumer.Leave] does not.
func (c *Consumer) Publish(ctx context.Context, message *packet.Publish) error {
	p := *message
	p.ID = requestID
	if err := CheckMessage(&p); err != nil {
		return err
	}
	c.conn.Publish(&p)
	if p.QoS == 0 {
		c.conn.out.add(&packet.Ping{Type: packet.PINGREQ})
		return c.await(ctx, pinged)
	}
	if err := c.await(ctx, Answered); err != nil || p.QoS == 1 {
		return err
	}
	c.conn.Release(p.ID)
	return c.await(ctx, Completed)
}

// Subscribe returns once every later message that matches the filter will be received.
func (c *Consumer) Subscribe(ctx context.Context, filter string, options packet.Options) error {
	if err := checkText("the subscription", "a filter", filter, packet.TopicFilterInvalid); err != nil {
		return err
	}
	c.conn.out.add(&packet.Subscribe{ID: requestID, Subscriptions: []packet.Subscription{{Filter: filter, Options: options}}})
	return c.await(ctx, subscribed)
}

// Unsubscribe returns once the filter brings no new messages. Those that are queued still come.
func (c *Consumer) Unsubscribe(ctx context.Context, filter string) error {
	if err := checkText("the subscription", "a filter", filter, packet.TopicFilterInvalid); err != nil {
		return err
	}
	c.conn.out.add(&packet.Unsubscribe{ID: requestID, Filters: []string{filter}})
	return c.await(ctx, subscribed)
}

// await sends what has gathered, and returns the outcome in the next event of a kind.
func (c *Consumer) await(ctx context.Context, kind Kind) error {
	c.conn.Flush()
	for earlyQoS0 := 0; ; {
		events, err := c.conn.next(ctx)
		if err != nil {
			c.Close()
			return err
		}
		answer := slices.IndexFunc(events, func(e Event) bool { return e.Kind == kind })
		for i, e := range events {
			early := e.Kind == Delivered && (answer < 0 || i < answer)
			if early && e.Message.QoS == 0 {
				if c.skipEarly {
					continue
				}
				earlyQoS0 += weight(e)
			}
			c.take(e)
		}
		switch {
		case answer >= 0 && events[answer].Refusal != nil:
			return events[answer].Refusal
		case answer >= 0:
			return nil
		case earlyQoS0 > maxEarlyQoS0:
			c.conn.end(&Error{Code: packet.QuotaExceeded, Reason: fmt.Sprintf("%d bytes of QoS 0 came ahead of an answer", earlyQoS0)})
			return c.Err()
		}
	}
}

// take deals with an event that is not the answer to a call.
func (c *Consumer) take(e Event) {
	switch e.Kind {
	case Delivered:
		c.arrived = append(c.arrived, e.Message)
	case Released:
		c.conn.Complete(e.ID)
		c.conn.Flush()
	}
}

// Receive waits for a message, and hands over up to limit of those that have arrived, in
// order. Each of QoS 1 or 2 takes up a place in the window until it is acknowledged or
// refused, and one of QoS 2 until a later call has heard that the broker knows so. A
// persistent session gets those that were neither on its next connection.
//
// After an error of the context, Receive may be called again. Any other is for good.
func (c *Consumer) Receive(ctx context.Context, limit int) ([]*packet.Publish, error) {
	if err := c.Err(); errors.Is(err, errClosed) {
		return nil, err
	}
	for len(c.arrived) == 0 {
		events, err := c.conn.next(ctx)
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			c.take(e)
		}
	}
	n := min(limit, len(c.arrived))
	batch := slices.Clone(c.arrived[:n])
	clear(c.arrived[:n])
	c.arrived = c.arrived[n:]
	return batch, nil
}

// Acknowledge removes messages that were received from their queue. It does not wait for
// that to be stored, so after a crash they may come again.
func (c *Consumer) Acknowledge(messages ...*packet.Publish) {
	for _, m := range messages {
		c.conn.Acknowledge(m.ID, m.QoS)
	}
	c.conn.Flush()
}

// Refuse answers a message that was received, as [Conn.Refuse] does.
func (c *Consumer) Refuse(m *packet.Publish, reason shard.Reason, detail string) {
	c.conn.Refuse(m.ID, m.QoS, reason, detail)
	c.conn.Flush()
}

// Leave ends the connection in order, as [Conn.Leave] does. Messages of QoS 0 that have
// not been received are lost.
func (c *Consumer) Leave(ctx context.Context, failure string) error {
	_, err := c.conn.Leave(ctx, failure)
	return err
}

// Err says why the connection has ended, or is nil.
func (c *Consumer) Err() error { return c.conn.Err() }

// Close ends the connection at once, as [Conn.Close] does.
func (c *Consumer) Close() { c.conn.Close() }
