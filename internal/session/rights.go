package session

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// Reading is checked as a message is matched, so that a queue holds nothing for a client
// that may not have it. One that has waited is checked again as it leaves, under the rules
// of that moment, and is a dead letter if it fails. A node that has no copy of a session
// cannot make the first check, and leaves it to the second.

// rules says which of the gate's are in force.
type rules struct {
	restrict atomic.Bool   // some client may not use some topic
	edition  atomic.Uint64 // counts the reviews
	since    atomic.Int64  // the time of the last
}

func (h *Hub) noteRules() {
	h.rules.restrict.Store(h.rightsOf(shard.User{}, "") != nil)
	h.rules.since.Store(int64(h.Clock.Now()))
	h.rules.edition.Add(1)
}

// rightsOf returns what a user may do under a client id, or nil if it may use every topic.
func (h *Hub) rightsOf(user shard.User, clientID string) *auth.Grant {
	if h.Gate == nil || isResident(clientID) {
		return nil
	}
	if grant := h.Gate.GrantFor(user.Name, user.Named, cmp.Or(user.Member, clientID)); !grant.Unrestricted() {
		return grant
	}
	return nil
}

// takeRights puts a connection that has named its client id under the rules in force,
// unless it is the broker's own.
func (c *Conn) takeRights() {
	if c.internal {
		return
	}
	rights := c.hub.rightsOf(c.user, c.client.id)
	if c.out.rights.Store(rights); rights != nil && !c.hub.rules.restrict.Load() {
		c.hub.rules.restrict.Store(true)
	}
	if c.acked {
		c.hub.wake(&c.task) // it may have deliveries that were withheld
	} else if session, _ := c.hub.State.Client(c.client.id); session != nil && c.hub.State.Dossier(c.client.id).User != c.user {
		subscriberOf(&session.Queue).userSince.Store(int64(c.hub.Clock.Now()))
	}
}

func (o *outbox) mayRead(name []byte) bool {
	rights := o.rights.Load()
	return rights == nil || rights.CanReceive(name)
}

func (c *Conn) mayWrite(name []byte) bool {
	rights := c.out.rights.Load()
	return rights == nil || rights.CanPublish(name)
}

func (c *Conn) maySubscribe(filter string) bool {
	if c.internal || c.hub.Gate == nil {
		return true
	}
	grant := c.grant
	if grant == nil {
		grant = c.hub.Gate.GrantFor(c.user.Name, c.user.Named, cmp.Or(c.user.Member, c.client.id))
	}
	return grant.CanSubscribe(filter)
}

// storedRights are those of a stored session's user, which hold while it is offline too.
type storedRights struct {
	grant      *auth.Grant
	user       shard.User
	awaitsHeir bool
	// They are known to be right as of these.
	edition     uint64
	userChanges atomic.Uint64
}

// mayRead reports false if the subscriber is known not to be allowed a topic.
func (s *subscriber) mayRead(name []byte) bool {
	switch {
	case s.group != nil:
		members, _ := s.group.state.Status()
		return slices.ContainsFunc(members, func(m shard.Member) bool { return subscriberOf(&m.Session.Queue).mayRead(name) })
	case s.stored:
		if rights, known := s.storedRights(); known {
			return rights == nil || rights.CanReceive(name)
		}
	}
	c := s.conn.Load()
	return c == nil || c.out.mayRead(name)
}

// storedRights reports false if it is not known who will read what the session is given.
func (s *subscriber) storedRights() (_ *auth.Grant, ok bool) {
	h := s.hub
	edition, changes := h.rules.edition.Load(), h.State.UserChanges(s.id.Shard())
	known := s.rights.Load()
	if known != nil && known.edition == edition && known.userChanges.Load() == changes {
		return known.grant, !known.awaitsHeir
	}
	clientID, user, ok := h.State.SessionUser(s.id)
	if !ok {
		return nil, false
	}
	if known == nil || known.edition != edition || known.user != user {
		known = &storedRights{grant: h.rightsOf(user, clientID), user: user, awaitsHeir: h.awaitsHeir(user), edition: edition}
	}
	known.userChanges.Store(changes)
	s.rights.Store(known)
	return known.grant, !known.awaitsHeir
}

// skipForbidden leaves out of the turn's matches those that may not read a topic.
func (t *Turn) skipForbidden(name []byte) {
	t.matches.Omit(func(route router.Route[*subscriber]) bool {
		return !route.Subscriber.mayRead(name)
	})
}
