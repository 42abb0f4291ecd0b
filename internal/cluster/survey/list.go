package survey

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// Clients is [inspect.Broker.Clients], over all nodes.
func (b *Broker) Clients(ctx context.Context, q inspect.ClientQuery) ([]inspect.Client, error) {
	own, err := b.Local.Clients(ctx, q)
	if err != nil {
		return nil, err
	}
	page := []inspect.Client{}
	_, err = merger[inspect.Client]{
		items: func(p part) []inspect.Client { return p.Clients },
		order: func(x, y inspect.Client) int { return cmp.Compare(x.ClientID, y.ClientID) },
		take: func(c inspect.Client, node string) bool {
			c.Node = node
			switch last := len(page) - 1; {
			case last >= 0 && page[last].ClientID == c.ClientID: // it is moving, and on both nodes
				if c.Connected {
					page[last] = c
				}
			case len(page) >= q.Limit:
				return false
			default:
				page = append(page, c)
			}
			return true
		},
	}.run(ctx, b, own, request{Op: opClients, ID: q.After, Limit: q.Limit, Search: q.Search, State: q.State})
	if err != nil {
		return nil, err
	}
	return page, nil
}

// Queues is [inspect.Broker.Queues], over all nodes. Each ranks its own once, and
// streams them as far as the page might reach.
func (b *Broker) Queues(ctx context.Context, query inspect.QueueQuery) (page []inspect.Queue, total int, err error) {
	offset, limit := query.Offset, query.Limit
	query.Offset, query.Limit = 0, offset+min(limit, math.MaxInt-offset)
	own, total, err := b.Local.Queues(ctx, query)
	if err != nil {
		return nil, 0, err
	}
	page = []inspect.Queue{}
	elsewhere, err := merger[inspect.Queue]{
		items: func(p part) []inspect.Queue { return p.Queues },
		order: query.Compare,
		take: func(q inspect.Queue, node string) bool {
			q.Node = node
			if offset > 0 {
				offset--
			} else if len(page) < limit {
				page = append(page, q)
			}
			return len(page) < limit
		},
	}.run(ctx, b, own, request{Op: opQueues, Limit: query.Limit, Search: query.Search, Order: query.Order})
	if err != nil {
		return nil, 0, err
	}
	return page, total + elsewhere, nil
}

// Receivers is [inspect.Broker.Receivers], over all nodes.
func (b *Broker) Receivers(ctx context.Context, topic string, limit int) (page []inspect.Receiver, total int, err error) {
	own, total, err := b.Local.Receivers(ctx, topic, limit)
	if err != nil {
		return nil, 0, err
	}
	elsewhere, err := merger[inspect.Receiver]{
		items: func(p part) []inspect.Receiver { return p.Receivers },
		order: func(x, y inspect.Receiver) int { return cmp.Compare(x.ClientID, y.ClientID) },
		take: func(r inspect.Receiver, node string) bool {
			r.Node = node
			page = append(page, r)
			return len(page) < limit
		},
	}.run(ctx, b, own, request{Op: opReceivers, ID: topic, Limit: limit})
	if err != nil {
		return nil, 0, err
	}
	return page, total + elsewhere, nil
}

// merger merges the ordered lists of all nodes, holding one part from each peer.
type merger[T any] struct {
	items func(part) []T
	order func(T, T) int
	take  func(item T, node string) (more bool)
}

// source is what is left of one node's list.
type source[T any] struct {
	node  string
	items []T
	call  *call // for the rest, unless ended
	ended bool
	count int
}

// fill leaves a source without items only at its end.
func (m merger[T]) fill(s *source[T]) error {
	for len(s.items) == 0 && !s.ended {
		p, err := s.call.next()
		if err != nil {
			return err
		}
		s.items, s.ended, s.count = m.items(p), p.Last, int(p.Count)
	}
	return nil
}

// run merges the local node's list with the peers' answers to a request, and
// returns the sum of the peers' counts.
func (m merger[T]) run(ctx context.Context, b *Broker, own []T, req request) (count int, err error) {
	peers, gaps := b.others()
	if gaps != nil {
		return 0, incomplete(gaps)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // which closes the calls

	sources, errs := make([]*source[T], len(peers)), make([]error, len(peers))
	var starting sync.WaitGroup
	for i, p := range peers {
		sources[i] = &source[T]{node: p.Name}
		starting.Go(func() {
			sources[i].call, errs[i] = b.start(ctx, p, req)
			if errs[i] == nil {
				errs[i] = m.fill(sources[i])
			}
		})
	}
	starting.Wait()
	if err := cmp.Or(cmp.Or(errs...), b.covered(peers)); err != nil {
		return 0, err
	}
	for _, s := range sources {
		count += s.count
	}

	sources = append(sources, &source[T]{node: b.name, items: own, ended: true})
	for {
		sources = slices.DeleteFunc(sources, func(s *source[T]) bool { return len(s.items) == 0 })
		if len(sources) == 0 {
			return count, nil
		}
		s := slices.MinFunc(sources, func(x, y *source[T]) int { return m.order(x.items[0], y.items[0]) })
		if !m.take(s.items[0], s.node) {
			return count, nil
		}
		s.items = s.items[1:]
		if err := m.fill(s); err != nil {
			return 0, err
		}
	}
}
