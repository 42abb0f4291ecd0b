package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// The number of messages in flight when the caller names none.
const (
	windowV5 = 1024
	// An MQTT 3.x broker cannot announce its limit. This is Mosquitto's.
	windowV3 = 20
)

// Publication is a series of messages that differ only in their payloads.
type Publication struct {
	Message packet.Publish // without ID and Payload
	// Payloads hands each slice over. It runs on its own goroutine, which
	// outlives Publish for as long as it is blocked. A series that is cut
	// short must end with an error, or it counts as complete.
	Payloads iter.Seq2[[]byte, error]
	// Window is the most messages in flight, or 0 for a default. The broker's
	// Receive Maximum lowers it.
	Window int
}

// Publish connects, sends the series in order and disconnects. It returns nil
// only if the broker acknowledged every message with success or, at QoS 0,
// answered a ping sent after the last. Any other end of an accepted connection
// is an error that says how far it got. It never reconnects.
func Publish(ctx context.Context, opts Options, pub Publication) error {
	c, err := dial(ctx, opts)
	if err != nil {
		return err
	}
	defer c.close(packet.Success)

	p := publisher{conn: c, message: pub.Message, inflight: map[uint16]flight{}}
	if err := p.checkSupport(); err != nil {
		return err
	}
	p.window = cmp.Or(pub.Window, windowV3)
	if opts.Connect.Version == packet.V5 {
		// [MQTT-3.3.4-7]
		p.window = min(cmp.Or(pub.Window, windowV5), int(c.connack.Props.Int(packet.ReceiveMaximum, math.MaxUint16)))
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = p.run(ctx, pump(ctx, pub.Payloads))
	switch {
	case err == nil:
		return nil
	case p.message.QoS == 0:
		return fmt.Errorf("%w; %d sent at QoS 0, which has no acknowledgements", err, p.sent)
	default:
		return fmt.Errorf("%w; %d acknowledged of %d sent", err, p.acknowledged, p.sent)
	}
}

type payload struct {
	bytes []byte
	err   error
}

func pump(ctx context.Context, payloads iter.Seq2[[]byte, error]) <-chan payload {
	out := make(chan payload, readAhead)
	go func() {
		for bytes, err := range payloads {
			select {
			case out <- payload{bytes, err}:
			case <-ctx.Done():
				return
			}
		}
		close(out)
	}()
	return out
}

// A flight is the exchange that occupies a packet id.
type flight struct {
	number int // of the message, from 1; 0 while the id is being cleared
	awaits packet.Type
}

type publisher struct {
	conn    *conn
	message packet.Publish
	window  int

	// The ids in use are 1 to ids. Each is in inflight or in free.
	ids      int
	inflight map[uint16]flight
	free     []uint16

	sent, acknowledged int
	pongs              int
	failure            error // stops the sending; what is in flight still lands
}

// checkSupport spares the broker what it said it cannot take [MQTT-3.2.2-11]
// [MQTT-3.2.2-14].
func (p *publisher) checkSupport() error {
	props := p.conn.connack.Props
	if limit := props.Int(packet.MaximumQoS, 2); uint32(p.message.QoS) > limit {
		return fmt.Errorf("the broker takes at most QoS %d; lower the QoS", limit)
	}
	if p.message.Retain && props.Int(packet.RetainAvailable, 1) == 0 {
		return errors.New("the broker keeps no retained messages; publish without retain")
	}
	return nil
}

func (p *publisher) run(ctx context.Context, payloads <-chan payload) error {
	var held *payload // taken from payloads, and waiting for an id
	lastPing := 0
	for {
		if held != nil && p.failure == nil && p.trySend(held.bytes) {
			held = nil
		}
		next := payloads
		if held != nil || p.failure != nil {
			next = nil
		}
		if (payloads == nil || p.failure != nil) && len(p.inflight) == 0 {
			if p.message.QoS == 0 && lastPing == 0 {
				lastPing = p.conn.ping()
			}
			if p.pongs >= lastPing {
				return p.failure
			}
		}
		if len(next) == 0 && len(p.conn.incoming) == 0 {
			p.conn.flush()
		}

		select {
		case item, ok := <-next:
			switch {
			case !ok:
				payloads = nil
			case item.err != nil:
				p.failure = item.err
			default:
				held = &item
			}
		case in, ok := <-p.conn.incoming:
			if !ok {
				return cmp.Or(p.failure, fmt.Errorf("connection lost: %w", p.conn.err))
			}
			p.receive(in)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// trySend reports false if the message has to wait for a packet id.
func (p *publisher) trySend(bytes []byte) bool {
	m := p.message
	m.Payload = bytes
	limit := min(packet.MaxRemaining, p.conn.connack.Props.Int(packet.MaximumPacketSize, packet.MaxRemaining))
	if size := m.Size(p.conn.opts.Connect.Version); size > int(limit) { // [MQTT-3.2.2-15]
		p.failure = fmt.Errorf("message %d makes a packet of %d bytes and the broker takes at most %d", p.sent+1, size, limit)
		return false
	}
	if m.QoS > 0 {
		if len(p.free) == 0 && p.ids < p.window {
			p.addID()
		}
		if len(p.free) == 0 {
			return false
		}
		m.ID, p.free = p.free[0], p.free[1:]
		awaits := packet.PUBACK
		if m.QoS == 2 {
			awaits = packet.PUBREC
		}
		p.inflight[m.ID] = flight{p.sent + 1, awaits}
	}
	p.sent++
	p.conn.queue(&m)
	return true
}

// addID brings one more packet id into use. In a resumed session an earlier
// process may have left it in the middle of a QoS 2 exchange, and the broker
// would acknowledge our message as a duplicate and drop it [MQTT-4.3.3-10]. So
// the id is released first.
func (p *publisher) addID() {
	p.ids++
	id := uint16(p.ids)
	if !p.conn.connack.SessionPresent {
		p.free = append(p.free, id)
		return
	}
	p.inflight[id] = flight{awaits: packet.PUBCOMP}
	p.conn.queue(&packet.Ack{Type: packet.PUBREL, ID: id})
}

// receive leaves deliveries unacknowledged, for the session's next subscriber.
func (p *publisher) receive(in packet.Packet) {
	switch in := in.(type) {
	case *packet.Ping:
		p.pongs++
	case *packet.Ack:
		f, ok := p.inflight[in.ID]
		switch {
		case !ok || in.Type != f.awaits:
			return
		case f.number == 0: // cleared, whether or not the broker knew the id
		case in.Code.Failed():
			p.failure = cmp.Or(p.failure, fmt.Errorf("the broker refused message %d: %s", f.number, reason(in.Code, in.Props)))
		case in.Type == packet.PUBREC:
			p.inflight[in.ID] = flight{f.number, packet.PUBCOMP}
			p.conn.queue(&packet.Ack{Type: packet.PUBREL, ID: in.ID})
			return
		default:
			p.acknowledged++
		}
		delete(p.inflight, in.ID)
		p.free = append(p.free, in.ID)
	}
}
