package shard

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// The state's keys in the KV, beside those of package store.
//
//	'h'            | format | last batch | last id | last version | clock record |
//	'g' id:8       | name | queue |
//	's' id:8       | client id | durable | attached | expiry | detached at | limit |
//	               | next | resend | n | inbound id … | n | delivery … | queue |
//	'u' id:8       | subscription … |
//	'r' topic      | version | origin | body |
//	'w' client id  | delay | due | body |
//
//	delivery     = | serial | released | group | QoS<<1 + retain, in the group | entry |
//	subscription = | filter | options | identifiers | replaying | next | since | group |
const (
	keyHead          = 'h'
	keyGroup         = 'g'
	keySession       = 's'
	keySubscriptions = 'u'
	keyRetained      = 'r'
	keyWill          = 'w'
)

// dirt is what has changed since the last checkpoint.
type dirt struct {
	queues   []saver
	retained map[string]struct{}
	wills    map[string]struct{}
}

func (d *dirt) reset() {
	for _, q := range d.queues {
		q.base().dirty = false
	}
	*d = dirt{retained: map[string]struct{}{}, wills: map[string]struct{}{}}
}

// saver is a session or a group.
type saver interface {
	base() *Queue
	save(*store.Checkpoint)
}

// Checkpoint gathers what has changed since the last one. pos is the end of the
// last batch applied, from which recovery will replay the log.
func (s *State) Checkpoint(pos store.Position) *store.Checkpoint {
	c := s.disk.Checkpoint(pos)
	head := store.AppendUint(nil, format, s.batch, s.lastID.Load(), s.version)
	c.Set([]byte{keyHead}, s.time.appendFields(head), nil)
	for _, q := range s.dirty.queues {
		if base := q.base(); base.saved || !base.ended {
			q.save(c)
			base.saved = true
		}
	}
	for topic := range s.dirty.retained {
		if r := s.byName(topic).retained[topic]; r != nil {
			c.Set(namedKey(keyRetained, topic), store.AppendBytes(store.AppendUint(nil, r.Version), r.Origin), r.Msg)
		} else {
			c.Delete(namedKey(keyRetained, topic))
		}
	}
	for clientID := range s.dirty.wills {
		if w := s.byName(clientID).wills[clientID]; w != nil {
			c.Set(namedKey(keyWill, clientID), store.AppendUint(nil, uint64(w.Delay), uint64(w.Due)), w.Msg)
		} else {
			c.Delete(namedKey(keyWill, clientID))
		}
	}
	s.saving = s.dirty.queues
	s.dirty.reset()
	return c
}

// PageOut frees the memory of the entries that the last checkpoint holds. It
// must have been written.
func (s *State) PageOut() {
	for _, saved := range s.saving {
		q := saved.base()
		q.mu.Lock()
		q.paged.PageOut()
		q.mu.Unlock()
	}
	s.saving = nil
}

func namedKey(kind byte, name string) []byte { return append([]byte{kind}, name...) }

// set stores one of the queue's keys, or deletes it if the queue has ended.
func (q *Queue) set(c *store.Checkpoint, kind byte, value []byte) {
	if q.ended {
		value = nil
	}
	c.Set(store.Key(kind, uint64(q.id)), value, nil)
}

func (g *Group) save(c *store.Checkpoint) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.set(c, keyGroup, g.paged.Save(c, store.AppendBytes(nil, g.name)))
}

func (s *Session) save(c *store.Checkpoint) {
	s.mu.Lock() // saving marks the entries
	defer s.mu.Unlock()
	b := store.AppendUint(store.AppendBytes(make([]byte, 0, 64+len(s.name)), s.name), store.Bit(s.durable), store.Bit(s.attached),
		uint64(s.expiry), uint64(s.detachedAt), uint64(s.limit), uint64(s.next), uint64(s.resend), uint64(len(s.inbound)))
	for id := range s.inbound {
		b = store.AppendUint(b, uint64(id))
	}
	b = store.AppendUint(b, uint64(s.window.Len()))
	for i := range s.window.Len() {
		d := s.window.At(i)
		b = store.AppendUint(b, uint64(d.Serial), store.Bit(d.Released), uint64(d.group), store.PackQoS(d.groupQoS, d.groupRetain))
		b = c.AppendEntry(b, &d.Entry)
	}
	s.set(c, keySession, s.paged.Save(c, b))

	if s.subsDirty {
		s.subsDirty, b = false, nil
		for _, filter := range slices.Sorted(maps.Keys(s.subs)) {
			sub := s.subs[filter]
			b = store.AppendBytes(store.AppendUint(store.AppendBytes(b, filter), uint64(sub.Options)), sub.SubIDs)
			b = store.AppendUint(store.AppendBytes(store.AppendUint(b, store.Bit(sub.Replaying)), sub.Next), sub.Since, uint64(sub.group))
		}
		s.set(c, keySubscriptions, b)
	}
}

// Load fills a new state from the last checkpoint. It reads the ends of each
// queue, and none of what lies between.
func (s *State) Load(kv store.Reader) error {
	var formatErr error
	err := store.Scan(kv, keyHead, func(_ []byte, d *store.Decoder) {
		formatErr = checkFormat(d.Uint())
		s.batch = d.Uint()
		s.lastID.Store(d.Uint())
		s.version, s.time = d.Uint(), decodeClock(d)
	})
	if err = cmp.Or(formatErr, err); err != nil {
		return err
	}
	defer s.dirty.reset()

	for _, kind := range []struct {
		key  byte
		load func(ID, *store.Decoder)
	}{{keyGroup, s.loadGroup}, {keySession, s.loadSession}, {keySubscriptions, s.loadSubscriptions}} {
		if err := store.ScanNumbered(kv, kind.key, func(id uint64, d *store.Decoder) { kind.load(ID(id), d) }); err != nil {
			return err
		}
	}
	if err := store.Scan(kv, keyRetained, func(_ []byte, d *store.Decoder) {
		s.retain(&Retained{Version: d.Uint(), Origin: d.Text(), Msg: decodeMessage(d)})
	}); err != nil {
		return err
	}
	return store.Scan(kv, keyWill, func(clientID []byte, d *store.Decoder) {
		s.setWill(string(clientID), &Will{Delay: uint32(d.Uint()), Due: clock.Time(d.Uint()), Msg: decodeMessage(d)})
	})
}

func (s *State) loadQueue(loaded saver, d *store.Decoder) {
	q := loaded.base()
	q.paged.Load(d)
	q.saved = true
	s.touch(loaded)
}

func (s *State) loadGroup(id ID, d *store.Decoder) { s.loadQueue(s.addGroup(id, d.Text()), d) }

func (s *State) loadSession(id ID, d *store.Decoder) {
	session := s.addSession(id, d.Text(), d.Bool())
	session.attached, session.expiry, session.detachedAt = d.Bool(), uint32(d.Uint()), clock.Time(d.Uint())
	session.limit, session.next, session.resend = int(d.Uint()), Serial(d.Uint()), Serial(d.Uint())
	for range d.Count() {
		s.inbound(Inbound{id, uint16(d.Uint()), true})
	}
	for range d.Count() {
		delivery := Delivery{Serial: Serial(d.Uint()), Released: d.Bool(), group: ID(d.Uint())}
		delivery.groupQoS, delivery.groupRetain = d.QoS()
		delivery.Entry = store.DecodeEntry(d)
		session.window.PushBack(delivery)
		session.tally(&delivery)
	}
	s.loadQueue(session, d)
}

func (s *State) loadSubscriptions(id ID, d *store.Decoder) {
	session := s.session(id)
	for session != nil && d.More() {
		filter := d.Text()
		sub := Subscription{packet.Options(d.Uint()), packet.Props(d.Text()), d.Bool(), d.Text(), d.Uint(), ID(d.Uint())}
		if sub.group != 0 {
			s.join(session, sub.group, filter, sub)
		}
		session.subs[filter] = sub
	}
}
