package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
	"github.com/holdfast-mqtt/holdfast/tools/internal/wire"
)

const (
	// orderly is how many clients connect at once, unless a row is about a crowd.
	orderly = 32
	// burst is the messages that are published before their acknowledgements are read.
	burst        = 1000
	payloadBytes = 64
	// upkeepEvery is the longest that a broker goes without a checkpoint.
	upkeepEvery = 5 * time.Second
)

// site is a fresh broker, and the ways in which the rows use it.
type site struct {
	tool.Rig
	broker *launch.Broker
}

// charge returns the broker's CPU time and growth in memory for each of n units of work.
func (s site) charge(unit string, n int, work func() error) (cpu, memory cost, err error) {
	before, err := process.Read(s.broker.PID)
	if err != nil {
		return cpu, memory, err
	}
	failure := work()
	after, err := process.Read(s.broker.PID)
	return cost{"CPU for each " + unit, float64(after.CPU-before.CPU) / float64(n), nanos},
		cost{"memory for each " + unit, float64(after.Resident-before.Resident) / float64(n), bench.Bytes},
		errors.Join(failure, err)
}

// chargeStored is charge for work that leaves the broker a checkpoint to write. That
// comes within upkeepEvery, and belongs to this work, not to the next. Time in which the
// broker only ticks over is left out, since it would flatter the larger size.
func (s site) chargeStored(ctx context.Context, unit string, n int, work func() error) (cpu, memory cost, err error) {
	const slice, idle = 200 * time.Millisecond, 4 * time.Millisecond
	cpu, memory, err = s.charge(unit, n, work)
	for began, busy := time.Now(), true; err == nil && (busy || time.Since(began) < upkeepEvery); {
		if time.Since(began) > time.Minute {
			return cpu, memory, errors.New("the broker is still busy a minute after the work")
		}
		var later cost
		later, _, err = s.charge(unit, 1, func() error { return tool.Sleep(ctx, slice) })
		if busy = later.value > float64(idle); busy {
			cpu.value += later.value / float64(n)
		}
	}
	return cpu, memory, err
}

// each calls do for 0 to n-1, so many at a time.
func each(n, atOnce int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func (s site) connect(ctx context.Context, i int) (*wire.Conn, error) {
	return wire.Connect(ctx, s.broker.Address, fmt.Sprint("device-", i))
}

// subscribe asks for QoS 1, in one packet.
func subscribe(c *wire.Conn, filters ...string) error {
	request := packet.Subscribe{ID: 1}
	for _, filter := range filters {
		request.Subscriptions = append(request.Subscriptions, packet.Subscription{Filter: filter, Options: 1})
	}
	c.Send(&request)
	ack, err := wire.Expect[*packet.Suback](c)
	if err != nil {
		return err
	}
	for i, code := range ack.Codes {
		if code != 1 {
			return fmt.Errorf("the subscription to %s got %v", filters[i], code)
		}
	}
	return nil
}

// publish sends n messages at QoS 1, and waits until all are taken.
func (s site) publish(ctx context.Context, n int, retain bool, topic func(i int) string) error {
	c, err := wire.Connect(ctx, s.broker.Address, "publisher")
	if err != nil {
		return err
	}
	defer c.Close()
	c.Widen()
	p, window := packet.Publish{QoS: 1, Retain: retain, Payload: make([]byte, payloadBytes)}, min(burst, c.ReceiveMaximum)
	for first := 0; first < n; first += window {
		count := min(window, n-first)
		for i := range count {
			p.ID, p.Topic = uint16(i+1), append(p.Topic[:0], topic(first+i)...)
			c.Send(&p)
		}
		for range count {
			if ack, err := wire.Expect[*packet.Ack](c); err != nil {
				return fmt.Errorf("publishing: %w", err)
			} else if ack.Code.Failed() {
				return fmt.Errorf("a message was refused with %v", ack.Code)
			}
		}
	}
	return nil
}

// receive takes and acknowledges n messages.
func receive(c *wire.Conn, n int) error {
	for i := range n {
		p, err := wire.Expect[*packet.Publish](c)
		if err != nil {
			return fmt.Errorf("after %d of %d messages: %w", i, n, err)
		}
		c.Send(&packet.Ack{Type: packet.PUBACK, ID: p.ID})
	}
	return c.Flush()
}
