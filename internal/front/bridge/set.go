// Package bridge carries messages between this broker and others.
//
// A bridge is a client of two brokers, with a persistent session at each, and stores
// nothing itself. It passes each PUBLISH across under the packet id that it came with,
// and each reply back, so the two sessions in effect talk to one another. Whatever
// either has not seen acknowledged it sends again on the next connection, which is
// why QoS 1 and 2 hold across a bridge through any crash.
//
// The local session is connected only while the remote one is. Otherwise it queues
// like that of any client that is away.
//
// A [Set] is safe for concurrent use.
//
// A bridge runs on whichever node serves its session's shard. The little that it must remember, such
// as the filters that the remote has, it keeps as subscriptions to topics that nobody can publish on.
// It judges no message: it refuses to the hub what the remote has refused, which makes a dead letter.
// An incoming message that cannot be published is put in the same queue under a reserved prefix, so
// it is set aside and retried by the same means.
package bridge

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// Options is what bridges need of their broker.
type Options struct {
	Hub    *hub.Hub
	Logger *slog.Logger
}

const (
	// servedEvery is how often a cluster's node looks at which bridges are its to run.
	servedEvery = 50 * time.Millisecond
	// storePatience is how long a change to a local session is waited for.
	storePatience = 5 * time.Second
)

// Set is the bridges of one broker.
type Set struct {
	Options
	ctx      context.Context
	cancel   context.CancelFunc
	sweeping sync.WaitGroup

	changing sync.Mutex        // held through Apply and each sweep
	swept    [shard.Count]bool // since the last Apply, and since the node began to serve it

	mu      sync.Mutex
	bridges map[string]*bridge
	removed map[string]time.Time // those whose queues remain, and since when
}

// NewSet returns a set with no bridges. It touches no session before [Set.Apply].
func NewSet(opts Options) *Set {
	s := &Set{Options: opts, removed: map[string]time.Time{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Apply makes the plans the set's bridges. One whose settings are as they were keeps its
// connection, and uses its new credentials for the next. By the time Apply returns, the
// local sessions that this node serves have their subscriptions, unless storage is stuck.
func (s *Set) Apply(plans []Plan) {
	s.changing.Lock()
	defer s.changing.Unlock()
	first := s.bridges == nil
	leaving, next := maps.Clone(s.bridges), map[string]*bridge{}
	var starting []*bridge
	for _, plan := range plans {
		b := s.bridges[plan.Name]
		if b != nil && reflect.DeepEqual(b.Bridge, plan.Bridge) {
			b.credentials.Store(plan.credentials)
			delete(leaving, plan.Name)
		} else {
			b = newBridge(s.Options, plan, b)
			starting = append(starting, b)
		}
		next[plan.Name] = b
	}
	stopAll(leaving)
	for name := range leaving {
		if next[name] == nil {
			s.Hub.Sys.Set(stateTopic(name), "")
		}
	}
	s.mu.Lock()
	s.bridges = next
	maps.DeleteFunc(s.removed, func(name string, _ time.Time) bool { return next[name] != nil })
	s.mu.Unlock()

	var started sync.WaitGroup
	for _, b := range starting {
		started.Go(func() { b.start(s.ctx) })
	}
	started.Wait()
	clear(s.swept[:])
	if s.sweep(); first {
		s.sweeping.Go(s.keepSweeping)
	}
}

func stopAll(bridges map[string]*bridge) {
	for _, b := range bridges {
		b.cancel()
	}
	for _, b := range bridges {
		b.running.Wait()
	}
}

// Close stops the bridges, after a moment for the replies that they await. It may be
// called again.
func (s *Set) Close() {
	s.cancel()
	s.sweeping.Wait()
	s.changing.Lock()
	defer s.changing.Unlock()
	stopAll(s.bridges)
}

func (s *Set) keepSweeping() {
	for sleep(s.ctx, time.Second) {
		s.changing.Lock()
		s.sweep()
		s.changing.Unlock()
	}
}

// sweep retires the sessions of bridges that are no longer in the settings.
func (s *Set) sweep() {
	for part, served := range s.Hub.Residents.Served() {
		if !served || s.swept[part] {
			s.swept[part] = served
			continue
		}
		s.swept[part] = true
		for _, id := range s.Hub.Residents.In(part) {
			if name := strings.TrimPrefix(id, delivery.BridgePrefix); s.bridges[name] == nil && s.retire(id, name) != nil {
				s.swept[part] = false
			}
		}
	}
}

// retire stops a removed bridge's queue from growing. What it holds has been
// acknowledged, so only an empty one is deleted.
func (s *Set) retire(id, name string) error {
	ctx, cancel := context.WithTimeout(s.ctx, storePatience)
	defer cancel()
	notes := s.Hub.Residents.Get(id).Subscriptions
	maps.DeleteFunc(notes, func(filter string, _ options) bool { return !isNote(filter) })
	if err := s.Hub.Residents.Resubscribe(ctx, id, notes); err != nil {
		return err
	}
	queued, _ := s.Hub.Residents.Backlog(id)
	dead := s.Hub.Residents.DeadLetters(id)
	if queued+dead == 0 {
		return s.Hub.Ops.Delete(ctx, id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.removed[name]; !known {
		s.removed[name] = time.Now()
		s.Logger.Warn("a removed bridge's queue is kept; put the bridge back, or delete the client", "bridge", name, "client_id", id, "queued", queued, "dead_letters", dead)
	}
	return nil
}

// Status describes each bridge, in order of name.
func (s *Set) Status() []inspect.Bridge {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := []inspect.Bridge{}
	for _, b := range s.bridges {
		all = append(all, b.status())
	}
	for name, since := range s.removed {
		id := delivery.BridgePrefix + name
		queued, bytes := s.Hub.Residents.Backlog(id)
		dead := s.Hub.Residents.DeadLetters(id)
		if queued+dead > 0 && s.Hub.Residents.Serves(id) {
			all = append(all, inspect.Bridge{
				Name: name, State: inspect.BridgeRemoved, StateSeconds: secondsSince(since),
				Queued: queued, QueuedBytes: bytes, DeadLetters: dead,
			})
		}
	}
	slices.SortFunc(all, func(a, b inspect.Bridge) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// sleep reports false if the context ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
