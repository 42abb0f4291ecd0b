package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// maxHeld is how many bytes of publishes a connection may hold before it is
	// no longer read, and minHeld the same while the node's budget is tight.
	maxHeld = 1 << 20
	minHeld = 16 << 10
)

// heldPublishes are those that have been read but not yet routed or
// acknowledged, and those behind them. Reading on past them lets the client's
// own acknowledgements and pings through. There are two reasons to hold one:
//
//   - A queue that it is bound for is full.
//   - It is retained, and is stored before it is matched. A subscription is
//     routed before it reads what is retained, so it cannot miss both copies.
type heldPublishes struct {
	list  deque.Deque[heldPublish]
	bytes int64
	qos2  int // how many of them count against the broker's Receive Maximum

	blockedAt clock.Time  // when the first began to wait for room, or zero
	blocker   *subscriber // whose queue is full; nil if it is the write window
	retry     clock.Time
}

type heldPublish struct {
	msg     *store.Message
	id      uint16
	after   uint64        // the proposal that retains it
	refusal *packet.Error // it is to be answered with this instead
}

func (h *heldPublishes) overBudget(hub *Hub) bool {
	return h.bytes > maxHeld || h.bytes > minHeld && hub.input.tight()
}

func (h *heldPublishes) deadline() clock.Time {
	if h.blockedAt == 0 {
		return clock.Never
	}
	return h.retry
}

var errRetainedFull = packet.Errorf(packet.QuotaExceeded, "retained messages have reached limits.max_retained_bytes")

func (h *Hub) mayRetain(body *store.Body, msg *store.Message) bool {
	return len(body.Payload) == 0 || h.retained.Fits(msg, int64(h.Limits.MaxRetainedBytes))
}

func (c *Conn) hold(t *Turn, body *store.Body, id uint16) error {
	p := heldPublish{msg: store.Copy(body), id: id}
	switch {
	case reserved(body.Topic):
		p.refusal = errReserved
	case !body.Retain || c.repeated(body.QoS, id):
	case !c.hub.mayRetain(body, p.msg):
		p.refusal = errRetainedFull
	default:
		retain := shard.Retain{Origin: c.client.id, Body: *body}
		draft := c.log.draft()
		draft.records = retain.Append(draft.records)
		p.after = c.log.draftNumber()
	}
	if p.refusal != nil {
		t.counts[droppedRefused]++
		c.hub.Logger.Warn("publish refused", "client_id", c.client.id, "reason", p.refusal.Reason)
		if body.QoS == 0 {
			return nil
		}
		if c.version != packet.V5 { // its only acknowledgement would say success
			return p.refusal
		}
	}
	c.held.list.PushBack(p)
	c.held.bytes += p.msg.Size()
	c.held.qos2 += int(body.QoS / 2)
	c.hub.input.used.Add(p.msg.Size())
	return nil
}

// routeHeld routes the held publishes, in order, as far as they can go.
func (c *Conn) routeHeld(t *Turn) {
	for c.held.list.Len() > 0 && !c.log.full() {
		p := c.held.list.At(0)
		if p.after > c.log.done {
			return
		}
		var body store.Body
		p.msg.View(&body)
		switch {
		case p.refusal != nil:
			draft := c.log.draft()
			draft.replies = append(draft.replies, c.explain(c.problem(p.refusal.Reason), func(props packet.Props) packet.Packet {
				return &packet.Ack{Type: receiptFor(body.QoS), ID: p.id, Code: p.refusal.Code, Props: props}
			})...)
		case c.route(t, &body, p.id):
		case c.phase == closing:
			c.abandonHeld(t)
			return
		default:
			return
		}
		c.popHeld()
	}
}

// abandonHeld gives up on what a client that has left could not publish. None of
// it was acknowledged, and none may overtake the first, which it will send again.
func (c *Conn) abandonHeld(t *Turn) {
	for c.held.list.Len() > 0 {
		t.counts[droppedUnrouted]++
		c.popHeld()
	}
}

func (c *Conn) popHeld() {
	msg := c.held.list.PopFront().msg
	c.held.bytes -= msg.Size()
	c.held.qos2 -= int(msg.QoS() / 2)
	c.hub.input.used.Add(-msg.Size())
	c.held.blockedAt, c.held.blocker = 0, nil
}
