package delivery

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A group deals its messages unread, since their bodies may be on disk. So a member may be
// lent one that it may not read, or that is too large for it, and then finds it another home.
// Giving it back would not do: the group would deal it to the same member again.

// unfit is a delivery that the client cannot be sent. It holds a reference.
type unfit struct {
	shard.Delivery
	again bool
	why   shard.Reason
}

// setUnfit leaves such a delivery for passOn, which needs the shard unlocked.
func (r *round) setUnfit(d *shard.Delivery, again bool, msg *store.Message, why shard.Reason) result {
	r.router.Memory.Hold(msg)
	r.unfit = unfit{Delivery: *d, again: again, why: why}
	r.unfit.Msg = msg
	return isUnfit
}

// passOn disposes of the round's unfit message, and reports false if it has to wait for
// room. A group's goes to a member that is connected, or else into the queue of one that
// will be back. What nobody can have is a dead letter.
func (r *round) passOn() bool {
	d := r.unfit
	r.unfit = unfit{}
	defer r.router.Memory.Release(d.Msg)
	var body store.Body
	d.Msg.View(&body)
	r.to.Took() // or it would, if it could

	var next nextMember
	var lender *group
	if d.Borrowed() && !d.again { // one that may have begun goes to no other [MQTT-4.8.2-4]
		if q := r.router.State.Queue(d.Lender()); q != nil {
			lender = Of(q).group
			next = lender.nextMember(r.Feeder, &body, d.why)
			if !next.exists && Of(q).MayRead(body.Topic) { // those who may are too small
				d.why = shard.TooLarge
			}
		}
	}
	switch {
	case d.why == shard.TooLarge && !d.Borrowed() && !r.sharesTopic(body.Topic): // [MQTT-3.1.2-25]
		r.giveUp(d.Serial, tally.DroppedTooLarge)
	case d.why == shard.ReadDenied && !next.exists && !d.again && !d.Adopted() && r.wasNeverAllowed(d.At, lender):
		r.giveUp(d.Serial, tally.DroppedReadDenied)
	case d.again && d.QoS == 2:
		r.withhold(d.Serial)
	case !next.exists:
		r.setAside(d.Serial, d.why)
	case next.Member == nil:
		r.to.Excuse()
		r.retryAt = r.t.Now.Add(clock.Tick)
		r.passing.Store(true)
		return false
	default:
		shard.Add(&r.records, shard.Pass{From: r.queue.ID, Serial: d.Serial, To: next.Session.ID(), Offline: !next.connected})
	}
	r.passBy(d.Serial)
	r.passing.Store(false)
	return true
}

// sharesTopic reports whether a message in the session's own queue may have been a group's.
func (f *Feeder) sharesTopic(name []byte) bool {
	for filter := range f.session.Subscriptions() {
		if _, shared, ok := topic.SplitShared(filter); ok && topic.Match(shared, string(name)) {
			return true
		}
	}
	return false
}

// wasNeverAllowed reports whether a message that nobody may read was queued only because its
// publisher's node could not tell. One that could would have left the queue out, so it is no
// dead letter. lender is nil for the session's own message.
func (r *round) wasNeverAllowed(published clock.Time, lender *group) bool {
	since, unchecked := r.router.Backend.Unchecked(r.queue.ID.Shard(), lender != nil)
	if !unchecked {
		return false
	}
	changed := max(since, clock.Time(r.router.Rules.since.Load()), clock.Time(r.queue.userSince.Load()))
	if lender != nil {
		members, _ := lender.state.Status()
		changed = max(changed, lender.unchangedSince(members, r.t.Now))
	}
	return published > changed.Add(time.Second) // the nodes' times differ a little
}

// couldTake reports whether a member is fit for a message that another could not be sent. How
// large a packet it takes is known only while it is connected.
func couldTake(m *shard.Member, body *store.Body, why shard.Reason) bool {
	s := Of(&m.Session.Queue)
	if f := s.feeder.Load(); f != nil {
		return s.MayRead(body.Topic) && f.Peer.Fits(body, min(body.QoS, m.Options.QoS()), m.SubIDs)
	}
	return why != shard.TooLarge && s.MayRead(body.Topic)
}

// nextMember is the one that is to have such a message.
type nextMember struct {
	*shard.Member      // nil if none has room now
	exists        bool // one may read it
	connected     bool
}

func (g *group) nextMember(from *Feeder, body *store.Body, why shard.Reason) (next nextMember) {
	members, _ := g.state.Status()
	first := g.passed.Add(1)
	for n := first; n < first+uint64(len(members)); n++ {
		m, f := memberAt(members, n)
		if m.Session == from.session || !couldTake(m, body, why) {
			continue
		}
		next.exists = true
		switch {
		// Two that wait may be waiting for each other, so one message a tick goes regardless.
		case f != nil && (m.Session.Spare() || f.passing.Load() && from.passing.Load()):
			return nextMember{Member: m, exists: true, connected: true}
		case f != nil:
			next.Member, next.connected = nil, true
		case !next.connected && next.Member == nil && m.Session.Durable() && !Of(&m.Session.Queue).Full(One(body)):
			next.Member = m
		}
	}
	return next
}
