package ops

import (
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/tally"
)

// Stats is a node's counters and levels.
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
func (o *Ops) Stats() Stats {
	r, counts := o.router, &o.router.Scheduler.Tally
	s := Stats{
		ConnectionsOpened: counts.Get(tally.ConnectionsOpened),
		BytesReceived:     counts.Get(tally.BytesReceived),
		BytesSent:         counts.Get(tally.BytesSent),
		MessagesReceived:  counts.Get(tally.MessagesReceived),
		MessagesSent:      counts.Get(tally.MessagesSent),
		PublisherWaits:    counts.Get(tally.PublisherWaits),
		StallDisconnects:  counts.Get(tally.StallDisconnects),
		WritesElided:      r.Elided(),
		QueuedWrites:      r.WriteBehind.Unstored(),
		Dropped:           counts.Dropped(),
		SetAside:          counts.DeadLetters(),
		DeadLetters:       r.State.DeadLetters(),
		Routes:            r.Routes.Len(),
		QueueBytes:        r.Memory.Used(),
		RouteBytes:        r.Quotas[quota.Routes].Used(),
		SessionBytes:      r.Quotas[quota.Sessions].Used(),
		WillBytes:         r.Quotas[quota.Wills].Used(),
		ConnectionBytes:   r.Writers.Connections.Used(),
		PartialBytes:      o.server.PartialBytes(),
	}
	s.Connected, _ = o.server.Connected()
	s.Sessions, s.Queued = r.State.Totals()
	s.Retained, s.RetainedBytes = r.Retained.Stats()
	return s
}
