package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// outgoing is a message on its way to outboxes. It is copied only if one of them
// has to keep it, and then once for all.
type outgoing struct {
	body  store.Body
	msg   *store.Message // nil until copied
	owned bool           // msg was made here, and has a reference to give up
	// expendable says that the outbox which copies it may drop such messages.
	expendable bool
}

// set points m at a message that the caller holds.
func (m *outgoing) set(msg *store.Message) {
	m.msg = msg
	msg.View(&m.body)
}

// hold returns the message with a reference for the caller.
func (m *outgoing) hold(mem *store.Memory) *store.Message {
	if m.msg == nil {
		m.msg, m.owned = mem.New(&m.body, 1), true
		if m.expendable {
			mem.MarkExpendable(m.msg)
		}
	}
	mem.Hold(m.msg)
	return m.msg
}

// release gives up the copy, if one was made.
func (m *outgoing) release(mem *store.Memory) {
	if m.owned {
		mem.Release(m.msg)
	}
}

// terms say how a message reaches one subscriber.
type terms struct {
	qos    byte
	retain bool
	subIDs packet.Props
}

func termsOf(body *store.Body, options packet.Options, subIDs packet.Props) terms {
	return terms{
		qos:    min(body.QoS, options.QoS()),                         // [MQTT-3.8.4-8]
		retain: body.Retain && options.Has(packet.RetainAsPublished), // [MQTT-3.3.1-12] [MQTT-3.3.1-13]
		subIDs: subIDs,
	}
}

func (t *Turn) match(body *store.Body, publisher shard.ID) {
	t.hub.router.Match(body.Topic, uint64(publisher), &t.matches)
	if t.hub.rules.restrict.Load() {
		t.skipForbidden(body.Topic)
	}
}

// spread sends a message to the matches that need no record. If there are others
// it reports true, and appendPublish gives the records for them.
func (t *Turn) spread(body *store.Body) (stored bool) {
	t.startPublish(body)
	m := outgoing{body: *body}
	for i := range t.matches.Routes {
		route := &t.matches.Routes[i]
		s, how := route.Subscriber, termsOf(body, route.Options, route.SubIDs)
		switch {
		case s.stored && (how.qos > 0 || s.policy.KeepQoS0):
			t.enqueue(s, body, how)
		case s.far || t.byNumber:
			t.sendOn(s, body, how)
		default:
			t.hand(s, &m, how)
		}
	}
	m.release(t.hub.Memory)
	return len(t.targets) > 0
}

// hand gives a message that is not stored to the connection of a subscriber or a member.
func (t *Turn) hand(s *subscriber, m *outgoing, how terms) {
	c, body := s.conn.Load(), &m.body
	if s.group != nil {
		var member *shard.Member
		if member, c = s.group.pick(body); c != nil {
			how = termsOf(body, member.Options, member.SubIDs)
		}
	}
	if c == nil {
		t.drop(droppedOffline, s.name)
		return
	}
	keep, ok := store.Depth{}, true
	if s.queue == nil && (s.drops || how.qos == 0) && (s.limited || c.out.messages.Load() > 0) {
		keep, ok = t.makeRoom(s, body, how)
	} else if s.queue != nil && s.limited {
		keep, ok = t.makeRoomBeside(s, c, body)
	}
	if !ok {
		return
	}
	// With a disk buffer, QoS 0 has the same room as the rest.
	c.out.offer(t, m, how, how.qos == 0 && (t.hub.Memory.Buffer == nil || s.queue != nil))
	if keep.Messages > 0 {
		s.Lost(shard.Evicted, c.out.evict(keep))
	}
	if member := t.hub.member; member != nil && how.qos > 0 && !s.drops && (s.limited || c.out.messages.Load() > 0) {
		member.watch(s)
	}
}

func (t *Turn) startPublish(body *store.Body) {
	t.publish.Body, t.publish.Targets, t.targets, t.evictions = *body, t.publish.Targets[:0], t.targets[:0], t.evictions[:0]
	t.destinations = t.destinations[:0]
}

// makeRoom applies a queue's policy to a message whose publisher is not to wait
// for it. It reports whether the queue takes it, and unless keep is zero, the
// depth to which the oldest must then be dropped.
func (t *Turn) makeRoom(s *subscriber, body *store.Body, how terms) (keep store.Depth, ok bool) {
	if how.qos == 0 && s.stored && t.hub.storageBehind() {
		t.drop(droppedBehind, s.name)
		return keep, false
	}
	if !s.full(one(body)) {
		return keep, true
	}
	keep = s.limit()
	if depth := s.depth(); !depth.Plus(one(body)).Exceeds(keep) {
		keep = depth // it is room that it lacks
	}
	// On disk, room comes back only some time after the oldest is dropped.
	if keep.Messages == 0 || s.stored && t.hub.Storage != nil && s.exhausted() {
		keep = store.Depth{}
	}
	return t.overflow(s, keep)
}

// makeRoomBeside is makeRoom for the QoS 0 messages that wait in the outbox of a
// stored session or a member. They have the queue's limits to themselves.
func (t *Turn) makeRoomBeside(s *subscriber, c *Conn, body *store.Body) (keep store.Depth, ok bool) {
	if depth := c.out.depth(); depth.Messages == 0 || !depth.Plus(one(body)).Exceeds(s.limit()) {
		return keep, true
	}
	return t.overflow(s, s.limit())
}

// overflow ends makeRoom for a queue that is full. A zero keep rules out dropping
// the oldest.
func (t *Turn) overflow(s *subscriber, keep store.Depth) (_ store.Depth, ok bool) {
	switch {
	case s.policy.WhenFull == config.DropOldest && keep.Messages > 0:
		return keep, true
	case s.drops:
		t.drop(droppedNewest, s.name)
	default:
		t.drop(droppedBehind, s.name)
	}
	return store.Depth{}, false
}

func (t *Turn) enqueue(s *subscriber, body *store.Body, how terms) {
	if s.drops || how.qos == 0 {
		if s.far && s.limited && !s.lacksRoom() && guard.ExactLimit.On() {
			t.enqueueFar(s, body, how)
			return
		}
		keep, ok := t.makeRoom(s, body, how)
		if !ok {
			return
		}
		if keep.Messages > 0 {
			t.evict(s, keep)
		}
	}
	t.target(s, body, how, uint64(s.id.Shard()))
}

// evict has the turn's Publish followed by dropping the oldest of a queue, down to a depth.
func (t *Turn) evict(s *subscriber, keep store.Depth) {
	var record [32]byte
	t.evictions = t.hub.address(t.evictions, s.id.Shard(), shard.Evict{Queue: s.id, Keep: keep}.Append(record[:0]))
}

// target adds to the turn's Publish. In a cluster it goes to a shard or an incarnation.
func (t *Turn) target(s *subscriber, body *store.Body, how terms, destination uint64) {
	if t.hub.member != nil {
		t.destinations = append(t.destinations, destination)
	}
	s.expect(1, int64(body.Len()))
	t.targets = append(t.targets, s)
	t.publish.Targets = append(t.publish.Targets, shard.Target{Queue: s.id, QoS: how.qos, Retain: how.retain, SubIDs: how.subIDs})
}

// appendPublish appends the turn's Publish, which must then be proposed.
func (t *Turn) appendPublish(records []byte) []byte {
	for _, s := range t.targets {
		s.unapplied.Add(1) // first: from now on, nothing is sent from its tail
		s.writeTail(t)
	}
	return append(t.publish.Append(records), t.evictions...)
}

// draftPublish adds the turn's Publish to the connection's draft.
func (c *Conn) draftPublish(t *Turn) {
	if p := c.log.draft(); c.hub.member != nil {
		p.parcels, p.claims = t.appendParcels(p.parcels, &p.bodies, nil), t.appendClaims(p.claims)
	} else {
		p.records = t.appendPublish(p.records)
	}
}
