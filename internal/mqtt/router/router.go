// Package router finds the subscribers of a topic.
package router

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/holdfast-mqtt/holdfast/internal/base/few"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// Route is one subscriber's interest in a filter.
type Route[S any] struct {
	Subscriber S
	ID         uint64 // identifies the subscriber
	Options    packet.Options
	SubIDs     packet.Props // immutable
}

// Router holds the routes to subscribers of type S. It is safe for concurrent
// use, and the zero Router is ready.
type Router[S any] struct {
	edition atomic.Uint64 // counts the changes
	count   atomic.Int64
	bytes   atomic.Int64 // of the trie
	readers atomic.Uint32

	// A reader takes one of these and a writer all, so that cores which only match
	// write to no memory that they share.
	locks [16]struct {
		_ cpu.CacheLinePad
		sync.RWMutex
	}
	trie topic.Trie[routes[S]]
}

func (r *Router[S]) update(filter string, change func(*routes[S]) *routes[S]) {
	for i := range r.locks {
		r.locks[i].Lock()
	}
	r.trie.Update(filter, change)
	r.bytes.Store(r.trie.Bytes())
	r.edition.Add(1)
	for i := range r.locks {
		r.locks[i].Unlock()
	}
}

// routes are those of one filter.
type routes[S any] struct {
	list  []Route[S]
	index *few.Table[uint64, int] // by ID; nil while the list is short
}

const shortList = 16

func (r *routes[S]) find(id uint64) (int, bool) {
	if r.index != nil {
		return r.index.Get(id)
	}
	i := slices.IndexFunc(r.list, func(route Route[S]) bool { return route.ID == id })
	return i, i >= 0
}

// Add adds a route for a valid filter, or replaces the subscriber's, and reports
// whether it is new.
func (r *Router[S]) Add(filter string, route Route[S]) (added bool) {
	r.update(filter, func(rs *routes[S]) *routes[S] {
		if rs == nil {
			rs = new(routes[S])
		}
		if i, ok := rs.find(route.ID); ok {
			rs.list[i] = route
			return rs
		}
		r.count.Add(1)
		added = true
		rs.list = append(rs.list, route)
		if rs.index != nil || len(rs.list) > shortList {
			for i := rs.index.Len(); i < len(rs.list); i++ {
				rs.index = rs.index.With(rs.list[i].ID, i)
			}
		}
		return rs
	})
	return added
}

// Remove removes a subscriber's route for a filter, and reports whether it had one.
func (r *Router[S]) Remove(filter string, id uint64) (removed bool) {
	r.update(filter, func(rs *routes[S]) *routes[S] {
		if rs == nil {
			return nil
		}
		i, ok := rs.find(id)
		if !ok {
			return rs
		}
		r.count.Add(-1)
		removed = true
		last := len(rs.list) - 1
		if last == 0 {
			return nil
		}
		rs.list[i] = rs.list[last]
		if rs.index != nil {
			rs.index = rs.index.With(rs.list[i].ID, i).Without(id)
		}
		rs.list = slices.Delete(rs.list, last, last+1)
		if last <= cap(rs.list)/4 {
			rs.list = slices.Clone(rs.list)
		}
		return rs
	})
	return removed
}

// Len returns the number of routes.
func (r *Router[S]) Len() int { return int(r.count.Load()) }

// routeBytes is what a route takes beside the trie: its place in a list and an index that
// have room to grow, or else a list to itself.
const routeBytes = 112

// Bytes returns about the memory that the routes take.
func (r *Router[S]) Bytes() int64 { return r.bytes.Load() + r.count.Load()*routeBytes }

// RouteBytes returns the most that a route for a filter adds to [Router.Bytes].
func RouteBytes(filter string) int64 { return topic.TrieBytes(filter) + routeBytes }
