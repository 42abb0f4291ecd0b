// Package session holds the MQTT conversation: it turns the bytes of a connection into records
// and deliveries, and their outcome into replies.
//
// It opens no socket, and does not know where sessions are stored. A driver feeds events to a
// [Conn] inside a turn, and the connection reaches its session through an [Attachment].
//
// A reply is held until every record proposed before it has been committed, which is what makes
// an acknowledgement a promise. CONNECT, SUBSCRIBE and UNSUBSCRIBE stop the parser until they are,
// so packets sent behind them see their effect. A session that cannot outlive its connection makes
// no records, and its messages go from the publisher's read buffer straight into its write buffer.
//
// A publish for a full queue is held, neither routed nor acknowledged, so a publisher that
// reconnects cannot push the queue further. Its connection is read on for up to 1 MiB of held
// publishes, which lets its acknowledgements and pings through, and then paused. A half-read packet
// reserves its whole length in a node-wide budget, so one that is admitted can always finish.
package session

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Values is what gives a new subscription the broker's own figures.
type Values interface {
	// Replay offers a writer those that match a filter, as if they were retained.
	Replay(t *turn.Turn, w *writer.Writer, filter string, subIDs packet.Props)
}

// Server is what the connections of one node share. It is safe for concurrent use.
type Server struct {
	// These must be set before the first connection.
	Backend Backend
	Values  Values

	router   *delivery.Router
	registry *registry.Registry
	limits   *config.Limits
	log      *slog.Logger
	node     string // its name in a cluster

	arrivals, subscriptions, departures [shard.Count]line

	input        inputBudget
	connected    atomic.Int64
	peak         atomic.Int64
	excusedUntil atomic.Int64 // no connection is ended for silence before this time

	// The ticking goroutine's.
	lastTick, lastShed, lastLedger clock.Time

	open     sync.WaitGroup // counts conns
	mu       sync.Mutex     // a leaf
	conns    map[*Conn]struct{}
	accepted uint64
	stopping bool
}

// NewServer returns one with no connections.
func NewServer(routes *delivery.Router, ids *registry.Registry, node string) *Server {
	s := &Server{router: routes, registry: ids, limits: routes.Limits, log: routes.Logger, node: node, conns: map[*Conn]struct{}{}}
	s.input.limit = int64(s.limits.MaxPartialBytes)
	s.input.scheduler = routes.Scheduler
	places := singlePlaces
	if node != "" {
		places = nodePlaces
	}
	for part := range shard.Count {
		s.arrivals[part].places = places
		s.subscriptions[part].places = places
		s.departures[part].places = places
	}
	return s
}

// Accept starts the conversation on a new connection.
func (s *Server) Accept(t *turn.Turn, transport writer.Transport, peer auth.Peer) *Conn {
	c := newConn(s, transport, peer, t.Now)
	s.mu.Lock()
	s.accepted++
	c.number = s.accepted
	if s.stopping {
		c.kicked.Store(ErrShutdown)
	} else {
		s.open.Add(1)
		s.conns[c] = struct{}{}
	}
	s.mu.Unlock()
	t.Schedule(&c.task)
	return c
}

func (s *Server) forget(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.conns[c]; ok {
		delete(s.conns, c)
		s.open.Done()
	}
}

// Open returns the number of connections, with those that are starting or ending.
func (s *Server) Open() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// Unordered returns the connections, in no order.
func (s *Server) Unordered() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Conn, 0, len(s.conns)), maps.Keys(s.conns))
}

// Connections returns them in the order that they came.
func (s *Server) Connections() []*Conn {
	conns := s.Unordered()
	slices.SortFunc(conns, func(a, b *Conn) int { return cmp.Compare(a.number, b.number) })
	return conns
}

// Connected returns the number of clients that are, and the most that have been.
func (s *Server) Connected() (now, peak int64) { return s.connected.Load(), s.peak.Load() }

func (s *Server) notePeak() {
	connected := s.connected.Load()
	for peak := s.peak.Load(); connected > peak && !s.peak.CompareAndSwap(peak, connected); {
		peak = s.peak.Load()
	}
}

// PartialBytes returns the memory that limits.max_partial_bytes counts.
func (s *Server) PartialBytes() int64 { return s.input.used.Load() + s.input.held.Load() }

// The reasons for which a node ends all its connections.
var (
	ErrShutdown = packet.Errorf(packet.ServerShuttingDown, "the broker is stopping")
	ErrCutOff   = packet.Errorf(packet.ServerUnavailable, "this node can no longer serve the session; connect again")
)

// Shutdown ends every connection, and those accepted later. It returns a function
// that waits until their last records are committed.
func (s *Server) Shutdown(t *turn.Turn) (wait func()) {
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()
	s.writeLedger(t)
	for _, c := range s.Connections() {
		c.Kick(t, ErrShutdown)
	}
	return s.open.Wait
}

// CutOff ends every connection at once, since none of their records can be committed.
func (s *Server) CutOff(t *turn.Turn) {
	for _, c := range s.Connections() {
		c.kicked.Store(ErrCutOff)
		t.Schedule(&c.task)
	}
}

// WakeAll has every connection look at itself, as when the backend has become ready.
func (s *Server) WakeAll(t *turn.Turn) {
	for _, c := range s.Connections() {
		t.Schedule(&c.task)
	}
}

// Review puts every client under the rules that are now in force, and disconnects those
// who have lost their access. Calls must not overlap.
func (s *Server) Review() {
	for _, c := range s.Connections() {
		s.router.Scheduler.Do(c.review)
	}
}

// standstill is the gap between ticks which shows that the broker itself stood still.
const standstill = time.Second

// Excuse comes first in each tick. After a standstill, what clients sent meanwhile has yet to
// be read, so none is ended for its silence.
func (s *Server) Excuse(t *turn.Turn) {
	now := t.Now
	if s.lastTick != 0 && now > s.lastTick.Add(standstill) {
		s.excusedUntil.Store(int64(now.Add(standstill)))
	}
	if now < s.lastTick.Add(-standstill) { // the node's time has been set back
		s.excusedUntil.Store(0)
		s.WakeAll(t)
	}
	s.lastTick = now
}

// Tick does what is due. One goroutine calls it.
func (s *Server) Tick(t *turn.Turn) {
	if s.router.CheckHoarders(t) {
		for _, c := range s.Connections() {
			if c.out.Depth().Bytes > 0 {
				c.out.HoldsBack(t, store.Depth{})
			}
		}
	}
	s.shedBuffers(t)
	if !s.router.Room.Behind() && t.IsTimeAgain(&s.lastLedger, ledgerEvery) {
		s.writeLedger(t)
	}
}
