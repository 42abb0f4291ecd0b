package session

import (
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/packet"
)

const (
	// The last 1/quotaReserve of a quota is only for clients that would hold no more than
	// modest of it, so that a few greedy ones cannot shut the others out.
	quotaReserve = 8
	modest       = 32 << 10

	// What cannot be refused at its source may take a quota 1/quotaOverdraft past its limit.
	quotaOverdraft = 4
)

// quota is a node's memory for one kind of thing that clients make it keep. It judges only
// growth, so a store that is past it still opens whole. It is safe for concurrent use.
type quota struct {
	limit   int64
	refusal *packet.Error
	kept    func() int64 // what others count of it
	counted atomic.Int64 // the rest, with what is promised and not yet applied
}

func (q *quota) used() int64 { return q.kept() + q.counted.Load() }

// take counts some growth for a client that holds so much already, if there is room.
func (q *quota) take(held, growth int64) bool {
	if held+growth > modest {
		return q.takeUpTo(q.limit-q.limit/quotaReserve, growth)
	}
	return q.takeUpTo(q.limit, growth)
}

func (q *quota) ceiling() int64 { return q.limit + q.limit/quotaOverdraft }

func (q *quota) takeUpTo(limit, growth int64) bool {
	if q.counted.Add(growth)+q.kept() <= limit {
		return true
	}
	q.counted.Add(-growth)
	return false
}

// The kinds of quota.
const (
	routeQuota = iota
	sessionQuota
	windowQuota
	willQuota
	retainedQuota
	numQuotas
)

type quotas [numQuotas]quota

func (qs *quotas) init(h *Hub) {
	set := func(kind int, limit int64, reason string, kept func() int64) {
		q := &qs[kind]
		q.limit = limit
		q.refusal = packet.Errorf(packet.QuotaExceeded, "%s, which is %d", reason, limit)
		q.kept = kept
	}
	set(routeQuota, int64(h.Limits.MaxRouteBytes), "the broker's subscriptions have reached limits.max_route_bytes",
		func() int64 { return h.router.Bytes() + h.State.SubscriptionBytes() })
	set(sessionQuota, int64(h.Limits.MaxSessionBytes), "stored sessions have reached limits.max_session_bytes", h.State.SessionBytes)
	set(windowQuota, int64(h.Limits.MaxSessionBytes/2), "", h.State.WindowBytes) // which narrows, and refuses nothing
	set(willQuota, int64(h.Limits.MaxWillBytes), "stored wills have reached limits.max_will_bytes", h.State.WillBytes)
	set(retainedQuota, int64(h.Limits.MaxRetainedBytes), "retained messages have reached limits.max_retained_bytes", func() int64 {
		_, bytes := h.retained.Stats()
		return bytes
	})
}

// promises is the room that has been taken for some records. Without it, every client could
// be granted the same room before any of their records was applied.
type promises [numQuotas]int64

// take promises some growth to a client that holds so much, or says why it cannot.
func (p *promises) take(qs *quotas, kind int, held, growth int64) *packet.Error {
	if growth <= 0 {
		return nil
	}
	if !qs[kind].take(held, growth) {
		return qs[kind].refusal
	}
	p[kind] += growth
	return nil
}

// release follows the records, which count for themselves once they are applied.
func (p *promises) release(qs *quotas) {
	for kind, bytes := range p {
		if bytes != 0 {
			qs[kind].counted.Add(-bytes)
		}
	}
	*p = promises{}
}
