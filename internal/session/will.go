package session

import (
	"cmp"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// readWill checks the will of a CONNECT and returns the record that stores it.
func (c *Conn) readWill(t *Turn, clientID string, w *packet.Will) ([]byte, error) {
	r := shard.SetWill{
		ClientID: clientID,
		Delay:    w.Props.Int(packet.WillDelay, 0),
		Body:     store.Body{Topic: w.Topic, Payload: w.Payload, QoS: w.QoS, Retain: w.Retain},
	}
	if _, err := t.readProps(&r.Body, w.Props, 0); err != nil {
		return nil, err
	}
	if err := topic.CheckName(w.Topic, c.hub.Limits.MaxTopicDepth); err != nil {
		return nil, packet.Errorf(packet.TopicNameInvalid, "will: %v", err)
	}
	if reserved(w.Topic) {
		return nil, errReserved
	}
	growth := shard.WillBytes(clientID, r.Body.Len())
	if _, old := c.hub.State.Client(clientID); old != nil { // it is published or dropped as this one is stored
		growth -= shard.WillBytes(clientID, old.Msg.Len())
	}
	if refusal := c.hello.promised.take(&c.hub.quotas, willQuota, 0, growth); refusal != nil {
		return nil, refusal
	}
	c.hasWill, c.willDelay = true, r.Delay
	return r.Append(nil), nil
}

func scheduleWill(clientID string, leftAt clock.Time, delay uint32) shard.ScheduleWill {
	r := shard.ScheduleWill{ClientID: clientID}
	if delay > 0 {
		r.Due = leftAt.AddSeconds(delay)
	}
	return r
}

// publishWill publishes a will and, in the same batch,
// deletes it, so that a crash can neither lose nor repeat it. Like any retained
// message, a retained will is stored first, and routed by a second call.
func (cl *client) publishWill(t *Turn, session *shard.Session, will *shard.Will) {
	var body store.Body
	if will.Msg.View(&body); body.Expires != 0 {
		body.Expires += t.now
	}
	body.At = t.now
	if rights := cl.hub.rightsOf(cl.hub.State.Dossier(cl.id).User, cl.id); rights != nil && !cl.willRetained && !rights.CanPublish(body.Topic) {
		t.drop(droppedWriteDenied, cl.id)
		cl.store(t, nil, shard.ClearWill{ClientID: cl.id}.Append(nil))
		return
	}
	if body.Retain && !cl.willRetained {
		var promised promises // only for now: all wills together are a small part of the room
		refusal := cl.hub.takeRoomToRetain(&promised, cl.id, will.Msg)
		promised.release(&cl.hub.quotas)
		if refusal == nil {
			cl.willRetained = true
			cl.store(t, cl.hub.address(nil, shard.Of(string(body.Topic)), (&shard.Retain{Origin: cl.id, Body: body}).Append(nil)), nil)
			return
		}
		t.drop(droppedRefused, cl.id)
		cl.hub.Logger.Warn("will not retained", "client_id", cl.id, "reason", refusal.Reason)
	}
	cl.willRetained = false

	var publisher shard.ID
	if session != nil {
		publisher = session.ID()
	}
	records := shard.ClearWill{ClientID: cl.id}.Append(nil)
	if cl.hub.member != nil {
		cl.store(t, nil, (&shard.Post{Publisher: cmp.Or(publisher, pseudonym(cl.id)), Will: true, Body: body}).Append(records))
		return
	}
	t.match(&body, publisher)
	if t.skipOverflowing(&body); t.spread(&body) {
		records = t.appendPublish(records)
	}
	cl.store(t, nil, records)
}
