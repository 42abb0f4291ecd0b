package edge

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// holders are the connections, on any node, that want or have a claim in a shard which this one serves.
type holders struct {
	*view
	router     *delivery.Router
	registry   *registry.Registry
	forwarders *forwarders
	offers     *offers

	mu   sync.Mutex // a leaf
	byID map[shard.ID]*holder
}

// holder is the leader's end of a [link]. It implements [registry.Claimant].
type holder struct {
	all  *holders
	id   shard.ID
	name string
	term uint64
	task turn.Task

	left, gone atomic.Bool   // its client has; and its link
	prepared   atomic.Uint64 // the last ticket whose answer has nothing more to wait for

	mu        sync.Mutex
	granted   bool
	dismissed bool
	expelled  bool // the end of its claim has been proposed
	ticket    uint64
	asked     *edgepb.Attach // until it is answered
	window    delivery.WindowGrant
	feeder    *delivery.Feeder // nil unless it is attached to a stored session
	sender    *sender
	probe     uint64 // the number of an ask for its progress, until it is answered
}

func (hs *holders) add(h *holder) {
	h.all = hs
	h.task.Init(h)
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.byID[h.id] = h
}

func (hs *holders) find(id shard.ID) *holder {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return hs.byID[id]
}

// wakeIf wakes, in order, those that pass a test.
func (hs *holders) wakeIf(t *turn.Turn, test func(*holder) bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(hs.byID)) {
		if h := hs.byID[id]; test(h) {
			t.Schedule(&h.task)
		}
	}
}

func (hs *holders) wakeAll(t *turn.Turn) { hs.wakeIf(t, func(*holder) bool { return true }) }

func (hs *holders) wakeExpelled(t *turn.Turn) { hs.wakeIf(t, (*holder).isExpelled) }

// serve takes over the claims of a shard, and tells their connections.
func (hs *holders) serve(t *turn.Turn, part int, term uint64) {
	var found []registry.Holder
	for _, claim := range hs.router.State.Claims(part) {
		h := &holder{id: claim.Holder, name: claim.ClientID, term: term, granted: true}
		hs.add(h)
		found = append(found, registry.Holder{ClientID: claim.ClientID, Claimant: h})
		if h.isExpelled() {
			t.Schedule(&h.task)
		} else {
			h.tell(&edgepb.Message{Body: &edgepb.Message_Moved{}})
		}
	}
	hs.registry.Serve(part, term, found, t.Now)
}

// onAttach takes a link's first request, or a later one. If the term that it names has ended,
// the link will hear of that from its own node. Such a request must not count in a later term: its
// connection may have come and gone through another server, and it would take over the next.
func (hs *holders) onAttach(t *turn.Turn, id shard.ID, ticket uint64, a *edgepb.Attach) {
	name := string(a.GetName())
	term := hs.shards[shard.Of(name)].term.Load()
	if term == 0 || term != a.GetTerm() {
		return
	}
	if h := hs.find(id); h != nil {
		h.reattach(t, ticket, a)
		return
	}
	if a.GetGranted() { // so it has given its claim back, or has been expelled
		return
	}
	h := &holder{id: id, name: name, term: term, ticket: ticket, asked: a}
	hs.add(h)
	req := requestOf(a)
	req.Claim = shard.Claim{ClientID: name, Holder: id}.Append(nil)
	if !hs.registry.Claim(t, req, h) {
		h.Dismissed()
	}
}

func (h *holder) reattach(t *turn.Turn, ticket uint64, a *edgepb.Attach) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stopFeeder()
	h.ticket, h.asked = ticket, a
	if !h.granted || h.dismissed {
		return
	}
	hs, done := h.all, &preparation{holder: h, ticket: ticket}
	stored, _ := hs.router.State.Client(h.name)
	switch m := a.GetMembership(); {
	case !a.GetGranted(): // the last server's answer was lost, or never due
		hs.forwarders.afterClient(h.name, done).Committed(nil)
	case m != nil && stored != nil:
		hs.propose(t, Proposal{ServingTerm: h.servingTerm(), Records: h.membershipRecord(stored.ID(), m), Confirm: guard.ConfirmRoute.On()}, done)
	default:
		done.Committed(nil)
	}
}

// membershipRecord makes a seat a member of its group, or not. It is the server's, since it may
// have to give the group an ID.
func (h *holder) membershipRecord(seat shard.ID, m *edgepb.Membership) []byte {
	filter := shard.SeatFilter(h.name)
	if !m.GetWanted() {
		return shard.Unsubscribe{Session: seat, Filter: filter}.Append(nil)
	}
	return shard.Subscribe{
		Session: seat, Filter: filter, Group: h.all.router.State.NewID(filter),
		Options: packet.Options(m.GetOptions()), SubIDs: m.GetSubIds(),
	}.Append(nil)
}

// preparation is what an answer waits for.
type preparation struct {
	holder *holder
	ticket uint64
}

func (p *preparation) Committed(err error) {
	h := p.holder
	for last := h.prepared.Load(); err == nil && last < p.ticket && !h.prepared.CompareAndSwap(last, p.ticket); {
		last = h.prepared.Load()
	}
	h.all.router.Scheduler.Wake(&h.task)
}

func (h *holder) servingTerm() ServingTerm {
	return ServingTerm{Epoch: h.all.epoch.Load(), Shard: shard.Of(h.name), Term: h.term}
}

func (h *holder) isExpelled() bool { return !h.all.isLive(h.id.Epoch()) }

// tell sends the link a message, with the name that it needs if it has ended.
func (h *holder) tell(m *edgepb.Message) {
	m.Id, m.Name = uint64(h.id), []byte(h.name)
	h.all.tell(h.all.epoch.Load(), h.id.Epoch(), m)
}

// Granted implements [registry.Claimant].
func (h *holder) Granted(t *turn.Turn, g registry.Grant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.granted, h.window = true, g.Window
	h.prepared.Store(h.ticket)
	t.Schedule(&h.task)
}

// Refused implements [registry.Claimant].
func (h *holder) Refused(_ *turn.Turn, why *packet.Error) {
	h.Dismissed()
	h.tell(&edgepb.Message{Body: &edgepb.Message_Refused{Refused: reasonOf(why)}})
}

// Evict implements [registry.Claimant]. A seat is contested only by its member's next connection,
// so the one that has it is ending already, or is that next one.
func (h *holder) Evict(t *turn.Turn, why *packet.Error) {
	switch {
	case !guard.Claim.On():
		h.all.propose(t, Proposal{ServingTerm: h.servingTerm(), Records: shard.Unclaim{ClientID: h.name, Holder: h.id}.Append(nil)}, nil)
	case shard.IsSeat(h.name):
		h.tell(&edgepb.Message{Body: &edgepb.Message_Moved{}})
	default:
		h.tell(&edgepb.Message{Body: &edgepb.Message_Kick{Kick: reasonOf(why)}})
	}
}

// Dismissed implements [registry.Claimant].
func (h *holder) Dismissed() {
	h.mu.Lock()
	h.dismissed = true
	h.stopFeeder()
	h.window.Release(h.all.router)
	h.mu.Unlock()
	h.all.router.Scheduler.WakeAt(&h.task, clock.Never)
	h.all.mu.Lock()
	defer h.all.mu.Unlock()
	if h.all.byID[h.id] == h {
		delete(h.all.byID, h.id)
	}
}

// Left implements [registry.Claimant].
func (h *holder) Left() bool { return h.left.Load() }

// Gone implements [registry.Claimant].
func (h *holder) Gone() bool { return h.gone.Load() || h.isExpelled() }

func (h *holder) stopFeeder() {
	if h.feeder != nil {
		h.feeder.Stop()
	}
	h.feeder, h.sender, h.probe = nil, nil, 0
}

// Run implements [turn.Runner].
func (h *holder) Run(t *turn.Turn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.granted || h.dismissed || h.expelled {
		return
	}
	if h.isExpelled() {
		h.expel(t)
		return
	}
	if h.asked != nil && h.prepared.Load() >= h.ticket {
		h.answer()
	}
	if h.feeder != nil {
		h.feed(t)
	}
	if h.probe != 0 {
		progress := delivery.Progress{Drained: true, FirstRetained: shard.AllSent}
		if h.feeder != nil {
			progress = h.feeder.Progress()
		}
		h.tell(&edgepb.Message{Ticket: h.ticket, Body: &edgepb.Message_Progress{Progress: encodeProgress(h.probe, progress)}})
		h.probe = 0
	}
}

// expel ends the claim of a connection whose node has gone. The registry then sees to its
// session and its will.
func (h *holder) expel(t *turn.Turn) {
	h.expelled = true
	h.stopFeeder()
	if stored, _ := h.all.router.State.Client(h.name); stored == nil {
		h.all.registry.AnnounceUnseen(t, h.name, t.Now, false)
	}
	h.all.propose(t, Proposal{ServingTerm: h.servingTerm(), Records: shard.Unclaim{ClientID: h.name, Holder: h.id}.Append(nil)}, nil)
}

// answer tells the link that it is attached, and starts to feed it. A new seat is not fed until
// its member has said what it wants.
func (h *holder) answer() {
	a, routes := h.asked, h.all.router
	h.asked = nil
	stored, _ := routes.State.Client(h.name)
	answer, held := new(edgepb.Attached), serialsOf(a.GetHeld())
	if !a.GetGranted() {
		snap := delivery.SnapshotOf(stored)
		answer.Snapshot, held = encodeSnapshot(snap), snap.Released
	}
	h.tell(&edgepb.Message{Ticket: h.ticket, Body: &edgepb.Message_Attached{Attached: answer}})
	if stored == nil || shard.IsSeat(h.name) && !a.GetGranted() {
		return
	}
	peer := peerOf(a.GetPeer())
	h.sender = newSender(h, peer)
	h.feeder = routes.StartFeeder(delivery.Feeding{Session: stored, Peer: peer, To: h.sender, Task: &h.task, Held: held, Window: h.window})
	h.window = delivery.WindowGrant{}
}

func (h *holder) feed(t *turn.Turn) {
	h.sender.begin()
	records := h.feeder.Feed(t)
	retryAt := min(h.feeder.RetryAt(), h.sender.end(t))
	if len(records) > 0 {
		h.all.propose(t, Proposal{ServingTerm: h.servingTerm(), Records: records}, nil)
	}
	if retryAt != clock.Never {
		h.all.router.Scheduler.WakeAt(&h.task, retryAt)
	}
}

// onOffer passes an offer on to the connection of its session, or declines it.
func (hs *holders) onOffer(t *turn.Turn, from uint64, d *store.Decoder) {
	session := shard.ID(d.Uint())
	offer := d.Rest()
	fields := store.NewDecoder(offer)
	number := fields.Uint()
	fields.Uint()
	if d.Err() != nil || fields.Err() != nil || session.Epoch() != 0 {
		d.Fail()
		return
	}
	var feeder *delivery.Feeder
	if q := hs.router.State.Queue(session); q != nil {
		feeder = delivery.Of(q).Feeder()
	}
	if feeder == nil || !mayReadAll(feeder, fields) || !feeder.Receiver().(*sender).holder.passOn(t, feeder, from, offer) {
		hs.offers.sendTake(hs.epoch.Load(), from, number, delivery.Take{})
	}
}

func mayReadAll(f *delivery.Feeder, messages store.Decoder) bool {
	for f.Restricted() && messages.More() {
		var body store.Body
		decodeMessage(&messages, &body)
		if messages.Err() != nil || !f.MayRead(body.Topic) {
			return false
		}
	}
	return true
}

// passOn sends an offer behind all that its session has stored, or reports false.
func (h *holder) passOn(t *turn.Turn, f *delivery.Feeder, from uint64, offer []byte) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.feeder != f || h.isExpelled() || h.all.shards[shard.Of(h.name)].term.Load() != h.term {
		return false
	}
	if !f.SentAll() { // its turn may not have come yet
		h.feed(t)
		if !f.SentAll() {
			return false
		}
	}
	return h.sender.passOn(from, offer)
}

// onControl takes a message from a link that has asked to attach.
func (hs *holders) onControl(t *turn.Turn, id shard.ID, m *edgepb.Message) {
	h := hs.find(id)
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	current := m.GetTicket() == h.ticket && h.asked == nil
	switch body := m.GetBody().(type) {
	case *edgepb.Message_Left:
		h.left.Store(true)
		h.gone.Store(body.Left)
	case *edgepb.Message_AskProgress:
		if current {
			h.probe = body.AskProgress
		}
	case *edgepb.Message_HasRoom:
		if current && h.sender != nil {
			h.sender.allow(body.HasRoom)
		}
	}
	t.Schedule(&h.task)
}

// onReport takes a link's credit, and its client's answers.
func (hs *holders) onReport(t *turn.Turn, d *store.Decoder) {
	h := hs.find(shard.ID(d.Uint()))
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if d.Uint() != h.ticket || h.feeder == nil {
		return
	}
	h.sender.credit = min(h.sender.credit+int(min(d.Uint(), 2*creditWindow)), creditWindow) // it may have overdrawn
	if depth := (store.Depth{Messages: int64(d.Uint()), Bytes: int64(d.Uint())}); depth != h.sender.Unstored() {
		h.sender.unstored.Store(new(depth))
	}
	h.sender.inFlight.Store(int64(min(d.Uint(), math.MaxUint16)))
	for d.More() {
		answer := d.Uint()
		h.feeder.Answered(shard.Serial(answer>>1), answer&1 != 0)
	}
	t.Schedule(&h.task)
}
