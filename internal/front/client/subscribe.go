package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// reconnectDelay is the pause before each attempt to reconnect.
const reconnectDelay = time.Second

// Subscription is what to ask for on each connection, and what to do with the
// messages.
type Subscription struct {
	Subscribe   packet.Subscribe   // without ID; not sent if it has no filters
	Unsubscribe packet.Unsubscribe // likewise
	// Once ends the run when the broker has answered both.
	Once bool
	// Handle gets one message at a time. An error ends the run and leaves the
	// message unacknowledged.
	Handle func(*packet.Publish) (Verdict, error)
	// Warn is told of trouble that the run survives.
	Warn func(error)
}

// Verdict is what a handler made of a message. The zero Verdict acknowledges
// it and carries on.
type Verdict struct {
	Leave         bool // do not acknowledge it; only with Stop
	Stop          bool // handle and acknowledge nothing after it
	ClearRetained bool // delete its topic's retained message
}

// Subscribe handles messages until the handler stops it, which returns nil, or
// ctx ends, which returns the cause. The first connection must succeed; a lost
// one is made again every second, for as long as the broker does not refuse it
// outright. A QoS 2 message is handled once, across reconnections too.
func Subscribe(ctx context.Context, opts Options, sub Subscription) error {
	s := subscriber{Subscription: sub, unreleased: map[uint16]bool{}, clearing: map[uint16]*packet.Publish{}}
	c, err := dial(ctx, opts)
	for err == nil {
		if err = s.serve(ctx, c); !errors.Is(err, errLost) {
			break
		}
		s.Warn(fmt.Errorf("%w; reconnecting", err))
		c, err = redial(ctx, opts)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

var errLost = errors.New("connection lost")

func redial(ctx context.Context, opts Options) (*conn, error) {
	for {
		select {
		case <-time.After(reconnectDelay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		c, err := dial(ctx, opts)
		if err == nil {
			return c, nil
		}
		if refused, ok := errors.AsType[refusedError](err); ok {
			switch refused.Code {
			case packet.ServerUnavailable, packet.ServerBusy, packet.QuotaExceeded, packet.ConnectionRateExceeded:
			default:
				return nil, err
			}
		}
	}
}

// Our packet ids: these two, then one for each retained message being cleared.
const (
	subscribeID = iota + 1
	unsubscribeID
	firstClearID
)

type subscriber struct {
	Subscription
	stopped    bool
	unreleased map[uint16]bool            // QoS 2 messages handled and not yet released
	clearing   map[uint16]*packet.Publish // empty retained messages in flight
	toClear    [][]byte                   // topics that wait for room in clearing

	// The rest lasts for one connection.
	conn       *conn
	unanswered int // SUBSCRIBE and UNSUBSCRIBE
	aliases    map[uint32][]byte
}

// serve runs one connection to its end.
func (s *subscriber) serve(ctx context.Context, c *conn) error {
	goodbye := packet.Success
	defer func() { c.close(goodbye) }()
	s.begin(c)

	var impatient <-chan time.Time
	for !s.stopped || s.unanswered+len(s.unreleased)+len(s.clearing) > 0 {
		if impatient == nil && s.stopped && len(s.clearing) == 0 {
			// The session keeps unfinished exchanges for its next connection.
			impatient = time.After(partingTimeout)
		}
		select {
		case in, ok := <-c.incoming:
			if !ok && impatient != nil {
				return nil
			}
			if !ok {
				return fmt.Errorf("%w: %w", errLost, c.err)
			}
			if err := s.receive(in); err != nil {
				return err
			}
		case <-impatient:
			return nil
		case <-ctx.Done():
			if impatient != nil {
				return nil
			}
			goodbye = packet.DisconnectWithWill
			return ctx.Err()
		}
	}
	return nil
}

func (s *subscriber) begin(c *conn) {
	s.conn, s.unanswered, s.aliases = c, 0, map[uint32][]byte{}
	if !c.connack.SessionPresent {
		clear(s.unreleased)
	}
	if len(s.Subscribe.Subscriptions) > 0 {
		s.Subscribe.ID = subscribeID
		c.queue(&s.Subscribe)
		s.unanswered++
	}
	if len(s.Unsubscribe.Filters) > 0 {
		s.Unsubscribe.ID = unsubscribeID
		c.queue(&s.Unsubscribe)
		s.unanswered++
	}
	for _, m := range s.clearing {
		s.toClear = append(s.toClear, m.Topic)
	}
	clear(s.clearing)
	s.clearRetained()
}

func (s *subscriber) receive(in packet.Packet) error {
	switch in := in.(type) {
	case *packet.Publish:
		return s.deliver(in)
	case *packet.Suback:
		s.unanswered--
		s.stopped = s.stopped || s.Once && s.unanswered == 0
		return s.checkAnswer(in)
	case *packet.Ack:
		if in.Type == packet.PUBREL {
			delete(s.unreleased, in.ID)
			s.conn.send(&packet.Ack{Type: packet.PUBCOMP, ID: in.ID})
		} else if m, ok := s.clearing[in.ID]; ok {
			if in.Code.Failed() {
				return fmt.Errorf("the broker refused to clear %q: %s", m.Topic, reason(in.Code, in.Props))
			}
			delete(s.clearing, in.ID)
			s.clearRetained()
		}
	}
	return nil
}

// checkAnswer fails if no subscription was granted, or if anything was refused
// and the answer is all that the caller wanted. Otherwise refusals are warnings.
func (s *subscriber) checkAnswer(ack *packet.Suback) error {
	verb, filters := "unsubscribe from", s.Unsubscribe.Filters
	if ack.Type == packet.SUBACK {
		verb, filters = "subscribe to", nil
		for _, sub := range s.Subscribe.Subscriptions {
			filters = append(filters, sub.Filter)
		}
		if len(ack.Codes) != len(filters) { // [MQTT-3.8.4-6]
			return fmt.Errorf("the broker answered %d filters with %d codes", len(filters), len(ack.Codes))
		}
	}
	refused := 0
	for i, code := range ack.Codes[:min(len(ack.Codes), len(filters))] {
		if !code.Failed() {
			continue
		}
		err := fmt.Errorf("the broker refused to %s %q: %s", verb, filters[i], reason(code, ack.Props))
		if refused++; s.Once || ack.Type == packet.SUBACK && refused == len(filters) {
			return err
		}
		s.Warn(err)
	}
	return nil
}

func (s *subscriber) deliver(m *packet.Publish) error {
	if alias := m.Props.Int(packet.TopicAlias, 0); alias != 0 {
		if len(m.Topic) > 0 {
			s.aliases[alias] = append([]byte(nil), m.Topic...) // not the payload with it
		}
		if m.Topic = s.aliases[alias]; m.Topic == nil {
			return fmt.Errorf("the broker used topic alias %d without defining it", alias)
		}
	}
	if m.QoS == 2 && s.unreleased[m.ID] { // [MQTT-4.3.3-10]
		s.conn.send(&packet.Ack{Type: packet.PUBREC, ID: m.ID})
		return nil
	}
	if s.stopped {
		return nil
	}
	verdict, err := s.Handle(m)
	s.stopped = verdict.Stop
	if err != nil || verdict.Leave {
		return err
	}
	switch m.QoS {
	case 1:
		s.conn.send(&packet.Ack{Type: packet.PUBACK, ID: m.ID})
	case 2:
		s.unreleased[m.ID] = true
		s.conn.send(&packet.Ack{Type: packet.PUBREC, ID: m.ID})
	}
	if verdict.ClearRetained {
		s.toClear = append(s.toClear, append([]byte(nil), m.Topic...))
		s.clearRetained()
	}
	return nil
}

// clearRetained sends as many empty retained messages [MQTT-3.3.1-6] as the
// broker's Receive Maximum allows. Their acknowledgements arrive behind the
// retained messages themselves, so toClear can grow to one topic for each.
func (s *subscriber) clearRetained() {
	window := min(windowV3, int(s.conn.connack.Props.Int(packet.ReceiveMaximum, math.MaxUint16)))
	for id := uint16(firstClearID); len(s.toClear) > 0 && len(s.clearing) < window; id++ {
		if s.clearing[id] == nil {
			s.clearing[id] = &packet.Publish{QoS: 1, Retain: true, ID: id, Topic: s.toClear[0]}
			s.toClear = s.toClear[1:]
			s.conn.queue(s.clearing[id])
		}
	}
	s.conn.flush()
}
