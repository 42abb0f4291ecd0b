// Package client publishes to and subscribes at any MQTT broker over TCP, TLS or
// WebSocket. It is what the pub and sub commands run on.
//
// [Publish] succeeds only if the broker accepted every message. [Subscribe]
// acknowledges a message only once its handler has taken it. Each call owns its
// connections, so calls may run concurrently.
package client

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// connectTimeout covers the dial and the wait for CONNACK.
	connectTimeout = 30 * time.Second
	// partingTimeout bounds each wait for the broker once the work is over.
	partingTimeout = 5 * time.Second
	// readAhead is how many packets are read before they are wanted. Past it
	// the socket is not read.
	readAhead   = 64
	writeBuffer = 32 << 10
)

// Options say where and how to connect.
type Options struct {
	Endpoint
	TLSConfig       *tls.Config // nil trusts the system's authorities
	Connect         packet.Connect
	DisconnectProps packet.Props
	// Trace, if set, is told of every packet, from several goroutines.
	Trace func(line string)
}

// A conn is one accepted connection. A goroutine reads it and another keeps it
// alive, so that neither stops while the owner waits on a pipe.
type conn struct {
	opts    Options
	socket  net.Conn
	connack *packet.Connack

	incoming chan packet.Packet // closed when the connection ends
	err      error              // why; set before incoming is closed

	ended   chan struct{}
	workers sync.WaitGroup
	unwatch func() bool

	mu    sync.Mutex
	out   *bufio.Writer
	pings int  // PINGREQs sent
	left  bool // DISCONNECT was sent, and nothing may follow [MQTT-3.14.4-1]
}

// refusedError is a CONNACK that says no.
type refusedError struct{ *packet.Connack }

func (e refusedError) Error() string {
	text := "the broker refused the connection: " + reason(e.Code, e.Props)
	switch e.Code {
	case packet.NotAuthorized, packet.BadUsernameOrPassword:
		text += "; check the user name and password, and whom the broker admits"
	case packet.UnsupportedProtocolVersion:
		text += "; try another protocol version"
	}
	return text
}

// reason spells out a reason code, with the broker's own words if it gave any.
func reason(code packet.Code, props packet.Props) string {
	if text, ok := props.Find(packet.ReasonString); ok {
		return fmt.Sprintf("%v: %q", code, text.Bytes)
	}
	return code.String()
}

func dial(ctx context.Context, opts Options) (*conn, error) {
	deadline := time.Now().Add(connectTimeout)
	dialling, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	socket, err := opts.Dial(dialling, opts.TLSConfig)
	if _, reached := errors.AsType[*HandshakeError](err); reached {
		return nil, fmt.Errorf("cannot connect to %s: %w", opts.Address, err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w; check the host and port, and that the broker is running",
			opts.Address, plain(err))
	}
	stream := &patientSocket{Conn: socket, patience: time.Until(deadline)}
	c := &conn{
		opts:     opts,
		socket:   socket,
		incoming: make(chan packet.Packet, readAhead),
		ended:    make(chan struct{}),
		out:      bufio.NewWriterSize(stream, writeBuffer),
	}
	reader := packet.NewReader(stream, opts.Connect.Version)

	abandon := context.AfterFunc(ctx, func() { socket.Close() })
	err = c.handshake(reader)
	abandon()
	if err != nil {
		socket.Close()
		return nil, err
	}

	// The broker's keep-alive overrides ours [MQTT-3.2.2-21].
	seconds := c.connack.Props.Int(packet.ServerKeepAlive, uint32(opts.Connect.KeepAlive))
	keepAlive := time.Duration(seconds) * time.Second
	stream.patience = 2 * keepAlive // one period until a ping, and one for its answer
	c.workers.Go(func() { c.read(reader) })
	if keepAlive > 0 {
		c.workers.Go(func() { c.keepAlive(keepAlive) })
	}
	// A broker that has stopped reading must not outlast a cancellation.
	c.unwatch = context.AfterFunc(ctx, func() { time.AfterFunc(partingTimeout, func() { socket.Close() }) })
	return c, nil
}

func (c *conn) handshake(reader *packet.Reader) error {
	c.send(&c.opts.Connect)
	p, err := reader.Read()
	if err == nil {
		c.trace("received", p)
		if c.connack, _ = p.(*packet.Connack); c.connack == nil {
			err = errors.New("it sent another packet first") // [MQTT-3.2.0-1]
		}
	}
	switch {
	case err != nil && (c.opts.TLS || c.opts.WebSocket): // TLS 1.3 refuses a certificate only now
		return fmt.Errorf("no CONNACK from %s: %w; check any client certificate, and see the broker's log", c.opts.Address, plain(err))
	case err != nil:
		return fmt.Errorf("no CONNACK from %s: %w; check that it speaks MQTT %v without TLS",
			c.opts.Address, plain(err), c.opts.Connect.Version)
	case c.connack.Code.Failed():
		return refusedError{c.connack}
	}
	return nil
}

// plain strips a network error of the addresses that its context repeats.
func plain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("closed by the broker")
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		return errors.New("no answer in time")
	}
	if sys, ok := errors.AsType[*os.SyscallError](err); ok {
		return sys.Err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Addr != nil { // a TLS alert has none
		return op.Err
	}
	return err
}

// A patientSocket fails when no bytes have moved for a while, however long a
// whole packet takes.
type patientSocket struct {
	net.Conn
	patience time.Duration // zero: for ever
}

func (s *patientSocket) deadline() time.Time {
	if s.patience == 0 {
		return time.Time{}
	}
	return time.Now().Add(s.patience)
}

func (s *patientSocket) Read(b []byte) (int, error) {
	_ = s.SetReadDeadline(s.deadline()) // fails only if the read will
	return s.Conn.Read(b)
}

func (s *patientSocket) Write(b []byte) (written int, err error) {
	for chunk := range slices.Chunk(b, writeBuffer) {
		_ = s.SetWriteDeadline(s.deadline())
		n, err := s.Conn.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
		if written < len(b) {
			// No ping fits inside a long packet, so no answer is due.
			_ = s.SetReadDeadline(s.deadline())
		}
	}
	return written, nil
}

func (c *conn) read(reader *packet.Reader) {
	defer close(c.incoming)
	defer close(c.ended)
	defer c.socket.Close() // frees a blocked writer
	for {
		p, err := reader.Read()
		if err != nil {
			c.err = plain(err)
			return
		}
		c.trace("received", p)
		if bye, ok := p.(*packet.Disconnect); ok {
			c.err = errors.New("the broker sent DISCONNECT: " + reason(bye.Code, bye.Props))
			return
		}
		c.incoming <- p
	}
}

// keepAlive pings even a busy connection, since only an answer shows that the
// broker is there.
func (c *conn) keepAlive(period time.Duration) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.ping()
		case <-c.ended:
			return
		}
	}
}

// ping sends a PINGREQ and returns how many have been sent.
func (c *conn) ping() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.write(&packet.Ping{Type: packet.PINGREQ})
	_ = c.out.Flush()
	c.pings++
	return c.pings
}

// queue, flush and send report no errors. A connection that cannot be written
// ends for the reader too, which first delivers what the broker had to say.
func (c *conn) queue(p packet.Packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.write(p)
}

func (c *conn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.out.Flush()
}

func (c *conn) send(p packet.Packet) {
	c.queue(p)
	c.flush()
}

func (c *conn) write(p packet.Packet) {
	if c.left {
		return
	}
	_, c.left = p.(*packet.Disconnect)
	c.trace("sending", p)
	_, _ = c.out.Write(p.Append(c.out.AvailableBuffer(), c.opts.Connect.Version))
}

// close says goodbye, if the connection still stands, and waits for the broker
// to hang up. Closing a socket with unread bytes resets it, and the broker
// could then lose our last acknowledgements.
func (c *conn) close(code packet.Code) {
	c.unwatch()
	giveUp := time.AfterFunc(partingTimeout, func() { c.socket.Close() })
	defer giveUp.Stop()
	select {
	case <-c.ended:
	default:
		c.send(&packet.Disconnect{Code: code, Props: c.opts.DisconnectProps})
		if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}
	for open := true; open; {
		_, open = <-c.incoming
	}
	c.workers.Wait()
}
