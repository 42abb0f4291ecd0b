package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
	"github.com/holdfast-mqtt/holdfast/tools/internal/wire"
)

// fan is how many topics share a parent.
const fan = 1000

func topicOf(i int) string { return fmt.Sprintf("site/%d/%d/power", i/fan, i%fan) }

// filterOf matches topicOf(i) and no other. One in ten has a wildcard, of three kinds.
func filterOf(i int) string {
	if i%10 != 0 {
		return topicOf(i)
	}
	return fmt.Sprintf([]string{"site/%d/%d/+", "site/%d/%d/#", "+/%d/%d/power"}[i/10%3], i/fan, i%fan)
}

// scatter visits 0 to n-1 in an order that no cache can follow. Any n steps in a row
// visit each once, since the stride is a prime that is larger than any row's size.
func scatter(step, n int) int { return int(int64(step) * 2_654_435_761 % int64(n)) }

// admit connects n clients, each with a subscription of its own.
func (s site) admit(ctx context.Context, n int) ([]*wire.Conn, error) {
	conns := make([]*wire.Conn, n)
	return conns, each(n, orderly, func(i int) (err error) {
		if conns[i], err = s.connect(ctx, i); err != nil {
			return err
		}
		return subscribe(conns[i], topicOf(i))
	})
}

func connections(ctx context.Context, s site, n int) ([]cost, error) {
	cpu, memory, err := s.charge("one that connects and subscribes", n, func() error {
		_, err := s.admit(ctx, n)
		return err
	})
	memory.label = "memory for each"
	return []cost{cpu, memory}, err
}

// perUnit runs a scenario of the benchmark, whose messages each count as so many units.
func (s site) perUnit(ctx context.Context, shape bench.Shape, unit string, units float64) ([]cost, error) {
	result, err := s.Load(ctx, []*launch.Broker{s.broker}, shape)
	if err != nil {
		return nil, err
	}
	return []cost{{"CPU for each " + unit, float64(time.Second) / result.Delivery.PerCPUSecond / units, nanos}}, nil
}

func fleet(ctx context.Context, s site, n int) ([]cost, error) {
	shape := tool.Scenario("fleet")
	shape.Clients = n / 2
	return s.perUnit(ctx, shape, "message", 1)
}

func payload(ctx context.Context, s site, bytes int) ([]cost, error) {
	shape := tool.Scenario("durable")
	shape.Payload = bytes
	return s.perUnit(ctx, shape, "KiB delivered", float64(bytes)/(1<<10))
}

// subscriptions deals n filters to the same number of sessions at any size, and then
// publishes to topics that are scattered over all of them.
func subscriptions(ctx context.Context, s site, n int) ([]cost, error) {
	const sessions, perPacket, messages = 100, 100, 300_000
	conns := make([]*wire.Conn, sessions)
	made, memory, err := s.chargeStored(ctx, "subscription", n, func() error {
		return each(sessions, orderly, func(c int) (err error) {
			conns[c], err = s.connect(ctx, c)
			var filters []string
			for i := c * n / sessions; i < (c+1)*n/sessions && err == nil; i++ {
				if filters = append(filters, filterOf(i)); len(filters) == perPacket {
					err, filters = subscribe(conns[c], filters...), filters[:0]
				}
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	var due [sessions]int
	for step := range messages {
		due[scatter(step, n)/(n/sessions)]++
	}
	routed, _, err := s.charge("message routed among them", messages, func() error {
		var group errgroup.Group
		for c, conn := range conns {
			group.Go(func() error { return receive(conn, due[c]) })
		}
		group.Go(func() error {
			return s.publish(ctx, messages, false, func(step int) string { return topicOf(scatter(step, n)) })
		})
		return group.Wait()
	})
	return []cost{made, memory, routed}, err
}

// retained stores n topics, and then reads back the same number at any size, through
// wildcards that are scattered over all of them.
func retained(ctx context.Context, s site, n int) ([]cost, error) {
	const filters = 100
	stored, memory, err := s.chargeStored(ctx, "topic stored", n, func() error { return s.publish(ctx, n, true, topicOf) })
	if err != nil {
		return nil, err
	}
	read, _, err := s.charge("one sent to a new subscriber", filters*fan, func() error {
		c, err := s.connect(ctx, 0)
		for step := 0; step < filters && err == nil; step++ {
			if err = subscribe(c, fmt.Sprintf("site/%d/#", scatter(step, n/fan))); err == nil {
				err = receive(c, fan)
			}
		}
		return err
	})
	return []cost{stored, memory, read}, err
}

// crowd queues a message for each of n offline sessions, whose clients then all dial at
// once. One is served when it has its session and that message.
func crowd(ctx context.Context, s site, n int) ([]cost, error) {
	conns, err := s.admit(ctx, n)
	if err != nil {
		return nil, err
	}
	err = each(n, orderly, func(i int) error {
		defer conns[i].Close()
		return conns[i].Leave()
	})
	if err = errors.Join(err, s.publish(ctx, n, false, topicOf)); err != nil {
		return nil, err
	}
	began := time.Now()
	err = each(n, n, func(i int) error {
		c, err := s.connect(ctx, i)
		if err != nil {
			return err
		} else if !c.Resumed {
			return fmt.Errorf("client %d lost its session", i)
		}
		return receive(c, 1)
	})
	return []cost{{"time until all that return at once have their session and a queued message", float64(time.Since(began)), nanos}}, err
}
