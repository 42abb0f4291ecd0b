package session

import (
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
}

// spread sends a message to the matches that need no record. If there are
// others it reports true, and t.publish is the record for them.
func (t *Turn) spread(body *store.Body) (stored bool) {
	t.publish.Targets = t.publish.Targets[:0]
	m := outgoing{body: *body}
	for i := range t.matches.Routes {
		route := &t.matches.Routes[i]
		s, how := route.Subscriber, termsOf(body, route.Options, route.SubIDs)
		if how.qos > 0 && s.stored() {
			t.publish.Targets = append(t.publish.Targets, shard.Target{Queue: s.id, QoS: how.qos, Retain: how.retain, SubIDs: how.subIDs})
			continue
		}
		c := s.conn.Load()
		if s.group != nil {
			var member *shard.Member
			if member, c = s.group.pick(); c != nil {
				how = termsOf(body, member.Options, member.SubIDs)
			}
		}
		if c != nil {
			c.out.offer(t, &m, how, how.qos == 0)
		} else {
			t.counts[droppedOffline]++
		}
	}
	if m.owned {
		t.hub.Memory.Release(m.msg)
	}
	if len(t.publish.Targets) == 0 {
		return false
	}
	t.publish.Body = *body
	return true
}
