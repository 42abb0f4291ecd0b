package edge

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// seat is a member's side of its seat in a group. A group and its members are in different shards,
// and lending a message changes both. So each member has a session in the group's shard, which borrows
// for it. Dealing, Receive Maximum and taking back are then those of a single broker.
//
// Its records go apart from the connection's journal, so a group whose shard is down holds up nothing else.
type seat struct {
	link    link
	filter  string
	sub     shard.Subscription
	session shard.ID // zero until it is granted
	wanted  bool     // false once the client has unsubscribed
	agreed  bool     // the group has it as it is wanted
	telling bool     // and the request that the link has made says so
	gone    bool     // it has ended, and can be forgotten
	seen    uint64   // the last answer of its link

	records  shard.Records
	proposed uint64
	done     atomic.Uint64
	effects  deque.Deque[effect]

	adoptions map[uint16]adoption // by the seat's packet id
}

// effect is something to do once a seat's proposals are done up to a mark.
type effect struct {
	mark uint64
	do   func(*turn.Turn)
}

// adoption is a QoS 2 message that has moved to a persistent member's own queue, since it must be resent
// with its packet id. The seat and the session play out QoS 2 between them, each step once the one before
// it is committed: the session stores the message and the seat's packet id, the seat releases it, the
// session forgets the id, and the seat completes it.
type adoption struct {
	serial shard.Serial
	active bool // this connection is seeing it through
}

// Mark implements [recordLog].
func (s *seat) Mark() uint64 { return s.proposed + store.Bit(!s.records.Empty()) }

// Done implements [recordLog].
func (s *seat) Done() uint64 { return s.done.Load() }

// Committed implements [commit.Proposer]. After a failure the connection is cut off.
func (s *seat) Committed(err error) {
	if err == nil {
		s.done.Add(1)
		s.link.owner.links.router.Scheduler.Wake(s.link.owner.conn.Task())
	}
}

// onCommit has something done once all that the seat has recorded is committed.
func (s *seat) onCommit(do func(*turn.Turn)) { s.effects.PushBack(effect{mark: s.Mark(), do: do}) }

func (s *seat) propose(t *turn.Turn) {
	if s.records.Empty() {
		return
	}
	l := &s.link
	s.proposed++
	l.owner.links.propose(t, Proposal{
		ServingTerm: ServingTerm{Epoch: l.owner.epoch, Shard: shard.Of(l.name)},
		Records:     s.records.End(), Holds: shard.Holds{ClientID: l.name, Holder: l.id},
	}, s)
	s.records.Reset()
}

// want changes what the group is to be told.
func (s *seat) want(wanted bool) {
	s.wanted, s.agreed, s.telling = wanted, false, false
	if s.link.granted {
		s.link.detach(0)
	}
}

func (s *seat) collect(t *turn.Turn) {
	for _, m := range s.link.collect(t) {
		switch body := m.GetBody().(type) {
		case *edgepb.Message_Attached:
			if s.session == 0 {
				s.onGrant(snapshotOf(body.Attached.GetSnapshot()))
			} else if s.telling {
				s.agreed, s.telling = true, false
			}
		case *edgepb.Message_Refused:
			s.link.owner.conn.Kick(t, errorOf(body.Refused))
		}
	}
	for s.effects.Len() > 0 && s.effects.At(0).mark <= s.Done() {
		s.effects.PopFront().do(t)
	}
}

// onGrant has the link ask again, now with the subscription. Not before: a seat that is made late,
// when its member's session has ended, must have none to keep it.
func (s *seat) onGrant(snap *delivery.Snapshot) {
	s.session = snap.Session
	if !snap.Present {
		s.forgetAdoptions()
	}
	s.link.detach(0)
}

func (s *seat) forgetAdoptions() {
	for _, id := range slices.Sorted(maps.Keys(s.adoptions)) {
		s.recordInbound(id, false)
	}
	clear(s.adoptions)
}

func (s *seat) tend(t *turn.Turn) {
	l, a := &s.link, s.link.owner
	if l.seek(t, s.adopting) {
		l.ask(s.request())
	}
	if _, subscribed := a.subs.Get(s.filter); subscribed || !s.agreed || l.state != attached || len(s.adopting()) > 0 {
		return
	}
	if progress, ok := l.progress(t, &s.seen, s.Mark()); ok && progress.Depth == 0 {
		s.vacate(t)
	}
}

func (s *seat) request() *edgepb.Attach {
	a := s.link.owner
	peer := *a.peer
	peer.User.Member = a.own.name
	request := &edgepb.Attach{Peer: encodePeer(&peer), Expiry: s.expiry()}
	if s.link.granted && !s.agreed {
		request.Membership = &edgepb.Membership{Wanted: s.wanted, Options: uint32(s.sub.Options), SubIds: s.sub.SubIDs}
		s.telling = true
	}
	return request
}

// expiry returns that of the seat's session. A persistent member's ends with the member's own.
func (s *seat) expiry() uint32 {
	if s.link.owner.session != 0 {
		return shard.NeverExpires
	}
	return 0
}

// vacate ends a seat that is empty and is not wanted. Only once that is committed may the member's
// session forget it.
func (s *seat) vacate(t *turn.Turn) {
	l, a := &s.link, s.link.owner
	s.forgetAdoptions()
	shard.Add(&s.records, shard.End{Session: s.session})
	s.release(t)
	s.onCommit(func(*turn.Turn) {
		s.gone = true
		if _, again := a.subs.Get(s.filter); !again && a.session != 0 && a.groups.find(s.filter) == nil {
			shard.Add(a.records(), shard.Unsubscribe{Session: a.session, Filter: s.filter})
		}
	})
	l.end()
}

// release gives the claim back, behind the seat's other records.
func (s *seat) release(t *turn.Turn) {
	l := &s.link
	s.records.End()
	shard.Add(&s.records, shard.Unclaim{ClientID: l.name, Holder: l.id})
	s.propose(t)
	l.owner.links.remove(l) // second, or its claim could be withdrawn ahead of them
}

func (s *seat) stop(t *turn.Turn, how delivery.Departure) {
	l, a := &s.link, s.link.owner
	if l.state == ended {
		return
	}
	everAsked := l.mail.ticket > 0
	l.end()
	if s.session == 0 {
		a.links.remove(l)
		if everAsked {
			a.links.withdraw(t, l.id, l.name, nil)
		}
		return
	}
	how.Expiry = s.expiry()
	how.Record(&s.records, s.session, l.unsent, a.conn.Writer(), l.source)
	s.release(t)
}

// send tries the seat's first delivery.
func (s *seat) send(t *turn.Turn, out *writer.Locked) outcome {
	l, a := &s.link, s.link.owner
	d := l.first()
	switch {
	case d == nil:
		return stuck
	case d.released && a.session == 0: // it has been set aside, and there is nobody to tell
		s.records.Complete(s.session, d.Serial)
	case d.released:
		s.finishAdoption(d.Serial)
	case d.QoS == 2 && a.session != 0:
		if !s.adopt(t, d) {
			return stuck
		}
	default:
		if d.QoS == 2 { // it has a new packet id
			d.Marks &^= writer.Dup
		}
		return a.send(t, out, l, s.session, func() *shard.Records { return &s.records })
	}
	l.pop()
	return moved
}

// answered records a reply. A clean member's PUBREC ends the delivery for the seat, since no
// later connection could be sent its PUBREL.
func (s *seat) answered(t *turn.Turn, answer delivery.Answer) {
	if !answer.IsFirst() || s.link.state == ended {
		return
	}
	s.link.answered(answer.To.Serial, answer.To.Marks, answer.Refusal == nil)
	if answer.Refusal != nil {
		answer.Record(&s.records, s.session, t.Now)
		return
	}
	s.records.Complete(s.session, answer.To.Serial)
	if own := &s.link.owner.own; s.link.owner.session != 0 && s.sub.Options.QoS() == 2 && len(own.answers) == 0 {
		own.answered(elsewhere, answer.To.Marks, true)
	}
}

// elsewhere is the serial under which a session's feeder hears that its client has accepted a
// group's message. It may hold an adopted one that is suspect, and waits for another to succeed.
const elsewhere shard.Serial = 1 << 62

// adopt takes the first step of an [adoption], unless an earlier connection has. It reports false
// if the delivery has to wait.
func (s *seat) adopt(t *turn.Turn, d *arrival) bool {
	l, a, id := &s.link, s.link.owner, d.Serial.PacketID()
	if _, adopted := s.adoptions[id]; !adopted {
		if !a.groups.mayAdopt(t) || a.forbids(t, l) {
			return false
		}
		body := d.body
		if body.Expires != 0 {
			body.Expires = a.links.router.Scheduler.Time.Deadline(body.At, body.Expires)
		}
		body.At = t.Now // its age in the queue starts here
		target := shard.Target{Queue: a.session, QoS: 2, Retain: d.Retain, SubIDs: s.sub.SubIDs, Adopted: true}
		shard.Add(a.records(), &shard.Publish{Body: body, Targets: []shard.Target{target}})
		s.recordInbound(id, true)
		a.groups.room--
		a.groups.adopted = a.conn.Journal().Mark()
	}
	serial := d.Serial
	s.adoptions[id] = adoption{serial: serial, active: true}
	l.answered(serial, d.Marks, true)
	s.afterSession(func() {
		shard.Add(&s.records, shard.Release{Session: s.session, Serial: serial})
		s.onCommit(func(*turn.Turn) { s.finishAdoption(serial) })
	})
	return true
}

// finishAdoption takes the last two steps.
func (s *seat) finishAdoption(serial shard.Serial) {
	id := serial.PacketID()
	s.adoptions[id] = adoption{serial: serial, active: true}
	s.recordInbound(id, false)
	s.afterSession(func() {
		s.records.Complete(s.session, serial)
		delete(s.adoptions, id)
	})
}

// afterSession has something done once all that the member's session has recorded is committed,
// unless the seat has been given up by then.
func (s *seat) afterSession(do func()) {
	conn := s.link.owner.conn
	conn.Journal().Draft().OnCommit(func(t *turn.Turn) {
		if s.link.state != ended {
			do()
			t.Schedule(conn.Task())
		}
	})
}

func (s *seat) recordInbound(id uint16, awaiting bool) {
	a := s.link.owner
	shard.Add(a.records(), shard.Inbound{Session: a.session, PacketID: id, Awaiting: awaiting, Seat: shard.SeatTag(s.filter)})
}

// adopting returns, in order, the deliveries whose adoption this connection is seeing through.
func (s *seat) adopting() (serials []uint64) {
	for _, a := range s.adoptions {
		if a.active {
			serials = append(serials, uint64(a.serial))
		}
	}
	slices.Sort(serials)
	return serials
}
