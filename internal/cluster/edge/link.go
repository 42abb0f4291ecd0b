package edge

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// link is a connection's end of one claim: that of its client id, or of a seat. It attaches to
// whichever node serves the claim's shard, and keeps what that hands it until the client can take it.
// The connection's lock guards it, but for its mailbox.
type link struct {
	owner  *attachment
	id     shard.ID // of the holder
	name   string
	source writer.Source
	log    recordLog

	state   linkState
	request request
	askAt   clock.Time // not before
	granted bool
	// held is what it had in flight as it was detached. Once the log is past mark, the state has
	// none of what it had before those.
	held   []uint64
	mark   uint64
	listed bool

	arrivals deque.Deque[arrival]
	offers   []*delivery.Offer // which are behind those
	size     int64             // of those that are not large
	large    int               // how many are
	unsent   shard.Serial      // after the last that has gone to the client
	taken    uint64            // how many have

	owed     int         // credit
	answers  []uint64    // that the feeder waits for
	unstored store.Depth // as the feeder was last told
	inFlight int         // of other sources, as it was last told
	toldAt   clock.Time
	wantRoom int    // for a large message, until that is allowed
	roomAsk  uint64 // the number under which that is wanted
	hasRoom  bool   // until that has been written
	probe    probe

	mail mailbox
}

// recordLog is where a link's records go: a [session.Journal], or the like of it.
type recordLog interface {
	Mark() uint64
	Done() uint64
}

type linkState byte

const (
	detached linkState = iota
	asked
	attached
	ended
)

// arrival is a delivery that has been handed over.
type arrival struct {
	writer.Delivery
	released bool
	body     store.Body
	large    *store.Message // which has the body, if that is
}

// mailbox is what the applying goroutine leaves for a link.
type mailbox struct {
	any atomic.Bool

	mu       sync.Mutex // a leaf
	ticket   uint64     // what names another is from an earlier feeder
	reserved int64      // of the node's room for large messages
	arrivals []arrival
	offers   []*delivery.Offer
	messages []*edgepb.Message
}

func (l *link) init(owner *attachment, name string, source writer.Source, log recordLog) {
	l.owner, l.name, l.source, l.log = owner, name, source, log
	l.id = shard.CleanID(owner.epoch, owner.links.lastID.Add(1))
	owner.links.add(l)
}

func (l *link) shard() *shardView { return &l.owner.links.shards[shard.Of(l.name)] }

func (l *link) tell(m *edgepb.Message) {
	m.Id, m.Ticket = uint64(l.id), l.mail.ticket // which only this goroutine writes
	l.owner.links.tell(l.owner.epoch, l.request.server, m)
}

func (l *link) onControl(t *turn.Turn, m *edgepb.Message) {
	conn := l.owner.conn
	switch body := m.GetBody().(type) {
	case *edgepb.Message_Kick:
		conn.Kick(t, errorOf(body.Kick))
	case *edgepb.Message_Purge:
		if self := l.owner.self.Load(); self != nil {
			self.PurgeUnstored()
			t.Schedule(conn.Task())
		}
	case *edgepb.Message_HoldsBack:
		if l.owner.self.Load() != nil {
			holdsBack(t, conn.Writer(), body.HoldsBack)
		}
	default:
		l.mail.mu.Lock()
		l.mail.messages = append(l.mail.messages, m)
		l.mail.any.Store(true)
		l.mail.mu.Unlock()
		t.Schedule(conn.Task())
	}
}

func holdsBack(t *turn.Turn, w *writer.Writer, news *edgepb.HoldsBack) {
	w.Took(int(news.GetTook()))
	if news.GetExcused() {
		excuse(w)
	}
	w.HoldsBack(t, store.Depth{Messages: news.GetMessages(), Bytes: news.GetBytes()})
}

// excuse says that it is the broker that keeps a client from taking more.
func excuse(w *writer.Writer) {
	out := w.Lock()
	defer out.Unlock()
	out.Excuse()
}

func (l *link) onDeliveries(t *turn.Turn, ticket uint64, d *store.Decoder) {
	m, ls := &l.mail, l.owner.links
	m.mu.Lock()
	defer m.mu.Unlock()
	if ticket != m.ticket {
		return
	}
	// All but a large payload, which can only be the last, is kept in one copy.
	own := d.Len() <= 2*creditWindow
	if own {
		*d = store.NewDecoder(bytes.Clone(d.Rest()))
	}
	for d.More() {
		a := arrival{Delivery: writer.Delivery{Serial: shard.Serial(d.Uint())}}
		flags := d.Uint()
		a.Marks, a.released = writer.Marks(flags>>1), flags&1 != 0
		if !a.released {
			a.Terms = decodeMessage(d, &a.body)
		}
		if d.Err() != nil {
			break
		}
		switch {
		case a.body.Len() > largeDelivery:
			a.large, a.SubIDs = ls.router.Memory.New(&a.body, 1), bytes.Clone(a.SubIDs)
			a.large.View(&a.body)
			ls.largeRoom.unreserve(m.reserved)
			m.reserved = 0
		case !own:
			store.Copy(&a.body).View(&a.body)
			a.SubIDs = bytes.Clone(a.SubIDs)
		}
		m.arrivals = append(m.arrivals, a)
	}
	m.any.Store(true)
	t.Schedule(l.owner.conn.Task())
}

// onOffer reports false if the offer is from an earlier feeder.
func (l *link) onOffer(t *turn.Turn, ticket uint64, o *delivery.Offer) bool {
	m := &l.mail
	m.mu.Lock()
	defer m.mu.Unlock()
	if ticket != m.ticket {
		return false
	}
	m.offers = append(m.offers, o)
	m.any.Store(true)
	t.Schedule(l.owner.conn.Task())
	return true
}

// collect empties the mailbox. It returns the messages that are not the link's own business: its
// grant, a refusal, and word of the outbox.
func (l *link) collect(t *turn.Turn) (others []*edgepb.Message) {
	m := &l.mail
	if !m.any.Load() {
		return nil
	}
	m.mu.Lock()
	m.any.Store(false)
	for _, a := range m.arrivals {
		l.arrivals.PushBack(a)
		l.count(&a, +1)
	}
	l.offers = append(l.offers, m.offers...)
	clear(m.offers)
	m.offers = m.offers[:0]
	messages := m.messages
	clear(m.arrivals)
	m.arrivals, m.messages = m.arrivals[:0], nil
	if l.owner.links.router.Writers.Connections.WorthTrimming() {
		m.arrivals = nil
	}
	m.mu.Unlock()

	for _, message := range messages {
		current := message.GetTicket() == m.ticket && l.state != ended
		switch body := message.GetBody().(type) {
		case *edgepb.Message_Moved:
			if l.state == asked || l.state == attached {
				l.detach(t.Now)
			}
		case *edgepb.Message_Attached:
			if current {
				l.state, l.granted = attached, true
				others = append(others, message)
			}
		case *edgepb.Message_WantsRoom:
			if current {
				l.unreserve()
				l.wantRoom, l.roomAsk = int(min(body.WantsRoom.GetSize(), packet.MaxSize)), body.WantsRoom.GetNumber()
			}
		case *edgepb.Message_Progress:
			if current {
				l.probe.answered(body.Progress)
			}
		default:
			others = append(others, message)
		}
	}
	return others
}

func (l *link) count(a *arrival, sign int) {
	if a.large != nil {
		l.large += sign
	} else {
		l.size += int64(sign * (a.body.Len() + deliveryOverhead))
	}
}

// detach forgets the feeder, and all that it has handed over and the client has not been sent.
// The link attaches again, but not before some time.
func (l *link) detach(at clock.Time) {
	mem := l.owner.links.router.Memory
	l.mail.mu.Lock()
	l.mail.ticket++
	for _, a := range l.mail.arrivals {
		mem.Release(a.large)
	}
	offers := slices.Concat(l.offers, l.mail.offers)
	l.mail.arrivals, l.mail.offers, l.offers = nil, nil, nil
	l.mail.mu.Unlock()
	for _, o := range offers {
		o.Answer(delivery.Take{})
	}
	l.unreserve()
	l.giveUpRoom()
	for l.arrivals.Len() > 0 {
		mem.Release(l.arrivals.PopFront().large)
	}
	l.state, l.askAt, l.listed = detached, at, false
	l.size, l.large, l.owed, l.wantRoom = 0, 0, 0, 0
	l.answers, l.unstored, l.inFlight = nil, store.Depth{}, 0
	l.probe.cancel()
}

// end is detach for good. The server that may have the link in line is told that it has left.
func (l *link) end() {
	if l.state == asked && !l.granted {
		l.tell(&edgepb.Message{Body: &edgepb.Message_Left{Left: true}})
	}
	l.detach(0)
	l.state = ended
}

// seek reports whether the link is to send its request now. more are the deliveries that it holds
// beside those in flight.
func (l *link) seek(t *turn.Turn, more func() []uint64) bool {
	if l.state == asked && !l.request.stands(l.shard()) {
		l.detach(t.Now)
	}
	if l.state == asked {
		l.owner.retryBy(t.Now.Add(seekEvery))
	}
	if l.state != detached {
		return false
	}
	if !l.listed {
		l.held = more()
		out := l.owner.conn.Writer().Lock()
		for f := range out.Flights(l.source) {
			l.held = append(l.held, uint64(f.Serial))
		}
		out.Unlock()
		l.mark, l.listed = l.log.Mark(), true
	}
	if l.log.Done() < l.mark {
		return false
	}
	l.owner.retryBy(t.Now.Add(seekEvery))
	return t.Now >= l.askAt && l.request.aim(l.shard())
}

// ask completes a request and sends it, after seek.
func (l *link) ask(a *edgepb.Attach) {
	l.mail.mu.Lock()
	l.mail.ticket++
	l.mail.mu.Unlock()
	a.Name, a.Term = []byte(l.name), l.request.term
	a.Granted, a.Held = l.granted, l.held
	l.state, l.held = asked, nil
	l.tell(&edgepb.Message{Body: &edgepb.Message_Attach{Attach: a}})
}

// first returns the delivery that is next, or nil.
func (l *link) first() *arrival {
	if l.arrivals.Len() == 0 {
		return nil
	}
	return l.arrivals.At(0)
}

// pop follows the first's going to the client, or being given up.
func (l *link) pop() {
	a := l.arrivals.PopFront()
	l.count(&a, -1)
	if a.large == nil {
		l.owed += a.body.Len() + deliveryOverhead
	}
	l.owner.links.router.Memory.Release(a.large)
	if !a.Serial.IsEarly() {
		l.unsent = max(l.unsent, a.Serial+1)
	}
	l.taken++
}

// answered notes a PUBACK or PUBREC, if the feeder wants to hear of it.
func (l *link) answered(serial shard.Serial, marks writer.Marks, accepted bool) {
	if marks&writer.Watched != 0 && l.state != detached {
		l.answers = append(l.answers, uint64(serial)<<1|store.Bit(accepted))
	}
}

// report tells the feeder what it needs to go on.
func (l *link) report(t *turn.Turn) {
	if l.state != attached {
		return
	}
	ls, w := l.owner.links, l.owner.conn.Writer()
	var unstored store.Depth
	if w.Waiting() > 0 {
		unstored = w.Depth()
	}
	inFlight := l.inFlightToTell(t)
	if l.owed >= creditWindow/4 || len(l.answers) > 0 || unstored != l.unstored || inFlight != l.inFlight {
		head := store.AppendUint(make([]byte, 0, 64), kindReport, uint64(l.id), l.mail.ticket, uint64(l.owed))
		head = store.AppendUint(head, uint64(unstored.Messages), uint64(unstored.Bytes), uint64(inFlight))
		ls.node.Send(l.owner.epoch, l.request.server, head, store.AppendUint(nil, l.answers...))
		l.owed, l.answers, l.unstored, l.inFlight = 0, l.answers[:0], unstored, inFlight
	}
	quota.Trim(&l.arrivals, ls.router.Writers.Connections)
	l.makeRoom(t)
}

// inFlightEvery is how often a session's server hears how many of its groups' messages a member has
// not answered. That is only for an operator to see.
const inFlightEvery = 250 * time.Millisecond

func (l *link) inFlightToTell(t *turn.Turn) int {
	if l.source != writer.Own || l.inFlight == 0 && len(l.owner.groups.seats) == 0 {
		return 0
	}
	inFlight := l.owner.conn.Writer().InFlight()
	if inFlight == l.inFlight {
		return inFlight
	}
	if due := l.toldAt.Add(inFlightEvery); t.Now < due {
		l.owner.retryBy(due)
		return l.inFlight
	}
	l.toldAt = t.Now
	return inFlight
}
