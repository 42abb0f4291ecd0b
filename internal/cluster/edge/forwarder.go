package edge

import (
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// forwarders has one for each shard that this node serves.
type forwarders struct {
	*view
	router  *delivery.Router
	byShard [shard.Count]atomic.Pointer[forwarder]
	// lastTerms are those in which each was last served. Only the goroutine that applies has them.
	lastTerms [shard.Count]uint64
}

// forwarder empties the outbox of a shard, for one serving term.
//
// No record changes two shards, so a message that must be routed exactly once, together
// with a change to its publisher's session, is first stored in that shard's outbox. The
// outbox holds the message, not its targets, so a new server need not trust the old one's
// routes. If the node dies the next server sends it again, and each destination knows it by its number.
// That fails for a copy that goes to a session or a group and is not stored, since its destination is
// whichever node serves that. Such a copy is of QoS 0, so only an item's first server sends it.
//
// Items are sent in order, and each destination takes them in that order. But the forwarder does
// not wait long for one to arrive before it sends the next, so a destination that is dead
// holds up only the authors of what is bound for it.
type forwarder struct {
	all         *forwarders
	servingTerm ServingTerm
	task        turn.Task
	// inherited is the last item of an earlier epoch that served in the same term, or zero.
	inherited uint64

	running   sync.Mutex
	sent      uint64           // the last item that has been
	shipments []*shipment      // whose items are yet to leave the outbox, in order
	underWay  map[shard.ID]int // of those, how many have not arrived, by author
	items     []shard.Posted
	clearance clearance

	mu      sync.Mutex // a leaf
	waiting []*posting
	landed  []*shipment // since the last run
	stopped bool
}

// patience is how long what has been sent counts against sending more.
const patience = 100 * time.Millisecond

// shipment is a run of items of one author, on its way as one proposal.
type shipment struct {
	forwarder   *forwarder
	author      shard.ID
	first, last uint64
	size        int64
	sentAt      clock.Time
	arrived     bool
}

// The authors of items, beside sessions and pseudonyms.
const (
	anyAuthor shard.ID = 0 // of a will that was stored in format 1
	noAuthor  shard.ID = 1 // of the end of a seat, which nobody waits for
)

// pseudonym is the author of the will of a client that has no session. It is no subscriber's ID,
// since no epoch is zero.
func pseudonym(clientID string) shard.ID {
	return shard.CleanID(0, uint64(crc32.ChecksumIEEE([]byte(clientID))))
}

func authorOf(item *shard.Posted) shard.ID {
	if item.Msg == nil {
		return noAuthor
	}
	return item.Publisher
}

func (fs *forwarders) start(t *turn.Turn, servingTerm ServingTerm) {
	f := &forwarder{all: fs, servingTerm: servingTerm, underWay: map[shard.ID]int{}}
	f.task.Init(f)
	f.clearance.forwarder = f
	if fs.lastTerms[servingTerm.Shard] == servingTerm.Term {
		_, _, f.inherited = fs.router.State.Outbox(servingTerm.Shard, 0, 0, nil)
	}
	fs.lastTerms[servingTerm.Shard] = servingTerm.Term
	fs.byShard[servingTerm.Shard].Store(f)
	t.Schedule(&f.task)
}

func (fs *forwarders) stop(part int) {
	f := fs.byShard[part].Swap(nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range f.waiting {
		w.who.Committed(delivery.ErrDeposed)
	}
	f.waiting, f.stopped = nil, true
}

func (fs *forwarders) wake(part int) {
	if f := fs.byShard[part].Load(); f != nil {
		f.wake()
	}
}

func (f *forwarder) wake() { f.all.router.Scheduler.Wake(&f.task) }

// posting is a proposer that passes its outcome on only when all that some authors had put in
// the outbox by then has arrived.
type posting struct {
	forwarder *forwarder // nil if this node does not serve the shard
	who       commit.Proposer
	authors   []shard.ID
	upTo      uint64 // zero until the forwarder has looked
}

// afterClient returns a posting for all under which a client id can have items. Its next connection
// must wait for those: it could overtake its own will, or have a QoS 2 message that it sends again
// acknowledged before that has arrived.
func (fs *forwarders) afterClient(clientID string, who commit.Proposer) *posting {
	authors := []shard.ID{anyAuthor, pseudonym(clientID)}
	if stored, _ := fs.router.State.Client(clientID); stored != nil && guard.AwaitOutbox.On() {
		authors = append(authors, stored.ID())
	}
	return &posting{forwarder: fs.byShard[shard.Of(clientID)].Load(), who: who, authors: authors}
}

// onAwait tells a connection once its session's items have arrived. If this node stops serving
// first, the connection asks the next.
func (fs *forwarders) onAwait(conn shard.ID, ticket uint64, author shard.ID) {
	answer := outboxAnswer{view: fs.view, conn: conn, ticket: ticket, scheduler: fs.router.Scheduler}
	w := &posting{forwarder: fs.byShard[author.Shard()].Load(), who: &answer, authors: []shard.ID{author}}
	w.Committed(nil)
}

// outboxAnswer is sent by a task, since a proposer must not call the node.
type outboxAnswer struct {
	view      *view
	scheduler *turn.Scheduler
	conn      shard.ID
	ticket    uint64
	task      turn.Task
}

func (a *outboxAnswer) Committed(err error) {
	if err == nil {
		a.task.Init(a)
		a.scheduler.Wake(&a.task)
	}
}

func (a *outboxAnswer) Run(*turn.Turn) {
	a.view.tell(a.view.epoch.Load(), a.conn.Epoch(), &edgepb.Message{Id: uint64(a.conn), Ticket: a.ticket, Body: &edgepb.Message_Forwarded{}})
}

// Committed implements [commit.Proposer].
func (w *posting) Committed(err error) {
	f := w.forwarder
	if err != nil || f == nil {
		w.who.Committed(delivery.ErrDeposed)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped {
		w.who.Committed(delivery.ErrDeposed)
		return
	}
	f.waiting = append(f.waiting, w)
	f.wake()
}

// Committed implements [commit.Proposer]. After a failure the forwarder is about to be stopped.
func (s *shipment) Committed(err error) {
	if err != nil {
		return
	}
	f := s.forwarder
	f.mu.Lock()
	defer f.mu.Unlock()
	f.landed = append(f.landed, s)
	f.wake()
}

func (s *shipment) overdue(now clock.Time) bool { return now > s.sentAt.Add(patience) }

// Run implements [turn.Runner].
func (f *forwarder) Run(t *turn.Turn) {
	f.running.Lock()
	defer f.running.Unlock()
	f.mu.Lock()
	landed, stopped := f.landed, f.stopped
	f.landed = nil
	waiting := slices.Clone(f.waiting) // those that come later may have posted more than is read now
	f.mu.Unlock()
	if stopped {
		return
	}
	_, _, posted := f.all.router.State.Outbox(f.servingTerm.Shard, 0, 0, nil)
	for _, w := range waiting {
		if w.upTo == 0 {
			w.upTo = posted + 1
		}
	}
	for _, s := range landed {
		s.arrived = true
		f.underWay[s.author]--
		if f.underWay[s.author] == 0 {
			delete(f.underWay, s.author)
		}
	}
	f.retire(t)
	f.ship(t)
	f.release()
}

// release tells those whose items have arrived.
func (f *forwarder) release() {
	isUnderWay := func(author shard.ID) bool {
		return f.underWay[author] > 0 || len(f.underWay) > 0 && !guard.OwnPostings.On()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiting = slices.DeleteFunc(f.waiting, func(w *posting) bool {
		done := w.upTo != 0 && w.upTo <= f.sent+1 && !slices.ContainsFunc(w.authors, isUnderWay)
		if done {
			w.who.Committed(nil)
		}
		return done
	})
}

func (f *forwarder) runAgainIn(t *turn.Turn, wait time.Duration) {
	f.all.router.Scheduler.WakeAt(&f.task, t.Now.Add(wait))
}

// retire takes what has arrived out of the outbox.
func (f *forwarder) retire(t *turn.Turn) {
	var records []byte
	front := 0
	for front < len(f.shipments) && f.shipments[front].arrived {
		front++
	}
	if front > 0 {
		records = shard.Forwarded{Number: f.shipments[front-1].last}.Append(records)
		f.shipments = slices.Delete(f.shipments, 0, front)
	}
	switch {
	case len(f.shipments) < 2:
	case !f.shipments[0].overdue(t.Now):
		f.runAgainIn(t, patience)
	default:
		f.shipments = slices.DeleteFunc(f.shipments, func(s *shipment) bool {
			if s.arrived {
				records = shard.Arrived{First: s.first, Last: s.last}.Append(records)
			}
			return s.arrived
		})
	}
	if records != nil {
		f.all.propose(t, Proposal{ServingTerm: f.servingTerm, Addressed: appendEnvelope(nil, uint64(f.servingTerm.Shard), records)}, nil)
	}
}

// room returns how many bytes of items may be sent now.
func (f *forwarder) room(now clock.Time) int64 {
	room := int64(delivery.MaxProposal)
	for _, s := range f.shipments {
		if !s.arrived && !s.overdue(now) {
			room -= s.size
		}
	}
	return room
}

// ship matches the next items, and sends them on.
func (f *forwarder) ship(t *turn.Turn) {
	room := f.room(t.Now)
	var posted uint64
	f.items, _, posted = f.all.router.State.Outbox(f.servingTerm.Shard, f.sent, max(room, 1), f.items[:0])
	defer clear(f.items)
	if len(f.items) == 0 {
		f.sent = posted
		return
	}
	if room <= 0 {
		f.runAgainIn(t, clock.Tick)
		return
	}
	items := f.clearance.cleared(t, f.items, posted)
	if len(items) == 0 {
		return
	}
	var all delivery.Proposal
	var shipments []*shipment
	var ends []int // of the addressed records of each
	for i := range items {
		item := &items[i]
		if i == 0 || authorOf(item) != authorOf(&items[i-1]) {
			shipments = append(shipments, &shipment{forwarder: f, author: authorOf(item), first: item.Number, sentAt: t.Now})
			ends = append(ends, 0)
		}
		f.addItem(t, &all, item)
		last := len(shipments) - 1
		shipments[last].last, ends[last] = item.Number, len(all.Addressed)
		shipments[last].size += item.Size()
	}
	if !f.all.node.Leased(f.servingTerm.Epoch) { // a destination that it missed would take the next item for the first
		f.runAgainIn(t, clock.Tick)
		return
	}
	start := 0
	for i, s := range shipments {
		f.sent = s.last
		f.underWay[s.author]++
		f.all.propose(t, Proposal{ServingTerm: f.servingTerm, Addressed: all.Addressed[start:ends[i]], Bodies: all.Bodies}, s)
		start = ends[i]
	}
	f.shipments = append(f.shipments, shipments...)
	if f.sent < posted {
		t.Schedule(&f.task)
	}
}

func (f *forwarder) addItem(t *turn.Turn, p *delivery.Proposal, item *shard.Posted) {
	once := shard.Once{Source: f.servingTerm.Shard, Number: item.Number}
	if item.Msg == nil {
		p.Addressed = appendEnvelope(p.Addressed, uint64(shard.Of(item.Seat)), once.Append(nil, shard.Unseat{Seat: item.Seat}.Append(nil)))
		return
	}
	var body store.Body
	item.Msg.View(&body)
	fanout := f.all.router.Fanout(t)
	fanout.Match(body.Topic, item.Publisher)
	if item.Will {
		fanout.SkipOverflowing(&body)
	}
	fanout.Start(&body)
	if fanout.Address() { // even this node's own clean sessions get it by number, as another may have sent it
		again := item.Term != f.servingTerm.Term || item.Number <= f.inherited
		f.all.addPublish(t, p, fanout, forwarding{once: &once, again: again})
		p.Places.Release()
	}
}

// clearance is how far a forwarder may match its outbox while the cluster has yet to vouch for
// the newest items. A node that has slept through its expulsion lacks routes, and a
// destination would take the same item, rightly matched by the next server, for a repeat.
type clearance struct {
	forwarder *forwarder
	upTo      atomic.Uint64
	asking    atomic.Uint64 // the item that its proposal will clear, or zero if it has none
}

// cleared returns those of some items that may be matched now, and has the forwarder woken
// when more may. posted is the last item that the outbox had when they were read.
func (c *clearance) cleared(t *turn.Turn, items []shard.Posted, posted uint64) []shard.Posted {
	f := c.forwarder
	if f.all.node.Vouched(f.servingTerm.Shard) {
		return items
	}
	if c.upTo.Load() < posted && c.asking.CompareAndSwap(0, posted) {
		f.all.propose(t, Proposal{ServingTerm: f.servingTerm}, c)
	}
	upTo, n := c.upTo.Load(), 0
	for n < len(items) && items[n].Number <= upTo {
		n++
	}
	return items[:n]
}

// Committed implements [commit.Proposer]. After a failure the forwarder is stopped.
func (c *clearance) Committed(err error) {
	if err != nil {
		return
	}
	c.upTo.Store(c.asking.Load())
	c.asking.Store(0)
	c.forwarder.wake()
}
