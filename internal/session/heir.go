package session

import (
	"fmt"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// An unowned is a stored session that was made anonymously, or under a name that was taken
// on trust. Once logins are checked, whoever resumes it becomes its owner, and can then end
// it. Nothing proves which login is its device's, so it goes only to one that has its name,
// or that could have read all of it and asks to keep it.
type unowned struct {
	hub      *Hub
	clientID string
	user     shard.User
	session  *shard.Session
	will     *shard.Will // or nil
}

// objectionTo says why a waiter may not have a client id that has no owner, or returns "".
func (h *Hub) objectionTo(w waiter, clientID string) string {
	if !w.user().Proved && h.Gate.AdmitsUnproved(true) { // anybody could give any name
		return ""
	}
	session, will := h.State.Client(clientID)
	if session == nil || !session.Durable() || w.user().Proved && h.Gate.HandsOver(clientID) {
		return ""
	}
	u := unowned{hub: h, clientID: clientID, user: h.State.Dossier(clientID).User, session: session, will: will}
	return u.objectionTo(w)
}

func (u unowned) objectionTo(w waiter) string {
	heir := w.user()
	_, expiry, _ := u.session.Status()
	switch {
	case heir.Named == u.user.Named && heir.Name == u.user.Name:
		return ""
	case expiry == 0, !u.hasMessages() && u.session.SubscriptionCount() == 0 && u.will == nil: // nothing could be lost
		return ""
	case !heir.Proved:
		return "the client has not logged in"
	case w.claimant != nil || w.conn.cleanStart:
		return "a clean start would end the session"
	case w.conn.expiry < u.hub.capExpiry(u.clientID, expiry):
		return fmt.Sprintf("the client would shorten the session's expiry from %d seconds", expiry)
	}
	return u.beyond(u.hub.Gate.GrantFor(heir.Name, heir.Named, u.clientID))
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

// awaitsHeir reports whether nobody can connect as a session's user any more. That user's
// rights then say nothing of what the session should be given.
func (h *Hub) awaitsHeir(user shard.User) bool {
	return !user.Proved && !h.Gate.AdmitsUnproved(user.Named)
}
