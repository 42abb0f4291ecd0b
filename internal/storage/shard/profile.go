package shard

import (
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// User is whose a client id is. The zero User is anonymous.
type User struct {
	Name string
	// Member is the client id of a seat's member, and empty for any other session.
	Member string
	Named  bool
	Proved bool // the name was authenticated, and not taken on trust
}

// Owner returns the only user who may have the client id, or "" if anybody may.
func (u User) Owner() string {
	if !u.Proved {
		return ""
	}
	return u.Name
}

// Append encodes the user:
//
//	| proved<<1 + named | name | member |
func (u User) Append(dst []byte) []byte {
	dst = store.AppendUint(dst, store.Bit(u.Proved)<<1|store.Bit(u.Named))
	return store.AppendBytes(store.AppendBytes(dst, u.Name), u.Member)
}

// DecodeUser reads what [User.Append] wrote.
func DecodeUser(d *store.Decoder) User {
	flags := d.Uint()
	return User{Name: d.Text(), Member: d.Text(), Named: flags&1 != 0, Proved: flags&2 != 0}
}

// Profile is what is known of a client id, while that has a session, a will or a claim.
type Profile struct {
	User    User
	History History // of a session that can outlive its connection
}

func (r Profile) append(dst []byte) []byte { return store.AppendBytes(r.User.Append(dst), r.History) }

func decodeProfile(d *store.Decoder) Profile { return Profile{DecodeUser(d), History(d.Text())} }

// Own says whose a client id is. It comes before the record that stores its session,
// will or claim, so that none of those is ever seen without its user.
type Own struct {
	ClientID string
	User     User
}

// Append encodes the record.
func (r Own) Append(dst []byte) []byte {
	return r.User.Append(store.AppendBytes(append(dst, typeOwn), r.ClientID))
}

// Profile returns that of a client id, which is zero if it has none.
func (s *State) Profile(clientID string) Profile {
	sh := s.byName(clientID)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return sh.profiles[clientID]
}

// SessionUser returns the client id and the user of a session, if this node stores it.
func (s *State) SessionUser(id ID) (clientID string, u User, ok bool) {
	sh := s.byID(id)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	session := sh.sessions[id]
	if session == nil {
		return "", u, false
	}
	return session.name, sh.profiles[session.name].User, true
}

// UserChanges returns a number that grows whenever a session of a shard may have
// passed to another user.
func (s *State) UserChanges(shard int) uint64 { return s.shards[shard].userChanges.Load() }

func (s *State) own(r Own) {
	profile := s.byName(r.ClientID).profiles[r.ClientID]
	profile.User = r.User
	s.setProfile(r.ClientID, profile)
}

// setProfile stores a profile, or removes it if it is zero.
func (s *State) setProfile(clientID string, profile Profile) {
	sh := s.byName(clientID)
	old := sh.profiles[clientID]
	if profile == old {
		return
	}
	session := sh.clients[clientID]
	if session != nil {
		clientID = session.name // one copy for both
	}
	sh.mu.Lock()
	if profile == (Profile{}) {
		delete(sh.profiles, clientID)
	} else {
		sh.profiles[clientID] = profile
	}
	sh.mu.Unlock()
	s.footprint.sessions.Add(profile.User.Bytes() - old.User.Bytes())
	if session != nil && profile.User != old.User {
		sh.userChanges.Add(1)
	}
	if s.disk != nil {
		sh.changed.profiles.set(clientID, profile)
	}
}

// prune follows the end of a client's session, will or claim. The history goes with the
// session, and the user with the last of the three.
func (s *State) prune(clientID string) {
	sh := s.byName(clientID)
	if sh.clients[clientID] != nil {
		return
	}
	var rest Profile
	if sh.wills[clientID] != nil || sh.claims[clientID] != 0 {
		rest.User = sh.profiles[clientID].User
	}
	s.setProfile(clientID, rest)
}

// seatUser gives a seat the user of its member.
func (s *State) seatUser(seat string, member *Session) {
	user := member.home.profiles[member.name].User
	user.Member = member.name
	s.own(Own{seat, user})
}

// appendProfiles adds a shard's to the items of an image. They go before its sessions.
func (sh *shard) appendProfiles(items [][]byte) [][]byte {
	for _, clientID := range slices.Sorted(maps.Keys(sh.profiles)) {
		items = append(items, sh.profiles[clientID].append(store.AppendBytes([]byte{imageProfile}, clientID)))
	}
	return items
}

// wipeProfiles removes those that an image which was cut short has left.
func (s *State) wipeProfiles(sh *shard) {
	for clientID := range sh.profiles {
		s.setProfile(clientID, Profile{})
	}
	sh.userChanges.Add(1)
}
