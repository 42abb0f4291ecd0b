package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// A poison message is one that makes its consumer go away without an answer, whenever it
// is sent. A consumer that is merely broken does that with every message, and must cost
// none. So, in a queue that has a max_deliveries:
//
//  1. A message that has failed suspectAfter times is sent alone, with nothing else in
//     flight, so that a failure can be no other's.
//  2. When it has one try left, it is bypassed, and later messages go first.
//  3. It has that try just after another has succeeded. If it fails then, it is set aside.
//
// When there is nothing else to send, the bypassed are tried in turn. That counts as the
// last try only if few are left in the queue, and a message behind them has succeeded earlier.
const (
	suspectAfter = 2
	fewSuspects  = 8

	// maxBypassed is the most deliveries that one connection lets others past.
	maxBypassed = 4096

	// awaitOthers is how long later messages have to turn up, before it seems that there are none.
	awaitOthers = 500 * time.Millisecond
)

// trial is one connection's part in that rule. It does no I/O. Its outbox's lock guards it.
type trial struct {
	bypassed []bypassed // by serial
	idleAt   clock.Time // from when they may be tried for want of others
	fewLeft  bool       // in their queue, at each look since the last bypass: messages move between members

	alone   bool // a message is in flight by itself
	serial  shard.Serial
	lastTry bool

	vouched bool   // the consumer has accepted the last message that it was sent
	gaveUp  string // the reason in its DISCONNECT, if that was an error

	// unrecorded waits for a cluster's last member to be upgraded.
	unrecorded []shard.SetAside
}

// bypassed is a delivery that keeps its packet id while later ones are sent.
type bypassed struct {
	serial   shard.Serial
	failures uint32
	queue    *subscriber // that it came from

	// One that is withheld has begun at QoS 2, and now cannot be sent. To set it aside and
	// retry it could deliver it twice, so it waits here until the client's rights change.
	withheld bool
	rights   *auth.Grant // under which it was
}

func (tr *trial) find(serial shard.Serial) (int, bool) {
	return slices.BinarySearchFunc(tr.bypassed, serial, func(b bypassed, serial shard.Serial) int { return cmp.Compare(b.serial, serial) })
}

func (tr *trial) bypass(b bypassed) {
	if i, found := tr.find(b.serial); found {
		tr.bypassed[i] = b
	} else {
		tr.bypassed = slices.Insert(tr.bypassed, i, b)
	}
}

func (tr *trial) forget(serial shard.Serial) {
	if i, found := tr.find(serial); found {
		tr.bypassed = slices.Delete(tr.bypassed, i, i+1)
	}
}

// ruling is how a delivery is to be sent.
type ruling int

const (
	withOthers ruling = iota
	alone
	aloneForTheLastTime
	afterOthers
)

// judge rules on a delivery from a queue that allows so many tries alone, or with zero, any.
func (tr *trial) judge(d *shard.Delivery, queue *subscriber, limit int) ruling {
	failures := int(d.Tried().Failures)
	_, wasBypassed := tr.find(d.Serial)
	switch {
	case limit == 0 || failures < suspectAfter || d.QoS == 0:
		return withOthers
	case failures-suspectAfter < limit-1:
		return alone
	case tr.vouched:
		return aloneForTheLastTime
	case !wasBypassed && len(tr.bypassed) < maxBypassed:
		return afterOthers
	case wasBypassed && tr.fewLeft && queue.latestAccepted.Load() > publishOrder(&d.Entry):
		return aloneForTheLastTime
	}
	return alone
}

// publishOrder returns a number that is greater for a message that came later.
func publishOrder(e *store.Entry) uint64 {
	if e.ID != 0 {
		return uint64(e.ID)
	}
	return uint64(e.At)
}

func (tr *trial) sent(serial shard.Serial, how ruling) {
	tr.alone, tr.serial, tr.lastTry = how != withOthers, serial, how == aloneForTheLastTime
	tr.vouched = false
}

// answered notes a PUBACK or PUBREC.
func (tr *trial) answered(id uint16, accepted bool) {
	tr.alone = tr.alone && id != tr.serial.PacketID()
	tr.vouched = accepted
}

// due returns a bypassed delivery that should be looked at again now. idle says that
// nothing else is left to send.
func (tr *trial) due(rights *auth.Grant, idle bool) (next bypassed, ok bool) {
	for _, b := range tr.bypassed {
		switch {
		case b.withheld && b.rights != rights, !b.withheld && tr.vouched:
			return b, true
		case !b.withheld && idle && (!ok || b.failures < next.failures):
			next, ok = b, true
		}
	}
	return next, ok
}

// limitFor returns the queue that a delivery came from, and the tries alone that it allows.
// It is for the visitor of the stored session's deliveries.
func (c *Conn) limitFor(d *shard.Delivery) (queue *subscriber, limit int) {
	if d.Borrowed() {
		if g := c.stored.Lender(d); g != nil {
			queue = subscriberOf(&g.Queue)
			return queue, queue.maxDeliveries
		}
	}
	queue = subscriberOf(&c.stored.Queue)
	for _, s := range c.seats { // in a cluster, a group's QoS 2 messages move to the member's queue
		if queue.maxDeliveries == 0 && d.QoS == 2 && s.sub.Options.QoS() == 2 {
			return queue, c.hub.Queues.PolicyFor(s.filter).DeliveryLimit(true)
		}
	}
	return queue, queue.maxDeliveries
}

// bypass lets later deliveries past one.
func (c *Conn) bypass(t *Turn, b bypassed) {
	tr := &c.out.trial
	if _, known := tr.find(b.serial); !known && c.hub.keepsDeadLetters() {
		record(c, shard.Bypass{Session: c.stored.ID(), Serial: b.serial})
	}
	tr.bypass(b)
	tr.idleAt, tr.fewLeft = t.now.Add(awaitOthers), true
	c.unsent = max(c.unsent, b.serial+1)
}

func (c *Conn) withhold(t *Turn, serial shard.Serial) {
	c.bypass(t, bypassed{serial: serial, withheld: true, rights: c.out.rights.Load()})
}

// sendBypassed looks again at the bypassed deliveries that are due, and reports whether one
// has to wait, and all others with it. idle says that the window has nothing else to send.
func (c *Conn) sendBypassed(t *Turn, idle bool) (waits bool) {
	o, tr := &c.out, &c.out.trial
	for {
		b, ok := tr.due(o.rights.Load(), idle)
		if !ok {
			return false
		}
		if !b.withheld && !tr.vouched {
			inFlight, waiting := b.queue.inFlight(), b.queue.queue.Waiting()
			tr.fewLeft = tr.fewLeft && inFlight+waiting <= fewSuspects
			if t.now < tr.idleAt || waiting > 0 {
				c.fetchAt = t.now.Add(slowestRetry) // a group may deal them all to others
				return false
			}
		}
		if !o.makeRoom(t) {
			return true
		}
		result := sent
		c.stored.Deliveries(b.serial, func(d *shard.Delivery, again bool) bool {
			if d.Serial == b.serial { // an operator may have set it aside
				result = c.sendStored(t, d, again)
			}
			return false
		})
		if !c.followUp(t, result, b.serial) {
			return true
		}
		if i, still := tr.find(b.serial); still && tr.bypassed[i] == b {
			tr.forget(b.serial)
		}
	}
}

// inFlight counts the deliveries of a session, or of all the members of a group.
func (s *subscriber) inFlight() (total int) {
	if s.group == nil {
		total, _ = s.session.InFlight()
		return total
	}
	members, _ := s.group.state.Status()
	for _, m := range members {
		n, _ := m.Session.InFlight()
		total += n
	}
	return total
}

// failed reports whether the end of the connection is held against what is in flight. A
// part of the broker that consumes says so in its DISCONNECT.
func (c *Conn) failed() bool {
	switch c.why {
	case nil:
		return c.isOutsider() || c.out.trial.gaveUp != ""
	case errShutdown, errMoved, errOperator, errTokenExpired, errRevoked, errStorage, errUnreadable:
		return false
	}
	if r, ok := c.out.transport.(*relayed); ok {
		return c.hub.member.isLive(r.link.peer) // or it was the client's node that failed
	}
	return true
}

// recordUnanswered counts a try against each stored delivery that the connection has sent
// and will have no answer to.
func (c *Conn) recordUnanswered(t *Turn) {
	if !c.hub.keepsDeadLetters() {
		return
	}
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	run := shard.Unanswered{Session: c.stored.ID(), Failed: c.failed()}
	for i := range o.unacked[1].Len() {
		u := o.unacked[1].At(i)
		if u.serial != run.End {
			run = c.recordRun(run, u.serial)
		}
		run.End++
	}
	c.recordRun(run, 0)
	if tr := &o.trial; tr.alone && tr.lastTry && run.Failed {
		detail := "its consumer went away on each try"
		if isResident(c.client.id) {
			detail = cmp.Or(tr.gaveUp, detail)
		}
		c.setAside(t, shard.SetAside{Serial: tr.serial, Reason: shard.Poison, Begun: true, Detail: detail})
	}
}

// recordRun records a run unless it is empty, and returns an empty one that starts at next.
func (c *Conn) recordRun(run shard.Unanswered, next shard.Serial) shard.Unanswered {
	if run.First < run.End {
		record(c, run)
	}
	run.First, run.End = next, next
	return run
}
