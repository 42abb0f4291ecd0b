package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// handshakes is how many clients connect at once: few enough for a short listen
// queue, whose overflow costs a second's wait.
const handshakes = 32

// run is the state of one call to Run.
type run struct {
	cfg      *Config
	name     string // sets its topics and client ids apart from any other run's
	began    time.Time
	payloads *payloads

	ctx     context.Context // ends with the first failure, and closes every connection
	fail    context.CancelCauseFunc
	workers sync.WaitGroup

	publishers  []*publisher
	subscribers []*subscriber

	phase     atomic.Value  // a string, for the lines of progress
	delivered atomic.Uint64 // first arrivals, intact
	timing    atomic.Bool   // whether arrivals count towards latency
	latency   histogram
	lag       histogram     // of an open loop's writes behind their timetable
	pacedFrom time.Duration // fixed before anything is published

	late chan lateAcks // nil if subscribers acknowledge at once
	owed atomic.Int64  // bursts that were put there, and are not yet answered

	mu       sync.Mutex
	online   map[*conn]struct{}
	sessions map[string]struct{} // persistent ones, to remove at the end
}

// Run carries out a scenario, and removes the sessions that it made, even when
// ctx ends it early. It fails if the broker stalls, drops a connection, or
// treats a message in a way that the QoS forbids. A run that got as far as its
// measurements returns them, with or without an error.
func Run(ctx context.Context, cfg Config) (*Result, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	r := &run{
		cfg:      &cfg,
		name:     strings.ToLower(rand.Text()[:8]),
		began:    time.Now(),
		payloads: newPayloads(cfg.Payload),
		online:   map[*conn]struct{}{},
		sessions: map[string]struct{}{},
	}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.addClients()
	r.phase.Store("connecting")
	r.workers.Go(r.watch)
	r.workers.Go(r.keepAlive)
	if cfg.AckDelay > 0 {
		r.late = make(chan lateAcks, maxLateBursts)
		r.workers.Go(r.sendLateAcks)
	}
	if cfg.Progress != nil {
		r.workers.Go(r.showProgress)
	}

	result := &Result{Shape: cfg.Shape, Protocol: cfg.Version.String()}
	err := r.perform(result)
	if err == nil {
		r.phase.Store("finishing")
		r.disconnect(r.connections())
	}
	if cause := context.Cause(r.ctx); cause != nil {
		err = cause // whatever else went wrong followed from it
	}
	r.fail(err)
	r.workers.Wait()

	// When a run is cut short, what has not come may have been on its way.
	_, stalled := errors.AsType[*stallError](err)
	for _, s := range r.subscribers {
		result.Faults.add(s.faults(err == nil || stalled))
	}
	result.Checked = r.delivered.Load()
	err = join(err, result.Faults.forbidden(cfg.QoS))
	err = join(err, r.removeSessions(context.WithoutCancel(ctx)))
	if result.Delivery == nil && result.Idle == nil {
		return nil, err
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result, err
}

// join is errors.Join on one line.
func join(a, b error) error {
	if a == nil || b == nil {
		return errors.Join(a, b)
	}
	return fmt.Errorf("%w; %w", a, b)
}

func (r *run) now() time.Duration { return time.Since(r.began) }

// clientID is short and plain enough for any broker [MQTT-3.1.3-5].
func (r *run) clientID(role byte, i int) string { return fmt.Sprintf("bench%s%c%d", r.name, role, i) }

func (r *run) topic(level any) string { return fmt.Sprintf("bench/%s/%v", r.name, level) }

func (r *run) addClients() {
	n := r.cfg.Clients
	switch r.cfg.Layout {
	case Pairs, Backlog:
		for i := range n {
			r.addSubscriber(r.topic(i), r.addPublisher())
		}
	case FanOut:
		p := r.addPublisher()
		for range n {
			r.addSubscriber(r.topic(0), p)
		}
	case FanIn:
		for range n {
			r.addPublisher()
		}
		r.addSubscriber(r.topic("+"), r.publishers...)
	case Idle:
		for i := range n {
			r.addSubscriber(r.topic(i))
		}
	}
}

// each calls do for 0 to n-1, a few at a time, until one fails.
func each(n int, do func(i int) error) error {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(handshakes)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func (r *run) connectSubscribers() error {
	return each(len(r.subscribers), func(i int) error {
		return blame(r.subscribers[i].id, r.subscribers[i].connect())
	})
}

func (r *run) connectPublishers() error {
	return each(len(r.publishers), func(i int) error {
		return blame(r.publishers[i].id, r.publishers[i].connect())
	})
}

func blame(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("client %s: %w", id, err)
}

// dial connects a client of the run. Unless the broker refuses a persistent
// session, it may have made it, even if its answer never came.
func (r *run) dial(id, address string, burst int) (*conn, error) {
	c, err := open(r.ctx, r.cfg, address, burst)
	if err != nil {
		return nil, err
	}
	err = c.connect(r.cfg, id, r.cfg.Persistent)
	if r.cfg.Persistent && !c.connack.Code.Failed() {
		r.mu.Lock()
		r.sessions[id] = struct{}{}
		r.mu.Unlock()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// serve ends a connection's handshake and has loop read it from now on.
func (r *run) serve(id string, c *conn, loop func() error) error {
	if err := c.SetDeadline(time.Time{}); err != nil {
		c.close()
		return err
	}
	r.mu.Lock()
	r.online[c] = struct{}{}
	r.mu.Unlock()
	r.workers.Go(func() {
		defer close(c.done)
		if err := loop(); !c.leaving.Load() {
			r.fail(blame(id, explain(err)))
		}
		c.close()
		r.mu.Lock()
		delete(r.online, c)
		r.mu.Unlock()
	})
	return nil
}

func (r *run) connections() []*conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.online))
}

func (r *run) disconnect(conns []*conn) {
	for _, c := range conns {
		c.leave()
	}
	for _, c := range conns {
		<-c.done
	}
}

// removeSessions replaces each persistent session with a clean one, which ends
// with its connection [MQTT-3.1.2-4].
func (r *run) removeSessions(ctx context.Context) error {
	ids := slices.Collect(maps.Keys(r.sessions))
	if err := each(len(ids), func(i int) error { return visit(ctx, r.cfg, ids[i], r.cfg.address(i)) }); err != nil {
		return fmt.Errorf("sessions named bench%s* may remain on the broker", r.name)
	}
	return nil
}

// visit connects with a clean session, and leaves.
func visit(ctx context.Context, cfg *Config, id, address string) error {
	c, err := open(ctx, cfg, address, 0)
	if err != nil {
		return err
	}
	defer c.close()
	if err := c.connect(cfg, id, false); err != nil {
		return err
	}
	c.leave()
	_, _ = io.Copy(io.Discard, c) // the session is gone, however this ends
	return nil
}
