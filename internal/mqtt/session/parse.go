package session

import (
	"errors"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/buffers"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
)

// maxConnectSize leaves room for every field of a CONNECT at its longest.
const maxConnectSize = 512 << 10

// completeKept handles a half-read packet that data completes, and returns the rest of
// data, which can then be parsed where it is.
func (c *Conn) completeKept(t *turn.Turn, data []byte) []byte {
	if len(c.in.buf) == 0 || c.in.stalled {
		return data
	}
	h, _ := packet.ParseHeader(c.in.buf) // consume reports a bad one
	lacking := h.Size - len(c.in.buf)
	if lacking <= 0 || lacking >= len(data) {
		return data
	}
	c.in.keep(data[:lacking])
	c.consumeKept(t)
	return data[lacking:]
}

func (c *Conn) consumeKept(t *turn.Turn) {
	if len(c.in.buf) == 0 {
		return
	}
	buf := c.in.buf
	switch n := c.consume(t, buf); {
	case n == 0:
	case n == len(buf):
		c.in.buf = nil
		buffers.Put(buf)
	case cap(buf) > 2*ReadSize:
		c.in.buf = append(buffers.Get(len(buf)-n), buf[n:]...)
		buffers.Put(buf)
	default:
		c.in.buf = buf[:copy(buf, buf[n:])]
	}
}

// consume handles the whole packets at the start of data, as far as the
// connection can go, and returns the number of bytes that it is done with.
func (c *Conn) consume(t *turn.Turn, data []byte) int {
	c.in.stalled, c.in.clogged = false, c.out.Clogged()
	wantedAt := c.in.takeWanted()
	for rest := data; c.phase < closing; {
		if c.phase == attaching || c.phase == greeting && c.ticket.waits() || c.login.pending() || c.journal.then != nil && !c.mayOvertake(rest) {
			c.in.stalled = len(rest) > 0
			return len(data) - len(rest)
		}
		h, err := packet.ParseHeader(rest)
		if err == nil && h.Size > 0 && (c.phase == greeting || h.Size > int(c.server.limits.MaxPacketSize)) {
			err = c.screen(h, rest[h.Len:])
		}
		switch {
		case err != nil:
		case h.Size == 0:
			return len(data) - len(rest)
		case c.in.reserved() == 0 && c.mustWait(t, h.Type):
			c.in.stalled = true
			return len(data) - len(rest)
		case h.Size > len(rest):
			c.in.expect(t, c.server, h.Size, wantedAt)
			return len(data) - len(rest)
		default:
			body := rest[h.Len:h.Size]
			err = c.handle(t, h, body)
			if err != nil && errors.Is(err, errPending) {
				c.in.stalled = true
				return len(data) - len(rest)
			}
			rest = rest[h.Size:]
			if err == nil && h.Type == packet.PUBLISH && h.Flags == 0 && len(rest) > 0 {
				rest = rest[c.publisher.forwardRun(t, h, body, rest):]
			}
			t.Counts.Add(tally.PacketsReceived, 1)
			c.in.unreserve(&c.server.input)
		}
		if err != nil {
			c.fail(t, err)
		}
	}
	return len(data)
}

// mayOvertake reports whether the next packet may be handled while the one before
// it waits for its commit. A PINGREQ may, or slow storage would look like a dead link.
func (c *Conn) mayOvertake(next []byte) bool {
	return c.phase == serving && len(next) > 0 && packet.Type(next[0]>>4) == packet.PINGREQ
}

// screen refuses a packet by its header, before the rest is read.
func (c *Conn) screen(h packet.Header, start []byte) error {
	limit := int(c.server.limits.MaxPacketSize)
	if c.phase == greeting {
		if h.Type != packet.CONNECT { // [MQTT-3.1.0-1]
			return packet.Errorf(packet.ProtocolError, "first packet is %v, not CONNECT", h.Type)
		}
		c.peer.Version = packet.ConnectVersion(start)
		limit = min(limit, maxConnectSize)
	}
	if h.Size > limit {
		return packet.Errorf(packet.PacketTooLarge, "%v of %d bytes is over the limit of %d", h.Type, h.Size, limit)
	}
	return nil
}

// mustWait reports whether a packet has to stay unread for now.
func (c *Conn) mustWait(t *turn.Turn, kind packet.Type) bool {
	p := &c.publisher
	switch {
	case c.in.clogged:
		return true
	case c.journal.Full():
		return !c.mayPassDraft(t, kind)
	case !p.holding():
		return false
	case kind == packet.PUBLISH:
		return p.overBudget()
	case kind == packet.PUBACK, kind == packet.PUBREC, kind == packet.PUBCOMP, kind == packet.PINGREQ:
		return false
	case kind == packet.PUBREL && p.slowed:
		return false
	}
	// The rest may depend on the publishes before them. They wait for a commit,
	// but not for a full queue, which might be the client's own.
	return !p.blocked()
}

// mayPassDraft reports whether a packet may be read although the draft is full. A
// PUBLISH is then held, and an acknowledgement adds at most a few bytes for each
// delivery in flight.
func (c *Conn) mayPassDraft(t *turn.Turn, kind packet.Type) bool {
	j := &c.journal
	switch {
	case j.committing == nil || t.Now <= j.since.Add(slowCommit):
		return false
	case kind == packet.PUBLISH:
		return !c.publisher.overBudget() && len(j.next.replies) < 2*delivery.MaxProposal
	}
	return kind == packet.PINGREQ || kind == packet.PUBACK || kind == packet.PUBCOMP
}

// drained reports whether all that the peer sent before it hung up has been
// handled, or could only be after a wait for others.
func (c *Conn) drained() bool {
	p := &c.publisher
	if c.phase == greeting && c.in.stalled && c.login != nil && c.login.asked || p.meter != nil && p.holding() && !p.blocked() {
		return false
	}
	return c.phase != attaching && c.phase != opening && !c.ticket.waits() && (!c.in.stalled || c.journal.idle())
}

// pace reads from the transport only while the connection can use more.
func (c *Conn) pace(t *turn.Turn) {
	c.in.standInLine(&c.server.input, &c.task, c.in.wantsRoom())
	if pause := c.in.stalled && c.phase < closing && !c.watchesForHangup(); pause != c.in.paused {
		c.in.paused = pause
		c.out.Transport().Pause(pause)
		if !pause {
			c.heard = max(c.heard, t.Now) // the silence was ours
		}
	}
}

// watchesForHangup reports whether a connection is read on although its CONNECT waits in line. Not
// every driver sees a paused client close, and its CONNECT could then take over its next connection.
func (c *Conn) watchesForHangup() bool {
	return c.phase == greeting && c.ticket != nil && len(c.in.buf) < ReadSize
}

var pingresp = (&packet.Ping{Type: packet.PINGRESP}).Append(nil, packet.V5)

func (c *Conn) handle(t *turn.Turn, h packet.Header, body []byte) error {
	switch {
	case c.phase == greeting:
		return c.onConnect(t, h, body)
	case h.Type == packet.PUBLISH:
		return c.publisher.onPublish(t, h, body)
	case h.Type >= packet.PUBACK && h.Type <= packet.PUBCOMP:
		var ack packet.Ack
		if err := ack.Decode(h, body, c.peer.Version); err != nil {
			return err
		}
		if h.Type == packet.PUBREL {
			c.publisher.onPubrel(ack.ID)
			return nil
		}
		return c.onAnswer(t, &ack)
	}
	decoded, err := packet.Decode(h, body, c.peer.Version)
	if err != nil && h.Type != packet.CONNECT {
		return err
	}
	switch p := decoded.(type) {
	case *packet.Subscribe:
		if c.maySubscribeNow(t, p) {
			return c.onSubscribe(t, p)
		}
		c.subscribeLater(t, h, body)
		return nil
	case *packet.Unsubscribe:
		return c.onUnsubscribe(t, p)
	case *packet.Disconnect:
		return c.onDisconnect(t, p)
	case *packet.Ping:
		if h.Type == packet.PINGREQ {
			c.out.Reply(t, pingresp, 1) // ahead of replies that wait for storage
			return nil
		}
	}
	return packet.Errorf(packet.ProtocolError, "%v is not expected from a connected client", h.Type) // [MQTT-3.1.0-2]
}

// onAnswer handles a PUBACK, PUBREC or PUBCOMP.
func (c *Conn) onAnswer(t *turn.Turn, ack *packet.Ack) error {
	// A PUBREC that refuses the message ends its delivery [MQTT-4.4.0-2].
	last := ack.Type != packet.PUBREC || ack.Code.Failed()
	was, ok := c.out.Acknowledge(ack.Type, ack.ID, last)
	switch {
	case !ok:
		// A client may answer a delivery of its last connection before that is sent again. A
		// PUBREL now would make it take the resend for a new message.
		if !last && !slices.Contains(c.rarities().begun, ack.ID) {
			c.journal.ack(packet.PUBREL, ack.ID, packet.PacketIDNotFound)
		}
		return nil
	case was.Expects == packet.PUBCOMP && !last:
		c.journal.ack(packet.PUBREL, ack.ID, packet.Success)
		return nil
	case was.Expects != ack.Type:
		return packet.Errorf(packet.ProtocolError, "packet id %d awaits %v, not %v", ack.ID, was.Expects, ack.Type)
	}
	if c.rare != nil {
		c.rare.begun = slices.DeleteFunc(c.rare.begun, func(id uint16) bool { return id == ack.ID })
	}
	refused := ack.Code.Failed() && ack.Type != packet.PUBCOMP
	switch {
	case was.Source != writer.Unstored && refused:
		c.attachment.Answered(t, delivery.Answer{To: was, Refusal: delivery.RefusalIn(ack, c.out.ID)})
	case was.Source != writer.Unstored:
		c.attachment.Answered(t, delivery.Answer{To: was})
	case refused:
		t.Drop(tally.DroppedBySubscriber, c.out.ID)
	}
	if !last {
		c.journal.ack(packet.PUBREL, ack.ID, packet.Success)
	}
	if last {
		c.out.Took(1)
	}
	return nil
}
