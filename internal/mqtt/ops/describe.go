package ops

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

func (o *Ops) describeQueue(s *delivery.Subscriber, now clock.Time) inspect.Queue {
	depth := shownDepth(s)
	q := inspect.Queue{ClientID: s.Name, Messages: depth.Messages, Bytes: depth.Bytes, Connected: s.Online(), Full: s.IsFull()}
	if s.Session != nil {
		q.InFlight, _ = s.Session.InFlight()
	}
	q.InFlight += s.InFlightBeside()
	if dead := deadDepth(s); dead.Messages > 0 {
		n := s.Queue.DeadByReason()
		q.DeadLetters, q.DeadLetterBytes = dead.Messages, dead.Bytes
		q.DeadLetterReasons = inspect.DeadLetterReasons{
			ReadDenied: n[shard.ReadDenied], TooLarge: n[shard.TooLarge], Refused: n[shard.Refused], Unmapped: n[shard.Unmapped],
			Poison: n[shard.Poison], Damaged: n[shard.Damaged], Operator: n[shard.ByOperator], Abandoned: n[shard.Abandoned],
		}
	}
	if first, ok := oldest(s); ok {
		q.OldestAgeSeconds = o.keeper.Age(now, first.At)
	}
	return q
}

// Queue implements part of [inspect.Broker].
func (o *Ops) Queue(id string) (inspect.Queue, error) {
	s, err := o.findQueue(id)
	if err != nil {
		return inspect.Queue{}, err
	}
	return o.describeQueue(s, o.keeper.Now()), nil
}

// Client implements part of [inspect.Broker].
func (o *Ops) Client(id string) (inspect.ClientDetail, error) {
	s, err := o.findClient(id)
	if err != nil {
		return inspect.ClientDetail{}, err
	}
	return o.describeClient(s, true), nil
}

// known is what there is to say of a client, wherever it is kept.
type known struct {
	session.Description
	user    shard.User
	history shard.History
	events  []shard.Event // beside those
}

// knownOf asks the state about a persistent session, and the connection about a clean one.
func (o *Ops) knownOf(s *delivery.Subscriber, inFull bool) (k known) {
	if s.Session == nil {
		if c := o.server.Backend.Holder(s.Name); c != nil {
			k.Description = c.Describe(inFull)
			k.user, k.history, k.events = k.Peer.User, k.Drops, []shard.Event{k.Connected}
		}
		return k
	}
	record := o.router.State.Profile(s.Name)
	k.user, k.history = record.User, record.History
	if f := s.Feeder(); f != nil {
		k.Peer = f.Peer
	}
	k.Subscribed = s.Session.SubscriptionCount()
	if inFull {
		k.Subscriptions = s.Session.Subscriptions()
		maps.DeleteFunc(k.Subscriptions, shard.IsVacating)
		k.Subscribed = len(k.Subscriptions)
	}
	return k
}

func (o *Ops) describeClient(s *delivery.Subscriber, inFull bool) inspect.ClientDetail {
	now, k := o.keeper.Now(), o.knownOf(s, inFull)
	d := inspect.ClientDetail{WhenFull: s.Policy.WhenFull, Filters: []inspect.Subscription{}}
	d.Queue, d.Persistent = o.describeQueue(s, now), s.Session != nil
	d.User, d.Authenticated, d.Subscriptions = k.user.Name, k.user.Proved, k.Subscribed
	if k.Peer != nil {
		d.Remote, d.Protocol, d.KeepAliveSeconds = k.Peer.Remote, k.Peer.Version.String(), int(k.Peer.KeepAlive)
	}
	if inFull {
		d.Events = o.describeHistory(s.Name, k.history, k.events)
	}
	d.InFlight = s.InFlightBeside()
	stored, will := o.router.State.Client(s.Name)
	if will != nil {
		d.WillTopic = string(will.Msg.Topic())
	}
	if stored != nil {
		n, _ := stored.InFlight()
		d.InFlight += n
		if attached, expiry, detachedAt := stored.Status(); !attached {
			if ends := o.registry.SessionEnd(s.Name, expiry, detachedAt); ends != clock.Never {
				d.ExpiresInSeconds = new(int64(max(ends-now, 0) / 1000))
			}
		}
	}
	for _, filter := range slices.Sorted(maps.Keys(k.Subscriptions)) {
		sub := k.Subscriptions[filter]
		d.Filters = append(d.Filters, inspect.Subscription{
			Filter: filter, QoS: sub.Options.QoS(), ID: sub.SubIDs.Int(packet.SubscriptionID, 0),
			NoLocal: sub.Options.Has(packet.NoLocal), RetainAsPublished: sub.Options.Has(packet.RetainAsPublished),
		})
	}
	return d
}

// describeHistory returns a client's events in order of time, with the drops that the
// ledger holds.
func (o *Ops) describeHistory(clientID string, history shard.History, more []shard.Event) []inspect.Event {
	for _, e := range o.registry.History.Drops(clientID) {
		history = history.With(e)
	}
	events := slices.Concat(more, history.Events())
	slices.SortStableFunc(events, func(a, b shard.Event) int { return cmp.Compare(a.At, b.At) })
	described := make([]inspect.Event, len(events))
	for i, e := range events {
		described[i] = inspect.Event{
			Time: time.UnixMilli(e.At).UTC(), Kind: registry.EventKinds[e.Kind],
			Remote: e.Remote, Node: e.Node, Reason: e.Reason, Detail: e.Detail, Count: e.Count,
		}
	}
	return described
}
