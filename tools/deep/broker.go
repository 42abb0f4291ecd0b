package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
)

const (
	sampleEvery = 250 * time.Millisecond
	// enrolling is how many sessions are opened at once.
	enrolling = 64
)

// broker is a running broker, and the steps that the parts are made of.
type broker struct {
	*launch.Broker
	ctx context.Context
}

// withBroker runs a job on a new broker, in durable mode, with those KEY=VALUE settings.
func (o *options) withBroker(ctx context.Context, settings []string, job func(*broker) error) error {
	args := slices.Concat(launch.Set("persistence.mode=durable"), launch.Set(settings...), o.serveArgs)
	b, err := launch.Start(ctx, launch.Holdfast(o.binary, args...))
	if err != nil {
		return err
	}
	ctx, disconnect := context.WithCancel(ctx)
	err = b.Explain(job(&broker{b, ctx}))
	disconnect()
	return errors.Join(err, b.Stop())
}

// visit connects, does a job and leaves.
func (b *broker) visit(id string, job func(*client) error) error {
	c, err := connect(b.ctx, b.Address, id)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := job(c); err != nil {
		return err
	}
	return c.Leave()
}

func subscriberID(s *series, i int) string { return fmt.Sprintf("%s-%d", s.name, i) }

// enrol leaves n offline subscribers, round robin over the topics of a series.
func (b *broker) enrol(s *series, n int) error {
	group, ctx := errgroup.WithContext(b.ctx)
	group.SetLimit(enrolling)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error {
			return b.visit(subscriberID(s, i), func(c *client) error { return c.subscribe(s.topic(i)) })
		})
	}
	return group.Wait()
}

// fill enrols subscribers, publishes n messages, and returns the rate of that.
func (b *broker) fill(s *series, subscribers, n int) (float64, error) {
	if err := b.enrol(s, subscribers); err != nil {
		return 0, err
	}
	return rateOf(n, func() error {
		return b.visit(s.name+"-publisher", func(c *client) error { return c.publish(s, n) })
	})
}

// drain checks the n messages of subscriber i, and returns their rate.
func (b *broker) drain(s *series, i, n int) (float64, error) {
	return rateOf(n, func() error {
		return b.visit(subscriberID(s, i), func(c *client) error { return c.receive(s, i%s.topics, n) })
	})
}

// drainSample drains some of the subscribers, evenly spaced from the last, and
// returns how many messages that checked.
func (b *broker) drainSample(s *series, subscribers, sample, each int) (int, error) {
	sample = min(sample, subscribers)
	for i := range sample {
		if _, err := b.drain(s, subscribers-1-i*subscribers/sample, each); err != nil {
			return 0, err
		}
	}
	return sample * each, nil
}

func rateOf(n int, job func() error) (float64, error) {
	began := time.Now()
	err := job()
	return float64(n) / time.Since(began).Seconds(), err
}

// peakResident starts again from nothing at a restart.
func (b *broker) peakResident() (int64, error) { return process.PeakResident(b.PID) }

func (b *broker) diskUsed() (int64, error) {
	return launch.DiskUsed(filepath.Join(b.Dir, launch.DataDir))
}

// watchDisk samples the data directory until peak is first called.
func (b *broker) watchDisk() (peak func() (int64, error)) {
	ctx, stop := context.WithCancel(b.ctx)
	var sampler errgroup.Group
	var most int64
	sampler.Go(func() error {
		for {
			last := ctx.Err() != nil
			used, err := b.diskUsed()
			if most = max(most, used); err != nil || last {
				return err
			}
			_ = pause(ctx) // one more sample follows
		}
	})
	return sync.OnceValues(func() (int64, error) {
		stop()
		err := sampler.Wait()
		return most, err
	})
}

// settle waits until the data directory has not shrunk for a while. It returns
// the size then, and how long the shrinking took.
func (b *broker) settle(quiet time.Duration) (int64, time.Duration, error) {
	began := time.Now()
	least, shrank := int64(-1), began
	for {
		used, err := b.diskUsed()
		if least < 0 || used < least {
			least, shrank = used, time.Now()
		}
		if err != nil || time.Since(shrank) >= quiet {
			return used, shrank.Sub(began), err
		}
		if err := pause(b.ctx); err != nil {
			return 0, 0, err
		}
	}
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(sampleEvery):
		return nil
	}
}
