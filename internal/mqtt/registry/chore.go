package registry

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// chore stores the next thing that is due for a client that is not connected, or else
// returns the time at which there will be one.
func (cl *client) chore(t *turn.Turn) (due clock.Time) {
	r := cl.registry
	stored, will := r.router.State.Client(cl.id)
	due = clock.Never
	ended := stored == nil
	if stored != nil {
		attached, expiry, detachedAt := stored.Status()
		if attached { // its connection went with its node
			cl.detach(t, stored, expiry)
			return 0
		}
		due = r.SessionEnd(cl.id, expiry, detachedAt)
		ordered := slices.ContainsFunc(cl.orders, func(o order) bool { return o.endSession })
		emptySeat := shard.IsSeat(cl.id) && stored.SubscriptionCount() == 0 && stored.Depth().Messages == 0
		ended = expiry == 0 || t.Now > due || ordered || emptySeat
	}
	if will != nil {
		willDue := r.router.Scheduler.Time.Deadline(will.Due-clock.Time(0).AddSeconds(will.Delay), will.Due)
		switch {
		case ended || t.Now > willDue || cl.nextStartsClean(): // [MQTT-3.1.2-8]
			cl.publishWill(t, stored, will)
			return 0
		case will.Due == clock.Never:
			storeRecord(t, cl, ScheduleWill(cl.id, cl.leftAt, will.Delay))
			return 0
		}
		due = min(due, willDue)
	}
	if stored != nil && ended {
		storeRecord(t, cl, shard.End{Session: stored.ID()})
	}
	return due
}

// detach records the end of a connection that could not.
func (cl *client) detach(t *turn.Turn, stored *shard.Session, expiry uint32) {
	var p delivery.Proposal
	if n, _ := stored.InFlight(); n > 0 {
		shard.Add(&p.Records, shard.Unanswered{Session: stored.ID(), End: shard.AllSent})
	}
	shard.Add(&p.Records, shard.Detach{Session: stored.ID(), At: cl.leftAt, Expiry: expiry, Unsent: shard.AllSent})
	cl.registry.History.Note(t, &p.Records, cl.id, cl.registry.AnnounceUnseen(t, cl.id, cl.leftAt, stored.Durable()))
	cl.store(t, &p)
}

// AnnounceUnseen publishes the end of a connection that went with its node, and returns the event.
func (r *Registry) AnnounceUnseen(t *turn.Turn, clientID string, at clock.Time, persistent bool) shard.Event {
	e := shard.Event{Kind: shard.Disconnected, At: r.router.Scheduler.Time.Wall(at), Reason: r.Backend.UnseenEnd()}
	r.History.Announce(t, e, Announcement{ClientID: clientID, User: r.router.State.Profile(clientID).User.Name, Persistent: persistent})
	return e
}

// nextStartsClean reports whether the first in line is about to end the session.
func (cl *client) nextStartsClean() bool {
	if len(cl.waiting) == 0 {
		return false
	}
	first := cl.waiting[0]
	admitted, _ := cl.judge(first)
	return first.request.CleanStart && admitted
}

// ScheduleWill returns the record that says when the will of a client that has left is due.
func ScheduleWill(clientID string, leftAt clock.Time, delay uint32) shard.ScheduleWill {
	r := shard.ScheduleWill{ClientID: clientID}
	if delay > 0 {
		r.Due = leftAt.AddSeconds(delay)
	}
	return r
}

// publishWill publishes a will and, in the same batch, deletes it, so that a crash can neither
// lose nor repeat it. Like any retained message, a retained will is stored first, and routed by
// a second call.
func (cl *client) publishWill(t *turn.Turn, stored *shard.Session, will *shard.Will) {
	routes := cl.registry.router
	var body store.Body
	will.Msg.View(&body)
	if body.Expires != 0 {
		body.Expires += t.Now
	}
	body.At = t.Now
	rights := routes.Rules.RightsOf(routes.State.Profile(cl.id).User, cl.id)
	if rights != nil && !cl.willRetained && !rights.CanPublish(body.Topic) {
		t.Drop(tally.DroppedWriteDenied, cl.id)
		storeRecord(t, cl, shard.ClearWill{ClientID: cl.id})
		return
	}
	if body.Retain && !cl.willRetained && cl.retainWill(t, will, &body) {
		return
	}
	cl.willRetained = false

	var publisher shard.ID
	if stored != nil {
		publisher = stored.ID()
	}
	var p delivery.Proposal
	shard.Add(&p.Records, shard.ClearWill{ClientID: cl.id})
	cl.registry.Backend.AddWill(t, &p, cl.id, publisher, &body)
	cl.store(t, &p)
}

// retainWill reports false if there is no room.
func (cl *client) retainWill(t *turn.Turn, will *shard.Will, body *store.Body) bool {
	routes := cl.registry.router
	var promised quota.Promises // only for now: all wills together are a small part of the room
	refusal := routes.TakeRoomToRetain(&promised, cl.id, will.Msg)
	promised.Release(routes.Quotas)
	if refusal != nil {
		t.Drop(tally.DroppedRefused, cl.id)
		routes.Logger.Warn("will not retained", "client_id", cl.id, "reason", refusal.Reason)
		return false
	}
	cl.willRetained = true
	p := delivery.Proposal{Confirm: guard.ConfirmRetained.On()}
	routes.Backend.Add(&p, shard.Of(string(body.Topic)), (&shard.Retain{Origin: cl.id, Body: *body}).Append(nil))
	cl.store(t, &p)
	return true
}
