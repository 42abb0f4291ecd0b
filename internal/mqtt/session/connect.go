package session

import (
	"math"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// hello is what a CONNECT leaves to be done once the connection has its session.
type hello struct {
	connack  packet.Connack
	promised quota.Promises
}

// readyPatience is how long a CONNECT waits for a node that cannot serve. One that has just
// started needs a moment, and some clients never try again once they have been refused.
const readyPatience = 3 * time.Second

func (c *Conn) readyDeadline() clock.Time {
	return c.heard.Add(min(readyPatience, c.server.limits.ConnectTimeout/2))
}

// onConnect checks a CONNECT, and puts the connection in line for its client id.
func (c *Conn) onConnect(t *turn.Turn, h packet.Header, body []byte) error {
	var p packet.Connect
	err := p.Decode(h, body, 0)
	c.peer.Version = p.Version
	if err != nil {
		return err
	}
	s := c.server
	c.readTerms(&p)
	if _, ok := p.Props.Find(packet.AuthMethod); ok { // [MQTT-4.12.0-1]
		return packet.Errorf(packet.BadAuthenticationMethod, "no authentication method is supported")
	}
	if err := c.authenticate(t, &p); err != nil {
		return err
	}
	c.early = !c.peer.Internal && !s.Backend.Ready() && t.Now <= c.readyDeadline() && c.kicked.Load() == nil
	if c.early || !c.mayArrive(t) {
		return errPending
	}
	if err := c.footprint.admit(c, p.ClientID); err != nil {
		return err
	}
	c.hello = new(hello)
	if err := c.negotiate(&p); err != nil {
		return err
	}
	req := &registry.Request{ClientID: p.ClientID, Peer: &c.peer, CleanStart: p.CleanStart, Expiry: c.expiry, Node: s.node}
	if p.Will != nil {
		req.Will, err = c.readWill(t, p.ClientID, p.Will)
		if err != nil {
			return err
		}
	}
	c.counted = !c.peer.Internal
	if c.counted && s.connected.Add(1) > int64(s.limits.MaxConnections) {
		return packet.Errorf(packet.QuotaExceeded, "the broker is at its limit of %d connections", s.limits.MaxConnections)
	}
	c.takeRights()
	attachment, refusal := s.Backend.Attach(t, c, req, c.willDelay)
	if refusal != nil {
		return refusal
	}
	c.phase, c.attachment = attaching, attachment
	if !c.peer.Internal {
		c.publisher.meter = newMeter(s.limits)
	}
	if p.Will != nil && !c.mayWrite(p.Will.Topic) { // it is let in all the same, as by Mosquitto
		s.log.Warn("auth.acl_file does not allow a client's will, which will be dropped", "client_id", p.ClientID, "topic", string(p.Will.Topic))
	}
	return nil
}

// mayArrive reports false while a CONNECT has to wait for those that came before it.
func (c *Conn) mayArrive(t *turn.Turn) bool {
	if c.peer.Internal {
		return true
	}
	id := c.login.clientID
	return c.hasPlace(t, &c.server.arrivals[shard.Of(id)], id)
}

func (c *Conn) readTerms(p *packet.Connect) {
	c.bridge = p.Bridge
	c.wantReasons = p.Props.Int(packet.RequestProblemInfo, 1) == 1
	c.expiry = p.Props.Int(packet.SessionExpiry, 0)
	if p.Version != packet.V5 && !p.CleanStart {
		c.expiry = shard.NeverExpires
	}
	c.peer.KeepAlive = p.KeepAlive
	c.peer.MaxPacket = int(min(p.Props.Int(packet.MaximumPacketSize, math.MaxUint32), packet.MaxSize))
	c.peer.Window = min(int(p.Props.Int(packet.ReceiveMaximum, math.MaxUint16)), c.server.limits.MaxInflight)
	c.out.Limits = c.peer.Limits
}

// negotiate settles the client id, the keep-alive and what the client is sent, and drafts the CONNACK.
func (c *Conn) negotiate(p *packet.Connect) error {
	limits := c.server.limits
	props := packet.Props(nil).
		AddInt(packet.ReceiveMaximum, uint32(limits.ReceiveMaximum)).
		AddInt(packet.MaximumPacketSize, uint32(limits.MaxPacketSize))
	if limits.MaxTopicAliases > 0 {
		props = props.AddInt(packet.TopicAliasMaximum, uint32(limits.MaxTopicAliases))
	}
	if p.ClientID == "" {
		if p.Version == packet.V31 || p.Version == packet.V311 && !p.CleanStart { // 3.1.1 [MQTT-3.1.3-8]
			return packet.Errorf(packet.ClientIDNotValid, "an empty client id needs a clean session and MQTT 3.1.1, or MQTT 5")
		}
		p.ClientID = c.assignID() // [MQTT-3.1.3-6]
		props = props.AddString(packet.AssignedClientID, p.ClientID)
	}
	// Only MQTT 5 can be told of a shorter keep-alive.
	longest := uint16(limits.MaxKeepAlive / time.Second)
	if p.Version == packet.V5 && longest > 0 && !c.peer.Internal && (p.KeepAlive == 0 || p.KeepAlive > longest) {
		c.peer.KeepAlive = longest
		props = props.AddInt(packet.ServerKeepAlive, uint32(longest))
	}
	if capped := c.server.registry.CapExpiry(p.ClientID, c.expiry); capped != c.expiry {
		c.expiry = capped
		props = props.AddInt(packet.SessionExpiry, capped)
	}
	// What is in flight is never dropped, so it must leave room for what is newer.
	policy := c.server.router.Queues.PolicyFor(p.ClientID)
	if policy.WhenFull == config.DropOldest && policy.MaxMessages > 0 {
		c.peer.Window = min(c.peer.Window, max(policy.MaxMessages/2, 1))
	}
	c.out.Client = writer.Client{
		Limits: c.peer.Limits, ID: p.ClientID, MaxAge: policy.MaxAge, LowersQoS: delivery.IsResident(p.ClientID),
		MaxAliases: min(int(p.Props.Int(packet.TopicAliasMaximum, 0)), limits.MaxTopicAliases),
	}
	c.hello.connack.Props = props
	if size := len(c.hello.connack.Append(nil, p.Version)); size > c.peer.MaxPacket { // [MQTT-3.1.2-24]
		return packet.Errorf(packet.ImplementationSpecificError, "Maximum Packet Size must admit a CONNACK of %d bytes", size)
	}
	return nil
}

// assignID returns a client id for a client that gave none: the one that the gate was told,
// unless its shard cannot be reached and another can.
func (c *Conn) assignID() string {
	first := autoID()
	if c.login != nil {
		first = c.login.clientID
	}
	id := first
	for range 4 * shard.Count {
		if c.server.Backend.Reachable(shard.Of(id)) {
			return id
		}
		id = autoID()
	}
	return first
}

// readWill checks the will of a CONNECT and returns the record that stores it.
func (c *Conn) readWill(t *turn.Turn, clientID string, w *packet.Will) ([]byte, error) {
	r := shard.SetWill{
		ClientID: clientID,
		Delay:    w.Props.Int(packet.WillDelay, 0),
		Body:     store.Body{Topic: w.Topic, Payload: w.Payload, QoS: w.QoS, Retain: w.Retain},
	}
	if _, err := ReadProps(&r.Body, w.Props, 0, scratchProps.Of(t)); err != nil {
		return nil, err
	}
	if err := topic.CheckName(w.Topic, c.server.limits.MaxTopicDepth); err != nil {
		return nil, packet.Errorf(packet.TopicNameInvalid, "will: %v", err)
	}
	if IsReserved(w.Topic) {
		return nil, ErrReserved
	}
	growth := shard.WillBytes(clientID, r.Body.Len())
	if _, old := c.server.router.State.Client(clientID); old != nil { // it is published or dropped as this one is stored
		growth -= shard.WillBytes(clientID, old.Msg.Len())
	}
	if refusal := c.hello.promised.Take(c.server.router.Quotas, quota.Wills, 0, growth); refusal != nil {
		return nil, refusal
	}
	c.hasWill, c.willDelay = true, r.Delay
	return r.Append(nil), nil
}

// awaitSession goes on once the attachment has an answer.
func (c *Conn) awaitSession(t *turn.Turn) {
	snap, refusal := c.attachment.Opened(t)
	switch {
	case refusal != nil:
		c.close(t, refusal)
	case snap != nil:
		c.phase = opening
		c.journal.after(func(t *turn.Turn) { c.welcome(t, snap) })
	}
}

// welcome sends the CONNACK, and only then lets deliveries find the connection [MQTT-3.2.0-1].
func (c *Conn) welcome(t *turn.Turn, snap *delivery.Snapshot) {
	s := c.server
	c.hello.connack.SessionPresent = snap.Present
	c.out.Reply(t, c.hello.connack.Append(nil, c.peer.Version), 1)
	c.phase, c.heard, c.since = serving, t.Now, s.router.Scheduler.Time.Wall(t.Now)
	t.Counts.Add(tally.ConnectionsOpened, 1)
	s.log.Debug("client connected", "client_id", c.out.ID, "remote", c.peer.Remote, "version", c.peer.Version, "session_present", snap.Present)
	c.hello.promised.Release(s.router.Quotas)
	c.hello, c.login = nil, nil
	s.notePeak()
	if c.ticket != nil {
		c.ticket.line.servedAt.Store(int64(t.Now))
	}
	c.leaveLine(t)

	c.self, c.durable = c.attachment.Start(), snap.Session != 0
	c.announce(t, c.connectEvent()) // first, or its own would overtake what is resent
	c.resume(t, snap)
	c.attachment.Connect(t, snap)
	c.attachment.Deliver(t) // resends go ahead of whatever was sent behind the CONNECT
}

// resume carries on from where a session's last connection left off.
func (c *Conn) resume(t *turn.Turn, snap *delivery.Snapshot) {
	c.resumeReplay(snap)
	for _, r := range snap.Inbound {
		if r.Seat == 0 {
			c.publisher.await(r.PacketID, false)
		}
	}
	for filter, sub := range snap.Subscriptions.All() {
		if !shard.IsVacating(filter, sub) {
			c.subs.size += c.server.subscriptionCost(c.out.ID, filter)
		}
		if len(sub.SubIDs) > 0 {
			c.subs.addShape(filter)
		}
	}
	for _, serial := range snap.Begun {
		rare := c.editRarities()
		rare.begun = append(rare.begun, serial.PacketID())
	}
	// Each PUBREL goes first, since none may wait behind a PUBLISH that lacks quota
	// [MQTT-4.4.0-1] [MQTT-3.3.4-10].
	out := c.out.Lock()
	defer out.Unlock()
	for _, serial := range snap.Released {
		out.Release(t, serial)
	}
}
