package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
)

var errNoCluster = fmt.Errorf("%w: this broker is in no cluster, as its cluster.address is not set", inspect.ErrInvalid)

// SafeToStop implements [inspect.Maintainer].
func (b *Broker) SafeToStop() inspect.Verdict {
	if b.member != nil {
		return b.member.node.SafeToStop()
	}
	if err := b.redisAway(); err != nil {
		return inspect.Verdict{Reason: err.Error()}
	}
	stats := b.hub.Stats()
	return inspect.JudgeAlone(b.local != nil, stats.Queued+stats.DeadLetters)
}

// TakeTurn implements [inspect.Maintainer].
func (b *Broker) TakeTurn(ctx context.Context) (inspect.Verdict, error) {
	if b.member != nil {
		if err := await(ctx, b.member.node.TakeTurn); err != nil {
			return inspect.Verdict{}, err
		}
	}
	return b.SafeToStop(), nil
}

// Assign implements [inspect.Maintainer].
func (b *Broker) Assign(ctx context.Context, name, duty string) error {
	if b.member == nil {
		return errNoCluster
	}
	return await(ctx, func(done func(error)) { b.member.node.Assign(name, duty, done) })
}

// PlanRecovery implements [inspect.Maintainer].
func (b *Broker) PlanRecovery(ctx context.Context) (inspect.Recovery, error) {
	if b.member == nil {
		return inspect.Recovery{}, errNoCluster
	}
	plans := make(chan inspect.Recovery, 1)
	err := await(ctx, func(done func(error)) {
		b.member.node.PlanRecovery(func(plan inspect.Recovery, err error) { plans <- plan; done(err) })
	})
	if err != nil {
		return inspect.Recovery{}, err
	}
	return <-plans, nil
}

// Recover implements [inspect.Maintainer].
func (b *Broker) Recover(ctx context.Context, plan string) error {
	if b.member == nil {
		return errNoCluster
	}
	return await(ctx, func(done func(error)) { b.member.node.Recover(plan, done) })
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

// handOver passes on what the node leads, so that its stop needs no election. It gives up
// after as long as the others would take to do without it.
func (m *member) handOver(patience time.Duration) {
	m.node.HandOver()
	for began := time.Now(); !m.node.HandedOver() && time.Since(began) < patience; {
		time.Sleep(clock.Tick / 2)
	}
}
