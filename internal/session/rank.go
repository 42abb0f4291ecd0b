package session

import (
	"cmp"
	"math"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
)

// No list is kept in order, as that would cost every message something. A page is one
// pass over the subscribers, which sorts only those that might be on it.

// leaders keeps the first n of the items that it is offered.
type leaders[T any] struct {
	n       int
	compare func(a, b T) int
	items   []T
	cut     bool // the first n are in order, and none that follows the last can get in
}

func (l *leaders[T]) offer(item T) {
	if l.n == 0 || l.cut && l.compare(item, l.items[l.n-1]) >= 0 {
		return
	}
	if l.items = append(l.items, item); len(l.items)/2 >= l.n {
		l.items, l.cut = l.sorted(), true
	}
}

func (l *leaders[T]) sorted() []T {
	slices.SortFunc(l.items, l.compare)
	return l.items[:min(l.n, len(l.items))]
}

// ranked is a subscriber with what orders it, most first.
type ranked struct {
	first, second int64
	name          string
	of            *subscriber
}

func compareRanks(a, b ranked) int {
	switch {
	case a.first != b.first:
		return cmp.Compare(b.first, a.first)
	case a.second != b.second:
		return cmp.Compare(b.second, a.second)
	}
	return cmp.Compare(a.name, b.name)
}

// A ranking says who is on a list, and in what order; those that tie are in order of name.
type ranking struct {
	query         any // comparable, and the same only for the same page
	offset, limit int
	find          func(name string) (*subscriber, error)
	admits        func(*subscriber) bool
	rank          func(*subscriber) (first, second int64)
}

// page returns its subscribers, and the length of the whole list.
func (h *Hub) page(r ranking) (page []*subscriber, total int) {
	now := h.Clock.Now()
	if names, total, ok := h.recent.get(r.query, now); ok {
		for _, name := range names {
			if s, err := r.find(name); err == nil && r.admits(s) {
				page = append(page, s)
			}
		}
		if len(page) == len(names) { // a short page would pass for the last
			return page, total
		}
	}
	first, passed := leaders[ranked]{n: r.offset + min(r.limit, math.MaxInt-r.offset), compare: compareRanks}, 0
	for s := range h.subscribers {
		if passed++; r.admits(s) {
			item := ranked{name: s.name, of: s}
			item.first, item.second = r.rank(s)
			first.offer(item)
			total++
		}
	}
	var names []string
	page = nil
	for _, item := range first.sorted()[min(r.offset, total):] {
		page, names = append(page, item.of), append(names, item.name)
	}
	h.recent.put(r.query, names, total, passed, now)
	return page, total
}

// describeQueues gives the figures of this moment, which may not be those that ranked them.
func (h *Hub) describeQueues(page []*subscriber) []inspect.Queue {
	now, queues := h.Clock.Now(), []inspect.Queue{}
	for _, s := range page {
		queues = append(queues, s.describeQueue(s.shownDepth(), now))
	}
	return queues
}

// ListQueues is [inspect.Broker.Queues].
func (h *Hub) ListQueues(q inspect.QueueQuery) (queues []inspect.Queue, total int) {
	now := h.Clock.Now()
	page, total := h.page(ranking{
		query: q, offset: q.Offset, limit: q.Limit, find: h.findQueue,
		admits: func(s *subscriber) bool { return q.Search.Finds(s.name) },
		rank: func(s *subscriber) (waited, messages int64) {
			if q.Order == inspect.MostDead {
				return s.deadDepth().Messages, s.shownDepth().Messages
			}
			if messages = s.shownDepth().Messages; q.Order == inspect.Oldest && messages > 0 {
				if oldest, ok := s.oldest(); ok {
					waited = int64(max(now-oldest.At, 0))
				}
			}
			return waited, messages
		},
	})
	queues = h.describeQueues(page)
	slices.SortFunc(queues, q.Compare)
	return queues, total
}

// LargestQueues returns up to n of the queues that take the most room.
func (h *Hub) LargestQueues(n int) []inspect.Queue {
	page, _ := h.page(ranking{
		query: n, limit: n, find: h.findQueue,
		admits: func(*subscriber) bool { return true },
		rank:   func(s *subscriber) (int64, int64) { return s.shownDepth().Plus(s.deadDepth()).OnDisk(), 0 },
	})
	return slices.DeleteFunc(h.describeQueues(page), func(q inspect.Queue) bool { return q.Messages+q.DeadLetters == 0 })
}

// Clients implements part of [inspect.Broker].
func (h *Hub) Clients(q inspect.ClientQuery) []inspect.Client {
	page, _ := h.page(ranking{
		query: q, limit: q.Limit, find: h.findClient,
		admits: func(s *subscriber) bool {
			return s.group == nil && s.name > q.After && q.Search.Finds(s.name) &&
				(q.State == "" || s.online() == (q.State == inspect.StateConnected))
		},
		rank: func(*subscriber) (int64, int64) { return 0, 0 },
	})
	clients := []inspect.Client{}
	for _, s := range page {
		clients = append(clients, h.describeClient(s, false).Client)
	}
	return clients
}
