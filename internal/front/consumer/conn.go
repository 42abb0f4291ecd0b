package consumer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

const (
	defaultWindow = 256

	// maxBatch is the weight at which a batch of events is handed over, though more have
	// come. One batch is read ahead, and what is behind it waits in the session's queue.
	maxBatch = 128 << 10
)

// Hub is the broker that is connected to.
type Hub interface {
	Dial(auth.Peer) io.ReadWriteCloser
}

// Options say which session to connect, and how.
type Options struct {
	// Owner is shown to an operator in place of the client's address.
	Owner    string
	ClientID string
	// Persistent resumes the session, which never expires. In a cluster, only the node that
	// serves it can. Otherwise the session is clean, and ends with the connection.
	Persistent bool
	// Window is the most deliveries that may be unanswered. Zero means 256.
	Window uint16
	// Lifetime, unless nil, closes the connection when it ends.
	Lifetime context.Context
	// SkipEarly has a [Consumer] discard the messages of QoS 0 that come while a call awaits
	// its answer. It suits an owner that only samples them.
	SkipEarly bool
}

func (o Options) connect() *packet.Connect {
	props := packet.Props(nil).AddInt(packet.ReceiveMaximum, uint32(cmp.Or(o.Window, defaultWindow)))
	if o.Persistent {
		props = props.AddInt(packet.SessionExpiry, shard.NeverExpires)
	}
	return &packet.Connect{Version: packet.V5, ClientID: o.ClientID, CleanStart: !o.Persistent, Props: props}
}

// Conn is a connected session whose owner chooses the packet ids, and takes each step of
// QoS 2 itself. What it sends gathers until [Conn.Flush], and no send waits. So the owner
// bounds that, by [Conn.HasRoom] and [Conn.UnwrittenReplies]. It is safe for concurrent use.
type Conn struct {
	stream io.ReadWriteCloser
	out    *output
	events chan []Event

	lifetime context.Context
	alive    context.Context // its cause says why the connection ended
	cancel   context.CancelCauseFunc
	workers  sync.WaitGroup
}

// Open returns once the broker has accepted the session. The context bounds only that.
// The caller must close the connection, or leave.
func Open(ctx context.Context, hub Hub, opts Options) (*Conn, error) {
	c := &Conn{
		stream:   hub.Dial(auth.Peer{Remote: opts.Owner, Internal: true}),
		out:      newOutput(),
		events:   make(chan []Event),
		lifetime: opts.Lifetime,
	}
	if c.lifetime == nil {
		c.lifetime = context.Background()
	}
	c.alive, c.cancel = context.WithCancelCause(c.lifetime)
	c.workers.Go(c.read)
	c.workers.Go(func() { c.out.writeTo(c.stream, c.alive.Done()) })
	c.workers.Go(func() {
		<-c.alive.Done()
		c.stream.Close()
	})
	c.out.add(opts.connect())
	c.Flush()
	if _, err := c.next(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// read hands over events until the connection ends.
func (c *Conn) read() {
	defer close(c.events)
	in := packet.NewReader(c.stream, packet.V5)
	for {
		batch, end := readBatch(in)
		if len(batch) > 0 {
			select {
			case c.events <- batch:
			case <-c.alive.Done():
				return
			}
		}
		if end != nil {
			c.end(end)
			return
		}
	}
}

// readBatch returns the events that came together, and the end that followed them, if any.
// The acceptance of the connection comes alone.
func readBatch(in *packet.Reader) (batch []Event, end *Error) {
	for total := 0; total < maxBatch; {
		p, err := in.Read()
		if fault, ok := errors.AsType[*packet.Error](err); ok {
			return batch, &Error{Code: fault.Code, Reason: fault.Reason}
		}
		if err != nil {
			return batch, errHangup
		}
		e, end := eventOf(p)
		if end != nil {
			return batch, end
		}
		batch = append(batch, e)
		total += weight(e)
		if e.Kind == accepted || in.Buffered() == 0 {
			break
		}
	}
	return batch, nil
}

// Events yields what the broker does, in order. It is closed when the connection has ended,
// and [Conn.Err] then says why.
func (c *Conn) Events() <-chan []Event { return c.events }

func (c *Conn) next(ctx context.Context) ([]Event, error) {
	select {
	case events, open := <-c.events:
		if !open {
			return nil, c.Err()
		}
		return events, nil
	case <-c.alive.Done():
		return nil, c.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Publish sends a copy of a message, which MQTT must be able to carry, under its own packet
// id. Unless it is of QoS 0, it will be [Answered].
func (c *Conn) Publish(p *packet.Publish) { c.out.add(p) }

// Release lets the broker forget the packet id of a message that was published at QoS 2.
func (c *Conn) Release(id uint16) { c.out.addReply(packet.Ack{Type: packet.PUBREL, ID: id}) }

// Acknowledge takes a delivery at a QoS. At 2 it will be [Released]. At 1 it is done with,
// even if it was delivered at 2.
func (c *Conn) Acknowledge(id uint16, qos byte) {
	switch qos {
	case 1:
		c.out.addReply(packet.Ack{Type: packet.PUBACK, ID: id})
	case 2:
		c.out.addReply(packet.Ack{Type: packet.PUBREC, ID: id})
	}
}

// Refuse answers a delivery that cannot be taken. From a stored queue it is set aside as a
// dead letter, which shows the detail to an operator. One of QoS 0 is simply gone.
func (c *Conn) Refuse(id uint16, qos byte, reason shard.Reason, detail string) {
	if qos > 0 {
		c.out.addReply(*delivery.Refusal(qos, id, reason, asText(detail)))
	}
}

// Complete lets the broker use again the packet id of a delivery that it has [Released].
func (c *Conn) Complete(id uint16) { c.out.addReply(packet.Ack{Type: packet.PUBCOMP, ID: id}) }

// Flush starts to write what has gathered.
func (c *Conn) Flush() { c.out.flush() }

// HasRoom reports whether another message may be published.
func (c *Conn) HasRoom() bool {
	bytes, _ := c.out.backlog()
	return bytes < maxUnwritten
}

// RoomMade yields when [Conn.HasRoom] may have become true.
func (c *Conn) RoomMade() <-chan struct{} { return c.out.taken }

// UnwrittenReplies returns how many replies wait for the broker to read on.
func (c *Conn) UnwrittenReplies() int {
	_, replies := c.out.backlog()
	return replies
}

// Leave ends the connection in order. It returns nil once the broker has dealt with all
// that was sent. A failure, unless empty, is held against the deliveries that are
// unanswered, which is how the broker finds one that can never be taken. lost is the number
// of messages of QoS 0 that came meanwhile. The connection is closed in any case.
func (c *Conn) Leave(ctx context.Context, failure string) (lost int, err error) {
	defer c.Close()
	if err := c.Err(); err != nil {
		return 0, err
	}
	var goodbye packet.Disconnect
	if failure != "" {
		goodbye.Code = packet.UnspecifiedError
		goodbye.Props = goodbye.Props.AddString(packet.ReasonString, asText(failure))
	}
	c.out.add(&goodbye)
	c.Flush()
	for {
		events, err := c.next(ctx)
		if errors.Is(err, errHangup) {
			c.workers.Wait()
			return lost, nil
		}
		if err != nil {
			return lost, err
		}
		for _, e := range events {
			if e.Kind == Delivered && e.Message.QoS == 0 {
				lost++
			}
		}
	}
}

// Err says why the connection has ended, or is nil.
func (c *Conn) Err() error {
	cause := context.Cause(c.alive)
	if cause == nil {
		return nil
	}
	if end, ok := errors.AsType[*Error](cause); ok {
		return end
	}
	return errClosed // with its lifetime
}

func (c *Conn) end(why *Error) {
	if c.lifetime.Err() != nil { // the goodbye of a broker that is closing can overtake that news
		why = errClosed
	}
	c.cancel(why)
}

// Close ends the connection at once, and may lose what has not been written. It does not
// wait for the connection's goroutines, which storage that is stuck can hold up.
func (c *Conn) Close() { c.end(errClosed) }
