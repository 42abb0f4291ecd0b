package session

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/few"
	"github.com/holdfast-mqtt/holdfast/internal/invariant"
	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
)

// Transport is the stream under a [Conn]. Its methods may be called from any
// goroutine. They must not block, or call the Conn before they return.
type Transport interface {
	// Send copies as much of p as it can. If that is not all, the transport calls
	// [Conn.Writable] once it can take more. A broken stream takes everything.
	Send(p []byte) (n int)
	// Pause stops or resumes reading. One more Receive may follow a stop.
	Pause(paused bool)
	// Close ends the stream after what Send took. It is the last call.
	Close()
}

type phase byte

const (
	greeting phase = iota // before CONNECT
	relaying              // another node serves it
	claiming              // in line for the client id
	opening               // the session is being committed
	serving               // after CONNACK
	closing               // the last records are being committed
	closed
)

// Conn is the broker's side of one connection. It is safe for concurrent use,
// though bytes must be received in order.
type Conn struct {
	hub    *Hub
	remote string
	serial uint64 // in the order that they came
	task   task
	out    outbox

	// What others leave for the connection's next run.
	kicked  atomic.Pointer[packet.Error]
	granted atomic.Bool  // it has its client id
	fresh   atomic.Bool  // its stored session may have deliveries
	passing atomic.Bool  // a misdealt message holds up its deliveries
	outcome atomic.Int32 // of the proposal being committed

	stall stallWatch

	// bound is stored, for those that do not hold mu.
	bound atomic.Pointer[shard.Session]

	cleanStart bool // fixed before the client id is claimed

	mu    sync.Mutex
	phase phase
	heard clock.Time // when bytes last came
	armed clock.Time // when the timer will fire
	in    input
	held  heldPublishes
	log   proposals
	why   *packet.Error // the connection is ending; nil if the client chose to

	identity
	meter *meter // nil if its rate has no limit

	since int64         // when it connected, in Unix milliseconds
	drops shard.History // of a clean session

	drafted int // its part of the hub's count

	// From CONNECT.
	version     packet.Version
	hello       *hello // until CONNACK
	keepAlive   uint16
	expiry      uint32
	willDelay   uint32
	hasWill     bool
	bridge      bool
	wantReasons bool
	counted     bool // among the hub's connected
	acked       bool // CONNACK has been sent

	client *client
	self   *subscriber    // where its unshared routes lead
	stored *shard.Session // nil for a clean session that is in no group
	unsent shard.Serial   // the first stored delivery that it has not sent

	fetching *fetch
	fetchAt  clock.Time // when to try again, if memory was short

	subs    few.Map[cleanSub] // those that are not stored
	filters filterTally       // of those and the stored
	aliases map[uint16][]byte
	replay  *replay // nil unless retained messages are owed
	window  windowGrant

	// Its part of the node's connectionMemory, beside the outbox's.
	idleBytes, aliasBytes int64
	inputCharge           bufferCharge

	// awaiting holds the QoS 2 packet ids that await PUBREL. Those that came on
	// this connection are true, and awaitingHere counts them.
	awaiting     map[uint16]bool
	awaitingHere int
	mostAwaiting int // whose memory the map keeps

	retryAt clock.Time // when to look again at what it waits for from another node
	clustered
}

// clustered is the part of a connection that only a cluster uses.
type clustered struct {
	tenure Tenure
	relay  *relay // while it is relaying
	guest  *guest // for a clean session

	cleanID shard.ID                   // of a session that is not stored
	routed  atomic.Pointer[subscriber] // and its self

	relayed  bool   // it comes from another node
	seatName string // and is the link to this seat

	seats    []*seat
	adopting int  // loans on their way to its own queue
	ownTurn  bool // its own queue comes before the next loan
}

func newConn(h *Hub, transport Transport, remote string, now clock.Time) *Conn {
	c := &Conn{hub: h, remote: remote, heard: now, armed: clock.Never, fetchAt: clock.Never, retryAt: clock.Never}
	c.out.transport, c.out.maxPacket = transport, packet.MaxSize
	c.until = clock.Never
	c.task.init(c)
	return c
}

// Receive takes bytes that the peer sent, borrowing them.
func (c *Conn) Receive(t *Turn, data []byte) {
	t.counts[bytesReceived] += uint64(len(data))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase >= closing {
		return
	}
	if c.phase != greeting { // a CONNECT that trickles in gets no more time
		c.heard = t.now
	}
	switch {
	case len(c.in.buf) > 0:
		c.in.keep(data)
	case c.phase == relaying && c.relay.connect == nil:
		c.in.keep(data[c.relay.link.write(data):])
	default:
		c.in.keep(data[c.consume(t, data):])
	}
	c.advance(t)
}

// Hangup says that the peer will send no more.
func (c *Conn) Hangup(t *Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.ended = true
	c.advance(t)
}

// Leaving says that the peer has closed its side, behind bytes that are unread
// because the connection is paused. If those wait for a full queue, it ends now.
func (c *Conn) Leaving(t *Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.leaving = true
	c.advance(t)
}

// Writable says that the transport can take more.
func (c *Conn) Writable(t *Turn) {
	c.out.unblock(t)
	t.schedule(&c.task)
}

// kick ends the connection from outside.
func (c *Conn) kick(t *Turn, why *packet.Error) {
	c.kicked.CompareAndSwap(nil, why)
	t.schedule(&c.task)
}

func (c *Conn) run(t *Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.collect(t)
	if c.task.fired.Load() {
		c.task.fired.Store(false)
		c.armed = clock.Never
		c.checkDeadlines(t)
	}
	c.advance(t)
}

// advance does all that the connection can do without waiting.
func (c *Conn) advance(t *Turn) {
	for again := true; again && c.phase != closed; {
		if c.phase == relaying {
			if c.pumpRelay(t); c.phase == relaying {
				break
			}
		}
		if c.phase == claiming && c.granted.Load() {
			c.attach(t)
		}
		// A connection that has its id is answered before it is ended.
		if why := c.kicked.Load(); why == errMoved || why == errNotYours || why != nil && c.phase != claiming && c.phase != opening {
			c.close(why)
		}
		if c.replay != nil && c.phase == serving && c.in.stalled { // or a run of SUBSCRIBEs would leave it no turn
			c.deliver(t)
			c.replay.advance(t)
		}
		c.routeHeld(t)
		c.consumeKept(t)
		if c.phase == greeting && c.login.pending() {
			c.awaitVerdict(t)
		}
		if c.in.ended && c.drained() || c.in.leaving && c.in.stalled && c.held.blockedAt != 0 {
			c.close(errHangup)
		}
		if c.hub.member != nil {
			c.tendCluster(t)
		}
		switch c.phase {
		case serving:
			c.deliver(t)
			if c.replay != nil {
				c.replay.advance(t)
			}
			c.adjustWindow()
			if len(c.seats) > 0 {
				c.passLoans(t)
				c.deliver(t)
			}
		case closing:
			c.depart(t)
		}
		again = c.submit(t) || c.held.unseen() && !c.log.full() || c.phase == relaying
	}
	for _, s := range c.seats {
		s.flush()
	}
	c.countDraft()
	c.countInput(t)
	if c.phase != closed {
		c.pace(t)
		if due := c.deadline(t.now); due < c.armed {
			c.armed = due
			c.hub.wheel.Set(&c.task.timer, due)
		}
	}
	if invariant.Enabled {
		c.checkInvariants()
	}
}

// tendCluster sees to what the connection has asked of other nodes.
func (c *Conn) tendCluster(t *Turn) {
	done := false
	switch {
	case c.phase == opening && c.guest != nil:
		done = c.pursueClaim(t)
	case c.phase == serving:
		c.tendSeats(t)
		done = c.log.elsewhere && c.seatsAgreed()
	}
	if done && c.log.elsewhere {
		c.log.elsewhere = false
		c.after(c.log.then)
	}
}

// deadline returns when the connection must next look at the time. The timer is
// set only when that moves closer, so traffic does not touch the wheel.
func (c *Conn) deadline(now clock.Time) clock.Time {
	due := min(c.silenceDeadline(), c.in.deadline(c.hub), c.held.deadline(), c.fetchAt, c.retryAt, c.until)
	if slow := c.log.since.Add(slowCommit); c.in.stalled && c.log.full() && now <= slow {
		return min(due, slow)
	}
	return due
}

func (c *Conn) silenceDeadline() clock.Time {
	excused := clock.Time(c.hub.excusedUntil.Load())
	switch {
	case c.phase == greeting:
		return max(c.heard.Add(c.hub.Limits.ConnectTimeout), excused)
	case c.phase != serving, c.keepAlive == 0, c.held.slowed, c.in.paused && !c.in.clogged:
		return clock.Never
	}
	return max(c.heard+clock.Time(c.keepAlive)*1500, excused) // [MQTT-3.1.2-22]
}

var (
	errNoConnect = packet.Errorf(packet.UnspecifiedError, "no CONNECT within limits.connect_timeout")
	errKeepAlive = packet.Errorf(packet.KeepAliveTimeout, "nothing received for one and a half keep-alive periods")
)

func (c *Conn) checkDeadlines(t *Turn) {
	if t.now > c.until {
		c.until = clock.Never
		c.kicked.CompareAndSwap(nil, errTokenExpired)
	}
	switch {
	case t.now <= c.silenceDeadline():
		c.checkPartial(t)
		c.checkSelfBlock(t)
	case c.phase == greeting && c.login.pending():
		c.close(errLoginTimeout)
	case c.phase == greeting:
		c.close(errNoConnect)
	default:
		c.close(errKeepAlive)
	}
}
