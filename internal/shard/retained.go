package shard

import "github.com/holdfast-mqtt/holdfast/internal/store"

// Retained is a topic's retained message. It is immutable.
type Retained struct {
	Origin string // the publisher's client id, for No Local
	Msg    *store.Message
	// Version grows with each message that is retained, on any topic.
	Version uint64
}

func (s *State) retain(r *Retained) {
	var body store.Body
	r.Msg.View(&body)
	topic := string(body.Topic)
	if len(body.Payload) == 0 { // [MQTT-3.3.1-6] [MQTT-3.3.1-7]
		r = nil
	}
	if put(s.byName(topic), s.byName(topic).retained, topic, r) != r {
		s.dirty.retained[topic] = struct{}{}
		s.feed.Retained(topic, r)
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
