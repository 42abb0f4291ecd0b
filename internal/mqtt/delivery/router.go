// Package delivery takes a message from its publisher to each subscriber's queue, and from a
// stored queue to its connection.
//
// A [Fanout] matches a message, asks its queues for room, and writes it to the subscribers that
// need no record. For the others it makes one Publish record, which holds the body and all its
// targets. When that is applied, each session's [Feeder] is woken, and hands what is in the
// session's window to its connection. Groups deal their messages into the windows of members.
// What cannot be delivered is set aside as a dead letter, and retried when its cause may have gone.
//
// A QoS 1 message whose stored targets are all connected, and answer as fast as a commit, needs no
// record as a rule. An [Offering] offers it to the [Taker] of each, which sends it at once, and
// stores it only if no answer comes.
//
// The state only moves entries and counts tries. The decisions are made here, and reach the state
// as records, because rules and policies may differ between nodes. Routes follow what is applied,
// never what is proposed. Where a record goes, and which queues this node serves, is the
// business of the [Backend].
//
// A queue is full when it holds more than eight times what is free, in memory or on disk. One
// that grows alone gets most of the room, and always leaves some for those that keep up.
package delivery

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/retained"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/router"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Backend is where a router's records go. It is safe for concurrent use, and never waits.
type Backend interface {
	// Term returns a number for the right by which this node serves a shard, or zero if it has none.
	Term(shard int) uint64

	// Add gives a proposal a copy of some records, which are for any shard.
	Add(p *Proposal, shard int, records []byte)
	// AddPublish gives it a message for the targets of a fan-out. It must then be proposed.
	AddPublish(t *turn.Turn, p *Proposal, f *Fanout)
	// AddExpire gives it one such record.
	AddExpire(p *Proposal, r shard.Expire)
	// Propose copies a proposal. who, which may be nil, hears the outcome. What goes to one shard
	// arrives there in order.
	Propose(t *turn.Turn, p *Proposal, who commit.Proposer)

	// Routed hears of a route that is not stored. sub is nil if it has gone.
	Routed(s *Subscriber, filter string, sub *shard.Subscription)
	// Arrived hears that records have added to a stored queue, and Backlogged that a message
	// which must not be dropped may have had to wait in a writer.
	Arrived(s *Subscriber, added store.Depth)
	Backlogged(s *Subscriber)
	// Unchecked reports whether a message can have been queued for a session or group of a shard
	// without a check that it may be read, and since when this node has served that.
	Unchecked(shard int, group bool) (since clock.Time, unchecked bool)
}

// ErrDeposed is the outcome of a proposal whose node has lost the right to make it. It may or
// may not have taken effect.
var ErrDeposed = errors.New("this node no longer serves the shard")

// ErrStorage ends a connection whose records cannot be stored.
var ErrStorage = packet.Errorf(packet.ServerUnavailable, "the broker's storage has failed")

// Options is what a [Router] is built from.
type Options struct {
	Scheduler *turn.Scheduler
	Gate      *auth.Gate // nil lets everybody do everything
	Queues    config.Queues
	Limits    *config.Limits
	Logger    *slog.Logger

	State   *shard.State
	Memory  *store.Memory
	Disk    *store.Disk // nil without persistence, as is Storage
	Storage Storage
	// Syncer is nil unless a commit can be lost to a power cut that a sync would survive.
	Syncer *commit.Syncer
}

// Router is what the subscribers of one node share.
type Router struct {
	Options
	// Backend must be set before the first turn.
	Backend Backend

	Routes      router.Router[*Subscriber]
	Retained    *retained.Index
	Rules       Rules
	Room        Room
	Quotas      *quota.Set
	Writers     writer.Shared
	Pace        Pace
	WriteBehind WriteBehind
	Retrier     Retrier

	fetches      fetchBudget
	sweeper      sweeper
	reconsiderer reconsiderer

	lastFeeder     atomic.Uint64
	elided         atomic.Uint64
	fed            atomic.Int64 // clients' sessions that have a feeder
	nextHoardCheck clock.Time   // the ticking goroutine's
}

// NewRouter returns one with no routes.
func NewRouter(opts Options) *Router {
	r := &Router{Options: opts, Retained: retained.NewIndex()}
	r.Rules.init(opts.Gate, opts.Scheduler.Time)
	r.Room.init(opts)
	r.Quotas = quota.NewSet(opts.Limits, quota.Kept{
		quota.Routes:   func() int64 { return r.Routes.Bytes() + r.State.SubscriptionBytes() },
		quota.Sessions: r.State.SessionBytes,
		quota.Windows:  r.State.WindowBytes,
		quota.Wills:    r.State.WillBytes,
		quota.Retained: func() int64 {
			_, size := r.Retained.Stats()
			return size
		},
	})
	r.Writers = writer.Shared{
		Memory: opts.Memory, Connections: quota.NewConnections(int64(opts.Limits.MaxConnectionBytes)),
		StallTimeout: opts.Queues.StallTimeout, TooFarBehind: r.Room.tooFarBehind,
	}
	r.WriteBehind.router = r
	r.Retrier.init(r)
	r.fetches.reading = make(chan struct{}, maxFetches)
	r.reconsiderer.ctx, r.reconsiderer.cancel = context.WithCancel(context.Background())
	return r
}

// Serves reports whether the sessions of a shard are this node's to look after.
func (r *Router) Serves(part int) bool { return r.Backend.Term(part) != 0 }

// Fed returns the number of clients' sessions that this node serves, and that are connected.
func (r *Router) Fed() int64 { return r.fed.Load() }

// Tick does what is due. One goroutine calls it.
func (r *Router) Tick(t *turn.Turn) {
	r.Pace.tick()
	r.sweeper.tick(t, r)
	r.reconsiderer.tick(t, r)
}

// Stop ends the work in the background.
func (r *Router) Stop() { r.reconsiderer.cancel() }

// AddRoute leads a filter to a subscriber that is not stored.
func (r *Router) AddRoute(s *Subscriber, filter string, sub shard.Subscription) {
	r.Routes.Add(filter, s.Route(sub.Options, sub.SubIDs))
	r.Backend.Routed(s, filter, &sub)
}

// RemoveRoute undoes that.
func (r *Router) RemoveRoute(s *Subscriber, filter string) {
	r.Routes.Remove(filter, uint64(s.ID))
	r.Backend.Routed(s, filter, nil)
}

// Outcome hears how a proposal ended, for a caller that can wait.
type Outcome chan error

// NewOutcome returns one for one proposal.
func NewOutcome() Outcome { return make(Outcome, 1) }

// Committed implements [commit.Proposer].
func (o Outcome) Committed(err error) { o <- err }

// Wait returns the outcome, or the error of ctx.
func (o Outcome) Wait(ctx context.Context) error {
	select {
	case err := <-o:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Commit proposes, and waits until every node has the routes and retained messages that follow.
func (r *Router) Commit(ctx context.Context, p *Proposal) error {
	done := NewOutcome()
	p.Confirm = true
	r.Scheduler.Do(func(t *turn.Turn) { r.Backend.Propose(t, p, done) })
	return done.Wait(ctx)
}
