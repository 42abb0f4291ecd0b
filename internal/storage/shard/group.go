package shard

import (
	"cmp"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Group is a shared subscription: one queue, from which its members borrow. It
// lasts as long as it has a member.
type Group struct {
	Queue
	members []Member // by session id; appended to or replaced, never changed
}

// Member is a session's place in a group.
type Member struct {
	Session *Session
	Options packet.Options
	SubIDs  packet.Props
}

// Status returns the members, which the caller must not change, and the number
// of messages that wait for one.
func (g *Group) Status() (members []Member, waiting int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members, g.count()
}

// Room returns how many messages a group may lend the session now. One that is
// busy with its own queue still gets one at a time.
func (s *Session) Room() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.room()
}

func (s *Session) room() int {
	own, borrowed, bytes := s.occupied()
	if !s.attached || s.window.Len() >= Lap || borrowed > 0 && bytes >= windowBytes {
		return 0
	}
	return max(s.limit-own-borrowed, 1-borrowed, 0)
}

// WakeGroups tells the session's groups that it is ready to take from them.
func (s *Session) WakeGroups() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		g.watcher.Wake()
	}
}

// Lender returns the group that a delivery came from, or nil if there is none or the session
// has left it. It is for the visitor of [Session.Deliveries].
func (s *Session) Lender(d *Delivery) *Group {
	for _, g := range s.groups {
		if g.id == d.group {
			return g
		}
	}
	return nil
}

// group returns the group of an id, or nil. No shard is looked at for an id of zero.
func (s *State) group(id ID) *Group {
	if id == 0 {
		return nil
	}
	return s.byID(id).groups[id]
}

func (g *Group) member(session ID) (index int, ok bool) {
	return slices.BinarySearchFunc(g.members, session, func(m Member, id ID) int { return cmp.Compare(m.Session.id, id) })
}

func (s *State) addGroup(id ID, name string) *Group {
	sh := s.byID(id)
	g := new(Group)
	s.initQueue(&g.Queue, id, name)
	g.watcher = s.feed.Grouped(g)
	sh.mu.Lock()
	sh.groups[id], sh.named[name] = g, g
	sh.mu.Unlock()
	s.footprint.subscriptions.Add(GroupBytes + int64(len(name)))
	s.touch(g)
	s.tell(g.fact())
	return g
}

// mayFound reports whether id is free for the named group, should that be new.
func (s *State) mayFound(id ID, name string) bool {
	sh := s.byID(id)
	return id == 0 || id == Seated || sh.named[name] != nil || sh.groups[id] == nil && sh.sessions[id] == nil
}

// join makes the session a member of the named group, founding it as id if need be.
func (s *State) join(session *Session, id ID, name string, sub Subscription) *Group {
	g := s.byID(id).named[name]
	if g == nil {
		g = s.addGroup(id, name)
	}
	member := Member{session, sub.Options, sub.SubIDs}
	members := g.members
	i, ok := g.member(session.id)
	if i < len(members) {
		members = slices.Clone(members)
	}
	if ok {
		members[i] = member
	} else {
		members = slices.Insert(members, i, member)
		session.mu.Lock()
		session.groups = append(session.groups, g)
		session.mu.Unlock()
	}
	g.mu.Lock()
	g.members = members
	g.mu.Unlock()
	g.watcher.Wake()
	return g
}

func (s *State) leave(session *Session, g *Group) {
	session.mu.Lock()
	session.groups = slices.DeleteFunc(session.groups, func(other *Group) bool { return other == g })
	session.mu.Unlock()

	i, _ := g.member(session.id)
	g.mu.Lock()
	g.members = slices.Concat(g.members[:i], g.members[i+1:])
	g.mu.Unlock()
	if len(g.members) == 0 {
		s.disband(g)
	}
}

func (s *State) disband(g *Group) {
	g.mu.Lock()
	delete(g.home.groups, g.id)
	delete(g.home.named, g.name)
	g.mu.Unlock()
	s.footprint.subscriptions.Add(-GroupBytes - int64(len(g.name)))
	s.feed.Ungrouped(g)
	s.tell(Fact{Key: Key{g.id, g.name}})
	g.ended = true
	s.clearEnded(g)
}

func (s *State) take(r Take) {
	g := s.group(r.Group)
	if g == nil {
		return
	}
	i, ok := g.member(r.Session)
	if !ok {
		return
	}
	m := g.members[i]
	for n := 0; n < r.Count && g.count() > 0 && m.Session.room() > 0; n++ {
		g.mu.Lock()
		e := g.pop(&g.waiting)
		g.mu.Unlock()
		m.borrow(Delivery{Entry: e, group: g.id, groupQoS: e.QoS, groupRetain: e.Retain})
	}
	s.touch(g)
	s.touch(m.Session)
	m.Session.watcher.Wake()
}

// setTerms fits a group's message to the member's subscription.
func (m Member) setTerms(d *Delivery) {
	d.QoS = min(d.groupQoS, m.Options.QoS()) // [MQTT-4.8.2-3]
	d.Retain = d.groupRetain && m.Options.Has(packet.RetainAsPublished)
	d.SubIDs = m.SubIDs
}

func (m Member) borrow(d Delivery) {
	m.setTerms(&d)
	m.Session.mu.Lock()
	m.Session.admit(d)
	m.Session.mu.Unlock()
}

// Spare reports whether the session may be passed a message. That is so beyond its
// [Session.Room], which its groups keep filled.
func (s *Session) Spare() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, borrowed, bytes := s.occupied()
	return s.attached && borrowed < 2*s.limit && s.window.Len() < Lap && bytes < 2*windowBytes
}

func (s *State) pass(r Pass) {
	from := s.session(r.From)
	if from == nil {
		return
	}
	at, ok := from.find(r.Serial)
	if !ok || !from.window.At(at).Borrowed() || from.window.At(at).Released {
		return
	}
	g := s.group(from.window.At(at).group)
	if g == nil {
		s.complete(Complete{r.From, r.Serial, 1})
		from.watcher.Lost(Ended, 1)
		return
	}
	from.mu.Lock()
	d := from.remove(at)
	from.mu.Unlock()
	var to Member
	if i, ok := g.member(r.To); ok {
		to = g.members[i]
	}
	switch {
	case to.Session != nil && to.Session.attached && to.Session.window.Len() < Lap:
		to.borrow(d)
		s.touch(to.Session)
		to.Session.watcher.Wake()
	case to.Session != nil && !to.Session.attached && to.Session.durable && r.Offline:
		s.uncache(&d.Entry)
		d.Entry = s.requeue(d.Entry)
		to.setTerms(&d)
		to.Session.mu.Lock()
		to.Session.pushBack(d.Entry)
		to.Session.mu.Unlock()
		s.touch(to.Session)
	default:
		s.giveBack(d)
	}
	s.freed(from)
}

// giveBack puts a message that was lent at the front of its group.
func (s *State) giveBack(d Delivery) {
	g := s.group(d.group)
	g.mu.Lock()
	g.waiting.PushFront(d.asLent())
	g.mu.Unlock()
	s.touch(g)
	g.watcher.Wake()
}
