package shard

import (
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The IDs of a cluster's connections, and so of its clean sessions, are in no shard. Each names
// the epoch of its node.
const (
	cleanBit    = 1 << 63
	cleanSerial = 36 // bits
)

// CleanID returns the ID of the nth clean session of an epoch.
func CleanID(epoch, n uint64) ID {
	return ID(cleanBit | epoch<<cleanSerial | n&(1<<cleanSerial-1))
}

// Epoch returns that of a [CleanID], or zero for any other.
func (id ID) Epoch() uint64 {
	if id&cleanBit == 0 {
		return 0
	}
	return uint64(id&^cleanBit) >> cleanSerial
}

// A group's members may be in any shard, so in a cluster each has a seat: a session
// in the group's own shard, which borrows for it. A seat's name is the group's
// filter, a NUL, which no client id can hold, and the member's ID.

// Seated stands for the group of a subscription that has a seat.
const Seated ID = 1

// SeatName returns the name of a member's seat in a group.
func SeatName(filter string, member ID) string {
	return filter + "\x00" + strconv.FormatUint(uint64(member), 16)
}

// SeatMember returns the member whose seat has a name.
func SeatMember(name string) ID {
	_, member, _ := strings.Cut(name, "\x00")
	id, _ := strconv.ParseUint(member, 16, 64) // zero is no session's
	return ID(id)
}

// SeatFilter returns the filter of the group in which a seat is.
func SeatFilter(name string) string {
	filter, _, _ := strings.Cut(name, "\x00")
	return filter
}

// IsSeat reports whether a session's name is that of a seat.
func IsSeat(name string) bool { return strings.IndexByte(name, 0) >= 0 }

// Holder returns the connection that has a client id, or zero.
func (s *State) Holder(clientID string) ID {
	sh := s.byName(clientID)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.claims[clientID]
}

// Claims returns those of a shard, in order of client id.
func (s *State) Claims(shard int) (claims []Claim) {
	sh := &s.shards[shard]
	sh.mu.Lock()
	for id, holder := range sh.claims {
		claims = append(claims, Claim{ClientID: id, Holder: holder})
	}
	sh.mu.Unlock()
	slices.SortFunc(claims, func(a, b Claim) int { return strings.Compare(a.ClientID, b.ClientID) })
	return claims
}

// claim stores a claim, or removes it if it has no holder.
func (s *State) claim(r Claim) {
	sh := s.byName(r.ClientID)
	sh.mu.Lock()
	if r.Holder != 0 {
		sh.claims[r.ClientID] = r.Holder
	} else {
		delete(sh.claims, r.ClientID)
	}
	sh.mu.Unlock()
	if s.disk != nil {
		sh.changed.claims.set(r.ClientID, r.Holder)
	}
}

func (s *State) withdraw(r Withdraw) {
	sh := s.byName(r.ClientID)
	if sh.claims[r.ClientID] != r.Holder {
		return
	}
	if session := sh.clients[r.ClientID]; session != nil {
		s.detach(Detach{Session: session.id, At: r.At, Expiry: session.expiry})
	}
	s.unclaim(Unclaim{ClientID: r.ClientID, Holder: r.Holder, withdrawWill: true})
}

// checkHolder applies a [Holds].
func (s *State) checkHolder(d *store.Decoder) {
	sh := &s.shards[s.entry.shard]
	clientID, holder := d.Bytes(), ID(d.Uint())
	if sh.claims[string(clientID)] != holder {
		s.entry.fenced = true
		d.Rest()
	}
}

func (s *State) unclaim(r Unclaim) {
	if s.byName(r.ClientID).claims[r.ClientID] != r.Holder {
		return
	}
	if r.withdrawWill { // first, or the client could be seen gone with its will in place
		s.setWill(r.ClientID, nil)
	}
	s.claim(Claim{ClientID: r.ClientID})
	s.prune(r.ClientID)
	s.feed.Unclaimed(r.ClientID)
}
