package conformance

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// client is one connection. It does nothing unless the script says so: it
// neither reads, acknowledges nor pings. Any surprise ends the script.
//
// A server may order its deliveries and its replies as it likes, so a script
// sees them as two streams.
type client struct {
	w       *world
	name    string
	socket  socket
	node    *node // that it dialled, in a cluster
	version packet.Version
	audit   audit
	connack *packet.Connack
	lastID  uint16

	unread     []byte
	deliveries []msg
	replies    []packet.Packet
}

func (c *client) fatalf(format string, args ...any) {
	c.w.Helper()
	c.w.Fatalf("client %.40q: %s", c.name, fmt.Sprintf(format, args...))
}

func (c *client) write(b string) {
	_ = c.socket.SetWriteDeadline(time.Now().Add(patience)) // if it is closed, Write says so
	if _, err := c.socket.Write([]byte(b)); err != nil {
		c.w.Helper()
		c.fatalf("write: %v", err)
	}
}

func (c *client) encode(packets ...packet.Packet) string {
	var b []byte
	for _, p := range packets {
		if hello, ok := p.(*packet.Connect); ok {
			c.version = hello.Version
		}
		c.audit.sent(p)
		b = p.Append(b, c.version)
	}
	return string(b)
}

// send sends packets in one write.
func (c *client) send(packets ...packet.Packet) { c.write(c.encode(packets...)) }

// pour writes in the background, for as long as the broker makes it wait. The
// channel is closed when it is done or the connection is.
func (c *client) pour(b string) <-chan struct{} {
	done := make(chan struct{})
	c.w.must(c.socket.SetWriteDeadline(time.Time{}))
	c.w.background.Go(func() {
		defer close(done)
		_, _ = c.socket.Write([]byte(b)) // the script learns of a loss by reading
	})
	return done
}

// readRaw returns the bytes of the next packet.
func (c *client) readRaw(wait time.Duration) (packet.Header, []byte, error) {
	for {
		h, err := packet.ParseHeader(c.unread)
		c.w.must(err)
		if h.Size > 0 && h.Size <= len(c.unread) {
			b := c.unread[:h.Size]
			c.unread = c.unread[h.Size:]
			return h, b, nil
		}
		c.unread = slices.Grow(c.unread, max(512, h.Size))
		_ = c.socket.SetReadDeadline(time.Now().Add(wait)) // if it is closed, Read says so
		n, err := c.socket.Read(c.unread[len(c.unread):cap(c.unread)])
		if c.unread = c.unread[:len(c.unread)+n]; err != nil {
			return h, nil, err
		}
	}
}

// read adds the next packet to its stream.
func (c *client) read(wait time.Duration) error {
	h, b, err := c.readRaw(wait)
	if err != nil {
		return err
	}
	p, err := packet.Decode(h, b[h.Len:], c.version)
	if err == nil {
		err = c.audit.received(h, p)
	}
	if err != nil {
		c.fatalf("the broker sent a bad %v (% .40x): %v", h.Type, b, err)
	}
	if pub, ok := p.(*packet.Publish); ok {
		c.deliveries = append(c.deliveries, c.audit.resolve(pub))
	} else {
		c.replies = append(c.replies, p)
	}
	return nil
}

func (c *client) pending() string {
	s := fmt.Sprint(c.deliveries[:min(len(c.deliveries), 5)])
	for _, p := range c.replies[:min(len(c.replies), 5)] {
		s += fmt.Sprintf(" %T%+v", p, p)
	}
	return s
}

// delivery returns the next PUBLISH.
func (c *client) delivery() msg {
	for len(c.deliveries) == 0 {
		if err := c.read(patience); err != nil {
			c.w.Helper()
			c.fatalf("waiting for a PUBLISH: %v; unread: %s", err, c.pending())
		}
	}
	m := c.deliveries[0]
	c.deliveries = c.deliveries[1:]
	return m
}

// reply returns the next packet that is not a PUBLISH, which must be a P.
func reply[P packet.Packet](c *client) P {
	var p P
	for len(c.replies) == 0 {
		if err := c.read(patience); err != nil {
			c.w.Helper()
			c.fatalf("waiting for a %T: %v; unread: %s", p, err, c.pending())
		}
	}
	p, ok := c.replies[0].(P)
	if !ok {
		c.w.Helper()
		c.fatalf("want a %T; unread: %s", p, c.pending())
	}
	c.replies = c.replies[1:]
	return p
}

// gather reads all that the broker sends unprompted, and reports whether the
// connection is still open. On real time it only reads up to a round trip.
func (c *client) gather() (open bool) {
	if c.w.setup.driver != "" {
		// A write to a closed socket may fail, and reading will show it.
		_, _ = c.socket.Write([]byte(c.encode(pingreq)))
	}
	for {
		wait := 300 * time.Millisecond
		if c.w.setup.driver != "" {
			wait = patience
		}
		if err := c.read(wait); err != nil {
			return errors.Is(err, os.ErrDeadlineExceeded)
		}
		if last := len(c.replies) - 1; c.w.setup.driver != "" && last >= 0 {
			if _, ok := c.replies[last].(*packet.Ping); ok {
				c.replies = c.replies[:last]
				return true
			}
		}
	}
}

// quiet checks that the connection is open, and that nothing more arrives.
func (c *client) quiet() {
	c.w.Helper()
	if open := c.gather(); !open || len(c.deliveries)+len(c.replies) > 0 {
		c.fatalf("want silence on an open connection; open: %v, unread: %s", open, c.pending())
	}
}

// closed checks that the broker closes the connection with no further reply.
func (c *client) closed() {
	c.w.Helper()
	var err error
	for err == nil {
		err = c.read(patience)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) || len(c.replies) > 0 {
		c.fatalf("want the end of the connection, got: %v; unread: %s", err, c.pending())
	}
	c.socket.Close()
}

// disconnected checks that the broker closes the connection, in MQTT 5 with a
// reason code. It returns the properties that came with that.
func (c *client) disconnected(code packet.Code) (props packet.Props) {
	c.w.Helper()
	if c.version == packet.V5 {
		p := reply[*packet.Disconnect](c)
		if props = p.Props; p.Code != code {
			c.fatalf("DISCONNECT says %v %q, want %v", p.Code, p.Props, code)
		}
	}
	c.closed()
	return props
}

func (c *client) accepted(sessionPresent bool) {
	c.w.Helper()
	c.connack = reply[*packet.Connack](c)
	if c.connack.Code != packet.Success || c.connack.SessionPresent != sessionPresent {
		c.fatalf("CONNACK is %+v, want success with Session Present %v", c.connack, sessionPresent)
	}
}

func (c *client) refused(code packet.Code) {
	c.w.Helper()
	if c.connack = reply[*packet.Connack](c); c.connack.Code != code {
		c.fatalf("CONNACK says %v %q, want %v", c.connack.Code, c.connack.Props, code)
	}
	c.closed()
}

// leave sends DISCONNECT, and waits until the broker has closed the connection.
func (c *client) leave() {
	c.w.Helper()
	c.send(new(packet.Disconnect))
	c.closed()
}

// drop ends the connection without DISCONNECT, and waits until the broker knows.
func (c *client) drop() {
	c.w.must(c.socket.CloseWrite())
	drain(c.socket)
}

var pingreq = &packet.Ping{Type: packet.PINGREQ}

func (c *client) ping() {
	c.w.Helper()
	c.send(pingreq)
	reply[*packet.Ping](c)
}

// nextID returns a packet id. They start high, clear of those that scripts
// choose, and so that a broker that dropped the high byte would show it.
func (c *client) nextID() uint16 {
	c.lastID = c.lastID%60_000 + 1
	return 1000 + c.lastID
}

func subscription(filter string, how packet.Options) packet.Subscription {
	return packet.Subscription{Filter: filter, Options: how}
}

// request sends a SUBSCRIBE and returns its SUBACK.
func (c *client) request(props packet.Props, subs ...packet.Subscription) *packet.Suback {
	c.w.Helper()
	id := c.nextID()
	c.send(&packet.Subscribe{ID: id, Props: props, Subscriptions: subs})
	return c.suback(packet.SUBACK, id)
}

func (c *client) suback(kind packet.Type, id uint16) *packet.Suback {
	c.w.Helper()
	p := reply[*packet.Suback](c)
	if p.Type != kind || p.ID != id {
		c.fatalf("got %v %d, want %v %d", p.Type, p.ID, kind, id)
	}
	return p
}

func (c *client) answered(p *packet.Suback, want ...packet.Code) {
	c.w.Helper()
	if p.Type == packet.UNSUBACK && c.version != packet.V5 {
		want = nil
	}
	if !slices.Equal(p.Codes, want) {
		c.fatalf("%v says %v, want %v", p.Type, p.Codes, want)
	}
}

// subscribe checks that the QoS is granted. It takes a subscription identifier.
func (c *client) subscribe(filter string, how packet.Options, id ...uint32) {
	c.w.Helper()
	c.answered(c.request(identifiers(id...), subscription(filter, how)), packet.Code(how.QoS()))
}

func (c *client) unsubscribe(filters ...string) *packet.Suback {
	c.w.Helper()
	id := c.nextID()
	c.send(&packet.Unsubscribe{ID: id, Filters: filters})
	return c.suback(packet.UNSUBACK, id)
}

// sync returns once the broker has stored the effect of all that the client has
// sent. Acknowledgements have no reply of their own to wait for.
func (c *client) sync() {
	c.w.Helper()
	c.unsubscribe("never/subscribed")
}
