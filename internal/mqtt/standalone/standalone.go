// Package standalone is the back end of a broker that is alone: every shard is here, in one log.
//
// A publish with all its targets is one atomic batch, and a connection calls its session's feeder
// directly, on its own goroutine. Package cluster/edge is the other back end.
package standalone

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Backend implements those of packages delivery, registry and session, and [hub.Backend].
type Backend struct {
	pipeline *commit.Pipeline
	hub      *hub.Hub
	router   *delivery.Router
	clock    clockRecorder

	// writesBehind is set for good by the first message that is acknowledged before its commit. Its
	// connection does not wait for that, so from then on no outcome may overtake another.
	writesBehind atomic.Bool
}

// Start puts a hub to work on a recovered state. start is how time stood as the broker started.
// The first tick settles what the last run left open.
func Start(h *hub.Hub, pipeline *commit.Pipeline, start clock.Start) *Backend {
	b := &Backend{pipeline: pipeline, hub: h, router: h.Router}
	b.clock = clockRecorder{backend: b, every: slowestReading}
	state := h.Router.State
	h.Time.Resume(state.LastDowntime(), start)
	h.Use(b)
	state.Follow(feed{Feed: hub.Feed{Router: h.Router}})
	_, aliveUntil := state.LastClock()
	for part := range shard.Count {
		h.Registry.Serve(part, term, nil, min(aliveUntil, start.Ended))
	}
	return b
}

// term is the one in which every shard is served.
const term = 1

// Flush implements [turn.Log].
func (b *Backend) Flush() bool { return b.pipeline.Flush() }

// Pending implements [turn.Log].
func (b *Backend) Pending() int64 { return b.pipeline.Pending() }

// Term implements [delivery.Backend].
func (*Backend) Term(int) uint64 { return term }

// Add implements [delivery.Backend].
func (*Backend) Add(p *delivery.Proposal, _ int, records []byte) {
	p.Records.Bytes = append(p.Records.Bytes, records...)
}

// AddPublish implements [delivery.Backend].
func (*Backend) AddPublish(_ *turn.Turn, p *delivery.Proposal, f *delivery.Fanout) {
	p.Records.Bytes = f.AppendRecords(p.Records.Bytes)
}

// AddExpire implements [delivery.Backend].
func (*Backend) AddExpire(p *delivery.Proposal, r shard.Expire) { shard.Add(&p.Records, r) }

// Propose implements [delivery.Backend].
func (b *Backend) Propose(t *turn.Turn, p *delivery.Proposal, who commit.Proposer) {
	b.propose(t, p.Records.End(), who)
}

func (b *Backend) propose(t *turn.Turn, records []byte, who commit.Proposer) {
	if !b.writesBehind.Load() && b.router.WriteBehind.Unstored() > 0 {
		b.writesBehind.Store(true)
	}
	journal, _ := who.(*session.Journal)
	switch {
	case b.writesBehind.Load():
		b.pipeline.ProposeInOrder(records, who)
	case journal != nil && len(records) == 0: // it wants only the sync that follows a commit
		journal.Committed(nil)
	default:
		b.pipeline.Propose(records, who)
	}
	t.Proposed()
}

// Believes implements [delivery.Host].
func (*Backend) Believes(delivery.Take) bool { return true }

// Routed implements [delivery.Backend]. There is nobody to tell.
func (*Backend) Routed(*delivery.Subscriber, string, *shard.Subscription) {}

// Arrived implements [delivery.Backend].
func (*Backend) Arrived(s *delivery.Subscriber, added store.Depth) { s.Applied(added) }

// Backlogged implements [delivery.Backend]. Every publisher can see that for itself.
func (*Backend) Backlogged(*delivery.Subscriber) {}

// Unchecked implements [delivery.Backend].
func (*Backend) Unchecked(int, bool) (clock.Time, bool) { return 0, false }

// AddWill implements [registry.Backend].
func (b *Backend) AddWill(t *turn.Turn, p *delivery.Proposal, _ string, publisher shard.ID, body *store.Body) {
	f := b.router.Fanout(t)
	f.Match(body.Topic, publisher)
	f.SkipOverflowing(body)
	f.Start(body)
	if f.Spread() {
		b.AddPublish(t, p, f)
	}
}

// Store implements [registry.Backend].
func (b *Backend) Store(t *turn.Turn, p *delivery.Proposal, _ string, who commit.Proposer) {
	b.Propose(t, p, who)
}

// UnseenEnd implements [registry.Backend].
func (*Backend) UnseenEnd() string { return "broker_crashed" }

// Ready implements [session.Backend].
func (*Backend) Ready() bool { return true }

// Attach implements [session.Backend].
func (b *Backend) Attach(t *turn.Turn, c *session.Conn, req *registry.Request, willDelay uint32) (session.Attachment, *packet.Error) {
	b.clock.cover(t, req.Expiry)
	b.clock.cover(t, min(willDelay, req.Expiry))
	a := &attachment{backend: b, conn: c, peer: req.Peer}
	b.hub.Registry.Claim(t, req, (*claimant)(a))
	return a, nil
}

// Holder implements [session.Backend].
func (b *Backend) Holder(clientID string) *session.Conn {
	if holder, ok := b.hub.Registry.HolderOf(clientID).(*claimant); ok {
		return holder.conn
	}
	return nil
}

// Reachable implements [session.Backend].
func (*Backend) Reachable(int) bool { return true }

// Overhead implements [session.Backend].
func (*Backend) Overhead(_, _ string) (routes, sessions int64) { return 0, 0 }

// Crowded implements [session.Backend].
func (b *Backend) Crowded(clock.Time) (behind, stop bool) { return b.router.Room.Behind(), false }

// Served implements [ops.Backend].
func (*Backend) Served(s *delivery.Subscriber) *delivery.Subscriber { return s }

// Connected implements [ops.Backend].
func (*Backend) Connected(s *delivery.Subscriber) *delivery.Subscriber { return s }

// Tick implements [hub.Backend].
func (b *Backend) Tick(t *turn.Turn) {
	if b.Pending() > 0 { // what is ready may have been left behind a slow read
		t.Proposed()
	}
	b.clock.tick(t)
}

// RulesChanged implements [hub.Backend]. Feeders run with their connections, which are woken anyway.
func (*Backend) RulesChanged() {}

// Stopping implements [hub.Backend].
func (b *Backend) Stopping(t *turn.Turn) { b.clock.farewell(t) }

// feed keeps routes and the retained index in step with the stored state.
type feed struct{ hub.Feed }

func (f feed) Subscribed(s *shard.Session, filter string, sub shard.Subscription) {
	f.Router.Routes.Add(filter, delivery.Of(&s.Queue).Route(sub.Options, sub.SubIDs))
}

func (f feed) Unsubscribed(s *shard.Session, filter string) {
	f.Router.Routes.Remove(filter, uint64(s.ID()))
}

func (f feed) Grouped(g *shard.Group) shard.Watcher {
	s := f.Router.WatchGroup(g)
	_, filter, _ := topic.SplitShared(g.Name())
	f.Router.Routes.Add(filter, s.Route(shard.GroupOptions, nil))
	return s
}

func (f feed) Ungrouped(g *shard.Group) {
	_, filter, _ := topic.SplitShared(g.Name())
	f.Router.Routes.Remove(filter, uint64(g.ID()))
}

func (f feed) Retained(name string, r *store.Retained) { f.Router.Retained.Set(name, r) }
