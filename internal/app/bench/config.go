// Package bench puts load on any MQTT broker, checks every message that comes
// back, and measures rate, latency and the broker's CPU time and memory.
//
// The load is a closed loop from end to end. A publisher has a fixed number of
// messages in flight, and a message stays in flight until every subscriber has
// received it and, above QoS 0, the broker has acknowledged it. So QoS 0 never
// overruns a broker, and latency is that of a full window, not of a queue that
// grows without bound. [Shape.Unpaced] frees publishers from their subscribers, and
// [Shape.OpenLoop] puts them on a timetable. Nothing here depends on which broker
// answers.
//
// Work is done per burst. The goroutine that reads a burst reads the clock once,
// checks the messages in place, acknowledges them in one write, and refills the
// publisher's window in another. Nothing is allocated or handed over per message.
//
// Every wait is bounded by [Config.Timeout]. Runs share no state, topic or
// client id, so [Run] may be called concurrently, against one broker too.
package bench

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Layout says who publishes to whom. Each has [Shape.Clients] of something.
type Layout string

// The layouts.
const (
	Pairs   Layout = "pairs"   // publishers, each with a subscriber of its own
	FanOut  Layout = "fanout"  // subscribers to one publisher
	FanIn   Layout = "fanin"   // publishers to one wildcard subscriber
	Backlog Layout = "backlog" // pairs whose subscribers are away until all is published
	Idle    Layout = "idle"    // subscribers, and no publisher
)

// Shape is the load of a scenario.
type Shape struct {
	Scenario string `json:"scenario"`
	Layout   Layout `json:"layout"`
	Clients  int    `json:"clients"`
	QoS      int    `json:"qos"`
	// InFlight is each publisher's window. While a backlog fills, it counts only
	// the messages that are not acknowledged.
	InFlight int `json:"in_flight"`
	Payload  int `json:"payload_bytes"`
	// Persistent asks for sessions that outlive their connections.
	Persistent bool `json:"persistent"`
	// Unpaced publishers wait only for the broker's acknowledgements, as most real
	// ones do, and so may run ahead of their subscribers.
	Unpaced bool `json:"unpaced,omitempty"`
	// AckDelay is how long subscribers take to acknowledge. They go on reading meanwhile,
	// and a message that they have read is no longer in flight, so it does not cap the rate.
	AckDelay time.Duration `json:"ack_delay_ns,omitempty"`
	// Depth is the number of messages queued for each session of a backlog.
	Depth int `json:"depth,omitempty"`
	// Rate, unless 0, caps the messages published per second by all publishers.
	Rate int `json:"rate_cap,omitempty"`
	// OpenLoop makes Rate a timetable. A message that the window holds back is sent
	// late, never skipped, and its latency counts from when it was due.
	OpenLoop bool `json:"open_loop,omitempty"`
}

// OpenWindow is a window for an open loop: wide enough that it seldom closes.
const OpenWindow = 256

// Scenarios returns the standard shapes.
func Scenarios() []Shape {
	return []Shape{
		{Scenario: "pairs0", Layout: Pairs, Clients: 50, QoS: 0, InFlight: 64, Payload: 64},
		{Scenario: "pairs1", Layout: Pairs, Clients: 50, QoS: 1, InFlight: 16, Payload: 64},
		{Scenario: "durable", Layout: Pairs, Clients: 50, QoS: 1, InFlight: 16, Payload: 64, Persistent: true},
		{Scenario: "fleet", Layout: Pairs, Clients: 2500, QoS: 1, InFlight: 1, Payload: 64},
		{Scenario: "fanout", Layout: FanOut, Clients: 200, QoS: 0, InFlight: 64, Payload: 64},
		{Scenario: "fanin", Layout: FanIn, Clients: 500, QoS: 0, InFlight: 16, Payload: 64},
		{Scenario: "latency", Layout: Pairs, Clients: 1, QoS: 1, InFlight: 1, Payload: 64},
		{Scenario: "backlog", Layout: Backlog, Clients: 200, QoS: 1, InFlight: 16, Payload: 256, Persistent: true, Depth: 1000},
		{Scenario: "idle", Layout: Idle, Clients: 10000, QoS: 1},
	}
}

// Scenario returns the standard shape of that name.
func Scenario(name string) (Shape, error) {
	var names []string
	for _, s := range Scenarios() {
		if s.Scenario == name {
			return s, nil
		}
		names = append(names, s.Scenario)
	}
	return Shape{}, fmt.Errorf("unknown scenario %q; choose one of %s", name, strings.Join(names, ", "))
}

// String describes the load in a line.
func (s Shape) String() string {
	var text string
	switch s.Layout {
	case Pairs:
		text = plural(s.Clients, "pair")
	case FanOut:
		text = "1 publisher to " + plural(s.Clients, "subscriber")
	case FanIn:
		text = plural(s.Clients, "publisher") + " to 1 subscriber"
	case Backlog:
		text = plural(s.Depth, "message") + " for each of " + plural(s.Clients, "offline session")
	case Idle:
		text = plural(s.Clients, "connection") + " with one subscription each"
	}
	if s.Layout != Idle {
		text += fmt.Sprintf(", QoS %d, %d in flight, %d bytes", s.QoS, s.InFlight, s.Payload)
	}
	if s.Persistent && s.Layout != Backlog {
		text += ", persistent sessions"
	}
	if s.AckDelay > 0 {
		text += fmt.Sprintf(", acknowledged after %v", s.AckDelay)
	}
	if s.Unpaced {
		text += ", unpaced"
	}
	if s.OpenLoop {
		text += ", open loop at " + Count(float64(s.Rate)) + " a second"
	} else if s.Rate > 0 {
		text += ", at most " + Count(float64(s.Rate)) + " a second"
	}
	return text
}

// Config describes a run.
type Config struct {
	Shape

	// Addresses are the host:port or URL of the broker, or of each node of a cluster.
	// Clients are dealt to them in turn, with the two of a pair on different nodes.
	Addresses          []string
	TLS                *tls.Config // nil trusts the system's authorities
	Version            packet.Version
	Username, Password []byte // nil if absent

	// Warmup is how long the load runs before it is measured. A backlog has none.
	Warmup time.Duration
	// Duration is how long it is measured. A backlog is filled and drained once,
	// and then again for the same sessions until Duration has passed.
	Duration time.Duration
	// Timeout is how long the broker may keep a client waiting for anything.
	Timeout time.Duration

	// PIDs are the broker's processes, if any, whose CPU time and memory to add up.
	PIDs []int
	// Progress, unless nil, gets a line each second.
	Progress io.Writer
}

const (
	maxClients  = 1_000_000
	maxInFlight = 65535 // there are no more packet identifiers
	maxPayload  = 128 << 20
	maxRate     = 1_000_000_000
)

// address is where the nth client connects.
func (c *Config) address(n int) string { return c.Addresses[n%len(c.Addresses)] }

// Validate returns the first reason why the run could not work on any broker.
func (c *Config) Validate() error {
	switch {
	case c.Clients < 1 || c.Clients > maxClients:
		return fmt.Errorf("cannot run %d clients; use 1 to %d", c.Clients, maxClients)
	case c.QoS < 0 || c.QoS > 2:
		return fmt.Errorf("there is no QoS %d; use 0, 1 or 2", c.QoS)
	case c.Rate < 0 || c.Rate > maxRate:
		return fmt.Errorf("cannot cap the rate at %d; use up to %d, or 0 for no cap", c.Rate, maxRate)
	case c.OpenLoop && (c.Layout == Backlog || c.Layout == Idle):
		return errors.New("an open loop times deliveries as they are published; choose a scenario that makes some")
	case c.OpenLoop && c.Rate == 0:
		return errors.New("an open loop has no timetable without a rate; give one")
	case c.Warmup < 0 || c.Duration < 0:
		return errors.New("the warm-up or duration is negative; use one like 5s")
	case c.Duration == 0 && c.Layout != Backlog:
		return errors.New("a duration of 0 measures nothing; use one like 5s")
	case c.Timeout <= 0:
		return errors.New("the time-out is not positive; use one like 10s")
	case len(c.Addresses) == 0:
		return errors.New("there is no address; give the broker's")
	case len(c.PIDs) > 0 && slices.Min(c.PIDs) < 1:
		return fmt.Errorf("%d is not a process id; give the broker's", slices.Min(c.PIDs))
	case len(slices.Compact(slices.Sorted(slices.Values(c.PIDs)))) < len(c.PIDs):
		return errors.New("a process would be counted twice; give each id once")
	case c.Password != nil && c.Username == nil && c.Version != packet.V5:
		return fmt.Errorf("MQTT %v cannot send a password alone; give a user name too", c.Version)
	case len(c.Username) > 65535 || len(c.Password) > 65535:
		return errors.New("the user name or password is too long; MQTT allows 65535 bytes")
	case c.Layout == Idle:
		return nil
	case c.InFlight < 1 || c.InFlight > maxInFlight:
		return fmt.Errorf("cannot keep %d messages in flight; use 1 to %d", c.InFlight, maxInFlight)
	case c.Payload < stampSize || c.Payload > maxPayload:
		return fmt.Errorf("cannot check a payload of %d bytes; use %d to %d", c.Payload, stampSize, maxPayload)
	case c.Unpaced && c.QoS == 0:
		return errors.New("nothing would hold back an unpaced publisher of QoS 0; use QoS 1 or 2")
	case c.AckDelay < 0 || c.AckDelay >= c.Timeout:
		return fmt.Errorf("cannot delay acknowledgements by %v; use from 0 to less than the time-out", c.AckDelay)
	case c.AckDelay > 0 && c.QoS == 0:
		return errors.New("QoS 0 has no acknowledgements to delay; use QoS 1 or 2")
	case c.Layout != Backlog:
		return nil
	case c.QoS == 0 || !c.Persistent:
		return errors.New("a broker need not queue these messages; a backlog takes persistent sessions and QoS 1 or 2")
	case c.Depth < 1:
		return fmt.Errorf("cannot queue %d messages a session; use 1 or more", c.Depth)
	}
	return nil
}
