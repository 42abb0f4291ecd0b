package bridge

import (
	"context"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/consumer"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
)

const (
	// farewell is how long a link that is ending waits for replies, and then for each
	// broker to take its last packets.
	farewell = time.Second
	// beats is how often in each keep-alive period the remote connection is looked at.
	beats = 4
	// maxReplies is how many replies may wait for a side. No broker that reads them has so
	// many outstanding, since there are fewer packet ids.
	maxReplies = 1 << 18
)

// link is a bridge's two connections, for as long as both last. One goroutine runs it.
type link struct {
	*bridge
	local    local
	remote   *remote
	out, in  *lane
	requests *requests
	up       bool

	failure error // unless nil, its end, which is held against the messages in flight
	hurry   bool  // and the next link, which goes on with the search for a bad one, need not back off

	// In beats: since bytes last came, since any were last sent, and since the last ping.
	silent, idle, unpinged int
	// The oldest message that the remote has not answered, and for how many beats.
	oldest     *message
	unanswered int
}

func newLink(b *bridge, here local, r *remote, out terms) *link {
	newLane := func(from, to side, t terms, rs rules, counts *traffic) *lane {
		return &lane{
			bridge: b, local: here, remote: r.wire, to: to, terms: t, rules: rs, traffic: counts,
			allowance: 1, releases: newReleases(from, to),
		}
	}
	in := terms{window: math.MaxUint16, maxQoS: 2, maxPacket: int(b.hub.Router.Limits.MaxPacketSize), retain: true}
	l := &link{
		bridge: b, local: here, remote: r, requests: newRequests(b, r, time.Now()),
		out: newLane(here, r.wire, out, b.out, &b.record.out), in: newLane(r.wire, here, in, b.in, &b.record.in),
	}
	if b.MaxRate > 0 {
		l.out.limiter = rate.NewLimiter(rate.Limit(b.MaxRate), 1+b.MaxRate/20)
	}
	if r.manner == plain {
		l.out.echoes = &b.echoes
	}
	for _, id := range b.hub.Residents.Get(b.id).Awaiting {
		if r.resumed {
			l.in.releases.stale[id] = true
		} else {
			l.in.releases.free(id)
		}
	}
	r.start()
	return l
}

// carry returns when either connection has ended, or soon after the context has.
func (l *link) carry(ctx context.Context) error {
	l.record.connections.Add(1)
	beat, alarm := time.NewTicker(l.remote.keepAlive/beats), time.NewTimer(math.MaxInt64)
	defer beat.Stop()
	defer alarm.Stop()
	stop := ctx.Done()
	var deadline <-chan time.Time
	for {
		if now := time.Now(); deadline == nil {
			due := l.advance(ctx, now)
			if !due.IsZero() {
				alarm.Reset(due.Sub(now))
			}
		} else if l.out.sent.Len()+l.in.sent.Len() == 0 {
			return ctx.Err()
		}
		l.local.Flush()
		l.remote.flush()

		var err error
		fromLocal, fromRemote := l.intake()
		select {
		case events, open := <-fromLocal:
			if !open {
				return localError(l.local.Err())
			}
			if err := l.handleLocal(events); err != nil {
				return err
			}
		case a := <-fromRemote:
			err = l.handleRemote(ctx, a)
		case <-l.local.RoomMade():
		case buf := <-l.remote.written:
			l.remote.wrote(buf)
		case now := <-beat.C:
			err = l.beat(now)
		case <-alarm.C:
		case <-stop:
			stop, deadline = nil, time.After(farewell)
		case <-deadline:
			return ctx.Err()
		}
		if err != nil {
			err = l.explain(err)
			if l.blame(err) {
				l.failure = err
			}
			return err
		}
	}
}

// advance sends what can be sent, and returns when more can be, or zero if that depends on a packet.
func (l *link) advance(ctx context.Context, now time.Time) time.Time {
	if l.requests.ask(now) && !l.up {
		l.up = true
		l.enter(inspect.BridgeUp)
		l.log.Info("bridge up", "client_id", l.remoteID, "version", l.remote.version, "session_present", l.remote.resumed)
	}
	if l.lacksPubcomp {
		l.out.releases.fence(l.remote.wire)
	}
	due := l.in.pump(ctx, now)
	if l.up {
		due = earlier(due, l.out.pump(ctx, now))
	}
	if l.out.maxQoS == 0 {
		l.out.fence()
	}
	return due
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// intake returns the arrivals of each side whose lane has room. If neither has, each
// may await replies that are behind the other's messages; then this broker is read on,
// since its window is known.
func (l *link) intake() (fromLocal <-chan []consumer.Event, fromRemote <-chan arrival) {
	if !l.in.full() {
		fromRemote = l.remote.arrivals
	}
	l.out.overrun = l.out.full() && l.in.full() && l.in.sent.Len() > 0
	if !l.out.full() || l.out.overrun {
		fromLocal = l.local.Events()
	}
	return fromLocal, fromRemote
}

// handleLocal takes what this broker has done.
func (l *link) handleLocal(events []consumer.Event) error {
	now := time.Now()
	for _, e := range events {
		switch e.Kind {
		case consumer.Delivered:
			if err := l.onDelivery(e.Message); err != nil {
				return err
			}
		case consumer.Answered:
			r := receipt{id: e.ID, qos: e.QoS}
			if e.Refusal != nil {
				r.code, r.reason = e.Refusal.Code, quoted(e.Refusal.Reason)
			}
			if err := l.in.receipt(r, now); err != nil {
				return err
			}
		case consumer.Released:
			if l.remote.maxQoS < 2 { // the remote would not know the packet
				l.local.Complete(e.ID)
			} else {
				l.out.releases.release(e.ID)
			}
		case consumer.Completed:
			l.in.releases.complete(e.ID)
		}
	}
	return l.checkReplies(l.local)
}

// handleRemote takes packets from the remote.
func (l *link) handleRemote(ctx context.Context, a arrival) error {
	now := time.Now()
	for _, p := range a.packets {
		var err error
		switch p := p.(type) {
		case *packet.Publish:
			err = l.onPublish(p)
		case *oversized:
			m := newMessage(&p.Publish, l.remote.wire)
			m.refusal = tooLarge(p.size, l.in.maxPacket)
			l.in.take(m)
		case *packet.Ack:
			err = l.onAck(p, now)
		case *packet.Suback:
			err = l.requests.answer(ctx, p, now)
		case *packet.Ping:
			l.onPingresp()
		case *packet.Disconnect:
			err = &ending{did: "ended the connection", code: p.Code, detail: reasonOf(p.Props)}
		default:
			err = l.remote.broken(packet.Errorf(packet.ProtocolError, "it sent a packet that a client does not expect"))
		}
		if err != nil {
			return err
		}
	}
	if a.err != nil {
		return l.remote.broken(a.err)
	}
	return l.checkReplies(l.remote)
}

// checkReplies ends a link on which what a side has just sent leaves too many replies waiting.
func (l *link) checkReplies(sender side) error {
	if max(l.local.UnwrittenReplies(), l.remote.replies) > maxReplies {
		return fmt.Errorf("%s sends on while its replies go unread", sender.name())
	}
	return nil
}

// onPublish takes a message from the remote.
func (l *link) onPublish(p *packet.Publish) error {
	if _, ok := p.Props.Find(packet.TopicAlias); ok { // [MQTT-3.1.2-27]
		return l.remote.broken(packet.Errorf(packet.TopicAliasInvalid, "it was allowed no topic aliases"))
	}
	m := newMessage(p, l.remote.wire)
	m.echo = l.out.echoes != nil && l.out.echoes.take(p)
	l.in.take(m)
	return nil
}

// onDelivery takes a message from the bridge's queue.
func (l *link) onDelivery(p *packet.Publish) error {
	m := newMessage(p, l.local)
	if remoteName, kept := unwrap(p.Topic); kept {
		m.Topic, m.kept = remoteName, true
		m.QoS = min(m.QoS, 1) // its packet id may be one that the remote is using too
		l.in.take(m)
		return nil
	}
	// A dead letter comes after newer messages, and must not take their place at the remote.
	if p.Retain && delivery.WasTried(p) {
		still, err := l.hub.Residents.StillRetains(p)
		if err != nil { // it stays queued for the next link
			return fmt.Errorf("cannot read the message that is retained on %.100q: %w", p.Topic, err)
		}
		m.Retain = still
	}
	l.out.take(m)
	return nil
}

// onAck takes a reply from the remote.
func (l *link) onAck(ack *packet.Ack, now time.Time) error {
	r := receipt{id: ack.ID, qos: 1, code: ack.Code, reason: reasonOf(ack.Props)}
	switch ack.Type {
	case packet.PUBREL:
		l.in.releases.release(ack.ID)
		return nil
	case packet.PUBCOMP:
		l.out.releases.complete(ack.ID)
		return nil
	case packet.PUBREC:
		r.qos = 2
	}
	return l.out.receipt(r, now)
}

// onPingresp takes the remote's. This broker is sent no pings.
func (l *link) onPingresp() {
	l.remote.pings = max(l.remote.pings-1, 0)
	l.out.passFence()
	if r := &l.out.releases; r.passFence() && r.completed {
		l.lacksPubcomp = false
	}
}

// beat keeps the remote connection alive, and finds out if it is not, or if the remote is
// leaving something unanswered.
func (l *link) beat(now time.Time) error {
	r := l.remote
	l.silent, l.idle, l.unpinged = l.silent+1, l.idle+1, l.unpinged+1
	spoke, heard := r.spoke.Swap(false), r.heard.Swap(false)
	if spoke {
		l.idle = 1
	}
	// No answer can come while it is not read, or while the question is in a long write.
	excused := l.in.full() || spoke && r.writing
	if heard || excused {
		l.silent = 0
	}
	switch {
	case !l.hub.Residents.Serves(l.id):
		return errMoved
	case 2*l.in.refusedAtQoS2 >= l.MaxInflight:
		return errRenewed
	case l.silent >= 2*beats:
		return fmt.Errorf("the remote has been silent for %v", 2*r.keepAlive)
	case max(l.idle, l.silent) >= beats-1 && l.unpinged >= beats-1 && r.hasRoom():
		r.ping()
		l.unpinged = 0
	}
	l.echoes.age(now)
	if excused {
		l.unanswered = 0
		return nil
	}
	l.requests.beat(now, heard)
	return l.checkAnswers(heard)
}

// checkAnswers ends a link on which the remote is alive, and yet keeps a message from going
// on. MQTT allows a packet to be sent again only on a new connection [MQTT-4.4.0-1].
func (l *link) checkAnswers(alive bool) error {
	if oldest := l.out.oldest(); oldest == nil || oldest != l.oldest {
		l.oldest, l.unanswered = oldest, 0
	}
	l.unanswered++
	unreleased, patience := l.out.releases.beat(), 2*l.remote.keepAlive
	switch {
	case !alive:
	case l.unanswered > 2*beats: // AWS IoT Core discards what is over its rate, and says nothing
		return fmt.Errorf("the remote has left %.100q, at QoS %d, %w for %v", l.oldest.Topic, l.oldest.QoS, errUnanswered, patience)
	case unreleased > 2*beats:
		l.lacksPubcomp = true
		return fmt.Errorf("the remote has left a PUBREL unanswered for %v", patience)
	}
	return nil
}

// close passes on the replies that have come, so that their messages are not sent again.
func (l *link) close() {
	var failure string
	if l.failure != nil {
		failure = printable(l.failure)
	}
	leaving, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	lost, _ := l.local.Leave(leaving, failure) // what it has not read, it sends again
	l.out.traffic.lost.Add(uint64(lost))
	l.remote.leave(l.in.traffic)
	for _, lane := range []*lane{l.out, l.in} {
		lane.traffic.lost.Add(uint64(lane.qos0))
	}
}
