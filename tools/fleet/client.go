package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

const (
	version     = packet.V311
	payloadSize = 64
	maxClients  = 1 << 24 // each has an address in 10.0.0.0/8, as a name only

	// keepAlive is in seconds, and so long that a run needs no pings.
	keepAlive = 1800

	connectTimeout = 30 * time.Second
	retryAfter     = time.Second
)

// client has at most one message unacknowledged. Its messages are numbered from 1.
type client struct {
	conn                  *conn // nil between two tries
	sent, acked, received uint16
	node                  uint8
	welcomed              bool // on this connection
	hasSession            bool
	subscribed            bool
}

// counts are over all clients. What is owed to them ends a stage.
type counts struct {
	unwelcomed, unsubscribed, unacked, undelivered int // owed

	delivered, repeated int
	retries             int // after a refusal, a time-out or a disconnection
}

func (c counts) owed() int { return c.unwelcomed + c.unsubscribed + c.unacked + c.undelivered }

// fleet is every client. It has one caller.
type fleet struct {
	counts
	driver  *driver
	clients []client
	order   []int32 // in which they act
	fault   error   // the first

	subscribes  bool // each client is to have its subscription
	resubscribe bool

	// Both are in order of time, since each wait has one length.
	attempts deque.Deque[attempt]
	resting  deque.Deque[rest]
	began    time.Time

	out, name, payload []byte
}

type attempt struct {
	conn  *conn
	until time.Duration
}

type rest struct {
	client int32
	until  time.Duration
}

func newFleet(hubs []*hub.Hub, o options) *fleet {
	f := &fleet{driver: newDriver(hubs), clients: make([]client, o.clients), resubscribe: o.resubscribe, began: time.Now()}
	for i := range f.clients {
		f.clients[i].node = uint8(i % len(hubs))
		f.order = append(f.order, int32(i))
	}
	return f
}

func (f *fleet) fail(i int32, format string, args ...any) {
	if f.fault == nil {
		f.fault = fmt.Errorf("client %d: %s", i, fmt.Sprintf(format, args...))
	}
}

// addressee returns whom a client publishes to. Half of the messages of a reconnection find that one away.
func (f *fleet) addressee(i int32) int32 {
	n := int32(len(f.clients))
	return (i + n/2) % n
}

// topic and message borrow what they return until their next call.
func (f *fleet) topic(addressee int32) []byte {
	f.name = append(strconv.AppendInt(append(f.name[:0], "devices/"...), int64(addressee), 10), "/in"...)
	return f.name
}

func (f *fleet) message(addressee int32, number uint16) []byte {
	f.payload = f.payload[:0]
	for len(f.payload) < payloadSize {
		f.payload = binary.BigEndian.AppendUint64(f.payload, uint64(addressee)<<32|uint64(number)<<16|uint64(len(f.payload)))
	}
	return f.payload
}

// connect starts a client that has no connection, and is not waiting to try again.
func (f *fleet) connect(i int32) {
	f.unwelcomed++
	f.dial(i)
}

func (f *fleet) dial(i int32) {
	c := &f.clients[i]
	remote := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 50000)
	c.conn = f.driver.dial(i, int32(c.node), remote.String())
	hello := packet.Connect{Version: version, ClientID: "device-" + strconv.Itoa(int(i)), KeepAlive: keepAlive}
	f.out = hello.Append(f.out[:0], version)
	c.conn.write(f.out)
	f.attempts.PushBack(attempt{conn: c.conn, until: time.Since(f.began) + connectTimeout})
}

// cut ends the connection of a client that has been welcomed, with no DISCONNECT.
func (f *fleet) cut(i int32) {
	c := &f.clients[i]
	c.conn.hangUp()
	c.conn, c.welcomed = nil, false
}

// lose ends a connection that has failed, and has its client try again.
func (f *fleet) lose(lost *conn) {
	if f.clients[lost.client].welcomed {
		f.unwelcomed++
	}
	f.cut(lost.client)
	f.retries++
	f.resting.PushBack(rest{client: lost.client, until: time.Since(f.began) + retryAfter})
}

// tick gives up the tries that have taken too long, and starts those that are due.
func (f *fleet) tick() {
	now := time.Since(f.began)
	for f.attempts.Len() > 0 {
		a := *f.attempts.At(0)
		pending := a.conn.session != nil && !f.clients[a.conn.client].welcomed
		if pending && now < a.until {
			break
		}
		f.attempts.PopFront()
		if pending {
			f.lose(a.conn)
		}
	}
	for f.resting.Len() > 0 && f.resting.At(0).until <= now {
		f.dial(f.resting.PopFront().client)
	}
}

// subscribe has a client that has no subscription make it, now or once it is welcomed.
func (f *fleet) subscribe(i int32) {
	f.subscribes = true
	f.unsubscribed++
	if f.clients[i].welcomed {
		f.sendSubscribe(i)
	}
}

func (f *fleet) sendSubscribe(i int32) {
	const id = 1<<16 - 1 // no message has that number
	p := packet.Subscribe{ID: id, Subscriptions: []packet.Subscription{{Filter: string(f.topic(i)), Options: 1}}}
	f.out = p.Append(f.out[:0], version)
	f.clients[i].conn.write(f.out)
}

// publish has a client send its next message, now or once it is welcomed.
func (f *fleet) publish(i int32) {
	f.clients[i].sent++
	f.unacked++
	f.undelivered++
	if f.clients[i].welcomed {
		f.sendMessage(i)
	}
}

func (f *fleet) sendMessage(i int32) {
	c, to := &f.clients[i], f.addressee(i)
	p := packet.Publish{QoS: 1, ID: c.sent, Topic: f.topic(to), Payload: f.message(to, c.sent)}
	f.out = p.Append(f.out[:0], version)
	c.conn.write(f.out)
}

// read handles some whole packets from a broker.
func (f *fleet) read(from *conn, packets []byte) {
	for len(packets) > 0 && from.session != nil {
		h, err := packet.ParseHeader(packets)
		if err != nil || h.Size == 0 || h.Size > len(packets) {
			f.fail(from.client, "was sent %x, which is no packet", packets)
			return
		}
		if err := f.handle(from, h, packets[h.Len:h.Size]); err != nil {
			f.fail(from.client, "%v", err)
		}
		packets = packets[h.Size:]
	}
}

func (f *fleet) handle(from *conn, h packet.Header, body []byte) error {
	if welcomed := f.clients[from.client].welcomed; welcomed == (h.Type == packet.CONNACK) {
		return fmt.Errorf("was sent %v out of turn", h.Type)
	}
	switch h.Type {
	case packet.CONNACK:
		return f.onConnack(from, h, body)
	case packet.SUBACK:
		return f.onSuback(from.client, h, body)
	case packet.PUBACK:
		return f.onPuback(from.client, h, body)
	case packet.PUBLISH:
		return f.onPublish(from, h, body)
	}
	return fmt.Errorf("was sent %v", h.Type)
}

func (f *fleet) onConnack(from *conn, h packet.Header, body []byte) error {
	var ack packet.Connack
	if err := ack.Decode(h, body, version); err != nil {
		return err
	}
	c := &f.clients[from.client]
	if ack.Code.Failed() {
		f.lose(from)
		return nil
	}
	if c.hasSession && !ack.SessionPresent {
		return errSessionLost
	}
	c.welcomed, c.hasSession = true, true
	f.unwelcomed--
	if c.subscribed && f.resubscribe {
		c.subscribed = false
		f.unsubscribed++
	}
	if f.subscribes && !c.subscribed {
		f.sendSubscribe(from.client)
	}
	if c.acked < c.sent {
		f.sendMessage(from.client)
	}
	return nil
}

var errSessionLost = errors.New("its session is lost")

func (f *fleet) onSuback(i int32, h packet.Header, body []byte) error {
	var ack packet.Suback
	if err := ack.Decode(h, body, version); err != nil {
		return err
	}
	if f.clients[i].subscribed || len(ack.Codes) != 1 || ack.Codes[0] != 1 {
		return fmt.Errorf("was sent a SUBACK of %v", ack.Codes)
	}
	f.clients[i].subscribed = true
	f.unsubscribed--
	return nil
}

func (f *fleet) onPuback(i int32, h packet.Header, body []byte) error {
	var ack packet.Ack
	if err := ack.Decode(h, body, version); err != nil {
		return err
	}
	c := &f.clients[i]
	if ack.ID != c.sent || c.acked == c.sent {
		return fmt.Errorf("was sent a PUBACK for %d, which is not in flight", ack.ID)
	}
	c.acked++
	f.unacked--
	return nil
}

func (f *fleet) onPublish(from *conn, h packet.Header, body []byte) error {
	var p packet.Publish
	if err := p.Decode(h, body, version); err != nil {
		return err
	}
	if err := f.receive(from.client, &p); err != nil {
		return err
	}
	ack := packet.Ack{Type: packet.PUBACK, ID: p.ID}
	f.out = ack.Append(f.out[:0], version)
	from.write(f.out)
	return nil
}

// receive accepts only a client's next message, or one that it has had, as QoS 1 allows.
func (f *fleet) receive(i int32, p *packet.Publish) error {
	c := &f.clients[i]
	var number uint16
	if len(p.Payload) == payloadSize {
		number = binary.BigEndian.Uint16(p.Payload[4:])
	}
	switch {
	case number == 0 || p.QoS != 1 || !bytes.Equal(p.Topic, f.topic(i)) || !bytes.Equal(p.Payload, f.message(i, number)):
		return fmt.Errorf("was sent a message that is not its own, or is damaged: %q, %x", p.Topic, p.Payload)
	case number > c.received+1:
		return fmt.Errorf("was sent message %d after %d", number, c.received)
	case number <= c.received:
		f.repeated++
	default:
		c.received++
		f.delivered++
		f.undelivered--
	}
	return nil
}

// audit checks that each client has had all that was published to it.
func (f *fleet) audit() error {
	for i, c := range f.clients {
		to := f.addressee(int32(i))
		if got := f.clients[to].received; got != c.sent {
			return fmt.Errorf("client %d has %d of the %d messages that were published to it", to, got, c.sent)
		}
	}
	return nil
}
