package shard

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The state's keys in the KV, beside those of package store.
//
//	'h'            | format | last batch | last id | last version | clock record | downtime record, if any |
//	'g' id:8       | name | queue |
//	's' id:8       | client id | durable | resumed<<1 + attached | expiry | detached at | gate |
//	               | next | resend | n | inbound id … | n | delivery … | queue |
//	'a' id:8       | gaps | n | (reason | queue | gaps) … |, if it has gaps or has had dead letters
//	'u' id:8       | subscription … |
//	'r' topic      see [store.Retained.Save]
//	'w' client id  | delay | due | body |
//	'c' client id  | holder |
//	'd' client id  | user | events, as bytes |
//	'k' shard:8    | replica |
//
//	delivery     = | serial | bypassed<<1 + released | group | QoS<<1 + retain, in the group | entry |
//	gate         = the window, plus under a barrier (entries behind it + 1) << 16
//	subscription = | filter | options | identifiers | replaying | next | since | group |
const (
	keyHead          = 'h'
	keyGroup         = 'g'
	keySession       = 's'
	keyAside         = 'a'
	keySubscriptions = 'u'
	keyRetained      = 'r'
	keyWill          = 'w'
	keyClaim         = 'c'
	keyProfile       = 'd'
	keyReplica       = 'k'
)

// dirt is what has changed since the last checkpoint, beside the [changes] of each shard.
type dirt struct {
	retained map[string]*store.Retained // nil for one that has gone

	// For [State.Revert].
	releases []releaseMark
	enlisted bool
}

// markSaved forgets what has changed.
func (s *State) markSaved() {
	s.dirty = dirt{retained: map[string]*store.Retained{}}
	for i := range s.shards {
		s.shards[i].changed.reset()
	}
	if s.disk != nil {
		s.disk.QueuesSaved()
	}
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
	s.saveRetained(c) // first, as it may raise the format
	head := store.AppendUint(nil, s.format, s.batch, s.lastID.Load(), s.version)
	c.Set([]byte{keyHead}, s.appendTime(head), nil)
	s.saving = nil
	for i := range s.shards {
		s.saving = append(s.saving, s.shards[i].changed.queues...)
	}
	for i := range s.shards {
		s.shards[i].saveChanges(c, i)
	}
	s.markSaved()
	return c
}

// PageOut frees the memory of the entries that the last checkpoint holds. It
// must have been written.
func (s *State) PageOut() {
	for _, saved := range s.saving {
		q := saved.base()
		q.mu.Lock()
		for _, f := range q.fifos {
			f.paged.PageOut()
		}
		q.mu.Unlock()
	}
	s.saving = nil
	if invariant.Enabled {
		s.disk.CheckInvariants()
	}
}

func namedKey(kind byte, name string) []byte {
	return append(append(make([]byte, 0, 1+len(name)), kind), name...)
}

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
	g.set(c, keyGroup, g.waiting.paged.Save(c, store.AppendBytes(nil, g.name)))
	g.saveAside(c)
}

// saveAside stores the queue's gaps and dead letters.
func (q *Queue) saveAside(c *store.Checkpoint) {
	if q.dead == nil && q.waiting.gaps == nil && !q.savedAside {
		return
	}
	q.savedAside = true
	var dead []byte
	var n uint64
	for reason, f := range q.deadFIFOs {
		dead = f.appendGaps(f.paged.Save(c, store.AppendUint(dead, uint64(reason))))
		n++
	}
	q.set(c, keyAside, append(store.AppendUint(q.waiting.appendGaps(nil), n), dead...))
}

func (s *State) loadAside(id ID, d *store.Decoder) {
	owner := s.queue(id)
	if owner == nil {
		d.Fail()
		return
	}
	q := owner.base()
	q.savedAside = true
	q.waiting.loadGaps(d)
	for range d.Count() {
		f := s.fifoFor(q, decodeReason(d))
		f.paged.Load(d)
		f.loadGaps(d)
	}
	s.touch(owner)
}

func (s *Session) save(c *store.Checkpoint) {
	s.mu.Lock() // saving marks the entries
	defer s.mu.Unlock()
	b := store.AppendUint(s.appendHeader(make([]byte, 0, 64+len(s.name))), uint64(s.window.Len()))
	for i := range s.window.Len() {
		d := s.window.At(i)
		b = c.AppendEntry(d.appendState(b), &d.Entry)
	}
	s.set(c, keySession, s.waiting.paged.Save(c, b))
	s.saveAside(c)
	if s.subsDirty {
		s.subsDirty = false
		s.set(c, keySubscriptions, s.appendSubscriptions(nil))
	}
}

func (s *Session) appendHeader(b []byte) []byte {
	attachment := store.Bit(s.attached && s.resumed)<<1 | store.Bit(s.attached)
	b = store.AppendUint(store.AppendBytes(b, s.name), store.Bit(s.durable), attachment,
		uint64(s.expiry), uint64(s.detachedAt), s.gate(), uint64(s.next), uint64(s.resend), uint64(len(s.inbound)))
	if len(s.inbound) > 0 {
		b = store.AppendUint(b, slices.Sorted(maps.Keys(s.inbound))...)
	}
	return b
}

func (s *Session) appendSubscriptions(b []byte) []byte {
	for _, filter := range s.subs.Keys() {
		sub := s.sub(filter)
		b = store.AppendBytes(store.AppendUint(store.AppendBytes(b, filter), uint64(sub.Options)), sub.SubIDs)
		b = store.AppendUint(store.AppendBytes(store.AppendUint(b, store.Bit(sub.Replaying)), sub.Next), sub.Since, uint64(sub.group))
	}
	return b
}

// Load fills a new state from the last checkpoint. It reads the ends of each
// queue, and none of what lies between.
func (s *State) Load(kv store.Reader) error {
	defer s.markSaved()
	return s.loadKeys(kv)
}

func (s *State) loadKeys(kv store.Reader) error {
	var formatErr error
	err := store.Scan(kv, keyHead, func(_ []byte, d *store.Decoder) {
		formatErr = s.readFormat(d.Uint())
		s.batch = d.Uint()
		s.lastID.Store(d.Uint())
		s.version = d.Uint()
		s.loadTime(d)
	})
	if err = cmp.Or(formatErr, err); err != nil {
		return err
	}
	s.entry.muted = true
	if err := s.loadReplicas(kv); err != nil {
		return err
	}

	for _, kind := range []struct {
		key  byte
		load func(ID, *store.Decoder)
	}{{keyGroup, s.loadGroup}, {keySession, s.loadSession}, {keyAside, s.loadAside}, {keySubscriptions, s.loadSubscriptions}} {
		if err := store.ScanNumbered(kv, kind.key, func(id uint64, d *store.Decoder) { kind.load(ID(id), d) }); err != nil {
			return err
		}
	}
	if err := store.Scan(kv, keyRetained, s.loadRetained); err != nil {
		return err
	}
	if err := store.Scan(kv, keyProfile, func(clientID []byte, d *store.Decoder) {
		s.setProfile(string(clientID), decodeProfile(d))
	}); err != nil {
		return err
	}
	return store.Scan(kv, keyWill, func(clientID []byte, d *store.Decoder) {
		s.setWill(string(clientID), &Will{Delay: uint32(d.Uint()), Due: clock.Time(d.Uint()), Msg: decodeMessage(d)})
	})
}

func (s *State) loadReplicas(kv store.Reader) error {
	if !s.replicated() {
		var refusal error
		err := kv.Scan([]byte{ReplicatedKey}, []byte{ReplicatedKey + 1}, func(_, _ []byte) bool {
			refusal = ErrReplicated
			return false
		})
		return cmp.Or(err, refusal)
	}
	return cmp.Or(
		store.ScanNumbered(kv, keyReplica, func(shard uint64, d *store.Decoder) { s.shards[shard%Count].loadReplica(d) }),
		store.Scan(kv, keyClaim, func(clientID []byte, d *store.Decoder) { s.claim(Claim{string(clientID), ID(d.Uint())}) }))
}

func (s *State) loadQueue(loaded saver, d *store.Decoder) {
	q := loaded.base()
	q.waiting.paged.Load(d)
	q.saved = true
	s.touch(loaded)
}

func (s *State) loadGroup(id ID, d *store.Decoder) { s.loadQueue(s.addGroup(id, d.Text()), d) }

func (s *State) loadHeader(id ID, d *store.Decoder) *Session {
	session := s.addSession(id, d.Text(), d.Bool())
	session.mu.Lock()
	attachment := d.Uint()
	session.attached, session.resumed = attachment&1 != 0, attachment&2 != 0
	session.expiry, session.detachedAt = uint32(d.Uint()), clock.Time(d.Uint())
	session.loadGate(d.Uint())
	session.next, session.resend = Serial(d.Uint()), Serial(d.Uint())
	session.mu.Unlock()
	for range d.Count() {
		s.inbound(inboundOf(id, d.Uint(), true))
	}
	return session
}

func (s *State) loadSession(id ID, d *store.Decoder) {
	session := s.loadHeader(id, d)
	for range d.Count() {
		var delivery Delivery
		delivery.decodeState(d)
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
		if sub.group > Seated {
			s.join(session, sub.group, filter, sub)
		}
		s.putSubscription(session, filter, &sub)
	}
}
