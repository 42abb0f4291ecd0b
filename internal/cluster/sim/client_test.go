package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// client does as MQTT says: it reconnects, resends, and takes a QoS 2 message once.
type client struct {
	w           *world
	id          string
	version     packet.Version
	refuses     bool   // every message, which must be of QoS 1
	qos         byte   // of its subscriptions
	window      uint32 // its Receive Maximum
	persistent  bool
	hasWill     bool
	retainsWill bool
	home        *machine // nil for any
	user        string

	// declines, unless nil, is shown each new message, and reports whether it has dealt with
	// it in some other way than by taking it.
	declines func(*message, *packet.Publish) bool
	// lag, unless nil, says how long it takes over a PUBACK.
	lag func() time.Duration
	// excused, unless nil, reports whether the settings let a message miss the client.
	excused      func(*message) bool
	unordered    bool // the settings let its messages overtake each other
	mayBeRefused bool // and what it publishes

	conn    *connection // nil between two
	session *session    // nil until a CONNACK, and after its end
	asleep  bool        // it does not reconnect
	fresh   bool        // its next CONNECT has Clean Start, even if it is persistent
	// A clean start that was not answered may yet end a session, so there is no
	// telling what it would then be owed.
	staysClean bool
	// gaveUp says that it has left a CONNECT unanswered, which may yet take over a later one.
	gaveUp  bool
	dialled int
	ghosts  []*connection // that it has walked away from, and not closed
}

// connection is the client's end of a socket.
type connection struct {
	*client
	name   string
	socket *socket
	in     []byte
	will   *message

	dialledAt time.Duration
	sent      map[*message]*packet.Publish // how each was last delivered on it

	cleanStart, accepted, closed bool
}

// flight is a message that a client has published, until the last reply.
type flight struct {
	*message
	id       uint16
	released bool
}

// expiry is the seconds that sessions and messages last. No run takes so long, but wall
// clocks differ by more.
const expiry = 3600

// probeID is the packet id of a PUBLISH that must not be acknowledged.
const probeID = 0xFFFF

func (w *world) newClient(id string, persistent bool) *client {
	c := &client{w: w, id: id, version: packet.V5, qos: 2, window: 16, persistent: persistent}
	w.clients = append(w.clients, c)
	return c
}

func (c *client) online() bool { return c.conn != nil && c.conn.accepted }

// idle reports whether all that the client has sent has been answered.
func (c *client) idle() bool {
	return c.online() && len(c.session.flights) == 0 && c.session.change == nil
}

func (c *client) connect() {
	w := c.w
	if c.conn != nil || c.asleep {
		return
	}
	m := c.home
	if m == nil {
		m = pick(w, w.machines...)
	}
	c.dialled++
	k := &connection{client: c, name: fmt.Sprintf("%s.%d", c.id, c.dialled), cleanStart: c.fresh || !c.persistent, dialledAt: w.now + w.skipped}
	c.conn, k.socket = k, m.dial(k.name, k.receive, k.hungUp)
	p := &packet.Connect{Version: c.version, ClientID: c.id, CleanStart: k.cleanStart, Props: packet.Props(nil).AddInt(packet.ReceiveMaximum, c.window)}
	if c.user != "" {
		p.Username = []byte(c.user)
	}
	if c.persistent {
		p.Props = p.Props.AddInt(packet.SessionExpiry, expiry)
	}
	if c.hasWill {
		k.will = w.newMessage(nil, "will/"+c.id, 2, 0)
		k.will.of = k
		p.Will = &packet.Will{QoS: 2, Topic: []byte(k.will.topic), Payload: k.will.payload(), Retain: c.retainsWill}
		if c.retainsWill {
			w.retains[k.will.topic] = append(w.retains[k.will.topic], k.will)
		}
	}
	if k.cleanStart {
		c.endSession()
	}
	w.trace(k.name, "dials %s: clean start %t, persistent %t, will %v", m, k.cleanStart, c.persistent, k.will)
	k.send(p)
	w.after(w.lease+w.upTo(w.lease), func() {
		if c.conn == k && !k.accepted && !w.healed && c.home == nil {
			c.hangUp()
		}
	})
}

func (k *connection) send(p packet.Packet) {
	k.tracePacket("->", p)
	k.socket.write(p.Append(nil, k.version))
}

// hangUp closes the connection without a word, and disconnect with one.
func (c *client) hangUp() {
	c.w.trace(c.conn.name, "hangs up")
	c.conn.socket.end()
	c.conn.closed = true
	c.leave()
}

func (c *client) disconnect() {
	c.conn.will = nil // which may be published or not, as the DISCONNECT may be lost
	c.conn.send(&packet.Disconnect{})
	c.hangUp()
}

// walkAway leaves the connection open, for the next to take over.
func (c *client) walkAway() {
	c.w.trace(c.conn.name, "is left open")
	c.ghosts = append(c.ghosts, c.conn)
	c.leave()
}

func (c *client) leave() {
	k := c.conn
	c.gaveUp = c.gaveUp || !k.accepted
	if k.accepted && k.will != nil {
		k.will.acked = c.w.stamp()
	}
	if k.cleanStart && !k.accepted && (k.socket.conn != nil || !k.socket.closed) {
		c.persistent, c.fresh, c.staysClean = false, false, true
	}
	if c.conn = nil; !c.persistent {
		c.endSession()
	}
	c.w.after(c.w.upTo(pick(c.w, time.Millisecond, c.w.tick(), 4*c.w.tick())), c.connect)
}

func (k *connection) hungUp() {
	if !k.closed {
		k.w.trace(k.name, "is closed")
	}
	k.ghosts = slices.DeleteFunc(k.ghosts, func(g *connection) bool { return g == k })
	if k.closed = true; k.conn == k {
		k.leave()
	}
}

// probe checks that a connection which the cluster has given up is no longer served.
func (k *connection) probe() {
	if k.accepted && !k.closed {
		k.send(&packet.Publish{QoS: 1, ID: probeID, Topic: []byte("probe")})
	}
}

func (c *client) publish(topic string, qos byte, retain bool, size int) *message {
	s := c.session
	f := &flight{message: c.w.newMessage(s, topic, qos, size)}
	if f.retain = retain; retain {
		c.w.retains[topic] = append(c.w.retains[topic], f.message)
	}
	if qos > 0 {
		// The lowest that is free, so that a node which remembers one too long is found out.
		for f.id = 1; slices.ContainsFunc(s.flights, func(o *flight) bool { return o.id == f.id }); {
			f.id++
		}
		s.flights = append(s.flights, f)
	}
	c.conn.sendFlight(f, false)
	return f.message
}

func (k *connection) sendFlight(f *flight, dup bool) {
	if f.released {
		k.send(&packet.Ack{Type: packet.PUBREL, ID: f.id})
	} else {
		if dup {
			f.resent++
		}
		k.send(&packet.Publish{
			Dup: dup, QoS: f.qos, Retain: f.retain, ID: f.id, Topic: []byte(f.topic), Payload: f.payload(),
			Props: packet.Props(nil).AddInt(packet.MessageExpiry, expiry),
		})
	}
}

// change is a SUBSCRIBE or an UNSUBSCRIBE. A session has one under way at most.
type change struct {
	filter    string
	subscribe bool
}

const changeID = 0xFFFE

func (c *client) subscribe(filter string) {
	c.session.asking(filter, c.w.stamp())
	c.session.change = &change{filter, true}
	c.conn.sendChange()
}

func (c *client) unsubscribe(filter string) {
	c.session.subscription(filter).until = c.w.stamp()
	c.session.change = &change{filter, false}
	c.conn.sendChange()
}

func (k *connection) sendChange() {
	if c := k.session.change; c.subscribe {
		k.send(&packet.Subscribe{ID: changeID, Subscriptions: []packet.Subscription{{Filter: c.filter, Options: packet.Options(k.qos)}}})
	} else {
		k.send(&packet.Unsubscribe{ID: changeID, Filters: []string{c.filter}})
	}
}
