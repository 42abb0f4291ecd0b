package shard

import (
	"sort"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// MaxWindow keeps a session's own deliveries well short of a lap.
	MaxWindow = 1 << 14

	// windowBytes is the size at which a window admits no more.
	windowBytes = 4 << 20
)

// Delivery is an entry that has its packet id, and may have been sent.
type Delivery struct {
	store.Entry
	Serial   Serial
	Released bool // the client has sent PUBREC
	bypassed bool
	early    uint16 // the packet id under which it was sent before it was stored, or zero

	// The group that lent it, if any, and the flags that it had there.
	group       ID
	groupQoS    byte
	groupRetain bool
}

// SentEarly reports whether a connection sent the delivery before it was stored.
func (d *Delivery) SentEarly() bool { return d.early != 0 }

// SentAs returns the serial by which a connection knows the delivery.
func (d *Delivery) SentAs() Serial {
	if d.SentEarly() {
		return EarlySerial(uint64(d.early/4 - 1))
	}
	return d.Serial
}

// Borrowed reports whether the delivery came from a group.
func (d *Delivery) Borrowed() bool { return d.group != 0 }

// Bypassed reports whether the delivery has had a [Bypass].
func (d *Delivery) Bypassed() bool { return d.bypassed }

// Lender returns the group that a borrowed delivery came from.
func (d *Delivery) Lender() ID { return d.group }

// asLent returns a borrowed delivery as its group had it.
func (d *Delivery) asLent() store.Entry {
	e := d.Entry
	e.QoS, e.Retain, e.SubIDs = d.groupQoS, d.groupRetain, nil
	return e
}

// appendState encodes all but the entry.
func (d *Delivery) appendState(dst []byte) []byte {
	flags := uint64(d.early) | store.Bit(d.bypassed)<<1 | store.Bit(d.Released)
	return store.AppendUint(dst, uint64(d.Serial), flags, uint64(d.group), store.PackQoS(d.groupQoS, d.groupRetain))
}

func (d *Delivery) decodeState(in *store.Decoder) {
	d.Serial = Serial(in.Uint())
	flags := in.Uint()
	d.Released, d.bypassed = flags&1 != 0, flags&2 != 0
	d.early = uint16(flags &^ 3)
	d.group = ID(in.Uint())
	d.groupQoS, d.groupRetain = in.QoS()
}

// Deliveries calls visit for the deliveries from a serial on, until it returns
// false, and reports whether it reached the end. again marks one that an earlier
// connection may have sent. The delivery is borrowed, and its shard is locked.
func (s *Session) Deliveries(from Serial, visit func(d *Delivery, again bool) bool) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := s.search(from); i < s.window.Len(); i++ {
		if d := s.window.At(i); !visit(d, d.Serial < s.resend) {
			return false
		}
	}
	return true
}

// SentAll reports whether a connection that has come to a serial may be sent early deliveries:
// nothing would be overtaken, and no packet id of their kind is in use.
func (s *Session) SentAll(unsent Serial) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count() == 0 && s.early == 0 && s.search(unsent) == s.window.Len()
}

// search returns the index of the first delivery at or after a serial.
func (s *Session) search(serial Serial) int {
	w := &s.window
	if w.Len() == 0 || w.At(0).Serial >= serial {
		return 0
	}
	if i := serial - w.At(0).Serial; i < Serial(w.Len()) && w.At(int(i)).Serial == serial { // there are seldom gaps
		return int(i)
	}
	return sort.Search(w.Len(), func(i int) bool { return w.At(i).Serial >= serial })
}

func (s *Session) find(serial Serial) (index int, ok bool) {
	if serial.IsEarly() {
		return s.findEarly(serial.PacketID())
	}
	i := s.search(serial)
	return i, i < s.window.Len() && s.window.At(i).Serial == serial
}

func (s *Session) findEarly(id uint16) (index int, ok bool) {
	for i := 0; s.early > 0 && i < s.window.Len(); i++ {
		if s.window.At(i).early == id {
			return i, true
		}
	}
	return 0, false
}

// Window returns a copy of the deliveries, with a reference to each message.
func (s *Session) Window(mem *store.Memory) []Delivery {
	var window []Delivery
	s.Deliveries(0, func(d *Delivery, _ bool) bool {
		mem.Hold(d.Msg)
		window = append(window, *d)
		return true
	})
	return window
}

// admits reports whether the window has room for one of the session's own entries.
func (s *Session) admits() bool {
	own, _, bytes := s.occupied()
	return own < s.limit && s.window.Len() < Lap && bytes < windowBytes
}

// bypassed counts the deliveries of a window that have had a [Bypass].
type bypassed struct {
	own, borrowed int32
	bytes         int64
}

func (b *bypassed) add(d *Delivery, sign int32) {
	if d.Borrowed() {
		b.borrowed += sign
	} else {
		b.own += sign
	}
	b.bytes += int64(sign) * int64(d.Len)
}

// occupied returns what takes room in the window.
func (s *Session) occupied() (own, borrowed int, bytes int64) {
	b := &s.bypassed
	return s.window.Len() - s.borrowed - int(b.own), s.borrowed - int(b.borrowed), s.flight.Bytes - b.bytes
}

// refill moves waiting entries into the window, and reports whether there were any.
func (s *Session) refill() (admitted bool) {
	for s.admits() && s.ahead() > 0 {
		s.admit(Delivery{Entry: s.pop(&s.waiting)})
		admitted = true
	}
	return admitted
}

func (s *Session) admit(d Delivery) {
	d.Serial = s.next.Free(s.window.Len(), func(i int) Serial { return s.window.At(i).Serial })
	s.next = d.Serial + 1
	s.window.PushBack(d)
	s.tally(&d)
}

// tally counts a delivery that has been put in the window.
func (s *Session) tally(d *Delivery) {
	if s.flight.Add(&d.Entry); d.group != 0 {
		s.borrowed++
	}
	if d.bypassed {
		s.bypassed.add(d, +1)
	}
	if d.SentEarly() {
		s.early++
	}
}

// remove takes a delivery out of the window, and its counts.
func (s *Session) remove(i int) Delivery {
	d := s.window.Remove(i)
	s.flight.Remove(&d.Entry)
	if d.group != 0 {
		s.borrowed--
	}
	if d.bypassed {
		s.bypassed.add(&d, -1)
		d.bypassed = false
	}
	if d.SentEarly() {
		s.early--
	}
	return d
}

func (s *State) bypass(r Bypass) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	i, ok := session.find(r.Serial)
	if !ok || session.window.At(i).bypassed {
		return
	}
	session.mu.Lock()
	d := session.window.At(i)
	d.bypassed = true
	session.bypassed.add(d, +1)
	s.uncache(&d.Entry)
	session.mu.Unlock()
	s.freed(session)
}

// uncache forgets the body of an entry if the disk has it, as it may be long before that is
// wanted.
func (s *State) uncache(e *store.Entry) {
	if s.disk != nil {
		s.mem.Release(e.Msg)
		e.Msg = nil
	}
}

func (s *State) unanswered(r Unanswered) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	session.mu.Lock()
	count := func(i int) {
		d := session.window.At(i)
		tried := d.Tried()
		tried.Tries++
		tried.Failures += uint32(store.Bit(r.Failed))
		d.Attempts = session.home.share(tried)
	}
	for i := session.search(r.First); i < session.window.Len() && session.window.At(i).Serial < r.End; i++ {
		count(i)
	}
	for serial := r.First; serial < r.End && serial.IsEarly(); serial++ {
		if i, ok := session.find(serial); ok {
			count(i)
		}
	}
	session.mu.Unlock()
	s.touch(session)
}

func (s *State) skip(r Skip) {
	if session := s.session(r.Session); session != nil {
		session.mu.Lock()
		session.next = max(session.next, r.Next)
		session.mu.Unlock()
		s.touch(session)
	}
}

func (s *State) release(r Release) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	if i, ok := session.find(r.Serial); ok {
		session.mu.Lock()
		session.window.At(i).Released = true
		session.mu.Unlock()
		s.touch(session)
	}
}

func (s *State) complete(r Complete) {
	session := s.session(r.Session)
	if session == nil {
		return
	}
	tab := s.mem.Tab()
	session.mu.Lock()
	for n := range Serial(r.Count) {
		if i, ok := session.find(r.First + n); ok {
			d := session.remove(i)
			tab.Release(d.Msg)
			d.Msg = nil
			s.drop(&d.Entry)
		}
	}
	session.mu.Unlock()
	tab.Settle()
	s.freed(session)
}

// freed fills the room that a session's window has gained.
func (s *State) freed(session *Session) {
	session.mu.Lock()
	admitted := session.refill()
	session.mu.Unlock()
	s.touch(session)
	if admitted {
		session.watcher.Wake()
	}
	for _, g := range session.groups {
		if g.Depth().Messages > 0 { // which takes no lock, and another lane may be changing the group
			g.watcher.Wake()
		}
	}
}

// recall empties the window of a session that has lost its connection, but for
// what must be resent to it. What was never sent waits again, where it can
// expire, and what a group lent goes back, unless it is a QoS 2 delivery that
// has begun [MQTT-4.8.2-4] [MQTT-4.8.2-5].
func (s *State) recall(session *Session, unsent Serial) {
	var kept deque.Deque[Delivery]
	var returned []Delivery
	session.mu.Lock()
	session.borrowed, session.early, session.bypassed, session.flight = 0, 0, bypassed{}, store.Depth{}
	for i := session.window.Len() - 1; i >= 0; i-- {
		d := *session.window.At(i)
		d.bypassed = false
		s.uncache(&d.Entry)
		sent := d.Serial < unsent || d.SentEarly()
		switch {
		case d.Released && !sent && s.entry.version >= DeadLetterVersion: // it has been set aside
			s.drop(&d.Entry)
		case d.group != 0 && s.group(d.group) != nil && (!sent || d.QoS < 2):
			returned = append(returned, d)
		case !sent:
			session.waiting.PushFront(d.Entry)
		default:
			kept.PushFront(d)
			session.tally(&d)
		}
	}
	session.window = kept
	session.mu.Unlock()
	for _, d := range returned {
		s.giveBack(d)
	}
}
