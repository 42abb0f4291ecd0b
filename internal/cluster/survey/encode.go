package survey

import (
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// The way from what package inspect has to the schema. decode.go is the way back.

// each converts a list. It keeps one that is empty nil.
func each[From, To any](list []From, convert func(From) To) (converted []To) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

// encodeIfAny converts what may be absent.
func encodeIfAny[From, To any](value *From, convert func(From) *To) *To {
	if value == nil {
		return nil
	}
	return convert(*value)
}

func encodeRequest(r request) *clusterpb.SurveyRequest {
	return &clusterpb.SurveyRequest{
		Op:        string(r.Op),
		Id:        r.ID,
		From:      r.From,
		Limit:     int64(r.Limit),
		HoldNanos: int64(r.Hold),
		Search:    string(r.Search),
		State:     r.State,
		Order:     r.Order,
		NowMillis: r.Now,
	}
}

func encodePart(p part) *clusterpb.SurveyPart {
	m := &clusterpb.SurveyPart{
		Clients:   each(p.Clients, encodeClient),
		Queues:    each(p.Queues, encodeQueue),
		Receivers: each(p.Receivers, encodeReceiver),
		Message:   encodeIfAny(p.Message, encodeMessage),
		Held:      encodeIfAny(p.Held, encodeShare),
		Confirmed: p.Confirmed,
		Chunk:     encodeIfAny(p.Chunk, encodeChunk),
		Working:   p.Working,
		Last:      p.Last,
		Count:     p.Count,
	}
	if p.Last {
		m.Failure = encodeIfAny(p.Failure, encodeFailure)
		m.Summary = encodeSummary(p.Summary)
		m.Samples = each(p.Samples, encodeSample)
		m.Verdict = encodeVerdict(p.Verdict)
		m.Queue = encodeQueue(p.Queue)
		m.Client = encodeClientDetail(p.Client)
	}
	return m
}

func encodeFailure(f failure) *clusterpb.Failure {
	return &clusterpb.Failure{Kind: f.Kind, Text: f.Text}
}

func encodeQueue(q inspect.Queue) *clusterpb.Queue {
	reasons := q.DeadLetterReasons
	return &clusterpb.Queue{
		ClientId:         q.ClientID,
		Messages:         q.Messages,
		Bytes:            q.Bytes,
		OldestAgeSeconds: q.OldestAgeSeconds,
		Connected:        q.Connected,
		Node:             q.Node,
		InFlight:         int64(q.InFlight),
		Full:             q.Full,
		DeadLetters:      q.DeadLetters,
		DeadLetterBytes:  q.DeadLetterBytes,
		DeadLetterReasons: &clusterpb.DeadLetterReasons{
			ReadDenied: reasons.ReadDenied,
			TooLarge:   reasons.TooLarge,
			Refused:    reasons.Refused,
			Unmapped:   reasons.Unmapped,
			Poison:     reasons.Poison,
			Damaged:    reasons.Damaged,
			Operator:   reasons.Operator,
			Abandoned:  reasons.Abandoned,
		},
	}
}

func encodeClient(c inspect.Client) *clusterpb.Client {
	return &clusterpb.Client{
		Queue:         encodeQueue(c.Queue),
		Persistent:    c.Persistent,
		User:          c.User,
		Remote:        c.Remote,
		Protocol:      c.Protocol,
		Subscriptions: int64(c.Subscriptions),
	}
}

func encodeClientDetail(c inspect.ClientDetail) *clusterpb.ClientDetail {
	return &clusterpb.ClientDetail{
		Client:           encodeClient(c.Client),
		Authenticated:    c.Authenticated,
		KeepAliveSeconds: int64(c.KeepAliveSeconds),
		InFlight:         int64(c.InFlight),
		ExpiresInSeconds: c.ExpiresInSeconds,
		WillTopic:        c.WillTopic,
		WhenFull:         c.WhenFull,
		Filters:          each(c.Filters, encodeSubscription),
		Events:           each(c.Events, encodeEvent),
	}
}

func encodeSubscription(s inspect.Subscription) *clusterpb.Subscription {
	return &clusterpb.Subscription{Filter: s.Filter, Qos: uint32(s.QoS), NoLocal: s.NoLocal, RetainAsPublished: s.RetainAsPublished, Id: s.ID}
}

func encodeEvent(e inspect.Event) *clusterpb.Event {
	return &clusterpb.Event{
		TimeMillis: e.Time.UnixMilli(),
		Kind:       e.Kind,
		Remote:     e.Remote,
		Node:       e.Node,
		Reason:     e.Reason,
		Detail:     e.Detail,
		Count:      e.Count,
	}
}

func encodeReceiver(r inspect.Receiver) *clusterpb.Receiver {
	return &clusterpb.Receiver{
		ClientId:   r.ClientID,
		Shared:     r.Shared,
		Filters:    r.Filters,
		Qos:        uint32(r.QoS),
		Connected:  r.Connected,
		Persistent: r.Persistent,
		Allowed:    r.Allowed,
		Queued:     r.Queued,
		Node:       r.Node,
	}
}

func encodeMessage(m inspect.Message) *clusterpb.QueuedMessage {
	return &clusterpb.QueuedMessage{
		Position:   m.Position,
		State:      m.State,
		PacketId:   uint32(m.PacketID),
		Topic:      m.Topic,
		Qos:        uint32(m.QoS),
		Retain:     m.Retain,
		Props:      m.Props,
		Payload:    m.Payload,
		AgeSeconds: m.AgeSeconds,
		Problem:    m.Problem,
		Tries:      int64(m.Tries),
		DeadLetter: encodeIfAny(m.DeadLetter, encodeDeadLetter),
	}
}

func encodeDeadLetter(d inspect.DeadLetter) *clusterpb.DeadLetter {
	return &clusterpb.DeadLetter{Reason: d.Reason, Detail: d.Detail, TimeMillis: d.Time.UnixMilli()}
}

func encodeSummary(s summary) *clusterpb.NodeSummary {
	return &clusterpb.NodeSummary{
		Name:            s.Name,
		Version:         s.Version,
		UptimeSeconds:   s.UptimeSeconds,
		AcceptingWrites: s.AcceptingWrites,
		Connections:     s.Connections,
		Sessions:        s.Sessions,
		Queued:          s.Queued,
		Memory:          encodeRoom(s.Memory),
		Store:           encodeIfAny(s.Store, encodeRoom),
		Scrub:           encodeIfAny(s.Scrub, encodeScrub),
		DeadLetters:     s.DeadLetters,
		Dropped:         s.Dropped,
		Bridges:         each(s.Bridges, encodeBridge),
		Largest:         each(s.Largest, encodeQueue),
		Warnings:        s.Warnings,
	}
}

func encodeRoom(r inspect.Room) *clusterpb.Room {
	return &clusterpb.Room{Used: r.Used, Capacity: r.Capacity, Full: r.Full, SecondsLeft: r.SecondsLeft}
}

func encodeScrub(s inspect.Scrub) *clusterpb.Scrub {
	return &clusterpb.Scrub{
		BytesRead:      s.BytesRead,
		BytesTotal:     s.BytesTotal,
		Passes:         s.Passes,
		LastPassMillis: encodeIfAny(s.LastPass, func(t time.Time) *int64 { return new(t.UnixMilli()) }),
		Damaged:        s.Damaged,
		Mended:         s.Mended,
		Lost:           s.Lost,
		Losses:         each(s.Losses, encodeLoss),
	}
}

func encodeLoss(l inspect.QueueLoss) *clusterpb.QueueLoss {
	return &clusterpb.QueueLoss{Queue: l.Queue, Messages: l.Messages, FirstMillis: l.First.UnixMilli(), LastMillis: l.Last.UnixMilli()}
}

func encodeBridge(b inspect.Bridge) *clusterpb.Bridge {
	return &clusterpb.Bridge{
		Name:                b.Name,
		Url:                 b.URL,
		State:               b.State,
		StateSeconds:        b.StateSeconds,
		Node:                b.Node,
		Queued:              b.Queued,
		QueuedBytes:         b.QueuedBytes,
		DeadLetters:         b.DeadLetters,
		Connections:         b.Connections,
		Out:                 encodeTraffic(b.Out),
		In:                  encodeTraffic(b.In),
		LastError:           b.LastError,
		LastErrorAgeSeconds: b.LastErrorAgeSeconds,
	}
}

func encodeTraffic(t inspect.BridgeTraffic) *clusterpb.BridgeTraffic {
	return &clusterpb.BridgeTraffic{Forwarded: t.Forwarded, Refused: t.Refused, Lost: t.Lost}
}

func encodeSample(s inspect.Sample) *clusterpb.Sample {
	return &clusterpb.Sample{
		TimeMillis:    s.Time,
		Received:      s.Received,
		Sent:          s.Sent,
		ReceivedBytes: s.ReceivedBytes,
		SentBytes:     s.SentBytes,
		Dropped:       s.Dropped,
		Connections:   s.Connections,
		Sessions:      s.Sessions,
		Queued:        s.Queued,
		Retained:      s.Retained,
		MemoryBytes:   s.MemoryBytes,
		StoreBytes:    s.StoreBytes,
	}
}

func encodeVerdict(v inspect.Verdict) *clusterpb.StopVerdict {
	return &clusterpb.StopVerdict{
		Safe:            v.Safe,
		Downtime:        v.Downtime,
		Reason:          v.Reason,
		Replicating:     v.Replication.InProgress,
		ShardsRemaining: int64(v.Replication.Shards),
		BytesRemaining:  v.Replication.Bytes,
	}
}

func encodeShare(s shard.Share) *clusterpb.BackupShare {
	return &clusterpb.BackupShare{
		Shards:   each(s.Shards, func(number int) uint32 { return uint32(number) }),
		Bytes:    s.Bytes,
		Time:     int64(s.Time.Now),
		Wall:     s.Time.Wall,
		Downtime: shard.Downtime{Downtime: s.Downtime}.AppendFields(nil),
	}
}

func encodeChunk(c shard.Chunk) *clusterpb.BackupChunk {
	return &clusterpb.BackupChunk{Shard: uint32(c.Shard), Last: c.Last, Bodies: int64(c.Bodies), Bytes: c.Bytes}
}
