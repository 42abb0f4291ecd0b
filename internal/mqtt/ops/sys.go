package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// sysEvery is how often the values are published.
const sysEvery = 10 * time.Second

// Sys publishes the values under $SYS/broker. They are a node's own, go at QoS 0 to its own
// connections, and are never queued or retained. It is safe for concurrent use.
type Sys struct {
	ops     *Ops
	version string
	began   int64 // in Unix milliseconds: a cluster may move broker time

	last clock.Time // the ticking goroutine's

	mu    sync.Mutex // a leaf
	given map[string]string
}

// NewSys returns that of a broker which starts now.
func NewSys(o *Ops, version string) *Sys {
	return &Sys{ops: o, version: version, began: o.keeper.Read().Wall, given: map[string]string{}}
}

// sysTopics have Mosquitto's names, which are those that exporters know.
var sysTopics = []struct {
	name  string
	value func(*Sys, *Stats) any
}{
	{"$SYS/broker/version", func(y *Sys, _ *Stats) any { return "holdfast version " + y.version }},
	{"$SYS/broker/uptime", func(y *Sys, _ *Stats) any {
		return fmt.Sprint(max(y.ops.keeper.Read().Wall-y.began, 0)/1000, " seconds")
	}},
	{"$SYS/broker/clients/connected", func(_ *Sys, s *Stats) any { return s.Connected }},
	{"$SYS/broker/clients/disconnected", func(y *Sys, s *Stats) any { return y.offline(s) }},
	{"$SYS/broker/clients/total", func(y *Sys, s *Stats) any { return s.Connected + y.offline(s) }},
	{"$SYS/broker/clients/maximum", func(y *Sys, _ *Stats) any {
		_, peak := y.ops.server.Connected()
		return peak
	}},
	{"$SYS/broker/messages/received", func(y *Sys, _ *Stats) any { return y.count(tally.PacketsReceived) }},
	{"$SYS/broker/messages/sent", func(y *Sys, s *Stats) any { return s.MessagesSent + y.count(tally.RepliesSent) }},
	{"$SYS/broker/messages/stored", func(_ *Sys, s *Stats) any { return s.Queued + int64(s.Retained) }},
	{"$SYS/broker/bytes/received", func(_ *Sys, s *Stats) any { return s.BytesReceived }},
	{"$SYS/broker/bytes/sent", func(_ *Sys, s *Stats) any { return s.BytesSent }},
	{"$SYS/broker/publish/messages/received", func(_ *Sys, s *Stats) any { return s.MessagesReceived }},
	{"$SYS/broker/publish/messages/sent", func(_ *Sys, s *Stats) any { return s.MessagesSent }},
	{"$SYS/broker/publish/messages/dropped", func(_ *Sys, s *Stats) any { return s.allDropped() }},
	{"$SYS/broker/subscriptions/count", func(_ *Sys, s *Stats) any { return s.Routes }},
	{"$SYS/broker/retained messages/count", func(_ *Sys, s *Stats) any { return s.Retained }},
	{"$SYS/broker/store/messages/count", func(_ *Sys, s *Stats) any { return s.Queued + int64(s.Retained) }},
	{"$SYS/broker/store/messages/bytes", func(y *Sys, s *Stats) any { return y.ops.router.State.QueuedBytes() + s.RetainedBytes }},
}

func (y *Sys) count(c tally.Counter) uint64 { return y.ops.router.Scheduler.Tally.Get(c) }

func (y *Sys) offline(s *Stats) int64 { return max(s.Sessions-y.ops.router.Fed(), 0) }

func (s *Stats) allDropped() (sum uint64) {
	for _, n := range s.Dropped {
		sum += n
	}
	return sum
}

// Set gives a value that another part of the broker keeps, or with an empty one withdraws it.
func (y *Sys) Set(name, value string) {
	y.mu.Lock()
	y.given[name] = value
	if value == "" {
		delete(y.given, name)
	}
	y.mu.Unlock()
	y.ops.router.Scheduler.Do(func(t *turn.Turn) {
		if y.match(t, name) {
			y.send(t, name, value)
		}
	})
}

// each calls visit for each value that is wanted, just after asking whether it is.
func (y *Sys) each(wanted func(name string) bool, visit func(name, value string)) {
	var stats *Stats
	for _, s := range sysTopics {
		if !wanted(s.name) {
			continue
		}
		if stats == nil {
			stats = new(y.ops.Stats())
		}
		visit(s.name, fmt.Sprint(s.value(y, stats)))
	}
	y.mu.Lock()
	given := maps.Clone(y.given)
	y.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if wanted(name) {
			visit(name, given[name])
		}
	}
}

// Tick publishes the values, if they are due. One goroutine calls it.
func (y *Sys) Tick(t *turn.Turn) {
	if t.IsTimeAgain(&y.last, sysEvery) {
		y.each(func(name string) bool { return y.match(t, name) }, func(name, value string) { y.send(t, name, value) })
	}
}

// match matches a topic with the subscribers that are connected to this node, and
// reports whether there are any.
func (y *Sys) match(t *turn.Turn, name string) bool {
	f := y.ops.router.Fanout(t)
	f.Match([]byte(name), 0)
	f.Matches.Redirect(y.ops.Backend.Connected)
	f.Matches.Omit(func(route router.Route[*delivery.Subscriber]) bool {
		s := route.Subscriber
		return s == nil || !s.Online() || !s.MayRead([]byte(name))
	})
	return len(f.Matches.Routes) > 0
}

func valueMessage(name, value string, now clock.Time) *writer.Outgoing {
	return &writer.Outgoing{Body: store.Body{Topic: []byte(name), Payload: []byte(value), At: now, Retain: true}}
}

// send gives a value to the last matches.
func (y *Sys) send(t *turn.Turn, name, value string) {
	m := valueMessage(name, value, t.Now)
	for _, route := range y.ops.router.Fanout(t).Matches.Routes {
		route.Subscriber.Hand(t, m, writer.TermsOf(&m.Body, route.Options, route.SubIDs))
	}
	m.Release(y.ops.router.Memory)
}

// Replay implements [session.Values].
func (y *Sys) Replay(t *turn.Turn, w *writer.Writer, filter string, subIDs packet.Props) {
	if !strings.HasPrefix(filter, "$SYS/") {
		return
	}
	y.each(func(name string) bool {
		return topic.Match(filter, name) && w.MayRead([]byte(name))
	}, func(name, value string) {
		m := valueMessage(name, value, t.Now)
		w.Offer(t, m, writer.Terms{Retain: true, SubIDs: subIDs}, true)
		m.Release(y.ops.router.Memory)
	})
}
