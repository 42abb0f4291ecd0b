package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/shard"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// held is a shard that a backup has stopped. All that follows from a change to a shard
// waits for its leader to apply that, so until it resumes, no other shard can get ahead of it.
type held struct {
	group  int
	term   uint64
	resume func()
}

// Export copies the shards that the node leads, for a backup. They apply nothing for hold,
// or as much longer as it takes to start their images. No room is given back until it
// returns. It waits on the caller's goroutine, and needs steps until then.
func (n *Node) Export(ctx context.Context, hold time.Duration, to shard.Copier) error {
	return n.ExportWith(ctx, blocking{n}, hold, to)
}

// Waiter is how an export waits for its node, which goes on taking steps meanwhile.
type Waiter interface {
	// Do runs a job while the node does nothing else, and returns when that is done.
	Do(job func())
	// Sleep returns after some of the node's time, or sooner if ctx ends.
	Sleep(ctx context.Context, d time.Duration)
}

// blocking is the Waiter of a caller that has a goroutine of its own.
type blocking struct{ node *Node }

func (b blocking) Do(job func()) { b.node.do(job) }

func (blocking) Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// ExportWith is [Node.Export] for a caller that keeps the time, as a simulation does.
func (n *Node) ExportWith(ctx context.Context, wait Waiter, hold time.Duration, to shard.Copier) (err error) {
	var bodies *store.Image
	if n.opts.Disk != nil {
		if bodies, err = n.opts.Disk.Image(); err != nil {
			return err
		}
		defer bodies.Close()
	}
	var shards []held
	var images []shard.Backup
	resume := func() {
		for _, h := range shards {
			h.resume()
		}
	}
	defer wait.Do(func() {
		resume()
		for _, image := range images {
			image.Close()
		}
	})

	var share shard.Share
	wait.Do(func() { shards, share = n.holdShards() })
	enough := n.clock.Uptime() + hold
	to.Held(share)
	for _, h := range shards { // each in a step of its own
		wait.Do(func() { images = append(images, n.state.Backup(h.group, bodies, n.control.version)) })
	}
	wait.Sleep(ctx, enough-n.clock.Uptime())
	if err := ctx.Err(); err != nil {
		return err
	}
	wait.Do(resume)
	if err := n.confirmLead(ctx, wait, shards); err != nil {
		return err
	}
	to.Confirmed()
	return n.copyImages(ctx, wait, slices.Clone(images), to)
}

func (n *Node) holdShards() (shards []held, share shard.Share) {
	sizes := n.state.ImageSizes()
	for group := range shard.Count {
		if s := n.raft.Status(group); s.Settled && n.failure == nil && n.timeKnown {
			shards = append(shards, held{group, s.Term, n.raft.Pause(group)})
			share.Shards = append(share.Shards, group)
			share.Time, share.Downtime = n.readTime()
			share.Bytes += sizes[group]
		}
	}
	return shards, share
}

// confirmLead fails unless the node has led some shards since it stopped them.
func (n *Node) confirmLead(ctx context.Context, wait Waiter, shards []held) error {
	outcomes := make([]func() (committed, lost bool), len(shards))
	wait.Do(func() {
		for i, h := range shards {
			outcomes[i] = n.raft.Probe(h.group, h.term)
		}
	})
	for i, giveUp := 0, n.clock.Uptime()+n.opts.Lease; i < len(shards); {
		var committed, lost bool
		switch wait.Do(func() { committed, lost = outcomes[i]() }); {
		case committed:
			i++
		case lost || n.clock.Uptime() > giveUp:
			return fmt.Errorf("shard %d is %w: it is changing its leader; try again", shards[i].group, inspect.ErrUnavailable)
		case ctx.Err() != nil:
			return ctx.Err()
		default:
			wait.Sleep(ctx, clock.Tick/4)
		}
	}
	return nil
}

// mendingPatience is how many leases a backup waits for a message to be mended or given up.
const mendingPatience = 15

// copyImages takes a chunk of each in turn, since an image holds on to what leaves its queues
// until it has read that far.
func (n *Node) copyImages(ctx context.Context, wait Waiter, images []shard.Backup, to shard.Copier) (err error) {
	moved := n.clock.Uptime()
	for len(images) > 0 && ctx.Err() == nil {
		var c shard.Chunk
		wait.Do(func() { c, err = images[0].Next() })
		if !errors.Is(err, store.ErrMending) {
			moved = n.clock.Uptime()
		} else if n.clock.Uptime()-moved < mendingPatience*n.opts.Lease {
			wait.Sleep(ctx, clock.Tick)
			continue
		}
		if err != nil {
			return fmt.Errorf("cannot copy shard %d: %w; try again", c.Shard, err)
		}
		if err := to.Copy(c); err != nil {
			return err
		}
		if !c.Last {
			images = append(images, images[0])
		}
		images = images[1:]
	}
	return ctx.Err()
}
