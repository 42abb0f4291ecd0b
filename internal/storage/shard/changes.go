package shard

import "github.com/holdfast-mqtt/holdfast/internal/storage/store"

// changes is what has changed in one shard since the last checkpoint.
type changes struct {
	queues   []saver
	wills    byClient[*Will]
	claims   byClient[ID]
	profiles byClient[Profile]
	replica  bool
}

// byClient has the latest value for some client ids, which is zero for one that has gone.
type byClient[V any] map[string]V

func (m *byClient[V]) set(clientID string, value V) {
	if *m == nil {
		*m = byClient[V]{}
	}
	(*m)[clientID] = value
}

func (c *changes) addQueue(changed saver) {
	if q := changed.base(); !q.dirty {
		q.dirty = true
		c.queues = append(c.queues, changed)
	}
}

func (c *changes) reset() {
	for _, q := range c.queues {
		q.base().dirty = false
	}
	*c = changes{}
}

// saveChanges adds those of the shard, which has the given number, to a checkpoint.
func (sh *shard) saveChanges(c *store.Checkpoint, number int) {
	for _, q := range sh.changed.queues {
		if base := q.base(); base.saved || !base.ended {
			q.save(c)
			base.saved = true
		}
	}
	changed := sh.changed
	c.Later(func() { changed.saveClients(c) })
	if changed.replica {
		c.Set(store.Key(keyReplica, uint64(number)), sh.appendReplica(nil), nil)
	}
}

func (c *changes) saveClients(to *store.Checkpoint) {
	for clientID, w := range c.wills {
		if w != nil {
			to.Set(namedKey(keyWill, clientID), store.AppendUint(nil, uint64(w.Delay), uint64(w.Due)), w.Msg)
		} else {
			to.Delete(namedKey(keyWill, clientID))
		}
	}
	for clientID, holder := range c.claims {
		if holder != 0 {
			to.Set(namedKey(keyClaim, clientID), store.AppendUint(nil, uint64(holder)), nil)
		} else {
			to.Delete(namedKey(keyClaim, clientID))
		}
	}
	for clientID, profile := range c.profiles {
		if profile != (Profile{}) {
			room := make([]byte, 0, 8+len(profile.User.Name)+len(profile.History))
			to.Set(namedKey(keyProfile, clientID), profile.append(room), nil)
		} else {
			to.Delete(namedKey(keyProfile, clientID))
		}
	}
}
