package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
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
	of            *delivery.Subscriber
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
	find          func(name string) (*delivery.Subscriber, error)
	admits        func(*delivery.Subscriber) bool
	rank          func(*delivery.Subscriber) (first, second int64)
}

// page returns its subscribers, and the length of the whole list.
func (o *Ops) page(r ranking) (page []*delivery.Subscriber, total int) {
	now := o.keeper.Now()
	if names, total, ok := o.recent.get(r.query, now); ok {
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
	for s := range o.subscribers {
		if passed++; r.admits(s) {
			item := ranked{name: s.Name, of: s}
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
	o.recent.put(r.query, names, total, passed, now)
	return page, total
}

// describeQueues gives the figures of this moment, which may not be those that ranked them.
func (o *Ops) describeQueues(page []*delivery.Subscriber) []inspect.Queue {
	now, queues := o.keeper.Now(), []inspect.Queue{}
	for _, s := range page {
		queues = append(queues, o.describeQueue(s, now))
	}
	return queues
}

// ListQueues is [inspect.Broker.Queues].
func (o *Ops) ListQueues(q inspect.QueueQuery) (queues []inspect.Queue, total int) {
	now := o.keeper.Now()
	page, total := o.page(ranking{
		query: q, offset: q.Offset, limit: q.Limit, find: o.findQueue,
		admits: func(s *delivery.Subscriber) bool { return q.Search.Finds(s.Name) },
		rank: func(s *delivery.Subscriber) (waited, messages int64) {
			if q.Order == inspect.MostDead {
				return deadDepth(s).Messages, shownDepth(s).Messages
			}
			if messages = shownDepth(s).Messages; q.Order == inspect.Oldest && messages > 0 {
				if first, ok := oldest(s); ok {
					waited = int64(max(now-first.At, 0))
				}
			}
			return waited, messages
		},
	})
	queues = o.describeQueues(page)
	slices.SortFunc(queues, q.Compare)
	return queues, total
}

// LargestQueues returns up to n of the queues that take the most room.
func (o *Ops) LargestQueues(n int) []inspect.Queue {
	page, _ := o.page(ranking{
		query: n, limit: n, find: o.findQueue,
		admits: func(*delivery.Subscriber) bool { return true },
		rank:   func(s *delivery.Subscriber) (int64, int64) { return shownDepth(s).Plus(deadDepth(s)).OnDisk(), 0 },
	})
	return slices.DeleteFunc(o.describeQueues(page), func(q inspect.Queue) bool { return q.Messages+q.DeadLetters == 0 })
}

// Clients implements part of [inspect.Broker].
func (o *Ops) Clients(q inspect.ClientQuery) []inspect.Client {
	page, _ := o.page(ranking{
		query: q, limit: q.Limit, find: o.findClient,
		admits: func(s *delivery.Subscriber) bool {
			return !s.IsGroup() && s.Name > q.After && q.Search.Finds(s.Name) &&
				(q.State == "" || s.Online() == (q.State == inspect.StateConnected))
		},
		rank: func(*delivery.Subscriber) (int64, int64) { return 0, 0 },
	})
	clients := []inspect.Client{}
	for _, s := range page {
		clients = append(clients, o.describeClient(s, false).Client)
	}
	return clients
}
