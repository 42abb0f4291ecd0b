package shard

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// Retained is a topic's retained message. It is immutable.
type Retained struct {
	Origin string // the publisher's client id, for No Local
	Msg    *store.Message
	// Version grows with each message that is retained, on any topic, or in a
	// cluster, on any of its shard.
	Version uint64
}

func (s *State) nextVersion() uint64 {
	if s.replicated() {
		return s.shards[s.entry.shard].seq + 1
	}
	s.version++
	return s.version
}

func (s *State) retain(r *Retained) {
	var body store.Body
	r.Msg.View(&body)
	topic := string(body.Topic)
	if len(body.Payload) == 0 { // [MQTT-3.3.1-6] [MQTT-3.3.1-7]
		r = nil
	}
	s.setRetained(topic, r)
}

func (s *State) unretain(r Unretain) {
	if old := s.byName(r.Topic).retained[r.Topic]; old != nil && old.Version == r.Version {
		s.setRetained(r.Topic, nil)
	}
}

func (s *State) setRetained(topic string, r *Retained) {
	sh := s.byName(topic)
	if put(sh, sh.retained, topic, r) == r {
		return
	}
	s.tell(Fact{Key: Key{Name: topic}, Retained: r})
	if s.feed.Retained(topic, r); s.disk != nil {
		s.dirty.retained[topic] = r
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
