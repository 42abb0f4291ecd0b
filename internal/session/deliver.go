package session

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// deliver sends what waits for the client, as far as its Receive Maximum and the
// transport allow.
func (c *Conn) deliver(t *Turn) {
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	c.fetchAt = clock.Never
	if len(c.seats) > 0 {
		if !c.ownTurn && c.loanWaits() {
			return
		}
		defer func(sent uint64) { c.ownTurn = c.ownTurn && o.sent == sent }(o.sent)
	}
	if len(o.trial.unrecorded) > 0 {
		c.recordUnrecorded(t)
	}
	if len(o.trial.bypassed) == 0 || !c.sendBypassed(t, false) {
		c.sendWindow(t)
	}
	for more := c.self.tail.Load() != nil; more && !o.trial.alone && !o.barrier.Raised && o.makeRoom(t); {
		more = c.sendTail(t)
	}
	if len(o.trial.bypassed) > 0 && !c.fresh.Load() && o.unanswered() == 0 {
		c.sendBypassed(t, true)
	}
	o.drain(t)
}

// sendWindow sends the stored session's deliveries, in order.
func (c *Conn) sendWindow(t *Turn) {
	o := &c.out
	// While fresh stays set, the state does not wake the connection; the
	// acknowledgement, the room, the body or the sync that it lacks will.
	for c.fresh.Load() && o.makeRoom(t) {
		c.fresh.Store(false)
		result := sent
		done := c.stored.Deliveries(c.unsent, func(d *shard.Delivery, again bool) bool {
			if !o.hasRoom() {
				return false
			}
			result = c.sendStored(t, d, again)
			return result == sent
		})
		if done {
			continue
		}
		c.fresh.Store(true)
		if !c.followUp(t, result, c.unsent) {
			break
		}
	}
}

// followUp does what sendStored had to leave until the shard was unlocked, and reports
// whether the delivery has been dealt with.
func (c *Conn) followUp(t *Turn, result sendResult, serial shard.Serial) bool {
	switch result {
	case lacksBody:
		c.startFetch(t, serial)
	case lacksSync:
		c.askForSync(t, serial)
	case wasMisdealt:
		return c.passOn(t)
	}
	return result == sent
}

// resendReleases repeats each PUBREL that a resumed session has not answered
// [MQTT-4.4.0-1]. They go first, since none may wait behind a PUBLISH that lacks
// quota [MQTT-3.3.4-10].
func (c *Conn) resendReleases(t *Turn) {
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	c.stored.Deliveries(0, func(d *shard.Delivery, again bool) bool {
		if d.Released {
			o.release(t, d.Serial)
			o.resent = append(o.resent, d.Serial)
		}
		return again
	})
}

// release sends the PUBREL of a stored delivery.
func (o *outbox) release(t *Turn, serial shard.Serial) {
	pubrel := packet.Ack{Type: packet.PUBREL, ID: serial.PacketID()}
	b := o.buffer()
	b.bytes = pubrel.Append(b.bytes, o.version)
	o.touch(t)
	o.expectReply(unacked{serial: serial, id: pubrel.ID, expects: packet.PUBCOMP})
}

// sendResult says whether a stored delivery has been dealt with.
type sendResult int

const (
	sent sendResult = iota // or dropped, set aside or bypassed
	lacksQuota
	lacksBody
	lacksSync
	wasMisdealt // see the turn's
	abandoned   // the connection is ending
)

// sendStored sends one delivery of the stored session.
func (c *Conn) sendStored(t *Turn, d *shard.Delivery, again bool) sendResult {
	o := &c.out
	tooOld := o.owner.tooOld(t.now)
	if d.Borrowed() {
		tooOld = 0 // its group's policy has had its say
	}
	switch {
	case d.Released: // [MQTT-4.3.3-6]
		if _, resent := slices.BinarySearch(o.resent, d.Serial); !resent { // it has been set aside since
			o.release(t, d.Serial)
		}
		c.unsent = max(c.unsent, d.Serial+1)
		return sent
	case again && d.QoS == 0: // a crash leaves it unknown whether it was sent
		return c.giveUp(t, d.Serial, droppedOffline)
	case !again && d.Stamp().StaleAt(t.moment(), tooOld): // [MQTT-3.3.2-5] [MQTT-4.3.3-7]
		return c.giveUp(t, d.Serial, droppedExpired)
	case d.QoS > 0 && !o.hasQuota(), o.trial.alone:
		return lacksQuota
	case !again && c.unsynced(d): // a resend is older than the CONNACK, which waited for a sync
		return lacksSync
	}

	queue, limit := c.limitFor(d)
	if queue.queue.DeadLetters().Messages > 0 && c.hub.requeueBehind() { // it may be about to have more
		c.fetchAt = t.now + 1
		return lacksQuota
	}
	how := withOthers
	if d.Attempts != nil {
		how = o.trial.judge(d, queue, limit)
	}
	switch {
	case how == afterOthers:
		c.bypass(t, bypassed{serial: d.Serial, failures: d.Attempts.Failures, queue: queue})
		return sent
	case how != withOthers && o.unanswered() > 0:
		return lacksQuota
	}

	msg := d.Msg
	if msg == nil {
		fetched, ready, err := c.body(d)
		if !ready {
			return lacksBody
		}
		if err != nil {
			return c.unreadable(t, d, again, err)
		}
		msg = fetched
		defer c.hub.Memory.Release(msg)
	}
	if !o.mayRead(msg.Topic()) {
		return t.misdeal(d, again, msg, shard.ReadDenied)
	}
	if !o.sendDelivery(t, d, msg, again, limit) {
		return t.misdeal(d, again, msg, shard.TooLarge)
	}
	if d.QoS == 0 {
		return c.finishUnanswered(d.Serial)
	}
	u := unacked{serial: d.Serial, id: d.Serial.PacketID(), expects: receiptFor(d.QoS), offered: shard.Reason(d.Tried().Offered)}
	if limit > 0 || u.offered != 0 {
		u.queue, u.order = queue, publishOrder(&d.Entry)
	}
	o.expectReply(u)
	o.trial.sent(d.Serial, how)
	c.unsent = max(c.unsent, d.Serial+1)
	return sent
}

// sendDelivery encodes a stored delivery, unless it is too large for the client.
func (o *outbox) sendDelivery(t *Turn, d *shard.Delivery, msg *store.Message, again bool, limit int) bool {
	var m outgoing
	m.set(msg)
	how, id := terms{qos: d.QoS, retain: d.Retain, subIDs: d.SubIDs}, d.Serial.PacketID()
	tries := d.Tried().Tries
	if tries == 0 || again && limit == 0 { // a session's ordinary resend is the packet that it was
		return o.trySend(t, &m, how, id, again)
	}
	// At QoS 2, DUP tells a client to look for the packet id among those that it has.
	dup := again || d.QoS == 1
	counted := how
	if isResident(o.owner.name) {
		counted.subIDs = triedMark
	} else {
		counted.subIDs = appendDeliveryCount(how.subIDs, tries)
	}
	return o.trySend(t, &m, counted, id, dup) || o.trySend(t, &m, how, id, dup)
}

// giveUp drops a stored delivery.
func (c *Conn) giveUp(t *Turn, serial shard.Serial, reason counter) sendResult {
	t.drop(reason, c.out.owner.name)
	return c.finishUnanswered(serial)
}

// finishUnanswered ends a stored delivery that needs no answer.
func (c *Conn) finishUnanswered(serial shard.Serial) sendResult {
	c.complete(serial)
	c.unsent = max(c.unsent, serial+1)
	c.tookSomething()
	return sent
}

// onReceipt handles a PUBACK, PUBREC or PUBCOMP.
func (c *Conn) onReceipt(t *Turn, ack *packet.Ack) error {
	// A PUBREC that refuses the message ends its delivery [MQTT-4.4.0-2].
	last := ack.Type != packet.PUBREC || ack.Code.Failed()
	was, ok := c.out.acknowledge(ack, last)
	stored := ack.ID%2 == 1
	switch {
	case !ok:
		if !last && !c.willResend(ack.ID) {
			c.ack(packet.PUBREL, ack.ID, packet.PacketIDNotFound)
		}
		return nil
	case was.expects == packet.PUBCOMP && !last:
		c.ack(packet.PUBREL, ack.ID, packet.Success)
		return nil
	case was.expects != ack.Type:
		return packet.Errorf(packet.ProtocolError, "packet id %d awaits %v, not %v", ack.ID, was.expects, ack.Type)
	case !last:
		if stored {
			record(c, shard.Release{Session: c.stored.ID(), Serial: was.serial})
		}
		c.ack(packet.PUBREL, ack.ID, packet.Success)
	case ack.Code.Failed() && ack.Type != packet.PUBCOMP:
		c.refused(t, was, ack)
		c.tookSomething()
		return nil
	case stored && (!was.early || !c.settleEarly(t, was.serial)):
		c.complete(was.serial)
	}
	if was.expects != packet.PUBCOMP {
		was.accepted()
	}
	c.tookSomething()
	return nil
}

// accepted tells whoever waits to hear that the client has taken a message.
func (u *unacked) accepted() {
	if u.loan != nil {
		u.loan.repay()
	}
	if u.queue != nil && u.order > u.queue.latestAccepted.Load() {
		u.queue.latestAccepted.Store(u.order)
	}
	if u.offered != 0 {
		u.queue.offerAccepted(u.offered)
	}
}

// acknowledge returns the delivery that a reply names, and moves it on if that
// is the reply it awaits. Replies come in order as a rule, so the search is short.
func (o *outbox) acknowledge(ack *packet.Ack, last bool) (was unacked, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	flight := &o.unacked[ack.ID%2]
	for i := range flight.Len() {
		u := flight.At(i)
		if u.id != ack.ID {
			continue
		}
		// A bridge that has passed a message on at a lower QoS has nobody to send a PUBREL to.
		if u.expects == packet.PUBREC && ack.Type == packet.PUBACK && isResident(o.owner.name) {
			u.expects = packet.PUBACK
			o.openQoS2--
		}
		was = *u
		if u.expects != ack.Type {
			return was, true
		}
		if ack.Type != packet.PUBCOMP {
			o.trial.answered(ack.ID, !ack.Code.Failed())
		}
		if last && ack.Type != packet.PUBACK {
			o.openQoS2--
		}
		if last {
			flight.Remove(i)
		} else {
			u.expects = packet.PUBCOMP
		}
		return was, true
	}
	return unacked{}, false
}

// willResend reports whether a stored delivery with this packet id is still to
// be resent. A client may answer one from its last connection before that; a
// PUBREL now would make it take the resend for a new message.
func (c *Conn) willResend(id uint16) bool {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if slices.ContainsFunc(c.out.trial.bypassed, func(b bypassed) bool { return b.serial.PacketID() == id }) {
		return true
	}
	return c.stored != nil && !c.stored.Deliveries(c.unsent, func(d *shard.Delivery, _ bool) bool {
		return d.Serial.PacketID() != id
	})
}
