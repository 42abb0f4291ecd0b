package shard

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// What the parts of the state take in memory beside their names, in bytes. Each includes
// what the rest of the broker keeps for one.
const (
	sessionBytes = 1536 // with its history, and a user name of usual length
	usualUser    = 256
	willOverhead = 512

	subscriptionBytes = 176
	memberBytes       = 128
	// GroupBytes is what a group takes, beside its members.
	GroupBytes = 1024

	// InboundBytes is what a QoS 2 packet id takes, and DeliveryBytes a place in a window.
	InboundBytes  = 24
	DeliveryBytes = 112
	// FewInbound is how many of those ids a session may always have room for.
	FewInbound = 64
)

// SessionBytes returns the memory that a session takes, before it has anything.
func SessionBytes(clientID string) int64 { return sessionBytes + 2*int64(len(clientID)) }

// Bytes returns what the user adds to the memory of a client id.
func (u User) Bytes() int64 { return int64(max(len(u.Name)+len(u.Member)-usualUser, 0)) }

// WillBytes returns the memory that a client's will takes, whose body has a length.
func WillBytes(clientID string, body int) int64 { return willOverhead + int64(2*len(clientID)+body) }

// SubscriptionBytes returns the memory that a session takes for a subscription, beside its route.
func SubscriptionBytes(filter string) int64 {
	bytes := subscriptionBytes + int64(len(filter))
	if _, _, shared := topic.SplitShared(filter); shared {
		return bytes + memberBytes
	}
	return bytes
}

// footprint is the memory that a state takes for its clients, but for messages.
type footprint struct {
	sessions, subscriptions, wills atomic.Int64
	windows                        atomic.Int64 // their places beyond NarrowWindow
}

// SessionBytes returns the memory that sessions take, with their users, their QoS 2 packet
// ids and narrow windows.
func (s *State) SessionBytes() int64 { return s.footprint.sessions.Load() }

// WindowBytes returns the memory of the rest of their windows.
func (s *State) WindowBytes() int64 { return s.footprint.windows.Load() }

// SubscriptionBytes returns the memory that stored subscriptions and groups take.
func (s *State) SubscriptionBytes() int64 { return s.footprint.subscriptions.Load() }

// WillBytes returns the memory that wills take.
func (s *State) WillBytes() int64 { return s.footprint.wills.Load() }

const (
	// An empty window keeps its memory, so that steady traffic allocates none, if it has
	// only so many places or while all sessions and windows take less than spareWindows.
	smallWindow  = 4
	spareWindows = 8 << 20
)

// reckon brings the footprint up to date with a session that has changed.
func (s *State) reckon(session *Session) {
	if session.window.Len() == 0 && session.window.Cap() > smallWindow && s.SessionBytes()+s.WindowBytes() > spareWindows {
		session.mu.Lock()
		session.window = deque.Deque[Delivery]{}
		session.mu.Unlock()
	}
	var wide, bytes int64
	if !session.ended {
		places := int64(session.window.Cap())
		if session.waiting.paged != nil {
			places += int64(session.waiting.paged.Returned())
		}
		wide = max(places-NarrowWindow, 0)
		bytes = SessionBytes(session.name) + (places-wide)*DeliveryBytes + int64(session.mostInbound)*InboundBytes
	}
	if bytes != session.reckoned || wide != session.places {
		s.footprint.sessions.Add(bytes - session.reckoned)
		s.footprint.windows.Add((wide - session.places) * DeliveryBytes)
		session.reckoned = bytes
		session.places = wide
	}
}

// putSubscription stores a subscription, or removes it if sub is nil.
func (s *State) putSubscription(session *Session, filter string, sub *Subscription) {
	session.mu.Lock()
	defer session.mu.Unlock()
	before := session.subs.Len()
	if session.sub(filter).group == Seated {
		session.seated--
	}
	if sub != nil && sub.group == Seated {
		session.seated++
	}
	if sub != nil {
		session.subs.Set(filter, *sub)
	} else {
		session.subs.Delete(filter)
	}
	s.footprint.subscriptions.Add(int64(session.subs.Len()-before) * SubscriptionBytes(filter))
}
