package shard

import (
	"math"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The records of deliveries that fail. They came with format 2 and cluster version 2.

// DeadLetterVersion is the cluster version from which ending or recalling a session allows for them.
const DeadLetterVersion = 2

// Unanswered counts a try against the deliveries from First up to End, whose connection
// has ended. It comes before the [Detach].
type Unanswered struct {
	Session    ID
	First, End Serial
	// Failed says that the consumer went away. Otherwise the broker ended the connection.
	Failed bool
}

// Append encodes the record.
func (r Unanswered) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeUnanswered, uint64(r.Session), uint64(r.First), uint64(r.End), store.Bit(r.Failed))
}

// Bypass lets later messages past a delivery, which keeps its packet id and no longer takes
// room in the window. That lasts until the connection ends.
type Bypass struct {
	Session ID
	Serial  Serial
}

// Append encodes the record.
func (r Bypass) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeBypass, uint64(r.Session), uint64(r.Serial))
}

// SetAside makes a delivery a dead letter: of the group that lent it, or else of its session.
type SetAside struct {
	Session ID
	Serial  Serial
	Reason  Reason
	// Answered says that it was sent, and refused. Begun says that it may have been sent and
	// was not answered, so that at QoS 2 a PUBREL has to free its packet id.
	Answered, Begun bool
	At              clock.Time
	Detail          string // cut to the length of an event's text
}

// Append encodes the record.
func (r SetAside) Append(dst []byte) []byte {
	dst = store.AppendUint(dst, typeSetAside, uint64(r.Session), uint64(r.Serial), uint64(r.Reason), store.Bit(r.Answered), store.Bit(r.Begun), uint64(r.At))
	return appendShort(dst, r.Detail)
}

func decodeSetAside(d *store.Decoder) SetAside {
	r := SetAside{
		Session:  ID(d.Uint()),
		Serial:   Serial(d.Uint()),
		Reason:   decodeReason(d),
		Answered: d.Bool(),
		Begun:    d.Bool(),
		At:       clock.Time(d.Uint()),
		Detail:   d.Text(),
	}
	return r
}

func decodeReason(d *store.Decoder) Reason {
	reason := d.Uint()
	if reason == 0 || reason >= uint64(reasonLimit) {
		d.Fail()
		return ByOperator
	}
	return Reason(reason)
}

// SetAsideAt makes a dead letter of the message at a position of a queue. Positions count
// from 0, and those in flight come first.
type SetAsideAt struct {
	Queue    ID
	Position int64
	At       clock.Time
}

// Append encodes the record.
func (r SetAsideAt) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeSetAsideAt, uint64(r.Queue), uint64(r.Position), uint64(r.At))
}

func decodeSetAsideAt(d *store.Decoder) SetAsideAt {
	return SetAsideAt{Queue: ID(d.Uint()), Position: decodeAmount(d), At: clock.Time(d.Uint())}
}

func decodeAmount(d *store.Decoder) int64 { return int64(min(d.Uint(), math.MaxInt64)) }

// MaxRetry is the most dead letters that one [Retry] moves.
const MaxRetry = 4096

// Retry moves the first dead letters of each reason to the back of their queue, in the
// order in which they were published.
type Retry struct {
	Queue ID
	// Offer tries them for the sake of the others. One that is set aside again for the same
	// reason gets its place at the front back.
	Offer  bool
	Counts PerReason // encoded as a list of reasons, each with its count
}

// Append encodes the record.
func (r Retry) Append(dst []byte) []byte {
	var pairs []uint64
	for reason, n := range r.Counts {
		if n > 0 {
			pairs = append(pairs, uint64(reason), uint64(n))
		}
	}
	dst = store.AppendUint(dst, typeRetry, uint64(r.Queue), store.Bit(r.Offer), uint64(len(pairs)/2))
	return store.AppendUint(dst, pairs...)
}

func decodeRetry(d *store.Decoder) Retry {
	r := Retry{Queue: ID(d.Uint()), Offer: d.Bool()}
	for range d.Count() {
		reason := decodeReason(d)
		r.Counts[reason] = decodeAmount(d)
	}
	return r
}

// RetryAt is [Retry] for the dead letter at a position. Positions count from 0, through one
// reason after another.
type RetryAt struct {
	Queue    ID
	Position int64
}

// Append encodes the record.
func (r RetryAt) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeRetryAt, uint64(r.Queue), uint64(r.Position))
}

// PurgeDead drops all the dead letters of a queue.
type PurgeDead struct {
	Queue ID
}

// Append encodes the record.
func (r PurgeDead) Append(dst []byte) []byte {
	return store.AppendUint(dst, typePurgeDead, uint64(r.Queue))
}

func (s *State) applyDead(kind uint64, d *store.Decoder) {
	s.needFormat(2)
	switch kind {
	case typeUnanswered:
		s.unanswered(Unanswered{Session: ID(d.Uint()), First: Serial(d.Uint()), End: Serial(d.Uint()), Failed: d.Bool()})
	case typeBypass:
		s.bypass(Bypass{Session: ID(d.Uint()), Serial: Serial(d.Uint())})
	case typeSetAside:
		s.setAside(decodeSetAside(d))
	case typeSetAsideAt:
		s.setAsideAt(decodeSetAsideAt(d))
	case typeRetry:
		s.retry(decodeRetry(d))
	case typeRetryAt:
		s.retryAt(RetryAt{Queue: ID(d.Uint()), Position: decodeAmount(d)})
	case typePurgeDead:
		if owner := s.queue(ID(d.Uint())); owner != nil {
			s.clearDead(owner, Purged)
		}
	}
}
