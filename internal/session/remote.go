package session

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
	"github.com/holdfast-mqtt/holdfast/internal/topic"
)

// In a cluster, every route but those of the node's own clean sessions leads to a far
// subscriber, which stands for a queue wherever that is. The node that has the queue
// judges whether it is full, and tells all the others for as long as it is.
const (
	reportEvery = 500 * time.Millisecond
	reportLasts = 3 * reportEvery
)

// remotes is guarded by the member's lock.
type remotes struct {
	far      map[shard.ID]*subscriber
	reported []*subscriber // far ones that are said to be full
	watched  []*subscriber // near ones that are
}

// remote is the part of a subscriber that only a cluster uses.
type remote struct {
	routes int // of a far one

	// For a far one, its depth while it is said to be full. For a near one, not nil
	// while it is watched.
	report   atomic.Pointer[store.Depth]
	reportAt clock.Time
}

func (m *member) learnRoute(f *shard.Fact) {
	filter := f.Name
	if isShared(filter) {
		_, filter, _ = topic.SplitShared(filter)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.far[f.Subscriber]
	switch {
	case f.Route != nil:
		if s == nil {
			s = m.hub.newSubscriber(f.Subscriber, f.Route.Name, nil)
			s.far, s.stored, m.far[s.id] = true, s.id.Incarnation() == 0, s
		}
		if m.hub.router.Add(filter, s.route(f.Route.Options, f.Route.SubIDs)) {
			s.routes++
			m.hub.quotas[routeQuota].counted.Add(routeFactBytes(s.name, f.Name))
		}
	case s != nil && m.hub.router.Remove(filter, uint64(s.id)):
		m.hub.quotas[routeQuota].counted.Add(-routeFactBytes(s.name, f.Name))
		if s.routes--; s.routes == 0 {
			delete(m.far, s.id)
		}
	}
}

// near returns the subscriber of a queue that this node serves, or nil.
func (m *member) near(id shard.ID) *subscriber {
	if id.Incarnation() != 0 {
		if c := m.guest(id); c != nil {
			return c.routed.Load()
		}
	} else if q := m.hub.State.Queue(id); q != nil && m.hub.serves(id.Shard()) {
		return subscriberOf(q)
	}
	return nil
}

// nodeOf returns the incarnation that serves a subscriber, or zero.
func (m *member) nodeOf(id shard.ID) uint64 {
	return cmp.Or(id.Incarnation(), m.servers[id.Shard()].Load())
}

// farDepth is that of this node's replica if that could matter, or else as reported.
func (s *subscriber) farDepth() store.Depth {
	if s.limited && s.stored && !s.hub.member.lagging[s.id.Shard()].Load() {
		if q := s.hub.State.Queue(s.id); q != nil {
			return q.Depth().Plus(q.DeadLetters())
		}
	}
	if depth := s.report.Load(); depth != nil {
		return *depth
	}
	return store.Depth{}
}

var oneMore = store.Depth{Messages: 1, Bytes: 1}

// watch reports a near subscriber's queue, if it has become full.
func (m *member) watch(s *subscriber) {
	if s.report.Load() != nil || !s.full(oneMore) || !s.report.CompareAndSwap(nil, new(store.Depth)) {
		return
	}
	m.report(s, true)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched = append(m.watched, s)
}

func (m *member) report(s *subscriber, full bool) {
	depth := s.depth()
	for _, to := range *m.live.Load() {
		m.tell(to, nil, msgFull, uint64(s.id), store.Bit(full), uint64(depth.Messages), uint64(depth.Bytes))
	}
}

func (m *member) onFull(t *Turn, from uint64, id shard.ID, full bool, depth store.Depth) {
	if server := m.nodeOf(id); server != 0 && server != from {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.far[id]; s != nil && !full {
		s.report.Store(nil)
	} else if s != nil {
		if s.report.Store(&depth); s.reportAt == 0 {
			m.reported = append(m.reported, s)
		}
		s.reportAt = t.now
	}
}

// forgetReports follows a shard's getting a server. The last one will never say that a queue
// has room again, and the new one says by itself which are full.
func (m *member) forgetReports(part int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.reported {
		if s.stored && s.id.Shard() == part {
			s.report.Store(nil)
		}
	}
}

// tickReports repeats or withdraws this node's, and forgets those that have lapsed.
func (m *member) tickReports(t *Turn) {
	m.tickStranded()
	m.mu.Lock()
	m.reported = slices.DeleteFunc(m.reported, func(s *subscriber) bool {
		if t.now > s.reportAt.Add(reportLasts) {
			s.report.Store(nil)
			s.reportAt = 0
		}
		return s.reportAt == 0
	})
	watched := m.watched
	m.watched = nil
	m.mu.Unlock()

	watched = slices.DeleteFunc(watched, func(s *subscriber) bool {
		if s.stored && !m.hub.serves(s.id.Shard()) {
			s.report.Store(nil)
			return true
		}
		full := s.full(oneMore)
		if !full || t.now > s.reportAt.Add(reportEvery) {
			s.reportAt = t.now
			m.report(s, full)
		}
		if !full {
			s.report.Store(nil)
		}
		return !full
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched = append(watched, m.watched...)
}

// sendOn makes a target of a subscriber whose message is not to be stored, and is to
// go through the node that serves it.
func (t *Turn) sendOn(s *subscriber, body *store.Body, how terms) {
	if to := t.hub.member.nodeOf(s.id); to != 0 {
		t.target(s, body, how, to)
	} else {
		t.drop(droppedOffline, s.name)
	}
}

// appendParcels is appendPublish for a cluster: one Publish for each destination. With
// once, each takes effect only the first time. A large body is added to bodies, unless that is nil.
func (t *Turn) appendParcels(dst []byte, bodies *Bodies, once *shard.Once) []byte {
	all, shared := t.publish.Targets, bodies.add(&t.publish.Body)
	for start := 0; start < len(all); {
		// Bring together the targets that go the same way.
		to, end := t.destinations[start], start+1
		for i := end; i < len(all); i++ {
			if t.destinations[i] == to {
				all[i], all[end], t.destinations[i], t.destinations[end] = all[end], all[i], t.destinations[end], to
				end++
			}
		}
		if t.records = t.records[:0]; to >= shard.Count {
			t.records = append(t.records, msgPublish)
		}
		t.publish.Targets, start = all[start:end], end
		if shared {
			dst = bodies.appendParcel(dst, to, t.records, &t.publish, once)
			continue
		}
		if once != nil {
			t.records = once.Append(t.records, t.publish.Append(nil))
		} else {
			t.records = t.publish.Append(t.records)
		}
		dst = appendParcel(dst, to, t.records)
	}
	if t.publish.Targets = all; cap(t.records) > maxProposal {
		t.records = nil
	}
	return append(dst, t.evictions...)
}

// appendClaims lists the places that the turn's Publish has taken in limited queues.
func (t *Turn) appendClaims(claims []claim) []claim {
	for _, s := range t.targets {
		if s.limited {
			claims = append(claims, claim{s, int64(t.publish.Body.Len())})
		}
	}
	return claims
}

// deliver spreads a Publish that another node has sent for subscribers of this one.
func (m *member) deliver(t *Turn) {
	out := outgoing{body: t.received.Body}
	for _, target := range t.received.Targets {
		if s := m.near(target.Queue); s == nil {
			t.counts[droppedSessionEnded]++
		} else if !t.hub.rules.restrict.Load() || s.mayRead(out.body.Topic) {
			t.hand(s, &out, terms{target.QoS, target.Retain, target.SubIDs})
		}
	}
	out.release(t.hub.Memory)
	t.received.Body = store.Body{}
}

// routeClean adds a route of a clean session, or with a nil sub removes it.
func (c *Conn) routeClean(filter string, sub *shard.Subscription) {
	f := shard.Fact{Key: shard.Key{Subscriber: c.self.id, Name: filter}}
	if sub != nil {
		c.hub.router.Add(filter, c.self.route(sub.Options, sub.SubIDs))
	} else {
		c.hub.router.Remove(filter, uint64(c.self.id))
	}
	if m := c.hub.member; m != nil {
		if sub != nil {
			f.Route = &shard.Route{Name: c.client.id, Options: sub.Options, SubIDs: sub.SubIDs}
		}
		m.Announce(c.tenure.Incarnation, new(f))
	}
}

// JudgesByReplicas reports whether it matters to publishers' nodes how far their own
// replicas lag: a policy limits the depth of queues, or these are filling memory.
func (h *Hub) JudgesByReplicas() bool {
	limited := len(h.Queues.Policies) > 0 || h.Queues.MaxMessages > 0 || h.Queues.MaxBytes > 0
	return limited || h.Storage == nil && h.Memory.Free() < h.Memory.Limit/2
}
