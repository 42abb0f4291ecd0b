package session

import (
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/deque"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// maxHeld is how many bytes of publishes a connection may hold before it is
	// no longer read, and minHeld the same once the node holds half its limit.
	maxHeld = 1 << 20
	minHeld = 16 << 10
)

// heldPublishes are those that have been read but not yet routed or
// acknowledged, and those behind them. Reading on past them lets the client's
// own acknowledgements and pings through. There are three reasons to hold one:
//
//   - A queue that it is bound for is full.
//   - The client is over its rate.
//   - It is retained, and is stored before it is matched. A subscription is
//     routed before it reads what is retained, so it cannot miss both copies.
type heldPublishes struct {
	list  deque.Deque[heldPublish]
	bytes int64
	qos2  map[uint16]int // by packet id, how often each has been repeated

	// The first few have been found room, and are routed whatever happens next,
	// once the proposal that retains them is committed.
	admitted int
	after    uint64
	claims   []claim

	blockedAt    clock.Time // when the first began to wait for room, or zero
	blocksItself bool       // its own queue is among those that are full
	slowed       bool       // it waits for the client's allowance instead
	retry        clock.Time
}

// claim is a place in a limited queue that is kept for an admitted publish.
type claim struct {
	*subscriber
	bytes int64
}

// claimMatches takes a place for a message in each of the turn's matches that needs one.
func (t *Turn) claimMatches(claims []claim, body *store.Body) []claim {
	for _, route := range t.matches.Routes {
		if s := route.Subscriber; s.limited && !s.drops {
			claims = append(claims, claim{s, int64(body.Len())})
			s.expect(1, int64(body.Len()))
		}
	}
	return claims
}

func releaseClaims(claims []claim) {
	for _, c := range claims {
		c.expect(-1, -c.bytes)
	}
}

func (h *heldPublishes) releaseClaims() {
	releaseClaims(h.claims)
	h.claims = nil
}

type heldPublish struct {
	msg     *store.Message
	id      uint16
	refusal *packet.Error // it is to be answered with this instead
}

func (h *heldPublishes) overBudget(hub *Hub) bool {
	return h.bytes > maxHeld || h.bytes > minHeld && hub.held.Load() > hub.input.limit/2
}

// unseen reports whether the first has yet to be admitted or made to wait.
func (h *heldPublishes) unseen() bool {
	return h.list.Len() > 0 && h.admitted == 0 && h.blockedAt == 0 && !h.slowed
}

func (h *heldPublishes) deadline() clock.Time {
	if h.blockedAt == 0 && !h.slowed {
		return clock.Never
	}
	return h.retry
}

var (
	errQueueFull    = packet.Errorf(packet.QuotaExceeded, "a subscriber's queue is full")
	errNoRoomToWait = packet.Errorf(packet.QuotaExceeded, "a queue is full, and waiting publishes have reached limits.max_partial_bytes")
)

// takeRoomToRetain promises what a client's message adds to those retained, or says why not.
func (h *Hub) takeRoomToRetain(promised *promises, clientID string, msg *store.Message) *packet.Error {
	var body store.Body
	msg.View(&body)
	if len(body.Payload) == 0 {
		return nil
	}
	growth, held := h.retained.Growth(&shard.Retained{Origin: clientID, Msg: msg})
	return promised.take(&h.quotas, retainedQuota, held+promised[retainedQuota], growth)
}

func (c *Conn) hold(body *store.Body, id uint16, refusal *packet.Error) {
	p := heldPublish{msg: store.Copy(body), id: id, refusal: refusal}
	if body.QoS == 2 {
		if c.held.qos2 == nil {
			c.held.qos2 = map[uint16]int{}
		}
		c.held.qos2[id] = 0
	}
	c.held.list.PushBack(p)
	c.held.bytes += p.msg.Size()
	c.hub.held.Add(p.msg.Size())
}

// routeHeld routes the held publishes, in order, as far as they can go.
func (c *Conn) routeHeld(t *Turn) {
	h := &c.held
	for h.list.Len() > 0 && !c.log.full() {
		if h.admitted == 0 && c.slowDown(t) {
			return
		}
		if h.admitted == 0 && !c.admitHeld(t) {
			// Small ones are bounded by the number of connections.
			if held := c.hub.held.Load(); h.bytes > 2*minHeld && held > max(c.hub.input.limit, h.bytes) {
				c.close(errNoRoomToWait)
			}
			if c.phase == closing {
				c.abandonHeld(t)
			}
			return
		}
		if h.after > c.log.done {
			return
		}
		h.releaseClaims()
		p := *h.list.At(0)
		var body store.Body
		p.msg.View(&body)
		repeats := h.qos2[p.id]
		if c.popHeld(); p.refusal != nil {
			c.refuse(t, body.QoS, p.id, p.refusal)
			continue
		}
		t.match(&body, c.self.id)
		c.route(t, &body, p.id)
		for ; body.QoS == 2 && repeats > 0; repeats-- {
			c.ack(packet.PUBREC, p.id, packet.Success)
		}
	}
}

// admitHeld finds room for the first held publishes, and records those that are
// retained. It reports false if the very first has to wait.
func (c *Conn) admitHeld(t *Turn) bool {
	h := &c.held
	var run store.Depth
	for i := 0; i < h.list.Len() && (i == 0 || h.after > c.log.done) && !c.log.full() && !c.overRate(t); i++ {
		p := h.list.At(i)
		var body store.Body
		p.msg.View(&body)
		if p.refusal == nil {
			run = run.Plus(one(&body))
			t.match(&body, c.self.id)
			verdict, rejecter := t.admit(body.QoS, run)
			if verdict == admitted && body.Retain && !c.mayRetainNow(&body) {
				verdict = mustWait
			}
			if verdict != admitted && i > 0 {
				break // it is judged again when it is first
			}
			if verdict == mustWait {
				c.wait(t, run)
				break
			}
			if verdict == rejected {
				p.refusal = errQueueFull
				c.hub.drops.note(droppedRejected, rejecter.name)
			}
		}
		if body.Retain && p.refusal == nil {
			p.refusal = c.hub.takeRoomToRetain(&c.log.draft().promised, c.client.id, p.msg)
		}
		if c.charge(t, &body); p.refusal != nil {
			h.admitted++
			break // it may end the connection
		}
		if h.admitted++; body.Retain {
			c.retain(t, &body)
			h.after = c.log.draftNumber()
		}
		if h.after > c.log.done {
			h.claims = t.claimMatches(h.claims, &body)
		}
	}
	if h.admitted > 0 {
		h.blockedAt, h.blocksItself = 0, false
	}
	return h.admitted > 0
}

// mayRetainNow reports false while storage has to catch up, since a retained message is stored
// whoever subscribes. One from a client that has left would be lost by waiting.
func (c *Conn) mayRetainNow(body *store.Body) bool {
	mustWait := c.hub.storageBehind() || c.hub.member != nil && c.hub.wouldStrand(shard.Of(string(body.Topic)), one(body))
	return !mustWait || c.phase == closing && body.Len() < maxHeld
}

func (c *Conn) retain(t *Turn, body *store.Body) {
	r, p := shard.Retain{Origin: c.client.id, Body: *body}, c.log.draft()
	if c.hub.member == nil {
		p.records = r.Append(p.records)
		return
	}
	t.records = r.Append(t.records[:0])
	p.parcels = appendParcel(p.parcels, uint64(shard.Of(string(body.Topic))), t.records)
	p.confirm = p.confirm || guard.ConfirmRetained.On()
}

// refuse answers a publish that the broker will not take.
func (c *Conn) refuse(t *Turn, qos byte, id uint16, why *packet.Error) {
	switch why {
	case errQueueFull:
		t.counts[droppedRejected]++
		t.lose(droppedRejected, c.client.id)
	case errWriteDenied:
		t.drop(droppedWriteDenied, c.client.id)
	default:
		t.drop(droppedRefused, c.client.id)
		c.hub.Logger.Warn("publish refused", "client_id", c.client.id, "reason", why.Reason)
	}
	switch {
	case qos == 0:
	case c.version != packet.V5 && why == errWriteDenied: // or it would send it again for ever; 3.1.1 [MQTT-3.3.5-2]
		c.ack(receiptFor(qos), id, packet.Success)
	case c.version != packet.V5: // its only acknowledgement would say success
		c.close(why)
		c.abandonHeld(t)
	default:
		draft := c.log.draft()
		draft.replyCount++
		draft.replies = append(draft.replies, c.explain(c.problem(why.Reason), func(props packet.Props) packet.Packet {
			return &packet.Ack{Type: receiptFor(qos), ID: id, Code: why.Code, Props: props}
		})...)
	}
}

// abandonHeld gives up on what a client that has left could not publish. None of
// it was acknowledged, and none may overtake the first, which it will send again.
// What a session that lasts must send again is not lost, and so not counted.
func (c *Conn) abandonHeld(t *Turn) {
	for c.held.list.Len() > 0 {
		if c.held.list.At(0).msg.QoS() == 0 || !c.durable() || c.expiry == 0 {
			t.drop(droppedUnrouted, c.client.id)
		}
		c.popHeld()
	}
	c.held.releaseClaims()
	c.held = heldPublishes{}
}

func (c *Conn) popHeld() {
	h := &c.held
	p := h.list.PopFront()
	if p.msg.QoS() == 2 {
		delete(h.qos2, p.id)
	}
	h.admitted--
	h.bytes -= p.msg.Size()
	c.hub.held.Add(-p.msg.Size())
}
