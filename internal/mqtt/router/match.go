package router

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// Matches is the result of a match, and the memory that the next one reuses. It
// serves one router and one goroutine at a time.
type Matches[S any] struct {
	// Routes has one route for each subscriber. Overlapping subscriptions are
	// merged: the highest QoS, and every identifier [MQTT-3.3.4-2] [MQTT-3.3.4-4].
	// Only the methods of Matches may change it.
	Routes []Route[S]

	// What Routes answers, since a publisher's next message often has the same topic.
	whole              bool
	name               []byte
	publisher, edition uint64

	lock    *sync.RWMutex
	filters []*routes[S]
	ids     packet.Props
}

// Match finds the routes for a valid topic name, but for the No Local ones of
// the subscriber who publishes [MQTT-3.8.3-3].
func (r *Router[S]) Match(name []byte, publisher uint64, m *Matches[S]) {
	if m.whole && m.publisher == publisher && m.edition == r.edition.Load() && bytes.Equal(m.name, name) {
		return
	}
	if m.lock == nil {
		m.lock = &r.locks[r.readers.Add(1)%uint32(len(r.locks))].RWMutex
	}
	m.Routes, m.whole, m.name, m.publisher = m.Routes[:0], true, append(m.name[:0], name...), publisher
	m.lock.RLock()
	m.edition, m.filters = r.edition.Load(), r.trie.Match(name, m.filters[:0])
	for _, rs := range m.filters {
		for i := range rs.list {
			if route := &rs.list[i]; route.ID != publisher || !route.Options.Has(packet.NoLocal) {
				m.Routes = append(m.Routes, *route)
			}
		}
	}
	m.lock.RUnlock()
	if len(m.filters) > 1 {
		m.merge()
	}
}

// Omit takes some routes out of this result.
func (m *Matches[S]) Omit(unwanted func(Route[S]) bool) {
	if kept := slices.DeleteFunc(m.Routes, unwanted); len(kept) < len(m.Routes) {
		m.Routes, m.whole = kept, false
	}
}

// Redirect replaces the subscribers in this result.
func (m *Matches[S]) Redirect(to func(S) S) {
	m.whole = false
	for i := range m.Routes {
		m.Routes[i].Subscriber = to(m.Routes[i].Subscriber)
	}
}

func (m *Matches[S]) merge() {
	slices.SortFunc(m.Routes, func(a, b Route[S]) int { return cmp.Compare(a.ID, b.ID) })
	m.ids = m.ids[:0]
	merged := m.Routes[:0]
	start := -1 // where the identifiers of the last of merged are gathered
	for _, route := range m.Routes {
		if len(merged) == 0 || merged[len(merged)-1].ID != route.ID {
			merged, start = append(merged, route), -1
			continue
		}
		into := &merged[len(merged)-1]
		into.Options = packet.Options(max(into.Options.QoS(), route.Options.QoS())) |
			(into.Options|route.Options)&packet.RetainAsPublished
		if start < 0 {
			start, m.ids = len(m.ids), append(m.ids, into.SubIDs...)
		}
		m.ids = append(m.ids, route.SubIDs...)
		into.SubIDs = m.ids[start:]
	}
	m.Routes = merged
}
