package session

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

var errHangup = packet.Errorf(packet.UnspecifiedError, "connection closed without DISCONNECT")

func (c *Conn) onDisconnect(p *packet.Disconnect) error {
	expiry := p.Props.Int(packet.SessionExpiry, c.expiry)
	if c.expiry == 0 && expiry != 0 { // 3.14.2.2.2
		return packet.Errorf(packet.ProtocolError, "DISCONNECT cannot give an expiry to a session that had none")
	}
	c.expiry = c.hub.capExpiry(c.client.id, expiry)
	if p.Code == packet.Success && c.hasWill { // [MQTT-3.14.4-3]
		if c.hasWill = false; c.guest != nil {
			c.guest.withdraw = true
		} else {
			record(c, shard.ClearWill{ClientID: c.client.id})
		}
	}
	if p.Code.Failed() {
		c.out.trial.gaveUp = cmp.Or(reasonString(p.Props), p.Code.String())
	}
	c.close(nil)
	return nil
}

// fail ends the connection for a fault of the peer [MQTT-4.13.1-1].
func (c *Conn) fail(err error) {
	why, ok := errors.AsType[*packet.Error](err)
	if !ok {
		why = packet.Errorf(packet.UnspecifiedError, "%v", err)
	}
	c.close(why)
}

// close stops reading and delivering. What has been read is still committed and
// answered; depart and finish then end the connection.
func (c *Conn) close(why *packet.Error) {
	if c.phase >= closing {
		return
	}
	c.phase, c.why, c.log.then, c.log.elsewhere = closing, why, nil, false
	if c.login != nil {
		c.login.done.Store(true)
	}
	c.standInLine(false)
	c.in.unreserve(c.hub)
	c.in = input{paused: c.in.paused}
	if c.counted {
		c.hub.connected.Add(-1)
	}
	for _, p := range []*proposal{c.log.committing, c.log.next} {
		if p != nil {
			p.barrier = false
		}
	}
	if c.self != nil {
		c.self.conn.CompareAndSwap(c, nil) // in a cluster, it may have a successor already
	}
	if c.stored != nil {
		if subscriberOf(&c.stored.Queue).conn.CompareAndSwap(c, nil); c.seatName == "" {
			c.hub.sys.attached.Add(-1)
		}
	}
	for _, filter := range c.subs.Keys() {
		c.unsubscribeClean(filter)
	}
	c.out.stop()
	c.endFetch()
	c.fetchAt, c.retryAt, c.until = clock.Never, clock.Never, clock.Never
}

// depart records the end of the connection, behind all else that it proposed.
func (c *Conn) depart(t *Turn) {
	if c.held.list.Len() > 0 || c.log.then != nil || !c.leaveSeats() {
		return
	}
	if c.guest != nil && !c.log.failed {
		c.unclaim()
	}
	c.allowTail(t, false)
	if c.acked && !c.log.failed {
		if c.stored != nil {
			c.log.draft().endRun()
			c.recordUnanswered(t)
			record(c, shard.Detach{Session: c.stored.ID(), At: t.now, Expiry: c.expiry, Unsent: c.unsent})
		}
		if c.durable() {
			c.note(t, c.disconnectEvent(t))
		}
		if c.hasWill && c.expiry > 0 { // else it is due at once, as the session ends
			record(c, scheduleWill(c.client.id, t.now, c.willDelay))
		}
	}
	c.after(c.finish)
}

func (c *Conn) finish(t *Turn) {
	c.phase = closed
	c.window.release(c.hub)
	if c.hello != nil {
		c.hello.promised.release(&c.hub.quotas)
	}
	if c.logEnd(); c.acked {
		c.announceEnd(t)
	}
	if c.acked && !c.durable() {
		t.enterLosses()
		c.hub.ledger.take(c.client.id) // or they would be its successor's
	}
	if c.seatName != "" && c.why == errStalled { // a DISCONNECT would wait behind what it has not read
		c.out.transport.(*relayed).link.signal(stalled)
	}
	c.out.close(t, c.lastPacket())
	c.hub.wheel.Set(&c.task.timer, clock.Never)
	if c.client != nil {
		c.client.release(t, c)
	}
	if c.cleanID != 0 {
		c.unenrol()
	}
	c.hub.forget(c)
}

// lastPacket returns the packet, if any, that tells the peer why it is closed.
func (c *Conn) lastPacket() []byte {
	if c.why == nil || c.why == errHangup || c.why == errNoConnect || c.why == errRelayEnded || c.version == 0 {
		return nil
	}
	if c.relayed && !c.acked && (c.why == errMoved || c.why == errShutdown) && (!c.hasWill || !c.granted.Load()) {
		return nil // so its own node tries the next server, unless its will may have been stored
	}
	code, kind := c.why.Code, packet.DISCONNECT
	if !c.acked { // [MQTT-3.14.0-1]
		kind = packet.CONNACK
	}
	if code == packet.ServerShuttingDown && !c.acked {
		code = packet.ServerUnavailable
	}
	if code == packet.ServerUnavailable && c.acked && c.why == errMoved {
		code = packet.ServerBusy
	}
	if _, ok := code.ReturnCode(); c.version != packet.V5 && (c.acked || !ok) {
		return nil
	}
	if !code.ValidIn(kind) {
		code = packet.UnspecifiedError
	}
	return c.explain(c.why.Reason, func(props packet.Props) packet.Packet {
		if c.acked {
			return &packet.Disconnect{Code: code, Props: props}
		}
		return &packet.Connack{Code: code, Props: props}
	})
}

// explain encodes a packet with a Reason String, if there is one and the client
// has room for it [MQTT-3.14.2-3]. It returns nil if there is no room even
// without [MQTT-3.1.2-24].
func (c *Conn) explain(reason string, build func(packet.Props) packet.Packet) []byte {
	if reason != "" {
		if b := build(packet.Props(nil).AddString(packet.ReasonString, reason)).Append(nil, c.version); len(b) <= c.out.maxPacket {
			return b
		}
	}
	if b := build(nil).Append(nil, c.version); len(b) <= c.out.maxPacket {
		return b
	}
	return nil
}

// problem returns a reason for a reply other than CONNACK and DISCONNECT, or
// nothing if the client asked for none [MQTT-3.1.2-29].
func (c *Conn) problem(reason string) string {
	if !c.wantReasons {
		return ""
	}
	return reason
}

func (c *Conn) logEnd() {
	level, message, reason := slog.LevelWarn, "client disconnected", "DISCONNECT"
	if c.why != nil {
		reason = c.why.Error()
	}
	switch c.why {
	case errRelayEnded: // the node that served it knows why, and says
		return
	case nil, errHangup, errShutdown, errMoved:
		level = slog.LevelDebug
	case errTakenOver, errKeepAlive, errOperator, errTokenExpired:
		level, message = slog.LevelInfo, "client lost"
	}
	if !c.acked && c.why != nil {
		message = "connection refused"
	}
	if ctx := context.Background(); c.hub.Logger.Enabled(ctx, level) {
		clientID, user := c.names()
		attrs := []any{"client_id", clientID, "remote", c.remote, "reason", reason}
		if user != "" {
			attrs = append(attrs, "user", user)
		}
		c.hub.Logger.Log(ctx, level, message, attrs...)
	}
}
