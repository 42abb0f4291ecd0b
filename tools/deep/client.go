package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

const (
	// window is the most messages that a publisher leaves unacknowledged.
	window = 512
	// patience tells a broker that hangs from one that is slow.
	patience      = time.Minute
	sessionExpiry = 24 * 60 * 60 // seconds
)

// client is an MQTT 5 connection with one caller at a time. What it sends is
// buffered until it would otherwise wait for the broker.
type client struct {
	conn    net.Conn
	unwatch func() bool
	in      *packet.Reader
	out     *bufio.Writer
	window  int
	// sent and acked count its publishes.
	sent, acked int
}

// connect opens a persistent session. The connection closes when ctx ends.
func connect(ctx context.Context, address, id string) (*client, error) {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &client{conn: conn, unwatch: context.AfterFunc(ctx, func() { conn.Close() })}
	c.in, c.out = packet.NewReader(c, packet.V5), bufio.NewWriterSize(conn, 32<<10)
	c.send(&packet.Connect{Version: packet.V5, ClientID: id, Props: packet.Props{}.AddInt(packet.SessionExpiry, sessionExpiry)})
	ack, err := expect[*packet.Connack](c)
	if err == nil && ack.Code.Failed() {
		err = fmt.Errorf("refused with %v", ack.Code)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("connecting as %s: %w", id, err)
	}
	c.window = min(window, int(ack.Props.Int(packet.ReceiveMaximum, window)))
	return c, nil
}

// close resets the connection, so that 100,000 of them leave no ports waiting.
func (c *client) close() {
	c.unwatch()
	_ = c.conn.(*net.TCPConn).SetLinger(0) // fails only if it is closed
	c.conn.Close()
}

// Read is how the packet reader waits for the broker.
func (c *client) Read(p []byte) (int, error) {
	if err := c.flush(); err != nil {
		return 0, err
	}
	return c.conn.Read(p)
}

func (c *client) flush() error {
	if err := c.conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	return c.out.Flush()
}

// send buffers a packet. A failure shows at the next flush.
func (c *client) send(p packet.Packet) {
	_, _ = c.out.Write(p.Append(c.out.AvailableBuffer(), packet.V5))
}

func expect[P packet.Packet](c *client) (P, error) {
	got, err := c.in.Read()
	p, ok := got.(P)
	if err == nil && !ok {
		err = fmt.Errorf("got %T %+.40v, want %T", got, got, p)
	}
	return p, err
}

func (c *client) subscribe(filter string) error {
	c.send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: 1}}})
	ack, err := expect[*packet.Suback](c)
	if err == nil && ack.Codes[0] != 1 {
		err = fmt.Errorf("the subscription to %s got %v", filter, ack.Codes[0])
	}
	return err
}

// offer sends the next n messages of a series, and waits only for room in the
// window.
func (c *client) offer(s *series, n int) error {
	if err := c.flush(); err != nil { // for a fresh deadline
		return err
	}
	var p packet.Publish
	for range n {
		if err := c.awaitAcks(c.window - 1); err != nil {
			return err
		}
		s.build(&p, c.sent)
		p.ID = c.id(c.sent)
		c.send(&p)
		c.sent++
	}
	return c.flush()
}

func (c *client) id(number int) uint16 { return uint16(number%c.window + 1) }

// awaitAcks waits until at most so many messages are unacknowledged.
func (c *client) awaitAcks(most int) error {
	for ; c.sent-c.acked > most; c.acked++ {
		ack, err := expect[*packet.Ack](c)
		if err == nil && (ack.Code != packet.Success || ack.ID != c.id(c.acked)) { // [MQTT-4.6.0-2]
			err = fmt.Errorf("got %v for packet %d, want success for %d", ack.Code, ack.ID, c.id(c.acked))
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
		got, err := expect[*packet.Publish](c)
		if err == nil {
			s.build(&want, first+i*s.topics)
			err = compare(got, &want)
		}
		if err != nil {
			return fmt.Errorf("after %d of %d messages on %s: %w", i, n, s.topic(first), err)
		}
		ack.ID = got.ID
		c.send(&ack)
	}
	c.send(&packet.Ping{Type: packet.PINGREQ})
	if _, err := expect[*packet.Ping](c); err != nil {
		return fmt.Errorf("after the last message on %s: %w", s.topic(first), err)
	}
	return nil
}

// leave says goodbye, and waits for the broker to close its end.
func (c *client) leave() error {
	c.send(&packet.Disconnect{})
	if err := c.flush(); err != nil {
		return err
	}
	if p, err := c.in.Read(); err == nil {
		return fmt.Errorf("got %T after DISCONNECT", p)
	}
	return nil
}
