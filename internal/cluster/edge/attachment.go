package edge

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// attachment implements [session.Attachment] with a link for the client id, and one for each group.
type attachment struct {
	links *links
	epoch uint64
	conn  *session.Conn
	peer  *delivery.Peer
	self  atomic.Pointer[delivery.Subscriber] // nil until it starts

	own      link
	opening  *opening // nil once the connection has its answer
	session  shard.ID // zero unless it is persistent
	subs     few.Map[shard.Subscription]
	replayed uint64 // the last answer of its own link that a replay has seen
	outbox   outboxWait
	groups   groups
	taking   delivery.Taking
	wrote    uint16 // a bit for each shard that it has given a message

	stopped bool
	retryAt clock.Time
}

// opening is a request for a client id.
type opening struct {
	request  *registry.Request
	giveUpAt clock.Time
	toldLeft bool
	snapshot *delivery.Snapshot
	refusal  *packet.Error
}

func newAttachment(t *turn.Turn, ls *links, epoch uint64, c *session.Conn, req *registry.Request) *attachment {
	a := &attachment{links: ls, epoch: epoch, conn: c, peer: req.Peer, retryAt: clock.Never}
	a.opening = &opening{request: req, giveUpAt: t.Now.Add(ls.router.Limits.ConnectTimeout)}
	a.own.init(a, req.ClientID, writer.Own, c.Journal())
	a.outbox.owner = a
	a.groups.owner = a
	t.Schedule(c.Task())
	return a
}

func (a *attachment) retryBy(at clock.Time) { a.retryAt = min(a.retryAt, at) }

func (a *attachment) Deadline() clock.Time { return a.retryAt }

func (a *attachment) Buffered() int64 {
	size := a.own.size
	for _, s := range a.groups.seats {
		size += s.link.size
	}
	return size
}

func (a *attachment) Tend(t *turn.Turn) {
	a.retryAt = clock.Never
	for _, m := range a.own.collect(t) {
		switch body := m.GetBody().(type) {
		case *edgepb.Message_Attached:
			if a.opening != nil {
				a.opening.snapshot = snapshotOf(body.Attached.GetSnapshot())
			}
		case *edgepb.Message_Refused:
			if a.opening != nil {
				a.opening.refusal = errorOf(body.Refused)
			}
		case *edgepb.Message_Forwarded:
			a.outbox.forwarded(m.GetTicket())
		}
	}
	a.outbox.tend(t)
	a.groups.collect(t)
}

var errNoServer = packet.Errorf(packet.ServerUnavailable, "no node serves the shard of this client id now")

func (a *attachment) Opened(t *turn.Turn) (*delivery.Snapshot, *packet.Error) {
	o, l := a.opening, &a.own
	if o.snapshot != nil {
		a.opening, a.session = nil, o.snapshot.Session
		return o.snapshot, nil
	}
	left := a.conn.HasLeft(t.Now)
	switch {
	case o.refusal != nil:
		return nil, o.refusal
	case t.Now > o.giveUpAt || a.conn.Kicked() == session.ErrShutdown:
		return nil, errNoServer
	case left && (l.state != asked || !l.request.stands(l.shard())):
		return nil, registry.ErrLeft
	case left && !o.toldLeft:
		o.toldLeft = true
		l.tell(&edgepb.Message{Body: &edgepb.Message_Left{}})
	}
	if l.seek(t, none) {
		l.ask(encodeRequest(o.request))
	}
	return nil, nil
}

func none() []uint64 { return nil }

func (a *attachment) Start() *delivery.Subscriber {
	self := a.links.router.NewSubscriber(cmp.Or(a.session, a.own.id), a.own.name)
	a.self.Store(self)
	return self
}

func (a *attachment) Connect(t *turn.Turn, snap *delivery.Snapshot) {
	if snap.Session != 0 { // its groups' deliveries have no packet ids that outlast a connection
		a.conn.Writer().ScatterIDs(t.Now)
	}
	self := a.self.Load()
	self.Connect(a.conn.Writer())
	a.links.list(a, self)
	for _, filter := range snap.Subscriptions.Keys() {
		sub, _ := snap.Subscriptions.Get(filter)
		if !shard.IsVacating(filter, sub) {
			a.subs.Set(filter, sub)
		}
		if topic.IsShared(filter) {
			a.groups.resume(filter, sub, snap.Inbound)
		}
	}
}

func (a *attachment) Stop(t *turn.Turn, how delivery.Departure) {
	a.stopped = true
	if self := a.self.Load(); self != nil {
		self.Connect(nil)
	}
	a.taking.Stop(t)
	a.own.end()
	a.groups.stop(t, how)
}

func (a *attachment) Depart(t *turn.Turn, how delivery.Departure) {
	if a.self.Load() == nil {
		a.links.remove(&a.own) // first: its claim may yet be stored, and is then withdrawn as a stranger's
		if a.own.mail.ticket > 1 {
			a.links.withdraw(t, a.own.id, a.own.name, nil)
		}
		return
	}
	records := &a.conn.Journal().Draft().Records
	if a.session != 0 {
		how.Record(records, a.session, a.own.unsent, a.conn.Writer(), writer.Own)
	}
	shard.Add(records, shard.Unclaim{ClientID: a.own.name, Holder: a.own.id})
}

func (a *attachment) Release() {
	a.links.remove(&a.own)
	if self := a.self.Load(); self != nil {
		a.links.unlist(a, self)
	}
}

func (a *attachment) Deliver(t *turn.Turn) {
	if a.session != 0 && a.own.seek(t, none) {
		a.own.ask(&edgepb.Attach{Peer: encodePeer(a.peer)})
	}
	a.groups.tend(t)
	out := a.conn.Writer().Lock()
	a.groups.takeTurns(t, out)
	a.takeOffers(t, out)
	out.Drain(t)
	out.Unlock()
	a.own.report(t)
	a.groups.report(t)
}

// takeOffers declines them if any delivery that came before them has had to wait.
func (a *attachment) takeOffers(t *turn.Turn, out *writer.Locked) {
	l := &a.own
	for _, o := range l.offers {
		if l.arrivals.Len() == 0 || !guard.SentAll.On() {
			a.taking.Take(t, out, o)
		} else {
			o.Answer(delivery.Take{})
		}
	}
	clear(l.offers)
	l.offers = l.offers[:0]
}

// outcome is what has come of trying a link's first delivery.
type outcome int

const (
	moved   outcome = iota // it has been dealt with
	stuck                  // it waits, or there is none
	waitAll                // it is to go alone, so the others must wait too
)

// recheckRights is how soon a link asks again for a delivery that this node's rules forbid.
const recheckRights = time.Second

// forbids reports whether the client may no longer read a link's first delivery. If so, that goes
// back to the feeder, which has the last word once its node has the same rules.
func (a *attachment) forbids(t *turn.Turn, l *link) bool {
	name := l.first().body.Topic
	if a.conn.Writer().MayRead(name) {
		return false
	}
	a.links.router.Logger.Warn("a queued message is held back, since only the node that serves its queue lets the client read it; give every node the same rules",
		"client_id", a.own.name, "topic", string(name))
	l.detach(t.Now.Add(recheckRights))
	t.Schedule(a.conn.Task())
	return true
}

// send tries a link's first delivery, which is not released. It adds to the records that a function
// returns, if the delivery needs no answer.
func (a *attachment) send(t *turn.Turn, out *writer.Locked, l *link, stored shard.ID, records func() *shard.Records) outcome {
	d := l.first()
	switch {
	case d.Marks&writer.Alone != 0 && !out.Idle():
		return waitAll
	case !out.Admits(d.QoS) || !out.MakeRoom(t) || a.forbids(t, l):
		return stuck
	}
	m := writer.Outgoing{Body: d.body}
	if d.large != nil {
		m = writer.Of(d.large)
	}
	sent := false
	if d.Marks&writer.Again == 0 && d.body.Expired(t.Moment()) { // [MQTT-3.3.2-5]
		t.Drop(tally.DroppedExpired, a.own.name)
	} else if sent = out.Send(t, &m, l.source, &d.Delivery); !sent { // the feeder has seen to that
		a.conn.Kick(t, packet.Errorf(packet.UnspecifiedError, "a delivery is over the client's Maximum Packet Size"))
		return stuck
	}
	m.Release(a.links.router.Memory)
	if !sent {
		l.answered(d.Serial, d.Marks, false)
	}
	if !sent || d.QoS == 0 {
		records().Complete(stored, d.Serial)
		a.conn.Writer().Took(1)
	}
	if sent && l.source == writer.Own {
		a.taking.Sent(t, a.self.Load(), a.peer, a, &d.Delivery)
	}
	l.pop()
	return moved
}

// sendOwn tries the first delivery of the client's own session.
func (a *attachment) sendOwn(t *turn.Turn, out *writer.Locked) outcome {
	switch d := a.own.first(); {
	case d == nil:
		return stuck
	case d.released:
		out.Release(t, d.Serial)
		a.own.pop()
		return moved
	}
	return a.send(t, out, &a.own, a.session, a.records)
}

func (a *attachment) records() *shard.Records { return &a.conn.Journal().Draft().Records }

func (a *attachment) Answered(t *turn.Turn, answer delivery.Answer) {
	if answer.To.Source != writer.Own {
		a.groups.answered(t, answer)
		return
	}
	if answer.IsFirst() {
		a.own.answered(answer.To.Serial, answer.To.Marks, answer.Refusal == nil)
	}
	if !a.taking.Answered(t, answer) {
		answer.Record(a.records(), a.session, t.Now)
	}
}

func (a *attachment) Progress(t *turn.Turn, mark uint64) (delivery.Progress, bool) {
	return a.own.progress(t, &a.replayed, mark)
}

// Replay makes the message one of the connection's own records, so it cannot arrive after the
// barrier has gone.
func (a *attachment) Replay(t *turn.Turn, body *store.Body, how writer.Terms) {
	a.taking.Store(t) // what it has is older, and must be resent first
	target := shard.Target{Queue: a.session, QoS: how.QoS, Retain: how.Retain, SubIDs: how.SubIDs, Sent: true}
	shard.Add(a.records(), &shard.Publish{Body: *body, Targets: []shard.Target{target}})
}

func (a *attachment) Subscription(filter string) (shard.Subscription, bool) {
	return a.subs.Get(filter)
}

func (a *attachment) Subscribed() int { return a.subs.Len() }

func (a *attachment) Lingering() (filters []string) {
	for _, s := range a.groups.seats {
		if _, subscribed := a.subs.Get(s.filter); !subscribed {
			filters = append(filters, s.filter)
		}
	}
	return filters
}

func (a *attachment) Subscribe(_ *turn.Turn, filter string, sub shard.Subscription, replay bool) {
	sub.Since = math.MaxUint64 // the versions of retained messages have no order across shards
	a.subs.Set(filter, sub)
	r := shard.Subscribe{Session: a.session, Filter: filter, Options: sub.Options, SubIDs: sub.SubIDs, Replay: replay}
	if topic.IsShared(filter) {
		r.Group = shard.Seated
		// Not before: a seat that the session did not know of would never end.
		a.conn.Journal().Draft().OnCommit(func(*turn.Turn) { a.groups.join(filter, sub) })
	}
	if a.session != 0 {
		shard.Add(a.records(), r)
	}
}

// Reaffirm sends the shard a record that does nothing, since the answer says which routes it has made.
// An earlier connection may have ended before its own had spread.
func (a *attachment) Reaffirm() {
	shard.Add(a.records(), shard.Holds{ClientID: a.own.name, Holder: a.own.id})
}

func (a *attachment) Leave(filter string) { a.groups.leave(filter) }

func (a *attachment) Unsubscribe(filter string) {
	sub, _ := a.subs.Get(filter)
	a.subs.Delete(filter)
	switch {
	case a.session == 0:
	case topic.IsShared(filter): // the session keeps it until the seat is empty, so as to resume that, or end it
		shard.Add(a.records(), shard.Subscribe{Session: a.session, Filter: filter, Options: shard.Vacating, SubIDs: sub.SubIDs, Group: shard.Seated})
	default:
		shard.Add(a.records(), shard.Unsubscribe{Session: a.session, Filter: filter})
	}
}

func (a *attachment) Settled() bool { return a.groups.agreed() }

// outboxWait keeps a draft that has posted messages from being done until they have been forwarded.
type outboxWait struct {
	owner     *attachment
	committed atomic.Bool
	waiting   bool
	ticket    uint64
	request   request
}

// Committed implements [commit.Proposer].
func (w *outboxWait) Committed(err error) {
	conn := w.owner.conn
	if err != nil {
		conn.Journal().Committed(err)
		return
	}
	w.committed.Store(true)
	w.owner.links.router.Scheduler.Wake(conn.Task())
}

func (w *outboxWait) tend(t *turn.Turn) {
	a := w.owner
	if w.committed.Load() {
		w.committed.Store(false)
		w.waiting, w.request = true, request{}
	}
	if !w.waiting {
		return
	}
	if a.links.epoch.Load() != a.epoch {
		w.waiting = false
		a.conn.Journal().Committed(delivery.ErrDeposed)
		return
	}
	if !w.request.stands(a.own.shard()) && w.request.aim(a.own.shard()) {
		w.ticket++
		a.links.tell(a.epoch, w.request.server, &edgepb.Message{
			Id: uint64(a.own.id), Ticket: w.ticket, Body: &edgepb.Message_AwaitOutbox{AwaitOutbox: uint64(a.session)},
		})
	}
	a.retryBy(t.Now.Add(seekEvery))
}

func (w *outboxWait) forwarded(ticket uint64) {
	if w.waiting && ticket == w.ticket {
		w.waiting = false
		w.owner.conn.Journal().Committed(nil)
	}
}
