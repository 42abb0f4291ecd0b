package session

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// maxHeld is how many bytes of publishes a connection may hold before it is
	// no longer read, and minHeld the same once the node holds half its limit.
	maxHeld = 1 << 20
	minHeld = 16 << 10

	// selfBlockGrace is how long a client that waits for its own queue has for that to drain anyway.
	selfBlockGrace = time.Second
)

// heldPublishes are those that have been read but not yet routed or
// acknowledged, and those behind them. Reading on past them lets the client's
// own acknowledgements and pings through. There are three reasons to hold one:
//
//   - A queue that it is bound for is full.
//   - The client is over its rate.
//   - It is retained, and is stored before it is matched. A subscription is
//     routed before it reads what is retained, so it cannot miss both copies.
//
// A nil one holds nothing.
type heldPublishes struct {
	held     deque.Deque[heldPublish]
	heldSize int64
	heldQoS2 map[uint16]int // by packet id, how often each has been repeated

	// The first few have been found room, and are routed whatever happens next,
	// once the journal is past the draft that retains them.
	admitted int
	after    uint64
	places   delivery.Places

	blockedAt clock.Time // when the first began to wait for room, or zero
	ownIsFull bool       // its own queue is among those that it waits for
	slowed    bool       // it waits for the client's allowance instead
	retry     clock.Time
}

type heldPublish struct {
	msg     *store.Message
	id      uint16
	refusal *packet.Error // it is to be answered with this instead
}

func (h *heldPublishes) holding() bool { return h != nil && h.held.Len() > 0 }

// blocked reports whether the first waits for room.
func (h *heldPublishes) blocked() bool { return h != nil && h.blockedAt != 0 }

func (h *heldPublishes) isSlowed() bool { return h != nil && h.slowed }

func (h *heldPublishes) heldOfQoS2() int {
	if h == nil {
		return 0
	}
	return len(h.heldQoS2)
}

func (h *heldPublishes) heldBufferBytes(m *quota.Connections) int64 {
	if h == nil {
		return 0
	}
	quota.Trim(&h.held, m)
	return min(h.heldSize, 2*minHeld) + int64(h.held.Cap())*heldBytes
}

// hasUnseen reports whether the first has yet to be admitted or made to wait.
func (h *heldPublishes) hasUnseen() bool {
	return h.holding() && h.admitted == 0 && h.blockedAt == 0 && !h.slowed
}

func (h *heldPublishes) deadline() clock.Time {
	if !h.blocked() && !h.isSlowed() {
		return clock.Never
	}
	return h.retry
}

// blocksItself reports whether the client's acknowledgements may be stuck behind publishes that
// only those acknowledgements could make room for.
func (h *heldPublishes) blocksItself(now clock.Time) bool {
	return h != nil && h.ownIsFull && now > h.blockedAt.Add(selfBlockGrace)
}

func (p *publisher) overBudget() bool {
	b := &p.conn.server.input
	return p.holding() && (p.heldSize > maxHeld || p.heldSize > minHeld && b.held.Load() > b.limit/2)
}

// ErrQueueFull refuses a message for a queue that rejects.
var ErrQueueFull = packet.Errorf(packet.QuotaExceeded, "a subscriber's queue is full")

var (
	errNoRoomToWait = packet.Errorf(packet.QuotaExceeded, "a queue is full, and waiting publishes have reached limits.max_partial_bytes")
	errSelfBlock    = packet.Errorf(packet.QuotaExceeded, "it publishes into its own full queue without taking from it")
)

func (p *publisher) hold(body *store.Body, id uint16, refusal *packet.Error) {
	if p.heldPublishes == nil {
		p.heldPublishes = new(heldPublishes)
	}
	msg := store.Copy(body)
	if body.QoS == 2 {
		if p.heldQoS2 == nil {
			p.heldQoS2 = map[uint16]int{}
		}
		p.heldQoS2[id] = 0
	}
	p.held.PushBack(heldPublish{msg: msg, id: id, refusal: refusal})
	p.heldSize += msg.Size()
	p.conn.server.input.held.Add(msg.Size())
}

// routeHeld routes the held publishes, in order, as far as they can go.
func (p *publisher) routeHeld(t *turn.Turn) {
	c := p.conn
	for p.holding() && !c.journal.Full() {
		if p.admitted == 0 && p.slowDown(t) {
			return
		}
		if p.admitted == 0 && !p.admitHeld(t) {
			// Small ones are bounded by the number of connections.
			if b := &c.server.input; p.heldSize > 2*minHeld && b.held.Load() > max(b.limit, p.heldSize) {
				c.close(t, errNoRoomToWait)
			}
			if c.phase == closing {
				p.abandon(t)
			}
			return
		}
		if p.after > c.journal.done {
			return
		}
		p.places.Release()
		first := *p.held.At(0)
		var body store.Body
		first.msg.View(&body)
		repeats := p.heldQoS2[first.id]
		p.popHeld()
		if first.refusal != nil {
			p.refuse(t, body.QoS, first.id, first.refusal)
			continue
		}
		f := c.server.router.Fanout(t)
		f.Match(body.Topic, c.self.ID)
		p.route(t, f, &body, first.id)
		for ; body.QoS == 2 && repeats > 0; repeats-- {
			c.journal.ack(packet.PUBREC, first.id, packet.Success)
		}
	}
}

// admitHeld finds room for the first held publishes, and records those that are
// retained. It reports false if the very first has to wait.
func (p *publisher) admitHeld(t *turn.Turn) bool {
	c := p.conn
	j, routes := &c.journal, c.server.router
	f := routes.Fanout(t)
	var run store.Depth
	for i := 0; i < p.held.Len() && (i == 0 || p.after > j.done) && !j.Full() && !p.overRate(t); i++ {
		next := p.held.At(i)
		var body store.Body
		next.msg.View(&body)
		if next.refusal == nil {
			run = run.Plus(delivery.One(&body))
			f.Match(body.Topic, c.self.ID)
			verdict, rejecter := f.Admit(body.QoS, run)
			if verdict == delivery.Admitted && body.Retain && !p.mayRetainNow(&body) {
				verdict = delivery.MustWait
			}
			if verdict != delivery.Admitted && i > 0 {
				break // it is judged again when it is first
			}
			if verdict == delivery.MustWait {
				p.wait(t, f, run)
				break
			}
			if verdict == delivery.Rejected {
				next.refusal = ErrQueueFull
				routes.Scheduler.Tally.Cite(tally.DroppedRejected, rejecter.Name)
			}
		}
		if body.Retain && next.refusal == nil {
			next.refusal = routes.TakeRoomToRetain(&j.Draft().promised, c.out.ID, next.msg)
		}
		p.meter.charge(t.Now, c.server.limits, &body)
		p.admitted++
		if next.refusal != nil {
			break // it may end the connection
		}
		if body.Retain {
			p.retain(t, &body)
			p.after = j.Mark()
		}
		if p.after > j.done {
			f.KeepPlaces(&p.places, &body)
		}
	}
	if p.admitted > 0 {
		p.blockedAt, p.ownIsFull = 0, false
	}
	return p.admitted > 0
}

// wait notes that the first held publish has no room among its matches, and
// sees to it that the wait ends: each subscriber that is in its way is timed.
func (p *publisher) wait(t *turn.Turn, f *delivery.Fanout, more store.Depth) {
	c := p.conn
	first := p.blockedAt == 0
	if first {
		p.blockedAt = t.Now
		t.Counts.Add(tally.PublisherWaits, 1)
	}
	p.retry, p.ownIsFull = t.RetryAt(p.blockedAt), false
	for s := range f.Full(more) {
		if first {
			c.server.log.Warn("publisher waits for a full queue; drain or purge it, or give it more room", "client_id", c.out.ID, "queue", s.Name)
		}
		first = false
		p.ownIsFull = p.ownIsFull || s.ID == c.self.ID
		s.HoldsBack(t)
	}
}

// mayRetainNow reports false while storage has to catch up, since a retained message is stored
// whoever subscribes. One from a client that has left would be lost by waiting.
func (p *publisher) mayRetainNow(body *store.Body) bool {
	s := p.conn.server
	room := &s.router.Room
	mustWait := room.Behind() || !s.Backend.Reachable(shard.Of(string(body.Topic))) && !room.MayStrand(delivery.One(body))
	return !mustWait || p.conn.phase == closing && body.Len() < maxHeld
}

var scratchRecord = turn.NewScratch[[]byte]()

func (p *publisher) retain(t *turn.Turn, body *store.Body) {
	c, record := p.conn, scratchRecord.Of(t)
	r, d := shard.Retain{Origin: c.out.ID, Body: *body}, c.journal.Draft()
	*record = r.Append((*record)[:0])
	c.server.router.Backend.Add(&d.Proposal, shard.Of(string(body.Topic)), *record)
	d.Confirm = d.Confirm || guard.ConfirmRetained.On()
	if cap(*record) > delivery.MaxProposal {
		*record = nil
	}
}

// refuse answers a publish that the broker will not take.
func (p *publisher) refuse(t *turn.Turn, qos byte, id uint16, why *packet.Error) {
	c := p.conn
	switch why {
	case ErrQueueFull:
		t.Drop(tally.DroppedRejected, c.out.ID)
	case errWriteDenied:
		t.Drop(tally.DroppedWriteDenied, c.out.ID)
	default:
		t.Drop(tally.DroppedRefused, c.out.ID)
		c.server.log.Warn("publish refused", "client_id", c.out.ID, "reason", why.Reason)
	}
	switch {
	case qos == 0:
	case c.peer.Version != packet.V5 && why == errWriteDenied: // or it would send it again for ever; 3.1.1 [MQTT-3.3.5-2]
		c.journal.ack(writer.Receipt(qos), id, packet.Success)
	case c.peer.Version != packet.V5: // its only acknowledgement would say success
		c.close(t, why)
		p.abandon(t)
	default:
		d := c.journal.Draft()
		d.replyCount++
		d.replies = append(d.replies, c.explain(c.problem(why.Reason), func(props packet.Props) packet.Packet {
			return &packet.Ack{Type: writer.Receipt(qos), ID: id, Code: why.Code, Props: props}
		})...)
	}
}

// abandon gives up on what a client that has left could not publish. None of
// it was acknowledged, and none may overtake the first, which it will send again.
// What a session that lasts must send again is not lost, and so not counted.
func (p *publisher) abandon(t *turn.Turn) {
	if p.heldPublishes == nil {
		return
	}
	c := p.conn
	for p.holding() {
		if p.held.At(0).msg.QoS() == 0 || !c.durable || c.expiry == 0 {
			t.Drop(tally.DroppedUnrouted, c.out.ID)
		}
		p.popHeld()
	}
	p.places.Release()
	*p.heldPublishes = heldPublishes{}
}

func (p *publisher) popHeld() {
	first := p.held.PopFront()
	if first.msg.QoS() == 2 {
		delete(p.heldQoS2, first.id)
	}
	p.admitted--
	p.heldSize -= first.msg.Size()
	p.conn.server.input.held.Add(-first.msg.Size())
}
