package session

import (
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// ledgerEvery is how often drops are moved from the ledger to histories, and so what a crash can
// lose of those.
const ledgerEvery = 5 * time.Second

// writeLedger moves every drop to its client's history.
func (s *Server) writeLedger(t *turn.Turn) {
	routes := s.router
	var p delivery.Proposal
	for _, name := range routes.Scheduler.Tally.Ledger.Names() {
		stored, _ := routes.State.Client(name)
		var notes shard.Records
		switch c := s.Backend.Holder(name); {
		case shard.IsSeat(name), routes.State.Group(name) != nil:
		case c != nil && c.keepDrops():
		case stored != nil || !routes.Serves(shard.Of(name)): // whose session may be on other nodes only
			s.registry.History.NoteDrops(&notes, name)
		}
		routes.Scheduler.Tally.Ledger.Take(name)
		if !notes.Empty() {
			routes.Backend.Add(&p, shard.Of(name), notes.End())
		}
	}
	if !p.Empty() {
		routes.Backend.Propose(t, &p, nil)
	}
}

// keepDrops moves the drops of a clean session to its connection, and reports whether it is one.
func (c *Conn) keepDrops() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.self == nil || c.durable {
		return false
	}
	for _, e := range c.server.registry.History.TakeDrops(c.out.ID) {
		rare := c.editRarities()
		rare.drops = rare.drops.With(e)
	}
	return true
}

func (c *Conn) connectEvent() shard.Event {
	return shard.Event{Kind: shard.Connected, At: c.since, Remote: c.peer.Remote, Node: c.server.node}
}

// causes names the reasons for a disconnect that need no more said.
var causes = map[*packet.Error]string{
	nil:                   "normal",
	registry.ErrLeft:      "connection_lost",
	errKeepAlive:          "keep_alive_timeout",
	registry.ErrTakenOver: "taken_over",
	registry.ErrOperator:  "operator",
	ErrShutdown:           "shutdown",
	ErrCutOff:             "failover",
	writer.ErrStalled:     "stalled",
	errTokenExpired:       "credentials_expired",
}

func (c *Conn) disconnectEvent(t *turn.Turn) shard.Event {
	e := shard.Event{Kind: shard.Disconnected, At: c.server.router.Scheduler.Time.Wall(t.Now), Reason: causes[c.why]}
	if e.Reason != "" {
		return e
	}
	e.Detail = c.why.Reason
	switch c.why.Code {
	case packet.NotAuthorized:
		e.Reason = "not_authorized"
	case packet.QuotaExceeded, packet.PacketTooLarge, packet.ReceiveMaximumExceeded:
		e.Reason = "limit_exceeded"
	case packet.ServerUnavailable, packet.UnspecifiedError:
		e.Reason = "broker_error"
	default:
		e.Reason = "protocol_error"
	}
	return e
}

func (c *Conn) announce(t *turn.Turn, e shard.Event) {
	if c.isAPI() {
		return
	}
	c.server.registry.History.Announce(t, e, registry.Announcement{
		ClientID: c.out.ID, User: c.peer.User.Name, Remote: c.peer.Remote, Node: c.server.node,
		Protocol: c.peer.Version.String(), Persistent: c.durable,
	})
}

func (c *Conn) isAPI() bool { return c.peer.Internal && strings.HasPrefix(c.out.ID, APIPrefix) }

// Clean returns the subscriber of a clean session that is being served, or nil. hidden says that
// an operator's lists leave it out.
func (c *Conn) Clean() (s *delivery.Subscriber, hidden bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase != serving || c.durable {
		return nil, false
	}
	return c.self, c.isAPI()
}

// Description is what only its connection knows of a clean session.
type Description struct {
	Peer          *delivery.Peer
	Connected     shard.Event
	Drops         shard.History
	Subscribed    int
	Subscriptions map[string]shard.Subscription // nil unless asked for
}

// Describe returns that of a connection for which Clean has returned a subscriber.
func (c *Conn) Describe(inFull bool) Description {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := Description{Peer: &c.peer, Connected: c.connectEvent(), Drops: c.rarities().drops, Subscribed: c.subs.clean.Len()}
	if inFull {
		d.Subscriptions = map[string]shard.Subscription{}
		for filter, sub := range c.subs.clean.All() {
			d.Subscriptions[filter] = sub.whole()
		}
	}
	return d
}
