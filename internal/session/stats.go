package session

import "github.com/holdfast-mqtt/holdfast/internal/shard"

type counter int

const (
	connectionsOpened counter = iota
	bytesReceived
	bytesSent
	messagesReceived
	messagesSent
	packetsReceived
	repliesSent // packets other than PUBLISH
	publisherWaits
	stallDisconnects

	droppedBehind
	droppedOffline
	droppedExpired
	droppedTooLarge
	droppedSessionEnded
	droppedRefused
	droppedUnrouted
	droppedWill
	droppedNewest
	droppedOldest
	droppedRejected
	droppedPurged
	droppedDamaged
	droppedReadDenied
	droppedWriteDenied
	droppedBySubscriber

	firstSetAside // and then one for each [shard.Reason]

	numCounters = firstSetAside + counter(len(shard.PerReason{}))
	firstDrop   = droppedBehind
)

var dropReasons = map[counter]string{
	droppedBehind:       "slow_subscriber",
	droppedOffline:      "offline",
	droppedExpired:      "expired",
	droppedTooLarge:     "too_large",
	droppedSessionEnded: "session_ended",
	droppedRefused:      "refused",
	droppedUnrouted:     "publisher_left",
	droppedWill:         "will_queue_full",
	droppedNewest:       "drop_newest",
	droppedOldest:       "drop_oldest",
	droppedRejected:     "rejected",
	droppedPurged:       "purged",
	droppedDamaged:      "damaged",
	droppedReadDenied:   "read_denied",
	droppedWriteDenied:  "write_denied",
	droppedBySubscriber: "subscriber_refused",
}

func setAsideFor(reason shard.Reason) counter { return firstSetAside + counter(reason) }

func (t *Turn) publishCounts() {
	for i, n := range &t.counts {
		if n > 0 {
			t.hub.counts[i].Add(n)
			t.counts[i] = 0
		}
	}
}

// Stats is a hub's counters and levels.
type Stats struct {
	ConnectionsOpened uint64
	BytesReceived     uint64
	BytesSent         uint64
	MessagesReceived  uint64
	MessagesSent      uint64
	PublisherWaits    uint64
	StallDisconnects  uint64
	WritesElided      uint64
	Dropped           map[string]uint64 // by reason
	SetAside          map[string]uint64 // the same

	Connected     int64
	Sessions      int64
	Routes        int
	Queued        int64
	DeadLetters   int64
	QueueBytes    int64
	Retained      int
	RetainedBytes int64
	PartialBytes  int64
	QueuedWrites  int64

	// The memory that limits.max_route_bytes and its like count.
	RouteBytes, SessionBytes, WillBytes, ConnectionBytes int64
}

// Stats returns the figures as of the turns that have ended.
func (h *Hub) Stats() Stats {
	s := Stats{
		ConnectionsOpened: h.counts[connectionsOpened].Load(),
		BytesReceived:     h.counts[bytesReceived].Load(),
		BytesSent:         h.counts[bytesSent].Load(),
		MessagesReceived:  h.counts[messagesReceived].Load(),
		MessagesSent:      h.counts[messagesSent].Load(),
		PublisherWaits:    h.counts[publisherWaits].Load(),
		StallDisconnects:  h.counts[stallDisconnects].Load(),
		WritesElided:      h.window.elided.Load(),
		QueuedWrites:      h.window.waiting.Load(),
		Dropped:           map[string]uint64{},
		SetAside:          map[string]uint64{},
		DeadLetters:       h.State.DeadLetters(),
		Connected:         h.connected.Load(),
		Routes:            h.router.Len(),
		QueueBytes:        h.Memory.Used(),
		RouteBytes:        h.quotas[routeQuota].used(),
		SessionBytes:      h.quotas[sessionQuota].used(),
		WillBytes:         h.quotas[willQuota].used(),
		ConnectionBytes:   h.connMemory.used(),
		PartialBytes:      h.input.used.Load() + h.held.Load(),
	}
	s.Sessions, s.Queued = h.State.Totals()
	s.Retained, s.RetainedBytes = h.retained.Stats()
	for c, reason := range dropReasons {
		s.Dropped[reason] = h.counts[c].Load()
	}
	for reason := range shard.Reasons {
		s.SetAside[reason.String()] = h.counts[setAsideFor(reason)].Load()
	}
	return s
}
