package session

import (
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/guard"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// pump empties the outbox of a shard that this node serves, for one tenure.
//
// No record changes two shards, so a message that must be routed exactly once, together
// with a change to its publisher's session, is first stored in that shard's outbox. The
// pump then matches it and sends it on. If the node dies the next server sends it again,
// and each destination knows it by its number.
//
// Items are sent in order, and each destination takes them in that order. But the pump does
// not wait long for one to arrive before it sends the next, so a destination that is dead
// holds up only the authors of what is bound for it.
type pump struct {
	hub    *Hub
	tenure Tenure
	since  clock.Time
	task   task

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

const (
	// pumpPatience is how long what has been sent counts against sending more.
	pumpPatience = 100 * time.Millisecond
	// maxKeptInOutbox is how much may pile up behind an item that waits, in a cluster whose
	// version can empty an outbox only from the front.
	maxKeptInOutbox = 4 << 20
)

// shipment is a run of items of one author, on its way as one proposal.
type shipment struct {
	pump        *pump
	author      shard.ID
	first, last uint64
	bytes       int64
	sentAt      clock.Time
	arrived     bool
}

// The authors of items, beside sessions and pseudonyms.
const (
	anyAuthor shard.ID = 0 // of a will that an older build has posted
	noAuthor  shard.ID = 1 // of the end of a seat, which nobody waits for
)

// pseudonym is the author of the will of a client that has no session. It is no subscriber's ID,
// since no incarnation is zero.
func pseudonym(clientID string) shard.ID {
	return shard.CleanID(0, uint64(crc32.ChecksumIEEE([]byte(clientID))))
}

func authorOf(item *shard.Posted) shard.ID {
	if item.Msg == nil {
		return noAuthor
	}
	return item.Publisher
}

// posting is a proposal that is done only when all that its authors had put in the outbox by
// then has arrived.
type posting struct {
	pump    *pump
	who     commit.Proposer
	authors []shard.ID
	upTo    uint64 // zero until the pump has looked
}

func newPump(h *Hub, tenure Tenure) *pump {
	p := &pump{hub: h, tenure: tenure, since: h.Clock.Now(), underWay: map[shard.ID]int{}}
	p.task.init(p)
	return p
}

// afterOutbox returns a proposer that tells who once the tenure's outbox has caught up with
// some authors.
func (m *member) afterOutbox(tenure Tenure, who commit.Proposer, authors ...shard.ID) commit.Proposer {
	if p := m.pumps[tenure.Shard].Load(); p != nil && p.tenure == tenure {
		return &posting{pump: p, who: who, authors: authors}
	}
	return who // which is about to be told that its tenure has ended
}

// authors returns all under which a client id can have items in the outbox. Its next connection
// must wait for those: it could overtake its own will, or have a QoS 2 message that it sends again
// acknowledged before that has arrived.
func (cl *client) authors() []shard.ID {
	authors := []shard.ID{anyAuthor, pseudonym(cl.id)}
	if session, _ := cl.hub.State.Client(cl.id); session != nil && guard.AwaitOutbox.On() {
		authors = append(authors, session.ID())
	}
	return authors
}

// Committed implements [commit.Proposer].
func (w *posting) Committed(err error) {
	p := w.pump
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil || p.stopped {
		w.who.Committed(ErrDeposed)
		return
	}
	p.waiting = append(p.waiting, w)
	p.hub.wake(&p.task)
}

// Committed implements [commit.Proposer]. After a failure the pump is about to be stopped.
func (s *shipment) Committed(err error) {
	if err != nil {
		return
	}
	p := s.pump
	p.mu.Lock()
	defer p.mu.Unlock()
	p.landed = append(p.landed, s)
	p.hub.wake(&p.task)
}

func (p *pump) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.waiting {
		w.who.Committed(ErrDeposed)
	}
	p.waiting, p.stopped = nil, true
}

func (p *pump) run(t *Turn) {
	p.running.Lock()
	defer p.running.Unlock()
	p.mu.Lock()
	landed, stopped := p.landed, p.stopped
	p.landed = nil
	waiting := slices.Clone(p.waiting) // those that come later may have posted more than is read now
	p.mu.Unlock()
	if stopped {
		return
	}
	_, _, posted := p.hub.State.Outbox(p.tenure.Shard, 0, 0, nil)
	for _, w := range waiting {
		if w.upTo == 0 {
			w.upTo = posted + 1
		}
	}
	for _, s := range landed {
		s.arrived = true
		p.underWay[s.author]--
		if p.underWay[s.author] == 0 {
			delete(p.underWay, s.author)
		}
	}
	p.retire(t)
	p.ship(t)
	p.release()
}

// release tells those whose items have arrived.
func (p *pump) release() {
	isUnderWay := func(author shard.ID) bool {
		return p.underWay[author] > 0 || len(p.underWay) > 0 && !guard.OwnPostings.On()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(w *posting) bool {
		done := w.upTo != 0 && w.upTo <= p.sent+1 && !slices.ContainsFunc(w.authors, isUnderWay)
		if done {
			w.who.Committed(nil)
		}
		return done
	})
}

func (p *pump) retiresOutOfOrder() bool { return p.hub.member.version.Load() >= shard.ArrivedVersion }

// retire takes what has arrived out of the outbox.
func (p *pump) retire(t *Turn) {
	var records []byte
	front := 0
	for front < len(p.shipments) && p.shipments[front].arrived {
		front++
	}
	if front > 0 {
		records = shard.Forwarded{Number: p.shipments[front-1].last}.Append(records)
		p.shipments = slices.Delete(p.shipments, 0, front)
	}
	switch {
	case len(p.shipments) < 2 || !p.retiresOutOfOrder():
	case !p.shipments[0].overdue(t.now):
		p.hub.wheel.Set(&p.task.timer, t.now.Add(pumpPatience))
	default:
		p.shipments = slices.DeleteFunc(p.shipments, func(s *shipment) bool {
			if s.arrived {
				records = shard.Arrived{First: s.first, Last: s.last}.Append(records)
			}
			return s.arrived
		})
	}
	if records != nil {
		t.proposeInCluster(Proposal{Tenure: p.tenure, Parcels: appendParcel(nil, uint64(p.tenure.Shard), records)}, nil)
	}
}

func (s *shipment) overdue(now clock.Time) bool { return now > s.sentAt.Add(pumpPatience) }

// room returns how many bytes of items may be sent now.
func (p *pump) room(now clock.Time) int64 {
	var kept, recent int64
	for _, s := range p.shipments {
		kept += s.bytes
		if !s.arrived && !s.overdue(now) {
			recent += s.bytes
		}
	}
	if kept > maxKeptInOutbox && !p.retiresOutOfOrder() {
		return 0
	}
	return maxProposal - recent
}

// ship matches the next items, and sends them on.
func (p *pump) ship(t *Turn) {
	room := p.room(t.now)
	var posted uint64
	p.items, _, posted = p.hub.State.Outbox(p.tenure.Shard, p.sent, max(room, 1), p.items[:0])
	defer clear(p.items)
	if len(p.items) == 0 {
		p.sent = posted
		return
	}
	if room <= 0 {
		p.hub.wheel.Set(&p.task.timer, t.now.Add(clock.Tick))
		return
	}
	p.items = p.clearance.cleared(t, p, posted)
	if len(p.items) == 0 {
		return
	}
	var parcels []byte
	var bodies Bodies
	var shipments []*shipment
	var ends []int // of the parcels of each
	for i := range p.items {
		item := &p.items[i]
		if i == 0 || authorOf(item) != authorOf(&p.items[i-1]) {
			shipments = append(shipments, &shipment{pump: p, author: authorOf(item), first: item.Number, sentAt: t.now})
			ends = append(ends, 0)
		}
		parcels = p.appendItem(t, parcels, &bodies, item)
		last := len(shipments) - 1
		shipments[last].last, ends[last] = item.Number, len(parcels)
		shipments[last].bytes += item.Size()
	}
	if !p.hub.member.Leased(p.tenure.Incarnation) { // a destination that it missed would take the next item for the first
		p.hub.wheel.Set(&p.task.timer, t.now.Add(clock.Tick))
		return
	}
	start := 0
	for i, s := range shipments {
		p.sent = s.last
		p.underWay[s.author]++
		t.proposeInCluster(Proposal{Tenure: p.tenure, Parcels: parcels[start:ends[i]], Bodies: bodies}, s)
		start = ends[i]
	}
	p.shipments = append(p.shipments, shipments...)
	if p.sent < posted {
		t.schedule(&p.task)
	}
}

func (p *pump) appendItem(t *Turn, parcels []byte, bodies *Bodies, item *shard.Posted) []byte {
	once := shard.Once{Source: p.tenure.Shard, Number: item.Number}
	if item.Msg == nil {
		return appendParcel(parcels, uint64(shard.Of(item.Seat)), once.Append(nil, shard.Unseat{Seat: item.Seat}.Append(nil)))
	}
	var body store.Body
	item.Msg.View(&body)
	if t.match(&body, item.Publisher); item.Will {
		t.skipOverflowing(&body)
	}
	// Even this node's own clean sessions get it by number, as another may have sent it.
	t.byNumber = true
	if t.spread(&body) {
		parcels = t.appendParcels(parcels, bodies, &once)
		releaseClaims(t.appendClaims(nil))
	}
	t.byNumber = false
	return parcels
}

// mustPost reports whether a message goes through the outbox: it is to arrive once,
// and its publisher could send it again to another node; or it is behind such a one.
func (c *Conn) mustPost(body *store.Body) bool {
	if c.hub.member == nil || !c.durable() || !guard.Outbox.On() {
		return false
	}
	behind := c.log.committing != nil && c.log.committing.posted || c.log.next != nil && c.log.next.posted
	return body.QoS == 2 || body.QoS == 1 && behind
}

func (c *Conn) post(t *Turn, body *store.Body) {
	record(c, &shard.Post{Publisher: c.self.id, Body: *body})
	p := c.log.draft()
	p.posted, p.claims = true, t.claimMatches(p.claims, body)
}
