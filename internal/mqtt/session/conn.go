package session

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

type phase byte

const (
	greeting  phase = iota // before CONNECT
	attaching              // in line for the client id
	opening                // the session is being synced
	serving                // after CONNACK
	closing                // the last records are being committed
	closed
)

// Conn is the broker's side of one connection. It is safe for concurrent use,
// though bytes must be received in order.
//
// There may be millions, most of them idle. What few have, or have only for a moment, is behind a pointer.
type Conn struct {
	server *Server
	number uint64 // in the order that they came
	task   turn.Task
	out    writer.Writer
	kicked atomic.Pointer[packet.Error]

	mu    sync.Mutex
	heard clock.Time    // when bytes last came
	armed clock.Time    // when the timer will fire
	why   *packet.Error // the connection is ending; nil if the client chose to

	identity
	terms
	hello  *hello  // from CONNECT until CONNACK
	ticket *ticket // nil unless it is in a line

	attachment Attachment           // nil before CONNECT
	self       *delivery.Subscriber // where its own routes lead; nil before CONNACK

	in        input
	publisher publisher
	journal   Journal
	subs      subscriptions
	replay    *replay // nil unless retained messages are owed
	footprint footprint
	rare      *rarities // nil until it has any
}

// terms are what a client has said of itself and its session, and how far it has come.
type terms struct {
	since       int64 // when it connected, in Unix milliseconds
	expiry      uint32
	willDelay   uint32
	phase       phase
	durable     bool // its session can outlive it
	hasWill     bool
	bridge      bool
	wantReasons bool
	early       bool // its CONNECT waits for the node
	counted     bool // among the server's connected
}

// rarities are what few connections have.
type rarities struct {
	begun   []uint16      // QoS 2 deliveries of an earlier connection that have had no answer on this one
	drops   shard.History // of a clean session
	gaveUp  string        // the reason in its DISCONNECT, if that was an error
	waiters []delivery.Outcome
}

// rarities returns a copy of the connection's.
func (c *Conn) rarities() rarities {
	if c.rare == nil {
		return rarities{}
	}
	return *c.rare
}

// editRarities returns them, to be changed.
func (c *Conn) editRarities() *rarities {
	if c.rare == nil {
		c.rare = new(rarities)
	}
	return c.rare
}

func newConn(s *Server, transport writer.Transport, peer auth.Peer, now clock.Time) *Conn {
	c := &Conn{server: s, heard: now, armed: clock.Never}
	c.peer.Remote, c.peer.Internal = peer.Remote, peer.Internal
	c.until = clock.Never
	if !peer.Internal {
		c.login = &login{peer: peer}
	}
	c.task.Init(c)
	c.out.Init(&s.router.Writers, c, transport)
	c.journal.conn = c
	c.publisher.conn = c
	return c
}

// Task returns what has the connection run.
func (c *Conn) Task() *turn.Task { return &c.task }

// Writer returns its sending half.
func (c *Conn) Writer() *writer.Writer { return &c.out }

// Journal returns its place in the log, for its attachment.
func (c *Conn) Journal() *Journal { return &c.journal }

// Receive takes bytes that the peer sent, borrowing them.
func (c *Conn) Receive(t *turn.Turn, data []byte) {
	t.Counts.Add(tally.BytesReceived, len(data))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase >= closing {
		return
	}
	if c.phase != greeting { // a CONNECT that trickles in gets no more time
		c.heard = t.Now
	}
	data = c.completeKept(t, data)
	if len(c.in.buf) == 0 {
		data = data[c.consume(t, data):]
	}
	c.in.keep(data)
	c.advance(t)
}

// AmidLargePacket reports whether the connection has room for a large packet, and awaits the rest of it.
func (c *Conn) AmidLargePacket() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.in.reserved() > 0
}

// Hangup says that the peer will send no more.
func (c *Conn) Hangup(t *turn.Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.ended = true
	c.advance(t)
}

// Leaving says that the peer has closed its side, behind bytes that are unread
// because the connection is paused. If those wait for a full queue, it ends now.
func (c *Conn) Leaving(t *turn.Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.leaving = true
	c.advance(t)
}

// Writable says that the transport can take more.
func (c *Conn) Writable(t *turn.Turn) {
	c.out.Writable(t)
	t.Schedule(&c.task)
}

// Kick ends the connection from any goroutine, and reports whether nothing had before.
// One that is in line for its client id is answered first.
func (c *Conn) Kick(t *turn.Turn, why *packet.Error) bool {
	first := c.kicked.CompareAndSwap(nil, why)
	t.Schedule(&c.task)
	return first
}

// Shed ends one connection as [Server.Shutdown] ends them all, so its client is told that the
// server is shutting down, and nothing that is in flight is blamed.
func (c *Conn) Shed(t *turn.Turn) { c.Kick(t, ErrShutdown) }

// Kicked returns the reason that was given to Kick, or nil.
func (c *Conn) Kicked() *packet.Error { return c.kicked.Load() }

// End kicks the connection, and waits until it has ended.
func (c *Conn) End(ctx context.Context, why *packet.Error) error {
	done := delivery.NewOutcome()
	c.server.router.Scheduler.Do(func(t *turn.Turn) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.phase == closed {
			done <- nil
			return
		}
		rare := c.editRarities()
		rare.waiters = append(rare.waiters, done)
		c.Kick(t, why)
	})
	return done.Wait(ctx)
}

// promptAnswer is how long a CONNECT is pursued for a client that has closed.
const promptAnswer = 250 * time.Millisecond

// HasLeft reports whether the client has closed, and a while has passed. If its CONNECT went on
// later than that, it could take over the client's next connection. The connection is locked.
func (c *Conn) HasLeft(now clock.Time) bool {
	return (c.in.ended || c.in.leaving) && now > c.heard.Add(promptAnswer)
}

// Run implements [turn.Runner].
func (c *Conn) Run(t *turn.Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if why := c.journal.collect(t); why != nil {
		c.publisher.abandon(t)
		c.close(t, why)
	}
	if c.heard > t.Now.Add(standstill) { // the node's time has been set back
		c.heard, c.armed = t.Now, clock.Never
	}
	if c.task.TakeFired() {
		c.armed = clock.Never
		c.checkDeadlines(t)
	}
	c.advance(t)
}

// advance does all that the connection can do without waiting.
func (c *Conn) advance(t *turn.Turn) {
	for again := true; again && c.phase != closed; {
		again = c.step(t)
	}
	c.recount(t)
	if c.phase != closed {
		c.pace(t)
		if due := c.deadline(t.Now); due < c.armed {
			c.armed = due
			c.server.router.Scheduler.WakeAt(&c.task, due)
		}
	}
	if invariant.Enabled {
		c.checkInvariants()
	}
}

// step reports whether there may be more to do at once.
func (c *Conn) step(t *turn.Turn) (again bool) {
	c.tendTicket(t)
	if c.attachment != nil {
		c.attachment.Tend(t)
	}
	if c.phase == attaching {
		c.awaitSession(t)
	}
	if why := c.kicked.Load(); why == ErrCutOff || why != nil && c.phase != attaching && c.phase != opening {
		c.close(t, why)
	}
	c.journal.poll(t)
	if c.replay != nil && c.phase == serving && c.in.stalled { // or a run of SUBSCRIBEs would leave it no turn
		c.attachment.Deliver(t)
		c.replay.advance(t)
	}
	c.publisher.routeHeld(t)
	c.consumeKept(t)
	gaveUpWaiting := c.phase == greeting && (c.login.pending() || c.early || c.ticket.waits()) && c.HasLeft(t.Now)
	if gaveUpWaiting || c.in.ended && c.drained() || c.in.leaving && c.in.stalled && c.publisher.blocked() {
		c.close(t, registry.ErrLeft)
	}
	switch c.phase {
	case serving:
		c.attachment.Deliver(t)
		if c.replay != nil {
			c.replay.advance(t)
		}
	case closing:
		c.depart(t)
	}
	return c.journal.submit(t) || c.publisher.hasUnseen() && !c.journal.Full()
}

// deadline returns when the connection must next look at the time. The timer is
// set only when that moves closer, so traffic does not touch the wheel.
func (c *Conn) deadline(now clock.Time) clock.Time {
	due := min(c.silenceDeadline(), c.in.deadline(c.server.limits), c.publisher.deadline(), c.ticket.deadline(now), c.until)
	if c.attachment != nil {
		due = min(due, c.attachment.Deadline())
	}
	if c.replay != nil && c.phase == serving {
		due = min(due, c.replay.retryAt)
	}
	if c.phase == greeting && (c.in.ended || c.in.leaving) && !c.HasLeft(now) {
		due = min(due, c.heard.Add(promptAnswer))
	}
	if c.phase == greeting && c.early {
		due = min(due, c.readyDeadline())
	}
	if slow := c.journal.since.Add(slowCommit); c.in.stalled && c.journal.Full() && now <= slow {
		return min(due, slow)
	}
	return due
}

func (c *Conn) silenceDeadline() clock.Time {
	excused := clock.Time(c.server.excusedUntil.Load())
	switch {
	case c.watchesForHangup(): // it is kept for as long as its line moves
		return max(c.ticket.waitsSince(c.heard).Add(c.server.limits.ConnectTimeout), excused)
	case c.phase == greeting:
		return max(c.heard.Add(c.server.limits.ConnectTimeout), excused)
	case c.phase != serving, c.peer.KeepAlive == 0, c.publisher.isSlowed(), c.in.paused && !c.in.clogged:
		return clock.Never
	}
	return max(c.heard+clock.Time(c.peer.KeepAlive)*1500, excused) // [MQTT-3.1.2-22]
}

var (
	errNoConnect  = packet.Errorf(packet.UnspecifiedError, "no CONNECT within limits.connect_timeout")
	errLineStands = packet.Errorf(packet.ServerUnavailable, "no client of its shard could be connected within limits.connect_timeout")
	errLineLong   = packet.Errorf(packet.ServerUnavailable, "it had sent too much to wait in line for longer than limits.connect_timeout")
	errKeepAlive  = packet.Errorf(packet.KeepAliveTimeout, "nothing received for one and a half keep-alive periods")
)

func (c *Conn) checkDeadlines(t *turn.Turn) {
	if t.Now > c.until {
		c.until = clock.Never
		c.kicked.CompareAndSwap(nil, errTokenExpired)
	}
	switch {
	case t.Now <= c.silenceDeadline():
		if c.in.hogs(&c.server.input, c.server.limits, t.Now) {
			c.close(t, errPartial)
		}
		if c.in.paused && c.publisher.blocksItself(t.Now) {
			c.close(t, errSelfBlock)
		}
	case c.phase == greeting && c.login.pending():
		c.close(t, errLoginTimeout)
	case c.watchesForHangup():
		c.close(t, errLineStands)
	case c.phase == greeting && c.ticket != nil:
		c.close(t, errLineLong)
	case c.phase == greeting:
		c.close(t, errNoConnect)
	default:
		c.close(t, errKeepAlive)
	}
}

// checkInvariants follows each run of a connection, which is locked. Of what connections
// share, it has only what holds while other goroutines take turns.
func (c *Conn) checkInvariants() {
	c.publisher.checkInvariants()
	if c.phase == serving && c.self == nil {
		invariant.Fail("the connection from %s is served before its CONNACK", c.peer.Remote)
	}
	if c.journal.next != nil && c.journal.committing == nil && c.phase < closing {
		invariant.Fail("the connection from %s has a draft, and no commit whose end would submit it", c.peer.Remote)
	}
	c.out.CheckInvariants()
	s := c.server
	invariant.Ascending("0 <= clients connected", 0, s.connected.Load())
	invariant.Ascending("0 <= bytes held", 0, s.input.held.Load())
	invariant.Ascending("0 <= bytes half read", 0, s.input.used.Load())
	invariant.Ascending("0 <= bytes drafted", 0, s.router.Room.Drafted.Load())
	invariant.Ascending("0 <= memory of queues", 0, s.router.Memory.Used())
	for kind := range s.router.Quotas {
		invariant.Ascending("0 <= bytes promised of a quota", 0, s.router.Quotas[kind].Counted())
	}
}
