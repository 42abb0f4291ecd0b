package survey

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The way from the schema to what package inspect has. Any message within another may be absent.

// decodeIfAny keeps one that is absent nil.
func decodeIfAny[From, To any](m *From, convert func(*From) To) *To {
	if m == nil {
		return nil
	}
	return new(convert(m))
}

func decodeTime(millis int64) time.Time { return time.UnixMilli(millis).UTC() }

func decodeRequest(m *clusterpb.SurveyRequest) request {
	return request{
		Op:     operation(m.Op),
		ID:     m.Id,
		From:   m.From,
		Limit:  int(min(max(m.Limit, 0), math.MaxInt)),
		Hold:   time.Duration(m.HoldNanos),
		Search: inspect.Search(m.Search),
		State:  m.State,
		Order:  m.Order,
		Now:    m.NowMillis,
	}
}

// decodePart checks what a backup goes by. The rest is only shown.
func decodePart(m *clusterpb.SurveyPart) (part, error) {
	held, err := decodeShare(m.Held)
	if err != nil || m.Chunk.GetShard() >= shard.Count {
		return part{}, errors.New("its answer cannot be read")
	}
	return part{
		Clients:   each(m.Clients, decodeClient),
		Queues:    each(m.Queues, decodeQueue),
		Receivers: each(m.Receivers, decodeReceiver),
		Message:   decodeIfAny(m.Message, decodeMessage),
		Held:      held,
		Confirmed: m.Confirmed,
		Chunk:     decodeIfAny(m.Chunk, decodeChunk),
		Working:   m.Working,
		Last:      m.Last,
		Failure:   decodeIfAny(m.Failure, decodeFailure),
		Summary:   decodeSummary(m.Summary),
		Samples:   each(m.Samples, decodeSample),
		Verdict:   decodeVerdict(m.Verdict),
		Queue:     decodeQueue(m.Queue),
		Client:    decodeClientDetail(m.Client),
		Count:     m.Count,
	}, nil
}

func decodeFailure(m *clusterpb.Failure) failure { return failure{Kind: m.Kind, Text: m.Text} }

func decodeQueue(m *clusterpb.Queue) inspect.Queue {
	reasons := m.GetDeadLetterReasons()
	return inspect.Queue{
		ClientID:         m.GetClientId(),
		Messages:         m.GetMessages(),
		Bytes:            m.GetBytes(),
		OldestAgeSeconds: m.GetOldestAgeSeconds(),
		Connected:        m.GetConnected(),
		Node:             m.GetNode(),
		InFlight:         int(m.GetInFlight()),
		Full:             m.GetFull(),
		DeadLetters:      m.GetDeadLetters(),
		DeadLetterBytes:  m.GetDeadLetterBytes(),
		DeadLetterReasons: inspect.DeadLetterReasons{
			ReadDenied: reasons.GetReadDenied(),
			TooLarge:   reasons.GetTooLarge(),
			Refused:    reasons.GetRefused(),
			Unmapped:   reasons.GetUnmapped(),
			Poison:     reasons.GetPoison(),
			Damaged:    reasons.GetDamaged(),
			Operator:   reasons.GetOperator(),
			Abandoned:  reasons.GetAbandoned(),
		},
	}
}

func decodeClient(m *clusterpb.Client) inspect.Client {
	return inspect.Client{
		Queue:         decodeQueue(m.GetQueue()),
		Persistent:    m.GetPersistent(),
		User:          m.GetUser(),
		Remote:        m.GetRemote(),
		Protocol:      m.GetProtocol(),
		Subscriptions: int(m.GetSubscriptions()),
	}
}

func decodeClientDetail(m *clusterpb.ClientDetail) inspect.ClientDetail {
	if m == nil {
		return inspect.ClientDetail{}
	}
	return inspect.ClientDetail{
		Client:           decodeClient(m.Client),
		Authenticated:    m.Authenticated,
		KeepAliveSeconds: int(m.KeepAliveSeconds),
		InFlight:         int(m.InFlight),
		ExpiresInSeconds: m.ExpiresInSeconds,
		WillTopic:        m.WillTopic,
		WhenFull:         m.WhenFull,
		Filters:          each(m.Filters, decodeSubscription),
		Events:           each(m.Events, decodeEvent),
	}
}

func decodeSubscription(m *clusterpb.Subscription) inspect.Subscription {
	return inspect.Subscription{Filter: m.Filter, QoS: byte(m.Qos), NoLocal: m.NoLocal, RetainAsPublished: m.RetainAsPublished, ID: m.Id}
}

func decodeEvent(m *clusterpb.Event) inspect.Event {
	return inspect.Event{
		Time:   decodeTime(m.TimeMillis),
		Kind:   m.Kind,
		Remote: m.Remote,
		Node:   m.Node,
		Reason: m.Reason,
		Detail: m.Detail,
		Count:  m.Count,
	}
}

func decodeReceiver(m *clusterpb.Receiver) inspect.Receiver {
	return inspect.Receiver{
		ClientID:   m.ClientId,
		Shared:     m.Shared,
		Filters:    m.Filters,
		QoS:        byte(m.Qos),
		Connected:  m.Connected,
		Persistent: m.Persistent,
		Allowed:    m.Allowed,
		Queued:     m.Queued,
		Node:       m.Node,
	}
}

func decodeMessage(m *clusterpb.QueuedMessage) inspect.Message {
	return inspect.Message{
		Position:   m.Position,
		State:      m.State,
		PacketID:   uint16(m.PacketId),
		Topic:      m.Topic,
		QoS:        byte(m.Qos),
		Retain:     m.Retain,
		Props:      m.Props,
		Payload:    m.Payload,
		AgeSeconds: m.AgeSeconds,
		Problem:    m.Problem,
		Tries:      int(m.Tries),
		DeadLetter: decodeIfAny(m.DeadLetter, decodeDeadLetter),
	}
}

func decodeDeadLetter(m *clusterpb.DeadLetter) inspect.DeadLetter {
	return inspect.DeadLetter{Reason: m.Reason, Detail: m.Detail, Time: decodeTime(m.TimeMillis)}
}

func decodeSummary(m *clusterpb.NodeSummary) summary {
	if m == nil {
		return summary{}
	}
	return summary{
		Node: inspect.Node{
			Name:            m.Name,
			Version:         m.Version,
			UptimeSeconds:   m.UptimeSeconds,
			AcceptingWrites: m.AcceptingWrites,
			Connections:     m.Connections,
			Sessions:        m.Sessions,
			Queued:          m.Queued,
			Memory:          decodeRoom(m.Memory),
			Store:           decodeIfAny(m.Store, decodeRoom),
			Scrub:           decodeIfAny(m.Scrub, decodeScrub),
		},
		DeadLetters: m.DeadLetters,
		Dropped:     m.Dropped,
		Bridges:     each(m.Bridges, decodeBridge),
		Largest:     each(m.Largest, decodeQueue),
		Warnings:    m.Warnings,
	}
}

func decodeRoom(m *clusterpb.Room) inspect.Room {
	if m == nil {
		return inspect.Room{}
	}
	return inspect.Room{Used: m.Used, Capacity: m.Capacity, Full: m.Full, SecondsLeft: m.SecondsLeft}
}

func decodeScrub(m *clusterpb.Scrub) inspect.Scrub {
	return inspect.Scrub{
		BytesRead:  m.BytesRead,
		BytesTotal: m.BytesTotal,
		Passes:     m.Passes,
		LastPass:   decodeIfAny(m.LastPassMillis, func(millis *int64) time.Time { return decodeTime(*millis) }),
		Damaged:    m.Damaged,
		Mended:     m.Mended,
		Lost:       m.Lost,
		Losses:     append([]inspect.QueueLoss{}, each(m.Losses, decodeLoss)...), // which the API never shows as null
	}
}

func decodeLoss(m *clusterpb.QueueLoss) inspect.QueueLoss {
	return inspect.QueueLoss{Queue: m.Queue, Messages: m.Messages, First: decodeTime(m.FirstMillis), Last: decodeTime(m.LastMillis)}
}

func decodeBridge(m *clusterpb.Bridge) inspect.Bridge {
	return inspect.Bridge{
		Name:                m.Name,
		URL:                 m.Url,
		State:               m.State,
		StateSeconds:        m.StateSeconds,
		Node:                m.Node,
		Queued:              m.Queued,
		QueuedBytes:         m.QueuedBytes,
		DeadLetters:         m.DeadLetters,
		Connections:         m.Connections,
		Out:                 decodeTraffic(m.Out),
		In:                  decodeTraffic(m.In),
		LastError:           m.LastError,
		LastErrorAgeSeconds: m.LastErrorAgeSeconds,
	}
}

func decodeTraffic(m *clusterpb.BridgeTraffic) inspect.BridgeTraffic {
	return inspect.BridgeTraffic{Forwarded: m.GetForwarded(), Refused: m.GetRefused(), Lost: m.GetLost()}
}

func decodeSample(m *clusterpb.Sample) inspect.Sample {
	return inspect.Sample{
		Time:          m.TimeMillis,
		Received:      m.Received,
		Sent:          m.Sent,
		ReceivedBytes: m.ReceivedBytes,
		SentBytes:     m.SentBytes,
		Dropped:       m.Dropped,
		Connections:   m.Connections,
		Sessions:      m.Sessions,
		Queued:        m.Queued,
		Retained:      m.Retained,
		MemoryBytes:   m.MemoryBytes,
		StoreBytes:    m.StoreBytes,
	}
}

func decodeVerdict(m *clusterpb.StopVerdict) inspect.Verdict {
	return inspect.Verdict{
		Safe:        m.GetSafe(),
		Downtime:    m.GetDowntime(),
		Reason:      m.GetReason(),
		Replication: inspect.Replication{InProgress: m.GetReplicating(), Shards: int(m.GetShardsRemaining()), Bytes: m.GetBytesRemaining()},
	}
}

func decodeShare(m *clusterpb.BackupShare) (*shard.Share, error) {
	if m == nil {
		return nil, nil
	}
	d := store.NewDecoder(m.Downtime)
	share := &shard.Share{
		Shards:   each(m.Shards, func(number uint32) int { return int(number) }),
		Bytes:    m.Bytes,
		Time:     clock.Reading{Now: clock.Time(m.Time), Wall: m.Wall},
		Downtime: shard.DecodeDowntime(&d).Downtime,
	}
	if slices.ContainsFunc(m.Shards, func(number uint32) bool { return number >= shard.Count }) {
		d.Fail()
	}
	return share, d.Err()
}

func decodeChunk(m *clusterpb.BackupChunk) shard.Chunk {
	return shard.Chunk{Shard: int(m.Shard), Last: m.Last, Bodies: int(m.Bodies), Bytes: m.Bytes}
}
