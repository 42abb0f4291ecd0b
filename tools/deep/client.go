package main

import (
	"context"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/wire"
)

// window is the most messages that a publisher leaves unacknowledged.
const window = 512

// client publishes or receives a series.
type client struct {
	*wire.Conn
	window int
	// expected is the code of its PUBACKs.
	expected packet.Code
	// sent and acked count its publishes.
	sent, acked int
}

func connect(ctx context.Context, address, id string) (*client, error) {
	conn, err := wire.Connect(ctx, address, id)
	if err != nil {
		return nil, err
	}
	conn.Widen()
	return &client{Conn: conn, window: min(window, conn.ReceiveMaximum)}, nil
}

func (c *client) subscribe(filter string) error {
	c.Send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 1}}})
	ack, err := wire.Expect[*packet.Suback](c.Conn)
	if err == nil && ack.Codes[0] != 1 {
		err = fmt.Errorf("the subscription to %s got %v", filter, ack.Codes[0])
	}
	return err
}

// offer sends the next n messages of a series, and waits only for room in the
// window.
func (c *client) offer(s *series, n int) error {
	if err := c.Flush(); err != nil { // for a fresh deadline
		return err
	}
	var p packet.Publish
	for range n {
		if err := c.awaitAcks(c.window - 1); err != nil {
			return err
		}
		s.build(&p, c.sent)
		p.ID = c.id(c.sent)
		c.Send(&p)
		c.sent++
	}
	return c.Flush()
}

func (c *client) id(number int) uint16 { return uint16(number%c.window + 1) }

// awaitAcks waits until at most so many messages are unacknowledged.
func (c *client) awaitAcks(most int) error {
	for ; c.sent-c.acked > most; c.acked++ {
		ack, err := wire.Expect[*packet.Ack](c.Conn)
		if err == nil && (ack.Code != c.expected || ack.ID != c.id(c.acked)) { // [MQTT-4.6.0-2]
			err = fmt.Errorf("got %v for packet %d, want %v for %d", ack.Code, ack.ID, c.expected, c.id(c.acked))
		}
		if err != nil {
			return fmt.Errorf("publishing message %d: %w", c.acked, err)
		}
	}
	return nil
}

// publish sends the next n messages of a series, and waits until all are taken.
func (c *client) publish(s *series, n int) error {
	if err := c.offer(s, n); err != nil {
		return err
	}
	return c.awaitAcks(0)
}

// receive takes and acknowledges n messages of one topic, from that numbered
// first. Nothing may follow them.
func (c *client) receive(s *series, first, n int) error {
	var want packet.Publish
	ack := packet.Ack{Type: packet.PUBACK}
	for i := range n {
		got, err := wire.Expect[*packet.Publish](c.Conn)
		if err == nil {
			s.build(&want, first+i*s.topics)
			err = compare(got, &want)
		}
		if err != nil {
			return fmt.Errorf("after %d of %d messages on %s: %w", i, n, s.topic(first), err)
		}
		ack.ID = got.ID
		c.Send(&ack)
	}
	c.Send(&packet.Ping{Type: packet.PINGREQ})
	if _, err := wire.Expect[*packet.Ping](c.Conn); err != nil {
		return fmt.Errorf("after the last message on %s: %w", s.topic(first), err)
	}
	return nil
}
