package registry

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A client id belongs to the authenticated user who has it, for as long as that has a
// connection, a session or a will. Anybody else is turned away from its line, and has had
// no effect. One that no such user has goes to whoever comes next, unless it has an [unowned].

// judge reports whether a claim has the right to the client id, as things stand, and the objection
// if it is one that only an operator can overrule.
func (cl *client) judge(c *claim) (admitted bool, objection string) {
	var owner string
	switch {
	case shard.IsSeat(cl.id), delivery.IsResident(cl.id):
		return true, ""
	case cl.holder != nil:
		owner = cl.holder.owner
	default:
		owner = cl.registry.router.State.Profile(cl.id).User.Owner()
	}
	if owner != "" {
		return owner == c.owner, ""
	}
	objection = cl.registry.objectionTo(c.request)
	return objection == "", objection
}

// turnAway refuses the claims that have no right, and reports whether there were any.
func (cl *client) turnAway(t *turn.Turn) bool {
	before := len(cl.waiting)
	cl.waiting = slices.DeleteFunc(cl.waiting, func(c *claim) bool {
		admitted, objection := cl.judge(c)
		if objection != "" {
			cl.registry.router.Logger.Warn("a session with no owner was kept from a client; if it is that client's, list its id in auth.hand_over, or delete the session",
				"client_id", cl.id, "user", c.request.Peer.User.Name, "reason", objection)
		}
		switch {
		case !admitted:
			c.Refused(t, ErrNotYours)
		case cl.holder != nil && c.Left():
			c.Refused(t, ErrLeft)
		default:
			return false
		}
		return true
	})
	return len(cl.waiting) < before
}

// An unowned is a stored session that was made anonymously, or under a name that was taken
// on trust. Once logins are checked, whoever resumes it becomes its owner, and can then end
// it. Nothing proves which login is its device's, so it goes only to one that has its name,
// or that could have read all of it and asks to keep it.
type unowned struct {
	registry *Registry
	user     shard.User
	session  *shard.Session
	will     *shard.Will // or nil
}

// objectionTo says why a request may not have a client id that has no owner, or returns "".
func (r *Registry) objectionTo(req *Request) string {
	gate, state, proved := r.router.Gate, r.router.State, req.Peer.User.Proved
	if gate == nil || !proved && gate.AdmitsUnproved(true) { // anybody could give any name
		return ""
	}
	stored, will := state.Client(req.ClientID)
	if stored == nil || !stored.Durable() || proved && gate.HandsOver(req.ClientID) {
		return ""
	}
	return unowned{registry: r, user: state.Profile(req.ClientID).User, session: stored, will: will}.objectionTo(req)
}

func (u unowned) objectionTo(req *Request) string {
	heir := req.Peer.User
	_, expiry, _ := u.session.Status()
	switch {
	case heir.Named == u.user.Named && heir.Name == u.user.Name:
		return ""
	case expiry == 0, !u.hasMessages() && u.session.SubscriptionCount() == 0 && u.will == nil: // nothing could be lost
		return ""
	case !heir.Proved:
		return "the client has not logged in"
	case req.CleanStart:
		return "a clean start would end the session"
	case req.Expiry < u.registry.CapExpiry(req.ClientID, expiry):
		return fmt.Sprintf("the client would shorten the session's expiry from %d seconds", expiry)
	}
	return u.beyond(u.registry.router.Gate.GrantFor(heir.Name, heir.Named, req.ClientID))
}

func (u unowned) hasMessages() bool {
	inFlight, _ := u.session.InFlight()
	return inFlight > 0 || u.session.Depth().Messages > 0
}

// beyond names a part of the session that some rights do not reach, or returns "".
func (u unowned) beyond(rights *auth.Grant) string {
	subscriptions := u.session.Subscriptions()
	for _, filter := range slices.Sorted(maps.Keys(subscriptions)) {
		if !rights.CanSubscribe(filter) || !rights.CanReceiveAll(filter) {
			return fmt.Sprintf("the user may not read all of the subscription %.200q", filter)
		}
	}
	if len(subscriptions) == 0 && u.hasMessages() && !rights.CanReceiveAll("#") {
		return "the user may not read every topic, and no subscription says what the queue holds"
	}
	if u.will != nil && !rights.CanPublish(u.will.Msg.Topic()) {
		return "the user may not write to the topic of the session's will"
	}
	return ""
}
