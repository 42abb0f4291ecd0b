// Package resident lets a part of the broker, such as a bridge, look after a persistent session
// of its own without a connection. It works on the node that serves the session's shard.
package resident

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Sessions is the residents of one node. It is safe for concurrent use.
type Sessions struct{ router *delivery.Router }

// New returns those of a router.
func New(routes *delivery.Router) *Sessions { return &Sessions{router: routes} }

// Stored is what is stored of a resident's session.
type Stored struct {
	Subscriptions map[string]packet.Options // by filter
	Awaiting      []uint16                  // the packet ids of its QoS 2 messages that await PUBREL
}

// Serves reports whether a session is this node's to look after.
func (r *Sessions) Serves(clientID string) bool { return r.router.Serves(shard.Of(clientID)) }

// Served reports the same of every shard.
func (r *Sessions) Served() (served [shard.Count]bool) {
	for part := range served {
		served[part] = r.router.Serves(part)
	}
	return served
}

// In returns the client ids of the residents in a shard.
func (r *Sessions) In(part int) []string {
	return slices.DeleteFunc(r.router.State.ClientIDs(part), func(id string) bool { return !delivery.IsResident(id) })
}

// find returns nil if there is no such session.
func (r *Sessions) find(clientID string) *delivery.Subscriber {
	if stored, _ := r.router.State.Client(clientID); stored != nil {
		return delivery.Of(&stored.Queue)
	}
	return nil
}

// Get returns a copy of a session, which is empty if there is none.
func (r *Sessions) Get(clientID string) Stored {
	stored := Stored{Subscriptions: map[string]packet.Options{}}
	if s := r.find(clientID); s != nil {
		for filter, sub := range s.Session.Subscriptions() {
			stored.Subscriptions[filter] = sub.Options
		}
		for _, inbound := range s.Session.Inbound() {
			stored.Awaiting = append(stored.Awaiting, inbound.PacketID)
		}
	}
	return stored
}

// Backlog returns how many messages wait or are in flight, and their bytes.
func (r *Sessions) Backlog(clientID string) (messages, size int64) {
	s := r.find(clientID)
	if s == nil {
		return 0, 0
	}
	depth := s.Queue.Depth().Plus(s.Unstored())
	return depth.Messages, depth.Bytes
}

// DeadLetters returns how many a resident has.
func (r *Sessions) DeadLetters(clientID string) int64 {
	if s := r.find(clientID); s != nil {
		return s.Queue.DeadLetters().Messages
	}
	return 0
}

// Vet says why a resident's PUBLISH can never be taken, or returns nil.
func (r *Sessions) Vet(p *packet.Publish) error {
	if err := topic.CheckName(p.Topic, r.router.Limits.MaxTopicDepth); err != nil {
		return err
	}
	if session.IsReserved(p.Topic) {
		return session.ErrReserved
	}
	return VetProperties(p.Props)
}

// VetProperties is the part of [Sessions.Vet] that [Sessions.Enqueue] needs too.
func VetProperties(props packet.Props) error {
	if len(props) == 0 {
		return nil
	}
	_, err := session.ReadProps(new(store.Body), props, 0, new(packet.Props))
	return err
}

// Enqueue stores a message in a resident's queue alone, whatever its topic. It makes no room
// for it, and fails if there is none.
func (r *Sessions) Enqueue(ctx context.Context, clientID string, in *packet.Publish) error {
	s := r.find(clientID)
	if s == nil || !r.Serves(clientID) {
		return delivery.ErrDeposed
	}
	var p delivery.Proposal
	defer p.Places.Release()
	done := delivery.NewOutcome()
	r.router.Scheduler.Do(func(t *turn.Turn) {
		body := store.Body{Topic: in.Topic, Payload: in.Payload, At: t.Now, QoS: in.QoS}
		if _, err := session.ReadProps(&body, in.Props, t.Now, new(packet.Props)); err != nil {
			done <- err
			return
		}
		if s.Full(delivery.One(&body)) {
			done <- session.ErrQueueFull
			return
		}
		f := r.router.Fanout(t)
		f.Start(&body)
		f.Enqueue(s, writer.Terms{QoS: in.QoS})
		r.router.Backend.AddPublish(t, &p, f)
		r.router.Backend.Propose(t, &p, done)
	})
	return done.Wait(ctx)
}

// Retry starts to retry those of a resident's dead letters that have one of some reasons.
func (r *Sessions) Retry(clientID string, reasons ...shard.Reason) {
	if s := r.find(clientID); s != nil && r.Serves(clientID) {
		r.router.Scheduler.Do(func(*turn.Turn) { r.router.Retrier.RetryAll(s, reasons...) })
	}
}

// Covers is [delivery.Subscriber.Covers], for a session that exists.
func (r *Sessions) Covers(clientID string, covers func(name []byte) bool) {
	if s := r.find(clientID); s != nil {
		s.Covers(covers)
	}
}

// StillRetains reports whether what a retained PUBLISH did to its topic has not been undone.
// It may wait for the disk. After an error, asking again later may tell.
func (r *Sessions) StillRetains(p *packet.Publish) (still bool, err error) {
	current, now := r.router.Retained.Get(string(p.Topic)), r.router.Scheduler.Time.Moment(r.router.Scheduler.Time.Now())
	if current == nil || current.Expired(now) {
		return len(p.Payload) == 0, nil
	}
	r.router.Disk.RetainedBodies().Visit([]*store.Retained{current}, func(_ int, body *store.Body, problem error) bool {
		still, err = problem == nil && bytes.Equal(body.Payload, p.Payload), problem
		return false
	})
	// One that is gone has just been replaced. One that is lost will never tell, and may have been newer.
	if errors.Is(err, store.ErrGone) || errors.Is(err, store.ErrLost) {
		return false, nil
	}
	return still, err
}

// Resubscribe gives a resident exactly these subscriptions, none of them shared, and a
// session if it has none. A new one is owed the retained messages unless its options
// say never. It takes no connection, since that would be sent the QoS 0 messages that
// are queued.
func (r *Sessions) Resubscribe(ctx context.Context, clientID string, want map[string]packet.Options) error {
	p := delivery.Proposal{Shard: shard.Of(clientID)}
	p.Term = r.router.Backend.Term(p.Shard)
	if p.Term == 0 {
		return delivery.ErrDeposed
	}
	var id shard.ID
	var have map[string]shard.Subscription
	if s := r.find(clientID); s != nil {
		id, have = s.ID, s.Session.Subscriptions()
	} else {
		id = r.router.State.NewID(clientID)
		shard.Add(&p.Records, shard.Open{Session: id, ClientID: clientID, Durable: true, Expiry: shard.NeverExpires, Window: 1})
		shard.Add(&p.Records, shard.Detach{Session: id, At: r.router.Scheduler.Time.Now(), Expiry: shard.NeverExpires})
	}
	for _, filter := range slices.Sorted(maps.Keys(have)) {
		if _, kept := want[filter]; !kept {
			shard.Add(&p.Records, shard.Unsubscribe{Session: id, Filter: filter})
		}
	}
	for _, filter := range slices.Sorted(maps.Keys(want)) {
		if old, exists := have[filter]; !exists || old.Options != want[filter] {
			replay := !exists && !want[filter].Has(packet.RetainedNever)
			shard.Add(&p.Records, shard.Subscribe{Session: id, Filter: filter, Options: want[filter], Replay: replay})
		}
	}
	if p.Empty() {
		return nil
	}
	return r.router.Commit(ctx, &p)
}
