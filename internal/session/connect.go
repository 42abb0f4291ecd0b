package session

import (
	"crypto/rand"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// hello is what a CONNECT leaves to be done once the client id is free.
type hello struct {
	connack  packet.Connack
	will     []byte // the record that stores it
	promised promises
}

// onConnect checks a CONNECT, and puts the connection in line for its client id.
func (c *Conn) onConnect(t *Turn, h packet.Header, body []byte) error {
	var p packet.Connect
	err := p.Decode(h, body, 0)
	if c.version = p.Version; err != nil {
		return err
	}
	limits := &c.hub.Limits
	c.cleanStart, c.keepAlive, c.bridge = p.CleanStart, p.KeepAlive, p.Bridge
	c.wantReasons = p.Props.Int(packet.RequestProblemInfo, 1) == 1
	if c.expiry = p.Props.Int(packet.SessionExpiry, 0); p.Version != packet.V5 && !p.CleanStart {
		c.expiry = shard.NeverExpires
	}
	c.out.version = p.Version
	c.out.maxPacket = int(min(p.Props.Int(packet.MaximumPacketSize, math.MaxUint32), packet.MaxSize))
	if _, ok := p.Props.Find(packet.AuthMethod); ok { // [MQTT-4.12.0-1]
		return packet.Errorf(packet.BadAuthenticationMethod, "no authentication method is supported")
	}
	if err := c.authenticate(t, &p); err != nil {
		return err
	}
	if err := c.admitConnection(p.ClientID); err != nil {
		return err
	}
	if c.retryAt = clock.Never; c.hub.member != nil {
		if here, err := c.place(t, &p, body); !here {
			return err
		}
	}
	c.out.window = min(int(p.Props.Int(packet.ReceiveMaximum, math.MaxUint16)), limits.MaxInflight)
	c.out.maxAliases = min(int(p.Props.Int(packet.TopicAliasMaximum, 0)), limits.MaxTopicAliases)

	c.hello = new(hello)
	if err := c.negotiate(&p); err != nil {
		return err
	}
	if p.Will != nil {
		if c.hello.will, err = c.readWill(t, p.ClientID, p.Will); err != nil {
			return err
		}
	}
	if c.counted = c.isOutsider(); c.counted && c.hub.connected.Add(1) > int64(limits.MaxConnections) {
		return packet.Errorf(packet.QuotaExceeded, "the broker is at its limit of %d connections", limits.MaxConnections)
	}
	if c.client = c.hub.claim(t, p.ClientID, c); c.client == nil {
		return errMoved
	}
	c.phase, c.tenure = claiming, c.client.tenure
	if c.takeRights(); c.isOutsider() {
		c.meter = c.hub.newMeter()
	}
	if p.Will != nil && !c.mayWrite(p.Will.Topic) { // it is let in all the same, as by Mosquitto
		c.hub.Logger.Warn("auth.acl_file does not allow a client's will, which will be dropped", "client_id", c.client.id, "topic", string(p.Will.Topic))
	}
	return nil
}

// isOutsider reports whether the connection is a client's, and not the broker's own.
func (c *Conn) isOutsider() bool { return c.seatName == "" && !c.internal }

func autoID() string { return "auto-" + rand.Text() }

// negotiate settles the client id and the keep-alive, and drafts the CONNACK.
func (c *Conn) negotiate(p *packet.Connect) error {
	limits := &c.hub.Limits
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
		if c.login != nil {
			p.ClientID = c.login.clientID // which the gate has been told
		}
		for p.ClientID == "" || !c.isGuest() && c.hub.member != nil && shard.Of(p.ClientID) != c.tenure.Shard {
			p.ClientID = autoID() // [MQTT-3.1.3-6]
		}
		props = props.AddString(packet.AssignedClientID, p.ClientID)
	}
	// Only MQTT 5 can be told of a shorter keep-alive. A seat's link needs none.
	longest := uint16(limits.MaxKeepAlive / time.Second)
	if p.Version == packet.V5 && longest > 0 && c.isOutsider() && (c.keepAlive == 0 || c.keepAlive > longest) {
		c.keepAlive = longest
		props = props.AddInt(packet.ServerKeepAlive, uint32(longest))
	}
	if capped := c.hub.capExpiry(p.ClientID, c.expiry); capped != c.expiry {
		c.expiry = capped
		props = props.AddInt(packet.SessionExpiry, capped)
	}
	// What is in flight is never dropped, so it must leave room for what is newer.
	if policy := c.hub.Queues.PolicyFor(p.ClientID); policy.WhenFull == config.DropOldest && policy.MaxMessages > 0 {
		c.out.window = min(c.out.window, max(policy.MaxMessages/2, 1))
	}
	c.hello.connack.Props = props
	if size := len(c.hello.connack.Append(nil, p.Version)); size > c.out.maxPacket { // [MQTT-3.1.2-24]
		return packet.Errorf(packet.ImplementationSpecificError, "Maximum Packet Size must admit a CONNACK of %d bytes", size)
	}
	return nil
}

// attach records the session and the will of a connection that has its id.
func (c *Conn) attach(t *Turn) {
	if c.phase, c.since = opening, c.hub.wall(t.now); c.isGuest() {
		c.becomeGuest(t)
		return
	}
	state, clientID := c.hub.State, c.client.id
	old, oldWill := state.Client(clientID)
	resume := old != nil && !c.cleanStart // [MQTT-3.1.2-4] [MQTT-3.1.2-5]
	durable := resume || c.expiry > 0
	noRoom := c.takeRoomForSession(durable, old)
	switch {
	case c.client.failed.Load():
		c.close(c.hub.commitFailure())
		return
	case durable && old == nil && c.isOutsider() && state.Sessions() >= int64(c.hub.Limits.MaxSessions):
		c.close(packet.Errorf(packet.QuotaExceeded, "the broker is at its limit of %d sessions", c.hub.Limits.MaxSessions))
		return
	case noRoom != nil:
		c.close(noRoom)
		return
	case old != nil && !durable:
		record(c, shard.End{Session: old.ID()})
	}
	if durable || c.hasWill {
		c.recordUser()
	}
	switch {
	case resume:
		record(c, c.openRecord(old.ID(), true))
	case durable:
		record(c, c.openRecord(state.NewID(clientID), true))
	}
	if durable {
		c.note(t, c.connectEvent())
	}
	c.hello.connack.SessionPresent = resume
	c.hub.beat.cover(t, c.expiry)

	if c.hasWill {
		c.hub.beat.cover(t, min(c.willDelay, c.expiry))
		p := c.log.draft()
		p.records = append(p.records, c.hello.will...)
	} else if oldWill != nil { // [MQTT-3.1.3-9]
		record(c, shard.ClearWill{ClientID: clientID})
	}
	c.after(c.welcome)
}

// takeRoomForSession is for what a CONNECT adds to the stored sessions and their users.
func (c *Conn) takeRoomForSession(durable bool, old *shard.Session) *packet.Error {
	if !c.isOutsider() || !durable && !c.hasWill {
		return nil
	}
	growth := c.user.Bytes() - c.hub.State.Dossier(c.client.id).User.Bytes()
	if durable && old == nil {
		growth += shard.SessionBytes(c.client.id)
	}
	return c.hello.promised.take(&c.hub.quotas, sessionQuota, 0, growth)
}

func (c *Conn) openRecord(id shard.ID, durable bool) shard.Open {
	return shard.Open{Session: id, ClientID: c.client.id, Durable: durable, Expiry: c.expiry, Window: c.window.open(c.hub, c.out.window)}
}

// welcome sends the CONNACK, and only then lets deliveries find the connection
// [MQTT-3.2.0-1].
func (c *Conn) welcome(t *Turn) {
	c.out.reply(t, c.hello.connack.Append(nil, c.version))
	c.phase, c.acked, c.heard = serving, true, t.now
	t.counts[connectionsOpened]++
	c.hub.Logger.Debug("client connected", "client_id", c.client.id, "remote", c.remote,
		"version", c.version, "session_present", c.hello.connack.SessionPresent)
	c.hello.promised.release(&c.hub.quotas)
	c.hello, c.login = nil, nil
	c.hub.sys.notePeak(c.hub.connected.Load())

	session, _ := c.hub.State.Client(c.client.id)
	if session == nil || c.guest != nil {
		id := c.hub.State.NewID(c.client.id)
		if c.hub.member != nil {
			if c.guest == nil {
				c.enrol()
			}
			id = c.cleanID
		}
		c.self = c.hub.newSubscriber(id, c.client.id, nil)
		c.out.owner = c.self
		c.self.conn.Store(c)
		c.routed.Store(c.self)
		c.announce(t, c.connectEvent())
		return
	}
	c.self = subscriberOf(&session.Queue)
	c.out.owner = c.self
	c.announce(t, c.connectEvent()) // first, or its own would overtake what is resent
	subs := session.Subscriptions()
	filters := slices.Sorted(maps.Keys(subs))
	c.resumeReplay(session, subs, filters)
	c.bindStored()
	for _, id := range c.stored.Inbound(0) {
		c.await(id, false)
	}
	grouped := false
	for _, filter := range filters {
		sub := subs[filter]
		if grouped = grouped || isShared(filter); c.needsSeat(filter) {
			c.takeSeat(filter, sub)
		}
		c.filters.bytes += c.hub.subscriptionCost(c.client.id, filter)
		if len(sub.SubIDs) > 0 {
			c.filters.addShape(filter)
		}
	}
	c.allowTail(t, !grouped)
	c.resendReleases(t)
	c.deliver(t) // resends go ahead of whatever was sent behind the CONNECT
}

// bindStored connects the client's stored session, if it has one.
func (c *Conn) bindStored() {
	if c.stored, _ = c.hub.State.Client(c.client.id); c.stored != nil {
		if c.bound.Store(c.stored); c.seatName == "" {
			c.hub.sys.attached.Add(1)
		}
		subscriberOf(&c.stored.Queue).conn.Store(c)
		c.fresh.Store(true)
		c.stored.WakeGroups()
	}
}

func (c *Conn) durable() bool { return c.self.session != nil }
