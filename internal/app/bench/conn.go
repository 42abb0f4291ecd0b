package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

const (
	keepAlive = 60 // seconds
	// sessionExpiry, in seconds, clears up after a run that was killed. Only MQTT 5
	// can ask for it.
	sessionExpiry = 24 * 60 * 60
	// packetSlack is the most that a broker may send in a packet, beside a payload.
	packetSlack = 128 << 10
	// closeWait is how long a broker gets to close a connection after DISCONNECT.
	closeWait = 2 * time.Second

	minReadBuffer = 256
	maxReadBuffer = 1 << 20 // unless one packet is larger
)

// conn is a client's connection. One goroutine reads it. Any may write whole
// packets, since a net.Conn does not interleave writes.
type conn struct {
	net.Conn
	version packet.Version
	connack packet.Connack
	unwatch func() bool

	buf       []byte // has been read up to its length
	pos       int    // of the first packet in buf that next has not returned
	maxPacket int

	pingEvery time.Duration
	pingDue   time.Time // belongs to the goroutine that pings

	leaving atomic.Bool   // errors are expected from now on
	done    chan struct{} // closed when the goroutine that serves it has ended
}

// open dials the broker, with room to read bursts of the given number of bytes.
// The connection closes when ctx ends.
func open(ctx context.Context, cfg *Config, address string, burst int) (*conn, error) {
	endpoint := client.Endpoint{Address: address}
	if strings.Contains(address, "://") {
		var err error
		if endpoint, err = client.ParseEndpoint(address); err != nil {
			return nil, err
		}
	}
	dialling, cancel := context.WithTimeout(ctx, cfg.Timeout)
	defer cancel()
	socket, err := endpoint.Dial(dialling, cfg.TLS)
	if _, reached := errors.AsType[*client.HandshakeError](err); reached {
		return nil, fmt.Errorf("cannot connect to %s: %w", endpoint.Address, err)
	} else if errors.Is(err, syscall.EMFILE) {
		return nil, errors.New("out of file descriptors; raise the limit with ulimit -n, or use fewer clients")
	} else if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, fmt.Errorf("cannot reach %s (%w); check the address and that the broker is running", endpoint.Address, err)
	}
	return &conn{
		Conn:      socket,
		version:   cfg.Version,
		unwatch:   context.AfterFunc(ctx, func() { socket.Close() }),
		buf:       make([]byte, 0, min(max(burst, minReadBuffer), maxReadBuffer)),
		maxPacket: cfg.Payload + packetSlack,
		done:      make(chan struct{}),
	}, nil
}

// connect leaves a deadline running, for the rest of the caller's handshake.
func (c *conn) connect(cfg *Config, id string, persistent bool) error {
	if err := c.SetDeadline(time.Now().Add(cfg.Timeout)); err != nil {
		return err
	}
	connect := packet.Connect{
		Version: c.version, ClientID: id, CleanStart: !persistent, KeepAlive: keepAlive,
		Username: cfg.Username, Password: cfg.Password,
	}
	if persistent {
		connect.Props = connect.Props.AddInt(packet.SessionExpiry, sessionExpiry)
	}
	if err := c.request(&connect, packet.CONNACK, &c.connack); err != nil {
		return err
	}
	if c.connack.Code.Failed() {
		return fmt.Errorf("the broker refused the connection: %s", reason(c.connack.Code, c.connack.Props))
	}
	c.connack.Props = append(packet.Props(nil), c.connack.Props...)
	if most := c.connack.Props.Int(packet.MaximumQoS, 2); int(most) < cfg.QoS { // [MQTT-3.2.2-11]
		return fmt.Errorf("the broker supports no QoS above %d; use that", most)
	}
	c.pingEvery = time.Duration(c.connack.Props.Int(packet.ServerKeepAlive, keepAlive)) * time.Second / 2
	c.pingDue = time.Now().Add(c.pingEvery)
	return nil
}

func (c *conn) subscribe(filter string, qos int) error {
	subscribe := packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: packet.Options(qos)}}}
	var suback packet.Suback
	if err := c.request(&subscribe, packet.SUBACK, &suback); err != nil {
		return err
	}
	if code := suback.Codes[0]; code.Failed() {
		return fmt.Errorf("the broker refused a subscription to %s: %s", filter, reason(code, suback.Props))
	} else if int(code) != qos {
		return fmt.Errorf("the broker granted QoS %d, not %d; use that", byte(code), qos)
	}
	return nil
}

// request sends p and decodes the answer, which borrows from the buffer.
func (c *conn) request(p packet.Packet, want packet.Type, answer packet.Packet) error {
	err := c.write(p.Append(nil, c.version))
	for err == nil {
		var h packet.Header
		var body []byte
		switch h, body, err = c.next(); {
		case err != nil:
		case h.Size == 0:
			err = c.fill()
		case h.Type != want:
			err = c.other(h, body)
		default:
			if err = answer.Decode(h, body, c.version); err == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("waiting for %v: %w", want, explain(err))
}

// next returns the next packet in the buffer, or a Size of 0 if none is whole.
// The body is valid until fill is called.
func (c *conn) next() (packet.Header, []byte, error) {
	rest := c.buf[c.pos:]
	h, err := packet.ParseHeader(rest)
	switch {
	case h.Size > c.maxPacket:
		return packet.Header{}, nil, fmt.Errorf("the broker began a %v of %d bytes, more than was ever sent", h.Type, h.Size)
	case h.Size == 0 || h.Size > len(rest):
		return packet.Header{}, nil, err
	}
	c.pos += h.Size
	return h, rest[h.Len:h.Size], nil
}

// fill reads once. It is called when next has no whole packet left.
func (c *conn) fill() error {
	rest := c.buf[c.pos:]
	if len(rest) == cap(c.buf) {
		c.buf = make([]byte, 0, min(2*len(rest), c.maxPacket))
	}
	if c.pos > 0 || len(c.buf) == 0 {
		c.buf, c.pos = append(c.buf[:0], rest...), 0
	}
	n, err := c.Read(c.buf[len(c.buf):cap(c.buf)])
	c.buf = c.buf[:len(c.buf)+n]
	return err
}

func (c *conn) write(b []byte) error {
	if len(b) == 0 {
		return nil
	}
	_, err := c.Write(b)
	return err
}

// other handles a packet that the client was not waiting for.
func (c *conn) other(h packet.Header, body []byte) error {
	switch h.Type {
	case packet.PINGRESP:
		return nil
	case packet.DISCONNECT:
		var p packet.Disconnect
		if err := p.Decode(h, body, c.version); err != nil {
			return err
		}
		return fmt.Errorf("the broker disconnected it: %s", reason(p.Code, p.Props))
	}
	return fmt.Errorf("the broker sent an unexpected %v", h.Type)
}

// leave says goodbye. Its reader goes on until the broker closes the connection,
// which shows that the broker has seen all that came before.
func (c *conn) leave() {
	c.leaving.Store(true)
	if c.SetDeadline(time.Now().Add(closeWait)) != nil || c.write(new(packet.Disconnect).Append(nil, c.version)) != nil {
		c.close()
	}
}

func (c *conn) close() {
	c.unwatch()
	c.Close()
}

// explain rewords an error of the connection in terms of what the broker did.
func explain(err error) error {
	if bad, ok := errors.AsType[*packet.Error](err); ok {
		return fmt.Errorf("the broker sent a bad packet: %w", bad)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("the broker did not answer in time; see its log, or allow a longer time-out")
	}
	if _, ok := errors.AsType[*net.OpError](err); ok || errors.Is(err, io.EOF) {
		return errors.New("the broker closed the connection; see its log")
	}
	return err
}

func reason(code packet.Code, props packet.Props) string {
	if text, ok := props.Find(packet.ReasonString); ok {
		return fmt.Sprintf("%v, %q", code, text.Bytes)
	}
	return code.String()
}
