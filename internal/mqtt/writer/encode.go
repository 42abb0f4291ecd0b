package writer

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Outgoing is a message on its way to writers. It is copied only if one of them
// has to keep it, and then once for all.
type Outgoing struct {
	Body  store.Body
	msg   *store.Message // nil until copied
	owned bool           // msg was made here, and has a reference to give up
	// expendable says that the writer which copies it may drop such messages.
	expendable bool
}

// Of returns an outgoing message that the caller holds, and that need not be copied.
func Of(msg *store.Message) Outgoing {
	m := Outgoing{msg: msg}
	msg.View(&m.Body)
	return m
}

// Hold returns the message with a reference for the caller.
func (m *Outgoing) Hold(mem *store.Memory) *store.Message {
	if m.msg == nil {
		m.msg, m.owned = mem.New(&m.Body, 1), true
		if m.expendable {
			mem.MarkExpendable(m.msg)
		}
	}
	mem.Hold(m.msg)
	return m.msg
}

// Release gives up the copy, if one was made, and empties m.
func (m *Outgoing) Release(mem *store.Memory) {
	if m.owned {
		mem.Release(m.msg)
	}
	*m = Outgoing{}
}

// Terms say how a message reaches one subscriber.
type Terms struct {
	SubIDs packet.Props
	QoS    byte
	Retain bool
}

// TermsOf returns those of a subscription.
func TermsOf(body *store.Body, options packet.Options, subIDs packet.Props) Terms {
	return Terms{
		QoS:    min(body.QoS, options.QoS()),                         // [MQTT-3.8.4-8]
		Retain: body.Retain && options.Has(packet.RetainAsPublished), // [MQTT-3.3.1-12] [MQTT-3.3.1-13]
		SubIDs: subIDs,
	}
}

// Fits reports whether the client can be sent a message, even with no topic alias.
func (c *Limits) Fits(body *store.Body, qos byte, subIDs packet.Props) bool {
	const mostFraming = 32
	if body.Len()+len(subIDs)+mostFraming <= c.MaxPacket {
		return true
	}
	p := packet.Publish{QoS: qos, Topic: body.Topic, Payload: body.Payload, Props: AppendProps(nil, body, subIDs, clock.Moment{})}
	return p.Size(c.Version) <= c.MaxPacket
}

// encode buffers a PUBLISH, unless it is too large for the client [MQTT-3.1.2-25].
func (l *Locked) encode(t *turn.Turn, m *Outgoing, how Terms, id uint16, dup bool) bool {
	body := &m.Body
	p := packet.Publish{Dup: dup, QoS: how.QoS, Retain: how.Retain, ID: id, Topic: body.Topic, Payload: body.Payload}
	if l.Version == packet.V5 {
		l.addProps(t, &p, body, how.SubIDs)
	}
	if p.Size(l.Version) > l.MaxPacket {
		return false
	}
	b := l.buffer()
	if len(p.Payload) < LargePayload {
		b.bytes = p.Append(b.bytes, l.Version)
	} else {
		b.bytes = p.AppendHead(b.bytes, l.Version)
		l.follow(t, m)
	}
	l.touch(t)
	t.Counts.Add(tally.MessagesSent, 1)
	return true
}

// AppendProps adds the properties with which a message goes to a subscriber.
func AppendProps(props packet.Props, body *store.Body, subIDs packet.Props, now clock.Moment) packet.Props {
	props = append(append(props, body.Props...), subIDs...)
	if body.Expires != 0 { // [MQTT-3.3.2-6]
		props = props.AddInt(packet.MessageExpiry, uint32(min(max(body.Expires-now.For(body.At)+500, 0)/1000, shard.NeverExpires)))
	}
	return props
}

const (
	// maxAliasedTopic is the longest topic that is given an outbound alias.
	maxAliasedTopic = 1024
	// AliasBytes is what a topic alias takes, beside its topic.
	AliasBytes = 64
)

// aliases go to the first topics that come, and stay with them.
type aliases struct {
	byTopic map[string]uint16
	bytes   int64
}

func (a *aliases) set(name string, alias uint16) {
	if a.byTopic == nil {
		a.byTopic = map[string]uint16{}
	}
	a.byTopic[name] = alias
	a.bytes += AliasBytes + int64(len(name))
}

var scratchProps = turn.NewScratch[packet.Props]()

func (l *Locked) addProps(t *turn.Turn, p *packet.Publish, body *store.Body, subIDs packet.Props) {
	scratch := scratchProps.Of(t)
	props := AppendProps((*scratch)[:0], body, subIDs, t.Moment())
	p.Props = props

	alias, known := l.aliases.byTopic[string(p.Topic)]
	if known || len(l.aliases.byTopic) < l.MaxAliases && len(p.Topic) <= maxAliasedTopic && !l.shared.Connections.Tight() {
		aliased := *p
		if known {
			aliased.Topic = nil
		} else {
			alias = uint16(len(l.aliases.byTopic) + 1)
		}
		props = props.AddInt(packet.TopicAlias, uint32(alias))
		aliased.Props = props
		if aliased.Size(packet.V5) <= l.MaxPacket {
			if !known {
				l.aliases.set(string(p.Topic), alias)
			}
			*p = aliased
		}
	}
	*scratch = props
	if cap(props) > highWater {
		*scratch = nil
	}
}

// OfferRun sends n QoS 0 packets as they came from their publisher, if that is what offering
// each message would do.
func (w *Writer) OfferRun(t *turn.Turn, packets []byte, n int, v5 bool) bool {
	if v5 != (w.Version == packet.V5) || w.MaxAliases > 0 || len(packets) > w.MaxPacket {
		return false
	}
	l := w.Lock()
	defer l.Unlock()
	if !l.isClear() || !l.MakeRoom(t) {
		return false
	}
	b := l.buffer()
	b.bytes = append(b.bytes, packets...)
	l.touch(t)
	l.Relieve(t)
	t.Counts.Add(tally.MessagesSent, n)
	return true
}
