// Package ops is what an operator can see and do on one node: lists, browsing, figures and $SYS,
// and the few commands that change a queue or end a client.
//
// It keeps nothing that the message path must update. A list is a pass over the subscribers, and
// a command is a record like any other.
package ops

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/registry"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/session"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/timekeeper"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Backend says where the subscriber of a route is. Each method returns nil if it is not here.
type Backend interface {
	// Served returns the one whose queue this node serves.
	Served(s *delivery.Subscriber) *delivery.Subscriber
	// Connected returns the one whose connection is on this node, or a group that it serves.
	Connected(s *delivery.Subscriber) *delivery.Subscriber
}

// Ops implements most of [inspect.Broker], for what this node serves. It is safe for concurrent use.
type Ops struct {
	// Backend must be set before the first call.
	Backend Backend

	router   *delivery.Router
	registry *registry.Registry
	server   *session.Server
	keeper   *timekeeper.Keeper
	recent   recentPages
}

// New returns the operator's view of some parts.
func New(routes *delivery.Router, ids *registry.Registry, server *session.Server) *Ops {
	return &Ops{router: routes, registry: ids, server: server, keeper: routes.Scheduler.Time}
}

// subscribers yields every session and group, in no order. A clean session that is stored
// for the sake of its groups is one subscriber, its own.
func (o *Ops) subscribers(yield func(*delivery.Subscriber) bool) {
	var queues []*shard.Queue
	var batch [128]*delivery.Subscriber
	for i := range shard.Count {
		if !o.router.Serves(i) {
			continue
		}
		queues = o.router.State.Queues(i, queues[:0])
		for some := range slices.Chunk(queues, len(batch)) {
			for _, s := range shownOf(some, batch[:0]) {
				if !yield(s) {
					return
				}
			}
		}
	}
	for _, c := range o.server.Unordered() {
		if s, hidden := c.Clean(); s != nil && !hidden && !yield(s) {
			return
		}
	}
}

// shownOf appends the subscribers of some queues that an operator sees. Each step is a
// short loop of its own, so that its cache misses overlap: a pass takes under half as long.
func shownOf(queues []*shard.Queue, dst []*delivery.Subscriber) []*delivery.Subscriber {
	for _, q := range queues {
		dst = append(dst, delivery.Of(q))
	}
	n := 0
	for _, s := range dst {
		dst[n] = s
		if s.IsGroup() || s.Session.Durable() {
			n++
		}
	}
	return slices.DeleteFunc(dst[:n], func(s *delivery.Subscriber) bool { return shard.IsSeat(s.Name) })
}

// findClient returns the subscriber of a client id, and findQueue that of a group too.
func (o *Ops) findClient(id string) (*delivery.Subscriber, error) {
	if stored, _ := o.router.State.Client(id); stored != nil && stored.Durable() && o.router.Serves(shard.Of(id)) && !shard.IsSeat(id) {
		return delivery.Of(&stored.Queue), nil
	}
	if c := o.server.Backend.Holder(id); c != nil {
		if s, _ := c.Clean(); s != nil {
			return s, nil
		}
	}
	return nil, fmt.Errorf("client %q is %w: it is not connected and has no session", id, inspect.ErrNotFound)
}

func (o *Ops) findQueue(id string) (*delivery.Subscriber, error) {
	if g := o.router.State.Group(id); g != nil && o.router.Serves(shard.Of(id)) {
		return delivery.Of(&g.Queue), nil
	}
	return o.findClient(id)
}

// shownDepth returns the depth that an operator sees: in flight too, and nothing
// that is still on its way.
func shownDepth(s *delivery.Subscriber) store.Depth {
	if s.Queue == nil {
		return s.Unstored()
	}
	return s.Queue.Depth().Plus(s.Unstored())
}

func deadDepth(s *delivery.Subscriber) store.Depth {
	if s.Queue == nil {
		return store.Depth{}
	}
	return s.Queue.DeadLetters()
}

// oldest returns the stamp of the first message, if the queue has its body.
func oldest(s *delivery.Subscriber) (store.Stamp, bool) {
	if s.Session != nil {
		if n, first := s.Session.InFlight(); n > 0 {
			return first, true
		}
	}
	if s.Queue != nil {
		return s.Queue.Front()
	}
	if w := s.Writer(); w != nil {
		return w.Front()
	}
	return store.Stamp{}, false
}

// BacklogAge is how long the oldest queued message has waited, in seconds, among the
// subscribers that are connected and among those that are not.
type BacklogAge struct{ Connected, Offline float64 }

// BacklogAge looks at the front of every queue, so it is not part of [Ops.Stats].
func (o *Ops) BacklogAge() (age BacklogAge) {
	now := o.keeper.Now()
	for s := range o.subscribers {
		switch first, ok := oldest(s); {
		case !ok:
		case s.Online():
			age.Connected = max(age.Connected, o.keeper.Age(now, first.At))
		default:
			age.Offline = max(age.Offline, o.keeper.Age(now, first.At))
		}
	}
	return age
}
