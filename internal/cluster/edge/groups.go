package edge

import (
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// groups are a connection's seats.
type groups struct {
	owner      *attachment
	seats      []*seat
	lastSource writer.Source
	next       int // whose turn it is: a seat's index, or after those, the client's own session

	// room is how many more messages may be adopted before the session's depth is asked again,
	// and adopted the journal's mark after the last.
	room, adopted uint64
	seen          uint64
}

// find returns the seat that the connection has in a group, or nil.
func (g *groups) find(filter string) *seat {
	if i := slices.IndexFunc(g.seats, func(s *seat) bool { return s.filter == filter && s.link.state != ended }); i >= 0 {
		return g.seats[i]
	}
	return nil
}

func (g *groups) add(filter string) *seat {
	a := g.owner
	s := &seat{filter: filter, adoptions: map[uint16]adoption{}}
	g.lastSource = max(g.lastSource, writer.Own) + 1
	s.link.init(a, shard.SeatName(filter, a.self.Load().ID), g.lastSource, s)
	g.seats = append(g.seats, s)
	return s
}

// resume takes up the seat of a stored subscription.
func (g *groups) resume(filter string, sub shard.Subscription, inbound []shard.Inbound) {
	s, tag := g.add(filter), shard.SeatTag(filter)
	s.sub, s.wanted = sub, !shard.IsVacating(filter, sub)
	for _, r := range inbound {
		if r.Seat == tag {
			s.adoptions[r.PacketID] = adoption{}
		}
	}
}

// join starts or changes the connection's place in a group.
func (g *groups) join(filter string, sub shard.Subscription) {
	if g.owner.stopped {
		return
	}
	s := g.find(filter)
	if s == nil {
		s = g.add(filter)
	}
	s.sub = sub
	s.want(true)
}

func (g *groups) leave(filter string) {
	if s := g.find(filter); s != nil {
		s.want(false)
	}
}

func (g *groups) agreed() bool {
	return !slices.ContainsFunc(g.seats, func(s *seat) bool { return !s.agreed })
}

func (g *groups) collect(t *turn.Turn) {
	for _, s := range g.seats {
		s.collect(t)
	}
	g.seats = slices.DeleteFunc(g.seats, func(s *seat) bool { return s.gone })
}

func (g *groups) tend(t *turn.Turn) {
	for _, s := range g.seats {
		s.tend(t)
	}
}

// takeTurns sends the client a message from each of its seats and from its own session in turn,
// for as long as any can go.
func (g *groups) takeTurns(t *turn.Turn, out *writer.Locked) {
	sources := len(g.seats) + 1
	for idle := 0; idle < sources; g.next++ {
		g.next %= sources
		var result outcome
		if g.next < len(g.seats) {
			result = g.seats[g.next].send(t, out)
		} else {
			result = g.owner.sendOwn(t, out)
		}
		switch result {
		case moved:
			idle = 0
		case stuck:
			idle++
		case waitAll:
			return
		}
	}
}

// mayAdopt reports whether the session's own queue is short enough for another of a group's messages.
func (g *groups) mayAdopt(t *turn.Turn) bool {
	a := g.owner
	if a.conn.Journal().Full() {
		return false
	}
	if g.room == 0 {
		if progress, ok := a.own.progress(t, &g.seen, g.adopted); ok {
			g.room = uint64(max(int64(a.peer.Window)-progress.Depth+progress.Bypassed, 0))
		}
	}
	return g.room > 0
}

func (g *groups) answered(t *turn.Turn, answer delivery.Answer) {
	if i := slices.IndexFunc(g.seats, func(s *seat) bool { return s.link.source == answer.To.Source }); i >= 0 {
		g.seats[i].answered(t, answer)
	}
}

func (g *groups) report(t *turn.Turn) {
	for _, s := range g.seats {
		s.link.report(t)
		s.propose(t)
	}
}

// stop gives up every seat at once. The connection does not wait for that, so a group whose shard
// is down holds up nothing else.
func (g *groups) stop(t *turn.Turn, how delivery.Departure) {
	for _, s := range g.seats {
		s.stop(t, how)
	}
	g.seats = nil
}
