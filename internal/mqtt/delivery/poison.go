package delivery

import (
	"cmp"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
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

	// maxBypassed is the most deliveries that one feeder lets others past.
	maxBypassed = 4096

	// awaitOthers is how long later messages have to turn up, before it seems that there are none.
	awaitOthers = 500 * time.Millisecond
)

// trial is one feeder's part in that rule. It does no I/O.
type trial struct {
	watched  deque.Deque[watched]
	bypassed []bypassed // by serial
	idleAt   clock.Time // from when they may be tried for want of others
	fewLeft  bool       // in their queue, at each look since the last bypass: messages move between members

	alone   bool // a message is in flight by itself
	vouched bool // the consumer has accepted the last message that it was sent
	serial  shard.Serial
}

// watched is an unanswered delivery whose queue wants to hear that it was accepted.
type watched struct {
	serial  shard.Serial
	queue   *Subscriber
	order   uint64       // its [publishOrder]
	offered shard.Reason // of the dead letters for which it is tried
}

// bypassed is a delivery that keeps its packet id while later ones are sent.
type bypassed struct {
	serial   shard.Serial
	failures uint32
	queue    *Subscriber // that it came from

	// One that is withheld has begun at QoS 2, and now cannot be sent. To set it aside and
	// retry it could deliver it twice, so it waits here until the client's rights change.
	withheld bool
	rights   *auth.Grant // under which it was
}

func (tr *trial) find(serial shard.Serial) (int, bool) {
	return slices.BinarySearchFunc(tr.bypassed, serial, func(b bypassed, serial shard.Serial) int { return cmp.Compare(b.serial, serial) })
}

// ruling is how a delivery is to be sent.
type ruling int

const (
	withOthers ruling = iota
	alone
	aloneForTheLastTime
	afterOthers
)

func (how ruling) marks() writer.Marks {
	switch how {
	case alone:
		return writer.Alone
	case aloneForTheLastTime:
		return writer.Alone | writer.LastTry
	}
	return 0
}

// judge rules on a delivery from a queue that allows so many tries alone, or with zero, any.
func (tr *trial) judge(d *shard.Delivery, queue *Subscriber, limit int) ruling {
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
	tr.alone, tr.serial = how != withOthers, serial
	tr.vouched = false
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

// Answered hears of a PUBACK or PUBREC. It must, if the delivery was [writer.Watched].
func (f *Feeder) Answered(serial shard.Serial, accepted bool) {
	tr := &f.trial
	tr.alone = tr.alone && serial != tr.serial
	tr.vouched = accepted
	for i := range tr.watched.Len() {
		if tr.watched.At(i).serial != serial {
			continue
		}
		w := tr.watched.Remove(i)
		if accepted && w.order > w.queue.latestAccepted.Load() {
			w.queue.latestAccepted.Store(w.order)
		}
		if accepted && w.offered != 0 {
			w.queue.offerAccepted(w.offered)
		}
		quota.Trim(&tr.watched, f.router.Writers.Connections)
		return
	}
}

func (f *Feeder) idle() bool { return f.trial.watched.Len() == 0 && f.to.Idle() }

// limitFor returns the queue that a delivery came from, and the tries alone that it allows.
// Its shard is locked.
func (f *Feeder) limitFor(d *shard.Delivery) (queue *Subscriber, limit int) {
	if d.Borrowed() {
		if g := f.session.Lender(d); g != nil {
			queue = Of(&g.Queue)
			return queue, queue.maxDeliveries
		}
	}
	if f.queue.maxDeliveries == 0 && d.QoS == 2 {
		if filter := f.session.SeatedAtQoS2(); filter != "" { // its QoS 2 messages move to the member's queue
			return f.queue, f.router.Queues.PolicyFor(filter).DeliveryLimit(true)
		}
	}
	return f.queue, f.queue.maxDeliveries
}

// bypass lets later deliveries past one.
func (r *round) bypass(b bypassed) {
	tr := &r.trial
	if i, known := tr.find(b.serial); known {
		tr.bypassed[i] = b
	} else {
		tr.bypassed = slices.Insert(tr.bypassed, i, b)
		shard.Add(&r.records, shard.Bypass{Session: r.queue.ID, Serial: b.serial})
	}
	tr.idleAt, tr.fewLeft = r.t.Now.Add(awaitOthers), true
	r.passBy(b.serial)
}

func (r *round) withhold(serial shard.Serial) {
	r.bypass(bypassed{serial: serial, withheld: true, rights: r.grant()})
}

// sendBypassed looks again at the bypassed deliveries that are due, and reports whether one
// has to wait, and all others with it. idle says that the window has nothing else to send.
func (r *round) sendBypassed(idle bool) (waits bool) {
	tr := &r.trial
	for {
		b, ok := tr.due(r.grant(), idle)
		if !ok {
			return false
		}
		if !b.withheld && !tr.vouched {
			inFlight, waiting := b.queue.inFlight(), b.queue.Queue.Waiting()
			tr.fewLeft = tr.fewLeft && inFlight+waiting <= fewSuspects
			if r.t.Now < tr.idleAt || waiting > 0 {
				r.retryAt = r.t.Now.Add(turn.SlowestRetry) // a group may deal them all to others
				return false
			}
		}
		if !r.to.MakeRoom(r.t) {
			return true
		}
		outcome := dealtWith
		r.session.Deliveries(b.serial, func(d *shard.Delivery, again bool) bool {
			if d.Serial == b.serial { // an operator may have set it aside
				outcome = r.send(d, again)
			}
			return false
		})
		if !r.followUp(outcome, b.serial) {
			return true
		}
		if i, still := tr.find(b.serial); still && tr.bypassed[i] == b {
			tr.bypassed = slices.Delete(tr.bypassed, i, i+1)
		}
	}
}

// inFlight counts the deliveries of a session, or of all the members of a group.
func (s *Subscriber) inFlight() (total int) {
	if s.group == nil {
		total, _ = s.Session.InFlight()
		return total
	}
	for _, m := range s.Members() {
		n, _ := m.Session.InFlight()
		total += n
	}
	return total
}
