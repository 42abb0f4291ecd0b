package delivery

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Rules says which of the gate's are in force. It is safe for concurrent use.
//
// Reading is checked as a message is matched, so that a queue holds nothing for a client
// that may not have it. One that has waited is checked again as it leaves, under the rules
// of that moment, and is a dead letter if it fails. A node that has no copy of a session
// cannot make the first check, and leaves it to the second.
type Rules struct {
	gate     *auth.Gate
	keeper   *timekeeper.Keeper
	restrict atomic.Bool   // some client may not use some topic
	edition  atomic.Uint64 // counts the changes
	since    atomic.Int64  // the time of the last
}

func (r *Rules) init(gate *auth.Gate, keeper *timekeeper.Keeper) {
	r.gate, r.keeper = gate, keeper
	r.Changed()
}

// Changed says that the gate has new rules.
func (r *Rules) Changed() {
	r.restrict.Store(r.RightsOf(shard.User{}, "") != nil)
	r.since.Store(int64(r.keeper.Now()))
	r.edition.Add(1)
}

// RightsOf returns what a user may do under a client id, or nil if it may use every topic.
func (r *Rules) RightsOf(user shard.User, clientID string) *auth.Grant {
	if r.gate == nil || IsResident(clientID) {
		return nil
	}
	grant := r.gate.GrantFor(user.Name, user.Named, cmp.Or(user.Member, clientID))
	if grant.Unrestricted() {
		return nil
	}
	if !r.restrict.Load() {
		r.restrict.Store(true)
	}
	return grant
}

// awaitsHeir reports whether nobody can connect as a session's user any more. That user's
// rights then say nothing of what the session should be given.
func (r *Rules) awaitsHeir(user shard.User) bool {
	return r.gate != nil && !user.Proved && !r.gate.AdmitsUnproved(user.Named)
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

// MayRead reports false if the subscriber is known not to be allowed a topic.
func (s *Subscriber) MayRead(name []byte) bool {
	switch {
	case s.group != nil:
		return slices.ContainsFunc(s.Members(), func(m shard.Member) bool { return Of(&m.Session.Queue).MayRead(name) })
	case s.Stored:
		if rights, known := s.storedRights(); known {
			return rights == nil || rights.CanReceive(name)
		}
	}
	if f := s.feeder.Load(); f != nil {
		return f.MayRead(name)
	}
	w := s.writer.Load()
	return w == nil || w.MayRead(name)
}

// storedRights reports false if it is not known who will read what the session is given.
func (s *Subscriber) storedRights() (_ *auth.Grant, ok bool) {
	rules, state := &s.router.Rules, s.router.State
	edition, changes := rules.edition.Load(), state.UserChanges(s.ID.Shard())
	known := s.rights.Load()
	if known != nil && known.edition == edition && known.userChanges.Load() == changes {
		return known.grant, !known.awaitsHeir
	}
	clientID, user, ok := state.SessionUser(s.ID)
	if !ok {
		return nil, false
	}
	if known == nil || known.edition != edition || known.user != user {
		known = &storedRights{grant: rules.RightsOf(user, clientID), user: user, awaitsHeir: rules.awaitsHeir(user), edition: edition}
	}
	known.userChanges.Store(changes)
	s.rights.Store(known)
	return known.grant, !known.awaitsHeir
}

// WantedByAnother says that a user who does not have a session has asked for its client id.
func (s *Subscriber) WantedByAnother(now clock.Time) { s.userSince.Store(int64(now)) }
