// Package relay is the floor under a broker's cost: it makes the reads and writes
// that a scenario of the benchmark needs, and does next to nothing else.
//
// One thread reads each ready socket once, copies every PUBLISH to its subscribers'
// buffers, and then writes once to each socket that has output. A publisher's route
// is resolved once. It speaks MQTT at QoS 0 and 1, and is no broker: it stores nothing,
// resends nothing, has no limits, and delivers in the publisher's QoS and version.
package relay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// command is the first argument of a program that is to be a relay.
const command = "relay"

// Recipe runs this program again as a relay, which ends only when it is killed. The
// program must call [Become] first.
func Recipe(_, address string) ([]string, error) {
	self, err := os.Executable()
	return []string{self, command, address}, err
}

// Become returns at once, unless this program was started by [Recipe].
func Become() {
	if len(os.Args) == 3 && os.Args[1] == command {
		fmt.Fprintln(os.Stderr, "relay:", serve(os.Args[2]))
		os.Exit(1)
	}
}

// conn is a client's socket.
type conn struct {
	fd      int
	partial []byte // the start of a packet
	out     []byte
	written int  // of out
	pending bool // it is listed for a write, or waits for room
	version packet.Version
	session *session

	// The route of its last PUBLISH, which holds for one epoch.
	topic   []byte
	targets []*session
	epoch   int
}

type session struct {
	id         string
	persistent bool
	filters    []string
	conn       *conn  // nil while it is away
	held       []byte // what came meanwhile
	serial     uint16
}

// relay is all the state but the sockets.
type relay struct {
	sessions         map[string]*session
	exact, wildcards map[string][]*session
	epoch            int     // counts changes to those two
	pending          []*conn // those with output
}

func newRelay() *relay {
	return &relay{sessions: map[string]*session{}, exact: map[string][]*session{}, wildcards: map[string][]*session{}}
}

var errUnsupported = errors.New("a packet that no scenario sends")

// receive handles what one read returned. After an error, c must be closed.
func (r *relay) receive(c *conn, data []byte) error {
	if len(c.partial) > 0 {
		c.partial = append(c.partial, data...)
		data = c.partial
	}
	for {
		h, err := packet.ParseHeader(data)
		if h.Size == 0 || h.Size > len(data) {
			c.partial = append(c.partial[:0], data...)
			return err
		}
		switch whole := data[:h.Size]; {
		case c.session == nil:
			err = r.connect(c, h, whole[h.Len:])
		case h.Type == packet.PUBLISH:
			err = r.publish(c, h, whole)
		case h.Type == packet.PUBACK:
		case h.Type == packet.SUBSCRIBE:
			err = r.subscribe(c, h, whole[h.Len:])
		case h.Type == packet.PINGREQ:
			r.send(c, &packet.Ping{Type: packet.PINGRESP})
		default: // DISCONNECT too
			err = errUnsupported
		}
		if err != nil {
			return err
		}
		data = data[h.Size:]
	}
}

func (r *relay) publish(c *conn, h packet.Header, whole []byte) error {
	qos, body := h.Flags>>1&3, whole[h.Len:]
	if len(body) < 2 {
		return errUnsupported
	}
	idAt := h.Len + 2 + int(binary.BigEndian.Uint16(body))
	if qos > 1 || idAt+2*int(qos) > len(whole) {
		return errUnsupported
	}
	if name := whole[h.Len+2 : idAt]; c.epoch != r.epoch || !bytes.Equal(name, c.topic) {
		r.route(c, name)
	}
	for _, s := range c.targets {
		out := &s.held
		if s.conn != nil {
			out = r.output(s.conn)
		}
		*out = append(*out, whole...)
		if qos == 1 {
			s.serial = s.serial%0xFFFF + 1
			binary.BigEndian.PutUint16((*out)[len(*out)-len(whole)+idAt:], s.serial)
		}
	}
	if qos == 1 {
		out := r.output(c)
		*out = append(*out, byte(packet.PUBACK)<<4, 2, whole[idAt], whole[idAt+1])
	}
	return nil
}

func (r *relay) route(c *conn, name []byte) {
	c.topic, c.epoch = append(c.topic[:0], name...), r.epoch
	c.targets = append(c.targets[:0], r.exact[string(name)]...)
	for filter, sessions := range r.wildcards {
		if topic.Match(filter, string(name)) {
			c.targets = append(c.targets, sessions...)
		}
	}
}

// output returns the buffer of c, which will be written at the end of the turn.
func (r *relay) output(c *conn) *[]byte {
	if !c.pending {
		c.pending, r.pending = true, append(r.pending, c)
	}
	return &c.out
}

func (r *relay) send(c *conn, p packet.Packet) {
	out := r.output(c)
	*out = p.Append(*out, c.version)
}

func (r *relay) connect(c *conn, h packet.Header, body []byte) error {
	var p packet.Connect
	c.version = packet.ConnectVersion(body)
	if h.Type != packet.CONNECT || p.Decode(h, body, c.version) != nil {
		return errUnsupported
	}
	s, resumed := r.sessions[p.ClientID]
	if resumed && p.CleanStart {
		r.end(s)
		resumed = false
	}
	if !resumed {
		s = &session{id: p.ClientID, persistent: !p.CleanStart}
		r.sessions[s.id] = s
	}
	r.send(c, &packet.Connack{SessionPresent: resumed})
	c.session, c.out = s, append(c.out, s.held...)
	s.conn, s.held = c, nil
	return nil
}

func (r *relay) subscribe(c *conn, h packet.Header, body []byte) error {
	var p packet.Subscribe
	if err := p.Decode(h, body, c.version); err != nil {
		return err
	}
	ack := packet.Suback{Type: packet.SUBACK, ID: p.ID}
	for _, sub := range p.Subscriptions {
		table := r.table(sub.Filter)
		table[sub.Filter] = append(table[sub.Filter], c.session)
		c.session.filters = append(c.session.filters, sub.Filter)
		ack.Codes = append(ack.Codes, min(packet.Code(sub.Options), 1))
	}
	r.epoch++
	r.send(c, &ack)
	return nil
}

func (r *relay) table(filter string) map[string][]*session {
	if strings.ContainsAny(filter, "+#") {
		return r.wildcards
	}
	return r.exact
}

// leave is told of each connection that ends.
func (r *relay) leave(c *conn) {
	if s := c.session; s != nil && s.conn == c {
		if s.conn = nil; !s.persistent {
			r.end(s)
		}
	}
}

func (r *relay) end(s *session) {
	for _, filter := range s.filters {
		table := r.table(filter)
		table[filter] = slices.DeleteFunc(table[filter], func(other *session) bool { return other == s })
	}
	s.conn = nil
	delete(r.sessions, s.id)
	r.epoch++
}
