package standalone

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// attachment implements [session.Attachment] by calling the registry and the session's feeder.
// Groups lend straight into the session's window, so a clean session that joins one is stored too.
// What it has borrowed then goes back after a crash.
type attachment struct {
	backend *Backend
	conn    *session.Conn
	peer    *delivery.Peer
	answer  atomic.Pointer[answer] // until it is taken

	granted bool
	durable bool
	storing shard.ID // a clean session whose records are on their way
	self    *delivery.Subscriber
	stored  *shard.Session // nil for a clean session that is in no group
	window  delivery.WindowGrant
	feeder  *delivery.Feeder // nil until that is connected
	taking  delivery.Taking
	stopped bool
	out     *writer.Locked // while the feeder runs
}

// answer is the registry's.
type answer struct {
	grant   registry.Grant
	refusal *packet.Error
}

// claimant is an attachment as the registry sees it.
type claimant attachment

func (c *claimant) Granted(t *turn.Turn, g registry.Grant) { c.tell(t, &answer{grant: g}) }

func (c *claimant) Refused(t *turn.Turn, why *packet.Error) { c.tell(t, &answer{refusal: why}) }

func (c *claimant) tell(t *turn.Turn, a *answer) {
	c.answer.Store(a)
	t.Schedule(c.conn.Task())
}

func (c *claimant) Evict(t *turn.Turn, why *packet.Error) { c.conn.Kick(t, why) }

func (*claimant) Dismissed() {}

// Left is false, since nothing can make a request late here.
func (*claimant) Left() bool { return false }
func (*claimant) Gone() bool { return false }

func (a *attachment) clientID() string { return a.conn.Writer().ID }

func (a *attachment) Opened(*turn.Turn) (*delivery.Snapshot, *packet.Error) {
	got := a.answer.Swap(nil)
	if got == nil {
		return nil, nil
	}
	if got.refusal != nil {
		return nil, got.refusal
	}
	a.granted, a.durable = true, got.grant.Session != nil
	a.stored, a.window = got.grant.Session, got.grant.Window
	if got.grant.Stored {
		a.conn.Journal().Unsynced()
	}
	return delivery.SnapshotOf(a.stored), nil
}

func (a *attachment) Start() *delivery.Subscriber {
	routes := a.backend.router
	if a.durable {
		a.self = delivery.Of(&a.stored.Queue)
	} else {
		a.self = routes.NewSubscriber(routes.State.NewID(a.clientID()), a.clientID())
	}
	return a.self
}

func (a *attachment) Connect(t *turn.Turn, snap *delivery.Snapshot) {
	a.self.Connect(a.conn.Writer())
	if !a.durable {
		return
	}
	a.startFeeder(snap.Released)
	if !snap.Present && a.backend.router.WriteBehind.Open() {
		a.taking.StartFresh(t, a.self, a.peer, a.backend)
	}
}

func (a *attachment) startFeeder(held []shard.Serial) {
	delivery.Of(&a.stored.Queue).Connect(a.conn.Writer())
	a.feeder = a.backend.router.StartFeeder(delivery.Feeding{
		Session: a.stored, Peer: a.peer, To: (*receiver)(a), Task: a.conn.Task(), Held: held, Window: a.window,
	})
	a.window = delivery.WindowGrant{}
}

func (a *attachment) Stop(t *turn.Turn, _ delivery.Departure) {
	a.stopped = true
	if a.self != nil {
		a.self.Connect(nil)
	}
	a.taking.Stop(t)
	if a.feeder != nil {
		a.feeder.Stop()
		delivery.Of(&a.stored.Queue).Connect(nil)
	}
}

func (a *attachment) Depart(_ *turn.Turn, how delivery.Departure) {
	records := &a.conn.Journal().Draft().Records
	switch {
	case a.feeder != nil:
		how.Record(records, a.stored.ID(), a.feeder.Next(), a.conn.Writer(), writer.Own)
	case a.storing != 0:
		how.Record(records, a.storing, 0, a.conn.Writer(), writer.Own)
	}
}

func (a *attachment) Release() {
	a.window.Release(a.backend.router)
	if a.granted {
		a.backend.hub.Registry.Release(a.clientID())
	}
}

func (*attachment) Tend(*turn.Turn) {}

func (a *attachment) Deadline() clock.Time {
	if a.feeder == nil {
		return clock.Never
	}
	return a.feeder.RetryAt()
}

func (*attachment) Buffered() int64 { return 0 }

func (a *attachment) Publish(t *turn.Turn, f *delivery.Fanout) {
	if !f.Spread() {
		return
	}
	d, behind := a.conn.Journal().Draft(), &a.backend.router.WriteBehind
	patient := behind.Open()
	if d.Offer(f, func(s *delivery.Subscriber) bool { return s.TakesOffers(t.Now, patient) }) {
		return
	}
	d.WriteOffers(t)
	committing, _ := a.conn.Journal().Drafts()
	mayOvertake := committing != nil && committing.OfferedBytes > 0 // what is declined of that has yet to be proposed
	if !patient || mayOvertake || a.backend.pipeline.Stopped() || !behind.Reserve(&f.Publish.Body) {
		d.Records.Bytes = f.AppendRecords(d.Records.Bytes)
		return
	}
	// What the client published before goes first. Its replies still wait for it.
	if len(d.Records.Bytes) > 0 {
		a.backend.propose(t, d.Records.Bytes, nil)
		d.Records.Bytes, d.Pushed = d.Records.Bytes[:0], true
	}
	behind.Publish(f)
}

func (a *attachment) Commit(t *turn.Turn, d *session.Draft, must bool) bool {
	records := d.Records.End()
	must = must || len(records) > 0 || d.Pushed
	o := d.TakeOffering()
	if o == nil {
		if must {
			a.backend.propose(t, records, a.conn.Journal())
		}
		return must
	}
	behind := o.OfferHere(t, a.backend, a.conn.Journal(), !must && !a.backend.pipeline.Stopped())
	if must {
		a.backend.propose(t, records, o)
	} else {
		o.Committed(nil)
	}
	return !behind
}

func (a *attachment) Deliver(t *turn.Turn) {
	a.out = a.conn.Writer().Lock()
	if a.feeder != nil {
		if records := a.feeder.Feed(t); len(records) > 0 {
			d := a.conn.Journal().Draft()
			d.Records.Bytes = append(d.Records.Bytes, records...)
		}
	}
	a.out.Drain(t)
	a.out.Unlock()
}

func (a *attachment) Answered(t *turn.Turn, answer delivery.Answer) {
	if answer.IsFirst() {
		a.feeder.Answered(answer.To.Serial, answer.Refusal == nil)
	}
	if a.taking.Answered(t, answer) {
		return
	}
	answer.Record(&a.conn.Journal().Draft().Records, a.stored.ID(), t.Now)
}

func (a *attachment) Progress(*turn.Turn, uint64) (delivery.Progress, bool) {
	return a.feeder.Progress(), true
}

func (a *attachment) Replay(t *turn.Turn, body *store.Body, how writer.Terms) {
	f, d := a.backend.router.Fanout(t), a.conn.Journal().Draft()
	a.taking.Store(t) // what it has is older, and must be resent first
	d.WriteOffers(t)
	f.Start(body)
	f.Enqueue(a.self, how).Sent = true
	d.Records.Bytes = f.AppendRecords(d.Records.Bytes)
}

func (a *attachment) Subscription(filter string) (shard.Subscription, bool) {
	return a.stored.Subscription(filter)
}

func (a *attachment) Subscribed() int { return a.stored.SubscriptionCount() }

func (*attachment) Lingering() []string { return nil }

func (a *attachment) Subscribe(_ *turn.Turn, filter string, sub shard.Subscription, replay bool) {
	r := shard.Subscribe{Session: a.sessionID(), Filter: filter, Options: sub.Options, SubIDs: sub.SubIDs, Replay: replay}
	if topic.IsShared(filter) {
		r.Group = a.backend.router.State.NewID(filter)
	}
	session.Record(a.conn.Journal(), r)
}

// sessionID returns that of the stored session. For a clean one it first records that.
func (a *attachment) sessionID() shard.ID {
	if a.stored != nil {
		return a.stored.ID()
	}
	if a.storing != 0 {
		return a.storing
	}
	routes, d := a.backend.router, a.conn.Journal().Draft()
	a.storing = routes.State.NewID(a.clientID())
	a.backend.hub.Registry.AddUser(&d.Records, a.clientID(), a.peer.User)
	shard.Add(&d.Records, shard.Open{Session: a.storing, ClientID: a.clientID(), Window: a.window.Open(routes, a.peer.Window)})
	d.OnCommit(func(*turn.Turn) {
		a.stored, _ = routes.State.Client(a.clientID())
		if !a.stopped {
			a.startFeeder(nil)
		}
	})
	return a.storing
}

// Reaffirm has nobody to wait for.
func (*attachment) Reaffirm() {}

func (*attachment) Leave(string) {}

func (a *attachment) Unsubscribe(filter string) {
	session.Record(a.conn.Journal(), shard.Unsubscribe{Session: a.stored.ID(), Filter: filter})
}

func (*attachment) Settled() bool { return true }

// receiver is an attachment as its feeder sees it.
type receiver attachment

func (r *receiver) HasRoom() bool { return r.out.HasRoom() }

func (r *receiver) MakeRoom(t *turn.Turn) bool { return r.out.MakeRoom(t) }

func (r *receiver) Admits(_ *turn.Turn, qos byte, _ int) bool { return r.out.Admits(qos) }

func (r *receiver) Idle() bool { return r.out.Idle() }

func (r *receiver) Send(t *turn.Turn, m *writer.Outgoing, d *writer.Delivery) bool {
	sent := r.out.Send(t, m, writer.Own, d)
	if sent && d.QoS == 0 {
		r.conn.Journal().Draft().Records.Complete(r.stored.ID(), d.Serial)
		r.Took()
	}
	if sent && r.durable {
		r.taking.Sent(t, r.self, r.peer, r.backend, d)
	}
	return sent
}

func (r *receiver) Release(t *turn.Turn, serial shard.Serial) { r.out.Release(t, serial) }

func (r *receiver) Took() { r.conn.Writer().Took(1) }

func (r *receiver) Excuse() { r.out.Excuse() }

func (r *receiver) Kick(t *turn.Turn, why *packet.Error) { r.conn.Kick(t, why) }

// Forward is reached only as the connection ends, since the session's subscriber has the writer.
func (r *receiver) Forward(t *turn.Turn, _ *writer.Outgoing, _ writer.Terms) {
	t.Drop(tally.DroppedOffline, r.conn.Writer().ID)
}

func (r *receiver) Unstored() store.Depth { return r.conn.Writer().Depth() }

func (r *receiver) InFlight() int { return r.conn.Writer().InFlight() }

func (r *receiver) Purge() { r.self.PurgeUnstored() }

func (r *receiver) HoldsBack(t *turn.Turn, stored store.Depth) bool {
	return r.conn.Writer().HoldsBack(t, stored)
}
