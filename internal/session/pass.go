package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// A group deals its messages unread, since their bodies may be on disk. So a member may be
// lent one that it may not read, or that is too large for it, and then finds it another home.
// Giving it back would not do: the group would deal it to the same member again.

// misdealt is a stored delivery that the client cannot be sent. It holds a reference.
type misdealt struct {
	shard.Delivery
	again bool
	why   shard.Reason
}

// misdeal leaves such a delivery for [Conn.passOn], which needs the shard unlocked.
func (t *Turn) misdeal(d *shard.Delivery, again bool, msg *store.Message, why shard.Reason) sendResult {
	t.hub.Memory.Hold(msg)
	t.misdealt = misdealt{Delivery: *d, again: again, why: why}
	t.misdealt.Msg = msg
	return wasMisdealt
}

// passOn disposes of the turn's misdealt message, and reports false if it has to wait for
// room. A group's goes to a member that is connected, or else into the queue of one that
// will be back. What nobody can have is a dead letter.
func (c *Conn) passOn(t *Turn) bool {
	d := t.misdealt
	t.misdealt = misdealt{}
	defer c.hub.Memory.Release(d.Msg)
	var body store.Body
	d.Msg.View(&body)
	c.tookSomething() // or it would, if it could

	var heir heir
	var lender *group
	if d.Borrowed() && !d.again { // one that may have begun goes to no other [MQTT-4.8.2-4]
		if q := c.hub.State.Queue(d.Lender()); q != nil {
			lender = subscriberOf(q).group
			heir = lender.heir(c, &body, d.why)
			if !heir.exists && subscriberOf(q).mayRead(body.Topic) { // those who may are too small
				d.why = shard.TooLarge
			}
		}
	}
	switch {
	case d.why == shard.TooLarge && !d.Borrowed() && !c.sharesTopic(body.Topic): // [MQTT-3.1.2-25]
		c.giveUp(t, d.Serial, droppedTooLarge)
	case d.why == shard.ReadDenied && !heir.exists && !d.again && c.wasNeverAllowed(t, d.At, lender):
		c.giveUp(t, d.Serial, droppedReadDenied)
	case d.again && d.QoS == 2:
		c.withhold(t, d.Serial)
	case !heir.exists:
		c.setAside(t, shard.SetAside{Serial: d.Serial, Reason: d.why})
	case heir.Member == nil:
		c.stall.excuse()
		c.fetchAt = t.now.Add(clock.Tick)
		c.passing.Store(true)
		return false
	case heir.connected:
		record(c, shard.Pass{From: c.stored.ID(), Serial: d.Serial, To: heir.Session.ID()})
	default:
		t.startPublish(&body)
		to := subscriberOf(&heir.Session.Queue)
		t.target(to, &body, termsOf(&body, heir.Options, heir.SubIDs), uint64(to.id.Shard()))
		c.draftPublish(t)
		c.complete(d.Serial)
	}
	c.unsent = max(c.unsent, d.Serial+1)
	c.passing.Store(false)
	return true
}

// sharesTopic reports whether a message in the session's own queue may have been a group's.
func (c *Conn) sharesTopic(name []byte) bool {
	for filter := range c.stored.Subscriptions() {
		if _, shared, ok := topic.SplitShared(filter); ok && topic.Match(shared, string(name)) {
			return true
		}
	}
	return false
}

// couldTake reports whether a member is fit for a message that another could not be sent. How
// large a packet it takes is known only while it is connected.
func couldTake(m *shard.Member, body *store.Body, why shard.Reason) bool {
	s := subscriberOf(&m.Session.Queue)
	if c := s.conn.Load(); c != nil {
		return s.mayRead(body.Topic) && c.out.fits(body, min(body.QoS, m.Options.QoS()), m.SubIDs)
	}
	return why != shard.TooLarge && s.mayRead(body.Topic)
}

// heir is the member that is to have a misdealt message.
type heir struct {
	*shard.Member      // nil if none has room now
	exists        bool // one may read it
	connected     bool
}

func (g *group) heir(from *Conn, body *store.Body, why shard.Reason) (h heir) {
	members, _ := g.state.Status()
	first := g.passes.Add(1)
	for turn := first; turn < first+uint64(len(members)); turn++ {
		m, c := memberAt(members, turn)
		s := subscriberOf(&m.Session.Queue)
		if m.Session == from.stored || !couldTake(m, body, why) {
			continue
		}
		// Two that wait may be waiting for each other, so one message a tick goes regardless.
		switch h.exists = true; {
		case c != nil && (m.Session.Spare() || c.passing.Load() && from.passing.Load()):
			return heir{m, true, true}
		case c != nil:
			h.Member, h.connected = nil, true
		case !h.connected && h.Member == nil && m.Session.Durable() && !s.full(one(body)):
			h.Member = m
		}
	}
	return h
}
