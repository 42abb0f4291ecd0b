package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// view is what an operator sees through a broker: its own, or its whole cluster's.
type view = inspect.Broker

// ownView is the [inspect.Broker] of what one broker serves.
type ownView struct {
	history  *history
	reporter *reporter
	backend  backend
	storage  *storage
	hub      *hub.Hub
}

func newOwnView(reporter *reporter, history *history) *ownView {
	return &ownView{history: history, reporter: reporter, backend: reporter.backend, storage: reporter.storage, hub: reporter.hub}
}

func (v *ownView) Overview() inspect.Overview { return v.reporter.overview() }

func (v *ownView) History(_ context.Context, after int64) []inspect.Sample {
	return v.history.since(after)
}

// current fails on a node that does not serve, since all it knows may be out of date.
func (v *ownView) current() error {
	if why := v.backend.unready(); why != "" {
		return fmt.Errorf("the node is %w: %s", inspect.ErrUnavailable, why)
	}
	return nil
}

// settled explains a change that a failover overtook.
func settled(err error) error {
	if errors.Is(err, delivery.ErrDeposed) {
		return fmt.Errorf("the outcome is %w: %w, so the change may or may not have been made; try again", inspect.ErrUnavailable, err)
	}
	return err
}

func (v *ownView) Clients(_ context.Context, q inspect.ClientQuery) ([]inspect.Client, error) {
	if err := v.current(); err != nil {
		return nil, err
	}
	return v.hub.Ops.Clients(q), nil
}

func (v *ownView) Client(_ context.Context, id string) (inspect.ClientDetail, error) {
	if err := v.current(); err != nil {
		return inspect.ClientDetail{}, err
	}
	return v.hub.Ops.Client(id)
}

func (v *ownView) Disconnect(ctx context.Context, id string) error {
	return settled(v.hub.Ops.Disconnect(ctx, id))
}

func (v *ownView) Delete(ctx context.Context, id string) error {
	return settled(v.hub.Ops.Delete(ctx, id))
}

func (v *ownView) Queues(_ context.Context, q inspect.QueueQuery) (page []inspect.Queue, total int, err error) {
	if err := v.current(); err != nil {
		return nil, 0, err
	}
	page, total = v.hub.Ops.ListQueues(q)
	return page, total, nil
}

func (v *ownView) Queue(_ context.Context, id string) (inspect.Queue, error) {
	if err := v.current(); err != nil {
		return inspect.Queue{}, err
	}
	return v.hub.Ops.Queue(id)
}

func (v *ownView) Browse(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	if err := cmp.Or(v.current(), v.storage.redisAway()); err != nil {
		return err
	}
	return v.hub.Ops.Browse(ctx, id, from, visit)
}

func (v *ownView) Purge(ctx context.Context, id string) (int64, error) {
	n, err := v.hub.Ops.Purge(ctx, id)
	return n, settled(err)
}

func (v *ownView) BrowseDead(ctx context.Context, id string, from int64, visit func(*inspect.Message) bool) error {
	if err := cmp.Or(v.current(), v.storage.redisAway()); err != nil {
		return err
	}
	return v.hub.Ops.BrowseDead(ctx, id, from, visit)
}

func (v *ownView) PurgeDead(ctx context.Context, id string) (int64, error) {
	n, err := v.hub.Ops.PurgeDead(ctx, id)
	return n, settled(err)
}

func (v *ownView) SetAside(ctx context.Context, id string, position int64) (int64, error) {
	n, err := v.hub.Ops.SetAside(ctx, id, position)
	return n, settled(err)
}

func (v *ownView) Retry(ctx context.Context, id string, position int64) (int64, error) {
	n, err := v.hub.Ops.Retry(ctx, id, position)
	return n, settled(err)
}

func (v *ownView) Retained(ctx context.Context, filter, after string, visit func(*inspect.Message) bool) error {
	if err := v.current(); err != nil {
		return err
	}
	return v.hub.Ops.Retained(ctx, filter, after, visit)
}

func (v *ownView) DeleteRetained(ctx context.Context, filter string) (int64, error) {
	if err := v.current(); err != nil {
		return 0, err
	}
	n, err := v.hub.Ops.DeleteRetained(ctx, filter)
	return n, settled(err)
}

func (v *ownView) Branches(ctx context.Context, prefix, from string, visit func(inspect.Branch, string) bool) error {
	if err := v.current(); err != nil {
		return err
	}
	return v.hub.Ops.Branches(ctx, prefix, from, visit)
}

func (v *ownView) Receivers(_ context.Context, topic string, limit int) ([]inspect.Receiver, int, error) {
	if err := v.current(); err != nil {
		return nil, 0, err
	}
	return v.hub.Ops.Receivers(topic, limit)
}

// Verdict is asked of a node only for itself.
func (v *ownView) Verdict(context.Context, string) (inspect.Verdict, error) {
	return v.backend.SafeToStop(), nil
}
