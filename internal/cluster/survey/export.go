package survey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// The shards are copied as of one moment, or a message on its way from one to another could
// be in both copies, or in neither. Each node stops its shards when it is asked, says so,
// and lets them go on by itself after a time. If all have said so within that time of the
// first being asked, then all stood still at once. If not, they are asked for longer.
var holds = backoff.Doubling{First: 125 * time.Millisecond, Longest: time.Second}

// attempts is how many are made. A shard that changes its leader meanwhile costs one.
const attempts = 6

// exportParts is a [shard.Copier] that answers a request.
type exportParts func(part) bool

func (send exportParts) Held(s shard.Share) { send(part{Held: &s}) }
func (send exportParts) Confirmed()         { send(part{Confirmed: true}) }

func (send exportParts) Copy(c shard.Chunk) error {
	if !send(part{Chunk: &c}) {
		return errors.New("the backup was abandoned")
	}
	return nil
}

// ExportAll yields the snapshots of all shards, as of one moment after the call. It calls begin
// once, and then hands chunk each, in order for any one shard. The nodes read ahead of that
// only as far as their connections buffer.
func (b *Broker) ExportAll(ctx context.Context, begin func(shard.Share) error, chunk func(shard.Chunk) error) error {
	for attempt := 1; ; attempt++ {
		hold := holds.Wait(attempt - 1)
		c := b.startCut(ctx, hold)
		all, err := c.await()
		if err == nil {
			defer c.close()
			if err := begin(all); err != nil {
				return err
			}
			return c.drain(chunk)
		}
		c.close()
		if attempt == attempts {
			return err
		}
		select {
		case <-time.After(hold): // in which to work off what has waited
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// cut is one attempt.
type cut struct {
	ctx   context.Context // ends when any node fails
	close func()
	nodes int

	// Each node sends once to each of the first three, which have room for that.
	held            chan shard.Share
	confirmed, done chan struct{}
	chunks          chan shard.Chunk
}

func (b *Broker) startCut(ctx context.Context, hold time.Duration) *cut {
	peers, _ := b.others() // a gap shows as a shard that nobody holds
	peers = append(slices.Clip(peers), b.here())
	ctx, fail := context.WithCancelCause(ctx)
	var asking sync.WaitGroup
	n := len(peers)
	c := &cut{
		ctx: ctx, nodes: n,
		held: make(chan shard.Share, n), confirmed: make(chan struct{}, n), done: make(chan struct{}, n), chunks: make(chan shard.Chunk),
		close: func() {
			fail(nil)
			asking.Wait()
		},
	}
	deadline := time.Now().Add(hold * 9 / 10) // clocks may differ in rate by a tenth
	for _, p := range peers {
		asking.Go(func() {
			_, err := b.ask(ctx, p, request{Op: opExport, Hold: hold}, func(got part) bool {
				if got.Held != nil && time.Now().After(deadline) {
					fail(incomplete(fmt.Errorf("node %q took over %v to answer; try again when it is less busy", p.Name, hold*9/10)))
				}
				return c.take(got)
			})
			if err != nil && p == b.here() {
				err = fmt.Errorf("node %q: %w", p.Name, err)
			}
			if err != nil {
				fail(err)
			} else {
				c.done <- struct{}{}
			}
		})
	}
	return c
}

func (c *cut) take(p part) bool {
	switch {
	case c.ctx.Err() != nil:
		return false
	case p.Held != nil:
		return pass(c.ctx, c.held, *p.Held)
	case p.Chunk != nil:
		return pass(c.ctx, c.chunks, *p.Chunk)
	}
	return pass(c.ctx, c.confirmed, struct{}{})
}

func pass[T any](ctx context.Context, to chan<- T, v T) bool {
	select {
	case to <- v:
		return true
	case <-ctx.Done():
		return false
	}
}

// await returns the sum of the shares, once each shard is known to be in exactly one.
func (c *cut) await() (all shard.Share, err error) {
	for range c.nodes {
		select {
		case s := <-c.held:
			all.Shards = append(all.Shards, s.Shards...)
			all.Bytes += s.Bytes
			if s.Time.Now > all.Time.Now {
				all.Time, all.Downtime = s.Time, s.Downtime
			}
		case <-c.ctx.Done():
			return all, context.Cause(c.ctx)
		}
	}
	for part := range shard.Count {
		if !slices.Contains(all.Shards, part) || len(all.Shards) > shard.Count {
			return all, incomplete(errors.New("not every shard has one leader; see holdfast cluster status, and try again"))
		}
	}
	for range c.nodes {
		select {
		case <-c.confirmed:
		case <-c.ctx.Done():
			return all, context.Cause(c.ctx)
		}
	}
	return all, nil
}

func (c *cut) drain(chunk func(shard.Chunk) error) error {
	for left := c.nodes; left > 0; {
		select {
		case next := <-c.chunks:
			if err := chunk(next); err != nil {
				return err
			}
		case <-c.done:
			left--
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
	return context.Cause(c.ctx) // a node that is interrupted ends without an error of its own
}
