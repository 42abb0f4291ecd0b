package delivery

import (
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Peer is a connection, as far as the feeder of its session needs to know. It never changes.
type Peer struct {
	writer.Limits
	User      shard.User
	Remote    string
	KeepAlive uint16
	Internal  bool // it is a part of the broker, which no rule or limit binds
}

// Receiver is the way from a feeder to its connection, which may be on another node. Whenever
// one of these reports false, the feeder's task is woken once that may have changed.
type Receiver interface {
	// HasRoom reports whether another delivery can be buffered. MakeRoom first sends what it can,
	// and so must not be called with a shard locked.
	HasRoom() bool
	MakeRoom(t *turn.Turn) bool
	// Admits reports whether the connection can take a message of some QoS and size.
	Admits(t *turn.Turn, qos byte, size int) bool
	// Idle reports false if the connection is known to have an unanswered delivery.
	Idle() bool
	// Send hands over a delivery, unless it is too large for the client. It borrows both arguments.
	Send(t *turn.Turn, m *writer.Outgoing, d *writer.Delivery) bool
	// Release hands over one that has only its PUBREL left.
	Release(t *turn.Turn, serial shard.Serial)
	// Took counts a message that the connection is spared. Excuse says that it is the broker that
	// keeps the connection from taking more.
	Took()
	Excuse()
	// Kick ends the connection.
	Kick(t *turn.Turn, why *packet.Error)

	// Any goroutine may call the rest.

	// Forward hands over a message that is not stored. Unstored returns how many such messages wait,
	// and Purge drops them.
	Forward(t *turn.Turn, m *writer.Outgoing, how writer.Terms)
	Unstored() store.Depth
	Purge()
	// InFlight is [writer.Writer.InFlight], perhaps as of a moment ago.
	InFlight() int
	// HoldsBack is [writer.Writer.HoldsBack].
	HoldsBack(t *turn.Turn, stored store.Depth) bool
}

// Feeder hands the deliveries in a stored session's window to its connection, in order, and
// decides what becomes of those that cannot be sent. It runs on the node that serves the session,
// for one connection. It records what it decides. The connection records what the client answers.
//
// Applying a record gives each delivery its serial, and so its packet id. Replay therefore gives
// the same ids, and sending needs no record. The cost is that the window refills only when
// acknowledgements are committed.
//
// Its owner calls its methods one at a time.
type Feeder struct {
	Peer *Peer

	router  *Router
	queue   *Subscriber
	session *shard.Session
	to      Receiver
	task    *turn.Task // its owner's
	number  uint64     // in the order that they began

	fresh   atomic.Bool // the session may have deliveries
	passing atomic.Bool // a message that the client cannot be sent holds them up
	rights  atomic.Pointer[feederRights]

	next    shard.Serial   // the first delivery that it has not dealt with
	held    []shard.Serial // in order: those from next on that the connection has already
	retryAt clock.Time

	window   WindowGrant
	trial    trial
	fetching *fetch
	gate     *sendGate // nil until a delivery has waited for a sync
}

// Feeding is what a feeder starts with.
type Feeding struct {
	Session *shard.Session
	Peer    *Peer
	To      Receiver
	// Task is woken whenever Feed should be called.
	Task *turn.Task
	// Held are the deliveries that the connection has, and must not be handed again.
	Held []shard.Serial
	// Window passes to the feeder.
	Window WindowGrant
}

// StartFeeder connects a session that has none.
func (r *Router) StartFeeder(with Feeding) *Feeder {
	f := &Feeder{
		Peer: with.Peer, router: r, queue: Of(&with.Session.Queue), session: with.Session, to: with.To, task: with.Task,
		number: r.lastFeeder.Add(1), held: slices.Sorted(slices.Values(with.Held)), retryAt: clock.Never, window: with.Window,
	}
	f.window.resume(r, with.Session.Limit())
	if !shard.IsSeat(f.queue.Name) {
		r.fed.Add(1)
	}
	f.fresh.Store(true)
	f.queue.feeder.Store(f)
	with.Session.WakeGroups()
	return f
}

// Stop disconnects the session. Only Next and Answered may be called afterwards.
func (f *Feeder) Stop() {
	f.queue.feeder.CompareAndSwap(f, nil)
	if !shard.IsSeat(f.queue.Name) {
		f.router.fed.Add(-1)
	}
	f.endFetch()
	f.window.Release(f.router)
	f.retryAt = clock.Never
}

// Next returns the serial of the first delivery that the feeder has not come to.
func (f *Feeder) Next() shard.Serial { return f.next }

// SentAll reports whether an early delivery would pass nothing that is stored, and no rule that
// only a feeder can apply. Its caller must keep Feed from running.
func (f *Feeder) SentAll() bool {
	return f.queue.mayTake(f.Peer) && len(f.trial.bypassed) == 0 && (f.session.SentAll(f.next) || !guard.SentAll.On())
}

// Receiver returns the way to its connection.
func (f *Feeder) Receiver() Receiver { return f.to }

// RetryAt returns when Feed should be called, if the task is not woken before.
func (f *Feeder) RetryAt() clock.Time { return f.retryAt }

func (f *Feeder) wake() {
	if !f.fresh.Load() {
		f.fresh.Store(true)
		f.router.Scheduler.Wake(f.task)
	}
}

func (f *Feeder) holdsBack(t *turn.Turn) bool { return f.to.HoldsBack(t, f.session.Depth()) }

// feederRights are what a feeder's client may read, under one edition of the rules.
type feederRights struct {
	grant   *auth.Grant // nil for every topic
	edition uint64
}

// grant returns the client's rights. Any goroutine may call it.
func (f *Feeder) grant() *auth.Grant {
	rules := &f.router.Rules
	if f.Peer.Internal {
		return nil
	}
	edition, known := rules.edition.Load(), f.rights.Load()
	if known == nil || known.edition != edition {
		known = &feederRights{grant: rules.RightsOf(f.Peer.User, f.queue.Name), edition: edition}
		f.rights.Store(known)
	}
	return known.grant
}

// Restricted reports whether there are topics that the client may not be sent.
func (f *Feeder) Restricted() bool { return f.grant() != nil }

// MayRead reports whether the client may be sent a topic.
func (f *Feeder) MayRead(name []byte) bool {
	grant := f.grant()
	return grant == nil || grant.CanReceive(name)
}

// round is one call of Feed. Each turn has one, so that a delivery needs no memory of its own.
type round struct {
	*Feeder
	t        *turn.Turn
	records  shard.Records
	out      writer.Outgoing
	delivery writer.Delivery
	unfit    unfit
}

var rounds = turn.NewScratch[round]()

// Feed hands over what the connection can take. It returns the records that the owner must
// propose, which it may borrow until the turn's next call.
func (f *Feeder) Feed(t *turn.Turn) (records []byte) {
	r := rounds.Of(t)
	r.Feeder, r.t = f, t
	r.records.Reset()
	f.retryAt = clock.Never
	if f.gate != nil && f.gate.failed.Load() {
		f.to.Kick(t, ErrStorage)
	}
	if len(f.trial.bypassed) == 0 || !r.sendBypassed(false) {
		r.sendWindow()
	}
	if len(f.trial.bypassed) > 0 && !f.fresh.Load() && f.idle() {
		r.sendBypassed(true)
	}
	if window := f.window.adjust(f.router, f.Peer.Window, f.session.Depth().Messages); window != 0 {
		shard.Add(&r.records, shard.Limit{Session: f.queue.ID, Window: window})
	}
	r.Feeder = nil
	return r.records.End()
}

// result says whether a delivery has been dealt with.
type result int

const (
	dealtWith result = iota // it is sent, dropped, set aside or bypassed
	mustWait
	lacksBody
	lacksSync
	isUnfit // see the round's
)

// sendWindow goes through the session's deliveries, in order.
func (r *round) sendWindow() {
	// While fresh stays set, the state does not wake the task; the
	// acknowledgement, the room, the body or the sync that it lacks will.
	for r.fresh.Load() && r.to.MakeRoom(r.t) {
		r.fresh.Store(false)
		outcome := dealtWith
		done := r.session.Deliveries(r.next, func(d *shard.Delivery, again bool) bool {
			if d.SentEarly() && !again || len(r.held) > 0 && r.isHeld(d.SentAs()) {
				r.passBy(d.Serial)
				return true
			}
			if !r.to.HasRoom() {
				return false
			}
			outcome = r.send(d, again)
			return outcome == dealtWith
		})
		if done {
			r.held = nil
			continue
		}
		r.fresh.Store(true)
		if !r.followUp(outcome, r.next) {
			break
		}
	}
}

func (f *Feeder) isHeld(serial shard.Serial) bool {
	_, held := slices.BinarySearch(f.held, serial)
	return held
}

func (f *Feeder) passBy(serial shard.Serial) { f.next = max(f.next, serial+1) }

// followUp does what send had to leave until the shard was unlocked, and reports
// whether the delivery has been dealt with.
func (r *round) followUp(outcome result, serial shard.Serial) bool {
	switch outcome {
	case lacksBody:
		r.startFetch(serial)
	case lacksSync:
		r.askForSync(serial)
	case isUnfit:
		return r.passOn()
	}
	return outcome == dealtWith
}

// send deals with one delivery. Its shard is locked.
func (r *round) send(d *shard.Delivery, again bool) result {
	t := r.t
	tooOld := writer.TooOld(t.Now, r.queue.Policy.MaxAge)
	if d.Borrowed() {
		tooOld = 0 // its group's policy has had its say
	}
	switch {
	case d.Released: // [MQTT-4.3.3-6]
		r.to.Release(t, d.Serial)
		r.passBy(d.Serial)
		return dealtWith
	case again && d.QoS == 0: // a crash leaves it unknown whether it was sent
		return r.giveUp(d.Serial, tally.DroppedOffline)
	case !again && d.Stamp().StaleAt(t.Moment(), tooOld): // [MQTT-3.3.2-5] [MQTT-4.3.3-7]
		return r.giveUp(d.Serial, tally.DroppedExpired)
	case r.trial.alone, !r.to.Admits(t, d.QoS, int(d.Len)):
		return mustWait
	case !again && r.unsynced(d): // a resend is older than the CONNACK, which waited for a sync
		return lacksSync
	}

	from, limit := r.limitFor(d)
	if from.Queue.DeadLetters().Messages > 0 && r.router.requeueBehind() { // it may be about to have more
		r.retryAt = t.Now + 1
		return mustWait
	}
	how := withOthers
	if d.Attempts != nil {
		how = r.trial.judge(d, from, limit)
	}
	switch {
	case how == afterOthers:
		r.bypass(bypassed{serial: d.Serial, failures: d.Attempts.Failures, queue: from})
		return dealtWith
	case how != withOthers && !r.idle():
		return mustWait
	}

	msg := d.Msg
	if msg == nil {
		fetched, ready, err := r.body(d)
		if !ready {
			return lacksBody
		}
		if err != nil {
			return r.unreadable(d, again, err)
		}
		msg = fetched
		defer r.router.Memory.Release(msg)
	}
	if !r.MayRead(msg.Topic()) {
		return r.setUnfit(d, again, msg, shard.ReadDenied)
	}
	marks := how.marks()
	offered := shard.Reason(d.Tried().Offered)
	if limit > 0 || offered != 0 {
		marks |= writer.Watched
	}
	if !r.hand(d, msg, marks, again, limit) {
		return r.setUnfit(d, again, msg, shard.TooLarge)
	}
	r.passBy(d.Serial)
	if d.QoS == 0 {
		return dealtWith
	}
	if marks&writer.Watched != 0 {
		r.trial.watched.PushBack(watched{serial: d.SentAs(), queue: from, order: publishOrder(&d.Entry), offered: offered})
	}
	r.trial.sent(d.SentAs(), how)
	return dealtWith
}

// hand gives the connection a delivery, unless it is too large for the client.
func (r *round) hand(d *shard.Delivery, msg *store.Message, marks writer.Marks, again bool, limit int) bool {
	if again {
		marks |= writer.Again | writer.Dup
	}
	r.out = writer.Of(msg)
	r.delivery = writer.Delivery{Serial: d.SentAs(), Marks: marks, Terms: writer.Terms{QoS: d.QoS, Retain: d.Retain, SubIDs: d.SubIDs}}
	sent := false
	if tries := d.Tried().Tries; tries > 0 && (!again || limit > 0) { // a session's ordinary resend is the packet that it was
		if d.QoS == 1 { // at QoS 2, DUP tells a client to look for the packet id among those that it has
			r.delivery.Marks |= writer.Dup
		}
		r.delivery.SubIDs = r.markTried(d.SubIDs, tries)
		sent = r.to.Send(r.t, &r.out, &r.delivery)
		r.delivery.SubIDs = d.SubIDs
	}
	sent = sent || r.to.Send(r.t, &r.out, &r.delivery)
	r.out = writer.Outgoing{}
	return sent
}

// giveUp drops a delivery.
func (r *round) giveUp(serial shard.Serial, reason tally.Counter) result {
	r.t.Drop(reason, r.queue.Name)
	r.records.Complete(r.queue.ID, serial)
	r.passBy(serial)
	r.to.Took()
	return dealtWith
}

// setAside makes a dead letter of a delivery that has not been sent.
func (r *round) setAside(serial shard.Serial, reason shard.Reason) {
	shard.Add(&r.records, shard.SetAside{Session: r.queue.ID, Serial: serial, Reason: reason, At: r.t.Now})
}

// deliveryCount is the user property that tells an MQTT 5 client how often a message has
// been sent, this time included. A first delivery has none.
const deliveryCount = "delivery-count"

// triedMark tells a resident the same, since a bridge would pass a user property on as the
// publisher's.
var triedMark = packet.Props(nil).AddInt(packet.SubscriptionID, 1)

func (f *Feeder) markTried(subIDs packet.Props, tries uint32) packet.Props {
	if IsResident(f.queue.Name) {
		return triedMark
	}
	return slices.Clip(subIDs).AddUser(deliveryCount, strconv.FormatUint(uint64(tries)+1, 10))
}

// WasTried reports whether a resident has been sent a delivery before, under any packet id.
func WasTried(p *packet.Publish) bool {
	_, marked := p.Props.Find(packet.SubscriptionID)
	return marked
}
