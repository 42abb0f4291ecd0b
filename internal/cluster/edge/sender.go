package edge

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// creditWindow is how much a link may be sent beyond what its connection has taken.
	creditWindow = 128 << 10
	// deliveryOverhead is what a delivery takes of that beside its body.
	deliveryOverhead = 128
	// A message over largeDelivery takes none. It is sent only once its link has room for all of it.
	largeDelivery = creditWindow / 2

	// Each link has a window, but one message for many clients would fill them all at once. So
	// nothing from bulkDelivery up is sent while maxBacklog is on its way to the same node.
	bulkDelivery = 4 << 10
	maxBacklog   = 16 << 20
)

// sender is a [delivery.Receiver] whose connection is at the other end of a link. Its holder's lock
// guards it, but for the methods that any goroutine may call.
type sender struct {
	holder *holder
	ticket uint64
	peer   *delivery.Peer

	credit int
	batch  *[]byte        // the deliveries that have yet to be sent; nil between two feeds
	large  *store.Message // whose payload is to follow those
	jammed bool           // its node has too much on its way
	waits  bool           // for that, in this feed

	// wanted is the size of the large message that it has asked room for, or zero.
	wanted       int
	asks         uint64 // how often it has
	allowed      bool
	wantedInFeed int

	unstored   atomic.Pointer[store.Depth] // as the link last said, or nil
	inFlight   atomic.Int64                // of its groups, as the link last said
	took       atomic.Int64
	excused    atomic.Bool
	heldBackAt atomic.Int64
}

var batches = sync.Pool{New: func() any { return new([]byte) }}

func newSender(h *holder, peer *delivery.Peer) *sender {
	return &sender{holder: h, ticket: h.ticket, peer: peer, credit: creditWindow}
}

func (s *sender) send(head, rest []byte) {
	v := s.holder.all.view
	v.node.Send(v.epoch.Load(), s.holder.id.Epoch(), head, rest)
}

func (s *sender) nodeIsJammed() bool {
	return s.holder.all.node.Backlog(s.holder.id.Epoch()) >= maxBacklog
}

// begin and end enclose a feed. end returns when the next is due, if nothing wakes it.
func (s *sender) begin() { s.waits, s.wantedInFeed = false, 0 }

func (s *sender) end(t *turn.Turn) (retryAt clock.Time) {
	s.flush()
	if s.wantedInFeed != s.wanted {
		s.wanted, s.allowed = s.wantedInFeed, false
		s.asks++
		ask := &edgepb.WantsRoom{Number: s.asks, Size: uint64(s.wanted)}
		s.holder.tell(&edgepb.Message{Ticket: s.ticket, Body: &edgepb.Message_WantsRoom{WantsRoom: ask}})
	}
	if s.waits {
		return t.Now.Add(clock.Tick)
	}
	return clock.Never
}

func (s *sender) allow(ask uint64) { s.allowed = s.allowed || ask == s.asks }

// open returns the batch, to append to.
func (s *sender) open() []byte {
	if s.batch == nil {
		s.batch = batches.Get().(*[]byte)
		return store.AppendUint((*s.batch)[:0], kindDeliveries, uint64(s.holder.id), s.ticket)
	}
	return *s.batch
}

func (s *sender) flush() {
	if s.batch == nil {
		return
	}
	var body store.Body
	if s.large != nil {
		s.large.View(&body)
	}
	s.send(*s.batch, body.Payload)
	s.holder.all.router.Memory.Release(s.large)
	batches.Put(s.batch)
	s.batch, s.large = nil, nil
}

func (s *sender) HasRoom() bool { return s.credit > 0 && s.large == nil }

func (s *sender) MakeRoom(*turn.Turn) bool {
	if s.large != nil {
		s.flush()
	}
	s.jammed = s.nodeIsJammed()
	return s.HasRoom()
}

func (s *sender) Admits(_ *turn.Turn, _ byte, size int) bool {
	if size > largeDelivery {
		s.wantedInFeed = size
	}
	if size >= bulkDelivery && s.jammed {
		s.waits = true
		s.Excuse()
		return false
	}
	return size <= largeDelivery || s.allowed && s.wanted == size
}

// Idle leaves it to the link to send a delivery alone.
func (*sender) Idle() bool { return true }

func (s *sender) Send(_ *turn.Turn, m *writer.Outgoing, d *writer.Delivery) bool {
	body := &m.Body
	if !s.peer.Fits(body, d.QoS, d.SubIDs) {
		return false
	}
	batch := appendMessage(store.AppendUint(s.open(), uint64(d.Serial), uint64(d.Marks)<<1), body, d.Terms)
	if body.Len() > largeDelivery {
		s.large = m.Hold(s.holder.all.router.Memory)
		s.wanted, s.wantedInFeed, s.allowed = 0, 0, false
	} else {
		batch = append(batch, body.Payload...)
		s.credit -= body.Len() + deliveryOverhead
	}
	*s.batch = batch
	return true
}

func (s *sender) Release(_ *turn.Turn, serial shard.Serial) {
	batch := store.AppendUint(s.open(), uint64(serial), 1)
	*s.batch = batch
	s.credit -= deliveryOverhead
}

func (s *sender) Took() { s.took.Add(1) }

func (s *sender) Excuse() { s.excused.Store(true) }

func (s *sender) Kick(_ *turn.Turn, why *packet.Error) {
	s.holder.tell(&edgepb.Message{Body: &edgepb.Message_Kick{Kick: reasonOf(why)}})
}

func (s *sender) Forward(t *turn.Turn, m *writer.Outgoing, how writer.Terms) {
	if s.nodeIsJammed() {
		t.Drop(tally.DroppedBehind, s.holder.name)
		return
	}
	head := batches.Get().(*[]byte)
	*head = appendMessage(store.AppendUint((*head)[:0], kindUnstored, uint64(s.holder.id)), &m.Body, how)
	s.send(*head, m.Body.Payload)
	batches.Put(head)
}

func (s *sender) passOn(from uint64, offer []byte) bool {
	if s.nodeIsJammed() {
		return false
	}
	head := batches.Get().(*[]byte)
	*head = store.AppendUint((*head)[:0], kindOffered, uint64(s.holder.id), s.ticket, from)
	s.send(*head, offer)
	batches.Put(head)
	return true
}

func (s *sender) Unstored() store.Depth {
	if depth := s.unstored.Load(); depth != nil {
		return *depth
	}
	return store.Depth{}
}

func (s *sender) InFlight() int { return int(s.inFlight.Load()) }

func (s *sender) Purge() {
	s.unstored.Store(nil)
	s.holder.tell(&edgepb.Message{Body: &edgepb.Message_Purge{}})
}

// HoldsBack leaves the timing to the connection's node, which alone sees its progress.
func (s *sender) HoldsBack(t *turn.Turn, stored store.Depth) bool {
	last := clock.Time(s.heldBackAt.Load())
	if t.IsTimeAgain(&last, clock.Tick) {
		s.heldBackAt.Store(int64(last))
		news := &edgepb.HoldsBack{Messages: stored.Messages, Bytes: stored.Bytes, Took: s.took.Swap(0), Excused: s.excused.Swap(false)}
		s.holder.tell(&edgepb.Message{Body: &edgepb.Message_HoldsBack{HoldsBack: news}})
	}
	return stored != store.Depth{}
}
