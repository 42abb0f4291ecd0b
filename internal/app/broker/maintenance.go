package broker

import (
	"context"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// What each backend does as an [inspect.Maintainer].

var errNoCluster = fmt.Errorf("%w: this broker is in no cluster, as its cluster.address is not set", inspect.ErrInvalid)

func (s *single) SafeToStop() inspect.Verdict {
	if err := s.storage.redisAway(); err != nil {
		return inspect.Verdict{Reason: err.Error()}
	}
	stats := s.hub.Ops.Stats()
	return inspect.JudgeAlone(s.cfg.Persistence.Enabled, stats.Queued+stats.DeadLetters)
}

func (s *single) TakeTurn(context.Context) (inspect.Verdict, error) { return s.SafeToStop(), nil }

func (*single) Assign(context.Context, string, string) error { return errNoCluster }

func (*single) PlanRecovery(context.Context) (inspect.Recovery, error) {
	return inspect.Recovery{}, errNoCluster
}

func (*single) Recover(context.Context, string) error { return errNoCluster }

func (m *member) SafeToStop() inspect.Verdict { return m.node.SafeToStop() }

func (m *member) TakeTurn(ctx context.Context) (inspect.Verdict, error) {
	if err := await(ctx, m.node.TakeTurn); err != nil {
		return inspect.Verdict{}, err
	}
	return m.SafeToStop(), nil
}

func (m *member) Assign(ctx context.Context, name, duty string) error {
	return await(ctx, func(done func(error)) { m.node.Assign(name, duty, done) })
}

func (m *member) PlanRecovery(ctx context.Context) (inspect.Recovery, error) {
	plans := make(chan inspect.Recovery, 1)
	err := await(ctx, func(done func(error)) {
		m.node.PlanRecovery(func(plan inspect.Recovery, err error) {
			plans <- plan
			done(err)
		})
	})
	if err != nil {
		return inspect.Recovery{}, err
	}
	return <-plans, nil
}

func (m *member) Recover(ctx context.Context, plan string) error {
	return await(ctx, func(done func(error)) { m.node.Recover(plan, done) })
}

// await gives the node an order, and waits for its outcome.
func await(ctx context.Context, order func(done func(error))) error {
	outcome := make(chan error, 1)
	order(func(err error) { outcome <- err })
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
