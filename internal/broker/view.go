package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/session"
)

// view is what an operator sees through a broker: its own, or its whole cluster's.
type view = inspect.Broker

// ownView is the [inspect.Broker] of what one broker serves.
type ownView struct{ b *Broker }

// current fails on a node that does not serve, since all it knows may be out of date.
func (v ownView) current() error {
	if why := v.b.Unready(); why != "" {
		return fmt.Errorf("the node is %w: %s", inspect.ErrUnavailable, why)
	}
	return nil
}

// settled explains a change that a failover overtook.
func settled(err error) error {
	if errors.Is(err, session.ErrDeposed) {
		return fmt.Errorf("the outcome is %w: %w, so the change may or may not have been made; try again", inspect.ErrUnavailable, err)
	}
	return err
}

func (v ownView) Overview() inspect.Overview {
	b, s := v.b, v.b.Status()
	o := inspect.Overview{
		Version: b.opts.Version, UptimeSeconds: int64(time.Since(b.began).Seconds()),
		Persistence: b.persistence(), AcceptingWrites: s.AcceptingWrites,
		Connections: s.Connected, Sessions: s.Sessions, Queued: s.Queued, DeadLetters: s.DeadLetters, Retained: int64(s.Retained), Dropped: s.Dropped,
		Largest: b.hub.LargestQueues(namedQueues), Redis: s.Redis, Warnings: append([]string{}, b.redisWarnings()...),
		Scrub: s.Scrub, Faults: s.Faults, Bridges: s.Bridges, CrashLoss: crashLoss(b.running(), s.Redis),
	}
	if b.local != nil && b.local.Err() != nil {
		o.Warnings = append(o.Warnings, b.local.Err().Error())
	}
	if s.DeadLetters > 0 {
		o.Warnings = append(o.Warnings, b.deadLetterWarning(s.DeadLetters))
	}
	o.Warnings = append(o.Warnings, b.hub.ClockWarnings()...)
	b.outlook.mu.Lock()
	defer b.outlook.mu.Unlock()
	for p := range b.outlook.places {
		r, level := p.room()
		if level > 0 {
			o.Warnings = append(o.Warnings, p.warning(r, o.Largest))
		}
		switch p {
		case b.outlook.store:
			o.Store = &r
		case b.outlook.buffer:
			o.Buffer = &r
		default:
			o.Memory = r
		}
	}
	return o
}

func (v ownView) Clients(_ context.Context, q inspect.ClientQuery) ([]inspect.Client, error) {
	if err := v.current(); err != nil {
		return nil, err
	}
	return v.b.hub.Clients(q), nil
}

func (v ownView) Client(_ context.Context, id string) (inspect.ClientDetail, error) {
	if err := v.current(); err != nil {
		return inspect.ClientDetail{}, err
	}
	return v.b.hub.Client(id)
}

func (v ownView) Disconnect(ctx context.Context, id string) error {
	return settled(v.b.hub.Disconnect(ctx, id))
}

func (v ownView) Delete(ctx context.Context, id string) error {
	return settled(v.b.hub.Delete(ctx, id))
}

func (v ownView) Queues(_ context.Context, q inspect.QueueQuery) (page []inspect.Queue, total int, err error) {
	if err := v.current(); err != nil {
		return nil, 0, err
	}
	page, total = v.b.hub.ListQueues(q)
	return page, total, nil
}

func (v ownView) Queue(_ context.Context, id string) (inspect.Queue, error) {
	if err := v.current(); err != nil {
		return inspect.Queue{}, err
	}
	return v.b.hub.Queue(id)
}

func (v ownView) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	if err := cmp.Or(v.current(), v.b.redisAway()); err != nil {
		return err
	}
	return v.b.hub.Browse(ctx, id, from, visit)
}

func (v ownView) Purge(ctx context.Context, id string) (int64, error) {
	n, err := v.b.hub.Purge(ctx, id)
	return n, settled(err)
}

func (v ownView) BrowseDead(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	if err := cmp.Or(v.current(), v.b.redisAway()); err != nil {
		return err
	}
	return v.b.hub.BrowseDead(ctx, id, from, visit)
}

func (v ownView) PurgeDead(ctx context.Context, id string) (int64, error) {
	n, err := v.b.hub.PurgeDead(ctx, id)
	return n, settled(err)
}

func (v ownView) SetAside(ctx context.Context, id string, position int64) (int64, error) {
	n, err := v.b.hub.SetAside(ctx, id, position)
	return n, settled(err)
}

func (v ownView) Retry(ctx context.Context, id string, position int64) (int64, error) {
	n, err := v.b.hub.Retry(ctx, id, position)
	return n, settled(err)
}

func (v ownView) Retained(ctx context.Context, filter, after string, visit func(*inspect.Message) bool) error {
	if err := v.current(); err != nil {
		return err
	}
	return v.b.hub.Retained(ctx, filter, after, visit)
}

func (v ownView) DeleteRetained(ctx context.Context, filter string) (int64, error) {
	if err := v.current(); err != nil {
		return 0, err
	}
	n, err := v.b.hub.DeleteRetained(ctx, filter)
	return n, settled(err)
}

func (v ownView) Branches(ctx context.Context, prefix, from string, visit func(inspect.Branch, string) bool) error {
	if err := v.current(); err != nil {
		return err
	}
	return v.b.hub.Branches(ctx, prefix, from, visit)
}

func (v ownView) Receivers(_ context.Context, topic string, limit int) ([]inspect.Receiver, int, error) {
	if err := v.current(); err != nil {
		return nil, 0, err
	}
	return v.b.hub.Receivers(topic, limit)
}

// Verdict is asked of a node only for itself.
func (v ownView) Verdict(context.Context, string) (inspect.Verdict, error) {
	return v.b.SafeToStop(), nil
}
