package session

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// The broker retries dead letters by itself when their cause may have gone, in two ways.
//
// Where it can tell, it reads them whenever the conditions change, and moves nothing unless
// one could now be delivered. Where only a bridge's remote can tell, it offers that the
// oldest now and then, and retries the rest if that is accepted.

// deadLetters is what a subscriber knows of its own, beyond what is stored.
type deadLetters struct {
	added    [len(shard.PerReason{})]atomic.Int64 // by reason, ever
	retried  atomic.Int64
	retrying atomic.Int32 // jobs
	offering atomic.Bool  // one has been offered, and not answered
	afresh   atomic.Bool  // the queue has had none since the last offer

	// covers is the latest word of a resident on which topics it can take.
	covers atomic.Pointer[func(topic []byte) bool]

	// The rest belongs to the ticking goroutine, and to the reading that it starts.
	readUnder conditions
	read      shard.PerReason // how many of those added have been, under those
	readAt    clock.Time      // not before
	offers    [len(shard.PerReason{})]offerTimer
}

func (s *subscriber) deadLetters() *deadLetters {
	if s.dead.Load() == nil {
		s.dead.CompareAndSwap(nil, new(deadLetters))
	}
	return s.dead.Load()
}

// SetAside implements [shard.Watcher].
func (s *subscriber) SetAside(why, offered shard.Reason) {
	if !s.hub.serves(s.id.Shard()) {
		return
	}
	if offered != 0 {
		s.deadLetters().offering.Store(false)
	}
	if offered == why { // it has been counted
		return
	}
	if s.queue.DeadLetters().Messages == 1 {
		s.deadLetters().afresh.Store(true)
	}
	s.deadLetters().added[why].Add(1)
	s.hub.counts[setAsideFor(why)].Add(1)
	s.hub.drops.note(setAsideFor(why), s.name)
}

// Retried implements [shard.Watcher].
func (s *subscriber) Retried(n int) { s.deadLetters().retried.Add(int64(n)) }

// conditions is all on which it depends whether a queue's messages can be delivered.
type conditions struct {
	edition, term uint64
	user          shard.User
	covers        *func([]byte) bool

	members          int    // of a group
	newestConnection uint64 // of those, or of a session that has dead letters for their size
}

func (s *subscriber) conditions() conditions {
	h := s.hub
	now := conditions{edition: h.rules.edition.Load(), covers: s.deadLetters().covers.Load()}
	if h.member != nil {
		now.term = h.member.tenure(s.id.Shard()).Term
	}
	if s.group == nil {
		_, now.user, _ = h.State.SessionUser(s.id)
		if c := s.conn.Load(); c != nil && !isResident(s.name) && s.queue.DeadByReason()[shard.TooLarge] > 0 {
			now.newestConnection = c.serial
		}
		return now
	}
	members, _ := s.group.state.Status()
	now.members = len(members)
	for c := range s.group.connections {
		now.newestConnection = max(now.newestConnection, c.serial)
	}
	return now
}

// reconsiderer goes round the queues that have dead letters, about once a second, and at
// once after a change of rules. It belongs to the ticking goroutine.
type reconsiderer struct {
	ticks   int
	edition uint64
	due     []*shard.Queue
	reading atomic.Bool

	// Reading ends with this, when the hub does.
	ctx    context.Context
	cancel context.CancelFunc
}

func (r *reconsiderer) tick(t *Turn) {
	h := t.hub
	if r.reading.Load() || h.State.DeadLetters() == 0 || !h.keepsDeadLetters() {
		return
	}
	r.ticks++
	if edition := h.rules.edition.Load(); edition != r.edition {
		r.edition, r.due = edition, nil
		for part := range shard.Count {
			r.due = append(r.due, h.State.WithDeadLetters(part)...)
		}
	} else if r.ticks%ticksPerShard == 0 {
		r.due = h.State.WithDeadLetters(r.ticks / ticksPerShard % shard.Count)
	}
	var readings []reading
	for _, q := range r.due {
		if s := subscriberOf(q); h.serves(q.ID().Shard()) && s.deadLetters().retrying.Load() == 0 {
			readings = s.appendReadings(readings, t.now)
			s.offerOldest(t.now)
		}
	}
	if r.due = nil; len(readings) == 0 {
		return
	}
	r.reading.Store(true)
	h.Go(func() {
		defer r.reading.Store(false)
		for _, next := range readings {
			next.run(r.ctx)
		}
	})
}

// reading is a search of some dead letters for one that could now be delivered.
type reading struct {
	queue  *subscriber
	reason shard.Reason
	skip   int64
}

// readingRest keeps members that come and go from having a deep queue read without end. It
// is how many dead letters earn a millisecond's rest.
const readingRest = 50

// appendReadings adds those that the queue needs: of all its dead letters if the conditions
// have changed, and otherwise of the new ones, which may have been judged just before that.
func (s *subscriber) appendReadings(readings []reading, now clock.Time) []reading {
	dead, under := s.deadLetters(), s.conditions()
	if now < dead.readAt && under.edition == dead.readUnder.edition {
		return readings
	}
	counts, total := s.queue.DeadByReason(), int64(0)
	for _, reason := range []shard.Reason{shard.ReadDenied, shard.TooLarge, shard.Unmapped, shard.Damaged} {
		added, n := dead.added[reason].Load(), counts[reason]
		if under == dead.readUnder {
			n = min(n, added-dead.read[reason])
		}
		dead.read[reason] = added
		if n > 0 && (reason != shard.TooLarge || !isResident(s.name)) {
			readings = append(readings, reading{queue: s, reason: reason, skip: counts[reason] - n})
			total += n
		}
	}
	dead.readUnder, dead.readAt = under, now+clock.Time(total/readingRest)
	return readings
}

func (r reading) run(ctx context.Context) {
	h, found := r.queue.hub, false
	_, err := h.visitQueue(ctx, nil, deadBrowser(r.queue.queue, r.reason), r.skip, func(m *inspect.Message, _ *store.Entry) bool {
		found = m.Problem == "" && r.queue.couldDeliver(m, r.reason)
		return !found
	})
	if err != nil && ctx.Err() == nil {
		h.Logger.Error("cannot read dead letters; check the disk", "queue", r.queue.name, "error", err)
	}
	if found && ctx.Err() == nil {
		h.retrier.retryAll(r.queue, r.reason)
	}
}

// couldDeliver reports whether the cause of a dead letter has gone.
func (s *subscriber) couldDeliver(m *inspect.Message, reason shard.Reason) bool {
	body := store.Body{Topic: m.Topic, Props: m.Props, Payload: m.Payload, QoS: m.QoS}
	switch {
	case reason == shard.Unmapped:
		covers := s.deadLetters().covers.Load()
		return covers != nil && (*covers)(m.Topic)
	case s.group != nil:
		members, _ := s.group.state.Status()
		return slices.ContainsFunc(members, func(m shard.Member) bool { return couldTake(&m, &body, reason) })
	case reason == shard.TooLarge:
		c := s.conn.Load()
		return c != nil && c.out.fits(&body, m.QoS, nil)
	}
	return s.mayRead(m.Topic)
}

// offerTimer is when the next offer is due.
type offerTimer struct {
	at    clock.Time
	waits int // that have begun
}

// A refusal costs the remote little. A poison message costs connections, and one that is too
// large costs its bytes.
var offerWaits = map[shard.Reason]backoff.Doubling{
	shard.Refused:  {First: time.Second, Longest: 30 * time.Second},
	shard.TooLarge: {First: time.Minute, Longest: time.Hour},
	shard.Poison:   {First: 10 * time.Minute, Longest: 6 * time.Hour},
}

// offerRate is the bytes a second that offers may take of a link.
const offerRate = 4 << 10

// offerOldest tries one dead letter of a resident that is connected, if one is due.
func (s *subscriber) offerOldest(now clock.Time) {
	dead := s.deadLetters()
	if !isResident(s.name) || !s.online() || dead.offering.Load() && s.queue.Depth().Messages > 0 {
		return
	}
	counts, all := s.queue.DeadByReason(), s.queue.DeadLetters()
	afresh := dead.afresh.Swap(false)
	for reason := range shard.Reasons {
		waits, offered := offerWaits[reason]
		timer := &dead.offers[reason]
		if afresh || counts[reason] == 0 {
			*timer = offerTimer{}
		}
		if !offered || counts[reason] == 0 || now < timer.at {
			continue
		}
		first := timer.waits == 0
		wait := waits.Wait(timer.waits)
		timer.waits++
		timer.at = now.Add(max(wait, time.Duration(all.Bytes/max(all.Messages, 1)/offerRate)*time.Second))
		if !first {
			job := &retryJob{queue: s, offer: true}
			job.left[reason] = 1
			dead.offering.Store(true)
			s.hub.retrier.start(job)
			return
		}
	}
}

// offerAccepted retries the dead letters for whose sake one was offered.
func (s *subscriber) offerAccepted(reason shard.Reason) {
	s.deadLetters().offering.Store(false)
	s.hub.retrier.retryAll(s, reason)
}

// Covers tells the hub which topics a resident can now take. Its dead letters of reason
// [shard.Unmapped] are retried if it covers one. The session must exist.
func (h *Hub) Covers(clientID string, covers func(topic []byte) bool) {
	if session, _ := h.State.Client(clientID); session != nil {
		subscriberOf(&session.Queue).deadLetters().covers.Store(&covers)
	}
}
