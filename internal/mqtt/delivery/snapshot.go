package delivery

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Snapshot is a stored session as its new connection finds it. Only that connection changes
// these things, so it need never ask again.
type Snapshot struct {
	Session shard.ID // zero if nothing is stored
	Present bool     // it was there before

	Subscriptions few.Map[shard.Subscription]
	Inbound       []shard.Inbound
	// Released are the deliveries whose PUBREL is to be sent again, and Begun those of QoS 2
	// whose PUBLISH is.
	Released, Begun []shard.Serial

	Barred bool
	// RetainedInFlight says that a retained message could yet be sent again.
	RetainedInFlight bool
}

// SnapshotOf returns that of a session, which may be nil, and whose connection has sent nothing.
func SnapshotOf(s *shard.Session) *Snapshot {
	if s == nil {
		return new(Snapshot)
	}
	snap := &Snapshot{Session: s.ID(), Present: s.Resumed(), Inbound: s.Inbound()}
	s.CopySubscriptions(&snap.Subscriptions)
	snap.Barred, _ = s.Barred()
	snap.RetainedInFlight = firstRetained(s) != shard.AllSent
	s.Deliveries(0, func(d *shard.Delivery, again bool) bool {
		switch {
		case d.Released:
			snap.Released = append(snap.Released, d.Serial)
		case again && d.QoS == 2:
			snap.Begun = append(snap.Begun, d.Serial)
		}
		return again
	})
	return snap
}

// firstRetained returns the first retained message that could yet be sent again, or [shard.AllSent].
func firstRetained(s *shard.Session) shard.Serial {
	first := shard.AllSent
	s.Deliveries(0, func(d *shard.Delivery, _ bool) bool {
		if d.Retain && !d.Released && !d.Borrowed() && !d.Bypassed() {
			first = d.Serial
		}
		return first == shard.AllSent
	})
	return first
}

// StretchBytes is how much of the retained messages that it is owed a session is given at once.
const StretchBytes = 64 << 10

// Progress is how a stored session stands, in the things that others change.
type Progress struct {
	// Drained says that the connection has been handed all of its own that is ahead of the barrier.
	Drained bool
	// RetainedRoom is how many retained messages may be put straight into its window.
	RetainedRoom int
	// FirstRetained is the first of those that could be sent again, or [shard.AllSent].
	FirstRetained shard.Serial
	// Next is after the serials of all its deliveries so far.
	Next shard.Serial
	// Depth counts its messages, and Bypassed those of them that others may pass.
	Depth, Bypassed int64
}

// Progress returns that of the feeder's session.
func (f *Feeder) Progress() Progress {
	s := f.session
	barred, ahead := s.Barred()
	return Progress{
		Drained:       (!barred || ahead == 0) && s.Deliveries(f.next, func(d *shard.Delivery, _ bool) bool { return d.Borrowed() }),
		RetainedRoom:  s.RoomForRetained(StretchBytes),
		FirstRetained: firstRetained(s),
		Next:          s.NextSerial(),
		Depth:         s.Depth().Messages,
		Bypassed:      int64(len(f.trial.bypassed)),
	}
}
