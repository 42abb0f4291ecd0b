package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Will is a message to publish for a client that has gone. It is immutable.
type Will struct {
	Delay uint32
	Due   clock.Time // Never while the client is connected
	// Msg expires as if it had been published at time zero.
	Msg *store.Message
}

// IsWillOf reports whether a record is one whole [SetWill] of a client.
func IsWillOf(record []byte, clientID string) bool {
	d := store.NewDecoder(record)
	if d.Uint() != typeSetWill || d.Text() != clientID {
		return false
	}
	d.Uint()
	new(store.Body).Decode(&d)
	return d.Err() == nil && !d.More()
}

// setWill stores a client's will, or removes it if will is nil.
func (s *State) setWill(clientID string, will *Will) {
	sh := s.byName(clientID)
	if old := put(sh, sh.wills, clientID, will); old != nil {
		s.footprint.wills.Add(-WillBytes(clientID, old.Msg.Len()))
	}
	if will != nil {
		s.footprint.wills.Add(WillBytes(clientID, will.Msg.Len()))
	} else {
		s.prune(clientID)
	}
	if s.disk != nil {
		sh.changed.wills.set(clientID, will)
	}
}

func (s *State) scheduleWill(r ScheduleWill) {
	if old := s.byName(r.ClientID).wills[r.ClientID]; old != nil {
		s.setWill(r.ClientID, &Will{Delay: old.Delay, Due: r.Due, Msg: old.Msg})
	}
}

// put stores a value in one of a shard's maps, or deletes it if it is nil, and
// returns the one before.
func put[V any](sh *shard, m map[string]*V, key string, value *V) (old *V) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if old = m[key]; value != nil {
		m[key] = value
	} else {
		delete(m, key)
	}
	return old
}
