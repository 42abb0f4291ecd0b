package shard

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// retainedSet is a shard's retained messages, which belong to its applying goroutine. A tree of
// them takes a third of the memory that a map would.
type retainedSet struct {
	byTopic *btree.BTreeG[*store.Retained]
	bytes   int64 // of their bodies
}

func newRetainedSet() retainedSet { return retainedSet{byTopic: btree.NewG(32, store.ByTopic)} }

func (set *retainedSet) len() int { return set.byTopic.Len() }

// get returns nil for a topic that has none.
func (set *retainedSet) get(topic string) *store.Retained {
	r, _ := set.byTopic.Get(store.RetainedOn(topic))
	return r
}

// put sets a topic's message, or removes it if r is nil, and returns the one before.
func (set *retainedSet) put(topic string, r *store.Retained) (old *store.Retained) {
	if r == nil {
		old, _ = set.byTopic.Delete(store.RetainedOn(topic))
	} else {
		old, _ = set.byTopic.ReplaceOrInsert(r)
		set.bytes += int64(r.Len())
	}
	if old != nil {
		set.bytes -= int64(old.Len())
	}
	return old
}

// all yields them in order of topic.
func (set *retainedSet) all(yield func(*store.Retained) bool) { set.byTopic.Ascend(yield) }

func (set *retainedSet) oldestFirst() []*store.Retained {
	return slices.SortedFunc(set.all, func(a, b *store.Retained) int { return cmp.Compare(a.Version, b.Version) })
}

func (s *State) nextVersion() uint64 {
	if s.replicated() {
		return s.shards[s.entry.shard].seq + 1
	}
	s.version++
	return s.version
}

// retain reads an origin and a body, from a record or an image.
func (s *State) retain(version uint64, d *store.Decoder) {
	var body store.Body
	origin := d.Text()
	body.Decode(d)
	switch {
	case d.Err() != nil:
	case len(body.Payload) == 0: // [MQTT-3.3.1-6] [MQTT-3.3.1-7]
		s.setRetained(string(body.Topic), nil)
	default:
		r := s.known(version, origin, &body)
		if r == nil {
			r = s.disk.RetainedBodies().New(version, origin, &body)
		}
		s.setRetained(r.Topic(), r)
	}
}

// known returns a message if the node has been told of it already, or else nil.
func (s *State) known(version uint64, origin string, body *store.Body) *store.Retained {
	if s.Known == nil || !s.replicated() {
		return nil
	}
	// A version alone would not do: after a recovery it may be given to another message.
	f := s.Known(s.entry.shard, string(body.Topic))
	if f == nil || f.Retained == nil || !f.Retained.Is(version, origin, body) {
		return nil
	}
	return f.Retained
}

func (s *State) unretain(r Unretain) {
	if old := s.byName(r.Topic).retained.get(r.Topic); old != nil && old.Version == r.Version {
		s.setRetained(r.Topic, nil)
	}
}

// setRetained sets a topic's message, or clears it if r is nil.
func (s *State) setRetained(topic string, r *store.Retained) {
	if !s.putRetained(topic, r) {
		return
	}
	s.tell(Fact{Key: Key{Name: topic}, Retained: r})
	if s.disk != nil {
		s.dirty.retained[topic] = r
	}
}

func (s *State) putRetained(topic string, r *store.Retained) (changed bool) {
	old := s.byName(topic).retained.put(topic, r)
	if old == r {
		return false
	}
	bodies := s.disk.RetainedBodies()
	bodies.Hold(r)
	bodies.Release(old)
	s.feed.Retained(topic, r)
	return true
}

// saveRetained adds to a checkpoint the messages that have changed, and those whose bodies it writes.
func (s *State) saveRetained(c *store.Checkpoint) {
	changed := s.dirty.retained // which may be a whole shard's, after a move
	for _, r := range c.Retained() {
		topic := r.Topic()
		if changed[topic] != r && s.byName(topic).retained.get(topic) == r {
			changed[topic] = r
		}
		s.needFormat(2)
	}
	c.Later(func() {
		for topic, r := range changed {
			if r != nil {
				r.Save(c, namedKey(keyRetained, topic))
			} else {
				c.Delete(namedKey(keyRetained, topic))
			}
		}
	})
}

func (s *State) loadRetained(topic []byte, d *store.Decoder) {
	if r := s.disk.RetainedBodies().Load(topic, d); r != nil {
		s.putRetained(r.Topic(), r)
	}
}

// appendRetained appends the next retained messages to a chunk of an image.
func (x *Export) appendRetained(chunk []byte) []byte {
	n := 0
	for size := x.weigh(chunk); n < len(x.retained) && size < x.size; n++ {
		size += x.retained[n].Len() + len(x.retained[n].Origin()) + blobBytes
	}
	next := x.retained[:n]
	x.retained = x.retained[n:]
	x.state.disk.RetainedBodies().Visit(next, func(i int, body *store.Body, problem error) bool {
		if problem != nil {
			x.fail(problem)
			return false
		}
		chunk = body.Append(store.AppendBytes(store.AppendUint(chunk, imageRetained, next[i].Version), next[i].Origin()))
		return true
	})
	clear(next)
	return chunk
}
