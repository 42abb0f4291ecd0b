package shard

import (
	"maps"
	"math"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// NeverExpires is the session expiry interval that has no end.
const NeverExpires = math.MaxUint32

// Session is the stored state of one MQTT session.
type Session struct {
	Queue
	durable bool

	attached   bool
	resumed    bool // it is older than the connection that is attached
	expiry     uint32
	detachedAt clock.Time

	subs    few.Map[Subscription]
	seated  int32 // how many of those have a seat
	early   int32 // how many of the window were sent before they were stored
	groups  []*Group
	inbound map[uint64]struct{} // QoS 2 packet ids that await PUBREL

	// The window holds the deliveries that have a packet id, by serial.
	window   deque.Deque[Delivery]
	limit    int // for the session's own deliveries; zero when detached
	borrowed int // how many of the window came from groups
	bypassed bypassed
	next     Serial // for the next delivery
	resend   Serial // those before it predate this connection

	// Its part of the footprint. A map keeps the memory of the most that it held.
	reckoned, places int64
	mostInbound      int

	subsDirty  bool
	lastSubIDs packet.Props // shared by consecutive entries that are alike
}

// Durable reports whether the session can outlive a connection.
func (s *Session) Durable() bool { return s.durable }

// Status returns whether a connection is attached, the expiry interval, and for
// a detached session the time from which that runs.
func (s *Session) Status() (attached bool, expiry uint32, detachedAt clock.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attached, s.expiry, s.detachedAt
}

// Resumed reports whether the session was there before the connection that is attached.
func (s *Session) Resumed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resumed
}

// InFlight returns the number of deliveries in the window, and the stamp of the
// first if there is one.
func (s *Session) InFlight() (n int, first store.Stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n = s.window.Len(); n > 0 {
		first = s.window.At(0).Stamp()
	}
	return n, first
}

// Inbound returns, in order, the QoS 2 messages that await their release.
func (s *Session) Inbound() (all []Inbound) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.inbound) == 0 {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(s.inbound)) {
		all = append(all, inboundOf(s.id, key, true))
	}
	return all
}

func (s *State) session(id ID) *Session { return s.byID(id).sessions[id] }

func (s *State) addSession(id ID, clientID string, durable bool) *Session {
	sh := s.byID(id)
	session := &Session{durable: durable}
	s.initQueue(&session.Queue, id, clientID)
	session.watcher = s.feed.Opened(session)
	sh.mu.Lock()
	sh.sessions[id], sh.clients[clientID] = session, session
	sh.mu.Unlock()
	sh.stored.Add(session.weight())
	return session
}

func (s *State) open(r Open) {
	session := s.session(r.Session)
	resumed := session != nil
	if session == nil {
		if old := s.byID(r.Session).clients[r.ClientID]; old != nil {
			profile := old.home.profiles[r.ClientID]
			s.end(old.id)
			s.setProfile(r.ClientID, profile)
		}
		session = s.addSession(r.Session, r.ClientID, r.Durable)
	}
	session.mu.Lock()
	session.attached, session.resumed, session.expiry = true, resumed, r.Expiry
	session.limit, session.resend = r.Window, session.next
	session.refill()
	session.mu.Unlock()
	s.touch(session)
}

func (s *State) detach(r Detach) {
	session := s.session(r.Session)
	if session == nil || !session.attached {
		return
	}
	session.mu.Lock()
	session.attached, session.limit = false, 0
	session.expiry, session.detachedAt = r.Expiry, r.At
	session.mu.Unlock()
	s.recall(session, max(r.Unsent, session.resend))
	s.touch(session)
}

func (s *State) end(id ID) {
	session := s.session(id)
	if session == nil {
		return
	}
	s.detach(Detach{Session: id, Unsent: AllSent})
	for _, filter := range session.subs.Keys() {
		if session.sub(filter).group == Seated {
			s.post(Posted{Seat: SeatName(filter, id)})
		}
		s.unsubscribe(Unsubscribe{id, filter})
	}
	if s.entry.version >= DeadLetterVersion {
		s.abandon(session)
	}
	sh := s.byID(id)
	sh.mu.Lock()
	delete(sh.sessions, id)
	delete(sh.clients, session.name)
	unsettled := 0
	for session.window.Len() > 0 {
		d := session.window.PopFront()
		if s.drop(&d.Entry); !d.Released {
			unsettled++
		}
	}
	session.flight, session.ended = store.Depth{}, true
	sh.mu.Unlock()
	session.watcher.Lost(Ended, unsettled)
	s.clearEnded(session)
	sh.stored.Add(-session.weight())
	s.prune(session.name)
}

// weight is what the session adds to the count of those stored.
func (s *Session) weight() int64 { return int64(store.Bit(!IsSeat(s.name))) }

func (s *State) inbound(r Inbound) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	session.mu.Lock()
	switch {
	case !r.Awaiting:
		delete(session.inbound, r.key())
	case session.inbound == nil:
		session.inbound = map[uint64]struct{}{r.key(): {}}
	default:
		session.inbound[r.key()] = struct{}{}
	}
	session.mostInbound = max(session.mostInbound, len(session.inbound))
	if len(session.inbound) == 0 && session.mostInbound > FewInbound {
		session.inbound, session.mostInbound = nil, 0
	}
	session.mu.Unlock()
	s.touch(session)
}
