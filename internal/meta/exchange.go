package meta

import (
	"maps"
	"slices"
	"time"

	"github.com/google/btree"

	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

const (
	// maxPulls is how many partitions a node pulls at once, a chunk at a time.
	maxPulls = 4

	// A request is repeated after askAgain, and its pull given up after giveUp, which
	// is also how long an offer outlives its last request.
	askAgain = 300 * time.Millisecond
	giveUp   = 3 * time.Second
)

// pull brings one partition up to where a peer's was when it began. That target is
// fixed, so it ends however fast the writer goes on.
type pull struct {
	id          uint64
	peer        string
	have, offer uint64
	last        *shard.Fact // of the chunks so far

	began, asked, heard time.Duration
	keys, bytes         int
}

// offer is the other side of a pull: the partition as it was when that began.
type offer struct {
	id, pull   uint64 // a late request can make a second offer for one pull
	facts      *btree.BTreeG[*shard.Fact]
	seq, floor uint64
	asked      time.Duration
}

type offerKey struct {
	peer   string
	writer Writer
}

// Pull starts to fetch from a peer what it has of a writer, unless that is under
// way or too much else is. Times are by any one clock.
func (s *Store) Pull(now time.Duration, w Writer, peer string) {
	p := s.partitions[w]
	if p == nil || s.pulls[w] != nil || len(s.pulls) >= maxPulls {
		return
	}
	s.pulls[w] = &pull{id: s.newID(now), peer: peer, have: p.seq, began: now, heard: now}
	s.ask(now, w)
}

// newID returns a number that neither this process nor the one before it has used.
func (s *Store) newID(now time.Duration) uint64 {
	s.lastID = max(s.lastID+1, uint64(now))
	return s.lastID
}

func (s *Store) ask(now time.Duration, w Writer) {
	x := s.pulls[w]
	x.asked = now
	var last shard.Fact
	if x.last != nil {
		last = *x.last
	}
	m := store.AppendUint(nil, kindRequest, w, x.id, x.have, store.Bit(x.last != nil), last.Seq, uint64(last.Subscriber))
	s.opts.Send(x.peer, store.AppendBytes(m, last.Name))
}

// Tick repeats what was lost, and forgets what has been abandoned.
func (s *Store) Tick(now time.Duration) {
	elapsed := s.opts.Elapsed
	if elapsed == nil {
		elapsed = func(_ string, since time.Duration) time.Duration { return now - since }
	}
	maps.DeleteFunc(s.offers, func(key offerKey, o *offer) bool { return elapsed(key.peer, o.asked) > giveUp })
	for _, w := range slices.Sorted(maps.Keys(s.pulls)) {
		if x := s.pulls[w]; elapsed(x.peer, x.heard) > giveUp {
			s.partitions[w].doubted = nil
			delete(s.pulls, w)
		} else if elapsed(x.peer, x.asked) > askAgain {
			s.ask(now, w)
		}
	}
}

// Receive takes a message from a peer.
func (s *Store) Receive(now time.Duration, peer string, message []byte) error {
	d := store.NewDecoder(message)
	kind, w := d.Uint(), d.Uint()
	p := s.partitions[w]
	switch {
	case p == nil:
		return nil
	case kind == kindBroadcast:
		facts := decodeFacts(&d)
		for i, f := range facts {
			if f.Seq == 0 || f.Seq != facts[0].Seq+uint64(i) {
				d.Fail()
			}
		}
		if d.Err() == nil {
			s.Add(w, facts)
		}
	case kind == kindRequest:
		s.answer(now, offerKey{peer, w}, p, &d)
	case kind == kindChunk:
		s.take(now, peer, w, &d)
	default:
		d.Fail()
	}
	return d.Err()
}

func (s *Store) answer(now time.Duration, key offerKey, p *partition, d *store.Decoder) {
	id, have, started := d.Uint(), d.Uint(), d.Bool()
	after := &shard.Fact{Seq: d.Uint(), Key: shard.Key{Subscriber: shard.ID(d.Uint()), Name: d.Text()}}
	o := s.offers[key]
	if o == nil || o.pull != id {
		if started || d.Err() != nil {
			return
		}
		o = &offer{id: s.newID(now), pull: id, facts: p.bySeq.Clone(), seq: p.seq, floor: p.floor}
		s.offers[key] = o
	}
	o.asked = now
	whole := have < o.floor
	if !started && !whole {
		after = &shard.Fact{Seq: have + 1}
	}
	facts, last := s.scratch[:0], true
	o.facts.AscendGreaterOrEqual(after, func(f *shard.Fact) bool {
		if last = len(facts) < chunkBytes; last && before(after, f) {
			facts = appendFact(facts, f)
		}
		return last
	})
	m := store.AppendUint(make([]byte, 0, 48+len(facts)), kindChunk, key.writer, id, o.id, store.Bit(whole), o.floor, o.seq, store.Bit(last))
	if s.opts.Send(key.peer, append(m, facts...)); !last && cap(facts) <= 2*chunkBytes {
		s.scratch = facts
	}
}

func (s *Store) take(now time.Duration, peer string, w Writer, d *store.Decoder) {
	size := d.Len()
	id, offer, whole, floor, target, last := d.Uint(), d.Uint(), d.Bool(), d.Uint(), d.Uint(), d.Bool()
	x, p := s.pulls[w], s.partitions[w]
	if x == nil || x.id != id || x.peer != peer || x.last != nil && x.offer != offer {
		return
	}
	facts := decodeFacts(d)
	if d.Err() != nil || len(facts) == 0 && !last || x.last != nil && len(facts) > 0 && !before(x.last, facts[0]) {
		return // a repeat
	}
	if x.offer = offer; whole && x.last == nil {
		p.doubtAll()
	}
	for _, f := range facts {
		p.vouch(f)
		x.last = f
	}
	x.heard, x.keys, x.bytes = now, x.keys+len(facts), x.bytes+size
	s.repaired, s.repairBytes = s.repaired+uint64(len(facts)), s.repairBytes+uint64(size)
	if !last {
		s.ask(now, w)
		return
	}
	if !whole {
		floor = 0
	}
	p.finish(target, floor)
	p.collect(s.opts.Tombstones)
	delete(s.pulls, w)
	if s.moved = true; x.keys > 0 {
		s.opts.Logger.Info("metadata exchanged", "peer", peer, "writer", w, "keys", x.keys, "bytes", x.bytes,
			"whole", whole, "duration_ms", (now - x.began).Milliseconds())
	}
}
