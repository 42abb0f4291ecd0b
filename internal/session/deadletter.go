package session

import (
	"strconv"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// What a stored queue cannot deliver is never dropped on the broker's own judgement. It is
// set aside as a dead letter, until the retrier finds that the cause has gone, or an
// operator decides.

// keepsDeadLetters is false while a cluster has a member that would not know the records.
func (h *Hub) keepsDeadLetters() bool {
	return h.member == nil || h.member.version.Load() >= shard.DeadLetterVersion || !guard.Version.On()
}

// requeueBehind reports whether setting aside and retrying must wait for a checkpoint, which
// bounds the memory that they take.
func (h *Hub) requeueBehind() bool { return h.Disk != nil && h.Disk.Requeued() >= 2 }

// setAside makes a dead letter of one of the stored session's deliveries. If that cannot be
// recorded yet, the delivery stays in flight. The outbox is locked.
func (c *Conn) setAside(t *Turn, r shard.SetAside) {
	r.Session, r.At = c.stored.ID(), t.now
	if tr := &c.out.trial; !c.hub.keepsDeadLetters() {
		tr.unrecorded = append(tr.unrecorded, r)
		c.fetchAt = t.now.Add(slowestRetry)
		return
	}
	record(c, r)
}

// recordUnrecorded tries again what setAside had to put off.
func (c *Conn) recordUnrecorded(t *Turn) {
	tr := &c.out.trial
	if !c.hub.keepsDeadLetters() {
		c.fetchAt = t.now.Add(slowestRetry)
		return
	}
	for _, r := range tr.unrecorded {
		c.setAside(t, r)
	}
	tr.unrecorded = nil
}

// reasonProperty is the user property in which a resident names a [shard.Reason].
const reasonProperty = "dead-letter-reason"

// Refusal returns the answer with which a resident has a message set aside. Its detail is
// shown to the operator.
func Refusal(qos byte, id uint16, reason shard.Reason, detail string) *packet.Ack {
	props := packet.Props(nil).AddString(packet.ReasonString, detail).AddUser(reasonProperty, reason.String())
	return &packet.Ack{Type: receiptFor(qos), ID: id, Code: packet.ImplementationSpecificError, Props: props}
}

// refused deals with a delivery whose PUBACK or PUBREC has an error for a reason. It goes to
// no other member of its group [MQTT-4.8.2-6].
func (c *Conn) refused(t *Turn, was unacked, ack *packet.Ack) {
	switch {
	case was.loan != nil:
		was.loan.refuse(ack.Code, reasonString(ack.Props))
	case ack.ID%2 == 0:
		t.drop(droppedBySubscriber, c.client.id)
	default:
		if was.early {
			c.self.writeTail(t)
		}
		r := shard.SetAside{Serial: was.serial, Answered: true}
		r.Reason, r.Detail = explainRefusal(ack, isResident(c.client.id))
		c.out.mu.Lock()
		c.setAside(t, r)
		c.out.mu.Unlock()
	}
}

func explainRefusal(ack *packet.Ack, resident bool) (_ shard.Reason, detail string) {
	detail = reasonString(ack.Props)
	for p := range ack.Props.All() {
		for reason := range shard.Reasons {
			if resident && p.ID == packet.UserProperty && string(p.Key) == reasonProperty && string(p.Bytes) == reason.String() {
				return reason, detail
			}
		}
	}
	if detail != "" {
		detail = ": " + detail
	}
	return shard.Refused, ack.Code.String() + detail
}

func reasonString(props packet.Props) string {
	reason, _ := props.Find(packet.ReasonString)
	return string(reason.Bytes)
}

// deliveryCount is the user property that tells an MQTT 5 client how often a message has
// been sent, this time included. A first delivery has none.
const deliveryCount = "delivery-count"

func appendDeliveryCount(props packet.Props, tries uint32) packet.Props {
	return props[:len(props):len(props)].AddUser(deliveryCount, strconv.FormatUint(uint64(tries)+1, 10))
}

// wasNeverAllowed reports whether a message that nobody may read was queued only because its
// publisher's node could not tell: it has no copy of the session, or cannot trust its copy of
// a group's members. A single broker would have left the queue out, so it is no dead letter.
// lender is nil for the session's own message.
func (c *Conn) wasNeverAllowed(t *Turn, published clock.Time, lender *group) bool {
	m := c.hub.member
	if m == nil || lender == nil && m.everywhere[c.tenure.Shard].Load() {
		return false
	}
	p := m.pumps[c.tenure.Shard].Load()
	if p == nil {
		return false
	}
	changed := max(p.since, clock.Time(c.hub.rules.since.Load()), clock.Time(c.self.userSince.Load()))
	if lender != nil {
		members, _ := lender.state.Status()
		changed = max(changed, lender.unchangedSince(members, t.now))
	}
	return published > changed.Add(time.Second) // the nodes' times differ a little
}
