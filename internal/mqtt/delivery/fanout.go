package delivery

import (
	"iter"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Fanout is one message on its way to those that it matches. Each turn has one, so that a message
// needs no memory of its own, and it is good only until the turn's next message.
type Fanout struct {
	router *Router
	turn   *turn.Turn

	Matches router.Matches[*Subscriber]
	// Publish has the message, and after Spread, those that need a record for it.
	Publish shard.Publish
	// Targets are the subscribers of those, and Evictions follow the record.
	Targets   []Target
	Evictions []shard.Evict

	out   writer.Outgoing
	unfit []*router.Route[*Subscriber] // for a run
}

// Target is a subscriber that a Publish record is for.
type Target struct {
	*Subscriber
	// Queued is false if the message is not to be stored, but handed over by the subscriber's node.
	Queued bool
}

var fanouts = turn.NewScratch[Fanout]()

// Fanout returns that of a turn.
func (r *Router) Fanout(t *turn.Turn) *Fanout {
	f := fanouts.Of(t)
	if f.router == nil {
		f.router, f.turn = r, t
	}
	return f
}

// Match finds those that subscribe to a topic, and may read it.
func (f *Fanout) Match(name []byte, publisher shard.ID) {
	f.router.Routes.Match(name, uint64(publisher), &f.Matches)
	if f.router.Rules.restrict.Load() {
		f.Matches.Omit(func(route router.Route[*Subscriber]) bool { return !route.Subscriber.MayRead(name) })
	}
}

// Verdict is what the queues that a publish is bound for say to it.
type Verdict int

// The verdicts.
const (
	Admitted Verdict = iota
	MustWait
	Rejected
)

// Admit asks the matches for room. With a rejection it returns the subscriber whose queue is
// full. A queue that drops, and QoS 0, never turn a publisher away.
func (f *Fanout) Admit(qos byte, more store.Depth) (v Verdict, rejecter *Subscriber) {
	if qos == 0 {
		return Admitted, nil
	}
	room, needsRecord := &f.router.Room, false
	for i := range f.Matches.Routes {
		route := &f.Matches.Routes[i]
		s := route.Subscriber
		if route.Options.QoS() == 0 {
			continue
		}
		if s.Far != nil && s.Stored && !s.Far.Reachable() && !room.MayStrand(more) {
			v = MustWait
		}
		needsRecord = needsRecord || s.Stored || s.Far != nil
		if s.drops || !s.Full(more) {
			continue
		}
		if s.rejects(more) {
			return Rejected, s
		}
		v = MustWait
	}
	if v == Admitted && needsRecord && room.Behind() {
		v = MustWait
	}
	return v, nil
}

// Full yields the matches that make a publisher wait.
func (f *Fanout) Full(more store.Depth) iter.Seq[*Subscriber] {
	return func(yield func(*Subscriber) bool) {
		for _, route := range f.Matches.Routes {
			if s := route.Subscriber; route.Options.QoS() > 0 && !s.drops && s.Full(more) && !yield(s) {
				return
			}
		}
	}
}

// KeepPlaces takes a place for a message in each of the matches that needs one.
func (f *Fanout) KeepPlaces(places *Places, body *store.Body) {
	for _, route := range f.Matches.Routes {
		if s := route.Subscriber; s.limited && !s.drops {
			*places = append(*places, place{queue: s, size: int64(body.Len())})
			s.expect(1, int64(body.Len()))
		}
	}
}

// SkipOverflowing leaves full queues out of a will's matches where there is no room
// at all. A will has no publisher to slow or refuse, so it goes past limits, into
// the room that the shares leave; but clients can leave wills without end.
func (f *Fanout) SkipOverflowing(body *store.Body) {
	f.Matches.Omit(func(route router.Route[*Subscriber]) bool {
		s := route.Subscriber
		skip := min(body.QoS, route.Options.QoS()) > 0 && s.exhausted() && s.Full(One(body))
		if skip {
			f.turn.Drop(tally.DroppedWill, s.Name)
		}
		return skip
	})
}

// Start takes a message, which it borrows, and which has no targets yet.
func (f *Fanout) Start(body *store.Body) {
	f.Publish.Body = *body
	f.Publish.Targets = f.Publish.Targets[:0]
	f.Targets = f.Targets[:0]
	f.Evictions = f.Evictions[:0]
}

// Spread sends the message to the matches that need no record, and makes targets of the others.
// It reports whether there are any. If so, the backend must be given the fan-out.
func (f *Fanout) Spread() (needsRecord bool) { return f.spread(true) }

// Address is Spread for a message that may be spread again, so that all must get it by a record.
func (f *Fanout) Address() (needsRecord bool) { return f.spread(false) }

func (f *Fanout) spread(direct bool) bool {
	body := &f.Publish.Body
	f.out.Body = *body
	for i := range f.Matches.Routes {
		route := &f.Matches.Routes[i]
		s, how := route.Subscriber, writer.TermsOf(body, route.Options, route.SubIDs)
		switch {
		case s.Stored && (how.QoS > 0 || s.Policy.KeepQoS0):
			f.enqueue(s, how)
		case s.Far != nil || !direct:
			f.addTarget(Target{Subscriber: s}, how)
		default:
			s.Hand(f.turn, &f.out, how)
		}
	}
	f.out.Release(f.router.Memory)
	return len(f.Targets) > 0
}

func (f *Fanout) enqueue(s *Subscriber, how writer.Terms) {
	switch {
	case !s.drops && how.QoS > 0:
	case s.Far != nil && s.limited && !s.lacksRoom() && guard.ExactLimit.On():
		f.enqueueFar(s, how)
		return
	default:
		keep, ok := s.makeRoom(f.turn, &f.Publish.Body, how.QoS)
		if !ok {
			return
		}
		if keep.Messages > 0 {
			f.Evictions = append(f.Evictions, shard.Evict{Queue: s.ID, Keep: keep})
		}
	}
	f.Enqueue(s, how)
}

// enqueueFar is for a message that may be dropped at the limit of a far queue.
func (f *Fanout) enqueueFar(s *Subscriber, how writer.Terms) {
	switch {
	case how.QoS == 0 && f.router.Room.Behind():
		f.turn.Drop(tally.DroppedBehind, s.Name)
	case s.Policy.WhenFull == config.DropOldest:
		f.Evictions = append(f.Evictions, shard.Evict{Queue: s.ID, Keep: s.limit()})
		f.Enqueue(s, how)
	default:
		f.Enqueue(s, how).Limit = s.limit()
	}
}

// Enqueue makes a target of a stored queue, whatever its policy, and returns that.
func (f *Fanout) Enqueue(s *Subscriber, how writer.Terms) *shard.Target {
	f.addTarget(Target{Subscriber: s, Queued: true}, how)
	return &f.Publish.Targets[len(f.Publish.Targets)-1]
}

func (f *Fanout) addTarget(target Target, how writer.Terms) {
	target.expect(1, int64(f.Publish.Body.Len()))
	f.Targets = append(f.Targets, target)
	f.Publish.Targets = append(f.Publish.Targets, shard.Target{Queue: target.ID, QoS: how.QoS, Retain: how.Retain, SubIDs: how.SubIDs})
}

// AppendRecords appends the records of a fan-out whose targets are all in one log. Each target
// must hear through [Subscriber.Applied] when they are.
func (f *Fanout) AppendRecords(records []byte) []byte {
	for _, s := range f.Targets {
		s.WriteOut(f.turn)
	}
	records = f.Publish.Append(records)
	for _, r := range f.Evictions {
		records = r.Append(records)
	}
	return records
}

// TakePlaces is for a fan-out whose records are made otherwise. It hands over the places that
// the targets have been given.
func (f *Fanout) TakePlaces(places *Places) {
	for _, s := range f.Targets {
		if s.limited {
			*places = append(*places, place{queue: s.Subscriber, size: int64(f.Publish.Body.Len())})
		}
	}
}

// Hand gives a message that is not stored to the connection of a subscriber, or of a member.
func (s *Subscriber) Hand(t *turn.Turn, m *writer.Outgoing, how writer.Terms) {
	to, body := s, &m.Body
	if s.group != nil {
		member := s.group.pick(body)
		if member == nil {
			t.Drop(tally.DroppedOffline, s.Name)
			return
		}
		to, how = Of(&member.Session.Queue), writer.TermsOf(body, member.Options, member.SubIDs)
	}
	if w := to.writer.Load(); w != nil {
		s.write(t, w, m, how)
	} else if f := to.feeder.Load(); f != nil {
		f.to.Forward(t, m, how)
	} else {
		t.Drop(tally.DroppedOffline, s.Name)
	}
}

// write offers a message to a writer, under the subscriber's policy.
func (s *Subscriber) write(t *turn.Turn, w *writer.Writer, m *writer.Outgoing, how writer.Terms) {
	keep, ok := store.Depth{}, true
	if s.Queue == nil && (s.drops || how.QoS == 0) && (s.limited || w.Waiting() > 0) {
		keep, ok = s.makeRoom(t, &m.Body, how.QoS)
	} else if s.Queue != nil && s.limited {
		keep, ok = s.makeRoomBeside(t, w, &m.Body)
	}
	if !ok {
		return
	}
	// With a disk buffer, QoS 0 has the same room as the rest.
	w.Offer(t, m, how, how.QoS == 0 && (s.router.Memory.Buffer == nil || s.Queue != nil))
	if keep.Messages > 0 {
		s.Lost(shard.Evicted, w.Evict(keep))
	}
	if how.QoS > 0 && !s.drops && (s.limited || w.Waiting() > 0) {
		s.router.Backend.Backlogged(s)
	}
}

// HandOver is Hand for a message that another node has matched. It checks the right to read.
func (s *Subscriber) HandOver(t *turn.Turn, m *writer.Outgoing, how writer.Terms) {
	if !s.router.Rules.restrict.Load() || s.MayRead(m.Body.Topic) {
		s.Hand(t, m, how)
	}
}
