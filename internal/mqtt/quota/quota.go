// Package quota bounds, in bytes, what clients can make a node keep.
//
// Subscriptions, sessions, wills and retained messages each have a quota. Whatever keeps them
// counts them as records are applied. A request takes a promise of the most that it can add,
// which lasts until its records are committed, so clients that ask at once cannot all be given
// the same room. Applying refuses nothing, so replicas agree and an old store opens whole.
//
// Everything here is safe for concurrent use, but for [Promises].
package quota

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// The last 1/reserve of a quota is only for clients that would hold no more than
	// modest of it, so that a few greedy ones cannot shut the others out.
	reserve = 8
	modest  = 32 << 10

	// What cannot be refused at its source may take a quota 1/overdraft past its limit.
	overdraft = 4
)

// Quota is a node's memory for one kind of thing. It judges only growth.
type Quota struct {
	limit   int64
	refusal *packet.Error
	kept    func() int64 // what others count of it
	counted atomic.Int64 // the rest, with what is promised and not yet applied
}

// Used returns the bytes that are kept or promised.
func (q *Quota) Used() int64 { return q.kept() + q.counted.Load() }

// Counted returns the part of those that was taken or added here.
func (q *Quota) Counted() int64 { return q.counted.Load() }

// Limit returns the size of the quota.
func (q *Quota) Limit() int64 { return q.limit }

// Refusal returns the error that names the quota's setting.
func (q *Quota) Refusal() *packet.Error { return q.refusal }

// Add counts bytes without asking, or with a negative number gives them back.
func (q *Quota) Add(bytes int64) { q.counted.Add(bytes) }

// Take counts some growth for a client that holds so much already, if there is room.
func (q *Quota) Take(held, growth int64) bool {
	if held+growth > modest {
		return q.takeUpTo(q.limit-q.limit/reserve, growth)
	}
	return q.TakeAny(growth)
}

// TakeAny is Take with nothing kept back for modest clients.
func (q *Quota) TakeAny(growth int64) bool { return q.takeUpTo(q.limit, growth) }

func (q *Quota) takeUpTo(limit, growth int64) bool {
	if q.counted.Add(growth)+q.kept() <= limit {
		return true
	}
	q.counted.Add(-growth)
	return false
}

// HasRoom reports whether a client may add a little that cannot be promised ahead.
func (q *Quota) HasRoom(greedy bool) bool {
	if greedy {
		return q.Used() < q.limit-q.limit/reserve
	}
	return q.Used() < q.limit+q.limit/overdraft
}

// Kind names a quota.
type Kind int

// The kinds. That of windows narrows them, and refuses nothing.
const (
	Routes Kind = iota
	Sessions
	Windows
	Wills
	Retained
	numKinds
)

// Set is a node's quotas, by kind.
type Set [numKinds]Quota

// Kept has, for each kind, what returns the bytes that its keeper counts.
type Kept [numKinds]func() int64

// NewSet returns the quotas that some limits give.
func NewSet(limits *config.Limits, kept Kept) *Set {
	set := new(Set)
	define := func(kind Kind, limit config.Size, reason string) {
		set[kind].limit = int64(limit)
		set[kind].refusal = packet.Errorf(packet.QuotaExceeded, "%s, which is %d", reason, int64(limit))
		set[kind].kept = kept[kind]
	}
	define(Routes, limits.MaxRouteBytes, "the broker's subscriptions have reached limits.max_route_bytes")
	define(Sessions, limits.MaxSessionBytes, "stored sessions have reached limits.max_session_bytes")
	define(Windows, limits.MaxSessionBytes/2, "")
	define(Wills, limits.MaxWillBytes, "stored wills have reached limits.max_will_bytes")
	define(Retained, limits.MaxRetainedBytes, "retained messages have reached limits.max_retained_bytes")
	return set
}

// Promises is the room that has been taken for some records, by kind.
type Promises [numKinds]int64

// Take promises some growth to a client that holds so much, or says why it cannot.
func (p *Promises) Take(set *Set, kind Kind, held, growth int64) *packet.Error {
	if growth <= 0 {
		return nil
	}
	if !set[kind].Take(held, growth) {
		return set[kind].refusal
	}
	p[kind] += growth
	return nil
}

// Release follows the records, which count for themselves once they are applied.
func (p *Promises) Release(set *Set) {
	for kind, size := range p {
		if size != 0 {
			set[kind].Add(-size)
		}
	}
	*p = Promises{}
}
