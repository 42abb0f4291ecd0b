package session

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// BridgePrefix starts the client id of each bridge's session. Those are residents:
// persistent sessions that belong to a part of the broker, and never expire.
const BridgePrefix = "$bridge/"

func isResident(clientID string) bool { return strings.HasPrefix(clientID, BridgePrefix) }

// Resident is what is stored of a resident's session.
type Resident struct {
	Subscriptions map[string]packet.Options // by filter
	Awaiting      []uint16                  // the packet ids of its QoS 2 messages that await PUBREL
}

// Serves reports whether a client's persistent session is this node's to look after.
func (h *Hub) Serves(clientID string) bool { return h.serves(shard.Of(clientID)) }

// Served reports the same of every shard.
func (h *Hub) Served() (served [shard.Count]bool) {
	for part := range served {
		served[part] = h.serves(part)
	}
	return served
}

// Residents returns the client ids of the residents in a shard.
func (h *Hub) Residents(part int) []string {
	return slices.DeleteFunc(h.State.ClientIDs(part), func(id string) bool { return !isResident(id) })
}

// Resident returns a copy of a resident's session, which is empty if there is none.
func (h *Hub) Resident(clientID string) Resident {
	r := Resident{Subscriptions: map[string]packet.Options{}}
	if session, _ := h.State.Client(clientID); session != nil {
		for filter, sub := range session.Subscriptions() {
			r.Subscriptions[filter] = sub.Options
		}
		r.Awaiting = session.Inbound(0)
	}
	return r
}

// Backlog returns how many messages wait or are in flight for a resident, and their bytes.
func (h *Hub) Backlog(clientID string) (messages, bytes int64) {
	session, _ := h.State.Client(clientID)
	if session == nil {
		return 0, 0
	}
	depth := subscriberOf(&session.Queue).shownDepth()
	return depth.Messages, depth.Bytes
}

// DeadLetters returns how many a resident has.
func (h *Hub) DeadLetters(clientID string) int64 {
	session, _ := h.State.Client(clientID)
	if session == nil {
		return 0
	}
	return session.DeadLetters().Messages
}

// Vet says why a resident's PUBLISH can never be taken, or returns nil.
func (h *Hub) Vet(p *packet.Publish) error {
	if err := topic.CheckName(p.Topic, h.Limits.MaxTopicDepth); err != nil {
		return err
	}
	if reserved(p.Topic) {
		return errReserved
	}
	return h.VetProperties(p.Props)
}

// VetProperties is the part of [Hub.Vet] that [Hub.Enqueue] needs too.
func (h *Hub) VetProperties(props packet.Props) error {
	if len(props) == 0 {
		return nil
	}
	_, err := new(Turn).readProps(new(store.Body), props, 0)
	return err
}

// Enqueue stores a message in a resident's queue alone, whatever its topic. It makes no room
// for it, and fails if there is none.
func (h *Hub) Enqueue(ctx context.Context, clientID string, p *packet.Publish) error {
	s, err := h.findStored(clientID)
	if err != nil {
		return err
	}
	var claims []claim
	done := make(outcome, 1)
	h.Do(func(t *Turn) {
		body := store.Body{Topic: p.Topic, Payload: p.Payload, At: t.now, QoS: p.QoS}
		if _, err := t.readProps(&body, p.Props, t.now); err != nil {
			done <- err
			return
		}
		if s.full(one(&body)) {
			done <- errQueueFull
			return
		}
		t.startPublish(&body)
		t.target(s, &body, terms{qos: p.QoS}, uint64(s.id.Shard()))
		if m := h.member; m != nil {
			claims = t.appendClaims(nil)
			t.proposeInCluster(Proposal{Tenure: Tenure{Incarnation: m.incarnation.Load()}, Parcels: t.appendParcels(nil, nil, nil)}, done)
		} else {
			t.propose(t.appendPublish(nil), done)
		}
	})
	defer releaseClaims(claims)
	return done.wait(ctx)
}

// RetryFor starts to retry those of a resident's dead letters that have one of some reasons.
func (h *Hub) RetryFor(clientID string, reasons ...shard.Reason) {
	s, err := h.findStored(clientID)
	if err != nil {
		return // then it has none
	}
	job, counts := &retryJob{queue: s}, s.queue.DeadByReason()
	for _, reason := range reasons {
		job.left[reason] = counts[reason]
	}
	if job.left.Sum() > 0 {
		h.Do(func(*Turn) { h.retrier.start(job) })
	}
}

// triedMark tells a resident that it has been sent a message before. Others are told with a
// user property, which a bridge would pass on as the publisher's.
var triedMark = packet.Props(nil).AddInt(packet.SubscriptionID, 1)

// WasTried reports whether a resident has been sent a delivery before, under any packet id.
func WasTried(p *packet.Publish) bool {
	_, marked := p.Props.Find(packet.SubscriptionID)
	return marked
}

// StillRetains reports whether what a retained PUBLISH did to its topic has not been undone.
func (h *Hub) StillRetains(ctx context.Context, p *packet.Publish) bool {
	var current store.Body
	name := string(p.Topic)
	err := h.scanRetained(ctx, name, name, func(found []*shard.Retained) bool {
		for _, r := range found {
			r.Msg.View(&current)
		}
		return true
	})
	return err != nil || bytes.Equal(current.Payload, p.Payload)
}

// Resubscribe gives a resident exactly these subscriptions, none of them shared, and a
// session if it has none. A new one is owed the retained messages unless its options
// say never. It takes no connection, since that would be sent the QoS 0 messages that
// are queued.
func (h *Hub) Resubscribe(ctx context.Context, clientID string, want map[string]packet.Options) error {
	var tenure Tenure
	if h.member != nil {
		if tenure = h.member.tenure(shard.Of(clientID)); tenure.Term == 0 {
			return ErrDeposed
		}
	}
	records := h.appendResubscribe(nil, clientID, want)
	if records == nil {
		return nil
	}
	done := make(outcome, 1)
	h.Do(func(t *Turn) {
		if h.member != nil {
			t.proposeInCluster(Proposal{Tenure: tenure, Records: records, Confirm: true}, done)
		} else {
			t.propose(records, done)
		}
	})
	return done.wait(ctx)
}

func (h *Hub) appendResubscribe(records []byte, clientID string, want map[string]packet.Options) []byte {
	var id shard.ID
	var have map[string]shard.Subscription
	if session, _ := h.State.Client(clientID); session != nil {
		id, have = session.ID(), session.Subscriptions()
	} else {
		id = h.State.NewID(clientID)
		records = shard.Open{Session: id, ClientID: clientID, Durable: true, Expiry: shard.NeverExpires, Window: 1}.Append(records)
		records = shard.Detach{Session: id, At: h.Clock.Now(), Expiry: shard.NeverExpires}.Append(records)
	}
	for _, filter := range slices.Sorted(maps.Keys(have)) {
		if _, kept := want[filter]; !kept {
			records = shard.Unsubscribe{Session: id, Filter: filter}.Append(records)
		}
	}
	for _, filter := range slices.Sorted(maps.Keys(want)) {
		if old, exists := have[filter]; !exists || old.Options != want[filter] {
			replay := !exists && !want[filter].Has(packet.RetainedNever)
			records = shard.Subscribe{Session: id, Filter: filter, Options: want[filter], Replay: replay}.Append(records)
		}
	}
	return records
}
