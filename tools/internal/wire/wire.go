// Package wire is an MQTT 5 connection for tools that script their own traffic. It
// has a persistent session, and one caller at a time. What it sends is buffered until
// it would otherwise wait for the broker.
package wire

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// patience tells a broker that hangs from one that is slow.
	patience      = time.Minute
	sessionExpiry = 24 * 60 * 60 // seconds
)

// Conn is a connection that the broker has accepted.
type Conn struct {
	Socket net.Conn
	In     *packet.Reader
	Out    *bufio.Writer

	// From CONNACK.
	Resumed        bool
	ReceiveMaximum int

	unwatch func() bool
}

// Connect opens a session, or resumes it. The connection closes when ctx ends.
func Connect(ctx context.Context, address, id string) (*Conn, error) {
	socket, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &Conn{Socket: socket, unwatch: context.AfterFunc(ctx, func() { socket.Close() })}
	c.In, c.Out = packet.NewReader(c, packet.V5), bufio.NewWriter(socket)
	c.Send(&packet.Connect{Version: packet.V5, ClientID: id, Props: packet.Props{}.AddInt(packet.SessionExpiry, sessionExpiry)})
	ack, err := Expect[*packet.Connack](c)
	if err == nil && ack.Code.Failed() {
		err = fmt.Errorf("refused with %v", ack.Code)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("connecting as %s: %w", id, err)
	}
	c.Resumed, c.ReceiveMaximum = ack.SessionPresent, int(ack.Props.Int(packet.ReceiveMaximum, math.MaxUint16))
	return c, nil
}

// Widen makes room for long writes, which thousands of quiet connections can do without.
// Nothing may be waiting to be sent.
func (c *Conn) Widen() { c.Out = bufio.NewWriterSize(c.Socket, 32<<10) }

// Close resets the connection, so that 100,000 of them leave no ports waiting.
func (c *Conn) Close() {
	c.unwatch()
	_ = c.Socket.(*net.TCPConn).SetLinger(0) // fails only if it is closed
	c.Socket.Close()
}

// Read is how the packet reader waits for the broker.
func (c *Conn) Read(p []byte) (int, error) {
	if err := c.Flush(); err != nil {
		return 0, err
	}
	return c.Socket.Read(p)
}

// Flush writes what is buffered, and renews the deadline.
func (c *Conn) Flush() error {
	if err := c.Socket.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	return c.Out.Flush()
}

// Send buffers a packet. A failure shows at the next flush.
func (c *Conn) Send(p packet.Packet) {
	_, _ = c.Out.Write(p.Append(c.Out.AvailableBuffer(), packet.V5))
}

// Expect reads a packet, which must be a P.
func Expect[P packet.Packet](c *Conn) (P, error) {
	got, err := c.In.Read()
	p, ok := got.(P)
	if err == nil && !ok {
		err = fmt.Errorf("got %T %+.40v, want %T", got, got, p)
	}
	return p, err
}

// Leave says goodbye, and waits for the broker to close its end.
func (c *Conn) Leave() error {
	c.Send(&packet.Disconnect{})
	if err := c.Flush(); err != nil {
		return err
	}
	if p, err := c.In.Read(); err == nil {
		return fmt.Errorf("got %T after DISCONNECT", p)
	}
	return nil
}
