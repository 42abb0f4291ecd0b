package session

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// A persistent session's connects and disconnects are stored with the records that they
// make anyway. Drops make none, and may be many, so they are gathered in a ledger first.
const (
	// ledgerEvery is how often that is written, and so what a crash can lose of it.
	ledgerEvery = 5 * time.Second
	// maxLedger is the most clients that it holds. The drops of others are only counted.
	maxLedger = 16 << 10
	// maxTurnLosses is how many entries a turn gathers before it adds them.
	maxTurnLosses = 256
)

// loss is some messages that a client has lost.
type loss struct {
	name   string
	reason counter
	count  uint64
	at     clock.Time
}

// ledger holds the drops that are in no history yet. It is safe for concurrent use.
type ledger struct {
	mu     sync.Mutex // a leaf
	byName map[string][]loss

	last clock.Time // the ticking goroutine's
}

func (g *ledger) add(losses ...loss) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range losses {
		list := g.byName[l.name]
		if i := slices.IndexFunc(list, func(old loss) bool { return old.reason == l.reason }); i >= 0 {
			list[i].count, list[i].at = list[i].count+l.count, l.at
		} else if list != nil || len(g.byName) < maxLedger {
			g.byName[l.name] = append(list, l)
		}
	}
}

func (g *ledger) peek(name string) []loss {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.byName[name])
}

func (g *ledger) take(name string) []loss {
	g.mu.Lock()
	defer g.mu.Unlock()
	list := g.byName[name]
	delete(g.byName, name)
	return list
}

func (g *ledger) names() []string {
	g.mu.Lock()
	names := slices.Collect(maps.Keys(g.byName))
	g.mu.Unlock()
	slices.Sort(names)
	return names
}

// lose notes a drop for the ledger. What is lost with a session has no history to go in.
func (t *Turn) lose(reason counter, name string) {
	switch last := len(t.losses) - 1; {
	case reason == droppedSessionEnded:
	case last >= 0 && t.losses[last].reason == reason && t.losses[last].name == name:
		t.losses[last].count++
	default:
		if t.losses = append(t.losses, loss{name, reason, 1, t.now}); len(t.losses) == maxTurnLosses {
			t.enterLosses()
		}
	}
}

func (t *Turn) enterLosses() {
	if len(t.losses) > 0 {
		t.hub.ledger.add(t.losses...)
		clear(t.losses)
		t.losses = t.losses[:0]
	}
}

// wall returns the Unix milliseconds of a broker time.
func (h *Hub) wall(at clock.Time) int64 {
	now := h.Clock.Read()
	return now.Wall - int64(now.Now-at+h.keeper.downtime.Load().Shown(at))
}

func (h *Hub) dropEvent(l loss) shard.Event {
	return shard.Event{Kind: shard.Dropped, At: h.wall(l.at), Reason: dropReasons[l.reason], Count: l.count}
}

// appendDrops moves a client's drops from the ledger to some records.
func (h *Hub) appendDrops(records []byte, clientID string) []byte {
	for _, l := range h.ledger.take(clientID) {
		records = shard.Note{ClientID: clientID, Event: h.dropEvent(l)}.Append(records)
	}
	return records
}

// appendNote records an event of a client, behind the drops that came before it.
func (t *Turn) appendNote(records []byte, clientID string, e shard.Event) []byte {
	if shard.IsSeat(clientID) {
		return records
	}
	t.enterLosses()
	return shard.Note{ClientID: clientID, Event: e}.Append(t.hub.appendDrops(records, clientID))
}

func (c *Conn) note(t *Turn, e shard.Event) {
	p := c.log.draft()
	p.records = t.appendNote(p.records, c.client.id, e)
}

func (h *Hub) tickLedger(t *Turn) {
	if !h.storageBehind() && t.isTimeAgain(&h.ledger.last, ledgerEvery) {
		h.writeLedger(t)
	}
}

// writeLedger moves every drop to its client's history.
func (h *Hub) writeLedger(t *Turn) {
	var records []byte
	for _, name := range h.ledger.names() {
		session, _ := h.State.Client(name)
		c := h.holder(name)
		switch {
		case shard.IsSeat(name), h.State.Group(name) != nil:
		case c != nil && c.keepDrops():
		case session != nil || h.member != nil: // whose session may be on other nodes only
			if notes := h.appendDrops(nil, name); notes != nil {
				records = h.address(records, shard.Of(name), notes)
			}
			continue
		}
		h.ledger.take(name)
	}
	if records != nil && (h.member == nil || h.member.incarnation.Load() != 0) {
		t.propose(records, nil)
	}
}

// keepDrops moves the drops of a clean session to its connection, and reports whether it is one.
func (c *Conn) keepDrops() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.self == nil || c.durable() {
		return false
	}
	for _, l := range c.hub.ledger.take(c.client.id) {
		c.drops = c.drops.With(c.hub.dropEvent(l))
	}
	return true
}

func (c *Conn) connectEvent() shard.Event {
	return shard.Event{Kind: shard.Connected, At: c.since, Remote: c.remote, Node: c.hub.Node}
}

// causes names the reasons for a disconnect that need no more said.
var causes = map[*packet.Error]string{
	nil:             "normal",
	errHangup:       "connection_lost",
	errKeepAlive:    "keep_alive_timeout",
	errTakenOver:    "taken_over",
	errOperator:     "operator",
	errShutdown:     "shutdown",
	errMoved:        "failover",
	errStalled:      "stalled",
	errTokenExpired: "credentials_expired",
}

func (c *Conn) disconnectEvent(t *Turn) shard.Event {
	e := shard.Event{Kind: shard.Disconnected, At: c.hub.wall(t.now), Reason: causes[c.why]}
	if e.Reason != "" {
		return e
	}
	switch e.Detail = c.why.Reason; c.why.Code {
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

var eventKinds = [...]string{shard.Connected: inspect.Connected, shard.Disconnected: inspect.Disconnected, shard.Dropped: inspect.Dropped}

// describeHistory returns a client's events in order of time, with the drops that the
// ledger holds.
func (h *Hub) describeHistory(clientID string, history shard.History, more ...shard.Event) []inspect.Event {
	for _, l := range h.ledger.peek(clientID) {
		history = history.With(h.dropEvent(l))
	}
	events := slices.Concat(more, history.Events())
	slices.SortStableFunc(events, func(a, b shard.Event) int { return cmp.Compare(a.At, b.At) })
	described := make([]inspect.Event, len(events))
	for i, e := range events {
		described[i] = inspect.Event{
			Time: time.UnixMilli(e.At).UTC(), Kind: eventKinds[e.Kind],
			Remote: e.Remote, Node: e.Node, Reason: e.Reason, Detail: e.Detail, Count: e.Count,
		}
	}
	return described
}
