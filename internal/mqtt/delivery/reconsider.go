package delivery

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The broker retries dead letters by itself when their cause may have gone, in two ways.
//
// Where it can tell, it reads them whenever the conditions change, and moves nothing unless
// one could now be delivered. So a restart, or a reload that mends nothing, moves nothing.
// Where only a bridge's remote can tell, it offers that the oldest now and then, and retries
// the rest if that is accepted.

// deadLetters is what a subscriber knows of its own, beyond what is stored.
type deadLetters struct {
	added    [len(shard.PerReason{})]atomic.Int64 // by reason, ever
	retried  atomic.Int64
	retrying atomic.Int32 // jobs
	offering atomic.Bool  // one has been offered, and not answered
	afresh   atomic.Bool  // the queue has had none since the last offer

	// covers is the latest word of a resident on which topics it can take.
	covers atomic.Pointer[func(name []byte) bool]

	// The rest belongs to the ticking goroutine, and to the reading that it starts.
	readUnder conditions
	read      shard.PerReason // how many of those added have been, under those
	readAt    clock.Time      // not before
	offers    [len(shard.PerReason{})]offerTimer
}

func (s *Subscriber) deadLetters() *deadLetters {
	if s.dead.Load() == nil {
		s.dead.CompareAndSwap(nil, new(deadLetters))
	}
	return s.dead.Load()
}

// SetAside implements [shard.Watcher].
func (s *Subscriber) SetAside(why, offered shard.Reason) {
	if !s.router.Serves(s.ID.Shard()) {
		return
	}
	if offered != 0 {
		s.deadLetters().offering.Store(false)
	}
	if offered == why { // it has been counted
		return
	}
	if s.Queue.DeadLetters().Messages == 1 {
		s.deadLetters().afresh.Store(true)
	}
	s.deadLetters().added[why].Add(1)
	s.router.Scheduler.Tally.Add(tally.SetAside(why), 1)
	s.router.Scheduler.Tally.Cite(tally.SetAside(why), s.Name)
}

// Retried implements [shard.Watcher].
func (s *Subscriber) Retried(n int) { s.deadLetters().retried.Add(int64(n)) }

// EverSetAside returns how many of its messages this node has seen set aside for a reason.
func (s *Subscriber) EverSetAside(why shard.Reason) int64 { return s.deadLetters().added[why].Load() }

// EverRetried returns how many it has seen retried.
func (s *Subscriber) EverRetried() int64 { return s.deadLetters().retried.Load() }

// Covers says which topics a resident can now take. Its dead letters of reason
// [shard.Unmapped] are retried if it covers one.
func (s *Subscriber) Covers(covers func(name []byte) bool) { s.deadLetters().covers.Store(&covers) }

// conditions is all on which it depends whether a queue's messages can be delivered.
type conditions struct {
	edition, term uint64
	user          shard.User
	covers        *func([]byte) bool

	members      int    // of a group
	newestFeeder uint64 // of those, or of a session that has dead letters for their size
}

func (s *Subscriber) conditions() conditions {
	r := s.router
	now := conditions{edition: r.Rules.edition.Load(), term: r.Backend.Term(s.ID.Shard()), covers: s.deadLetters().covers.Load()}
	if s.group == nil {
		_, now.user, _ = r.State.SessionUser(s.ID)
		if f := s.feeder.Load(); f != nil && !IsResident(s.Name) && s.Queue.DeadByReason()[shard.TooLarge] > 0 {
			now.newestFeeder = f.number
		}
		return now
	}
	now.members = len(s.Members())
	for f := range s.group.feeders {
		now.newestFeeder = max(now.newestFeeder, f.number)
	}
	return now
}

// reconsiderer goes round the queues that have dead letters, about once a second, and at
// once after a change of rules. It belongs to the ticking goroutine.
type reconsiderer struct {
	ticks   int
	edition uint64
	reading atomic.Bool

	// Reading ends with this.
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *reconsiderer) tick(t *turn.Turn, r *Router) {
	if c.reading.Load() || r.State.DeadLetters() == 0 {
		return
	}
	c.ticks++
	var due []*shard.Queue
	if edition := r.Rules.edition.Load(); edition != c.edition {
		c.edition = edition
		for part := range shard.Count {
			due = append(due, r.State.WithDeadLetters(part)...)
		}
	} else if c.ticks%ticksPerShard == 0 {
		due = r.State.WithDeadLetters(c.ticks / ticksPerShard % shard.Count)
	}
	var readings []reading
	for _, q := range due {
		if s := Of(q); r.Serves(q.ID().Shard()) && s.deadLetters().retrying.Load() == 0 {
			readings = s.appendReadings(readings, t.Now)
			s.offerOldest(t.Now)
		}
	}
	if len(readings) == 0 {
		return
	}
	c.reading.Store(true)
	r.Scheduler.Go(func() {
		defer c.reading.Store(false)
		for _, next := range readings {
			next.run(c.ctx)
		}
	})
}

// reading is a search of some dead letters for one that could now be delivered.
type reading struct {
	queue  *Subscriber
	reason shard.Reason
	skip   int64
}

// readingRest keeps members that come and go from having a deep queue read without end. It
// is how many dead letters earn a millisecond's rest.
const readingRest = 50

// appendReadings adds those that the queue needs: of all its dead letters if the conditions
// have changed, and otherwise of the new ones, which may have been judged just before that.
func (s *Subscriber) appendReadings(readings []reading, now clock.Time) []reading {
	dead, under := s.deadLetters(), s.conditions()
	if now < dead.readAt && under.edition == dead.readUnder.edition {
		return readings
	}
	counts, total := s.Queue.DeadByReason(), int64(0)
	for _, reason := range []shard.Reason{shard.ReadDenied, shard.TooLarge, shard.Unmapped, shard.Damaged} {
		added, n := dead.added[reason].Load(), counts[reason]
		if under == dead.readUnder {
			n = min(n, added-dead.read[reason])
		}
		dead.read[reason] = added
		if n > 0 && (reason != shard.TooLarge || !IsResident(s.Name)) {
			readings = append(readings, reading{queue: s, reason: reason, skip: counts[reason] - n})
			total += n
		}
	}
	dead.readUnder, dead.readAt = under, now+clock.Time(total/readingRest)
	return readings
}

func (job reading) run(ctx context.Context) {
	r, found := job.queue.router, false
	_, err := r.Visit(ctx, nil, DeadBrowser(job.queue.Queue, job.reason), job.skip, func(e *store.Entry, problem error) bool {
		found = problem == nil && job.queue.couldDeliver(e, job.reason)
		return !found
	})
	if err != nil && ctx.Err() == nil {
		r.Logger.Error("cannot read dead letters; check the disk", "queue", job.queue.Name, "error", err)
	}
	if found && ctx.Err() == nil {
		r.Retrier.RetryAll(job.queue, job.reason)
	}
}

// couldDeliver reports whether the cause of a dead letter has gone.
func (s *Subscriber) couldDeliver(e *store.Entry, reason shard.Reason) bool {
	var body store.Body
	e.Msg.View(&body)
	body.QoS = e.QoS
	switch {
	case reason == shard.Unmapped:
		covers := s.deadLetters().covers.Load()
		return covers != nil && (*covers)(body.Topic)
	case s.group != nil:
		return slices.ContainsFunc(s.Members(), func(m shard.Member) bool { return couldTake(&m, &body, reason) })
	case reason == shard.TooLarge:
		f := s.feeder.Load()
		return f != nil && f.Peer.Fits(&body, e.QoS, e.SubIDs)
	}
	return s.MayRead(body.Topic)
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
func (s *Subscriber) offerOldest(now clock.Time) {
	dead := s.deadLetters()
	if !IsResident(s.Name) || !s.Online() || dead.offering.Load() && s.Queue.Depth().Messages > 0 {
		return
	}
	counts, all := s.Queue.DeadByReason(), s.Queue.DeadLetters()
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
			job := &Retry{Queue: s, offer: true}
			job.Left[reason] = 1
			dead.offering.Store(true)
			s.router.Retrier.Start(job)
			return
		}
	}
}

// offerAccepted retries the dead letters for whose sake one was offered.
func (s *Subscriber) offerAccepted(reason shard.Reason) {
	s.deadLetters().offering.Store(false)
	s.router.Retrier.RetryAll(s, reason)
}
