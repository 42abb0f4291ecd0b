package shard

import (
	"maps"
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// Subscription is a session's interest in one filter.
type Subscription struct {
	Options packet.Options
	SubIDs  packet.Props // its Subscription Identifier property, if any

	// Replaying says that the retained messages from topic Next on are still owed,
	// up to version Since. Later ones reach the session as they are published.
	Replaying bool
	Next      string
	Since     uint64

	group ID
}

// Subscription returns the session's subscription to a filter.
func (s *Session) Subscription(filter string) (Subscription, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subs.Get(filter)
}

// sub is for the applying goroutine. It returns the zero Subscription if there is none.
func (s *Session) sub(filter string) Subscription {
	sub, _ := s.subs.Get(filter)
	return sub
}

// SeatedAtQoS2 returns the first filter of a subscription that has a seat and QoS 2, or "".
// It is for the visitor of [Session.Deliveries].
func (s *Session) SeatedAtQoS2() (first string) {
	if s.seated == 0 {
		return ""
	}
	for filter, sub := range s.subs.All() {
		if sub.group == Seated && sub.Options.QoS() == 2 && (first == "" || filter < first) {
			first = filter
		}
	}
	return first
}

// Vacating marks the stored subscription of a member that has unsubscribed, and whose seat has
// yet to end. No shared subscription can have this option of its own.
const Vacating = packet.NoLocal

// IsVacating reports whether a subscription is kept only for that.
func IsVacating(filter string, sub Subscription) bool {
	return sub.Options.Has(Vacating) && topic.IsShared(filter)
}

// SubscriptionCount returns the number of the session's subscriptions.
func (s *Session) SubscriptionCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subs.Len()
}

// Subscriptions returns a copy of the session's subscriptions, by filter.
func (s *Session) Subscriptions() map[string]Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Collect(s.subs.All())
}

// CopySubscriptions adds them to a map.
func (s *Session) CopySubscriptions(to *few.Map[Subscription]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for filter, sub := range s.subs.All() {
		to.Set(filter, sub)
	}
}

func (s *State) subscribe(r Subscribe) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	sub := session.sub(r.Filter)
	sub.Options, sub.SubIDs = r.Options, r.SubIDs
	if r.Replay {
		if sub.Replaying, sub.Next, sub.Since = true, "", s.version; s.replicated() {
			sub.Since = math.MaxUint64 // the versions of other shards have no order with this
		}
	}
	switch r.Group {
	case 0:
		s.feed.Subscribed(session, r.Filter, sub)
		s.tell(session.fact(r.Filter, sub))
	case Seated:
		sub.group = Seated
	default:
		sub.group = s.join(session, r.Group, r.Filter, sub).id
	}
	s.setSubscription(session, r.Filter, &sub)
}

func (s *State) unsubscribe(r Unsubscribe) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	sub, ok := session.subs.Get(r.Filter)
	if !ok {
		return
	}
	switch sub.group {
	case 0:
		s.feed.Unsubscribed(session, r.Filter)
		s.tell(Fact{Key: Key{session.id, r.Filter}})
	case Seated:
	default:
		s.leave(session, s.group(sub.group))
	}
	s.setSubscription(session, r.Filter, nil)
}

func (s *State) replayed(r Replayed) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	if sub, ok := session.subs.Get(r.Filter); ok {
		sub.Replaying, sub.Next = !r.Done, r.Next
		s.setSubscription(session, r.Filter, &sub)
	}
}

// setSubscription stores a subscription, or removes it if sub is nil.
func (s *State) setSubscription(session *Session, filter string, sub *Subscription) {
	s.putSubscription(session, filter, sub)
	session.subsDirty = true
	s.touch(session)
}
