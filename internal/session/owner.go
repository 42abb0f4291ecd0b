package session

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// A client id belongs to the authenticated user who has it, for as long as that has a
// connection, a session or a will. Anybody else is turned away from its line, and has had
// no effect. One that no such user has goes to whoever comes next, unless it has an [unowned].

var errNotYours = packet.Errorf(packet.NotAuthorized, "the client id belongs to another user, or to a session that this login may not take over")

func (w waiter) user() shard.User {
	if w.claimant != nil {
		return shard.UserOf(w.claimant.records)
	}
	return w.conn.user
}

// admits reports whether a waiter has the right to the client id, as things stand.
func (cl *client) admits(w waiter) bool {
	admitted, _ := cl.judge(w)
	return admitted
}

// judge is admits, with the objection if it is one that only an operator can overrule.
func (cl *client) judge(w waiter) (admitted bool, objection string) {
	var owner string
	switch {
	case shard.IsSeat(cl.id), isResident(cl.id):
		return true, ""
	case cl.holder != nil:
		owner = cl.holder.user.Owner()
	case !cl.isGuests():
		owner = cl.hub.State.Dossier(cl.id).User.Owner()
	}
	if owner != "" {
		return owner == w.user().Owner(), ""
	}
	if !cl.isGuests() { // a guest is judged again by the server of its client id
		objection = cl.hub.objectionTo(w, cl.id)
	}
	return objection == "", objection
}

// holderUnproven reports whether the holder is a guest that may yet be turned away itself.
func (cl *client) holderUnproven() bool {
	return cl.isGuests() && cl.holder != nil && cl.holder.routed.Load() == nil
}

// turnAway refuses the waiters that have no right, and reports whether there were any.
func (cl *client) turnAway(t *Turn) bool {
	if cl.holderUnproven() {
		return false
	}
	before := len(cl.waiting)
	cl.waiting = slices.DeleteFunc(cl.waiting, func(w waiter) bool {
		admitted, objection := cl.judge(w)
		if objection != "" {
			cl.hub.Logger.Warn("a session with no owner was kept from a client; if it is that client's, list its id in auth.hand_over, or delete the session",
				"client_id", cl.id, "user", w.user().Name, "reason", objection)
		}
		switch {
		case admitted:
			return false
		case w.claimant != nil:
			cl.hub.member.answer(msgDenied, w.claimant.holder, cl.id)
		default:
			w.conn.kicked.Store(errNotYours)
			t.schedule(&w.conn.task)
		}
		return true
	})
	return len(cl.waiting) < before
}

// recordUser comes before the records that store a connection's session or will.
func (c *Conn) recordUser() {
	if c.user != (shard.User{}) || c.hub.State.Dossier(c.client.id).User != c.user {
		record(c, shard.Own{ClientID: c.client.id, User: c.user})
	}
}
