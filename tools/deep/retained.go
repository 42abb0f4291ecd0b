package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/wire"
)

const (
	retainedTopics  = 1_000_000
	retainedPayload = 1000
	retainedLimit   = 400 << 20
)

// retained stores a message on each of many topics of a broker at default settings.
func retained(ctx context.Context, o *options, t *table) error {
	b, err := launch.Start(ctx, launch.Holdfast(o.binary, o.serveArgs...))
	if err != nil {
		return err
	}
	return errors.Join(b.Explain(retainOn(ctx, o, t, []*launch.Broker{b})), b.Stop())
}

// retainedInCluster does so on four nodes, each of which has no replica of a quarter of the shards.
func retainedInCluster(ctx context.Context, o *options, t *table) error {
	c, err := launch.StartCluster(ctx, 4, launch.HoldfastCluster(o.binary, o.serveArgs...))
	if err != nil {
		return err
	}
	return errors.Join(c.Explain(retainOn(ctx, o, t, c.Nodes)), c.Discard())
}

// retainOn publishes to the first node. It then kills the last, and reads all from that with one subscriber.
func retainOn(ctx context.Context, o *options, t *table, nodes []*launch.Broker) error {
	n := o.scaled(retainedTopics)
	s := newSeries("retained", n, retainedPayload)
	s.retain = true
	first, last := &broker{Broker: nodes[0], ctx: ctx}, &broker{Broker: nodes[len(nodes)-1], ctx: ctx}
	peak := func(figure string) error {
		var most int64
		for _, node := range nodes {
			resident, err := process.PeakResident(node.PID)
			if err != nil {
				return err
			}
			most = max(most, resident)
		}
		t.resident(figure, most, retainedLimit)
		return nil
	}

	rate, err := rateOf(n, func() error {
		return first.visit("publisher", func(c *client) error {
			c.expected = packet.NoMatchingSubscribers
			return c.publish(s, n)
		})
	})
	if err != nil {
		return err
	}
	t.note("Fill rate, "+count(n)+" retained messages of 1 KB", perSecond(rate))
	if err := peak("Peak resident, filling"); err != nil {
		return err
	}
	ready, err := last.Crash(ctx)
	if err != nil {
		return err
	}
	t.note("Ready after kill -9", seconds(ready))
	rate, err = rateOf(n, func() error {
		return last.visit("reader", func(c *client) error { return c.receiveRetained(s) })
	})
	if err != nil {
		return err
	}
	t.row("Messages received intact, once each", count(n), "all", "met")
	t.note("Rate of a subscriber to #", perSecond(rate))
	return peak("Peak resident, recovering and reading")
}

// receiveRetained subscribes to everything, and takes the one message of each topic of a series.
func (c *client) receiveRetained(s *series) error {
	if err := c.subscribe("#"); err != nil {
		return err
	}
	seen := make([]bool, s.topics)
	var want packet.Publish
	for i := range s.topics {
		got, err := wire.Expect[*packet.Publish](c.Conn)
		if err != nil {
			return fmt.Errorf("after %d of %d retained messages: %w", i, s.topics, err)
		}
		if len(got.Payload) < numberSize || !got.Retain {
			return fmt.Errorf("the message on %s came altered", got.Topic)
		}
		number := int(binary.LittleEndian.Uint64(got.Payload) % uint64(s.topics))
		s.build(&want, number)
		if err := compare(got, &want); err != nil {
			return err
		}
		if seen[number] {
			return fmt.Errorf("message %d came twice", number)
		}
		seen[number] = true
		c.Send(&packet.Ack{Type: packet.PUBACK, ID: got.ID})
	}
	return c.Flush()
}
