package delivery

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// unwritten is the end of a connected session's queue that the [WriteBehind] has yet
// to write. It is sent once all that is stored has been, with the serials that
// the state would have given it. A message that has to be written after all takes
// its serial along, and those that never are leave a gap, of which a Skip record
// tells the state before that numbers another.
type unwritten struct {
	owner   *Subscriber
	feeder  *Feeder
	targets deque.Deque[*keptTarget]
	sent    int          // how many of those have been
	next    shard.Serial // after the last that was sent; zero if the state knows
	quick   bool         // its last acknowledgement came within quickAnswer
}

// prompt reports whether the subscriber could be sent an unwritten message soon.
// What it is sent that way stays in memory until it answers, hence the limit in bytes.
func (s *Subscriber) prompt() bool {
	f := s.earlyTaker
	return f != nil && !s.Queue.Depth().Exceeds(store.Depth{Messages: int64(f.Peer.Window), Bytes: s.router.Room.slice() / 4})
}

// quick is prompt, for a subscriber that is likely to answer at once.
func (s *Subscriber) quick() bool {
	u := s.unwritten.Load()
	return u != nil && u.quick && s.prompt()
}

func (s *Subscriber) openUnwritten() *unwritten {
	u := s.unwritten.Load()
	if u == nil {
		u = &unwritten{owner: s, feeder: s.earlyTaker}
		s.unwritten.Store(u)
	}
	return u
}

func (u *unwritten) first() *keptTarget { return *u.targets.At(0) }

// handToLog gives up the first message, adding any record that must go before it.
func (u *unwritten) handToLog(records *shard.Records) {
	u.owner.unapplied.Add(1)
	if u.targets.PopFront().Sent {
		u.sent--
	} else {
		u.addSkip(records)
	}
}

func (u *unwritten) addSkip(records *shard.Records) {
	if u.next != 0 {
		shard.Add(records, shard.Skip{Session: u.owner.ID, Next: u.next})
		u.next = 0
	}
}

func (u *unwritten) writeAll(t *turn.Turn) {
	for u.targets.Len() > 0 {
		u.owner.router.WriteBehind.write(t, u.first().record)
	}
}

// WriteOut proposes all that is unwritten of the subscriber's queue. That must
// come before anything else which could put a message in its window.
func (s *Subscriber) WriteOut(t *turn.Turn) {
	if s.unwritten.Load() == nil {
		return
	}
	w := &s.router.WriteBehind
	w.mu.Lock()
	defer w.mu.Unlock()
	u := s.unwritten.Load()
	if u == nil {
		return
	}
	u.writeAll(t)
	u.addSkip(&w.proposal.Records)
	if !w.proposal.Empty() {
		w.propose(t, &w.proposal, nil)
	}
	s.unwritten.Store(nil)
}

// AllowEarly says whether the session may be sent messages ahead of their records. A member of a
// group may not, as the group puts messages in its window unannounced.
func (f *Feeder) AllowEarly(t *turn.Turn, allow bool) {
	w := &f.router.WriteBehind
	w.mu.Lock()
	f.queue.earlyTaker = nil
	if allow {
		f.queue.earlyTaker = f
	}
	w.mu.Unlock()
	if !allow {
		f.queue.WriteOut(t)
	}
}

// FeedEarly follows Feed, for an owner that has the connection's writer and allows it.
func (f *Feeder) FeedEarly(t *turn.Turn, out *writer.Locked) {
	for more := f.queue.unwritten.Load() != nil; more && !f.trial.alone && !out.Barred() && out.MakeRoom(t); {
		more = f.sendUnwritten(t, out)
	}
}

// sendUnwritten reports whether only the lack of room in the buffer stopped it.
func (f *Feeder) sendUnwritten(t *turn.Turn, out *writer.Locked) (more bool) {
	w := &f.router.WriteBehind
	w.mu.Lock()
	defer w.mu.Unlock()
	u := f.queue.unwritten.Load()
	if u == nil || u.sent == u.targets.Len() || f.queue.unapplied.Load() > 0 {
		return false
	}
	next, limit := f.session.Ahead(f.next)
	if u.sent > 0 {
		limit = min(limit, u.first().Serial+shard.Lap)
	}
	for ; u.sent < u.targets.Len() && next < limit && out.HasRoom(); next++ {
		k := *u.targets.At(u.sent)
		if !out.Admits(k.QoS) {
			return false
		}
		m := writer.Of(k.record.msg)
		d := writer.Delivery{Serial: next, Marks: writer.Early, Terms: writer.Terms{QoS: k.QoS, Retain: k.Retain, SubIDs: k.SubIDs}}
		switch {
		case m.Body.Expired(t.Moment()) || m.Body.At < writer.TooOld(t.Now, f.queue.Policy.MaxAge):
			t.Drop(tally.DroppedExpired, f.queue.Name)
		case !f.mayRead(m.Body.Topic):
			u.writeAll(t) // only what is stored can be set aside
			return false
		case !out.Send(t, &m, writer.Own, &d):
			t.Drop(tally.DroppedTooLarge, f.queue.Name)
		case k.QoS > 0:
			k.Sent, k.Serial = true, next
			u.sent++
			u.next, f.next = next+1, next+1
			continue
		}
		w.settle(u.targets.Remove(u.sent))
	}
	if u.sent < u.targets.Len() && limit > 0 && next >= limit {
		u.writeAll(t) // a delivery is a lap behind, and only the state can step round its packet id
	}
	return !out.HasRoom()
}

// SettleEarly ends a delivery that was [writer.Early], and reports false if it has been
// written since.
func (f *Feeder) SettleEarly(t *turn.Turn, serial shard.Serial) bool {
	w := &f.router.WriteBehind
	w.mu.Lock()
	defer w.mu.Unlock()
	u := f.queue.unwritten.Load()
	for i := 0; u != nil && i < u.sent; i++ {
		if k := *u.targets.At(i); k.Serial == serial {
			u.sent--
			u.quick = t.Now <= k.record.at.Add(quickAnswer)
			w.settle(u.targets.Remove(i))
			return true
		}
	}
	return false
}
