package session

import (
	"slices"
	"sync"
	"sync/atomic"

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
type pump struct {
	hub    *Hub
	tenure Tenure
	since  clock.Time
	task   task
	busy   atomic.Bool

	running   sync.Mutex
	sent      uint64 // the last item that has been; it has arrived unless busy
	forwarded uint64 // the last that has been proposed to leave the outbox
	items     []shard.Posted

	mu      sync.Mutex // a leaf
	waiting []*posting
	stopped bool
}

// posting is a proposal that may have added to the outbox, and is done only when that
// has arrived.
type posting struct {
	pump *pump
	who  commit.Proposer
	upTo uint64 // zero until the pump has looked
}

func newPump(h *Hub, tenure Tenure) *pump {
	p := &pump{hub: h, tenure: tenure, since: h.Clock.Now()}
	p.task.init(p)
	return p
}

// afterOutbox returns a proposer that tells who once the tenure's outbox has caught up.
func (m *member) afterOutbox(tenure Tenure, who commit.Proposer) commit.Proposer {
	if p := m.pumps[tenure.Shard].Load(); p != nil && p.tenure == tenure {
		return &posting{pump: p, who: who}
	}
	return who // which is about to be told that its tenure has ended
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

// Committed implements [commit.Proposer]. After a failure the pump stays busy.
func (p *pump) Committed(err error) {
	if err == nil {
		p.busy.Store(false)
		p.hub.wake(&p.task)
	}
}

func (p *pump) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.waiting {
		w.who.Committed(ErrDeposed)
	}
	p.waiting, p.stopped = nil, true
}

// release tells those whose items have arrived, and reports whether the pump is to go on.
func (p *pump) release(arrived uint64) bool {
	p.mu.Lock()
	waiting := slices.Clone(p.waiting) // those that come later may have posted more than is read now
	p.mu.Unlock()
	_, forwarded, posted := p.hub.State.Outbox(p.tenure.Shard, 0, 0, nil)
	for _, w := range waiting {
		if w.upTo == 0 {
			w.upTo = posted + 1
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(w *posting) bool {
		done := w.upTo != 0 && w.upTo <= max(arrived, forwarded)+1
		if done {
			w.who.Committed(nil)
		}
		return done
	})
	return !p.stopped
}

func (p *pump) run(t *Turn) {
	p.running.Lock()
	defer p.running.Unlock()
	if p.busy.Load() {
		p.release(p.forwarded)
		return
	}
	if !p.release(p.sent) {
		return
	}
	var parcels []byte
	if p.forwarded < p.sent {
		parcels = appendParcel(nil, uint64(p.tenure.Shard), shard.Forwarded{Number: p.sent}.Append(nil))
		t.proposeInCluster(Proposal{Tenure: p.tenure, Parcels: parcels}, nil)
		p.forwarded, parcels = p.sent, parcels[:0]
	}
	p.items, _, _ = p.hub.State.Outbox(p.tenure.Shard, p.sent, maxProposal, p.items[:0])
	defer clear(p.items)
	for i := range p.items {
		parcels = p.appendItem(t, parcels, &p.items[i])
	}
	switch {
	case len(p.items) == 0:
	case p.hub.member.Leased(p.tenure.Incarnation):
		p.sent = p.items[len(p.items)-1].Number
		p.busy.Store(true)
		t.proposeInCluster(Proposal{Tenure: p.tenure, Parcels: parcels}, p)
	default: // a destination that it missed would take the next item for the first
		p.hub.wheel.Set(&p.task.timer, t.now.Add(clock.Tick))
	}
}

func (p *pump) appendItem(t *Turn, parcels []byte, item *shard.Posted) []byte {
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
		parcels = t.appendParcels(parcels, &once)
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
