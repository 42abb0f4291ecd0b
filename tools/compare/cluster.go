package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

const clusterSize = 3

// verifyNATS has subscribers of its own to look at, since asking about those of
// the measurement would add to its CPU time.
func verifyNATS(ctx context.Context, c *launch.Cluster) error {
	ctx, stop := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, err := bench.Run(ctx, bench.Config{
			Shape:     bench.Shape{Layout: bench.Idle, Clients: clusterSize, QoS: 1, Persistent: true},
			Addresses: c.Addresses(), Version: packet.V311, Duration: time.Hour, Timeout: 10 * time.Second,
		})
		stop(err)
	}()
	err := launch.Until(ctx, func(ctx context.Context) error { return c.NATSReplicates(ctx, clusterSize) })
	if err != nil {
		err = fmt.Errorf("cannot confirm the replicas: %w", cmp.Or(context.Cause(ctx), err))
	}
	stop(nil)
	<-ended
	return err
}

// idleShare returns the share of a core that the busiest node uses with no clients.
func idleShare(ctx context.Context, o options, c *launch.Cluster) (float64, error) {
	var samples [2][]time.Duration
	var times [2]time.Time
	for i, wait := range []time.Duration{o.Warmup, o.Duration} {
		if err := tool.Sleep(ctx, wait); err != nil {
			return 0, err
		}
		times[i] = time.Now()
		for _, node := range c.Nodes {
			usage, err := process.Read(node.PID)
			if err != nil {
				return 0, err
			}
			samples[i] = append(samples[i], usage.CPU)
		}
	}
	var most time.Duration
	for node := range c.Nodes {
		most = max(most, samples[1][node]-samples[0][node])
	}
	return most.Seconds() / times[1].Sub(times[0]).Seconds(), nil
}
