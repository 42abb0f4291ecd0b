package delivery

import (
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// The most that a taker has unsettled. The first is well short of a [shard.EarlyLap].
const (
	maxTaken      = 4096
	maxTakenBytes = 512 << 10
)

// A taker whose client has kept publishers waiting takes nothing for a while. That is longer each
// time, until the client has answered forgiveAfter offers in a row.
var rests = backoff.Doubling{First: 50 * time.Millisecond, Longest: 10 * time.Second}

const forgiveAfter = 256

// Taker sends a persistent session's connection the messages that are offered to it, as early
// deliveries, and answers for them. Each is safe once the client has acknowledged it. If the client is
// slow to, or leaves, the taker stores it in the session's window with the packet id that it was
// sent under. From then on it is a delivery like any other, which the feeder knows to have been sent.
//
// A crash forgets the packet ids that were never stored, and the client may yet acknowledge one on its
// next connection. That cannot complete a stored delivery, whose id is of another kind. Nor can it
// complete an early one: a client answers in order [MQTT-4.6.0-2], and a taker takes nothing until its
// client has answered a stored delivery that no earlier connection had.
type Taker struct {
	self *Subscriber
	out  *writer.Writer
	host Host
	task turn.Task

	trusted   atomic.Bool
	answer    average
	restUntil atomic.Int64
	storing   atomic.Int32 // proposals that are under way
	owes      atomic.Bool  // it has taken messages that are acknowledged already

	// The stored delivery that is being timed. The connection's lock guards these.
	probe   shard.Serial
	probeAt clock.Time // zero if there is none

	// The writer's lock guards the rest.
	taken  deque.Deque[taken]
	next   uint64 // the number of the next early delivery
	size   int
	armed  clock.Time // when the task will run
	rested int32      // how often it has had to
	prompt int32      // offers since then
	closed bool
}

// taken is an offer whose first messages have been sent.
type taken struct {
	offer      *Offer // nil once it has its answer
	first      shard.Serial
	count      int32
	unanswered int32
	size       int32
	at, due    clock.Time
}

// newTaker gives one to a subscriber. fresh says that its session is new, so that the client can owe
// no answers. Its numbers are scattered, for a client that answers out of order.
func (s *Subscriber) newTaker(t *turn.Turn, host Host, fresh bool) *Taker {
	tk := &Taker{self: s, out: s.Writer(), host: host, next: writer.Scatter(t.Now) % shard.EarlyLap, armed: clock.Never}
	tk.task.Init(tk)
	tk.trusted.Store(fresh)
	tk.answer.set(longestSample)
	s.taker.Store(tk)
	return tk
}

func (tk *Taker) stop(t *turn.Turn) {
	out := tk.out.Lock()
	defer out.Unlock()
	tk.closed = true
	tk.store(t)
	tk.arm(clock.Never)
	tk.self.taker.CompareAndSwap(tk, nil)
}

// mayTake reports whether a persistent session's connection may have a taker. Its messages must
// need no rule that only a feeder can apply.
func (s *Subscriber) mayTake(peer *Peer) bool { return !peer.Internal && s.maxDeliveries == 0 }

// TakesOffers reports whether the subscriber's connection is on this node, and is willing to. It is
// patient with a slow client if the publisher will not have to wait. Any goroutine may call it.
func (s *Subscriber) TakesOffers(now clock.Time, patient bool) bool {
	tk := s.taker.Load()
	return tk != nil && tk.willing(now, patient) && (s.Queue == nil || s.Queue.Depth().Messages < int64(tk.out.Window))
}

func (tk *Taker) willing(now clock.Time, patient bool) bool {
	if !tk.trusted.Load() || tk.storing.Load() > 0 {
		return false
	}
	return patient || int64(now) >= tk.restUntil.Load() && tk.answer.get() <= tk.self.router.Pace.allowance()
}

// take sends as many of an offer's messages as can go now, and reports whether that was all.
func (tk *Taker) take(t *turn.Turn, out *writer.Locked, o *Offer, patient bool) (all bool) {
	run := taken{offer: o, first: shard.EarlySerial(tk.next), at: t.Now}
	room := 0
	if !tk.closed && tk.willing(t.Now, patient) && !out.Barred() {
		room = min(len(o.Messages), maxTaken-tk.span())
	}
	for int(run.count) < room && tk.size < maxTakenBytes && tk.send(t, out, &o.Messages[run.count]) {
		size := o.Messages[run.count].Body.Len()
		tk.size += size
		run.size += int32(size)
		run.count++
	}
	if run.count == 0 {
		o.Answer(Take{})
		return false
	}
	out.Relieve(t)
	run.unanswered = run.count
	run.due = t.Now.Add(2 * tk.self.router.Pace.allowance())
	if patient {
		run.due = t.Now.Add(writeAfter)
		tk.owes.Store(true)
	}
	tk.taken.PushBack(run)
	if run.due < tk.armed {
		tk.arm(run.due)
	}
	return int(run.count) == len(o.Messages)
}

// span returns the number of early deliveries since the first that is unsettled.
func (tk *Taker) span() int {
	if tk.taken.Len() == 0 {
		return 0
	}
	return shard.EarlySerial(tk.next).Since(tk.taken.At(0).first)
}

// send leaves it to the feeder to deal with a message that cannot be sent.
func (tk *Taker) send(t *turn.Turn, out *writer.Locked, m *Offered) bool {
	if !out.Admits(1) || !out.MakeRoom(t) || m.Body.Expires != 0 && m.Body.Expired(t.Moment()) || !tk.out.MayRead(m.Body.Topic) {
		return false
	}
	outgoing := writer.Outgoing{Body: m.Body}
	sent := out.Send(t, &outgoing, writer.Own, &writer.Delivery{Terms: m.Terms, Serial: shard.EarlySerial(tk.next)})
	outgoing.Release(tk.self.router.Memory)
	if sent {
		tk.next++
	}
	return sent
}

func (tk *Taker) arm(at clock.Time) {
	if at != tk.armed {
		tk.armed = at
		tk.self.router.Scheduler.WakeAt(&tk.task, at)
	}
}

func (tk *Taker) answered(t *turn.Turn, a Answer) (settled bool) {
	serial := a.To.Serial
	if !serial.IsEarly() {
		tk.time(t, serial)
		return false
	}
	out := tk.out.Lock()
	defer out.Unlock()
	for i := range tk.taken.Len() {
		run := tk.taken.At(i)
		offset := serial.Since(run.first)
		if offset >= int(run.count) || run.offer == nil {
			continue
		}
		if a.Refusal != nil { // only what is stored can be set aside
			tk.store(t)
			return false
		}
		run.offer.Messages[offset].answered = true
		run.unanswered--
		if run.unanswered == 0 {
			tk.settle(t, run)
		}
		return true
	}
	return false
}

func (tk *Taker) time(t *turn.Turn, serial shard.Serial) {
	if tk.probeAt == 0 || serial != tk.probe {
		return
	}
	tk.noteAnswer(tk.probeAt, t.Now)
	tk.probeAt = 0
	tk.trusted.Store(true)
}

// noteAnswer goes by the first alone, since a device may be sent only one message a minute.
func (tk *Taker) noteAnswer(sent, now clock.Time) {
	if tk.answer.get() == longestSample {
		tk.answer.set(sampleOf(sent, now))
	} else {
		tk.answer.add(sampleOf(sent, now))
	}
}

// settle answers an offer whose messages the client has all acknowledged.
func (tk *Taker) settle(t *turn.Turn, run *taken) {
	tk.noteAnswer(run.at, t.Now)
	tk.prompt++
	if tk.prompt >= forgiveAfter {
		tk.rested, tk.prompt = 0, 0
	}
	tk.size -= int(run.size)
	offer, count := run.offer, int(run.count)
	run.offer = nil
	for tk.taken.Len() > 0 && tk.taken.At(0).offer == nil {
		tk.taken.PopFront()
	}
	offer.Answer(Take{Safe: count, Elided: count})
}

// Run implements [turn.Runner]. It stores all that is unanswered, once any of it is overdue.
func (tk *Taker) Run(t *turn.Turn) {
	out := tk.out.Lock()
	defer out.Unlock()
	tk.armed = clock.Never
	due := clock.Never
	for i := range tk.taken.Len() {
		if run := tk.taken.At(i); run.offer != nil {
			due = min(due, run.due)
		}
	}
	if t.Now < due {
		tk.arm(due)
		quota.Trim(&tk.taken, tk.self.router.Writers.Connections)
		return
	}
	tk.restUntil.Store(int64(t.Now.Add(rests.Wait(int(tk.rested)))))
	tk.rested, tk.prompt = min(tk.rested+1, 32), 0
	tk.store(t)
}

func (tk *Taker) storeNow(t *turn.Turn) {
	out := tk.out.Lock()
	defer out.Unlock()
	tk.store(t)
}

// WriteOut is [Taking.Store], if the subscriber's connection may have messages that have been
// acknowledged to their publishers and are not stored.
func (s *Subscriber) WriteOut(t *turn.Turn) {
	if tk := s.taker.Load(); tk != nil && tk.owes.Load() {
		tk.storeNow(t)
	}
}

func (tk *Taker) store(t *turn.Turn) {
	defer tk.owes.Store(false) // only then, as WriteOut reads it without the lock
	if tk.taken.Len() == 0 {
		return
	}
	job := &storing{taker: tk}
	job.task.Init(job)
	var p Proposal
	for tk.taken.Len() > 0 {
		if run := tk.taken.PopFront(); run.offer != nil {
			run.offer.Take = tk.record(&p.Records, &run)
			job.offers = append(job.offers, run.offer)
		}
	}
	tk.size = 0
	tk.storing.Add(1)
	tk.host.Propose(t, &p, job)
}

// record adds a record for each unanswered message of a run, and returns the answer that they make true.
func (tk *Taker) record(records *shard.Records, run *taken) Take {
	take := Take{Safe: int(run.count), Elided: int(run.count)}
	first := uint64(run.first.Since(shard.EarlySerial(0)))
	for i := range int(run.count) {
		m := &run.offer.Messages[i]
		if m.answered {
			continue
		}
		take.Elided = min(take.Elided, i)
		target := shard.Target{Queue: tk.self.ID, QoS: 1, SubIDs: m.Terms.SubIDs, Sent: true, Serial: shard.EarlySerial(first + uint64(i))}
		shard.Add(records, &shard.Publish{Body: m.Body, Targets: []shard.Target{target}})
		if tk.self.Queue != nil { // which hears when it is applied
			tk.self.expect(1, int64(m.Body.Len()))
		}
	}
	return take
}

// storing is a taker's proposal, and the offers that wait for it. A task answers them, since a
// proposer must not call its backend.
type storing struct {
	taker  *Taker
	offers []*Offer
	task   turn.Task
	err    error
}

// Committed implements [commit.Proposer].
func (s *storing) Committed(err error) {
	s.err = err
	s.taker.self.router.Scheduler.Wake(&s.task)
}

// Run implements [turn.Runner]. After a failure, the publishers try for themselves.
func (s *storing) Run(*turn.Turn) {
	s.taker.storing.Add(-1)
	for _, o := range s.offers {
		if s.err != nil {
			o.Take = Take{}
		}
		o.Answer(o.Take)
	}
}
