// Package session holds the MQTT conversation: it turns the bytes of a
// connection into records and deliveries, and their outcome into replies.
//
// It opens no socket and reads no clock. A driver feeds events to a [Conn]
// inside a [Turn]; ending the turn commits what was proposed, runs whatever that
// made ready, and writes to each [Transport] once. Any number of goroutines may
// take turns at once.
//
// A reply is held until every record proposed before it has been committed,
// which is what makes an acknowledgement a promise. A session that cannot
// outlive its connection makes no records, and its messages go from the
// publisher's read buffer straight into its write buffer.
//
// In a cluster, a persistent session is served by its shard's leader, to which other
// nodes relay its connection, and a clean one by the node that it connects to.
//
// Locks are taken in this order: relayed, Conn, client or group or pump or retrier, retained index, outbox,
// write window, shard. The rest are leaves.
package session

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/auth"
	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/commit"
	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/meta"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/router"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// Clock tells the time.
type Clock interface {
	Now() clock.Time
	Read() clock.Reading
}

// Options is what a [Hub] is built from.
type Options struct {
	Gate     *auth.Gate // nil lets everybody do everything
	Queues   config.Queues
	Sessions config.Sessions
	Limits   config.Limits

	State   *shard.State // recovered, and not yet followed
	Memory  *store.Memory
	Disk    *store.Disk // nil without persistence, as is Storage
	Storage Storage
	// One of these is nil.
	Pipeline *commit.Pipeline
	Cluster  Cluster
	// Syncer is nil unless a commit can be lost to a power cut that a sync would survive.
	Syncer *commit.Syncer

	Node    string // its name in a cluster
	Version string // of the build

	Clock Clock
	// Start is how the time of a single broker stood as that was made.
	Start  clock.Start
	Logger *slog.Logger
	// Go, unless nil, runs a job that may wait for the disk, in place of a goroutine.
	Go func(job func())
}

// Hub is what the connections of one node share.
type Hub struct {
	Options
	member       *member // nil but in a cluster
	router       router.Router[*subscriber]
	retained     *meta.Retained
	clients      registry
	input        budget
	quotas       quotas
	connMemory   connectionMemory
	wheel        clock.Wheel[*task]
	ready        readyList
	window       writeWindow
	beat         heartbeat
	keeper       timekeeper
	sweeper      sweeper
	retrier      retrier
	reconsiderer reconsiderer
	drops        dropLog
	ledger       ledger
	rules        rules
	recent       recentPages
	sys          sysValues
	fetches      chan struct{} // holds a token for each that is reading
	turns        sync.Pool

	counts       [numCounters]atomic.Uint64
	connected    atomic.Int64
	held         atomic.Int64 // bytes of publishes that connections hold
	excusedUntil atomic.Int64 // no connection is ended for silence before this time

	// The ticking goroutine's.
	lastTick, nextHoardCheck clock.Time

	spare    sync.WaitGroup // counts fetches, and the turns that Do left to finish
	fetching atomic.Int64   // bytes of bodies that are being read back
	starved  atomic.Bool    // one that keeps up has been refused memory
	drafted  atomic.Int64   // bytes of records that connections have yet to propose

	open     sync.WaitGroup // counts conns
	mu       sync.Mutex
	conns    map[*Conn]struct{}
	accepted uint64
	stopping bool
}

// NewHub returns a hub that carries on from the recovered state. The first
// [Hub.Tick] settles what the last run left open.
func NewHub(opts Options) *Hub {
	h := &Hub{Options: opts, retained: meta.NewRetained(), conns: map[*Conn]struct{}{}, fetches: make(chan struct{}, maxFetches)}
	h.Limits = opts.Limits.Within(config.AmpleMemory, opts.Cluster != nil)
	h.input.limit = int64(h.Limits.MaxPartialBytes)
	h.quotas.init(h)
	h.connMemory.init(int64(h.Limits.MaxConnectionBytes))
	h.beat.every = slowestBeat
	if h.Start.Now == 0 {
		h.Start = clock.Start{Reading: h.Clock.Read(), Ended: h.Clock.Now()}
	}
	var stored clock.Downtime
	if h.Cluster == nil {
		stored = h.State.LastDowntime()
	}
	h.keeper.init(h.Logger, stored, h.Start)
	h.ledger.byName = map[string][]loss{}
	h.sys.began, h.sys.given = h.Clock.Read().Wall, map[string]string{}
	h.retrier.hub = h
	h.retrier.task.init(&h.retrier)
	h.reconsiderer.ctx, h.reconsiderer.cancel = context.WithCancel(context.Background())
	h.noteRules()
	h.turns.New = func() any { return h.NewTurn() }
	if h.Go == nil {
		h.Go = h.spare.Go
	}
	if h.Cluster != nil {
		h.member = newMember(h)
	}
	h.State.Follow(feed{h})

	_, aliveUntil := h.State.LastClock()
	for part := range shard.Count {
		if h.serves(part) {
			h.attend(min(aliveUntil, h.Start.Ended), h.State.ClientIDs(part))
		}
	}
	return h
}

// attend has some clients looked at, whose connections have ended by a time.
func (h *Hub) attend(leftAt clock.Time, ids []string) {
	for _, id := range ids {
		if cl := h.lockClient(&h.clients, id); cl != nil {
			cl.leftAt = leftAt
			cl.mu.Unlock()
			h.wake(&cl.task)
		}
	}
}

// pending returns the bytes that are proposed and not yet committed.
func (h *Hub) pending() int64 {
	if h.member != nil {
		return h.member.Pending()
	}
	return h.Pipeline.Pending()
}

// stall is the gap between ticks which shows that the broker itself stood still.
const stall = time.Second

// Tick fires the timers that are due. One goroutine calls it, every [clock.Tick].
func (h *Hub) Tick(t *Turn) {
	// What clients sent meanwhile has yet to be read. Flushing makes a disk that
	// holds up the drivers hold up the ticks too.
	if h.lastTick != 0 && t.now > h.lastTick.Add(stall) {
		h.excusedUntil.Store(int64(t.now.Add(stall)))
	}
	if t.now < h.lastTick.Add(-stall) { // a node's time has been set back to its cluster's
		h.excusedUntil.Store(0)
		h.nextHoardCheck = 0
	}
	h.lastTick, t.proposed = t.now, t.proposed || h.member == nil && h.pending() > 0
	for _, k := range h.wheel.Advance(t.now, nil) {
		k.fired.Store(true)
		t.schedule(k)
	}
	if h.member != nil {
		h.member.tickReports(t)
		h.member.tickJam(t)
	} else {
		h.window.writeUpTo(t, t.now.Add(-writeAfter))
		h.beat.tick(t)
	}
	if h.keeper.aged.Swap(false) {
		h.reviewDeadlines()
	}
	h.sweeper.tick(t)
	h.reconsiderer.tick(t)
	h.checkHoarders(t)
	h.connMemory.shed(t)
	h.drops.tick(t)
	h.tickLedger(t)
	h.tickSys(t)
}

// isTimeAgain reports whether a period has passed since last, and if so starts the next.
// A node that joins a cluster may have its time set back.
func (t *Turn) isTimeAgain(last *clock.Time, period time.Duration) bool {
	if t.now < last.Add(period) && t.now > last.Add(-period) {
		return false
	}
	*last = t.now
	return true
}

// Accept starts the conversation on a new connection.
func (h *Hub) Accept(t *Turn, transport Transport, peer auth.Peer) *Conn {
	c := newConn(h, transport, peer.Remote, t.now)
	if c.internal = peer.Internal; !c.internal {
		c.login = &login{peer: peer}
	}
	h.admit(t, c)
	return c
}

func (h *Hub) admit(t *Turn, c *Conn) {
	h.mu.Lock()
	h.accepted++
	if c.serial = h.accepted; h.stopping {
		c.kicked.Store(errShutdown)
	} else {
		h.open.Add(1)
		h.conns[c] = struct{}{}
	}
	h.mu.Unlock()
	t.schedule(&c.task)
}

func (h *Hub) forget(c *Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, ok := h.conns[c]; ok {
		delete(h.conns, c)
		h.open.Done()
	}
}

var errShutdown = packet.Errorf(packet.ServerShuttingDown, "the broker is stopping")

// Shutdown ends every connection, and those accepted later. It returns a function
// that waits until their last records are committed.
func (h *Hub) Shutdown(t *Turn) (wait func()) {
	h.mu.Lock()
	h.stopping = true
	h.mu.Unlock()
	h.reconsiderer.cancel()
	h.writeLedger(t)
	if h.member == nil {
		h.beat.farewell(t)
	}
	for _, c := range h.connections() {
		c.kick(t, errShutdown)
	}
	return h.open.Wait
}
