package edge

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/edge/edgepb"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	reportEvery = 500 * time.Millisecond
	reportLasts = 3 * reportEvery
)

// farQueues are what every route leads to, but those of the node's own clean sessions. A publisher's
// node cannot ask each queue for room, so the node that serves a queue tells all the others for as
// long as it is full. A limit that makes publishers wait can therefore be passed by what is in flight.
type farQueues struct {
	*view
	router *delivery.Router

	mu       sync.Mutex // a leaf
	byID     map[shard.ID]*farQueue
	reported []*farQueue // that are said to be full
	watched  []watched   // of this node's own, that are
}

// farQueue implements [delivery.Far].
type farQueue struct {
	all        *farQueues
	subscriber *delivery.Subscriber
	routes     int
	full       atomic.Pointer[store.Depth]
	reportedAt clock.Time

	declined atomic.Int32 // offers in a row
	skip     atomic.Int32 // messages that are to be written before the next
}

// A queue that declines offers has twice as many messages written before each next one, up to
// two to the power of this.
const mostDeclined = 10

// mayTake reports whether a message is worth offering.
func (q *farQueue) mayTake() bool {
	if q.skip.Load() > 0 {
		q.skip.Add(-1)
		return false
	}
	return !topic.IsShared(q.subscriber.Name)
}

func (q *farQueue) answered(taken bool) {
	declined := q.declined.Load()
	if !taken {
		q.declined.Store(min(declined+1, mostDeclined))
		q.skip.Store(1 << declined)
	} else if declined > 0 {
		q.declined.Store(0)
	}
}

type watched struct {
	queue      *delivery.Subscriber
	reportedAt clock.Time
}

func (qs *farQueues) learnRoute(f *shard.Fact) {
	_, filter, _ := topic.SplitShared(f.Name)
	size := &qs.router.Quotas[quota.Routes]
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byID[f.Subscriber]
	switch {
	case f.Route != nil:
		if q == nil {
			q = &farQueue{all: qs, subscriber: qs.router.NewSubscriber(f.Subscriber, f.Route.Name)}
			q.subscriber.Far, q.subscriber.Stored = q, f.Subscriber.Epoch() == 0
			qs.byID[f.Subscriber] = q
		}
		if qs.router.Routes.Add(filter, q.subscriber.Route(f.Route.Options, f.Route.SubIDs)) {
			q.routes++
			size.Add(routeFactBytes(q.subscriber.Name, f.Name))
		}
	case q != nil && qs.router.Routes.Remove(filter, uint64(f.Subscriber)):
		size.Add(-routeFactBytes(q.subscriber.Name, f.Name))
		q.routes--
		if q.routes == 0 {
			delete(qs.byID, f.Subscriber)
		}
	}
}

// Depth is that of this node's replica if that could matter, or else as reported.
func (q *farQueue) Depth() store.Depth {
	if s := q.subscriber; s.Limited() && s.Stored && !q.all.shards[s.ID.Shard()].lagging.Load() {
		if replica := q.all.router.State.Queue(s.ID); replica != nil {
			return replica.Depth().Plus(replica.DeadLetters())
		}
	}
	if depth := q.full.Load(); depth != nil {
		return *depth
	}
	return store.Depth{}
}

func (q *farQueue) Full() *store.Depth { return q.full.Load() }

func (q *farQueue) Reachable() bool { return q.all.nodeOf(q.subscriber.ID) != 0 }

func (q *farQueue) HoldsBack() {
	id := q.subscriber.ID
	q.all.tell(q.all.epoch.Load(), q.all.nodeOf(id), &edgepb.Message{Id: uint64(id), Body: &edgepb.Message_PublisherWaits{}})
}

// watch reports one of this node's own queues, if it has become full.
func (qs *farQueues) watch(s *delivery.Subscriber) {
	if s.Reported.Load() || !s.IsFull() || s.Reported.Swap(true) {
		return
	}
	qs.report(s, true)
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.watched = append(qs.watched, watched{queue: s})
}

func (qs *farQueues) report(s *delivery.Subscriber, full bool) {
	depth := s.Depth()
	news := &edgepb.QueueFull{Full: full, Messages: depth.Messages, Bytes: depth.Bytes}
	for _, to := range *qs.live.Load() {
		qs.tell(qs.epoch.Load(), to, &edgepb.Message{Id: uint64(s.ID), Body: &edgepb.Message_QueueFull{QueueFull: news}})
	}
}

func (qs *farQueues) onFull(t *turn.Turn, from uint64, id shard.ID, news *edgepb.QueueFull) {
	if server := qs.nodeOf(id); server != 0 && server != from {
		return
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	switch q := qs.byID[id]; {
	case q == nil:
	case !news.GetFull():
		q.full.Store(nil)
	default:
		q.full.Store(&store.Depth{Messages: news.GetMessages(), Bytes: news.GetBytes()})
		if q.reportedAt == 0 {
			qs.reported = append(qs.reported, q)
		}
		q.reportedAt = t.Now
	}
}

// forgetReports follows a shard's getting a server. The last one will never say that a queue
// has room again, and the new one says by itself which are full.
func (qs *farQueues) forgetReports(part int) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, q := range qs.reported {
		if q.subscriber.Stored && q.subscriber.ID.Shard() == part {
			q.full.Store(nil)
		}
	}
}

// tick repeats or withdraws this node's reports, and forgets those that have lapsed.
func (qs *farQueues) tick(t *turn.Turn) {
	qs.mu.Lock()
	qs.reported = slices.DeleteFunc(qs.reported, func(q *farQueue) bool {
		if t.Now > q.reportedAt.Add(reportLasts) {
			q.full.Store(nil)
			q.reportedAt = 0
		}
		return q.reportedAt == 0
	})
	all := qs.watched
	qs.watched = nil
	qs.mu.Unlock()

	stillFull := all[:0]
	for _, w := range all {
		served := !w.queue.Stored || qs.router.Serves(w.queue.ID.Shard())
		full := served && w.queue.IsFull()
		if served && (!full || t.Now > w.reportedAt.Add(reportEvery)) {
			w.reportedAt = t.Now
			qs.report(w.queue, full)
		}
		w.queue.Reported.Store(full)
		if full {
			stillFull = append(stillFull, w)
		}
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.watched = slices.Concat(stillFull, qs.watched)
}
