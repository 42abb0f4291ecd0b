package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// An image of a shard is a run of chunks, each of them whole items. A replica logs
// and applies them like entries, so a body stays where its chunk put it, and
// checkpoints keep the memory bounded.
//
//	chunk   = | format | item … |
//	item    = | imageShard | last id | replica |
//	          | imageProfile | client id | user | events, as bytes |
//	          | imageGroup | id | name |
//	          | imageSession | id | session | subscriptions, as bytes |
//	          | imageWill | client id | delay | due | body |
//	          | imageRetained | version | origin | body |
//	          | imageClaim | client id | holder |
//	          | imageMessage | blob | n | place … |
//	          | imageAgain | reason<<56 + queue | in flight | index | n | place … |
//	          | imageAbsent | count | length | at | expires | place |
//	place   = | reason<<56 + queue | terms | in flight | delivery, if so |
//
// With imageAgain, which is of format 2, the places share the body of an earlier one.
//
// An absent message is one whose body had gone by the time that its turn came. The
// entries that follow the image drop it, so only its size and times matter.
const (
	imageShard = iota + 1
	imageGroup
	imageSession
	imageWill
	imageRetained
	imageClaim
	imageMessage
	imageAbsent
	imageProfile
	imageAgain

	maxAbsent = 1024 // in one item
)

// ApplyImage adds the next chunk of an image to a shard that was wiped for it.
func (s *State) ApplyImage(shard int, chunk []byte, end store.Position) error {
	d := store.NewDecoder(chunk)
	if err := s.readFormat(d.Uint()); err != nil {
		return err
	}
	s.begin(shard, 0, end-store.Position(len(chunk)))
	s.entry.muted = true
	for d.More() {
		s.applyImageItem(&d, end)
	}
	return s.outcome(&d, AllLanes)
}

func (s *State) applyImageItem(d *store.Decoder, end store.Position) {
	switch d.Uint() {
	case imageShard:
		s.sawID(ID(d.Uint()))
		s.shards[s.entry.shard].loadReplica(d)
	case imageGroup:
		if id, name := ID(d.Uint()), d.Text(); s.mayAdd(id, d) {
			s.addGroup(id, name)
		}
	case imageSession:
		if id := ID(d.Uint()); s.mayAdd(id, d) {
			s.touch(s.loadHeader(id, d))
			subs := store.NewDecoder(d.Bytes())
			if s.loadSubscriptions(id, &subs); subs.Err() != nil {
				d.Fail()
			}
			s.session(id).subsDirty = true
		}
	case imageWill:
		s.setWill(d.Text(), &Will{Delay: uint32(d.Uint()), Due: clock.Time(d.Uint()), Msg: decodeMessage(d)})
	case imageRetained:
		s.retain(d.Uint(), d)
	case imageClaim:
		s.claim(Claim{d.Text(), ID(d.Uint())})
	case imageProfile:
		s.setProfile(d.Text(), decodeProfile(d))
	case imageMessage:
		s.restoreMessage(d, end)
	case imageAgain:
		s.restoreAgain(d)
	case imageAbsent:
		count := min(d.Uint(), maxAbsent)
		e := store.Entry{Len: uint32(d.Uint()), At: clock.Time(d.Uint()), Expires: clock.Time(d.Uint())}
		for p := decodePlace(d, e); count > 0; count-- {
			s.restore(p, d)
		}
	default:
		d.Fail()
	}
}

func (s *State) mayAdd(id ID, d *store.Decoder) bool {
	if id < Count || int(id%Count) != s.entry.shard || s.queue(id) != nil {
		d.Fail()
	}
	return d.Err() == nil
}

func (s *State) restoreMessage(d *store.Decoder, end store.Position) {
	var body store.Body
	rest := d.Peek()
	if body.DecodeBlob(d); d.Err() != nil {
		return
	}
	e := store.EntryOf(&body)
	if s.disk != nil {
		s.disk.Locate(&e, end-store.Position(len(rest)), rest[:len(rest)-d.Len()])
	} else {
		e.Msg = s.mem.New(&body, 1)
		defer s.mem.Release(e.Msg)
	}
	for range d.Count() {
		s.restore(decodePlace(d, e), d)
	}
}

// place is where a message is in a shard.
type place struct {
	Delivery
	queue    ID // with its reason, if it is a dead letter
	inFlight bool
	absent   int64 // if not zero, it stands for that many messages with no body

	// For an export.
	from *unread
	size int64 // the memory that it takes
}

func (p *place) append(dst []byte) []byte {
	dst = p.AppendTerms(store.AppendUint(dst, uint64(p.queue)))
	if dst = store.AppendUint(dst, store.Bit(p.inFlight)); p.inFlight {
		dst = p.appendState(dst)
	}
	return dst
}

func decodePlace(d *store.Decoder, e store.Entry) place {
	p := place{queue: ID(d.Uint())}
	e.DecodeTerms(d)
	if p.inFlight = d.Bool(); p.inFlight {
		p.decodeState(d)
	}
	p.Entry = e
	return p
}

func (s *State) restore(p place, d *store.Decoder) {
	id, reason := p.queue.split()
	target, session := s.queue(id), s.session(id)
	if d.Err() != nil || target == nil || reason >= reasonLimit || p.inFlight && session == nil {
		d.Fail()
		return
	}
	q := target.base()
	p.Attempts = q.home.share(p.Tried())
	s.mem.Hold(p.Msg)
	q.mu.Lock()
	if p.inFlight {
		session.window.PushBack(p.Delivery)
		session.tally(&p.Delivery)
	} else {
		s.fifoFor(q, reason).Push(p.Entry)
	}
	q.mu.Unlock()
	s.touch(target)
}
