package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

func (c *Conn) onDisconnect(t *turn.Turn, p *packet.Disconnect) error {
	expiry := p.Props.Int(packet.SessionExpiry, c.expiry)
	if c.expiry == 0 && expiry != 0 { // 3.14.2.2.2
		return packet.Errorf(packet.ProtocolError, "DISCONNECT cannot give an expiry to a session that had none")
	}
	c.expiry = c.server.registry.CapExpiry(c.out.ID, expiry)
	if p.Code == packet.Success && c.hasWill { // [MQTT-3.14.4-3]
		c.hasWill = false
		Record(&c.journal, shard.ClearWill{ClientID: c.out.ID})
	}
	if p.Code.Failed() {
		c.editRarities().gaveUp = cmp.Or(delivery.ReasonString(p.Props), p.Code.String())
	}
	c.close(t, nil)
	return nil
}

// fail ends the connection for a fault of the peer [MQTT-4.13.1-1].
func (c *Conn) fail(t *turn.Turn, err error) {
	why, ok := errors.AsType[*packet.Error](err)
	if !ok {
		why = packet.Errorf(packet.UnspecifiedError, "%v", err)
	}
	c.close(t, why)
}

// close stops reading and delivering. What has been read is still committed and
// answered; depart and finish then end the connection.
func (c *Conn) close(t *turn.Turn, why *packet.Error) {
	if c.phase >= closing {
		return
	}
	s := c.server
	c.phase, c.why, c.until = closing, why, clock.Never
	c.journal.cancel()
	c.leaveLine(t)
	if c.replay != nil {
		c.replay.bodies.End(s.router)
	}
	if c.login != nil {
		c.login.done.Store(true)
	}
	c.in.standInLine(&s.input, &c.task, false)
	c.in.unreserve(&s.input)
	c.in = input{paused: c.in.paused}
	if c.counted {
		s.connected.Add(-1)
	}
	if c.attachment != nil {
		c.attachment.Stop(t, c.departure(t))
	}
	for _, filter := range c.subs.clean.Keys() {
		c.unsubscribeClean(filter)
	}
	if lost := c.out.Stop(); lost > 0 {
		c.self.Lost(shard.Ended, lost)
	}
}

// departure says how the connection ends. That is held against what is in flight, unless it is
// the broker's doing. A part of the broker that consumes says so in its DISCONNECT.
func (c *Conn) departure(t *turn.Turn) delivery.Departure {
	how := delivery.Departure{At: t.Now, Expiry: c.expiry}
	switch {
	case c.why == nil:
		how.Failed = !c.peer.Internal || c.rarities().gaveUp != ""
	case c.why.Code == packet.NotAuthorized && c.why == c.kicked.Load(): // it has lost its access
	default:
		how.Failed = !blameless[c.why] && c.why.Code != packet.ServerShuttingDown && c.why.Code != packet.UseAnotherServer
	}
	if delivery.IsResident(c.out.ID) {
		how.Detail = c.rarities().gaveUp
	}
	return how
}

var blameless = map[*packet.Error]bool{ErrCutOff: true, registry.ErrOperator: true, delivery.ErrStorage: true, delivery.ErrUnreadable: true}

// depart records the end of the connection, behind all else that it proposed. What it has sent
// to other shards arrives first, so that its successor cannot overtake it.
func (c *Conn) depart(t *turn.Turn) {
	j := &c.journal
	if c.publisher.holding() || j.then != nil || j.next != nil && len(j.next.Addressed)+j.next.OfferedBytes > 0 {
		return
	}
	if c.attachment != nil && !j.failed {
		if !c.mayDepart(t) {
			return
		}
		if c.durable {
			c.server.registry.History.Note(t, &j.Draft().Records, c.out.ID, c.disconnectEvent(t))
		}
		if c.self != nil && c.hasWill && c.expiry > 0 { // else it is due at once, as the session ends
			Record(j, registry.ScheduleWill(c.out.ID, t.Now, c.willDelay))
		}
		c.attachment.Depart(t, c.departure(t))
	}
	j.after(c.finish)
}

// mayDepart reports false while a connection has to wait for those that ended before it. One that
// is committing anyway does not, nor one that a successor waits for.
func (c *Conn) mayDepart(t *turn.Turn) bool {
	if c.self == nil || !c.journal.idle() || c.kicked.Load() == registry.ErrTakenOver {
		return true
	}
	return c.hasPlace(t, &c.server.departures[shard.Of(c.out.ID)], c.out.ID)
}

func (c *Conn) finish(t *turn.Turn) {
	s := c.server
	c.phase = closed
	c.leaveLine(t)
	if c.hello != nil {
		c.hello.promised.Release(s.router.Quotas)
	}
	c.logEnd()
	// The end of one that was cut off is left to the node that finds it unsettled.
	if c.self != nil && (!c.journal.failed || c.why == delivery.ErrStorage) {
		c.announce(t, c.disconnectEvent(t))
	}
	if c.self != nil && !c.durable {
		t.Counts.EnterLosses()
		s.registry.History.TakeDrops(c.out.ID) // or they would be its successor's
	}
	c.out.Close(t, c.lastPacket())
	s.router.Scheduler.WakeAt(&c.task, clock.Never)
	if c.attachment != nil {
		c.attachment.Release()
	}
	s.forget(c)
	for _, done := range c.rarities().waiters {
		done <- nil
	}
}

// lastPacket returns the packet, if any, that tells the peer why it is closed.
func (c *Conn) lastPacket() []byte {
	if c.why == nil || c.why == registry.ErrLeft || c.why == errNoConnect || c.peer.Version == 0 {
		return nil
	}
	welcomed := c.self != nil
	code, kind := c.why.Code, packet.DISCONNECT
	if !welcomed { // [MQTT-3.14.0-1]
		kind = packet.CONNACK
	}
	if code == packet.ServerShuttingDown && !welcomed {
		code = packet.ServerUnavailable
	}
	if c.why == ErrCutOff && welcomed {
		code = packet.ServerBusy
	}
	if _, ok := code.ReturnCode(); c.peer.Version != packet.V5 && (welcomed || !ok) {
		return nil
	}
	if !code.ValidIn(kind) {
		code = packet.UnspecifiedError
	}
	return c.explain(c.why.Reason, func(props packet.Props) packet.Packet {
		if welcomed {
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
		if b := build(packet.Props(nil).AddString(packet.ReasonString, reason)).Append(nil, c.peer.Version); len(b) <= c.out.MaxPacket {
			return b
		}
	}
	if b := build(nil).Append(nil, c.peer.Version); len(b) <= c.out.MaxPacket {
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
	case nil, registry.ErrLeft, ErrShutdown, ErrCutOff:
		level = slog.LevelDebug
	case registry.ErrTakenOver, errKeepAlive, registry.ErrOperator, errTokenExpired:
		level, message = slog.LevelInfo, "client lost"
	}
	if c.self == nil && c.why != nil {
		message = "connection refused"
	}
	ctx := context.Background()
	if !c.server.log.Enabled(ctx, level) {
		return
	}
	// Some clients send a token for a name, so one that is only asked for ends before any signature.
	clientID, user := c.out.ID, c.peer.User.Name
	if c.login != nil {
		clientID, user = cmp.Or(clientID, c.login.clientID), cmp.Or(user, fmt.Sprintf("%.56s", c.login.user))
	}
	attrs := []any{"client_id", clientID, "remote", c.peer.Remote, "reason", reason}
	if user != "" {
		attrs = append(attrs, "user", user)
	}
	c.server.log.Log(ctx, level, message, attrs...)
}
