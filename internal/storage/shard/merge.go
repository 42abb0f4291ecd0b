package shard

import (
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Merger makes a single broker's state out of the images of a cluster's shards, which were
// all taken at one moment. It is the reverse of [State.Enlist].
//
// The caller adds every chunk, calls Unseat, and then publishes what is in each outbox to
// the targets that have not [Merger.Seen] it. What lasts is only what it checkpoints.
type Merger struct{ *State }

// NewMerger returns one with an empty state.
func NewMerger(disk *store.Disk) Merger {
	return Merger{New(new(store.Memory), disk)} // with no room, so that it caches no bodies
}

// Checkpoint leaves out what only a cluster stores.
func (m Merger) Checkpoint(end store.Position) *store.Checkpoint {
	for i := range m.shards {
		changed := &m.shards[i].changed
		changed.replica, changed.claims = false, nil
	}
	return m.State.Checkpoint(end)
}

// Seen reports whether a shard had been given an item of an outbox.
func (m Merger) Seen(shard int, item Once) bool {
	return item.Number <= m.shards[shard].seen[item.Source]
}

// Unseat makes members of the sessions that have seats, and ends the seats and the claims.
func (m Merger) Unseat() {
	m.entry.version = Version
	sessions := m.allSessions()
	for _, session := range sessions { // first, or a group could end for want of members
		m.rejoin(session)
	}
	for _, seat := range sessions {
		if IsSeat(seat.name) {
			m.vacate(seat)
		}
	}
	for _, session := range sessions {
		m.forgetSeats(session)
	}
	for i := range m.shards {
		sh := &m.shards[i]
		m.version = max(m.version, sh.seq)
		for clientID := range sh.claims {
			m.claim(Claim{ClientID: clientID})
			m.prune(clientID)
		}
	}
}

// rejoin turns a session's subscriptions that have seats into memberships.
func (m Merger) rejoin(session *Session) {
	for _, filter := range session.subs.Keys() {
		switch sub := session.sub(filter); {
		case sub.group != Seated:
		case sub.Options.Has(Vacating):
			m.unsubscribe(Unsubscribe{session.id, filter})
		default:
			m.subscribe(Subscribe{Session: session.id, Options: sub.Options, Group: m.NewID(filter), SubIDs: sub.SubIDs, Filter: filter})
		}
	}
}

// vacate ends a seat. If its member is stored, that keeps what it has taken into its own
// queue, and the rest goes back to the group, or if that has ended, to the member too. Any
// other seat ends like a clean session whose broker has crashed.
func (m Merger) vacate(seat *Session) {
	defer m.end(seat.id)
	member := m.session(SeatMember(seat.name))
	if member == nil {
		return
	}
	filter, _, _ := strings.Cut(seat.name, "\x00")
	m.unsubscribe(Unsubscribe{seat.id, filter})
	for seat.count() > 0 { // it was lent by a group that has ended, and never sent
		seat.mu.Lock()
		seat.window.PushBack(Delivery{Entry: seat.pop(&seat.waiting), Serial: AllSent})
		seat.mu.Unlock()
	}
	for seat.window.Len() > 0 {
		d := seat.window.Remove(seat.window.Len() - 1)
		_, taken := member.inbound[Inbound{PacketID: d.Serial.PacketID(), Seat: SeatTag(filter)}.key()]
		switch {
		case d.Released || taken && d.Serial != AllSent:
			m.drop(&d.Entry)
		case m.group(d.group) != nil:
			m.giveBack(d)
		default:
			d.SubIDs = member.sub(filter).SubIDs
			member.waiting.PushFront(d.Entry)
			m.touch(member)
		}
	}
}

// forgetSeats drops the packet ids that a session has had from its seats.
func (m Merger) forgetSeats(session *Session) {
	for key := range session.inbound {
		if r := inboundOf(session.id, key, false); r.Seat != 0 {
			m.inbound(r)
		}
	}
}
