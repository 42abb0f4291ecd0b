package delivery

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A message that is larger, or has more stored targets, is not offered. Each [Taker] that
// gets no answer stores its own copy, where one record would have done for all.
const (
	maxOfferedBytes   = 64 << 10
	maxOfferedTargets = 8

	// maxOffers is the most sessions that one proposal's messages are offered to.
	maxOffers = 32

	// offeredOverhead is what an [Offered] takes beside its body.
	offeredOverhead = 128
)

// Offer is a publisher's run of QoS 1 messages for the connection of one session.
type Offer struct {
	To       *Subscriber
	Messages []Offered
	// Maker hears the answer, once. Until then the messages must not change.
	Maker interface{ Answered(*Offer) }
	Take
}

// Offered is one message of an offer.
type Offered struct {
	Body  store.Body
	Terms writer.Terms

	index    int32 // among those of its offering
	answered bool  // by the client
}

// Take is the answer to an offer.
type Take struct {
	// Safe counts the first messages, which the client has acknowledged or its session has stored.
	// The rest are declined.
	Safe int
	// Elided counts the first of those, which were never stored.
	Elided int
	// By is the backend's, to say who has answered.
	By uint64
}

// Answer gives the offer back to its maker.
func (o *Offer) Answer(take Take) {
	o.Take = take
	o.Maker.Answered(o)
}

// Host is a connection's backend, for the records that do not wait their turn in its journal. They
// cannot: two clients that publish to each other would each wait for the other's.
type Host interface {
	// Propose is [Backend.Propose], by the connection's right.
	Propose(t *turn.Turn, p *Proposal, who commit.Proposer)
	// Believes reports whether an answer still counts.
	Believes(Take) bool
}

// Offering is the messages of a proposal that are delivered first, and stored only if need be.
//
// It makes one [Offer] to each of their sessions, and writes what those decline. It is done when
// every message is safe with every target. Since a connection has one proposal under way at a time,
// and a proposal either offers all its messages or writes them all, none overtakes another.
type Offering struct {
	router   *Router
	offers   []Offer
	messages int32
	bytes    []byte // which their bodies refer to
	places   Places

	host    Host
	who     commit.Proposer
	open    atomic.Int32 // answers and commits that it waits for
	failure atomic.Pointer[error]

	// These write what is declined.
	task     turn.Task
	fanout   Fanout
	declined Proposal
}

var offerings sync.Pool

func (r *Router) newOffering() *Offering {
	o, ok := offerings.Get().(*Offering)
	if !ok {
		o = new(Offering)
		o.task.Init(o)
	}
	o.router = r
	return o
}

func (o *Offering) recycle() {
	o.places.Release()
	o.declined.Places.Release()
	for i := range o.offers {
		offer := &o.offers[i]
		clear(offer.Messages)
		*offer = Offer{Messages: offer.Messages[:0]}
	}
	o.router, o.host, o.who = nil, nil, nil
	o.offers, o.messages, o.bytes = o.offers[:0], 0, o.bytes[:0]
	o.declined = Proposal{}
	o.failure.Store(nil)
	offerings.Put(o)
}

// Offer takes the stored targets out of a fan-out, if the message can be offered to them all, and
// reports whether it did. likely says whether a session would take it.
func (p *Proposal) Offer(f *Fanout, likely func(*Subscriber) bool) bool {
	body := &f.Publish.Body
	fit := !p.written && body.QoS == 1 && !body.Retain && body.Len() <= maxOfferedBytes && len(f.Evictions) == 0
	queued := 0
	for i := 0; fit && i < len(f.Targets); i++ {
		if target := &f.Publish.Targets[i]; f.Targets[i].Queued {
			queued++
			fit = queued <= maxOfferedTargets && target.QoS == 1 && target.Limit.Messages == 0 && likely(f.Targets[i].Subscriber)
		}
	}
	if !fit || queued == 0 || p.offering != nil && len(p.offering.offers)+queued > maxOffers {
		return false
	}
	if p.offering == nil {
		p.offering = f.router.newOffering()
	}
	p.offering.add(f)
	p.OfferedBytes += queued * (body.Len() + offeredOverhead)
	return true
}

func (o *Offering) add(f *Fanout) {
	m := Offered{Body: f.Publish.Body, index: o.messages}
	m.Body.Topic, m.Body.Props, m.Body.Payload = o.keep(m.Body.Topic), o.keep(m.Body.Props), o.keep(m.Body.Payload)
	o.messages++
	left := 0
	for i, target := range f.Targets {
		if !target.Queued {
			f.Targets[left], f.Publish.Targets[left] = target, f.Publish.Targets[i]
			left++
			continue
		}
		m.Terms = writer.Terms{QoS: 1, SubIDs: o.keep(f.Publish.Targets[i].SubIDs)}
		offer := o.offerTo(target.Subscriber)
		offer.Messages = append(offer.Messages, m)
		if target.limited {
			o.places = append(o.places, place{queue: target.Subscriber, size: int64(m.Body.Len())})
		}
	}
	f.Targets, f.Publish.Targets = f.Targets[:left], f.Publish.Targets[:left]
}

func (o *Offering) keep(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	start := len(o.bytes)
	o.bytes = append(o.bytes, b...)
	return slices.Clip(o.bytes[start:])
}

func (o *Offering) offerTo(s *Subscriber) *Offer {
	for i := range o.offers {
		if o.offers[i].To.ID == s.ID {
			return &o.offers[i]
		}
	}
	o.offers = slices.Grow(o.offers, 1)[:len(o.offers)+1] // and so has the messages' memory again
	offer := &o.offers[len(o.offers)-1]
	offer.To, offer.Maker = s, o
	return offer
}

// WriteOffers must come before a proposal is given the record of a message. It makes records of
// those that it was to offer, and offers no more.
func (p *Proposal) WriteOffers(t *turn.Turn) {
	p.written = true
	if o := p.TakeOffering(); o != nil {
		o.writeDeclined(t, p)
		o.recycle()
		p.OfferedBytes = 0
	}
}

// TakeOffering returns the proposal's offering, or nil. The caller must begin it.
func (p *Proposal) TakeOffering() *Offering {
	o := p.offering
	p.offering = nil
	return o
}

// Begin returns the offers, which the caller must make. Then it must have the offering told of one
// commit: that of the proposal's own records. who hears when all is safe.
func (o *Offering) Begin(host Host, who commit.Proposer) []Offer {
	o.host, o.who = host, who
	o.open.Store(int32(len(o.offers)) + 1)
	return o.offers
}

// OfferHere is Begin for a broker that is alone. It makes the offers, and reports whether the
// messages may be acknowledged at once, in which case who hears nothing.
func (o *Offering) OfferHere(t *turn.Turn, host Host, who commit.Proposer, mayWriteBehind bool) (behind bool) {
	var room *ticket
	if mayWriteBehind {
		room = o.router.WriteBehind.cover(o)
	}
	all, offers := true, o.Begin(host, who)
	for i := range offers {
		all = offers[i].To.take(t, &offers[i], room != nil) && all
	}
	switch {
	case room == nil:
		return false
	case all:
		o.who = room
		return true
	}
	room.Committed(nil)
	for i := range offers { // the publisher has to wait after all, and not for slow subscribers
		offers[i].To.WriteOut(t)
	}
	return false
}

// take is [Taking.Take], for a session whose feeder runs with the writer locked.
func (s *Subscriber) take(t *turn.Turn, o *Offer, patient bool) (all bool) {
	if tk := s.taker.Load(); tk != nil {
		out := tk.out.Lock()
		defer out.Unlock()
		if !tk.closed && s.lastBehind.Load() <= s.router.WriteBehind.committed.Load() && s.Feeder().SentAll() {
			return tk.take(t, out, o, patient)
		}
	}
	o.Answer(Take{})
	return false
}

// Answered implements the maker of an [Offer].
func (o *Offering) Answered(*Offer) { o.Committed(nil) }

// Committed implements [commit.Proposer].
func (o *Offering) Committed(err error) {
	if err != nil {
		o.failure.Store(new(err))
	}
	if o.open.Add(-1) > 0 {
		return
	}
	if failure := o.failure.Load(); failure != nil {
		o.finish(*failure)
		return
	}
	elided, declined := o.messages, false
	for i := range o.offers {
		offer := &o.offers[i]
		if !o.host.Believes(offer.Take) {
			offer.Take = Take{}
		}
		if offer.Elided < len(offer.Messages) {
			elided = min(elided, offer.Messages[offer.Elided].index)
		}
		declined = declined || offer.Safe < len(offer.Messages)
	}
	if declined {
		o.router.Scheduler.Wake(&o.task)
		return
	}
	o.router.elided.Add(uint64(elided))
	o.finish(nil)
}

func (o *Offering) finish(err error) {
	who := o.who
	o.recycle()
	who.Committed(err)
}

// Run implements [turn.Runner]. It proposes what has been declined.
func (o *Offering) Run(t *turn.Turn) {
	o.writeDeclined(t, &o.declined)
	p := o.declined // the offering may be another's before Propose returns
	o.host.Propose(t, &p, (*lastCommit)(o))
}

// lastCommit is an offering that waits only for that.
type lastCommit Offering

func (c *lastCommit) Committed(err error) { (*Offering)(c).finish(err) }

// writeDeclined gives a proposal one record for each message that is not safe with every target.
func (o *Offering) writeDeclined(t *turn.Turn, p *Proposal) {
	o.places.Release()
	f := &o.fanout
	f.router, f.turn = o.router, t
	for index := range o.messages {
		started := false
		for i := range o.offers {
			offer := &o.offers[i]
			if offer.Safe == len(offer.Messages) || offer.Messages[offer.Safe].index != index {
				continue
			}
			m := &offer.Messages[offer.Safe]
			if !started {
				f.Start(&m.Body)
				started = true
			}
			f.Enqueue(offer.To, m.Terms)
			offer.Safe++
		}
		if started {
			o.router.Backend.AddPublish(t, p, f)
		}
	}
	*f = Fanout{}
}

// Elided returns the number of messages that never had to be stored.
func (r *Router) Elided() uint64 { return r.elided.Load() }
