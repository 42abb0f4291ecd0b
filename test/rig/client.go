package rig

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Client is a bare MQTT connection, which does nothing that it is not told to.
// It has one caller at a time, and is closed when its test ends.
type Client struct {
	*net.TCPConn
	t       testing.TB
	version packet.Version
	in      *packet.Reader
	out     *bufio.Writer
}

// Clean returns an MQTT 5 CONNECT for a session that ends with its connection.
func Clean(id string) *packet.Connect {
	return &packet.Connect{Version: packet.V5, ClientID: id, CleanStart: true}
}

// Persistent returns an MQTT 5 CONNECT for a session that outlasts any test.
func Persistent(id string) *packet.Connect {
	return &packet.Connect{Version: packet.V5, ClientID: id, Props: packet.Props{}.AddInt(packet.SessionExpiry, 86400)}
}

// Dial opens a connection, and sends nothing.
func (b *Broker) Dial(version packet.Version) *Client {
	b.t.Helper()
	conn, err := net.DialTimeout("tcp", b.Address, Patience)
	Must(b.t, err)
	b.t.Cleanup(func() { conn.Close() })
	c := &Client{TCPConn: conn.(*net.TCPConn), t: b.t, version: version}
	c.in, c.out = packet.NewReader(patient{conn}, version), bufio.NewWriter(patient{conn})
	return c
}

// Connect opens a connection that the broker must accept.
func (b *Broker) Connect(hello *packet.Connect) *Client {
	b.t.Helper()
	c := b.Dial(hello.Version)
	c.Send(hello)
	if ack := Expect[*packet.Connack](c); ack.Code != packet.Success {
		b.t.Fatalf("%s was refused: %v", hello.ClientID, ack.Code)
	}
	return c
}

// patient gives each read and write its own deadline.
type patient struct{ net.Conn }

func (c patient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(Patience)) // the read reports a closed socket
	return c.Conn.Read(p)
}

func (c patient) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	return c.Conn.Write(p)
}

// queue buffers a packet. A failure shows at the next flush.
func (c *Client) queue(p packet.Packet) {
	_, _ = c.out.Write(p.Append(c.out.AvailableBuffer(), c.version))
}

// Send writes a packet.
func (c *Client) Send(p packet.Packet) {
	c.t.Helper()
	c.queue(p)
	Must(c.t, c.out.Flush())
}

// Next returns the next packet.
func (c *Client) Next() (packet.Packet, error) {
	if c.in.Buffered() == 0 {
		if err := c.out.Flush(); err != nil {
			return nil, err
		}
	}
	return c.in.Read()
}

func next[P packet.Packet](c *Client) (P, error) {
	got, err := c.Next()
	p, ok := got.(P)
	if err == nil && !ok {
		err = fmt.Errorf("got %T %+.40v, want %T", got, got, p)
	}
	return p, err
}

// Expect returns the next packet, which must be a P.
func Expect[P packet.Packet](c *Client) P {
	c.t.Helper()
	p, err := next[P](c)
	Must(c.t, err)
	return p
}

// ExpectEnd waits for the broker to close the connection without another packet.
func (c *Client) ExpectEnd() {
	c.t.Helper()
	if p, err := c.Next(); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("got %T and error %v, want the end of the connection", p, err)
	}
}

// ExpectDisconnect waits for the end of the connection, and in MQTT 5 its reason.
func (c *Client) ExpectDisconnect(code packet.Code) {
	c.t.Helper()
	if c.version == packet.V5 {
		if got := Expect[*packet.Disconnect](c).Code; got != code {
			c.t.Fatalf("disconnected with %v, want %v", got, code)
		}
	}
	c.ExpectEnd()
}

// Subscribe makes a subscription that the broker must grant.
func (c *Client) Subscribe(filter string, qos byte) *Client {
	c.t.Helper()
	c.Send(&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, Options: packet.Options(qos)}}})
	if codes := Expect[*packet.Suback](c).Codes; len(codes) != 1 || codes[0] != packet.Code(qos) {
		c.t.Fatalf("subscribing to %s at QoS %d got %v", filter, qos, codes)
	}
	return c
}

// Leave disconnects, and waits for the broker to close its end.
func (c *Client) Leave() {
	c.t.Helper()
	c.Send(&packet.Disconnect{})
	c.ExpectEnd()
	c.Close()
}

// window is the most that Publish leaves unacknowledged.
const window = 256

// Publish sends n messages of QoS 0 or 1, and returns once the broker has taken
// them all.
func (c *Client) Publish(n int, message func(i int) *packet.Publish) error {
	for sent := 0; sent < n; {
		unacked := 0
		for ; sent < n && unacked < window; sent++ {
			p := message(sent)
			if p.QoS > 0 {
				unacked++
				p.ID = uint16(unacked)
			}
			c.queue(p)
		}
		for ; unacked > 0; unacked-- {
			ack, err := next[*packet.Ack](c)
			if err == nil && ack.Code.Failed() {
				err = errors.New(ack.Code.String())
			}
			if err != nil {
				return fmt.Errorf("publishing message %d of %d: %w", sent-unacked, n, err)
			}
		}
	}
	c.queue(&packet.Ping{Type: packet.PINGREQ})
	_, err := next[*packet.Ping](c)
	return err
}

// Receive takes and acknowledges n messages of QoS 0 or 1, which must have the
// topics and payloads of those given, in order.
func (c *Client) Receive(n int, message func(i int) *packet.Publish) error {
	for i := range n {
		got, err := next[*packet.Publish](c)
		if err != nil {
			return fmt.Errorf("receiving message %d of %d: %w", i, n, err)
		}
		if want := message(i); !bytes.Equal(got.Topic, want.Topic) || !bytes.Equal(got.Payload, want.Payload) {
			return fmt.Errorf("message %d is %.40q on %s, want %.40q on %s", i, got.Payload, got.Topic, want.Payload, want.Topic)
		}
		if got.QoS > 0 {
			c.queue(&packet.Ack{Type: packet.PUBACK, ID: got.ID})
		}
	}
	return c.out.Flush()
}

// Numbered returns a series of messages whose payloads are "#0;", "#1;" and so
// on, padded to a size.
func Numbered(topic string, qos byte, size int) func(i int) *packet.Publish {
	name := []byte(topic)
	return func(i int) *packet.Publish {
		label := append(strconv.AppendInt(append(make([]byte, 0, size), '#'), int64(i), 10), ';')
		return &packet.Publish{Topic: name, QoS: qos, Payload: label[:max(size, len(label))]}
	}
}
